"""Readers and the ROC curve that the limit study's tables share."""

from collections.abc import Iterator

import numpy as np

from jetgauge.evaluation.roc import Roc, compute_roc
from jetgauge.results.likelihoods import Likelihoods
from jetgauge.results.scores import Scores, read_scores


def read_likelihoods(paths: list[str]) -> list[Likelihoods]:
    return [Likelihoods.read(path) for path in paths]


def read_whole_jet_scores(paths: list[str], tagger: str) -> list[Scores]:
    """Return each likelihood file's ratio on whole jets, as scores named `tagger`."""
    return [Likelihoods.read(path).compute_whole_jet_scores(tagger) for path in paths]


def iterate_scores(paths: list[str]) -> Iterator[Scores]:
    """Yield the scores of `paths`, reading one file at a time."""
    return (scores for path in paths for scores in read_scores([path]))


def compute_scores_roc(scores: Scores, paired_with: Scores | None = None) -> Roc:
    """Return the ROC curve. `paired_with` must be of the same jets, as a paired error requires."""
    assert paired_with is None or np.array_equal(scores.id, paired_with.id)
    return compute_roc(scores.label, scores.mu, scores.weight)
