"""Jets as ragged arrays: flat constituents plus offsets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, ClassVar, Self

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.grid import Grid

PARTICLE_FIELDS: Mapping[str, Any] = {
    "pt": np.float64,
    "rapidity": np.float64,
    "phi": np.float64,
    "kind": np.int8,
    "charge": np.int8,
}
JET_FIELDS: Mapping[str, Any] = {"label": np.int8, "weight": np.float64, "id": np.uint64}
UNLABELLED = -1
# Optional jet columns that jetgauge computes. `Jets.get_jet_column` gives their defaults.
INTERNAL_COLUMNS: Mapping[str, Any] = {
    "class_index": np.int16,  # into `Jets.classes`
    "split_id": np.uint64,  # equal for jets that must share a split, such as those of one event
    "fixed_split": np.int8,  # an index into SPLITS that overrides split_id, or -1
}
UNMATCHED_WEIGHT, SPECTRUM_FACTOR = "unmatched_weight", "spectrum_factor"  # see `spectra`


class ParticleType(IntEnum):
    """The particle types that a detector can distinguish."""

    UNKNOWN = -1
    ELECTRON = 0
    MUON = 1
    CHARGED_HADRON = 2
    NEUTRAL_HADRON = 3
    PHOTON = 4


def compute_offsets(counts: np.ndarray) -> np.ndarray:
    """Return the (J + 1,) cumulative offsets of (J,) `counts`."""
    return np.concatenate([[0], np.cumsum(counts)], dtype=np.int64)


class JetTable:
    """The values of each jet, which `Jets` shares with jets whose particles stay on disk."""

    __dataclass_fields__: ClassVar[dict[str, Any]]  # Every subclass is a dataclass.
    offsets: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    id: np.ndarray
    grid: Grid | None
    jet_columns: Mapping[str, np.ndarray]
    classes: Mapping[str, int]

    def __len__(self) -> int:
        return len(self.label)

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def has_labels(self) -> bool:
        return bool((self.label != UNLABELLED).all())

    @property
    def class_index(self) -> np.ndarray:
        """(J,) indices into `classes`, or the labels if there are no named classes."""
        return self.get_jet_column("class_index")

    @property
    def split_id(self) -> np.ndarray:
        """(J,) keys for splits and folds: one for each event, or else the jets' ids."""
        return self.get_jet_column("split_id")

    def get_jet_column(self, name: str) -> np.ndarray:
        """Return a (J,) column, or raise an error that lists the available ones."""
        if name in self.jet_columns or name not in INTERNAL_COLUMNS:
            return _get_column(self.jet_columns, name, "jet")
        default = {"class_index": self.label, "split_id": self.id}.get(name, -1)
        return np.full(len(self), default, INTERNAL_COLUMNS[name])

    def add_jet_columns(self, **columns: np.ndarray) -> Self:
        return replace(self, jet_columns={**self.jet_columns, **columns})

    def relabel(self, label: int | np.ndarray) -> Self:
        """Replace the labels. The named classes no longer apply, and are dropped."""
        columns = {name: x for name, x in self.jet_columns.items() if name != "class_index"}
        labels = np.full(len(self), label, dtype=np.int8)
        return replace(self, label=labels, jet_columns=columns, classes={})

    def scale_weights(self, factor: float | np.ndarray) -> Self:
        return replace(self, weight=self.weight * factor)


