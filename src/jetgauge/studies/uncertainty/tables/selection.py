"""The leaderboard's columns that do not come from test jets."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.roc import compute_roc
from jetgauge.results.scores import Scores, tabulate_scores


def select_taggers(
    validation: Sequence[Scores], sweep_points: Mapping[str, Mapping[str, Any]]
) -> pd.DataFrame:
    """By tagger: the mean `validation_auc`, and for a point of a sweep its settings and `selected`.

    `sweep_points` has the columns of each point: its `sweep`, and each key that this varies.
    """

    def measure_auc(scores: Scores) -> dict[str, float]:
        roc = compute_roc(scores.label, scores.mu, scores.weight)
        return {"validation_auc": roc.auc, "validation_auc_err": roc.auc_error}

    columns = ["validation_auc", "validation_auc_err"]
    rows = tabulate_scores(validation, measure_auc).reindex(columns=["tagger", *columns])
    table = rows.groupby("tagger", sort=False).mean()
    if not sweep_points:
        return table
    points = pd.DataFrame(sweep_points.values(), list(sweep_points), dtype=object)
    best = table["validation_auc"].groupby(points["sweep"]).idxmax()
    points.insert(1, "selected", pd.array(points.index.isin(best), "boolean"))
    return table.join(points)


def read_speed(records: Sequence[str]) -> float:
    """The median jets/s in those of the trainings' provenance `records` that have one."""
    contents = (json.loads(Path(path).read_bytes()) for path in records if Path(path).exists())
    rates = [x["jets_per_second"] for x in contents if "jets_per_second" in x]
    return float(np.median(rates).round()) if rates else np.nan
