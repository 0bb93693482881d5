"""The grid in log pT, rapidity and phi on which constituents are binned."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

PAPER_SHAPE = (41, 31, 31)


@dataclass(frozen=True)
class Grid:
    """Evenly spaced edges, plus underflow and overflow bins. Angles are relative to the jet axis.

    Cells are indexed by descending pT, then ascending rapidity, then ascending phi. A jet's cells
    are always listed in that order, so the sequence has no more information than the set.
    """

    log_pt: tuple[float, float]  # the first and the last edge
    radius: float  # the rapidity and phi edges range from -radius to radius
    shape: tuple[int, int, int] = PAPER_SHAPE

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(tuple(fields["log_pt"]), fields["radius"], tuple(fields["shape"]))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def compute_edges(self) -> list[np.ndarray]:
        """Return the bin edges of -log pT, rapidity and phi."""
        ranges = [(-self.log_pt[1], -self.log_pt[0]), *[(-self.radius, self.radius)] * 2]
        return [
            np.linspace(*limits, bin_count - 1)
            for limits, bin_count in zip(ranges, self.shape, strict=True)
        ]

    def compute_centres(self) -> list[np.ndarray]:
        """Return the bin centres of pT, rapidity and phi. Outer bins take the inner bins' width."""
        negative_log_pt, rapidity, phi = (
            edges[0] + (np.arange(len(edges) + 1) - 0.5) * (edges[1] - edges[0])
            for edges in self.compute_edges()
        )
        return [np.exp(-negative_log_pt), rapidity, phi]
