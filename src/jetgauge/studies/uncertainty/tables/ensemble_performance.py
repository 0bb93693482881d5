"""The performance of each ensemble on every test sample, with its errors from training."""

from typing import Any

import pandas as pd

from jetgauge.evaluation.ensembles import compute_training_errors
from jetgauge.evaluation.summary import evaluate
from jetgauge.evaluation.weights import compute_mean_and_error
from jetgauge.io.tables import write_csv
from jetgauge.results.scores import Scores, read_scores


def write_tables(scores: list[str], table: str) -> None:
    write_csv(pd.DataFrame(map(_measure_ensemble, read_scores(scores))), table)


def _measure_ensemble(scores: Scores) -> dict[str, Any]:
    assert scores.replicas is not None and scores.sigma is not None
    mean_variance, _ = compute_mean_and_error(scores.sigma**2, scores.weight)
    return (
        {name: getattr(scores, name) for name in ("tagger", "train", "test")}
        | {"members": len(scores.replicas)}
        | evaluate(scores.label, scores.mu, scores.weight)
        | compute_training_errors(scores.label, scores.replicas, scores.weight)
        | {"sigma_rms": mean_variance**0.5, "jets": len(scores.label)}
        | {"out_of_range_jets": scores.out_of_range_jets}
    )
