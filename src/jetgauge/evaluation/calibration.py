"""Calibration metrics. They balance the class weights, as the training of a tagger does."""

import numpy as np

from jetgauge.evaluation.weights import (
    balance_classes,
    compute_binomial_interval,
    compute_effective_trials,
    compute_mean_and_error,
)

BIN_COUNT = 10


def _assign_bins(mu: np.ndarray) -> np.ndarray:
    return np.minimum((mu * BIN_COUNT).astype(np.intp), BIN_COUNT - 1)


def compute_ece(label: np.ndarray, mu: np.ndarray, weight: np.ndarray) -> float:
    """Expected calibration error: the mean |signal fraction - mu| over equal-width bins of `mu`."""
    residuals = np.bincount(_assign_bins(mu), balance_classes(label, weight) * (label - mu))
    return float(np.abs(residuals).sum() / len(label))


def summarize_calibration(
    label: np.ndarray, mu: np.ndarray, weight: np.ndarray
) -> dict[str, float]:
    """ECE and Brier score with errors. `ece_floor` is the expected ECE of a calibrated score."""
    weight = balance_classes(label, weight)
    variances = np.bincount(_assign_bins(mu), (weight * (label - mu)) ** 2)
    brier, brier_err = compute_mean_and_error((label - mu) ** 2, weight)
    return {
        "ece": compute_ece(label, mu, weight),
        "ece_err": float(np.sqrt(variances.sum()) / len(label)),
        "ece_floor": float(np.sqrt(2 / np.pi * variances).sum() / len(label)),
        "brier": brier,
        "brier_err": brier_err,
    }


def compute_calibration_curve(
    label: np.ndarray, mu: np.ndarray, weight: np.ndarray
) -> list[dict[str, float]]:
    """One row per non-empty bin: mean score, and signal fraction with its binomial interval."""
    weight, bins = balance_classes(label, weight), _assign_bins(mu)
    rows = []
    for index in range(BIN_COUNT):
        in_bin = bins == index
        if weight[in_bin].sum() <= 0:
            continue
        fraction = compute_mean_and_error(label[in_bin], weight[in_bin])[0]
        trials = compute_effective_trials(label[in_bin], weight[in_bin])
        low, high = compute_binomial_interval(fraction, trials)
        mean_mu = compute_mean_and_error(mu[in_bin], weight[in_bin])[0]
        row = {"bin": index, "jets": int(in_bin.sum()), "mu": mean_mu, "fraction": fraction}
        rows.append(row | {"fraction_low": low, "fraction_high": high})
    return rows
