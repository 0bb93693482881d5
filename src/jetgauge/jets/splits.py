"""Splits and folds. Both are a function of a jet's split id, so adding files reassigns no jet.

A fixed split, which a data set or the user gives, overrides the split id.
"""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike
from jetgauge.jets.container import Jets
from jetgauge.jets.hashing import hash_to_uniform
from jetgauge.jets.inputs import Split
from jetgauge.jets.store import read_jet_columns, read_jet_fields, read_provenance
from jetgauge.jets.streaming import AnyJets, load_jets, open_jets
from jetgauge.settings import Splits

SPLITS: tuple[str, ...] = get_args(Split)
UNUSED = len(SPLITS)  # the fixed split of a jet that is in none
type SplitKeys = dict[str, np.ndarray]  # the (J,) split_id and fixed_split


def assign_splits(ids: np.ndarray, splits: Splits) -> np.ndarray:
    """Return (J,) indices into SPLITS."""
    edges = np.cumsum(splits.shares)[:-1] / sum(splits.shares)
    return np.searchsorted(edges, hash_to_uniform(ids, splits.seed, "split"), side="right")


def assign_folds(ids: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    return (hash_to_uniform(ids, seed, "fold") * fold_count).astype(np.int64)


def select_per_class(
    ids: np.ndarray,
    label: np.ndarray,
    per_class: int | Sequence[int] | np.ndarray,
    seed: int,
    purpose: str,
) -> np.ndarray:
    """Return a (J,) mask of `per_class` random jets of each label, or of (0, 1).

    The selections are nested: a larger `per_class` gives a superset.
    """
    order = np.argsort(hash_to_uniform(ids, seed, purpose), kind="stable")
    mask = np.zeros(len(ids), bool)
    for value, count in enumerate(np.broadcast_to(per_class, 2)):
        mask[order[label[order] == value][:count]] = True
    return mask


def select_split(
    ids: np.ndarray,
    label: np.ndarray,
    splits: Splits,
    split: str,
    assigned: np.ndarray | None = None,
) -> np.ndarray:
    """Return a (J,) mask of the jets used in `split`.

    A limited size is divided as equally between the classes as their counts allow. A sample of one
    class gives at most its half.
    `assigned` holds (J,) indices into SPLITS, if they do not follow from `ids`.
    """
    assigned = assign_splits(ids, splits) if assigned is None else assigned
    members = np.flatnonzero(assigned == SPLITS.index(split))
    background, signal = np.bincount(label[members], minlength=2).tolist()
    size = getattr(splits, split) or len(members)
    if label.min() == label.max() and len(members):
        size = min(len(members), size // 2 if getattr(splits, split) else size)
    elif size > len(members) or not (background and signal):
        raise JetgaugeError(
            f"the {split} split needs {max(size, 2)} jets of both classes together, and has "
            f"{signal} with label 1 and {background} with label 0"
        )
    signal_count = min(signal, max(size // 2, size - background))
    per_class = (size - signal_count, signal_count)
    selected = select_per_class(ids[members], label[members], per_class, splits.seed, "rank")
    mask = np.zeros(len(ids), bool)
    mask[members[selected]] = True
    return mask


def read_split_keys(store: PathLike) -> SplitKeys:
    """Return the (J,) split_id and fixed_split of a store of any version."""
    keys, provenance = read_jet_columns(store, "split_id", "fixed_split"), read_provenance(store)
    if "split_id" not in keys:
        keys["split_id"] = read_jet_fields(store)["id"]
    keys.setdefault("fixed_split", np.full(len(keys["split_id"]), -1, np.int8))
    with add_error_context(store):
        return apply_official_split(keys, provenance)


def apply_official_split(keys: SplitKeys, provenance: dict[str, Any]) -> SplitKeys:
    """Let the official split of a store's files, if they have one, fix the jets' splits."""
    if (official_split := extract_official_split(provenance)) is None:
        return keys
    return keys | {
        "fixed_split": np.where(keys["fixed_split"] == UNUSED, UNUSED, official_split).astype(
            np.int8
        )
    }


def assign_split_keys(keys: SplitKeys, splits: Splits) -> np.ndarray:
    """Return (J,) indices into SPLITS, or UNUSED."""
    is_fixed = keys["fixed_split"] >= 0
    return np.where(is_fixed, keys["fixed_split"], assign_splits(keys["split_id"], splits))


def extract_official_split(provenance: dict[str, Any]) -> np.ndarray | None:
    """Return (J,) indices into SPLITS, or None if a store's inputs have no official split."""
    parts = []
    for file in provenance.get("files", ()):
        if "split" in file:
            parts.append(np.full(file["jets"], SPLITS.index(file["split"]), np.int8))
        elif (inherited := extract_official_split(file.get("provenance", {}))) is not None:
            if len(inherited) != file["jets"]:
                raise JetgaugeError(
                    f"min_pt emptied jets of {file['name']}, which loses its official split; "
                    "convert the data set's original files instead"
                )
            parts.append(inherited)
    if parts and len(parts) < len(provenance["files"]):
        raise JetgaugeError(
            f"only some of its files have an official split ({len(parts)} of "
            f"{len(provenance['files'])})"
        )
    return np.concatenate(parts) if parts else None


def select_stored_split(store: PathLike, splits: Splits, split: str) -> np.ndarray:
    fields, assigned = read_jet_fields(store), assign_split_keys(read_split_keys(store), splits)
    with add_error_context(store):
        return select_split(fields["id"], fields["label"], splits, split, assigned)


def open_split(store: PathLike, splits: Splits, split: str) -> AnyJets:
    """Like `read_split`, but a large split stays on disk."""
    return open_jets(store, select_stored_split(store, splits, split))


def read_split(store: PathLike, splits: Splits, split: str) -> Jets:
    return load_jets(store, select_stored_split(store, splits, split))
