"""Mass sculpting: how far a cut changes the background's mass spectrum."""

import numpy as np

from jetgauge.evaluation.roc import MIN_PASSING_JETS
from jetgauge.evaluation.weights import compute_effective_size

MASS_BIN_COUNT = 20
REPLICA_COUNT = 2000


def compute_jensen_shannon_divergence(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The divergence in bits, from 0 to 1, between (..., bins) histograms of any normalisation."""

    def compute_entropy(probability: np.ndarray) -> np.ndarray:
        return -(probability * np.log2(np.where(probability > 0, probability, 1))).sum(axis=-1)

    first, second = (np.maximum(x, 0) for x in (first, second))  # Weights may be negative.
    first, second = (x / np.maximum(x.sum(axis=-1, keepdims=True), 1e-300) for x in (first, second))
    mean_entropy = (compute_entropy(first) + compute_entropy(second)) / 2
    return compute_entropy((first + second) / 2) - mean_entropy


def measure_sculpting(mass: np.ndarray, passes: np.ndarray, weight: np.ndarray) -> dict[str, float]:
    """The JSD between the (J,) background jets that pass and fail, and that of a random cut.

    The mass bins hold equal numbers of jets. `jsd_floor` is the mean over random cuts of the same
    efficiency, and `p_value` the fraction of those with at least this JSD. All values are NaN if
    fewer than MIN_PASSING_JETS effective jets pass or fail.
    """
    names = ("jsd", "jsd_err", "jsd_floor", "p_value")
    sides = weight[passes], weight[~passes]
    if any(x.sum() <= 0 or compute_effective_size(x) < MIN_PASSING_JETS for x in sides):
        return dict.fromkeys(names, np.nan)
    edges = np.quantile(mass[weight != 0], np.arange(1, MASS_BIN_COUNT) / MASS_BIN_COUNT)
    bins = np.searchsorted(edges, mass)
    totals, passing, squares = (np.bincount(bins, x) for x in (weight, weight * passes, weight**2))
    totals, passing, squares = (x[totals > 0] for x in (totals, passing, squares))
    trials = np.maximum(np.rint(totals**2 / squares), 1).astype(int)
    rng = np.random.default_rng(0)

    def draw_divergences(efficiency: np.ndarray | float) -> np.ndarray:
        counts = rng.binomial(trials, np.clip(efficiency, 0, 1), (REPLICA_COUNT, len(trials)))
        varied = totals * counts / trials
        return compute_jensen_shannon_divergence(varied, totals - varied)

    divergence = compute_jensen_shannon_divergence(passing, totals - passing)
    random_cuts = draw_divergences(passing.sum() / totals.sum())
    p_value = (1 + (random_cuts >= divergence).sum()) / (1 + REPLICA_COUNT)
    values = divergence, draw_divergences(passing / totals).std(), random_cuts.mean(), p_value
    return dict(zip(names, map(float, values), strict=True))
