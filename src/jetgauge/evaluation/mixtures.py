"""Weak supervision: two mixtures with known signal fractions replace labels (arXiv:1708.02949).

Label 1 marks the signal-enriched mixture and label 0 the other; `fractions` is in that order.
Both mixtures must have the same signal and background distributions, in different proportions.
"""

import numpy as np

from jetgauge.evaluation.weights import balance_classes

type Pair = tuple[float, float] | np.ndarray
TIE_BREAK_WEIGHT = 1e-6


def compute_signal_probability(score: np.ndarray, fractions: Pair) -> np.ndarray:
    """P(signal | x) for balanced classes, from `score` = P(enriched | x) for balanced mixtures.

    A score outside the range that `fractions` allows saturates at 0 or 1, but keeps its rank.
    """
    enriched, depleted = fractions
    signal = np.maximum((1 - depleted) * score - (1 - enriched) * (1 - score), 0)
    background = np.maximum(enriched * (1 - score) - depleted * score, 0)
    return (1 - TIE_BREAK_WEIGHT) * signal / (signal + background) + TIE_BREAK_WEIGHT * score


def propagate_fraction_errors(score: np.ndarray, fractions: Pair, errors: Pair) -> np.ndarray:
    """The error of `compute_signal_probability` from the independent `errors` of `fractions`."""
    half_differences = [
        (compute_signal_probability(score, up) - compute_signal_probability(score, down)) / 2
        for shift in np.diag(errors)
        for up, down in [np.clip([fractions + shift, fractions - shift], 0, 1)]
    ]
    return np.hypot(*half_differences)


def unmix_weights(mixture: np.ndarray, weight: np.ndarray, fractions: Pair) -> np.ndarray:
    """(2, J) signed weights: row 0 gives the background distribution, and row 1 the signal's."""
    enriched, depleted = fractions
    factors = np.array([[enriched, -depleted], [enriched - 1, 1 - depleted]])
    return factors[:, mixture] / (enriched - depleted) * balance_classes(mixture, weight)


def vary_fractions(fractions: Pair, errors: Pair, rng: np.random.Generator) -> np.ndarray:
    return np.clip(rng.normal(fractions, errors), 0, 1)
