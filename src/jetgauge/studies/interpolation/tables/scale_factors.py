"""Each tagger's efficiencies on data and their scale factors, as a table and for correctionlib."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from correctionlib import schemav2 as schema

from jetgauge.evaluation.data_fit import Estimate
from jetgauge.evaluation.joint import SIDES, JointOutputs
from jetgauge.evaluation.roc import MIN_PASSING_JETS, compute_roc
from jetgauge.evaluation.scale_factors import (
    Ranges,
    RegionPair,
    SimulatedData,
    divide_independent,
    select_ranges,
)
from jetgauge.evaluation.weights import compute_fraction_and_error
from jetgauge.io.errors import add_error_context
from jetgauge.io.files import write_atomically
from jetgauge.io.tables import write_csv
from jetgauge.results.joint_outputs import look_up_scores
from jetgauge.results.observables import read_observables
from jetgauge.results.regions import compute_bin_edges
from jetgauge.results.scores import read_scores
from jetgauge.settings import WorkingPoints
from jetgauge.studies.interpolation.tables.datasets import Dataset, FitSpec, fit_datasets

VARIATIONS = {"nominal": 0, "up": 1, "down": -1}  # in total errors
type ScoreFiles = Mapping[tuple[str, str], str]  # of one tagger, by sample and split


def write_tables(
    reference: str,
    outputs: list[str],
    scores: list[str],
    observables: str,
    table: str,
    corrections: str,
    settings: FitSpec,
    score_keys: list[tuple[str, str, str]],
    working_points: WorkingPoints,
) -> None:
    """`score_keys` has the tagger, the sample and the split of each of the `scores`."""
    datasets, simulation, _ = fit_datasets(reference, outputs, settings)
    (nominal_jets,) = read_observables([observables]).values()
    edges = compute_bin_edges(nominal_jets["pt"], working_points.pt_bins)
    ranges = [(-np.inf, np.inf), *pairwise(edges)]
    files: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for (tagger, sample, split), path in zip(score_keys, scores, strict=True):
        files[tagger][sample, split] = path
    rows = []
    for dataset, tagger in product(datasets, files):
        key = {"verdict": dataset.fit.get_verdict(settings.samples), "dataset": dataset.name}
        with add_error_context(f"the scale factors of {tagger}, from the simulated test jets"):
            measurement = _Measurement(dataset, simulation, files[tagger], settings, ranges)
        for target in working_points.efficiencies:
            rows += [key | {"tagger": tagger} | x for x in measurement.tabulate_cut(target)]
    result = pd.DataFrame(rows)
    write_csv(result, table)
    with write_atomically(corrections) as partial_path:
        text = build_corrections(result, settings).model_dump_json(exclude_unset=True, indent=1)
        partial_path.write_text(text, encoding="utf-8")


class _Measurement:
    """One tagger on one data set. Only simulated test jets have its scores."""

    def __init__(
        self,
        dataset: Dataset,
        simulation: JointOutputs,
        files: ScoreFiles,
        settings: FitSpec,
        ranges: Ranges,
    ) -> None:
        self.dataset, self.ranges, self.nominal_index = dataset, ranges, settings.nominal_index
        (validation,) = read_scores([files[settings.nominal_sample, "validation"]])
        self.roc = compute_roc(validation.label, validation.mu, validation.weight)
        scores = np.empty(len(simulation))
        for index, sample in enumerate(settings.samples):
            mask = simulation.cell // 2 == index
            scores[mask] = look_up_scores(files[sample, "test"], simulation.id[mask])
        self.scores = scores[~np.isnan(scores)]
        self.simulated = SimulatedData(
            dataset.fit, simulation.select_jets(~np.isnan(scores)), ranges
        )
        split = "test" if dataset.has_truth else "all"
        self.data_scores = [
            look_up_scores(files[region.sample, split], region.outputs.id)
            for region in dataset.regions
            if (region.sample, split) in files
        ]
        self.has_scores = len(self.data_scores) == len(dataset.regions)

    def tabulate_cut(self, target: float) -> Iterator[dict[str, Any]]:
        threshold = self.roc.find_threshold(target)
        passes = self.scores >= threshold
        nominal = self.simulated.estimate_sample(passes, self.nominal_index)
        methods = {"joint": self.simulated.estimate_data(passes, self.nominal_index)}
        if self.has_scores and len(self.data_scores) > 1:
            pair = RegionPair(self.dataset.fit, self.data_scores, self.ranges)
            for name, estimate in {
                "matrix": pair.apply_matrix_method(threshold),
                "topics": pair.apply_topics(threshold, self.simulated, self.scores),
            }.items():
                methods[name] = estimate, divide_independent(estimate, nominal)
        # A ratio to an efficiency that rests on a few jets has no symmetric error.
        is_reliable = nominal.value**2 >= MIN_PASSING_JETS * nominal.err**2
        truth = self._measure_truth(threshold)
        for index, label, method in product(range(len(self.ranges)), (1, 0), methods):
            cell, (efficiency, factor) = (label, index), methods[method]
            low, high = self.ranges[index] if index else (np.nan, np.nan)
            row: dict[str, Any] = {"target_signal_efficiency": target, "threshold": threshold}
            row |= {"pt_low": low, "pt_high": high, "jet_class": SIDES[label], "method": method}
            row["nominal_efficiency"] = nominal.value[cell]
            row["nominal_efficiency_err"] = nominal.err[cell]
            row |= efficiency.get_columns("efficiency", cell)
            row |= factor.select_where(is_reliable).get_columns("scale_factor", cell)
            yield row | {
                "true_efficiency": truth.value[cell],
                "true_efficiency_err": truth.err[cell],
            }

    def _measure_truth(self, threshold: float) -> Estimate:
        """The efficiencies of the closure sample's test jets from their labels, or else NaN."""
        values = np.full((2, 2, len(self.ranges)), np.nan)
        if self.dataset.has_truth and self.has_scores:
            regions, scores = self.dataset.regions, np.concatenate(self.data_scores)
            label = np.concatenate([x.jets["label"] for x in regions])
            weight = np.concatenate([x.outputs.weight for x in regions])
            in_range = select_ranges(np.concatenate([x.outputs.pt for x in regions]), self.ranges)
            for value, index in np.ndindex(values.shape[1:]):
                mask = (label == value) & in_range[:, index] & ~np.isnan(scores)
                passes = scores[mask] >= threshold
                values[:, value, index] = compute_fraction_and_error(passes, weight[mask])
        return Estimate(values[0], values[1], np.zeros_like(values[1]))


