"""Plain arrays: the layout of EnergyFlow, four-vectors, and columns with standard names."""

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.tabular.base import Table
from jetgauge.io.tabular.npy import SINGLE_ARRAY
from jetgauge.jets.columns.grouping import flatten_lists
from jetgauge.jets.columns.layout import Layout
from jetgauge.jets.columns.specs import convert_to_numpy, find_column
from jetgauge.jets.formats.energyflow import check_shape
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import CARTESIAN_KEYS, ColumnMapping
from jetgauge.jets.momenta import find_unphysical_momenta

JET_NAMES = {"label": ("y", "label", "labels"), "particle_count": ("counts",)}
ID_NAMES = ("pdg_id", "pdg_ids", "pdgid", "pid", "pids")
PARTICLE_NAMES = {"energy": ("energy", "e"), "mass": ("mass", "m")}


def create_layout(table: Table, source: Input) -> Layout | None:
    jets: dict = {key: x for key, names in JET_NAMES.items() if (x := find_column(table, *names))}
    is_flat = "particle_count" in jets
    if name := find_column(table, "X"):
        shape = table.get_shape(name)
        check_shape((table.row_count, *[None] * (is_flat and len(shape) == 1), *shape))
        keys = ("pt", "rapidity", "phi", "pdg_id")[: shape[-1]]
        format_name, particles = "EnergyFlow", {key: f"{name}[{i}]" for i, key in enumerate(keys)}
    elif name := find_column(table, "p4", SINGLE_ARRAY):
        format_name, particles = "four-vectors", _map_four_vectors(table, name, is_flat)
    else:
        format_name, particles = "named columns", _map_named_columns(table, is_flat)
    if not particles:
        return None
    if name := find_column(table, *ID_NAMES):
        particles["pdg_id"] = name
    if (name := find_column(table, "mask")) and len(table.get_shape(name)) in (1, 2):
        if len(table.get_shape(name)) == 1 and _marks_real_particles(table, name):
            particles["mask"] = name
        else:
            raise JetgaugeError(
                f"cannot tell what {name} marks; give a column mapping, with particles.mask if it "
                "is true for the real particles"
            )
    return Layout(format_name, ColumnMapping(dict(particles), jets), reports_unused=True)


def _marks_real_particles(table: Table, name: str) -> bool:
    """Padding follows the particles, so a mask of real particles is true in the first slot."""
    return bool(convert_to_numpy(table.read_first_rows(name, 100)[:, 0]).all())


def _map_named_columns(table: Table, is_flat: bool) -> dict[str, str]:
    def find_columns(*keys: str) -> dict[str, str]:
        names = {key: find_column(table, *PARTICLE_NAMES.get(key, [key])) for key in keys}
        return {key: x for key, x in names.items() if x and (is_flat or table.get_shape(x))}

    if len(particles := find_columns(*CARTESIAN_KEYS)) == len(CARTESIAN_KEYS):
        return particles
    particles = find_columns("pt", "phi") | (find_columns("eta") or find_columns("rapidity"))
    return (
        particles | (find_columns("mass") or find_columns("energy")) if len(particles) == 3 else {}
    )


def _map_four_vectors(table: Table, name: str, is_flat: bool) -> dict[str, str]:
    """No component exceeds the energy, so it is the larger of the first and the last column.

    That holds for forward particles too, whose pz is within rounding tolerance of E.
    """
    shape = table.get_shape(name)
    if not (len(shape) == 2 or (is_flat and len(shape) == 1)) or not {4, 5} & set(shape):
        raise JetgaugeError(
            f"{name} has shape {(table.row_count, *shape)}; expected (jets, particles, 4) "
            "four-vectors, or a fifth column of PDG ids"
        )
    is_transposed = shape[-1] not in (4, 5)
    width = 5 if shape[0 if is_transposed else -1] == 5 else 4
    first_rows = table.read_first_rows(name, 100)
    values = flatten_lists(first_rows.swapaxes(1, 2) if is_transposed else first_rows).values
    rows = convert_to_numpy(values).astype(np.float64).reshape(-1, width)[:, :4]
    rows = rows[rows.any(axis=1)]
    shift = int(np.sign(np.nan_to_num(abs(rows[:, 0]) - abs(rows[:, 3]))).sum() > 0)
    rows = np.roll(rows, -shift, axis=1)
    is_light = rows[:, 3] < 1.5 * np.linalg.norm(rows[:, :3], axis=1)
    if 2 * (is_light & ~find_unphysical_momenta(rows)).sum() < len(rows):
        raise JetgaugeError(
            "the columns are neither px, py, pz, E nor E, px, py, pz. If they are pT, eta, phi and "
            f"mass, name them in a column mapping: pt: {name}[0], eta: {name}[1], and so on"
        )
    indices = {key: (index + shift) % 4 for index, key in enumerate(CARTESIAN_KEYS)}
    indices |= {"pdg_id": 4} if width == 5 else {}
    return {key: f"{name}[{index}{', :' * is_transposed}]" for key, index in indices.items()}
