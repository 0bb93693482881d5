"""The job that compares a learned density ratio with the exact one between two surrogates."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.roc import compute_roc
from jetgauge.evaluation.weights import compute_effective_size, compute_mean_and_error
from jetgauge.io.tables import write_csv
from jetgauge.jets.container import Jets
from jetgauge.jets.splits import SPLITS
from jetgauge.studies.limit.views import View
from jetgauge.studies.training import TrainingSpec
from jetgauge.training.generative import load_surrogate
from jetgauge.training.reweighting import label_source_and_target, train_reweighter


def check_reweighter(
    stores: list[str],
    surrogates: list[str],
    table: str,
    names: list[str],
    label: int,
    spec: TrainingSpec,
    folds: int,
) -> None:
    """One class's learned weights from the first synthetic sample to the second, and exact ones."""
    source, target = (load_surrogate(path, spec.hardware) for path in surrogates)
    view, draws = View(spec.splits, source.settings.max_particles), spec.training.kept_draws

    def read_pair(split: str) -> Jets:
        opened = (view.open_split(store, source.grid, split) for store in stores)
        return label_source_and_target(
            *(jets[np.flatnonzero(jets.label == label)] for jets in opened)
        )

    train, validation, test = map(read_pair, SPLITS)
    reweighter = train_reweighter(
        train, lambda jets, seed: replace(spec, seed=seed).train(jets), folds, spec.seed
    )
    logits = [reweighter.compute_logits(jets, draws, spec.hardware) for jets in (validation, test)]
    ratios = {
        "learned": reweighter.calibrate(validation, logits[0]).compute_log_ratio(logits[1]),
        "exact": (
            target.compute_log_likelihood(test, label) - source.compute_log_likelihood(test, label)
        )[0],
    }
    row: dict[str, Any] = {"source": names[0], "target": names[1], "label": label}
    row["correlation"] = np.corrcoef(*ratios.values())[0, 1]
    row["rms_difference"] = np.sqrt(np.mean((ratios["learned"] - ratios["exact"]) ** 2))
    in_source = test.label == 0
    weights = {"source": 1.0 * in_source, "target": 1.0 * ~in_source}
    for name, log_ratio in ratios.items():
        curve, weights[name] = compute_roc(test.label, log_ratio, test.weight), np.zeros(len(test))
        weights[name][in_source] = np.exp(log_ratio[in_source] - log_ratio[in_source].max())
        row |= {f"auc_{name}": curve.auc, f"auc_{name}_err": curve.auc_error}
        row[f"effective_share_{name}"] = compute_effective_size(weights[name]) / in_source.sum()
    del weights["exact"]  # Its tail is so heavy that a sample's mean and error would both mislead.
    for name, weight in weights.items():
        row[f"n_pf_{name}"], row[f"n_pf_{name}_err"] = compute_mean_and_error(test.counts, weight)
    write_csv(pd.DataFrame([row]), table)
