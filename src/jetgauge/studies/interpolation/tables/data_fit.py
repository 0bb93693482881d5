"""The fit to data: its results, data against simulation, and the weights of the simulated jets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from jetgauge.evaluation.data_fit import Fit, create_sample_exponents
from jetgauge.evaluation.joint import (
    SIDES,
    JointOutputs,
    compute_mixture_logits,
    compute_weight_factors,
)
from jetgauge.evaluation.templates import Template
from jetgauge.evaluation.weights import compute_effective_size
from jetgauge.io.tables import write_csv
from jetgauge.results.observables import OBSERVABLES
from jetgauge.studies.interpolation.tables.datasets import Dataset, FitSpec, fit_datasets

HISTOGRAM_BINS, HISTOGRAM_QUANTILES = 14, (0.01, 0.99)


def write_tables(
    reference: str,
    outputs: list[str],
    table: str,
    histograms: str,
    weights: list[str],
    settings: FitSpec,
) -> None:
    """`weights` has a file for each sample of the joint model."""
    datasets, simulation, jets = fit_datasets(reference, outputs, settings)
    write_csv(pd.DataFrame(row for x in datasets for row in _tabulate_fit(x, settings)), table)
    parts = (y for x in datasets for y in _compare_regions(x, simulation, jets, settings))
    write_csv(pd.concat(parts), histograms)
    factors = pd.DataFrame({"id": simulation.id, "label": jets["label"]})
    for dataset in datasets:
        name = "closure_" * dataset.has_truth + "weight_factor"
        factors[name] = compute_jet_factors(simulation, dataset.fit)
    for index, path in enumerate(weights):
        write_csv(factors[simulation.cell // 2 == index], path)


def compute_jet_factors(simulation: JointOutputs, fit: Fit) -> np.ndarray:
    """(J,) factors that carry each sample by itself to the fitted r. Each cell keeps its sum."""
    cell, weight = simulation.cell, simulation.weight
    factors = compute_weight_factors(simulation.mean_z, cell, fit.get_exponents())
    return factors * (np.bincount(cell, weight) / np.bincount(cell, weight * factors))[cell]


def _tabulate_fit(dataset: Dataset, settings: FitSpec) -> Iterator[dict[str, Any]]:
    """A row for each region, and then those of the fits that leave out a sample."""
    fit, samples = dataset.fit, settings.samples
    truths = [
        np.average(x.jets["label"], weights=x.outputs.weight) if dataset.has_truth else np.nan
        for x in dataset.regions
    ]
    fits = {"": (fit, truths)}
    truths = [*fit.average_fractions(fit.get_fractions())]
    fits |= {name: (other, truths) for name, other in zip(samples, fit.left_out, strict=True)}
    for left_out, (fit, truths) in fits.items():
        family = [name for name in samples if name != left_out]
        fractions = fit.estimate_signal_fractions()
        shared = {"p_value": fit.p_value, "chi2": fit.chi2}
        shared["degrees_of_freedom"] = fit.degrees_of_freedom
        for label in () if left_out else (1, 0):
            estimate = fit.estimate_r(label)
            for index, sample in enumerate(samples[1:]):
                name = f"r_{SIDES[label]}" + f"_{sample}" * (len(samples) > 2)
                shared |= estimate.get_columns(name, index)
        for index, region in enumerate(dataset.regions):
            verdict = f"without {left_out}, " * bool(left_out) + fit.get_verdict(family)
            row = {"verdict": verdict, "dataset": dataset.name}
            row |= {"left_out": left_out, "region": region.name, "samples": " ".join(family)}
            size = np.nan if left_out else compute_effective_size(region.outputs.weight)
            columns = {"effective_jets": size} | fractions.get_columns("signal_fraction", index)
            yield row | columns | {"true_signal_fraction": truths[index]} | shared


def _add_score(outputs: JointOutputs, jets: pd.DataFrame) -> pd.DataFrame:
    equal_parts = np.ones(outputs.sample_count)
    return jets.assign(score=expit(compute_mixture_logits(outputs.mean_z, equal_parts)))


def _compare_regions(
    dataset: Dataset, simulation: JointOutputs, jets: pd.DataFrame, settings: FitSpec
) -> Iterator[pd.DataFrame]:
    """Each region's densities, and those of the nominal sample and of the fit at its fractions."""
    fit, jets = dataset.fit, _add_score(simulation, jets)
    exponents = {
        "nominal": create_sample_exponents(settings.nominal_index, len(settings.samples)),
        "fitted": fit.get_exponents(),
    }
    for region, spectrum, fractions in zip(
        dataset.regions, fit.spectra, fit.get_fractions(), strict=True
    ):
        template, data = Template(simulation, spectrum), _add_score(region.outputs, region.jets)
        for name in ("score", *OBSERVABLES):
            low, high = np.quantile(data[name], HISTOGRAM_QUANTILES)
            edges = np.linspace(low, high, HISTOGRAM_BINS + 1)
            edges = np.unique(edges.round() - 0.5 if name == "n_pf" else edges)
            weight = spectrum.weight / spectrum.weight.sum()
            sums, squares = (np.histogram(data[name], edges, weights=weight**x)[0] for x in (1, 2))
            columns = {"data": sums, "data_err": np.sqrt(np.maximum(squares, 0))}
            values = jets[name].to_numpy()[:, None]
            in_bin = (values >= edges[:-1]) & (values < edges[1:])
            for series, x in exponents.items():
                columns[series] = template.compute_weights(fractions, x) @ in_bin
                influence = template.compute_influence(in_bin, fractions, x)
                columns[f"{series}_err"] = np.linalg.norm(influence, axis=0)
            key: dict[str, Any] = {"verdict": fit.get_verdict(settings.samples)}
            key |= {"dataset": dataset.name, "region": region.name}
            key |= {"variable": name, "low": edges[:-1], "high": edges[1:]}
            yield pd.DataFrame(key | {x: y / np.diff(edges) for x, y in columns.items()})