def build_corrections(table: pd.DataFrame, settings: FitSpec) -> schema.CorrectionSet:
    """The joint method's scale factors in bins of pT: TAGGER for data, and TAGGER/closure."""
    inputs: list[tuple[str, Any, str]] = [
        ("variation", "string", "nominal, or up or down by the total error"),
        ("jet_class", "string", "the true class: signal or background"),
        ("working_point", "string", "the target signal efficiency, such as 0.5"),
        ("pt", "real", "the jet's pT in GeV"),
    ]
    table, corrections = table[(table["method"] == "joint") & table["pt_low"].notna()], []
    for (dataset, tagger), rows in table.groupby(["dataset", "tagger"], sort=False):
        points = {f"{x:g}": y for x, y in rows.groupby("target_signal_efficiency", sort=False)}
        cuts = ", ".join(f"{x}: {y['threshold'].iloc[0]}" for x, y in points.items())
        content = {
            name: _build_category("jet_class", {x: _build_bins(cell, x) for x in SIDES})
            for name, cell in points.items()
        }
        corrections.append(
            schema.Correction(
                name=str(tagger) + "/closure" * (dataset == "closure"),
                description=f"{rows['verdict'].iloc[0]}. The efficiency of score >= threshold on "
                f"{dataset}, over that on {settings.nominal_sample}. The thresholds are {cuts}.",
                version=1,
                inputs=[schema.Variable(name=x, type=y, description=z) for x, y, z in inputs],
                output=schema.Variable(name="scale_factor", type="real"),
                data=_build_category("working_point", content),
            )
        )
    return schema.CorrectionSet(schema_version=2, corrections=corrections)


def _build_category(name: str, content: Mapping[str, Any]) -> schema.Category:
    items = [schema.CategoryItem(key=key, value=value) for key, value in content.items()]
    return schema.Category(nodetype="category", input=name, content=items)


def _build_bins(rows: pd.DataFrame, jet_class: str) -> schema.Binning:
    """A bin without a scale factor has no variations, so that evaluating it is an error."""
    rows = rows[rows["jet_class"] == jet_class]
    content: list[Any] = []
    for value, error in rows[["scale_factor", "scale_factor_total_err"]].to_numpy():
        variations = {name: max(value + sign * error, 0) for name, sign in VARIATIONS.items()}
        content.append(_build_category("variation", variations if np.isfinite(error) else {}))
    last_edge = rows["pt_high"].iloc[-1]
    edges: list[Any] = [*rows["pt_low"], last_edge if np.isfinite(last_edge) else "inf"]
    return schema.Binning(
        nodetype="binning", input="pt", edges=edges, content=content, flow="error"
    )
