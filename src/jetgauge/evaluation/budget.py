"""Relative shifts between samples, and their combination into an uncertainty with its error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from jetgauge.evaluation.weights import TAIL_PROBABILITY
from jetgauge.evaluation.working_points import BLOCK_COUNT, Estimate

REPLICA_COUNT = 2000
NOISE_SIGNIFICANCE = 2  # standard deviations from 0, within which a shift is noise
# The probability that the error of a sum takes any of its shifts for real, if all are noise.
FALSE_SHIFT_PROBABILITY = 0.25


@cache
def _draw_normal_numbers() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((BLOCK_COUNT, REPLICA_COUNT))


def _draw_fluctuations(influences: np.ndarray) -> np.ndarray:
    """(N, REPLICA_COUNT) Gaussian replicas with the covariance of (N, BLOCK_COUNT) `influences`."""
    factor = np.linalg.qr(influences.T, mode="r").T
    return factor @ _draw_normal_numbers()[: factor.shape[1]]


@dataclass(frozen=True)
class Shift:
    """The ratio of two estimates, minus 1. Its fields are NaN if an estimate is missing."""

    value: float
    influence: np.ndarray  # (BLOCK_COUNT,) of `value`

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.influence))

    @property
    def is_noise(self) -> bool:
        return self.is_within(NOISE_SIGNIFICANCE)

    def is_within(self, significance: float) -> bool:
        """Of 0, in standard deviations of the ratio's logarithm, which is nearer to Gaussian."""
        ratio = 1 + self.value
        return bool(abs(np.log(ratio)) < significance * self.error / ratio)


def compute_shift(estimate: Estimate, reference: Estimate) -> Shift:
    ratio = estimate.value / reference.value
    return Shift(ratio - 1, ratio * (estimate.influence - reference.influence))


@dataclass(frozen=True)
class Uncertainty:
    """A relative uncertainty. A purely statistical one has only the first two fields."""

    value: float
    error: float  # its own statistical error
    noise_floor: float = np.nan  # the rms of `value` if no variation had any effect
    without_noise: float = np.nan  # `value` without the shifts that are noise
    is_noise: bool | None = None  # whether it rests on such shifts alone


def combine_shifts(terms: Sequence[Sequence[Shift]]) -> Uncertainty:
    """Add `terms` in quadrature. Each is an envelope, whose largest magnitude counts."""
    if any(np.isnan(shift.value) for term in terms for shift in term):
        return Uncertainty(np.nan, np.nan)
    value = float(np.linalg.norm([max(abs(x.value) for x in term) for term in terms]))
    noise_floor = float(np.sqrt(sum(map(_compute_null_mean_square, terms))))
    error = _compute_sum_error(terms)
    significant = [max(0 if x.is_noise else abs(x.value) for x in term) for term in terms]
    without_noise = float(np.linalg.norm(significant))
    return Uncertainty(value, error, noise_floor, without_noise, value > 0 and without_noise == 0)


def _compute_sum_error(terms: Sequence[Sequence[Shift]]) -> float:
    """The distance from the true sum within which the measured one lies with 68% probability.

    Noise always raises a sum of squares and a maximum, which linear propagation misses. So the
    measurement is simulated around an estimate of the true shifts, with their correlations.
    """
    shifts = [shift for term in terms for shift in term]
    if len(shifts) == 1:
        return shifts[0].error
    significance = -NormalDist().inv_cdf(FALSE_SHIFT_PROBABILITY / 2 / len(shifts))
    truth = np.concatenate([_estimate_true_shifts(term, significance) for term in terms])
    replicas = truth[:, None] + _draw_fluctuations(np.array([x.influence for x in shifts]))
    starts = np.cumsum([0, *map(len, terms[:-1])])
    true_sum, sums = (
        np.linalg.norm(np.maximum.reduceat(np.abs(x), starts), axis=0) for x in (truth, replicas)
    )
    return float(np.quantile(np.abs(sums - true_sum), 1 - 2 * TAIL_PROBABILITY))


def _estimate_true_shifts(envelope: Sequence[Shift], significance: float) -> np.ndarray:
    """0 if all are within `significance`. Those tied with the largest get their mean magnitude."""
    if all(shift.is_within(significance) for shift in envelope):
        return np.zeros(len(envelope))
    values = np.array([shift.value for shift in envelope])
    magnitudes, signs = np.abs(values), np.sign(values)
    influences = signs[:, None] * [shift.influence for shift in envelope]  # of the magnitudes
    gap_errors = np.linalg.norm(influences - influences[magnitudes.argmax()], axis=1)
    is_tied = magnitudes.max() - magnitudes <= NOISE_SIGNIFICANCE * gap_errors
    return np.where(is_tied, signs * magnitudes[is_tied].mean(), values)


def _compute_null_mean_square(envelope: Sequence[Shift]) -> float:
    influences = np.array([shift.influence / (1 + shift.value) for shift in envelope])
    if len(envelope) == 1:
        return float(np.square(influences).sum())
    return float(np.square(_draw_fluctuations(influences)).max(axis=0).mean())


def compute_statistical_uncertainty(estimate: Estimate) -> Uncertainty:
    value = float(np.linalg.norm(estimate.influence))
    return Uncertainty(value, value / (2 * np.sqrt(max(estimate.passing_jets, 1))))


def compute_training_uncertainty(replicas: Sequence[Estimate]) -> Uncertainty:
    """The relative spread of an estimate between the replicas of an ensemble.

    Part of it is noise, since the replicas move single jets across the cut.
    """
    value = float(np.std(np.log([replica.value for replica in replicas]), ddof=1))
    if np.isnan(value):
        return Uncertainty(np.nan, np.nan)
    noise_floor = float(np.sqrt(np.var([x.influence for x in replicas], axis=0, ddof=1).sum()))
    is_noise = value < NOISE_SIGNIFICANCE * noise_floor
    error = value / np.sqrt(2 * (len(replicas) - 1))
    return Uncertainty(value, error, noise_floor, 0 if is_noise else value, is_noise)


def compute_total(parts: Sequence[Uncertainty]) -> Uncertainty:
    """The quadrature sum of independent uncertainties."""
    values, errors = np.array([(x.value, x.error) for x in parts]).T
    significant = [x.value if x.is_noise is None else x.without_noise for x in parts]
    total = float(np.linalg.norm(values))
    return Uncertainty(
        total,
        float(np.linalg.norm(values * errors) / (total or 1)),
        without_noise=float(np.linalg.norm(significant)),
    )
