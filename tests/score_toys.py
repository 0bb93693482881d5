"""Weighted scores whose AUC and background efficiencies are known in closed form."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

PT_RANGE = (200, 3000)  # GeV


@dataclass(frozen=True)
class GaussianScores:
    """After weighting, two unit Gaussians `separation` apart, with `size` jets each.

    `parameter` is the width of the log weights for `lognormal`, the fraction of negative weights
    for `negative`, the tail index for `pareto`, and the power of the spectrum for `falling_pt`.
    `dependence` is the correlation of log weight and score for `lognormal`, and the relative
    growth of the separation with log pT for `falling_pt`.
    """

    weighting: str
    size: int
    separation: float
    parameter: float = 0
    dependence: float = 0

    def _compute_mean(self, pt):
        return self.separation / 2 * (1 + self.dependence * np.log(pt / PT_RANGE[0]))

    def simulate(self, rng):
        """Return label, score and weight."""
        label = np.repeat([0, 1], self.size)
        noise, mean = rng.normal(size=len(label)), self.separation / 2
        match self.weighting:
            case "unit":
                weight = np.ones(len(label))
            case "negative":
                weight = np.where(rng.random(len(label)) < self.parameter, -1.0, 1.0)
            case "pareto":
                weight = 1 + rng.pareto(self.parameter, len(label))
            case "lognormal":
                # A correlated weight shifts both classes equally, which leaves the ROC curve.
                independent = np.sqrt(1 - self.dependence**2) * rng.normal(size=len(label))
                weight = np.exp(self.parameter * (self.dependence * noise + independent))
            case "falling_pt":
                pt = rng.uniform(*PT_RANGE, len(label))
                weight, mean = (pt / PT_RANGE[0]) ** -self.parameter, self._compute_mean(pt)
        return label, noise + (2 * label - 1) * mean, weight

    def compute_truth(self):
        """Return the AUC and both rejections. A pT spectrum is integrated by the midpoint rule."""
        means, probability = np.array([self.separation / 2]), np.ones(1)
        if self.weighting == "falling_pt":
            pt = np.geomspace(*PT_RANGE, 801)[1::2]
            means, probability = self._compute_mean(pt), pt ** (1 - self.parameter)
            probability /= probability.sum()

        def compute_rejection(efficiency):
            threshold = brentq(lambda cut: probability @ ndtr(means - cut) - efficiency, -20, 20)
            return 1 / (probability @ ndtr(-means - threshold))

        auc = probability @ ndtr((means[:, None] + means) / np.sqrt(2)) @ probability
        return {"auc": auc, "rej50": compute_rejection(0.5), "rej30": compute_rejection(0.3)}


def measure_coverage(toy, compute_metrics, toy_count, seed):
    """Return the fraction of `toy_count` samples whose interval contains the truth, by metric."""
    rng = np.random.default_rng(seed)
    results = [compute_metrics(*toy.simulate(rng)) for _ in range(toy_count)]
    return {
        name: np.mean([row[f"{name}_low"] <= truth <= row[f"{name}_high"] for row in results])
        for name, truth in toy.compute_truth().items()
    }
