"""The bins in which working points and their uncertainties are reported."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


def compute_bin_edges(values: ArrayLike, bins: int | Sequence[float]) -> np.ndarray:
    """`bins` is the edges, or a count of bins with equal parts of `values`, from 0 to infinity."""
    if not isinstance(bins, int):
        return np.array(bins, float)
    inner_edges = np.quantile(np.asarray(values), np.arange(1, bins) / bins).round(2)
    return np.unique([0, *inner_edges, np.inf])
