"""The job that checks that a user's checkpoint was not trained on the study's test jets."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import write_atomically
from jetgauge.jets.near_duplicates import find_near_duplicates
from jetgauge.jets.signatures import compute_signatures
from jetgauge.jets.splits import SPLITS, assign_splits, read_split_keys, select_stored_split
from jetgauge.jets.store import iterate_store, read_jet_fields, read_provenance
from jetgauge.settings import Splits
from jetgauge.training.model import get_training_jets, read_checkpoint

MAX_CHANCE_MATCHES = 1  # A model stores the signatures of 1,000 of its training jets.


def check_checkpoint(
    checkpoint: str, stores: list[str], samples: list[str], splits: Splits, marker: str
) -> None:
    """Write the empty file `marker`, or raise. Other programs' checkpoints record no jets."""
    with add_error_context(checkpoint, OSError):
        content = read_checkpoint(checkpoint)
    is_own_format = isinstance(content, dict) and "format_version" in content
    for sample, store in zip(samples, stores, strict=True) if is_own_format else ():
        test_mask = select_stored_split(store, splits, "test")
        signatures = get_training_jets(content)
        if signatures is None:
            has_leak = _shares_recorded_jets(content["provenance"], store, test_mask)
        else:
            test_jets = np.concatenate([*map(compute_signatures, iterate_store(store, test_mask))])
            match, _ = find_near_duplicates(signatures, test_jets)
            has_leak = int((match >= 0).sum()) > MAX_CHANCE_MATCHES
        if has_leak:
            raise JetgaugeError(
                f"{checkpoint} was trained on test jets of the sample {sample}, or on copies of "
                "them. Pretrain on other jets, in a study with the same splits, or in this study "
                "with fine_tune: {tagger: NAME, sample: NAME}"
            )
    with write_atomically(marker) as partial_path:
        partial_path.touch()


def _shares_recorded_jets(provenance: dict[str, Any], store: str, test_mask: np.ndarray) -> bool:
    """A version 1 model has only a hash of its jets' ids, and its files' checksums and splits."""
    ids = read_jet_fields(store)["id"]
    if hashlib.sha256(np.sort(ids).tobytes()).hexdigest() == provenance.get("jet_ids_sha256"):
        return True
    splits_by_checksum = dict(_iterate_files(read_provenance(store)))
    is_fixed = read_split_keys(store)["fixed_split"] >= 0
    for sample in provenance.get("samples", ()):
        for checksum, split in _iterate_files(sample):
            if checksum not in splits_by_checksum:
                continue
            if split is None:
                is_training = assign_splits(ids, Splits(**provenance["splits"])) == SPLITS.index(
                    "train"
                )
                if (is_training & test_mask).any():
                    return True
            elif split == "train" and not (
                is_fixed.all() and splits_by_checksum[checksum] != "test"
            ):
                return True
    return False


def _iterate_files(provenance: dict[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Yield the checksum and the official split of each input file of a store."""
    for file in provenance.get("files", ()):
        if checksum := file.get("sha256") or file.get("md5"):
            yield checksum, file.get("split")
        yield from _iterate_files(file.get("provenance", {}))
