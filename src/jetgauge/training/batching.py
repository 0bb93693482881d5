"""The batches of an epoch."""

from typing import Any

import numpy as np
import torch

from jetgauge.jets.streaming import StoredJets


def create_batches(
    objective: Any, batch_size: int, max_examples: int | None = None
) -> list[np.ndarray]:
    """Shuffled indices into `objective`, or into `max_examples` of its examples."""
    jets = getattr(objective, "jets", None)
    if isinstance(jets, StoredJets):
        windows = jets.shuffle_windows(np.random.default_rng(int(torch.randint(2**62, ()))))
    else:
        windows = iter([torch.randperm(len(objective)).numpy()])
    orders = windows if max_examples is None else [next(windows)[:max_examples]]
    return [batch for order in orders for batch in _split_evenly(order, batch_size)]


def _split_evenly(order: np.ndarray, size: int) -> list[np.ndarray]:
    """The remainder is spread over the parts, since a small batch has noisy statistics."""
    return np.array_split(order, max(1, len(order) // size))
