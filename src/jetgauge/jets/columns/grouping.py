"""Which particles belong to which jet, in rows that are jets or events."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.columns.specs import convert_to_numpy
from jetgauge.jets.container import compute_offsets

REFERENCE_BITS = 24  # Above these, a ROOT reference names the process that wrote the object.
type Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Lists:
    """R lists, with N values in total."""

    counts: np.ndarray  # (R,)
    values: Any  # (N, ...)

    def get_row_index(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)


def flatten_lists(array: Any, missing_value: float = np.nan) -> Lists:
    """Merge the first two axes of a padded or ragged array."""
    if isinstance(array, np.ndarray):
        return Lists(np.full(len(array), array.shape[1]), array.reshape(-1, *array.shape[2:]))
    import awkward as ak

    layout = _strip_unmasked(array.layout)
    if isinstance(layout, ak.contents.ListOffsetArray):  # the usual case, which needs no copy
        offsets = layout.offsets.data
        counts = np.diff(offsets).astype(np.int64)
        values = ak.Array(_strip_unmasked(layout.content)[offsets[0] : offsets[-1]])
    else:
        counts, values = np.ma.filled(ak.num(array).to_numpy(), 0), ak.flatten(array)
    return Lists(counts, convert_to_numpy(values, missing_value) if values.ndim == 1 else values)


def _strip_unmasked(layout: Any) -> Any:
    """Arrow declares every level as optional, even if no value is missing."""
    import awkward as ak

    return layout.content if isinstance(layout, ak.contents.UnmaskedArray) else layout


def concatenate_lists(parts: list[Lists]) -> Lists:
    """Join the lists of the same row."""
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate([part.get_row_index() for part in parts]), kind="stable")
    counts = np.sum([part.counts for part in parts], axis=0)
    return Lists(counts, np.concatenate([part.values for part in parts])[order])


def group_by_index(
    particle_counts: np.ndarray, jet_counts: np.ndarray, jet_index: Lists, index: Lists | None
) -> Lists:
    """Return each jet's flat particle indices, from a table of indices within the event.

    Without `index`, the table has an entry for each particle. A negative jet index is no jet.
    """
    row = jet_index.get_row_index()
    if not np.array_equal(jet_index.counts, particle_counts if index is None else index.counts):
        raise JetgaugeError("jet_index and the particles that it refers to differ in length")
    is_used = ~(jet_index.values < 0)
    row = row[is_used]
    jet = _resolve_indices(jet_index.values[is_used], row, jet_counts, "jet")
    if index is None:
        particle = np.flatnonzero(is_used)
    else:
        particle = _resolve_indices(index.values[is_used], row, particle_counts, "particle")
    counts = np.bincount(jet, minlength=jet_counts.sum())
    return Lists(counts, particle[np.argsort(jet, kind="stable")])


def _resolve_indices(
    indices: np.ndarray, row: np.ndarray, counts: np.ndarray, level: str
) -> np.ndarray:
    is_invalid = ~((indices >= 0) & (indices < counts[row]) & (indices % 1 == 0))
    if is_invalid.any():
        first = is_invalid.argmax()
        raise JetgaugeError(
            f"a reference does not resolve: an event with {counts[row[first]]} {level}s "
            f"refers to {level} {indices[first]}"
        )
    return compute_offsets(counts)[row] + indices.astype(np.int64)


def group_by_id(unique_id: Lists, constituents: Any) -> Lists:
    """Return each jet's flat particle indices, from (events, jets, references) `constituents`."""
    jets = flatten_lists(constituents)
    references = flatten_lists(jets.values)
    mask = 2**REFERENCE_BITS - 1
    keys = unique_id.get_row_index() << REFERENCE_BITS | unique_id.values.astype(np.int64) & mask
    row = np.repeat(jets.get_row_index(), references.counts)
    expected = row << REFERENCE_BITS | references.values.astype(np.int64) & mask
    order = np.argsort(keys, kind="stable")
    if (is_missing := ~np.isin(expected, keys)).any():
        raise JetgaugeError(
            f"a reference does not resolve: {is_missing.sum()} of {len(expected)} constituents, "
            f"such as {references.values[is_missing][0]}, are not among the stored particles"
        )
    return Lists(references.counts, order[np.searchsorted(keys[order], expected)])


def group_by_clustering(particles: Lists, is_real: np.ndarray, radius: float) -> Lists:
    """Return the flat particle indices of each event's leading jet, from (P, 4) momenta."""
    from jetgauge.jets.events import find_leading_jets

    row = particles.get_row_index()
    in_leading, _ = find_leading_jets(row, particles.values, is_real, len(particles.counts), radius)
    counts = np.bincount(row[in_leading], minlength=len(particles.counts))
    return Lists(counts, np.flatnonzero(in_leading))
