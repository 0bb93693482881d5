"""Model selection among R candidates, each scored on the same jets with several seeds."""

from dataclasses import dataclass

import numpy as np

CONFIDENCE_LEVEL = 0.95
SEED_REPLICAS = 4000


@dataclass(frozen=True)
class Selection:
    best: int
    compatible: np.ndarray  # (R,) true where the difference from the best is not significant

    @property
    def significant(self) -> bool:
        return not self.compatible.all()


def select_best_candidate(
    losses: np.ndarray, replicas: np.ndarray, rng: np.random.Generator
) -> Selection:
    """The candidate with the lowest mean loss, by a paired bootstrap over jets and seeds.

    `losses` is (R, seeds). `replicas` is (B, R): the mean over seeds, for each resampling of
    the jets. The test is simultaneous over all pairs, because the same data select the best.
    """
    means, seed_count = losses.mean(axis=1), losses.shape[1]
    jet_deviations = replicas - replicas.mean(axis=0)
    deviations = jet_deviations[rng.integers(len(replicas), size=SEED_REPLICAS)]
    variances = _square_differences(jet_deviations).mean(axis=0)
    if seed_count > 1:
        # Student-t multipliers, because resampling few seeds would underestimate their variance.
        residuals = (losses - means[:, None]).T / np.sqrt(seed_count * (seed_count - 1))
        normal = rng.standard_normal((SEED_REPLICAS, seed_count))
        scale = np.sqrt(rng.chisquare(seed_count - 1, (SEED_REPLICAS, 1)) / (seed_count - 1))
        deviations = deviations + normal / scale @ residuals
        variances = variances + _square_differences(residuals).sum(axis=0)
    variances = np.maximum(variances, 1e-24)  # zero on the diagonal and for identical candidates
    max_statistics = (_square_differences(deviations) / variances).max(axis=(1, 2))
    critical_value = np.quantile(max_statistics, CONFIDENCE_LEVEL)
    best = int(means.argmin())
    return Selection(best, (means - means[best]) ** 2 <= critical_value * variances[best])


def _square_differences(values: np.ndarray) -> np.ndarray:
    """(N, R, R) squared pairwise differences of (N, R) `values`."""
    return (values[:, :, None] - values[:, None, :]) ** 2
