"""Conversion between PDG ids and detector-level particle types and charges."""

from collections.abc import Mapping
from functools import cache

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import ParticleType

_NON_HADRONS = {11: ParticleType.ELECTRON, 13: ParticleType.MUON, 22: ParticleType.PHOTON}
# One PDG id for each combination of ParticleType and charge.
_REPRESENTATIVE_IDS = np.array([11, -11, 13, -13, 211, -211, 130, 22])


def identify_particles(
    pdg_ids: np.ndarray, replacements: Mapping[int, int] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ParticleType and the charge of (P,) PDG ids, which may be stored as floats.

    `replacements` gives the PDG ids for which other codes stand.
    """
    unique_ids = np.unique(pdg_ids)
    values = [float((replacements or {}).get(value, value)) for value in unique_ids.tolist()]
    if fractional := [value for value in values if not value.is_integer()]:
        raise JetgaugeError(
            f"particle id {fractional[0]:g} is not a PDG id. If the fourth column holds masses, "
            "name it as mass in a column mapping"
        )
    if len(values) > 1 and max(map(abs, values)) < min(_NON_HADRONS):
        raise JetgaugeError(
            f"the particle ids {', '.join(f'{x:g}' for x in values)} are type codes, not PDG ids; "
            "translate them with pdg_id_values in a column mapping"
        )
    table = np.array([_identify_particle(int(value)) for value in values], np.int8).reshape(-1, 2)
    rows = np.searchsorted(unique_ids, pdg_ids)
    return table[rows, 0], table[rows, 1]


def find_invisible_particles(pdg_ids: np.ndarray) -> np.ndarray:
    """Return a (P,) mask of neutrinos, and of neutral, colourless particles of any model."""
    return np.isin(pdg_ids, [x for x in np.unique(pdg_ids).tolist() if _is_invisible(abs(int(x)))])


@cache
def _is_invisible(pdg_id: int) -> bool:
    from particle import pdgid

    # Partons, leptons, gauge and Higgs bosons, and the ids that generators use internally.
    if pdg_id < 39 or 81 <= pdg_id <= 100:
        return pdg_id in (12, 14, 16, 18)
    if 51 <= pdg_id <= 55:  # Dark matter and its mediators, to which `particle` assigns charges.
        return True
    # Hidden-valley states look like hadrons. Only those numbered as quarks and leptons are charged.
    if pdg_id // 100_000 == 49:
        return pdg_id % 100_000 not in (1, 2, 3, 4, 5, 6, 11, 13, 15)
    is_gluino = pdg_id == 1_000_021
    return not (is_gluino or pdgid.charge(pdg_id) or pdgid.is_hadron(pdg_id))


def get_representative_pdg_ids(particle_type: np.ndarray, charge: np.ndarray) -> np.ndarray:
    """Invert `identify_particles`: return (P,) PDG ids, with 0 for an unknown particle type."""
    ids = np.zeros(len(particle_type), np.int16)
    for pdg_id, id_type, id_charge in zip(
        _REPRESENTATIVE_IDS, *identify_particles(_REPRESENTATIVE_IDS), strict=True
    ):
        ids[(particle_type == id_type) & (charge == id_charge)] = pdg_id
    if (unmatched := (ids == 0) & (particle_type != ParticleType.UNKNOWN)).any():
        raise JetgaugeError(
            f"no representative PDG id for particle type {particle_type[unmatched][0]} "
            f"with charge {charge[unmatched][0]}"
        )
    return ids


@cache
def _identify_particle(pdg_id: int) -> tuple[ParticleType, int]:
    # Imported lazily, so that a node that only reads jet stores does not need the package.
    from particle import pdgid

    charge = pdgid.charge(pdg_id)
    if charge is not None and abs(pdg_id) in _NON_HADRONS:
        return _NON_HADRONS[abs(pdg_id)], round(charge)
    if charge is not None and (pdgid.is_hadron(pdg_id) or pdgid.is_nucleus(pdg_id)):
        return ParticleType.CHARGED_HADRON if charge else ParticleType.NEUTRAL_HADRON, round(charge)
    raise JetgaugeError(f"PDG id {pdg_id} is not an electron, a muon, a photon or a hadron")
