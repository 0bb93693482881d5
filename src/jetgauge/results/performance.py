"""Performance of each model on each test sample, and its aggregation over seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.summary import compute_discrimination, evaluate
from jetgauge.evaluation.weights import compute_mean_and_error
from jetgauge.evaluation.widths import fit_parabola_amplitude
from jetgauge.io.tables import write_csv
from jetgauge.results.scores import Scores, tabulate_scores

# The columns that `aggregate_seeds` gives a `*_spread`.
SPREAD_COLUMNS = (
    *("auc", "rej50", "rej30", "ece", "brier"),
    *("sigma_pred", "sigma_parabola", "background_dependence"),
)


def filter_rows(table: pd.DataFrame, **criteria: Any) -> pd.DataFrame:
    """Return the rows whose columns equal the values in `criteria`."""
    return table[(table[list(criteria)] == pd.Series(criteria, dtype=object)).all(axis=1)]


def measure_performance(scores: Scores) -> dict[str, Any]:
    """Return the discrimination, calibration and predictive-width columns of one table row."""
    sigma_pred, sigma_pred_error = compute_mean_and_error(scores.sigma_posterior, scores.weight)
    if scores.is_probability:
        metrics = evaluate(scores.label, scores.mu, scores.weight)
    else:
        metrics = compute_discrimination(scores.label, scores.mu, scores.weight)
        metrics |= dict.fromkeys(("ece", "ece_err", "ece_floor", "brier", "brier_err"), np.nan)
    return metrics | {
        "sigma_pred": sigma_pred,
        "sigma_pred_err": sigma_pred_error,
        "sigma_parabola": fit_parabola_amplitude(scores.mu, scores.sigma_posterior, scores.weight),
        "widths_converged": scores.widths_converged,
        "jets": len(scores.label),
        "out_of_range_jets": scores.out_of_range_jets,
    }


def build_performance_table(scores: Sequence[Scores]) -> pd.DataFrame:
    return tabulate_scores(scores, measure_performance)


def aggregate_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """Average over seeds, and add the standard deviation between seeds as `*_spread`.

    The columns before `auc` are the key. All seeds use the same test jets, so the statistical
    errors are averaged and do not decrease with the number of seeds.
    """
    columns = list(table.columns)
    value_columns = [name for name in columns[columns.index("auc") :] if name != "widths_converged"]
    key_columns = [name for name in columns[: columns.index("auc")] if name != "seed"]
    groups = table.groupby(key_columns, sort=False, dropna=False)
    summary = groups[value_columns].agg(lambda column: np.mean(column.to_numpy()))
    for name in (name for name in SPREAD_COLUMNS if name in value_columns):
        summary.insert(summary.columns.get_loc(name) + 1, f"{name}_spread", groups[name].std())
    summary.insert(0, "seeds", groups.size())
    summary["widths_converged"] = groups["widths_converged"].agg(
        lambda flags: None if flags.isna().all() else bool(flags.all())
    )
    return summary.reset_index()


def write_with_summary(table: pd.DataFrame, table_path: str, summary_path: str) -> None:
    """Write `table` to `table_path`, and its aggregate over seeds to `summary_path`."""
    write_csv(table, table_path)
    write_csv(aggregate_seeds(table), summary_path)
