"""Cuts found on validation jets, with their efficiencies and mass sculpting on the test jets."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.cuts import Cut, fit_decorrelated_cut, fit_fixed_cut, fit_flat_cut
from jetgauge.evaluation.sculpting import measure_sculpting
from jetgauge.evaluation.weights import compute_density
from jetgauge.io.tables import write_csv
from jetgauge.results.cuts import KEY_COLUMNS, tabulate_cut
from jetgauge.results.observables import read_observables
from jetgauge.results.regions import compute_bin_edges
from jetgauge.results.scored_jets import join_scores, read_jet_table
from jetgauge.settings import WorkingPoints
from jetgauge.studies.uncertainty.tables.working_points import compute_efficiencies

SPECTRUM_BIN_COUNT = 15
SPECTRUM_COLUMNS = ["mass_low", "mass_high", "density", "density_err", "uncut_density"]


def write_tables(
    store: str,
    observables: str,
    validation: list[str],
    test: list[str],
    cuts: str,
    performance: str,
    spectra: str,
    taggers: list[str],
    settings: WorkingPoints,
) -> None:
    """`validation` and `test` hold the score file of each of `taggers` on the jets of `store`."""
    jets = read_jet_table(store, ["mass"])
    (sample,) = read_observables([observables]).values()
    pt_edges = compute_bin_edges(sample["pt"], settings.pt_bins)
    tables: dict[str, list[pd.DataFrame]] = {cuts: [], performance: [], spectra: []}
    for tagger, *paths in zip(taggers, validation, test, strict=True):
        validation_jets, test_jets = (join_scores(jets, path) for path in paths)
        for target in settings.efficiencies:
            for name, cut in fit_cuts(validation_jets, target).items():
                passes = cut.select_jets(*(test_jets[x] for x in ("score", "pt", "mass")))
                key = dict(zip(KEY_COLUMNS, (tagger, name, target), strict=True))
                for path, rows in (
                    (cuts, tabulate_cut(cut)),
                    (performance, pd.DataFrame(_iterate_performance(test_jets, passes, pt_edges))),
                    (spectra, _tabulate_spectrum(test_jets, passes)),
                ):
                    tables[path].append(pd.DataFrame(key, rows.index).join(rows))
    for path, parts in tables.items():
        write_csv(pd.concat(parts), path)


def fit_cuts(jets: pd.DataFrame, target: float) -> dict[str, Cut]:
    """Jets without a mass have no decorrelated cut."""
    label, score, weight, pt, mass = (
        jets[name].to_numpy() for name in ("label", "score", "weight", "pt", "mass")
    )
    cuts = {
        "fixed": fit_fixed_cut(label, score, weight, target),
        "flat": fit_flat_cut(label, score, weight, target, pt),
    }
    if np.isfinite(mass).all():
        cuts["decorrelated"] = fit_decorrelated_cut(label, score, weight, target, pt, mass)
    return cuts


def _iterate_performance(
    jets: pd.DataFrame, passes: np.ndarray, pt_edges: np.ndarray
) -> Iterator[dict[str, Any]]:
    label, weight, pt, mass = (jets[name].to_numpy() for name in ("label", "weight", "pt", "mass"))
    for low, high in [(np.nan, np.nan), *pairwise(pt_edges)]:
        mask = ~((pt < low) | (pt >= high))
        row = {"pt_low": low, "pt_high": high, "mean_pt": jets["pt"][mask].mean()}
        row |= compute_efficiencies(label[mask], passes[mask], weight[mask])
        mask &= (label == 0) & np.isfinite(mass)
        yield row | measure_sculpting(mass[mask], passes[mask], weight[mask])


def _tabulate_spectrum(jets: pd.DataFrame, passes: np.ndarray) -> pd.DataFrame:
    """The normalised mass spectrum of the background jets that pass, and of all of them."""
    mask = (jets["label"] == 0).to_numpy() & np.isfinite(jets["mass"].to_numpy())
    mass, weight, passes = (
        jets["mass"].to_numpy()[mask],
        jets["weight"].to_numpy()[mask],
        passes[mask],
    )
    if weight[passes].sum() <= 0:
        return pd.DataFrame(columns=SPECTRUM_COLUMNS, dtype=float)
    edges = np.histogram_bin_edges(np.quantile(mass, [0, 0.995]), SPECTRUM_BIN_COUNT)
    density, error = compute_density(mass[passes], weight[passes], edges)
    columns = edges[:-1], edges[1:], density, error, compute_density(mass, weight, edges)[0]
    return pd.DataFrame(dict(zip(SPECTRUM_COLUMNS, columns, strict=True)))
