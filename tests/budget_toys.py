"""Toy samples with Gaussian scores, whose efficiencies have closed forms."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from jetgauge.io.columns import write_columns
from jetgauge.jets.build import build_jets_without_particles
from jetgauge.jets.event_numbers import add_event_numbers
from jetgauge.jets.spectra import match_spectra
from jetgauge.jets.store import write_store
from jetgauge.settings import WorkingPoints
from jetgauge.studies.uncertainty.tables.uncertainty import BudgetSpec, build_budget_tables

SEPARATION = 1.6  # of the signal's mean score from the background's


def draw_jets(rng, jet_count, separation=SEPARATION):
    label = rng.integers(2, size=jet_count)
    columns = {"label": label, "pt": rng.uniform(400, 600, jet_count), "weight": 1.0}
    columns |= {"score": rng.normal(separation * label), "event": np.arange(jet_count)}
    return pd.DataFrame(columns)


def compute_true_rejection(separation, target=0.5):
    return 1 / norm.sf(separation + norm.isf(target))


def write_sample(directory, name, rows, reweight_spectra, replicas):
    """Return the paths of the store and of the score file."""
    columns = {key: rows[key].to_numpy(float) for key in ("pt", "score")}
    jets = build_jets_without_particles(columns, rows.label.to_numpy(), rows.weight.to_numpy(), 0)
    if "event" in rows:
        jets = add_event_numbers(jets, rows.event.to_numpy())
    paths = str(directory / f"{name}.h5"), str(directory / f"{name}.scores.h5")
    write_store(paths[0], [match_spectra(jets, reweight_spectra)], {})
    order = np.argsort(jets.id)
    scores = {"id": jets.id[order], "label": jets.label[order], "mu": columns["score"][None, order]}
    if replicas is not None:
        scores["replicas"] = replicas[None, :, order]
    write_columns(paths[1], "scores", scores, {})
    return paths


def compute_budget(
    directory, samples, groups=None, pt_edges=(), replicas=None, unscored=(), **options
):
    """The budget by (quantity, source), and its entries by (quantity, sample).

    By default, each sample after "nominal" is a group of its own.
    """
    groups = groups or {name: [[(name, "nominal")]] for name in samples if name != "nominal"}
    spec = BudgetSpec("nominal", groups, WorkingPoints((0.5,)), **options)
    stores, scores = {}, {}
    for name, rows in samples.items():
        options = spec.reweight_spectra, replicas if name == "nominal" else None
        stores[name], scores[name] = write_sample(directory, name, rows, *options)
    scores = {name: path for name, path in scores.items() if name not in unscored}
    budget, entries = build_budget_tables(stores, {"toy": scores}, np.array(pt_edges), spec)
    return (
        budget.set_index(["quantity", "uncertainty_source"]).sort_index(kind="stable"),
        entries.set_index(["quantity", "sample"]).sort_index(kind="stable"),
    )
