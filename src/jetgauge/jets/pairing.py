"""Finding the jets of two samples that are variations of one another."""

import numpy as np
import pandas as pd

from jetgauge.jets.hashing import compute_splitmix64

MIN_PAIRED_FRACTION = 0.5  # of the smaller sample
MIN_TESTED_PAIRS = 50
MAX_SCATTER_RATIO = 0.5  # of the pT of true pairs, to that of neighbouring rows


def match_rows(jets: pd.DataFrame, others: pd.DataFrame, key: str | None) -> np.ndarray:
    """For each of `jets`, the row number in `others` with its `label` and its `key`, or -1.

    Rows that share both are matched in their order.
    """

    def compute_unique_keys(rows: pd.DataFrame) -> pd.Index:
        keys = compute_splitmix64(rows["label"].to_numpy().astype(np.uint64))
        keys = compute_splitmix64(keys ^ rows[key].to_numpy()) if key else keys
        if (index := pd.Index(keys)).is_unique:
            return index
        return index + rows.groupby(keys, sort=False).cumcount().to_numpy(np.uint64)

    return compute_unique_keys(others).get_indexer(compute_unique_keys(jets))


def find_partners(jets: pd.DataFrame, others: pd.DataFrame) -> np.ndarray | None:
    """For each of `jets`, the row number of the same jet in `others`, or -1.

    Both tables have the columns label, id, split_id and pt. Jets pair by id, or else by event, or
    else by row. The result is None for independent samples.
    """
    shared_count = np.minimum(*(np.bincount(x["label"], minlength=2) for x in (jets, others))).sum()
    for key in ("id", "split_id", None):
        partner = match_rows(jets, others, key)
        is_paired = partner >= 0
        if not is_paired.any() or is_paired.sum() < MIN_PAIRED_FRACTION * shared_count:
            continue
        pt, other_pt = jets["pt"].to_numpy()[is_paired], others["pt"].to_numpy()[partner[is_paired]]
        if key == "id" or _are_same_jets(pt, other_pt):
            return partner
    return None


def _are_same_jets(pt: np.ndarray, other_pt: np.ndarray) -> bool:
    """Independent samples also share event and row numbers, and may both be sorted by pT."""

    def compute_scatter(log_ratio: np.ndarray) -> float:
        return float(np.median(np.abs(log_ratio - np.median(log_ratio))))

    if len(pt) < MIN_TESTED_PAIRS:
        return False
    # The offset passes the other jets of one event, whose pT is similar.
    scatter, chance = (compute_scatter(np.log(pt / np.roll(other_pt, n))) for n in (0, 5))
    return scatter < MAX_SCATTER_RATIO * chance
