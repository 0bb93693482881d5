"""Performance of adversarial and interpolated taggers, and their dependence on the sample."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.evaluation.distances import compute_ks_distance
from jetgauge.results.derived_scores import add_mixed_endpoints, group_by_model
from jetgauge.results.performance import build_performance_table, write_with_summary
from jetgauge.results.scores import Scores, filter_scores, read_scores


def write_tables(scores: list[str], table: str, summary: str, pairs: list[str]) -> None:
    decorrelation = build_decorrelation_table(add_mixed_endpoints(read_scores(scores), pairs))
    write_with_summary(decorrelation, table, summary)


def build_decorrelation_table(scores: Sequence[Scores]) -> pd.DataFrame:
    """Return performance, and each class's KS distance in score between the training samples."""
    tables = []
    for model_scores in group_by_model([s for s in scores if s.method != "single"]):
        training_samples = InterpolationPath.parse(model_scores[0].train).samples
        pair = [filter_scores(model_scores, test=name)[0] for name in training_samples]
        table = build_performance_table(model_scores)
        for label, class_name in enumerate(("background", "signal")):
            mu = [s.mu[s.label == label] for s in pair]
            weight = [s.weight[s.label == label] for s in pair]
            sample_index = np.repeat([0, 1], [len(values) for values in mu])
            distance = compute_ks_distance(sample_index, np.concatenate(mu), np.concatenate(weight))
            table[f"{class_name}_dependence"] = distance
        if "strength" not in table:
            table.insert(table.columns.get_loc("auc"), "strength", np.nan)
        tables.append(table)
    return pd.concat(tables)
