"""Disk-backed jets, for samples too large for memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from jetgauge.io.files import PathLike
from jetgauge.jets.container import (
    INTERNAL_COLUMNS,
    JET_FIELDS,
    SPECTRUM_FACTOR,
    UNMATCHED_WEIGHT,
    Jets,
    JetTable,
    compute_offsets,
    concatenate_jet_fields,
    concatenate_jets,
)
from jetgauge.jets.grid import Grid
from jetgauge.jets.store import (
    has_stored_particle_ids,
    read_jet_columns,
    read_jet_fields,
    read_offsets,
    read_ranges,
    read_store,
)

BLOCK_JETS = 400  # adjacent jets, which are shuffled into one window
WINDOW_JETS = 50_000  # jets in memory at a time, from blocks across the whole store
# One read covers at most so many rows of a store, and skips no longer gap between selected ones.
MAX_READ_ROWS, MAX_GAP_ROWS = 4096, 200
# The jet columns that stay in memory. The others are read with the particles.
RESIDENT_COLUMNS = (*INTERNAL_COLUMNS, UNMATCHED_WEIGHT, SPECTRUM_FACTOR)
type Transform = Callable[[Jets], Jets]


class StoreReader:
    """The rows of a store. `transform` must preserve the number of jets and their fields."""

    def __init__(self, path: PathLike, transform: Transform | None = None) -> None:
        self.path, self.transform, self.offsets = path, transform, read_offsets(path)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: np.ndarray) -> Jets:
        """`rows` must be sorted, and not empty."""
        is_break = (np.diff(rows) > MAX_GAP_ROWS) | (np.diff(rows // MAX_READ_ROWS) > 0)
        groups = np.split(rows, np.flatnonzero(is_break) + 1)
        spans = read_ranges(self.path, self.offsets, [slice(x[0], x[-1] + 1) for x in groups])
        parts = (span[group - group[0]] for span, group in zip(spans, groups, strict=True))
        return concatenate_jets(map(self.transform, parts) if self.transform else parts)

    @cached_property
    def has_particle_ids(self) -> bool:
        return has_stored_particle_ids(self.path) and self[np.arange(1)].has_particle_ids


@dataclass
class _Windows:
    """The latest assignment of blocks to windows, and the one window that is in memory."""

    index_by_block: np.ndarray | None = None
    loaded_index: int = -1
    indices: np.ndarray | None = None  # sorted, of `jets`
    jets: Jets | None = None


@dataclass(frozen=True, eq=False)
class StoredJets(JetTable):
    """J jets whose particles stay in `sources`. Indexing gives `Jets`.

    Selections within one window of the latest `shuffle_windows` call share one read.
    """

    sources: tuple[StoreReader | Jets, ...]
    rows: np.ndarray  # (J,) ascending, into the concatenated sources
    offsets: np.ndarray  # (J + 1,) before a source's transform
    label: np.ndarray
    weight: np.ndarray
    id: np.ndarray
    grid: Grid | None
    jet_columns: Mapping[str, np.ndarray]
    classes: Mapping[str, int]
    _windows: _Windows = field(default_factory=_Windows, init=False)

    @property
    def has_particle_ids(self) -> bool:
        return all(source.has_particle_ids for source in self.sources)

    @property
    def has_particles(self) -> bool:
        return self.offsets[-1] > 0

    @property
    def is_transformed(self) -> bool:
        return any(isinstance(x, StoreReader) and x.transform for x in self.sources)

    def __getitem__(self, selection: np.ndarray | slice) -> Jets:
        if isinstance(selection, slice):
            return self._read_jets(np.arange(*selection.indices(len(self))))
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        windows = self._windows
        if windows.index_by_block is None or not len(indices):
            return self._read_jets(indices)
        window, *others = np.unique(windows.index_by_block[indices // BLOCK_JETS])
        if others:
            return self._read_jets(indices)
        if windows.loaded_index != window:
            windows.jets = None  # Free the previous window before loading the next.
            windows.indices = self._list_window_jets(windows.index_by_block, window)
            windows.jets, windows.loaded_index = self._read_jets(windows.indices), window
        assert windows.jets is not None and windows.indices is not None
        return windows.jets[np.searchsorted(windows.indices, indices)]

    def select_subset(self, mask: np.ndarray) -> Self:
        return replace(
            self,
            offsets=compute_offsets(self.counts[mask]),
            jet_columns={name: values[mask] for name, values in self.jet_columns.items()},
            **{name: getattr(self, name)[mask] for name in ("rows", *JET_FIELDS)},
        )

    def sample(self, size: int) -> Jets:
        """Return at most `size` jets from across the sources, deterministically."""
        rng = np.random.default_rng(0)
        indices = self._list_window_jets(self._assign_windows(rng, size), 0)
        return self._read_jets(np.sort(rng.permutation(indices)[:size]))

    def shuffle_windows(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield all jet indices in random order, in windows of about WINDOW_JETS."""
        index_by_block = self._assign_windows(rng, WINDOW_JETS)
        vars(self._windows).update(vars(_Windows(index_by_block)))
        for window in range(index_by_block.max() + 1):
            yield rng.permutation(self._list_window_jets(index_by_block, window))

    def _assign_windows(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Each block's window.

        Blocks often have a single class, so the windows are stratified by class. Otherwise the
        last window's class imbalance would bias the trained scores.
        """
        block_starts = np.arange(0, len(self), BLOCK_JETS)
        class_sums = np.add.reduceat(self.class_index, block_starts, dtype=np.int64)
        block_ranks = np.argsort(np.argsort(class_sums + rng.random(len(block_starts))))
        return block_ranks % min(len(block_starts), -(-len(self) // size))

    def _list_window_jets(self, index_by_block: np.ndarray, window: int) -> np.ndarray:
        blocks = np.flatnonzero(index_by_block == window)
        indices = (blocks[:, None] * BLOCK_JETS + np.arange(BLOCK_JETS)).ravel()
        return indices[indices < len(self)]

    def _read_jets(self, indices: np.ndarray) -> Jets:
        if not len(indices):
            return self._read_jets(np.arange(1))[:0]
        if (np.diff(indices) < 0).any():
            sorted_indices, inverse = np.unique(indices, return_inverse=True)
            return self._read_jets(sorted_indices)[inverse]
        rows, starts = self.rows[indices], _compute_source_starts(self.sources)
        groups = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        jets = concatenate_jets(
            source[group - start]
            for source, group, start in zip(self.sources, groups, starts[:-1], strict=True)
            if len(group)
        )
        columns = {name: x for name, x in jets.jet_columns.items() if name not in RESIDENT_COLUMNS}
        return replace(
            jets,
            jet_columns=columns | {name: x[indices] for name, x in self.jet_columns.items()},
            classes=self.classes,
            **{name: getattr(self, name)[indices] for name in JET_FIELDS},
        )


AnyJets = Jets | StoredJets


def _compute_source_starts(sources: Sequence[StoreReader | Jets]) -> np.ndarray:
    return compute_offsets(np.array([len(source) for source in sources]))


def stream_jets(path: PathLike, transform: Transform | None = None) -> StoredJets:
    """All jets of a store, in its order."""
    reader = StoreReader(path, transform)
    first = reader[np.arange(1)]
    return StoredJets(
        (reader,),
        np.arange(len(reader)),
        reader.offsets,
        grid=first.grid,
        jet_columns=read_jet_columns(path, *RESIDENT_COLUMNS),
        classes=first.classes,
        **read_jet_fields(path),
    )


def open_jets(path: PathLike, jet_mask: np.ndarray, transform: Transform | None = None) -> AnyJets:
    """Open the jets of a store that `jet_mask` selects.

    Up to WINDOW_JETS jets are loaded into memory and sorted by id; more stay on disk.
    """
    if jet_mask.sum() > WINDOW_JETS:
        return stream_jets(path, transform).select_subset(jet_mask)
    return load_jets(path, jet_mask, transform)


def load_jets(path: PathLike, jet_mask: np.ndarray, transform: Transform | None = None) -> Jets:
    jets = read_store(path, jet_mask)
    jets = transform(jets) if transform else jets
    # Sorted by id, a training does not depend on the order of the files or of the jets in them.
    return jets[np.argsort(jets.id, kind="stable")]


def join_jets[T: AnyJets](parts: Iterable[T]) -> T:
    """`concatenate_jets`, without loading the parts that are on disk."""
    parts = list(parts)
    if len(loaded := [x for x in parts if isinstance(x, Jets)]) == len(parts):
        return cast(T, concatenate_jets(loaded))
    sources: list[StoreReader | Jets] = []
    rows = []
    for part in parts:
        first_row = sum(map(len, sources))
        if isinstance(part, Jets):
            rows.append(first_row + np.arange(len(part)))
            sources.append(part)
        else:
            rows.append(first_row + part.rows)
            sources += part.sources
    fields = concatenate_jet_fields(parts)
    return cast(T, StoredJets(tuple(sources), np.concatenate(rows), **fields))


def iterate_chunks(jets: AnyJets, size: int = 20_000) -> Iterator[Jets]:
    return (jets[start : start + size] for start in range(0, len(jets), size))
