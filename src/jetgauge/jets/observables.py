"""High-level observables, from every constituent. The first four are the resilience paper's."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets import substructure
from jetgauge.jets.compilation import compile_kernel
from jetgauge.jets.container import INTERNAL_COLUMNS, Jets, ParticleType
from jetgauge.jets.kinematics import compute_jet_momentum, wrap_angle
from jetgauge.jets.observable_names import (
    ANGULARITY_EXPONENTS,
    FURTHER_OBSERVABLES,
    KINEMATICS,
    OBSERVABLES,
)
from jetgauge.jets.totals import compute_total_kinematics

NAMES = (*KINEMATICS, *OBSERVABLES)


def observables(jets: Jets, names: Sequence[str] = ()) -> pd.DataFrame:
    """Return one row per jet: label, pt, rapidity, phi, n_pf, w_pf, ptd, c02, jet columns and id.

    `names` adds further built-in observables, and requires jet columns. A jet column with the name
    of a computed one gets the prefix jet_. Unlabelled jets have no label. Jets without particles
    have their stored pT, and NaN for each observable that is not a jet column.
    """
    table = {"label": jets.label} if jets.has_labels else {}
    columns = {name: x for name, x in jets.jet_columns.items() if name not in INTERNAL_COLUMNS}
    if jets.has_particles:
        values = [*_compute_observables(jets.offsets, jets.pt, jets.rapidity, jets.phi)]
        values.insert(NAMES.index("n_pf"), jets.counts)
    else:
        values = [columns.pop("pt"), *np.full((len(NAMES) - 1, len(jets)), np.nan)]
    table |= dict(zip(NAMES, values, strict=True))
    for name in (name for name in names if name not in table):
        if name not in FURTHER_OBSERVABLES:
            jets.get_jet_column(name)  # which raises if it is missing
        elif jets.has_particles and not (name == "mass" and name in columns):
            table[name] = _compute_further_observable(jets, name)
        else:
            table[name] = columns.pop(name, np.full(len(jets), np.nan))
    table |= {f"jet_{x}" if x in (*table, "id") else x: columns[x] for x in columns}
    return pd.DataFrame(table | {"id": jets.id})


def compute_jet_mass(jets: Jets) -> np.ndarray:
    """The (J,) jet column `mass`, or else the mass of the summed particles, or else NaN."""
    if "mass" in jets.jet_columns or not jets.has_particles:
        return jets.jet_columns.get("mass", np.full(len(jets), np.nan))
    return compute_total_kinematics(jets)["mass"]


def compute_axes(jets: Jets) -> np.ndarray:
    """The (2, J) rapidity and phi of the summed massless particles."""
    return _compute_axes(jets.offsets, jets.pt, jets.rapidity, jets.phi)


def compute_axis_offsets(jets: Jets) -> np.ndarray:
    """Each particle's (P,) dy + i dphi from its jet's axis."""
    rapidity, phi = (np.repeat(values, jets.counts) for values in compute_axes(jets))
    return jets.rapidity - rapidity + 1j * ((jets.phi - phi + np.pi) % (2 * np.pi) - np.pi)


def _compute_further_observable(jets: Jets, name: str) -> np.ndarray:
    if name == "mass":
        return compute_jet_mass(jets)
    if name in ANGULARITY_EXPONENTS:
        terms = jets.pt * np.abs(compute_axis_offsets(jets)) ** ANGULARITY_EXPONENTS[name]
        return jets.sum_particles(terms) / jets.sum_particles(jets.pt)
    arrays = jets.offsets, np.stack([jets.pt, jets.rapidity, jets.phi], axis=1)
    if name == "d2":
        return substructure.compute_d2(*arrays)
    if name == "n_sd":
        return substructure.count_soft_drop_emissions(*arrays)
    if name in ("tau21", "tau32"):
        lower, upper = substructure.compute_subjettiness(*arrays)[name == "tau32" :][:2]
        return np.divide(upper, lower, out=np.zeros(len(jets)), where=lower > 0)
    if not jets.has_particle_ids:
        raise JetgaugeError(f"the observable {name} needs particle ids, and these jets have none")
    if name in ("n_charged", "n_neutral"):
        mask = (jets.charge != 0) == (name == "n_charged")
    else:
        mask = jets.kind == ParticleType[name.removeprefix("n_").upper()]
    return jets.sum_particles(mask.astype(np.int64))


@compile_kernel
def _compute_axes(
    offsets: np.ndarray, pt: np.ndarray, rapidity: np.ndarray, phi: np.ndarray
) -> np.ndarray:
    axes = np.empty((2, len(offsets) - 1))
    for jet in range(len(offsets) - 1):
        span = slice(offsets[jet], offsets[jet + 1])
        _, axes[0, jet], axes[1, jet], _ = compute_jet_momentum(pt[span], rapidity[span], phi[span])
    return axes


@compile_kernel
def _compute_observables(
    offsets: np.ndarray, all_pt: np.ndarray, all_rapidity: np.ndarray, all_phi: np.ndarray
) -> np.ndarray:
    result = np.empty((6, len(offsets) - 1))
    for jet in range(len(offsets) - 1):
        span = slice(offsets[jet], offsets[jet + 1])
        pt, rapidity, phi = all_pt[span], all_rapidity[span], all_phi[span]
        jet_pt, jet_rapidity, jet_phi, _ = compute_jet_momentum(pt, rapidity, phi)
        pt_sum = pt_square_sum = girth = correlator = 0.0
        for i in range(len(pt)):
            pt_sum += pt[i]
            pt_square_sum += pt[i] ** 2
            girth += pt[i] * math.hypot(rapidity[i] - jet_rapidity, wrap_angle(phi[i] - jet_phi))
            for j in range(i):
                delta_phi = wrap_angle(phi[i] - phi[j])
                squared_distance = (rapidity[i] - rapidity[j]) ** 2 + delta_phi**2
                # The factor 2 counts both (i, j) and (j, i), as Eq. 4 does.
                correlator += 2 * pt[i] * pt[j] * squared_distance**0.1
        result[0, jet], result[1, jet], result[2, jet] = jet_pt, jet_rapidity, jet_phi
        result[3, jet] = girth / pt_sum
        result[4, jet] = math.sqrt(pt_square_sum) / pt_sum
        result[5, jet] = correlator / pt_sum**2
    return result
