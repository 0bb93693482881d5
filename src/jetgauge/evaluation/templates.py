"""The prediction for a region of data: simulated jets, weighted to signal fractions and an r.

A class's density at the exponents r is sum_s r_s p_s w_s, where w_s is the joint network's weight
from sample s to r. For a perfect network each term is the geometric interpolation. For any network
it is exactly sample s at that sample's r, and the network's errors cancel to first order elsewhere.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from jetgauge.evaluation.joint import SIDES, JointOutputs, compute_weight_factors
from jetgauge.evaluation.spectra import match_to_target
from jetgauge.io.errors import JetgaugeError, add_error_context

MIN_COVERAGE = 0.97  # of a region's weight, within the pT range of each cell
PT_TOLERANCE = 0.02  # relative; data this close to the range of a cell count as within it


def compute_quantile_edges(values: np.ndarray, weight: np.ndarray, bin_count: int) -> np.ndarray:
    """The distinct inner edges of up to `bin_count` bins of equal |weight|, for `searchsorted`."""
    quantiles = np.arange(1, bin_count) / bin_count
    if not len(quantiles) or not weight.any():
        return np.empty(0)
    edges = np.quantile(values, quantiles, weights=np.abs(weight), method="inverted_cdf")
    return np.unique(edges[edges < values.max()])


def create_group_means(group: np.ndarray, weight: np.ndarray, group_count: int) -> csr_array:
    """The (G, J) matrix that takes each group's weighted mean."""
    fractions = weight / np.bincount(group, weight)[group]
    return csr_array((fractions, (group, np.arange(len(group)))), (group_count, len(group)))


@dataclass(frozen=True)
class Spectrum:
    """The pT of a region's jets, with the B bins that each have their own signal fraction."""

    pt: np.ndarray  # (J,)
    weight: np.ndarray  # (J,)
    edges: np.ndarray  # (B - 1,)
    bin_fractions: np.ndarray  # (B,) of the weight

    @classmethod
    def from_edges(cls, region: JointOutputs, edges: np.ndarray) -> Self:
        sums = np.bincount(np.searchsorted(edges, region.pt), region.weight, len(edges) + 1)
        if not (sums > 0).all():
            raise JetgaugeError(f"the weights of its jets in one pT bin sum to {sums.min():g}")
        return cls(region.pt, region.weight, edges, sums / sums.sum())


class Template:
    """The J jets of a `simulation`, with each cell matched to a region's `spectrum`.

    `fractions` has the (B,) signal fractions, and `exponents` is (2, S), with a row for each label.
    A group is the jets of one cell in one pT bin.
    """

    def __init__(self, simulation: JointOutputs, spectrum: Spectrum) -> None:
        self.spectrum, self.cell, self.z = spectrum, simulation.cell, simulation.mean_z
        cell_count, bin_count = 2 * simulation.sample_count, len(spectrum.bin_fractions)
        self.group = self.cell * np.intp(bin_count) + np.searchsorted(spectrum.edges, simulation.pt)
        self.group_count, self.weight = cell_count * bin_count, np.zeros(len(simulation))
        for cell in range(cell_count):
            mask = self.cell == cell
            with add_error_context(f"the {SIDES[cell % 2]} of simulated sample {cell // 2 + 1}"):
                self.weight[mask] = self._match_cell(simulation.pt[mask], simulation.weight[mask])

    def _match_cell(self, pt: np.ndarray, weight: np.ndarray) -> np.ndarray:
        target, edges = self.spectrum, self.spectrum.edges
        if not weight.sum() > 0:
            raise JetgaugeError("has no jets with a positive sum of weights")
        clipped = target.pt.clip(pt[weight != 0].min(), pt[weight != 0].max())
        target_pt = np.where(np.isclose(target.pt, clipped, PT_TOLERANCE), clipped, target.pt)
        factors, covered = match_to_target(pt[:, None], weight, target_pt[:, None], target.weight)
        coverage = np.average(covered > 0, weights=target.weight)
        bin_sums = np.bincount(np.searchsorted(edges, pt), weight * factors, len(edges) + 1)
        if coverage < MIN_COVERAGE or not (bin_sums > 0).all():
            raise JetgaugeError(
                f"its {len(pt)} jets from {pt.min():.4g} to {pt.max():.4g} GeV cover "
                f"{coverage:.0%} of the data's spectrum from {target.pt.min():.4g} to "
                f"{target.pt.max():.4g} GeV; select data in the simulated range, or simulate more"
            )
        return weight * factors

    def create_means(self, exponents: np.ndarray, z: np.ndarray | None = None) -> csr_array:
        """The (G, J) matrix of each group's mean at `exponents`. `z` replaces the mean outputs."""
        factors = compute_weight_factors(self.z if z is None else z, self.cell, exponents)
        return create_group_means(self.group, self.weight * factors, self.group_count)

    def compute_coefficients(self, fractions: np.ndarray, exponents: np.ndarray) -> np.ndarray:
        """Each group's (G,) part of the region."""
        classes = np.stack([1 - fractions, fractions]) * self.spectrum.bin_fractions
        return (exponents.T[:, :, None] * classes).ravel()

    def compute_weights(self, fractions: np.ndarray, exponents: np.ndarray) -> np.ndarray:
        """(J,) weights with a sum of 1. Those of a sample with a negative exponent are negative."""
        return self.compute_coefficients(fractions, exponents) @ self.create_means(exponents)

    def compute_influence(
        self, values: np.ndarray, fractions: np.ndarray, exponents: np.ndarray
    ) -> np.ndarray:
        """Each jet's (J, D) influence on the weighted sum of the (J, D) `values`."""
        means = self.create_means(exponents)
        weights = self.compute_coefficients(fractions, exponents) @ means
        return weights[:, None] * (values - (means @ values)[self.group])
