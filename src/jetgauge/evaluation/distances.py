"""Distances between two weighted distributions of one variable."""

import numpy as np

from jetgauge.evaluation.roc import compute_roc


def compute_wasserstein_distance(
    label: np.ndarray, values: np.ndarray, weight: np.ndarray
) -> float:
    """The Wasserstein-1 distance between the two classes, in the units of `values`."""
    curve = compute_roc(label, values, weight)
    cdf_differences = np.abs(curve.signal - curve.background)[1:-1]
    return float((cdf_differences * -np.diff(curve.ranking.thresholds)).sum())


def compute_ks_distance(label: np.ndarray, values: np.ndarray, weight: np.ndarray) -> float:
    """The Kolmogorov-Smirnov distance: the maximum difference of the two classes' CDFs."""
    curve = compute_roc(label, values, weight)
    return float(np.abs(curve.signal - curve.background).max())
