"""Cuts whose threshold depends on the jet: flat in pT, or decorrelated from the mass."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from jetgauge.evaluation.weights import compute_effective_size
from jetgauge.io.errors import JetgaugeError

ITERATION_COUNT = 15
KNOT_QUANTILES = (0.002, 0.998)
# The effective number of jets on the rarer side of the cut that each knot needs.
SIGNAL_JETS_PER_KNOT, BACKGROUND_JETS_PER_KNOT = 100, 25
MAX_PT_KNOTS, MAX_DECORRELATED_KNOTS = 20, (5, 20)  # the latter in pT, and in mass over pT


@dataclass(frozen=True)
class Cut:
    """Thresholds on a grid. They are interpolated linearly, and are constant beyond its ends."""

    pt: np.ndarray  # (A,) increasing
    mass_over_pt: np.ndarray  # (B,) increasing; of length 1 if the mass does not matter
    thresholds: np.ndarray  # (A, B)

    def compute_thresholds(self, pt: ArrayLike, mass: ArrayLike | None = None) -> np.ndarray:
        """The (J,) thresholds of jets with this `pt` and `mass`, in GeV."""
        pt = np.asarray(pt, float)
        if mass is None and len(self.mass_over_pt) > 1:
            raise JetgaugeError("mass is required, since this cut is decorrelated from it")
        knots, fractions = self.locate_jets(pt, 0 * pt if mass is None else np.asarray(mass, float))
        return _interpolate_corners(self.thresholds.ravel()[knots], fractions)

    def select_jets(
        self, score: ArrayLike, pt: ArrayLike, mass: ArrayLike | None = None
    ) -> np.ndarray:
        """The (J,) mask of the jets that pass."""
        return np.asarray(score) >= self.compute_thresholds(pt, mass)

    def locate_jets(self, pt: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (C, J) flat indices of each jet's C surrounding knots, and their weights."""
        axes = _locate_on_axis(pt, self.pt), _locate_on_axis(mass / pt, self.mass_over_pt)
        corners = [(i * len(self.mass_over_pt) + j, u * v) for (i, u), (j, v) in product(*axes)]
        return np.array([x[0] for x in corners]), np.array([x[1] for x in corners])


