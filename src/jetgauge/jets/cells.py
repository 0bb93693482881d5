"""Binning of constituents on a grid in log pT, rapidity and phi: the limit paper's tokens."""

from typing import Any

import numpy as np

from jetgauge.jets.compilation import compile_kernel
from jetgauge.jets.container import Jets, ParticleType, compute_offsets
from jetgauge.jets.grid import PAPER_SHAPE, Grid
from jetgauge.jets.kinematics import compute_jet_momentum, wrap_angle

UNDERFLOW_FRACTION = 0.001  # fraction of particles below the first pT edge
CONTAINED_FRACTION = 0.99  # fraction of particles within the jet radius


def fit_grid(
    jets: Jets, radius: float | None = None, shape: tuple[int, int, int] = PAPER_SHAPE
) -> Grid:
    """Fit a grid to `jets`. Binned jets keep their grid if it matches `radius` and `shape`.

    If `radius` is None, it is estimated and rounded to a multiple of 0.1.
    """
    if jets.grid and radius in (None, jets.grid.radius) and shape == jets.grid.shape:
        return Grid(jets.grid.log_pt, jets.grid.radius, shape)
    if radius is None:
        containment_radius = np.quantile(
            np.hypot(*compute_relative_angles(jets)), CONTAINED_FRACTION
        )
        radius = max(0.1, round(float(containment_radius), 1))
    low, high = np.log(np.quantile(jets.pt, [UNDERFLOW_FRACTION, 1])).tolist()
    return Grid((low, max(high, low + 1)), radius, shape)


def assign_cells(grid: Grid, jets: Jets, max_particles: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each jet's first `max_particles` cells, sorted: (P,) cells and (J + 1,) offsets."""
    values = (-np.log(jets.pt), *compute_relative_angles(jets))
    bins = [np.searchsorted(*pair) for pair in zip(grid.compute_edges(), values, strict=True)]
    jet_index = np.repeat(np.arange(len(jets)), jets.counts)
    cells = np.sort(jet_index * grid.size + np.ravel_multi_index(bins, grid.shape)) % grid.size
    keep_mask = np.arange(len(cells)) - jets.offsets[jet_index] < max_particles
    return cells[keep_mask], compute_offsets(np.minimum(jets.counts, max_particles))


def build_cell_jets(grid: Grid, cells: np.ndarray, offsets: np.ndarray, **jet_fields: Any) -> Jets:
    """Build Jets with particles of unknown type at the centres of the sorted (P,) `cells`."""
    bins = np.unravel_index(cells, grid.shape)
    pt, rapidity, phi = (
        centres[bin_index] for centres, bin_index in zip(grid.compute_centres(), bins, strict=True)
    )
    particle_type = np.full(len(pt), ParticleType.UNKNOWN, np.int8)
    charge = np.zeros(len(pt), np.int8)
    return Jets(offsets, pt, rapidity, phi, particle_type, charge, **jet_fields, grid=grid)


def bin_jets(grid: Grid, jets: Jets, max_particles: int) -> Jets:
    """Replace each jet's particles by the centres of its first `max_particles` cells."""
    cells, offsets = assign_cells(grid, jets, max_particles)
    names = ("label", "weight", "id", "jet_columns", "classes")
    return build_cell_jets(grid, cells, offsets, **{name: getattr(jets, name) for name in names})


def compute_relative_angles(jets: Jets) -> tuple[np.ndarray, np.ndarray]:
    """Return each particle's (P,) rapidity and phi relative to its jet's axis."""
    if jets.grid:
        return jets.rapidity, jets.phi
    return _subtract_jet_axis(jets.offsets, jets.pt, jets.rapidity, jets.phi)


@compile_kernel
def _subtract_jet_axis(
    offsets: np.ndarray, pt: np.ndarray, rapidity: np.ndarray, phi: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    delta_rapidity, delta_phi = np.empty_like(pt), np.empty_like(pt)
    for jet in range(len(offsets) - 1):
        span = slice(offsets[jet], offsets[jet + 1])
        _, jet_rapidity, jet_phi, _ = compute_jet_momentum(pt[span], rapidity[span], phi[span])
        for i in range(span.start, span.stop):
            delta_rapidity[i] = rapidity[i] - jet_rapidity
            delta_phi[i] = wrap_angle(phi[i] - jet_phi)
    return delta_rapidity, delta_phi
