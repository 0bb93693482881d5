"""The part of the third question that the limit study's surrogate answers."""

import math
from collections.abc import Iterator

import pandas as pd

from jetgauge.report.blocks import Answer, Chart, Check, Status, Table, build_table, create_point
from jetgauge.report.context import Context
from jetgauge.report.rounding import Row, format_cell
from jetgauge.studies.limit.tables.limit_checks import FAILS, PASSES, UNDECIDED, get_worst_verdict

STATUSES = {PASSES: Status.PASSED, FAILS: Status.FAILED, UNDECIDED: Status.UNDECIDED}
# By check: its question, and its finding as a template of the row's columns.
TESTS = {
    "null_test": (
        "Null test: are two surrogates of one class indistinguishable?",
        "Their likelihood ratio has an AUC of up to {auc}, where it should be 0.5.",
    ),
    "closure_test": (
        "Closure test: does a second surrogate recover the first one's known optimum?",
        "It claims an AUC of {auc} and reaches {reached_auc}, where the truth is {true_auc}.",
    ),
    "real_tagger_test": (
        "Does the surrogate's optimum lie above every tagger on real jets?",
        "The optimum has an AUC of {auc}, and on real jets the limit study reaches {reached_auc}.",
    ),
}
REMEDY = (
    "Quote the surrogate's optimum for its synthetic jets only. For real ones, train it on more "
    "jets or raise limit.surrogate.epochs. If undecided, also raise limit.synthetic.test."
)


def _select_whole_jets(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["constituents"] == rows["constituents"].max()]


def _select_summary(context: Context) -> tuple[Row, pd.DataFrame]:
    """The optimum, and the taggers by descending AUC."""
    rows = _select_whole_jets(context.tables["limit_summary"])
    (optimum,) = rows[rows["study"] == "optimum"].to_dict("records")
    return optimum, rows[rows["study"] == "taggers"].sort_values("auc", ascending=False)


def _find_better_tagger(context: Context) -> Row | None:
    """The best of the study's own taggers on the real jets, if it exceeds the optimum."""
    rows, (optimum, _) = context.select_performance(), _select_summary(context)
    rows = rows[(rows["test"] == context.study.limit_sample) & (rows["auc"] > optimum["auc"])]
    return next(iter(rows.nlargest(1, "auc").to_dict("records")), None)


def is_bound(context: Context) -> bool:
    return bool(_select_summary(context)[0].get("is_bound")) and not _find_better_tagger(context)


def describe_bound(context: Context) -> str:
    sample = context.get_sample_title(str(context.study.limit_sample))
    if is_bound(context):
        auc = format_cell(_select_summary(context)[0], "auc")
        return (
            f"The surrogate passes its tests, and estimates the optimal AUC on {sample} as {auc}."
        )
    return f"The surrogate's optimum is no bound for the real jets of {sample}."


def build_answer(context: Context) -> Answer:
    optimum, taggers = _select_summary(context)
    rows = context.apply_titles(taggers).to_dict("records")
    points = [create_point(x["tagger"], x["auc_gap"], x["auc_gap_err"], x is rows[0]) for x in rows]
    return Answer(
        f"On synthetic jets, whose optimal AUC is {format_cell(optimum, 'auc')}, the best tagger, "
        f"{rows[0]['tagger']}, stays {format_cell(rows[0], 'auc_gap')} below it.",
        describe_bound(context),
        Chart("AUC below the optimum, on synthetic jets", points, 0),
        "limit_summary",
        ["optimum"],
    )


def iterate_checks(context: Context) -> Iterator[Check]:
    rows = _select_whole_jets(context.tables["limit_checks"])
    for name, group in rows[rows["decisive"]].groupby("check", sort=False):
        question, template = TESTS[str(name)]
        (row,) = group.nlargest(1, "auc").to_dict("records")
        finding = template.format_map({column: format_cell(row, column) for column in row})
        status = STATUSES[get_worst_verdict(group["verdict"])]
        if name == "real_tagger_test" and (better := _find_better_tagger(context)):
            title = context.get_tagger_title(better["tagger"])
            finding += f" This study's {title} reaches {format_cell(better, 'auc')}."
            status = Status.UNDECIDED if status == Status.PASSED else status
        yield Check("optimum", question, status, finding, REMEDY)


def iterate_tables(context: Context) -> Iterator[Table]:
    optimum, taggers = _select_summary(context)
    headings = {"tagger": "tagger", "auc": "AUC", "auc_spread": "spread of seeds"}
    headings["rej50"] = f"{context.study.limit_class_titles['background']} rejection at 50%"
    headings |= {"auc_gap": "AUC below the optimum", "share_of_optimum": "share of its rejection"}
    yield build_table(
        "The optimum of the synthetic jets",
        f"On jets of up to {optimum['constituents']} particles that the surrogate generates. "
        f"{describe_bound(context)}",
        context.apply_titles(
            pd.DataFrame([{**optimum, "auc_gap": math.nan}, *taggers.to_dict("records")])
        ),
        headings,
        "optimum",
    )
