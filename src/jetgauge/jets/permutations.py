"""Shuffling one of the quantities from which every network builds its input features.

The features depend on each other: dR follows from dy and dphi, and ln E from ln pT and y. With one
of them shuffled, a network could read it from the others, so each independent quantity is
shuffled in the jets themselves.
"""

from dataclasses import replace

import numpy as np

from jetgauge.jets.container import Jets
from jetgauge.jets.observables import compute_axes, compute_axis_offsets
from jetgauge.settings import ExtraFeatures

KINEMATIC_QUANTITIES = ("jet_pt", "jet_rapidity", "pt_fraction", "delta_r", "azimuth")
ID_QUANTITIES = ("particle_type", "charge_sign")


def list_quantities(particle_ids: bool, extra_features: ExtraFeatures) -> list[str]:
    return [
        *KINEMATIC_QUANTITIES,
        *ID_QUANTITIES * particle_ids,
        *(f"particles.{name}" for name in extra_features.particles),
        *(f"jets.{name}" for name in extra_features.jets),
    ]


def _permute_within(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random permutation of the indices that keeps each in its group."""
    indices = np.empty(len(groups), int)
    indices[np.argsort(groups, kind="stable")] = np.lexsort([rng.random(len(groups)), groups])
    return indices


def permute_quantity(jets: Jets, name: str, rng: np.random.Generator) -> Jets:
    """Exchange `name` between jets, or between their particles of the same rank in pT."""
    jet_of = np.repeat(np.arange(len(jets)), jets.counts)
    rank = np.arange(len(jet_of)) - jets.offsets[jet_of]
    other_jets, others = rng.permutation(len(jets)), _permute_within(rank, rng)
    pt_sum = np.bincount(jet_of, jets.pt)
    match name.split(".", 1):
        case ["jet_pt"]:
            return replace(jets, pt=jets.pt * (pt_sum[other_jets] / pt_sum)[jet_of])
        case ["jet_rapidity"]:
            axis, _ = compute_axes(jets)
            return replace(jets, rapidity=jets.rapidity + (axis[other_jets] - axis)[jet_of])
        case ["pt_fraction"]:
            fractions = (jets.pt / pt_sum[jet_of])[others]
            fractions = fractions[np.lexsort([-fractions, jet_of])]  # Each particle keeps its rank.
            return replace(jets, pt=fractions * (pt_sum / np.bincount(jet_of, fractions))[jet_of])
        case ["delta_r" | "azimuth"]:
            offsets = compute_axis_offsets(jets)
            radius_from, angle_from = (offsets[others], offsets)[:: 1 if name == "delta_r" else -1]
            step = np.abs(radius_from) * np.exp(1j * np.angle(angle_from)) - offsets
            return replace(jets, rapidity=jets.rapidity + step.real, phi=jets.phi + step.imag)
        case ["particle_type"]:
            return replace(jets, kind=jets.kind[others], charge=jets.charge[others])
        case ["charge_sign"]:
            return replace(jets, charge=jets.charge[_permute_within(8 * rank + jets.kind, rng)])
        case ["particles", column]:
            columns = {column: jets.get_particle_column(column)[others]}
            return replace(jets, particle_columns={**jets.particle_columns, **columns})
        case ["jets", column]:
            return jets.add_jet_columns(**{column: jets.get_jet_column(column)[other_jets]})
    raise ValueError(f"unknown quantity {name!r}")
