"""Bin edges and artists for the distributions of observables and predictions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.weights import compute_density
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.style import MU, SIGMA
from jetgauge.results.scores import Scores

SCORE_EDGES = np.linspace(0, 1, 21)


def compute_observable_edges(
    samples: Iterable[pd.DataFrame], name: str, bin_count: int = 30, tail: float = 0.001
) -> np.ndarray:
    """Common edges between the quantiles `tail` and 1 - `tail`. Counts get integer bin widths."""
    values = np.concatenate([jets[name] for jets in samples]).astype(float)
    low, high = np.quantile(values, [tail, 1 - tail])
    if (values == values.round()).all():
        step = max(1, round((high - low) / bin_count))
        return np.arange(np.floor(low) - 0.5, high + step, step)
    return np.linspace(low, max(high, low + 1e-3), bin_count + 1)


def compute_width_edges(scores: Sequence[Scores]) -> np.ndarray:
    return np.linspace(0, 1.1 * max(np.quantile(s.sigma_posterior, 0.999) for s in scores), 26)


def compute_prediction_densities(
    seeds: Sequence[Scores], field: str, edges: np.ndarray, label: int
) -> np.ndarray:
    """The (seeds, bins) densities of `field`, "mu" or "sigma_posterior", in the class `label`."""
    mask = seeds[0].label == label
    return np.array(
        [compute_density(getattr(s, field)[mask], s.weight[mask], edges)[0] for s in seeds]
    )


def draw_seed_histograms(
    panel: Panel, series: str, edges: np.ndarray, densities: np.ndarray, **appearance: Any
) -> None:
    """The mean of the (seeds, bins) `densities`, in a band from their minimum to maximum."""
    band = (densities.mean(axis=0), densities.min(axis=0), densities.max(axis=0))
    panel.draw_histogram_with_band(series, edges, band, **appearance)
    panel.set(xlim=(edges[0], edges[-1]))


def draw_prediction_density(
    panel: Panel,
    series: str,
    seeds: Sequence[Scores],
    field: str,
    edges: np.ndarray,
    label: int,
    **appearance: Any,
) -> None:
    densities = compute_prediction_densities(seeds, field, edges, label)
    draw_seed_histograms(panel, series, edges, densities, **appearance)
    panel.set(xlabel={"mu": MU, "sigma_posterior": SIGMA}[field], ylabel="probability density")
