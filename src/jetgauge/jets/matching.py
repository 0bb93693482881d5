"""Giving every copy of a jet the split and the id of the original, so that none leaks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike
from jetgauge.jets.container import Jets
from jetgauge.jets.near_duplicates import find_near_duplicates
from jetgauge.jets.signatures import compute_signatures, create_empty_signatures
from jetgauge.jets.splits import UNUSED, read_split_keys
from jetgauge.jets.store import iterate_store, read_jet_columns, read_jet_fields
from jetgauge.jets.streaming import AnyJets, iterate_chunks

# Up to this fraction of conflicts may be coincidences. Those jets are left out of all splits.
MAX_CONFLICT_FRACTION = 0.001
MIN_RELATED_FRACTION = 0.01  # of matches with equal event numbers, in samples of the same events
NO_EVENT = np.iinfo(np.int64).min


class SplitMatcher:
    """Collects a new sample's jets, and matches them with each other and with earlier stores."""

    def __init__(self, references: Mapping[str, PathLike]) -> None:
        self.references = references  # by sample name, in order of precedence
        self.chunks: list[dict[str, np.ndarray]] = []
        self.summary: dict[str, Any] = {"samples": {}}

    def add_jets(self, jets: Jets, file_index: int) -> None:
        chunk = {name: jets.get_jet_column(name) for name in ("split_id", "fixed_split")}
        chunk |= {"id": jets.id, "file": np.full(len(jets), file_index, np.int32)}
        chunk["event"] = jets.jet_columns.get("event_number", np.full(len(jets), NO_EVENT))
        self.chunks.append(chunk | {"signature": _compute_signatures(jets)})

    def resolve_splits(self, official_split: np.ndarray | None) -> dict[str, np.ndarray]:
        """Return the (J,) id, split_id and fixed_split of the jets, and fill `summary`."""
        jets = {
            name: np.concatenate([x.pop(name) for x in self.chunks]) for name in [*self.chunks[0]]
        }
        if official_split is not None:
            jets["fixed_split"] = official_split
        inherited, source_index = self._match_references(jets)
        twin, _ = find_near_duplicates(jets["signature"])
        group = _group_jets(jets, twin)

        # Each group takes the keys of its best member: a fixed split, else a match, else the first.
        is_fixed, is_matched = jets["fixed_split"] >= 0, source_index >= 0
        keys = {name: inherited[name] for name in ("split_id", "fixed_split")}
        claims = _encode_keys(**keys)
        keys["fixed_split"] = np.where(is_fixed, jets["fixed_split"], keys["fixed_split"])
        order = np.lexsort((jets["id"], ~is_matched, ~is_fixed, group))
        leader = order[np.searchsorted(group[order], group)]
        encoded = _encode_keys(**keys)
        is_conflict = (is_fixed | is_matched) & (encoded != encoded[leader])
        is_conflict |= is_matched & (claims != encoded)
        if is_conflict.mean() > MAX_CONFLICT_FRACTION:
            raise JetgaugeError(self._describe_conflict(is_conflict, source_index))
        keys = {name: values[leader] for name, values in keys.items()}
        is_unused = np.isin(group, group[is_conflict])
        keys["fixed_split"][is_unused] = UNUSED
        self.summary |= {"within_sample": int((twin >= 0).sum()), "unused": int(is_unused.sum())}
        return keys | {"id": inherited["id"]}

    def _match_references(
        self, jets: dict[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the (J,) keys of each jet's match or else its own, and the match's store or -1."""
        keys = {name: jets[name].copy() for name in ("id", "split_id", "fixed_split")}
        source_index, seen_ids = np.full(len(jets["id"]), -1), np.zeros(0, np.uint64)
        for index, (name, store) in enumerate(self.references.items()):
            reference = read_split_keys(store) | {"id": read_jet_fields(store)["id"]}
            pending = np.flatnonzero(source_index < 0)
            match = _look_up(jets["id"][pending], reference["id"])
            # A jet with the id of an earlier store's jet is a copy, which was searched already.
            is_new = ~np.isin(reference["id"], seen_ids)
            seen_ids = np.concatenate([seen_ids, reference["id"][is_new]])
            if is_new.any() and (match < 0).any():
                signatures = np.concatenate(
                    [*map(_compute_signatures, iterate_store(store, is_new))]
                )
                nearest, _ = find_near_duplicates(jets["signature"][pending[match < 0]], signatures)
                match[match < 0] = np.where(nearest < 0, -1, np.flatnonzero(is_new)[nearest])
            matched, match = pending[match >= 0], match[match >= 0]
            source_index[matched], self.summary["samples"][name] = index, len(matched)
            for key in ("split_id", "fixed_split"):
                keys[key][matched] = reference[key][match]
            # Ids stay unique: of two copies of one jet, the second keeps its own.
            ids, first = np.unique(reference["id"][match], return_index=True)
            is_free = ~np.isin(ids, keys["id"])
            keys["id"][matched[first[is_free]]] = ids[is_free]

            events = read_jet_columns(store, "event_number").get("event_number")
            if events is not None:
                is_same = (jets["event"][matched] == events[match]).sum()
                if is_same >= MIN_RELATED_FRACTION * min(len(events), len(source_index)):
                    pending = np.flatnonzero(source_index < 0)
                    match = _look_up(jets["event"][pending], events)
                    for key in ("split_id", "fixed_split"):
                        keys[key][pending[match >= 0]] = reference[key][match[match >= 0]]
        return keys, source_index

    def _describe_conflict(self, is_conflict: np.ndarray, source_index: np.ndarray) -> str:
        indices, count = source_index[is_conflict], is_conflict.sum()
        if indices.max() < 0:
            return (
                f"{count} jets have a copy in another of its train, validation and test files; "
                "keep each jet and its variations in one of them"
            )
        name = list(self.references)[np.bincount(indices[indices >= 0]).argmax()]
        return (
            f"{count} jets are copies of jets of the sample {name}, and cannot take their splits: "
            f"this sample's own split or its events require others. Give {name} the same train, "
            "validation and test division or the same event numbers, or list this sample first"
        )


def find_split_ids(jets: AnyJets) -> np.ndarray:
    """Return (J,) split ids that the jets of one event share, as do the copies of one jet."""
    matcher = SplitMatcher({})
    for chunk in iterate_chunks(jets):
        matcher.add_jets(chunk, 0)
    return matcher.resolve_splits(np.full(len(jets), -1, np.int8))["split_id"]


def _compute_signatures(jets: Jets) -> np.ndarray:
    """Binned jets coincide by chance, so they get empty signatures and match only by id."""
    return compute_signatures(jets) if jets.grid is None else create_empty_signatures(len(jets))


def _look_up(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the index of each of `values` in `table`, or -1."""
    order = np.argsort(table, kind="stable")
    index = order[np.minimum(np.searchsorted(table[order], values), len(table) - 1)]
    return np.where(table[index] == values, index, -1)


def _group_jets(jets: dict[str, np.ndarray], twin: np.ndarray) -> np.ndarray:
    """Return (J,) group indices that join each jet with its twin and the other jets of its event.

    Files may each number their events from 0, and a user's fixed split overrides the event.
    """
    order = np.lexsort((jets["split_id"], jets["file"]))
    first, second = order[:-1], order[1:]
    is_joined = (jets["fixed_split"][first] < 0) & (jets["fixed_split"][second] < 0)
    for name in ("split_id", "file"):
        is_joined &= jets[name][first] == jets[name][second]
    rows = np.concatenate([first[is_joined], np.flatnonzero(twin >= 0)])
    columns = np.concatenate([second[is_joined], twin[twin >= 0]])
    graph = coo_array((np.ones(len(rows), bool), (rows, columns)), shape=(len(twin), len(twin)))
    return connected_components(graph, directed=False)[1]


def _encode_keys(split_id: np.ndarray, fixed_split: np.ndarray) -> np.ndarray:
    """Return (J,) values that are equal only for jets that are certain to share a split."""
    return np.where(fixed_split >= 0, fixed_split.astype(np.uint64), split_id)
