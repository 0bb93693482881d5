"""Weights w^r between a source sample and its targets (Eq. 12), and their validation."""

from dataclasses import dataclass

import numpy as np

from jetgauge.evaluation.weights import compute_effective_size
from jetgauge.io.errors import JetgaugeError
from jetgauge.settings import Reweighting


@dataclass(frozen=True)
class GeometricWeights:
    """Each jet's log weight is offset + directions @ r."""

    directions: np.ndarray  # (J, D)
    offset: np.ndarray  # (J,)

    @classmethod
    def from_log_ratios(cls, *log_ratios: np.ndarray) -> "GeometricWeights":
        """Weights with the source at r = 0, and one exponent for each target's (J,) log w."""
        return cls(np.stack(log_ratios, axis=1), np.zeros_like(log_ratios[0]))

    @classmethod
    def from_onward_path(
        cls, first: np.ndarray, start: float, second: np.ndarray
    ) -> "GeometricWeights":
        """Weights from r = `start` on the path to target `first`, to target `second` (Eq. 13).

        `first` and `second` are the targets' (J,) log w.
        """
        return cls((second - start * first)[:, None], start * first)

    @property
    def dimensions(self) -> int:
        return self.directions.shape[1]

    def compute_log_weight(
        self, r: np.ndarray, indices: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """The log weights of the jets at `indices`. `r` is (D,), or has one row per index."""
        return self.offset[indices] + (self.directions[indices] * r).sum(axis=1)

    def compute_log_means(self, r: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(2,) log of each class's mean w^r, which normalises the weights of that class.

        For 0 < r < 1 that mean is below 1 and differs by class. Without the normalisation, the
        class prior would depend on r and bias the calibration.
        """
        log_weight = self.compute_log_weight(r)
        shift = log_weight.max()  # prevents overflow
        means = np.bincount(label, weight * np.exp(log_weight - shift)) / np.bincount(label, weight)
        if not (means > 0).all():
            raise JetgaugeError(
                f"at r = {r}, the weights of the jets with label {(means > 0).argmin()} "
                "do not have a positive sum"
            )
        return np.log(means) + shift


def scale_weights(weight: np.ndarray, log_factor: np.ndarray) -> np.ndarray:
    """`weight` times exp(`log_factor`), up to a constant factor that prevents overflow."""
    return weight * np.exp(log_factor - log_factor.max())


def compute_effective_fraction(weight: np.ndarray, log_factor: np.ndarray) -> float:
    """The ratio of the effective sample sizes after and before `scale_weights`."""
    scaled = scale_weights(weight, log_factor)
    return compute_effective_size(scaled) / compute_effective_size(weight)


def check_weights(weight: np.ndarray, log_ratio: np.ndarray, settings: Reweighting) -> None:
    """Raise if the (J,) `log_ratio` of one class's source jets is too degenerate to train on."""
    fraction = compute_effective_fraction(weight, log_ratio)
    if fraction < settings.min_effective_share:
        raise JetgaugeError(
            f"a few jets dominate the weights: the effective sample size is {fraction:.2%} of the "
            f"source's, below min_effective_share = {settings.min_effective_share:g}. The samples "
            "overlap too little, or the reweighter has too few jets or too many epochs"
        )
    coverage = np.average(np.exp(log_ratio), weights=weight)
    if coverage < settings.min_coverage:
        raise JetgaugeError(
            f"the mean weight is {coverage:.3g}, not 1, and below min_coverage = "
            f"{settings.min_coverage:g}: most of the target lies where the source has no jets"
        )
