"""Dividing labelled jets into mixtures that stand in for data."""

from collections.abc import Sequence

import numpy as np


def assign_mixture_indices(
    label: np.ndarray, uniform: np.ndarray, signal_fractions: Sequence[float]
) -> np.ndarray:
    """Each jet's (J,) mixture, from its random `uniform`, if the classes have equal weights.

    The mixtures have equal sizes. A jet that none needs gets the index len(signal_fractions).
    """
    fractions = np.stack([1 - np.array(signal_fractions), signal_fractions])  # (class, mixture)
    cumulative = np.cumsum(fractions, axis=1)[label] / fractions.sum(axis=1).max()
    return (uniform[:, None] >= cumulative).sum(axis=1)
