"""The rejection and the efficiencies at a working point, and their dependence on each event.

Events are hashed into `BLOCK_COUNT` blocks. An estimate carries the first-order change of its
logarithm with the weight of each block, so that estimates from the same events resample together.
Finding the cut anew in each replica would instead move it across other jets than those that a
small variation moves, and overestimate a paired error.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from jetgauge.evaluation.bootstrap import compute_factor_variances
from jetgauge.evaluation.roc import MIN_PASSING_JETS, Roc, compute_roc
from jetgauge.evaluation.weights import compute_effective_size

BLOCK_COUNT = 1024
BOUND_CONFIDENCE_LEVEL = 0.95
type Convention = Literal["interpolated", "atlas"]


@dataclass(frozen=True)
class Estimate:
    value: float  # NaN if fewer than MIN_PASSING_JETS effective jets pass
    passing_jets: float  # their effective number
    influence: np.ndarray  # (BLOCK_COUNT,) d ln(value) / d ln(weight of the block)


def create_missing_estimate(passing_jets: float = 0) -> Estimate:
    return Estimate(np.nan, passing_jets, np.full(BLOCK_COUNT, np.nan))


@dataclass(frozen=True)
class WorkingPoint:
    threshold: float  # A jet passes with score >= threshold.
    tie_fraction: float  # of the jets at the threshold, which gives the target efficiency exactly
    background_efficiency: float


def find_working_point(roc: Roc, target: float, convention: Convention) -> WorkingPoint:
    """The cut with the signal efficiency `target`.

    The convention "atlas" takes the first point of the curve that lies strictly above `target`,
    as in arXiv:2407.20127. The other interpolates the curve at `target`.
    """
    threshold = roc.find_threshold(target + 1e-11 * (convention == "atlas"))
    index = int(np.searchsorted(-roc.ranking.thresholds, -threshold))
    fraction = 1.0
    if convention == "interpolated":
        fraction = (target - roc.signal[index]) / (roc.signal[index + 1] - roc.signal[index])
    background = np.interp(fraction, [0, 1], roc.background[index : index + 2])
    return WorkingPoint(threshold, float(fraction), float(background))


@dataclass(frozen=True)
class ScoredJets:
    """The (J,) arrays of some jets. `block` holds integers below BLOCK_COUNT, equal in an event."""

    label: np.ndarray
    score: np.ndarray
    weight: np.ndarray
    block: np.ndarray

    @cached_property
    def has_both_classes(self) -> bool:
        return bool((np.bincount(self.label, self.weight, 2) > 0).all())

    @cached_property
    def roc(self) -> Roc:
        return compute_roc(self.label, self.score, self.weight)

    @cached_property
    def _classes(self) -> list[tuple[np.ndarray, ...]]:
        """For each label: the scores, weights, blocks and standard deviations of the weights."""
        deviation = self.weight * np.sqrt(compute_factor_variances(self.label, self.weight))
        arrays = self.score, self.weight, self.block, deviation
        return [tuple(x[self.label == label] for x in arrays) for label in (0, 1)]

    def _measure_fraction(self, label: int, threshold: float, tie_fraction: float) -> Estimate:
        score, weight, block, deviation = self._classes[label]
        passes = np.where(score == threshold, tie_fraction, score > threshold)
        if (passing_weight := weight @ passes) <= 0:
            return create_missing_estimate()
        fraction = passing_weight / weight.sum()
        influence = np.bincount(block, deviation * (passes - fraction), BLOCK_COUNT)
        count = passing_weight**2 / (weight**2 @ passes)
        return Estimate(float(fraction), float(count), influence / passing_weight)

    def estimate_efficiency(self, label: int, threshold: float) -> Estimate:
        """The fraction of the class `label` with score >= `threshold`."""
        efficiency = self._measure_fraction(label, threshold, 1)
        if efficiency.passing_jets < MIN_PASSING_JETS:
            return create_missing_estimate(efficiency.passing_jets)
        return efficiency

    def estimate_rejection(self, target: float, convention: Convention) -> Estimate:
        """The inverse background efficiency of the cut that these jets' own signal fixes."""
        if not self.has_both_classes:
            return create_missing_estimate()
        point = find_working_point(self.roc, target, convention)
        background, signal = (
            self._measure_fraction(label, point.threshold, point.tie_fraction) for label in (0, 1)
        )
        if (count := min(background.passing_jets, signal.passing_jets)) < MIN_PASSING_JETS:
            return create_missing_estimate(background.passing_jets)
        # More signal above the cut tightens it, and lowers the background along the curve's slope.
        # This window balances the noise of that slope against the curvature.
        ends = target + np.r_[-1, 1] * min(target, 1 - target) * min(0.5, 1.5 * count ** (-1 / 3))
        efficiencies = np.maximum(self.roc.interpolate_background(ends), background.value / count)
        slope = np.log(efficiencies[1] / efficiencies[0]) / np.log(ends[1] / ends[0])
        influence = slope * signal.influence - background.influence
        return Estimate(1 / background.value, background.passing_jets, influence)

    def compute_rejection_bound(self, target: float, convention: Convention) -> float:
        """A lower bound at BOUND_CONFIDENCE_LEVEL, which holds however few jets pass.

        It is NaN if a class has no jets.
        """
        from scipy.special import betaincinv  # Slow to import, and most budgets never need it.

        if not self.has_both_classes:
            return np.nan
        weight, signal_weight = (arrays[1] for arrays in self._classes)
        # With few signal jets, the true cut may be looser than theirs.
        margin = 2 * np.sqrt(target * (1 - target) / compute_effective_size(signal_weight))
        point = find_working_point(self.roc, min(target + margin, 1), convention)
        efficiency, trials = max(point.background_efficiency, 0), compute_effective_size(weight)
        if count := self._measure_fraction(0, point.threshold, point.tie_fraction).passing_jets:
            trials = min(trials, count / efficiency)  # A few large weights may dominate.
        if efficiency >= 1:
            return 1.0
        passed = efficiency * trials
        return float(1 / betaincinv(passed + 1, trials - passed, BOUND_CONFIDENCE_LEVEL))
