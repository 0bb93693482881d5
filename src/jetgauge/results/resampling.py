"""Metrics under a bootstrap of the jets, from true labels or from two mixtures."""

from collections.abc import Sequence

import numpy as np

from jetgauge.evaluation.bootstrap import complete_fraction_replicas, iterate_replica_weights
from jetgauge.evaluation.calibration import compute_ece
from jetgauge.evaluation.mixtures import unmix_weights, vary_fractions
from jetgauge.evaluation.roc import Ranking
from jetgauge.evaluation.weights import balance_classes
from jetgauge.evaluation.widths import fit_parabola_amplitude
from jetgauge.results.scores import Scores
from jetgauge.settings import Fractions

REPLICA_COUNT = 200
# `pass50` is the background efficiency at 50% signal efficiency. Unlike its inverse, the
# rejection, it is always finite.
METRICS = ("auc", "pass50", "pass30", "ece", "sigma_parabola", "sigma_pred")


def bootstrap_metrics(
    scores: Sequence[Scores], fractions: Fractions | None
) -> dict[str, np.ndarray]:
    """Return each metric as (1 + REPLICA_COUNT, len(scores)): the value, then its replicas.

    All `scores` must be of the same jets, and share each replica's weights. With `fractions`, a
    label is the index of a mixture: each jet then enters both classes with signed weights, and
    each replica varies the fractions within their errors.
    """
    jets, rng = scores[0], np.random.default_rng(0)
    assert all(np.array_equal(s.id, jets.id) for s in scores)
    copy_count = 2 if fractions else 1
    label = np.repeat([0, 1], len(jets.id)) if fractions else jets.label
    predictions = [
        (np.tile(s.mu, copy_count), np.tile(s.sigma_posterior, copy_count)) for s in scores
    ]
    rankings = [Ranking(label, mu) for mu, _ in predictions]
    values = np.empty((len(METRICS), 1 + REPLICA_COUNT, len(scores)))
    replica_weights = iterate_replica_weights(jets.label, jets.weight, rng)
    for replica in range(1 + REPLICA_COUNT):
        weight = next(replica_weights) if replica else jets.weight
        if fractions:
            varied_fractions = vary_fractions(fractions.values, fractions.errors, rng)
            signal_fractions = varied_fractions if replica else fractions.values
            weight = unmix_weights(jets.label, weight, signal_fractions).ravel()
        weight = balance_classes(label, weight)
        if not replica:
            background_size, signal_size = rankings[0].compute_roc(weight).effective_sizes
        for index, (ranking, (mu, sigma)) in enumerate(zip(rankings, predictions, strict=True)):
            roc = ranking.compute_roc(weight)
            values[:, replica, index] = (
                roc.area,
                *roc.interpolate_background(np.array([0.5, 0.3])),
                compute_ece(label, mu, weight),
                fit_parabola_amplitude(mu, sigma, weight),
                np.average(sigma, weights=weight),
            )
    metrics = dict(zip(METRICS, values, strict=True))
    trial_counts = dict.fromkeys(("pass50", "pass30"), background_size)
    for name, trials in (trial_counts | {"auc": min(background_size, signal_size)}).items():
        for column in metrics[name].T:
            column[:] = complete_fraction_replicas(column, trials, rng)
    return metrics


def compute_rejection(efficiency: np.ndarray) -> np.ndarray:
    """Return the inverse of a background efficiency, or infinity where it is not positive."""
    return np.divide(1, efficiency, out=np.full(np.shape(efficiency), np.inf), where=efficiency > 0)
