"""The objective of a conditional tagger: r is an input, and w^r weights the loss (Eq. 12)."""

from typing import override

import numpy as np
import torch

from jetgauge.evaluation.geometric_weights import GeometricWeights
from jetgauge.jets.streaming import AnyJets
from jetgauge.training.objectives import Classification

POINT_COUNT = 1024  # r is sampled from this many points, each with an exact normalisation


def sample_simplex(dimensions: int) -> np.ndarray:
    """(POINT_COUNT, dimensions) quasi-uniform exponents on the simplex r >= 0, sum(r) <= 1."""
    sobol = torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=0)
    sorted_points = np.sort(sobol.draw(POINT_COUNT, dtype=torch.float64).numpy(), axis=1)
    return np.diff(sorted_points, axis=1, prepend=0)


class ConditionalClassification(Classification):
    """Classification with an independently sampled r for each jet of a batch."""

    def __init__(self, jets: AnyJets, geometric_weights: GeometricWeights) -> None:
        super().__init__(jets)
        self.geometric_weights, self.conditions = geometric_weights, geometric_weights.dimensions
        self.points = sample_simplex(geometric_weights.dimensions)
        self.log_means = np.array(  # (POINT_COUNT, 2)
            [geometric_weights.compute_log_means(r, jets.label, self.weight) for r in self.points]
        )

    @override
    def select_subset(self, mask: np.ndarray) -> Classification:
        weights = self.geometric_weights
        subset_weights = GeometricWeights(weights.directions[mask], weights.offset[mask])
        return ConditionalClassification(self.jets.select_subset(mask), subset_weights)

    def compute_weights(self, point_indices: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """(J,) normalised weights of the jets at `indices`, with r = `points[point_indices]`."""
        log_weight = self.geometric_weights.compute_log_weight(self.points[point_indices], indices)
        log_mean = self.log_means[point_indices, self.jets.label[indices]]
        return self.weight[indices] * np.exp(log_weight - log_mean)

    @override
    def get_weights_and_r(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        point_indices = torch.randint(POINT_COUNT, indices.shape).numpy()
        return self.compute_weights(point_indices, indices), self.points[point_indices]
