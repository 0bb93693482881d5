"""The comparison of trained taggers with the optimum on synthetic jets, and their ROC curves."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.roc import Roc, compute_auc_difference
from jetgauge.io.tables import read_table, write_csv
from jetgauge.results.likelihoods import Likelihoods
from jetgauge.results.performance import aggregate_seeds, measure_performance
from jetgauge.results.scores import KEY_COLUMNS, Scores
from jetgauge.studies.limit.tables.common import (
    compute_scores_roc,
    iterate_scores,
    read_likelihoods,
)
from jetgauge.studies.limit.tables.limit_checks import build_scope_table

SCAN_COLUMNS = ["study", "training_size", "constituents"]
CURVE_KEY_COLUMNS = ["tagger", *SCAN_COLUMNS]
LEGEND_COLUMNS = ["seeds", "auc", "rej50", "rej50_spread", "rej50_low", "rej50_high"]
SIGNAL_EFFICIENCIES = np.linspace(0.05, 1, 96)


def write_tables(
    truth: str,
    scores: list[str],
    nulls: list[str],
    checks: str,
    table: str,
    summary: str,
    rocs: str,
) -> None:
    """`truth` and `nulls` are likelihood files, and `checks` is the path of limit_checks.csv."""
    optima = Likelihoods.read(truth).compute_scores()
    performance, curves = build_limit_tables(optima, iterate_scores(scores))
    performance = performance.astype({"training_size": "Int64"})
    scopes, seed_means = build_scope_table(read_table(checks)), aggregate_seeds(performance)
    write_csv(performance.merge(scopes), table)
    write_csv(seed_means.merge(scopes), summary)
    null_curves = []
    for label, null in enumerate(read_likelihoods(nulls)):
        for count, null_scores in null.compute_scores().items():
            roc = compute_scores_roc(null_scores)
            key = {"tagger": f"label{label}", "study": "null_test", "constituents": count}
            null_curves.append(build_curve_rows(roc, **key, auc=roc.auc))
    curves = aggregate_curves(curves.astype({"training_size": "Int64"}))
    curves = curves.merge(seed_means[[*CURVE_KEY_COLUMNS, *LEGEND_COLUMNS]])
    curves = pd.concat([curves, *null_curves])
    write_csv(curves.merge(scopes[["constituents", "null_auc", "scope"]]), rocs)


def build_limit_tables(
    optima: Mapping[int, Scores], tagger_scores: Iterable[Scores]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row for each optimum and each trained tagger, and the points of their ROC curves.

    `optima` maps a constituent count to the scores of the true likelihood ratio.
    """
    optimal_rocs = {count: compute_scores_roc(scores) for count, scores in optima.items()}
    rows, curves = [], []

    def add_row(scores: Scores, **scan_values: Any) -> None:
        key = scores.key | scan_values
        optimal_roc = optimal_rocs[key["constituents"]]
        roc = compute_scores_roc(scores, paired_with=optima[key["constituents"]])
        row: dict[str, Any] = {name: key.get(name) for name in (*KEY_COLUMNS, *SCAN_COLUMNS)}
        row |= measure_performance(scores)
        row["auc_gap"], row["auc_gap_err"] = compute_auc_difference(optimal_roc, roc)
        max_rejection = optimal_roc.compute_rejection(0.5).value
        is_finite = np.isfinite(max_rejection)
        row["share_of_optimum"] = row["rej50"] / max_rejection if is_finite else np.nan
        rows.append(row)
        curve_key = {name: row[name] for name in (*CURVE_KEY_COLUMNS, "seed")}
        curves.append(build_curve_rows(roc, **curve_key))

    for scores in optima.values():
        add_row(scores, study="optimum")
    for scores in tagger_scores:
        add_row(scores)
    return pd.DataFrame(rows), pd.concat(curves)


def build_curve_rows(roc: Roc, **key: Any) -> pd.DataFrame:
    rejection = roc.compute_rejection_curve(SIGNAL_EFFICIENCIES)
    return pd.DataFrame(key | {"efficiency": SIGNAL_EFFICIENCIES, "rejection": rejection})


def aggregate_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """Return the rejection's mean and range over seeds, or NaN where any seed has NaN."""
    groups = curves.groupby([*CURVE_KEY_COLUMNS, "efficiency"], sort=False, dropna=False)
    rejections = groups["rejection"]
    table = rejections.agg(rejection="mean", low="min", high="max")
    return table.where(rejections.count() == rejections.size(), axis=0).reset_index()