@dataclass(frozen=True, eq=False)
class Jets(JetTable):
    """J jets with P particles in total. Jet j has particles offsets[j]:offsets[j + 1].

    Either every jet has particles, sorted by descending pT, or none has, and `jet_columns` holds
    its `pt`. `jetgauge.jets.build.build_jets` builds Jets from unvalidated, unsorted arrays.
    """

    offsets: np.ndarray  # (J + 1,)
    pt: np.ndarray  # (P,) in GeV
    rapidity: np.ndarray  # (P,)
    phi: np.ndarray  # (P,)
    kind: np.ndarray  # (P,) values of ParticleType
    charge: np.ndarray  # (P,) in units of e
    label: np.ndarray  # (J,) 1 for signal, 0 for background, or UNLABELLED
    weight: np.ndarray  # (J,) event weights, which may be negative
    id: np.ndarray  # (J,) stable across files, orders and runs
    grid: Grid | None = None  # set if the particles are cell centres, with the jet axis at (0, 0)
    particle_columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # (P,): mass, d0, ...
    jet_columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # (J,): event_number, ...
    # The label of each of the K named classes. Empty if the labels are all that is known.
    classes: Mapping[str, int] = field(default_factory=dict)

    @property
    def has_particle_ids(self) -> bool:
        return bool((self.kind != ParticleType.UNKNOWN).all())

    @property
    def has_particles(self) -> bool:
        return len(self.pt) > 0 or not len(self)

    def get_particle_column(self, name: str) -> np.ndarray:
        """Return a (P,) column. Particles without a stored `mass` are massless."""
        if name == "mass" and name not in self.particle_columns:
            return np.zeros(len(self.pt), np.float32)
        return _get_column(self.particle_columns, name, "particle")

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        """Select jets by a slice, a mask or an array of indices."""
        starts = self.offsets[:-1][selection]
        counts = self.offsets[1:][selection] - starts
        offsets = compute_offsets(counts)
        particles = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
        return self._gather(offsets, particles, selection)

    def select_subset(self, mask: np.ndarray) -> Self:
        """Select jets by a (J,) mask. Unlike indexing, this does not load `StoredJets`."""
        return self[mask]

    def sample(self, size: int) -> Self:
        """Return at most `size` jets, at evenly spaced indices."""
        return self if len(self) <= size else self[:: -(-len(self) // size)]

    def sum_particles(self, values: np.ndarray) -> np.ndarray:
        """The (J,) sums of the (P,) `values` over each jet."""
        return np.add.reduceat(values, self.offsets[:-1])

    def apply_pt_cut(self, min_pt: float) -> Self:
        """Drop the particles below `min_pt`, and the jets that become empty."""
        return self.select_particles(self.pt >= min_pt)

    def select_particles(self, keep_mask: np.ndarray) -> Self:
        """Keep the particles of the (P,) mask, and drop the jets that become empty."""
        if keep_mask.all():
            return self
        counts = np.diff(compute_offsets(keep_mask)[self.offsets])
        return self._gather(compute_offsets(counts[counts > 0]), keep_mask, counts > 0)

    def _gather(self, offsets: np.ndarray, particles: np.ndarray, jets: np.ndarray | slice) -> Self:
        return type(self)(
            offsets=offsets,
            grid=self.grid,
            particle_columns={name: x[particles] for name, x in self.particle_columns.items()},
            jet_columns={name: x[jets] for name, x in self.jet_columns.items()},
            classes=self.classes,
            **{name: getattr(self, name)[particles] for name in PARTICLE_FIELDS},
            **{name: getattr(self, name)[jets] for name in JET_FIELDS},
        )


def _get_column(columns: Mapping[str, np.ndarray], name: str, level: str) -> np.ndarray:
    if name not in columns:
        available = ", ".join(key for key in columns if key not in INTERNAL_COLUMNS) or "none"
        raise JetgaugeError(
            f"the jets have no {level} column {name!r} (they have: {available}); "
            f"add it under {level}s in the column mapping"
        )
    return columns[name]


def concatenate_jets(parts: Iterable[Jets]) -> Jets:
    """Join `parts`. The result has the columns and the named classes that all of them share."""
    parts = list(parts)
    if not parts:
        raise JetgaugeError("holds no jets")
    if len(parts) == 1:
        return parts[0]
    particle_names = _list_shared_names([part.particle_columns for part in parts], ["mass"])
    fields = concatenate_jet_fields(parts)
    fields |= {name: np.concatenate([getattr(x, name) for x in parts]) for name in PARTICLE_FIELDS}
    return Jets(
        particle_columns={
            name: np.concatenate([part.get_particle_column(name) for part in parts])
            for name in particle_names
        },
        **fields,
    )


def concatenate_jet_fields(parts: Sequence[JetTable]) -> dict[str, Any]:
    """The attributes of a `JetTable` of all `parts`."""
    if len({tuple(part.classes.items()) for part in parts}) > 1:
        parts = [part.relabel(part.label) for part in parts]
    names = _list_shared_names([part.jet_columns for part in parts], INTERNAL_COLUMNS)
    return {
        "jet_columns": {
            x: np.concatenate([part.get_jet_column(x) for part in parts]) for x in names
        },
        "classes": parts[0].classes,
        "offsets": compute_offsets(np.concatenate([part.counts for part in parts])),
        "grid": parts[0].grid if len({part.grid for part in parts}) == 1 else None,
        **{name: np.concatenate([getattr(part, name) for part in parts]) for name in JET_FIELDS},
    }


def _list_shared_names(
    mappings: list[Mapping[str, np.ndarray]], names_with_default: Iterable[str]
) -> list[str]:
    names, optional = dict.fromkeys(name for x in mappings for name in x), set(names_with_default)
    return [name for name in names if name in optional or all(name in x for x in mappings)]
