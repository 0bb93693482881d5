"""The spread of an ensemble's mean between training samples, from its members' scores.

Members 2k and 2k + 1 train on complementary halves of one sample, so they are independent
trainings. Members of different pairs share jets, and have a covariance C. With V the variance of
one member, the mean of M members in K pairs has the variance V / M + (M (M - 1) - 2 K) C / M^2.
"""

import numpy as np

from jetgauge.evaluation.roc import compute_roc
from jetgauge.evaluation.weights import balance_classes


def estimate_spread_scale(scores: np.ndarray) -> float:
    """The spread of the mean over the members' standard deviation, from (M, J) held-out `scores`.

    The estimate of C is too noisy for a single jet, so this ratio is pooled over the jets.
    """
    member_count = len(scores)
    first, second = np.triu_indices(member_count, 1)
    # Half of a squared difference estimates V within a pair, and V - C between pairs.
    halved_squares = np.square(scores[first] - scores[second]).sum(axis=1) / 2
    is_pair = first // 2 == second // 2
    if is_pair.all() or not halved_squares.any():
        return float(np.sqrt(1 / 2))  # exact for two members, and otherwise an upper bound
    variance = halved_squares[is_pair].mean()
    covariance = max(variance - halved_squares[~is_pair].mean(), 0)
    mean_variance = variance / member_count + 2 * (~is_pair).sum() * covariance / member_count**2
    # The mean of all halved squares is the members' sample variance.
    return float(np.sqrt(mean_variance / halved_squares.mean()))


def compute_replicas(scores: np.ndarray, spread_scale: float) -> np.ndarray:
    """(M, J) scores that scatter as the mean of the members' (M, J) `scores` would."""
    mean = scores.mean(axis=0)
    return mean + spread_scale * (scores - mean)


def compute_training_errors(
    label: np.ndarray, replicas: np.ndarray, weight: np.ndarray | None = None
) -> dict[str, float]:
    """The errors from training of the AUC and the rejections, from (M, J) `replicas` of mu.

    The error of a rejection is NaN if no background jet passes.
    """
    label, replicas = np.asarray(label), np.asarray(replicas)
    weight = balance_classes(label, np.ones(len(label)) if weight is None else np.asarray(weight))
    central, *curves = (compute_roc(label, mu, weight) for mu in (replicas.mean(axis=0), *replicas))
    errors = {"auc_training_err": float(np.std([curve.auc for curve in curves], ddof=1))}
    for percent in (50, 30):
        # Propagated from the efficiency, since a replica's rejection may be infinite.
        efficiency = float(central.interpolate_background(percent / 100))
        spread = np.std([curve.interpolate_background(percent / 100) for curve in curves], ddof=1)
        error = spread / efficiency**2 if efficiency > 0 else np.nan
        errors[f"rej{percent}_training_err"] = float(error)
    return errors
