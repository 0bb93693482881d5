"""The best r for each objective, selected on validation jets and evaluated on test jets."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jetgauge.evaluation.selection import Selection, select_best_candidate
from jetgauge.io.tables import write_csv
from jetgauge.results.derived_scores import add_mixed_endpoints
from jetgauge.results.resampling import bootstrap_metrics, compute_rejection
from jetgauge.results.scores import Scores, filter_scores, list_distinct, read_scores
from jetgauge.settings import Fractions


class Objective(NamedTuple):
    quantity: str  # the column in performance.csv
    metric: str  # the key in the result of `bootstrap_metrics`
    sign: int  # 1 to minimise the metric, -1 to maximise it


OBJECTIVES = {
    "auc": Objective("auc", "auc", -1),
    "rejection": Objective("rej50", "pass50", 1),
    "calibration": Objective("ece", "ece", 1),
    "width": Objective("sigma_parabola", "sigma_parabola", 1),
}
COLUMNS = [
    *("tagger", "method", "train", "calibration", "objective", "quantity", "significant"),
    *("r_best", "r_low", "r_high", "r_compatible", "value", "stat_err", "choice_err"),
    *("seed_spread", "benchmark", "gap", "gap_err", "verdict"),
]


def write_tables(
    validation: list[str],
    test: list[str],
    benchmark: list[str],
    table: str,
    pairs: list[str],
    methods: list[str],
    fractions: Fractions | None = None,
) -> None:
    """Pass `fractions` if the calibration sample is two mixtures instead of labelled jets."""
    validation_scores = add_mixed_endpoints(read_scores(validation), pairs)
    test_scores = add_mixed_endpoints(read_scores(test), pairs)
    recommendations = build_recommendation_table(
        validation_scores, test_scores, read_scores(benchmark), pairs, methods, fractions
    )
    write_csv(recommendations, table)


def build_recommendation_table(
    validation: Sequence[Scores],
    test: Sequence[Scores],
    benchmark: Sequence[Scores],
    pairs: Sequence[str],
    methods: Sequence[str],
    fractions: Fractions | None = None,
) -> pd.DataFrame:
    """Return one row for each tagger, pair, method and objective.

    All scores are of the calibration sample; `benchmark` is from a tagger trained on that sample.
    """
    rows = []
    taggers = list_distinct(validation, "tagger")
    for tagger, pair, method in product(taggers, pairs, methods):
        scan_key = {"tagger": tagger, "method": method, "train": pair}
        validation_scan = _sort_by_r_and_seed(filter_scores(validation, **scan_key))
        test_scan = _sort_by_r_and_seed(filter_scores(test, **scan_key))
        benchmark_scores = _sort_by_r_and_seed(filter_scores(benchmark, tagger=tagger))
        r_grid, seed_count = np.array(list_distinct(validation_scan, "r")), len(benchmark_scores)
        selections = select_best_r(validation_scan, fractions)
        metrics = bootstrap_metrics([*test_scan, *benchmark_scores], fractions)
        for name, objective in OBJECTIVES.items():
            row = scan_key | {"calibration": validation_scan[0].test, "objective": name}
            row |= {"quantity": objective.quantity}
            if name == "width" and (reason := _diagnose_widths(validation_scan)):
                rows.append(row | {"significant": False, "verdict": reason})
                continue
            values = metrics[objective.metric].reshape(-1, len(r_grid) + 1, seed_count)
            values = compute_rejection(values) if name == "rejection" else values
            test_results = _summarize_test_metric(values, selections[name])
            if name == "width" and _diagnose_widths(benchmark_scores):
                test_results |= dict.fromkeys(("benchmark", "gap", "gap_err"), np.nan)
            row |= _describe_selection(r_grid, selections[name], seed_count)
            rows.append(row | test_results)
    return pd.DataFrame(rows, columns=COLUMNS)


def select_best_r(
    validation: Sequence[Scores], fractions: Fractions | None
) -> dict[str, Selection]:
    """Return the selection for each objective, from one scan sorted by r and then by seed."""
    assert all(s.split == "validation" for s in validation)
    metrics = bootstrap_metrics(validation, fractions)
    seed_count = len(list_distinct(validation, "seed"))
    selections = {}
    for name, objective in OBJECTIVES.items():
        losses = objective.sign * metrics[objective.metric]
        losses = losses.reshape(len(losses), -1, seed_count)  # (1 + replicas, R, seeds)
        rng = np.random.default_rng(0)
        selections[name] = select_best_candidate(losses[0], losses[1:].mean(axis=2), rng)
    return selections


def _sort_by_r_and_seed(scores: Sequence[Scores]) -> list[Scores]:
    return sorted(scores, key=lambda s: (np.nan_to_num(s.r), s.seed))


def _diagnose_widths(scores: Sequence[Scores]) -> str | None:
    """Return the reason why the predictive widths are unusable, or None if they are usable."""
    if scores[0].widths_converged is None:
        return "no recommendation: the tagger is not Bayesian"
    if not all(s.widths_converged for s in scores):
        return "no recommendation: the posterior widths have not converged"
    return None


def _describe_selection(
    r_grid: np.ndarray, selection: Selection, seed_count: int
) -> dict[str, Any]:
    best_r, compatible_r = r_grid[selection.best], r_grid[selection.compatible]
    if not selection.significant:
        verdict = "no r is significantly better than another"
    elif len(compatible_r) == 1:
        verdict = f"use r = {best_r:g}"
    else:
        alternatives = " or ".join(f"{r:g}" for r in compatible_r if r != best_r)
        verdict = f"use r = {best_r:g}, which cannot be told from {alternatives}"
    if seed_count == 1:
        verdict += " (one seed: the scatter between trainings is not counted)"
    return {
        "significant": selection.significant,
        "r_best": best_r,
        "r_low": compatible_r.min(),
        "r_high": compatible_r.max(),
        "r_compatible": " ".join(f"{r:g}" for r in compatible_r),
        "verdict": verdict,
    }


@np.errstate(invalid="ignore")  # The spread of an infinite rejection is NaN.
def _summarize_test_metric(values: np.ndarray, selection: Selection) -> dict[str, float]:
    """`values` is (1 + replicas, R + 1, seeds) on the test jets, with the benchmark at index R."""
    means, seed_count, best = values.mean(axis=2), values.shape[2], selection.best
    gaps = means[:, best] - means[:, -1]
    spreads = values[0].std(axis=1, ddof=1) if seed_count > 1 else np.full(values.shape[1], np.nan)
    seed_variance = np.nansum(spreads[[best, -1]] ** 2) / seed_count
    return {
        "value": means[0, best],
        "stat_err": _compute_half_interval(means[1:, best]),
        "choice_err": np.ptp(means[0, :-1][selection.compatible]) / 2,
        "seed_spread": spreads[best],
        "benchmark": means[0, -1],
        "gap": gaps[0],
        "gap_err": np.sqrt(_compute_half_interval(gaps[1:]) ** 2 + seed_variance),
    }


def _compute_half_interval(replicas: np.ndarray) -> float:
    """Return half the central 68% interval, or infinity if it reaches an infinite rejection."""
    half_width = np.ptp(np.quantile(replicas, [0.1587, 0.8413])) / 2
    return float(half_width) if np.isfinite(half_width) else np.inf
