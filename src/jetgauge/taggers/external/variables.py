"""The variables of weaver's public data configs, computed from the particles."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets, ParticleType

SCALED_JET_PT = 500.0  # GeV, to which JetClass-II's `*_scale` variables scale a jet
FLOAT32_NOISE = 4e-7  # relative, of a pT, or of a squared mass to the squared energy
COMPONENTS = ("px", "py", "pz", "energy")
TYPE_VARIABLES = {
    "part_isElectron": ParticleType.ELECTRON,
    "part_isMuon": ParticleType.MUON,
    "part_isChargedHadron": ParticleType.CHARGED_HADRON,
    "part_isNeutralHadron": ParticleType.NEUTRAL_HADRON,
    "part_isPhoton": ParticleType.PHOTON,
}
# The particle column from which each variable of the track's displacement is computed.
DISPLACEMENT_COLUMNS = {
    f"part_{name}{suffix}": name + column_suffix
    for name in ("d0", "dz")
    for suffix, column_suffix in (("", ""), ("val", ""), ("err", "err"))
}


class Variables(dict[str, np.ndarray]):
    """The (P,) `part_*` and (J,) `jet_*` variables of `jets`. Each is computed on first access.

    The jet's momentum is the sum over all of its particles, so it follows a variation of them.
    """

    def __init__(self, jets: Jets) -> None:
        from jetgauge.jets.momenta import convert_to_cartesian  # The config need not load numba.

        if not jets.has_particles:
            raise JetgaugeError("a network scores particles, and these jets have none")
        self.jets = jets
        mass = jets.particle_columns.get("mass")
        momenta = convert_to_cartesian(jets.pt, jets.rapidity, jets.phi, mass)
        for name, values in zip(COMPONENTS, momenta.T, strict=True):
            self[f"part_{name}"] = values
            self[f"jet_{name}"] = jets.sum_particles(values)

    def __missing__(self, name: str) -> np.ndarray:
        self[name] = FORMULAS[name](self)
        return self[name]

    def repeat_for_particles(self, name: str) -> np.ndarray:
        return np.repeat(self[name], self.jets.counts)

    def get_particle_values(self, name: str) -> np.ndarray:
        """(P,) values. A particle column of this name precedes a formula."""
        if name in FORMULAS and name not in self.jets.particle_columns and name[:4] == "part":
            return self[name]
        return _get_supplied_column(self.jets, name, "particle")

    def get_jet_values(self, name: str) -> np.ndarray:
        """(J,) values. A jet column of this name precedes a formula."""
        if name in FORMULAS and name not in self.jets.jet_columns and name[:3] == "jet":
            return self[name]
        return _get_supplied_column(self.jets, name, "jet")


def _get_supplied_column(jets: Jets, name: str, level: str) -> np.ndarray:
    columns = jets.particle_columns if level == "particle" else jets.jet_columns
    if name not in columns:
        raise JetgaugeError(
            f"the network's input {name!r} is not one of weaver's standard {level} variables, and "
            f"the jets have no such column; store it in the file, and name it in the column "
            f"mapping, as in {level}s: {{{name}: COLUMN}}"
        )
    return columns[name]


def _get_displacement(name: str, variables: Variables) -> np.ndarray:
    column = DISPLACEMENT_COLUMNS[name]
    if column not in variables.jets.particle_columns:
        raise JetgaugeError(
            f"the network's input {name!r} needs the particle column {column!r}, in mm; name it "
            f"in the column mapping, as in particles: {{{column}: COLUMN}}"
        )
    values = variables.jets.particle_columns[column]
    return np.tanh(values) if name in ("part_d0", "part_dz") else values


def _get_identity(name: str, variables: Variables) -> np.ndarray:
    jets = variables.jets
    if not jets.has_particle_ids:
        if name == "part_charge" and "charge" in jets.particle_columns:
            return jets.particle_columns["charge"]
        raise JetgaugeError(f"the network's input {name!r} needs particle ids; the jets have none")
    return jets.charge if name == "part_charge" else jets.kind == TYPE_VARIABLES[name]


def _compute_delta_eta(variables: Variables) -> np.ndarray:
    """Positive away from eta = 0: weaver's files multiply it by the sign of the jet's eta."""
    jet_eta = variables.repeat_for_particles("jet_eta")
    return (variables["part_eta"] - jet_eta) * np.where(jet_eta < 0, -1, 1)


def _compute_delta_phi(variables: Variables) -> np.ndarray:
    difference = variables["part_phi"] - variables.repeat_for_particles("jet_phi")
    return (difference + np.pi) % (2 * np.pi) - np.pi


def _compute_jet_mass(variables: Variables) -> np.ndarray:
    energy, pt, pz = (variables[f"jet_{name}"] for name in ("energy", "pt", "pz"))
    return np.sqrt(np.maximum(energy**2 - pt**2 - pz**2, 0))


def _scale_momentum(name: str, variables: Variables) -> np.ndarray:
    return variables[name] * SCALED_JET_PT / variables.repeat_for_particles("jet_pt")


def _get_component(name: str, variables: Variables) -> np.ndarray:
    return variables[name]


FORMULAS: dict[str, Callable[[Variables], np.ndarray]] = {
    "jet_pt": lambda v: np.hypot(v["jet_px"], v["jet_py"]),
    "jet_eta": lambda v: np.arcsinh(v["jet_pz"] / v["jet_pt"]),
    "jet_phi": lambda v: np.arctan2(v["jet_py"], v["jet_px"]),
    "jet_energy": partial(_get_component, "jet_energy"),
    "jet_mass": _compute_jet_mass,
    "jet_nparticles": lambda v: v.jets.counts,
    "part_mask": lambda v: np.ones_like(v.jets.pt),
    "part_pt": lambda v: v.jets.pt,
    "part_eta": lambda v: np.arcsinh(v["part_pz"] / v["part_pt"]),
    "part_phi": lambda v: np.arctan2(v["part_py"], v["part_px"]),
    "part_deta": _compute_delta_eta,
    "part_dphi": _compute_delta_phi,
    "part_deltaR": lambda v: np.hypot(v["part_deta"], v["part_dphi"]),
    "part_pt_log": lambda v: np.log(v["part_pt"]),
    "part_e_log": lambda v: np.log(v["part_energy"]),
    "part_logptrel": lambda v: np.log(v["part_pt"] / v.repeat_for_particles("jet_pt")),
    "part_logerel": lambda v: np.log(v["part_energy"] / v.repeat_for_particles("jet_energy")),
    "part_pt_scale_log": lambda v: np.log(v["part_pt_scale"]),
    "part_e_scale_log": lambda v: np.log(v["part_energy_scale"]),
    **{f"part_{x}": partial(_get_component, f"part_{x}") for x in COMPONENTS},
    **{f"part_{x}_scale": partial(_scale_momentum, f"part_{x}") for x in (*COMPONENTS, "pt")},
    **{name: partial(_get_identity, name) for name in (*TYPE_VARIABLES, "part_charge")},
    **{name: partial(_get_displacement, name) for name in DISPLACEMENT_COLUMNS},
}
