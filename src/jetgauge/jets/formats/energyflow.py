"""EnergyFlow's layout: X (jets, width, 4) of pT, rapidity, phi and PDG id, and y (jets,)."""

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.build import build_jets
from jetgauge.jets.container import Jets
from jetgauge.jets.particles import get_representative_pdg_ids, identify_particles


def from_padded(particles: np.ndarray, label: np.ndarray, weight: np.ndarray | None = None) -> Jets:
    """Build Jets from a (J, width, 4) array, or (J, width, 3) without ids.

    A particle is padding if its pT is 0, or if its pT, rapidity or phi is masked.
    """
    check_shape(np.shape(particles))
    for name, column in (("y", label), ("weight", weight)):
        if column is not None and np.ma.is_masked(column):
            raise JetgaugeError(f"{name} is masked for {np.ma.count_masked(column)} jets")
    if np.ma.is_masked(particles):
        is_padding = np.ma.getmaskarray(particles)[:, :, :3].any(axis=2, keepdims=True)
        particles = np.where(is_padding, 0, np.ma.filled(particles, 0))
    particles, label = np.asarray(particles), np.asarray(label)
    for name, values in (("X", particles), ("y", label), ("weight", weight)):
        if values is not None and values.dtype.kind not in "biuf":
            raise JetgaugeError(f"{name} holds {values.dtype}, not numbers")
        if values is not None and name != "X" and values.shape != particles.shape[:1]:
            raise JetgaugeError(f"{name} has shape {values.shape} for {len(particles)} jets")
    particle_mask = particles[:, :, 0] != 0
    pt, rapidity, phi, *id_columns = particles[particle_mask].T
    types = identify_particles(id_columns[0]) if id_columns and id_columns[0].any() else None
    return build_jets(particle_mask.sum(axis=1), pt, rapidity, phi, types, label, weight)


def to_padded(jets: Jets) -> np.ndarray:
    """Return the (J, width, 4) float32 array that `from_padded` reads."""
    particles = np.zeros((len(jets), jets.counts.max(), 4), np.float32)
    particle_mask = np.arange(particles.shape[1]) < jets.counts[:, None]
    columns = (jets.pt, jets.rapidity, jets.phi, get_representative_pdg_ids(jets.kind, jets.charge))
    particles[particle_mask] = np.column_stack(columns)
    return particles


def check_shape(shape: tuple[int | None, ...]) -> None:
    if len(shape) != 3 or shape[2] not in (3, 4):
        raise JetgaugeError(
            f"X has shape {shape}; expected (jets, particles, 4), "
            "with columns pT, rapidity, phi and PDG id"
        )
