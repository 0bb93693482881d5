"""The summary metrics of one set of scores."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from jetgauge.evaluation.calibration import summarize_calibration
from jetgauge.evaluation.ensembles import compute_training_errors
from jetgauge.evaluation.roc import compute_roc
from jetgauge.evaluation.spectra import match_classes
from jetgauge.evaluation.weights import balance_classes
from jetgauge.io.errors import JetgaugeError


def compute_discrimination(
    label: np.ndarray, score: np.ndarray, weight: np.ndarray
) -> dict[str, float]:
    """AUC, and the rejections at 50% and 30% signal efficiency, with errors and sample sizes."""
    curve = compute_roc(label, score, weight)
    auc, error = curve.auc, curve.auc_error
    metrics = {"auc": auc, "auc_err": error}
    metrics |= {"auc_low": max(auc - error, 0.0), "auc_high": min(auc + error, 1.0)}
    for percent in (50, 30):
        names = (f"rej{percent}{suffix}" for suffix in ("", "_low", "_high"))
        metrics |= dict(zip(names, curve.compute_rejection(percent / 100), strict=True))
    background_size, signal_size = curve.effective_sizes
    return metrics | {
        "effective_jets": signal_size + background_size,
        "effective_signal_jets": signal_size,
        "effective_background_jets": background_size,
    }


def evaluate(
    label: ArrayLike,
    mu: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    spectra: Mapping[str, ArrayLike] | None = None,
    replicas: ArrayLike | None = None,
) -> dict[str, float]:
    """Discrimination and calibration metrics, for (J,) `label` in {0, 1} and `mu` in [0, 1].

    The background is weighted to the signal's spectrum in the (J,) variables `spectra`, such as
    {"pt": pt}. An ensemble's (M, J) `replicas` add the errors from training.
    """
    labels, scores = np.asarray(label, float), np.asarray(mu, float)
    weights = np.ones_like(scores) if weight is None else np.asarray(weight, float)
    if not (labels.ndim == 1 and labels.shape == scores.shape == weights.shape):
        raise JetgaugeError(
            "label, mu and weight must be one-dimensional and of equal length, but their shapes "
            f"are {labels.shape}, {scores.shape} and {weights.shape}"
        )
    for name, values, is_valid, expected in (
        ("label", labels, (labels == 0) | (labels == 1), "0 or 1"),
        ("mu", scores, (scores >= 0) & (scores <= 1), "between 0 and 1"),
        ("weight", weights, np.isfinite(weights), "finite"),
    ):
        if not is_valid.all():
            index = is_valid.argmin()
            raise JetgaugeError(
                f"jet {index} has {name} {values[index]:g}, which is not {expected}"
            )
    weights = balance_classes(labels, weights)
    if spectra:
        variables = {name: np.asarray(values, float) for name, values in spectra.items()}
        if any(values.shape != labels.shape for values in variables.values()):
            raise JetgaugeError(f"each variable of spectra must have the shape {labels.shape}")
        weights = balance_classes(labels, weights * match_classes(labels, variables, weights))
    metrics = compute_discrimination(labels, scores, weights)
    metrics |= summarize_calibration(labels, scores, weights)
    if replicas is not None:
        metrics |= compute_training_errors(labels, np.asarray(replicas), weights)
    return metrics
