"""From a chunk of rows, which are jets or events, to flat columns of particles and of jets."""

from typing import Any

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.tabular.base import ArrayTable, Chunk, Table
from jetgauge.jets.columns import grouping
from jetgauge.jets.columns.grouping import Columns, Lists, flatten_lists
from jetgauge.jets.columns.particles import (
    compute_kinematics,
    convert_jet_columns,
    find_real_particles,
)
from jetgauge.jets.columns.specs import Selection, convert_to_numpy, resolve_specs
from jetgauge.jets.container import compute_offsets
from jetgauge.jets.mapping import CARTESIAN_KEYS, POLAR_KEYS, ColumnMapping
from jetgauge.jets.momenta import convert_to_cartesian

REFERENCE_KEYS = ("jet_index", "index", "unique_id")
PADDING_KEYS = (*CARTESIAN_KEYS, *POLAR_KEYS[0], "mask")  # A null among these is padding.


class RowReader:
    """The columns of `mapping` in `table`. Creating it checks that they exist and fit together."""

    def __init__(self, table: Table, mapping: ColumnMapping) -> None:
        self.mapping = mapping
        self.particles = {key: resolve_specs(table, x) for key, x in mapping.particles.items()}
        self.jets = {key: resolve_specs(table, x) for key, x in mapping.jets.items()}
        momentum_keys = [key for key in ("px", *POLAR_KEYS[0]) if key in self.particles]
        self.momentum_key = momentum_keys[0] if momentum_keys else None
        parts = self.particles[self.momentum_key] if self.momentum_key else self.jets["pt"]
        self.momenta = [part for part in parts if isinstance(part, Selection)]
        if len(self.momenta) < len(parts):
            raise JetgaugeError(f"{self.momentum_key or 'jets.pt'} must name columns, not numbers")
        leading = self.momenta[0]
        self.depth = len(leading.shape)  # the nesting of the particles in a row
        has_counts = isinstance(self.jets.get("particle_count", [0])[0], Selection)
        self.is_flat = not self.depth and has_counts and isinstance(table, ArrayTable)
        self.depth += self.is_flat or not mapping.particles
        self.has_event_rows = bool(
            self.depth == 2
            or mapping.cluster_radius
            or self.particles.keys() & set(REFERENCE_KEYS)
            or (has_counts and self.jets["particle_count"][0].shape)  # type: ignore[union-attr]
        )
        self.allows_empty_jets = bool(mapping.particles) and (
            self.has_event_rows or "mask" in self.particles
        )
        self._check_shapes(leading)

    def list_selections(self) -> list[Selection]:
        columns = (*self.particles.values(), *self.jets.values())
        return [part for parts in columns for part in parts if isinstance(part, Selection)]

    def list_column_names(self) -> list[str]:
        return list(dict.fromkeys(name for x in self.list_selections() for name in x.names))

    def read_rows(self, chunk: Chunk) -> tuple[np.ndarray, Columns, Columns, np.ndarray]:
        """Return (J,) particle counts, (P,) and (J,) columns, and each jet's (J,) row index."""
        row_count = len(chunk[self.list_selections()[0].names[0]])
        arrays = {
            key: part.evaluate(chunk) if isinstance(part, Selection) else np.full(row_count, part)
            for key, (part,) in self.jets.items()
        }
        constituents = arrays.pop("constituents", None)
        lists, jet_counts = self._read_particle_lists(chunk)
        if not self.has_event_rows or self.mapping.cluster_radius:
            jet_counts = np.ones(row_count, np.int64)
        elif jet_counts is None:
            nested = [x for x in (constituents, *arrays.values()) if x is not None and x.ndim > 1]
            jet_counts = self._count_jets(nested, lists)
        row_index = np.repeat(np.arange(row_count), jet_counts)
        jets = {key: self._read_jet_column(key, x, jet_counts) for key, x in arrays.items()}
        if not self.momentum_key:
            return np.zeros(len(row_index), np.int64), {}, jets, row_index
        counts = lists[self.momentum_key].counts
        particles = {key: x.values for key, x in lists.items() if key not in REFERENCE_KEYS}
        is_real = find_real_particles(particles, self.mapping)
        groups = None
        if constituents is not None:
            groups = grouping.group_by_id(lists["unique_id"], constituents)
        elif "jet_index" in lists:
            groups = grouping.group_by_index(
                counts, jet_counts, lists["jet_index"], lists.get("index")
            )
        elif self.mapping.cluster_radius:
            groups = self._cluster_events(counts, particles, is_real, jets)
        elif "particle_count" in jets and not self.is_flat:
            groups = self._group_by_count(counts, jets["particle_count"], row_index)
        if groups is not None:
            counts, is_real = groups.counts, is_real[groups.values]
        if groups is not None or not is_real.all():
            indices = np.flatnonzero(is_real)
            counts = np.diff(np.searchsorted(indices, compute_offsets(counts)))
            indices = indices if groups is None else groups.values[indices]
            particles = {key: values[indices] for key, values in particles.items()}
        return counts, particles, jets, row_index

    def _check_shapes(self, leading: Selection) -> None:
        if self.particles and self.depth not in (1, 2):
            raise JetgaugeError(
                f"a row of {leading.names[0]} has the shape {leading.shape}; expected a list of "
                "particles, one for each jet of an event, or a flat array with jets.particle_count"
            )
        for key, parts in self.particles.items():
            for part in parts:
                if isinstance(part, Selection) and len(part.shape) != len(leading.shape):
                    raise JetgaugeError(
                        f"particles.{key}: a row of {part.names[0]} has the shape {part.shape}, "
                        f"but one of {leading.names[0]} has {leading.shape}"
                    )
        for key, (part, *others) in self.jets.items():
            max_depth = self.has_event_rows + (key in ("label", "constituents"))
            shape = part.shape if isinstance(part, Selection) else ()
            if others or (len(shape) > max_depth and shape[-1] != 1):
                raise JetgaugeError(
                    f"jets.{key}: {self.mapping.jets[key]} has several values for each jet; "
                    "select one with an index, as in NAME[0]"
                )
            if key == "constituents" and len(shape) != 2:
                raise JetgaugeError(f"jets.{key} must hold a list for each jet of an event")

    def _read_particle_lists(self, chunk: Chunk) -> tuple[dict[str, Lists], np.ndarray | None]:
        """Return each particle column, and the (rows,) jet counts if its nesting gives them."""
        jet_counts = None

        def read_lists(selection: Selection, key: str) -> Lists:
            nonlocal jet_counts
            missing_value = 0 if key in PADDING_KEYS else np.nan
            lists = flatten_lists(selection.evaluate(chunk), missing_value)
            if self.depth == 2:
                jet_counts, lists = lists.counts, flatten_lists(lists.values, missing_value)
            return Lists(lists.counts, _check_numeric(lists.values, selection.names[0]))

        if not self.momentum_key:
            return {}, None
        templates = [read_lists(x, self.momentum_key) for x in self.momenta]
        columns = {self.momentum_key: grouping.concatenate_lists(templates)}
        for key, parts in self.particles.items():
            if key in columns:
                continue
            if len(parts) != len(templates):
                raise JetgaugeError(f"particles.{key} must list {len(templates)} columns")
            pieces = [
                read_lists(part, key)
                if isinstance(part, Selection)
                else Lists(template.counts, np.full(len(template.values), part))
                for part, template in zip(parts, templates, strict=True)
            ]
            columns[key] = grouping.concatenate_lists(pieces)
            is_aligned = np.array_equal(columns[key].counts, columns[self.momentum_key].counts)
            if not is_aligned and key not in ("jet_index", "index"):
                raise JetgaugeError(
                    f"{self.mapping.particles[key]} and {self.mapping.particles[self.momentum_key]}"
                    " have different numbers of particles in a row"
                )
        return columns, jet_counts

    @staticmethod
    def _count_jets(nested_columns: list[Any], lists: dict[str, Lists]) -> np.ndarray:
        """Return the (rows,) number of jets in each event."""
        if nested_columns:
            return flatten_lists(nested_columns[0]).counts
        jet_index = lists["jet_index"]
        counts = np.zeros(len(jet_index.counts), np.int64)
        np.maximum.at(counts, jet_index.get_row_index(), jet_index.values.astype(np.int64) + 1)
        # An index cannot name more jets than there are entries; a larger one does not resolve.
        return np.minimum(counts, jet_index.counts)

    def _read_jet_column(self, key: str, array: Any, jet_counts: np.ndarray) -> np.ndarray:
        name = str(self.mapping.jets[key])
        if self.has_event_rows and array.ndim > 1:
            lists = flatten_lists(array)
            if not np.array_equal(lists.counts, jet_counts):
                raise JetgaugeError(f"{name} does not have one value for each jet of an event")
            values = convert_to_numpy(lists.values)
        else:
            values = convert_to_numpy(array)
            values = np.repeat(values, jet_counts, axis=0) if self.has_event_rows else values
        return values if key == "label" else _check_numeric(values, name).reshape(len(values))

    def _cluster_events(
        self, counts: np.ndarray, particles: Columns, is_real: np.ndarray, jets: Columns
    ) -> Lists:
        real = {key: values[is_real] for key, values in particles.items()}
        real_counts = np.diff(compute_offsets(is_real)[compute_offsets(counts)])
        momenta = np.zeros((len(is_real), len(CARTESIAN_KEYS)))
        jets = convert_jet_columns(jets, self.mapping)
        kinematics = compute_kinematics(real, jets, real_counts, self.mapping, 0)
        momenta[is_real] = convert_to_cartesian(*kinematics)
        radius = self.mapping.cluster_radius or 0
        return grouping.group_by_clustering(Lists(counts, momenta), is_real, radius)

    def _group_by_count(
        self, list_counts: np.ndarray, counts: np.ndarray, row_index: np.ndarray
    ) -> Lists:
        """The jets of a list take its first particles, in turn."""
        list_index = np.arange(len(counts)) if self.depth == 2 else row_index
        sums = np.bincount(list_index, counts, len(list_counts))
        if not ((counts >= 0).all() and (counts % 1 == 0).all() and (sums <= list_counts).all()):
            raise JetgaugeError(
                f"{self.mapping.jets['particle_count']} must count at most the stored particles"
            )
        totals = sums.astype(np.int64)
        starts = compute_offsets(list_counts)[:-1] - compute_offsets(totals)[:-1]
        return Lists(counts.astype(np.int64), np.repeat(starts, totals) + np.arange(totals.sum()))


def _check_numeric(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise JetgaugeError(f"{name} holds {values.dtype}, not numbers")
    # Kernels take neither half precision nor another byte order.
    dtype = np.dtype(np.float32) if values.dtype.char == "e" else values.dtype.newbyteorder("=")
    return values.astype(dtype, copy=False)
