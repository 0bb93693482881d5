"""How good is the tagger, and what uncertainty is to be quoted?"""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from jetgauge.report.blocks import Answer, Chart, Check, Point, Status, Table, build_table
from jetgauge.report.context import Context
from jetgauge.report.questions import budget
from jetgauge.report.rounding import (
    format_cell,
    format_interval,
    format_measurement,
    format_percent,
)

QUESTION = "How good is it, and what uncertainty do I quote?"
TITLE = "Performance and uncertainty"
MAX_OUT_OF_RANGE = 0.01  # of a sample's test jets
MIN_SIGNIFICANCE = 2  # standard deviations
MULTIPLICITY = "(multiplicity)"  # the leaderboard's baseline


def build_answer(context: Context) -> Answer:
    if "uncertainty" in context.tables:
        return budget.build_answer(context)
    rows = context.select_performance()
    tagger = context.select_tagger(rows)
    rows = rows[rows["tagger"] == tagger]
    nominal = context.study.nominal_sample
    train = nominal if (rows["train"] == nominal).any() else rows["train"].iloc[0]
    records = {row["test"]: row for row in rows[rows["train"] == train].to_dict("records")}
    own, title = records[train], context.get_tagger_title(tagger)
    points = [
        Point(context.get_sample_title(x), y["rej50"], y["rej50_low"], y["rej50_high"], x == train)
        for x, y in records.items()
    ]
    rejection = format_interval(own["rej50"], own["rej50_low"], own["rej50_high"], "68% interval: ")
    return Answer(
        f"At 50% {context.signal} efficiency, {title} has a {context.background} rejection of "
        f"{rejection} on {context.get_sample_title(train)}.",
        f"Its AUC is {format_cell(own, 'auc')}. These errors are statistical. For the systematic "
        "uncertainty, merge these lines into the config:",
        Chart(f"{context.background} rejection by sample", points, 0),
        "ensemble_performance" if pd.notna(own.get("members")) else "performance_summary",
        ["tagger"],
        _build_budget_config(context),
    )


def _build_budget_config(context: Context) -> dict[str, Any]:
    nominal = context.study.nominal_sample
    others = [name for name in context.study.samples if name != nominal]
    config = {} if others else {"samples": {"varied": "varied/*.root"}}
    groups = {"modelling": [others or ["varied"]]}
    return config | {"uncertainties": {"nominal_sample": nominal, "groups": groups}}


def iterate_checks(context: Context) -> Iterator[Check]:
    if "uncertainty" in context.tables:
        yield from budget.iterate_checks(context)
    rows = context.select_performance()
    if rows["out_of_range_jets"].notna().any():
        yield _check_range(context, rows.dropna(subset="out_of_range_jets"))
    leaderboard = context.tables.get("leaderboard")
    if leaderboard is not None and (leaderboard["tagger"] == MULTIPLICITY).any():
        yield _check_baseline(context, leaderboard)
    flags = context.tables["performance_summary"]["widths_converged"].dropna().astype(bool)
    if len(flags):
        yield Check(
            "widths",
            "Have the posterior widths converged, so that σ_pred in the papers' figures is an "
            "uncertainty?",
            Status.PASSED if flags.all() else Status.FAILED,
            f"They have in {flags.sum()} of {len(flags)} rows of performance_summary.csv. None of "
            "the three answers uses them.",
            "Raise training.epochs before you quote σ_pred, and follow the widths in the figure "
            "training_curves.",
        )


def _check_range(context: Context, rows: pd.DataFrame) -> Check:
    rows = rows.assign(fraction=rows["out_of_range_jets"] / rows["jets"])
    worst = context.apply_titles(rows, "train", "test").nlargest(1, "fraction").iloc[0]
    finding = "No test jet lies far outside the training jets in pT, rapidity or multiplicity."
    if worst["fraction"]:
        finding = (
            f"Up to {format_percent(worst['fraction'])} lie far outside it: of {worst['test']}, "
            f"for {worst['tagger']} trained on {worst['train']}. "
            f"The limit is {MAX_OUT_OF_RANGE:.0%}."
        )
    return Check(
        "tagger",
        "Do the test jets lie in the range of the training jets?",
        Status.PASSED if worst["fraction"] <= MAX_OUT_OF_RANGE else Status.FAILED,
        finding,
        "Select the jets of all samples with the same cuts. The figure spectra compares them.",
    )


