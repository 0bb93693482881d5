"""From the particle columns of a mapping to momenta, types and charges."""

import logging

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.columns.grouping import Columns
from jetgauge.jets.container import ParticleType
from jetgauge.jets.mapping import CARTESIAN_KEYS, FLAG_KEYS, JET_KEYS, POLAR_KEYS, ColumnMapping
from jetgauge.jets.momenta import convert_polar_momenta, convert_valid_momenta
from jetgauge.jets.particles import identify_particles

log = logging.getLogger(__name__)


def find_real_particles(columns: Columns, mapping: ColumnMapping) -> np.ndarray:
    """Return a (P,) mask without the padding, which is masked or has no momentum."""
    if mapping.is_cartesian:
        is_real = np.logical_or.reduce([columns[key] != 0 for key in CARTESIAN_KEYS])
    else:
        is_real = next(columns[key] for key in POLAR_KEYS[0] if key in columns) != 0
    for key in ("mask", "momentum_weight"):
        if key in columns:
            is_real &= columns[key] != 0
    return is_real


def convert_jet_columns(columns: Columns, mapping: ColumnMapping) -> Columns:
    """Return the (J,) columns that the jets keep, with their momenta in GeV."""
    return {
        key: values.astype(float) * (mapping.gev_per_unit if key in ("pt", "mass", "energy") else 1)
        for key, values in columns.items()
        if key not in (*JET_KEYS, "event_number")
    }


def compute_kinematics(
    columns: Columns,
    jet_columns: Columns,
    counts: np.ndarray,
    mapping: ColumnMapping,
    first_jet: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """Return (P,) pT, rapidity, phi and mass in GeV. `jet_columns` are in GeV already."""
    scale = mapping.gev_per_unit * columns.get("momentum_weight", 1.0)

    def get_momentum(key: str) -> np.ndarray:
        return columns[key] * np.float64(scale) if np.any(scale != 1) else columns[key]

    def get_angle(key: str) -> np.ndarray:
        if key in columns:
            return columns[key]
        axis = np.repeat(jet_columns[key], counts) if key in jet_columns else 0
        return columns[f"delta_{key}"] + axis

    if mapping.is_cartesian:
        return convert_valid_momenta(counts, list(map(get_momentum, CARTESIAN_KEYS)), first_jet)
    is_rapidity = "rapidity" in columns
    angle = get_angle("rapidity" if is_rapidity else "eta")
    if "pt_fraction" in columns:
        pt = columns["pt_fraction"] * np.repeat(jet_columns["pt"], counts)
    elif "q_over_p" in columns:
        pt = scale / np.abs(columns["q_over_p"].astype(float)) / np.cosh(angle.astype(float))
    else:
        pt = get_momentum("pt")
    mass, energy = (get_momentum(key) if key in columns else None for key in ("mass", "energy"))
    rapidity, mass = convert_polar_momenta(counts, pt, angle, is_rapidity, mass, energy, first_jet)
    return pt, rapidity, get_angle("phi"), mass


def compute_types(columns: Columns, mapping: ColumnMapping) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (P,) ParticleType and charge, or None for particles without ids."""
    if "pdg_id" in columns and (mapping.pdg_id_values or columns["pdg_id"].any()):
        return identify_particles(columns["pdg_id"], mapping.pdg_id_values)
    if FLAG_KEYS[0] not in columns:
        if "q_over_p" not in columns:
            return None
        charge = np.sign(np.nan_to_num(columns["q_over_p"])).astype(np.int8)
        return np.full(len(charge), ParticleType.CHARGED_HADRON, np.int8), charge
    particle_type, flag_count = np.zeros((2, len(columns["charge"])), np.int8)
    for index, key in enumerate(FLAG_KEYS):
        is_set = (columns[key] != 0).view(np.int8)
        flag_count += is_set
        particle_type += is_set * np.int8(index)
    if flag_count.max(initial=0) > 1:
        raise JetgaugeError(f"has a particle with {flag_count.max()} type flags; expected 1")
    if not np.isfinite(columns["charge"]).all():
        raise JetgaugeError("has a particle whose charge is not finite")
    charge = np.sign(columns["charge"]).astype(np.int8)
    if not flag_count.all():
        is_untyped = flag_count == 0
        log.warning("%d particles have no type, and count as hadrons", is_untyped.sum())
        hadrons = (ParticleType.CHARGED_HADRON, ParticleType.NEUTRAL_HADRON)
        particle_type[is_untyped] = np.where(charge[is_untyped], *hadrons)
    return particle_type, charge
