"""Bootstrap replicas of weights, with the variances of `evaluation.weights`."""

from collections.abc import Iterator

import numpy as np

from jetgauge.evaluation.weights import compute_sandwich_fraction, compute_unobserved_error

# All metrics share the replicas. This kurtosis is that of a cut which 10% of the jets pass.
TYPICAL_KURTOSIS = 8


def compute_factor_variances(label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The (J,) variances of the random factors by which a replica multiplies `weight`.

    Variances of 1 give the sandwich estimate, and variances proportional to 1 / |weight| the
    estimate from Kish's size. They are mixed as in `compute_mean_variance`.
    """
    variance = np.ones(len(weight))
    for value in np.unique(label[weight != 0]):
        mask = (label == value) & (weight != 0)
        magnitude = np.abs(weight[mask], dtype=float)
        fraction = compute_sandwich_fraction(magnitude, TYPICAL_KURTOSIS)
        scale = np.average(magnitude, weights=magnitude)
        variance[mask] = fraction + (1 - fraction) * scale / magnitude
    return variance.round(12)  # Equal weights then give exactly exponential factors.


def iterate_replica_weights(
    label: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield (J,) `weight` times gamma-distributed factors of mean 1, indefinitely.

    The factors are continuous, so that no replica has an empty class.
    """
    variance = compute_factor_variances(label, weight)
    while True:
        yield weight * rng.gamma(1 / variance, variance)


def complete_fraction_replicas(
    values: np.ndarray, trials: float, rng: np.random.Generator
) -> np.ndarray:
    """Clip an estimate to [0, 1], and add the error that resampling cannot show to its replicas.

    `values` is (1 + replicas,): the estimate of a fraction of `trials`, then its replicas. These
    keep their offsets from the estimate, also outside [0, 1], so that their spread is the error.
    """
    estimate, offsets = float(np.clip(values[0], 0, 1)), values[1:] - values[0]
    error = compute_unobserved_error(estimate, float(offsets.var()), trials)
    return estimate + np.r_[0, offsets + rng.normal(0, error, len(offsets))]
