"""Event numbers, from which the split follows."""

import logging

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets
from jetgauge.jets.hashing import compute_splitmix64

log = logging.getLogger(__name__)

MAX_JETS_PER_EVENT = 30  # on average


def are_event_numbers(numbers: np.ndarray) -> bool:
    """Return whether (J,) `numbers` tell events apart. Some programs write a constant."""
    distinct_count = len(np.unique(numbers))
    if len(numbers) <= MAX_JETS_PER_EVENT * distinct_count:
        return True
    log.warning(
        "not using the event numbers: %d jets have only %d of them", len(numbers), distinct_count
    )
    return False


def add_event_numbers(jets: Jets, numbers: np.ndarray) -> Jets:
    """Add the (J,) column `event_number`, and give each event's jets one split."""
    if numbers.dtype.kind == "f" and (is_invalid := numbers != np.rint(numbers)).any():
        raise JetgaugeError(f"the event number {numbers[is_invalid][0]} is not an integer")
    numbers = numbers.astype(np.int64)
    return jets.add_jet_columns(event_number=numbers, split_id=compute_event_split_ids(numbers))


def compute_event_split_ids(numbers: np.ndarray) -> np.ndarray:
    return compute_splitmix64(numbers.view(np.uint64))
