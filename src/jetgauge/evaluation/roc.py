"""ROC curves, their area and the background rejection, with errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jetgauge.evaluation.weights import (
    compute_effective_size,
    compute_effective_trials,
    compute_jeffreys_interval,
    compute_mean_variance,
    compute_rare_count,
    compute_unobserved_error,
)

MIN_PASSING_JETS = 5  # with fewer effective background jets passing, noise dominates the rejection
MIN_POOLED_JETS = 20  # effective jets, from which the weights at a tight cut are estimated


class Ranking:
    """Jets ranked by descending score. One sort is reused for any number of weight arrays."""

    def __init__(self, label: np.ndarray, score: np.ndarray) -> None:
        negated, self.rank = np.unique(-score, return_inverse=True)
        self.thresholds = -negated
        self.is_signal = label == 1
        self._bin_index = 2 * self.rank + self.is_signal

    def compute_roc(self, weight: np.ndarray) -> "Roc":
        sums = np.bincount(self._bin_index, weight, minlength=2 * len(self.thresholds))
        background, signal = (np.concatenate([[0], np.cumsum(sums[c::2])]) for c in (0, 1))
        return Roc(self, weight, signal / signal[-1], background / background[-1])


class Rejection(NamedTuple):
    value: float  # infinite if no background jet passes
    low: float
    high: float


@dataclass(frozen=True)
class Roc:
    """Efficiencies of the cuts score >= threshold, from (0, 0) to (1, 1). Ties give a diagonal."""

    ranking: Ranking
    weight: np.ndarray
    signal: np.ndarray
    background: np.ndarray

    @cached_property
    def area(self) -> float:
        """The area under the curve, which negative weights can move outside [0, 1]."""
        return float(np.trapezoid(self.signal, self.background))

    @property
    def auc(self) -> float:
        return float(np.clip(self.area, 0, 1))

    @cached_property
    def effective_sizes(self) -> tuple[float, float]:
        """The effective numbers of background and signal jets."""
        is_signal = self.ranking.is_signal
        background, signal = self.weight[~is_signal], self.weight[is_signal]
        return compute_effective_size(background), compute_effective_size(signal)

    @cached_property
    def deviations(self) -> np.ndarray:
        """(J,) each jet's DeLong placement value minus their mean, `area`.

        The placement value is the fraction of the other class against which it is ranked correctly.
        """
        rank, is_signal = self.ranking.rank, self.ranking.is_signal
        deviations = np.empty(len(rank))
        for mask, placement in ((is_signal, 1 - self.background), (~is_signal, self.signal)):
            deviations[mask] = (placement[rank[mask]] + placement[rank[mask] + 1]) / 2 - self.area
        return deviations

    def compute_variance(self, deviations: np.ndarray) -> float:
        """The variance of a statistic of these jets with the (J,) placement `deviations`."""
        masks = (self.ranking.is_signal, ~self.ranking.is_signal)
        return sum(compute_mean_variance(deviations[mask], self.weight[mask]) for mask in masks)

    @cached_property
    def _auc_variance(self) -> float:
        return self.compute_variance(self.deviations)

    @property
    def unobserved_error(self) -> float:
        """The error of the AUC from misranked jets too rare to appear. It matters near 0 and 1."""
        return compute_unobserved_error(self.auc, self._auc_variance, min(self.effective_sizes))

    @property
    def auc_error(self) -> float:
        """DeLong's error, which becomes the distance to a bound as the AUC approaches 0 or 1."""
        variance = self._auc_variance
        # A sample with few misranked jets also has a low variance. One pseudo-count offsets that.
        variance *= 1 + 1 / (1 + compute_rare_count(self.auc, variance))
        error = np.sqrt(variance + self.unobserved_error**2)
        return float(min(error, max(self.auc, 1 - self.auc)))

    def _find_crossing(self, efficiency: float | np.ndarray) -> np.ndarray:
        """The first index at which `signal` reaches `efficiency`, which is the tightest cut."""
        envelope = np.maximum.accumulate(self.signal)  # negative weights break monotonicity
        return np.searchsorted(envelope, np.asarray(efficiency) - 1e-12).clip(1, len(envelope) - 1)

    def find_threshold(self, efficiency: float) -> float:
        """The highest threshold with a signal efficiency of at least `efficiency`."""
        return float(self.ranking.thresholds[self._find_crossing(efficiency) - 1])

    def interpolate_background(self, efficiency: float | np.ndarray) -> np.ndarray:
        """The background efficiency at a signal efficiency in (0, 1], interpolated linearly."""
        after = self._find_crossing(efficiency)
        before = after - 1
        fraction = (efficiency - self.signal[before]) / (self.signal[after] - self.signal[before])
        start, end = self.background[before], self.background[after]
        return start + fraction * (end - start)

    def compute_rejection_curve(self, efficiencies: np.ndarray) -> np.ndarray:
        """Rejections at `efficiencies`; NaN where fewer than `MIN_PASSING_JETS` pass."""
        background = self.interpolate_background(efficiencies)
        is_reliable = background * self.effective_sizes[0] >= MIN_PASSING_JETS
        return 1 / np.where(is_reliable, np.minimum(background, 1), np.nan)

    def _compute_background_trials(self, efficiency: float) -> float:
        """The number of unweighted trials with the precision of this background `efficiency`.

        The few jets that pass a tight cut do not show how large a weight can be. The variance per
        unit of weight therefore comes from a looser cut, which `MIN_POOLED_JETS` jets pass.
        """
        size = self.effective_sizes[0]
        pooled_efficiency = max(efficiency, MIN_POOLED_JETS / size)
        is_background = ~self.ranking.is_signal
        crossing = np.searchsorted(np.maximum.accumulate(self.background), pooled_efficiency)
        passes = self.ranking.rank[is_background] < crossing
        return compute_effective_trials(passes, self.weight[is_background])

    def compute_rejection(self, efficiency: float) -> Rejection:
        """1 / background efficiency, with a 68% interval.

        The interval adds in quadrature the binomial error of the passing background jets and the
        error of the threshold, which is due to the finite number of signal jets.
        """
        background = float(np.clip(self.interpolate_background(efficiency), 0, 1))
        trials = self._compute_background_trials(background)
        low, high = compute_jeffreys_interval(background, trials)
        is_signal = self.ranking.is_signal
        passes = self.ranking.rank[is_signal] < self._find_crossing(efficiency)
        signal_trials = compute_effective_trials(passes, self.weight[is_signal])
        shift = np.sqrt(efficiency * (1 - efficiency) / signal_trials)
        tighter, looser = self.interpolate_background(
            np.clip(efficiency + shift * np.r_[-1, 1], 1e-9, 1)
        )
        threshold_error = abs(looser - tighter) / 2
        low = background - np.hypot(background - low, threshold_error)
        high = min(1, background + np.hypot(high - background, threshold_error))
        return Rejection(*(float(1 / x) if x > 0 else np.inf for x in (background, high, low)))


def compute_roc(label: np.ndarray, score: np.ndarray, weight: np.ndarray) -> Roc:
    return Ranking(label, score).compute_roc(weight)


def compute_auc_difference(first: Roc, second: Roc) -> tuple[float, float]:
    """The first AUC minus the second, and its error, for two scores of the same jets."""
    return compute_mean_auc_difference([first], [second])


def compute_mean_auc_difference(first: Sequence[Roc], second: Sequence[Roc]) -> tuple[float, float]:
    """The mean AUC of `first` minus that of `second`, and its error from the test jets.

    All curves must be of the same jets, in the same order and with the same weights.
    """
    deviations, aucs, unobserved_errors = (
        [np.mean([getattr(curve, name) for curve in curves], axis=0) for curves in (first, second)]
        for name in ("deviations", "auc", "unobserved_error")
    )
    variance = first[0].compute_variance(deviations[0] - deviations[1])
    error = np.sqrt(variance + np.square(unobserved_errors).sum())
    return float(aucs[0] - aucs[1]), float(error)