def _check_baseline(context: Context, leaderboard: pd.DataFrame) -> Check:
    """Of the tagger in the answer. The gaps are paired differences from the largest AUC."""
    tagger = context.select_tagger(leaderboard)
    rows = leaderboard.set_index("tagger").loc[[tagger, MULTIPLICITY]]
    difference = rows["auc"].iloc[0] - rows["auc"].iloc[1]
    error = math.hypot(*rows.loc[rows["auc_gap"] > 0, "auc_gap_err"])
    status = Status.PASSED if difference > 0 else Status.FAILED
    return Check(
        "tagger",
        f"Does {context.get_tagger_title(tagger)} beat a cut on the multiplicity?",
        status if abs(difference) > MIN_SIGNIFICANCE * error else Status.UNDECIDED,
        f"Its AUC is {'higher' if difference > 0 else 'lower'} by "
        f"{format_measurement(abs(difference), error)}.",
        "Raise splits.train or training.epochs. For a tagger that is not trained here, check that "
        f"a high score means {context.signal}.",
    )


def iterate_tables(context: Context) -> Iterator[Table]:
    if "uncertainty" in context.tables:
        yield from budget.iterate_tables(context)
    if "leaderboard" in context.tables:
        yield _build_leaderboard(context, context.tables["leaderboard"])
    headings = {"tagger": "tagger", "train": "trained on", "test": "tested on"}
    rows = context.select_performance()
    # An external tagger's training sample may be unknown.
    rows = rows.assign(train=rows["train"].where(rows["tagger"].isin(context.study.epochs)))
    rows = context.apply_titles(rows, "train", "test")
    yield build_table(
        "Each tagger on each sample",
        "A trained tagger is its ensemble, or without one the mean over its seeds. Errors and 68% "
        "intervals are statistical. An error from training is the spread that another training "
        "sample would give.",
        rows,
        headings
        | _get_performance_headings(context)
        | {"rej50_training_err": "its error from training", "sigma_rms": "rms of σ"}
        | {"ece": "calibration error", "ece_floor": "its noise floor"},
        "performance",
    )


def _get_performance_headings(context: Context) -> dict[str, str]:
    return {
        "auc": "AUC",
        "auc_training_err": "its error from training",
        "auc_spread": "spread of seeds",
        "rej50": f"{context.background} rejection at 50%",
    }


def _build_leaderboard(context: Context, rows: pd.DataFrame) -> Table:
    caption = (
        f"On the test jets of {context.get_sample_title(rows['train'].iloc[0])}, with statistical "
        "errors and 68% intervals. The AUC is lost on the other sample that changes it most. No "
        "other tagger beats one on the Pareto front in both AUC and loss."
    )
    if "pareto_rank" in rows:
        efficiency = format_percent(rows["budget_efficiency"].max())
        caption += (
            f" The rank is that of the budget at {efficiency} "
            f"{context.signal} efficiency: no tagger beats one of rank 1 in both rejection and "
            "uncertainty."
        )
    for scope in rows["optimum_scope"].dropna().unique():
        caption += f" On the share of the optimum: {scope}"
    headings = {"pareto_rank": "rank", "tagger": "tagger", **_get_performance_headings(context)}
    if "pareto_rank" in rows:
        headings["rejection"] = f"the budget's rejection at {efficiency}"
        headings["rejection_systematic"] = "its relative systematic uncertainty"
    headings |= {"auc_loss": "share of AUC lost", "auc_loss_on": "on", "pareto": "Pareto front"}
    headings |= {"share_of_optimum": "share of the optimum", "parameters": "parameters"}
    headings |= {"jets_per_second": "jets/s in training"}
    if context.list_rejected_taggers():
        caption += " A sweep's point is selected on the validation jets."
        headings["validation_auc"] = "validation AUC"
        headings |= {name: name for name in rows.loc[:, "selected":]}  # The swept keys follow it.
    rows = context.apply_titles(rows, "auc_loss_on")
    return build_table("Leaderboard", caption, rows, headings, "leaderboard")
