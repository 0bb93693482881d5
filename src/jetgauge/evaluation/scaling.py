"""Extrapolation of a metric that falls with the training size D, from chance towards a floor.

The mean over trainings is floor + (chance - floor) / (1 + (D / D_0)^beta). For large D that is a
power law above the floor, and the known value at chance lets the small sizes constrain it too.
The intervals are Bayesian, with priors that are flat in the floor and in beta.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jetgauge.evaluation.roc import compute_roc
from jetgauge.evaluation.weights import balance_classes
from jetgauge.io.errors import JetgaugeError

MIN_SIZE_COUNT = 4  # The curve has three parameters.
CHANCE_VALUES = {"loss": np.log(2), "auc": 0.5, "rej50": 0.5}  # of `compute_falling_metrics`
# The grid of the posterior. Given a cell, the curve is linear in its one remaining parameter.
EXPONENTS = np.linspace(0.1, 1.6, 31)  # beta
LOGITS = np.linspace(-1, 9, 201)  # of the fraction of chance - floor that the largest size reaches
NOISE_EXPONENTS = np.array([0, 0.25, 0.5])  # The noise of a training falls as D^-this.
# The noise that a size's trainings share, as they share its jets, relative to that of one training.
SHARED_NOISE_RATIOS = np.array([0.5, 1, 2])
EXPONENT_DRIFT = 0.3  # the standard deviation of the change of ln beta beyond the largest size
DRAW_COUNT, COVERAGE = 40_000, 0.95
MIN_PROBABILITY = 1e-7  # A score is stored in float32, and may round to 0 or 1.


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def compute_falling_metrics(
    label: np.ndarray, mu: np.ndarray, weight: np.ndarray
) -> dict[str, float]:
    """The cross-entropy, 1 - AUC and 1 / rejection at 50%, under the names of their quantities."""
    weight = balance_classes(label, weight)
    probability = np.where(label == 1, mu, 1 - mu).clip(MIN_PROBABILITY)
    curve = compute_roc(label, mu, weight)
    return {
        "loss": float(np.average(-np.log(probability), weights=weight)),
        "auc": 1 - curve.auc,
        "rej50": float(curve.interpolate_background(0.5)),
    }


def extrapolate_metric(
    sizes: np.ndarray, values: np.ndarray, target_sizes: ArrayLike, chance: float
) -> list[Interval]:
    """Predict the metric at each of `target_sizes`, which may be infinite, on the same test jets.

    `sizes` and the non-negative `values` are (N,), with an entry for each training. A prediction
    is of the mean over as many trainings as the largest size has.
    """
    from scipy.special import expit, softmax  # Slow to import, and the workflow imports this.

    distinct, index, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    if len(distinct) < MIN_SIZE_COUNT:
        raise JetgaugeError(
            f"an extrapolation needs {MIN_SIZE_COUNT} training sizes, not {distinct.tolist()}"
        )
    x, means = np.log(distinct / distinct[-1]), np.bincount(index, values) / counts
    scatter = np.bincount(index, (values - means[index]) ** 2)
    grid = np.meshgrid(EXPONENTS, LOGITS, NOISE_EXPONENTS, SHARED_NOISE_RATIOS)
    exponent, logit, noise_exponent, shared_ratio = (axis.reshape(-1, 1) for axis in grid)

    # Arrays are (cells, sizes). Variances are relative to one training's at the largest size.
    seed_variance = np.exp(-2 * noise_exponent * x)
    precision = 1 / (seed_variance * (shared_ratio**2 + 1 / counts))
    shape = expit(logit + exponent * x)
    information = (precision * shape**2).sum(axis=1, keepdims=True)
    amplitude = (precision * shape * (chance - means)).sum(axis=1, keepdims=True) / information
    squares = precision * (chance - means - amplitude * shape) ** 2 + scatter / seed_variance
    squares, freedom = squares.sum(axis=1).clip(1e-20), len(values) - 1
    log_evidence = np.log(precision).sum(axis=1) - np.log(seed_variance) @ (counts - 1)
    log_evidence -= np.log(information / expit(logit) ** 2)[:, 0] + freedom * np.log(squares)
    # The floor cannot be negative. The last logit stays, for a curve that is 0 throughout.
    is_allowed = (amplitude <= chance) | (logit == LOGITS[-1])
    log_posterior = np.where(is_allowed[:, 0], log_evidence / 2 - logit[:, 0], -np.inf)

    rng = np.random.default_rng(0)
    cell = rng.choice(len(squares), DRAW_COUNT, p=softmax(log_posterior))
    noise = np.sqrt(squares[cell] / rng.chisquare(freedom, DRAW_COUNT))[:, None]
    amplitudes = rng.normal(amplitude[cell], noise / np.sqrt(information[cell]))
    target_x = np.log(np.asarray(target_sizes) / distinct[-1])
    drifted = exponent[cell] * rng.lognormal(0, EXPONENT_DRIFT, noise.shape)
    expected = chance - amplitudes * expit(logit[cell] + drifted * target_x)
    is_finite = np.isfinite(target_x)  # The asymptote is no training, and has no noise.
    noise = noise * is_finite * np.exp(-noise_exponent[cell] * np.where(is_finite, target_x, 0))
    draws = rng.normal(expected, noise * np.sqrt(shared_ratio[cell] ** 2 + 1 / counts[-1])).clip(0)
    quantiles = np.quantile(draws, [0.5, (1 - COVERAGE) / 2, (1 + COVERAGE) / 2], axis=0)
    return [Interval(*column) for column in quantiles.T.tolist()]