def _interpolate_corners(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From (C, J) arrays. Equal `values` stay exact, since a discrete score may tie with them."""
    return values[0] + ((values - values[0]) * weights).sum(axis=0)


def _locate_on_axis(values: np.ndarray, knots: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    if len(knots) == 1:
        return [(np.zeros(len(values), int), np.ones(len(values)))]
    position = np.interp(values, knots, np.arange(len(knots)))
    index = np.minimum(position.astype(int), len(knots) - 2)
    return [(index, index + 1 - position), (index + 1, position - index)]


def _find_threshold(score: np.ndarray, weight: np.ndarray, efficiency: float) -> float:
    """The highest threshold that `efficiency` of the weight passes. Weights may be negative."""
    order = np.argsort(-score)
    passing = np.maximum.accumulate(np.cumsum(weight[order]))
    return float(score[order[np.searchsorted(passing[:-1], (efficiency - 1e-12) * weight.sum())]])


def _create_knots(values: np.ndarray, count: int) -> np.ndarray:
    quantiles = np.linspace(*KNOT_QUANTILES, count) if count > 1 else [0.5]
    return np.unique(np.quantile(values, quantiles))


def _count_knots(weight: np.ndarray, efficiency: float, jets_per_knot: int) -> int:
    return int(compute_effective_size(weight) * min(efficiency, 1 - efficiency) / jets_per_knot)


class _KnotFit:
    """Linear quantile regression of one class's score, with a basis function for each knot."""

    def __init__(
        self, cut: Cut, score: np.ndarray, pt: np.ndarray, mass: np.ndarray, weight: np.ndarray
    ) -> None:
        self.thresholds, self.score = cut.thresholds.reshape(-1), score  # a view, updated in place
        self.knots, self.fractions = cut.locate_jets(pt, mass)
        self.neighbours = []  # of each knot: the indices of its jets, and their weights
        for knot in range(len(self.thresholds)):
            corners, jets = np.nonzero((self.knots == knot) & (self.fractions > 0))
            self.neighbours.append((jets, weight[jets] * self.fractions[corners, jets]))

    def compute_margins(self) -> np.ndarray:
        return self.score - _interpolate_corners(self.thresholds[self.knots], self.fractions)

    def update_thresholds(self, efficiency: float) -> None:
        """Move each knot by the offset that would give `efficiency` among its neighbours."""
        margins = self.compute_margins()
        for knot, (jets, weight) in enumerate(self.neighbours):
            if weight.sum() > 0:
                self.thresholds[knot] += _find_threshold(margins[jets], weight, efficiency)


def fit_fixed_cut(label: np.ndarray, score: np.ndarray, weight: np.ndarray, target: float) -> Cut:
    """One threshold, with the signal efficiency `target` over all pT."""
    threshold = _find_threshold(score[label == 1], weight[label == 1], target)
    return Cut(np.zeros(1), np.zeros(1), np.full((1, 1), threshold))


def fit_flat_cut(
    label: np.ndarray, score: np.ndarray, weight: np.ndarray, target: float, pt: np.ndarray
) -> Cut:
    """Thresholds that give the signal efficiency `target` at every pT."""
    start = fit_fixed_cut(label, score, weight, target).thresholds.item()
    score, weight, pt = (x[(label == 1) & (weight != 0)] for x in (score, weight, pt))
    count = _count_knots(weight, target, SIGNAL_JETS_PER_KNOT)
    knots = _create_knots(pt, min(max(count, 2), MAX_PT_KNOTS))
    cut = Cut(knots, np.zeros(1), np.full((len(knots), 1), start))
    fit = _KnotFit(cut, score, pt, 0 * pt, weight)
    for _ in range(ITERATION_COUNT):
        fit.update_thresholds(target)
    return cut


def fit_decorrelated_cut(
    label: np.ndarray,
    score: np.ndarray,
    weight: np.ndarray,
    target: float,
    pt: np.ndarray,
    mass: np.ndarray,
) -> Cut:
    """Thresholds with one background efficiency at every pT and mass.

    That efficiency is chosen so that the signal efficiency over all jets is `target`.
    """
    background, signal = ((label == value) & (weight != 0) for value in (0, 1))
    start = fit_fixed_cut(label, score, weight, target).thresholds.item()
    # Decorrelation costs rejection, so this efficiency of the fixed cut is a lower estimate.
    efficiency = np.average(score[background] >= start, weights=weight[background])
    efficiency = float(np.clip(efficiency, 1e-3, 1 - 1e-3))
    for _ in range(2):  # The second fit has the number of knots that the first one's jets allow.
        count = _count_knots(weight[background], efficiency, BACKGROUND_JETS_PER_KNOT)
        pt_count = min(max(int(np.sqrt(count) / 2), 1), MAX_DECORRELATED_KNOTS[0])
        mass_count = min(max(count // pt_count, 3), MAX_DECORRELATED_KNOTS[1])
        knots = (
            _create_knots(pt[background], pt_count),
            _create_knots((mass / pt)[background], mass_count),
        )
        cut = Cut(*knots, np.full((len(knots[0]), len(knots[1])), start))
        fit, signal_fit = (
            _KnotFit(cut, score[mask], pt[mask], mass[mask], weight[mask])
            for mask in (background, signal)
        )
        for _ in range(ITERATION_COUNT):
            fit.update_thresholds(efficiency)
            fit.thresholds += _find_threshold(signal_fit.compute_margins(), weight[signal], target)
            passes = fit.compute_margins() >= 0
            efficiency = float(np.clip(np.average(passes, weights=weight[background]), 1e-6, 1))
    return cut
