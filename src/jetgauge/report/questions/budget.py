"""The part of the first question that an uncertainty budget answers."""

import math
from collections.abc import Iterator

import pandas as pd

from jetgauge.evaluation.budget import NOISE_SIGNIFICANCE
from jetgauge.evaluation.roc import MIN_PASSING_JETS
from jetgauge.evaluation.working_points import BOUND_CONFIDENCE_LEVEL
from jetgauge.report.blocks import (
    Answer,
    Chart,
    Check,
    Status,
    Table,
    build_table,
    create_point,
    join_words,
)
from jetgauge.report.context import Context
from jetgauge.report.rounding import (
    Row,
    format_measurement,
    format_number,
    format_percent,
    format_pt_range,
)

SUMS = ["systematic", "total"]
MAX_NOISE_FRACTION = 0.1  # of the total uncertainty
TARGET = "target_signal_efficiency"


def get_quantity_titles(context: Context) -> dict[str, str]:
    return {
        "rejection": f"{context.background} rejection",
        "signal_efficiency": f"{context.signal} efficiency, fixed cut",
        "background_efficiency": f"{context.background} efficiency, fixed cut",
    }


def describe_notes(context: Context, rows: pd.DataFrame) -> str:
    """Sentences to append, if the `rows` of the budget are symmetrized or lack a source."""
    notes, budget = "", context.tables["uncertainty"]
    if rows["is_symmetrized"].any():
        notes = (
            " Where one side of an up and down variation has no scores, the other stands for both."
        )
    ensembles = set(budget.loc[budget["uncertainty_source"] == "training", "tagger"])
    for tagger in rows["tagger"].unique():
        if tagger in context.study.epochs and tagger not in ensembles:
            notes += (
                f" {context.get_tagger_title(tagger)} is a single network, so its values hold for "
                "that network, and have no error from training."
            )
    return notes


def _select_rejections(context: Context) -> dict[float, dict[str, Row]]:
    """The first tagger's rejection over all pT, by working point and source.

    The first working point that has a total uncertainty comes first.
    """
    rows = context.tables["uncertainty"]
    rows = rows[rows["tagger"] == context.select_tagger(rows)]
    points: dict[float, dict[str, Row]] = {}
    for row in rows[rows["pt_low"].isna() & (rows["quantity"] == "rejection")].to_dict("records"):
        points.setdefault(row[TARGET], {})[row["uncertainty_source"]] = row
    return dict(
        sorted(points.items(), key=lambda x: pd.isna(x[1]["total"]["relative_uncertainty"]))
    )


def _format_value(row: Row) -> str:
    """The nominal value, with the uncertainty of the row's source."""
    value = row["nominal_value"]
    if math.isnan(value):
        return "too few jets"
    if row["is_lower_bound"]:
        return f"> {format_number(value)}"
    return format_measurement(value, value * row["relative_uncertainty"])


def _format_rejection(sources: dict[str, Row]) -> str:
    total = sources["total"]
    if total["is_lower_bound"]:
        return f"{_format_value(total)} ({BOUND_CONFIDENCE_LEVEL:.0%} confidence)"
    if math.isnan(total["nominal_value"]):
        return "no measurable value"
    if math.isnan(total["relative_uncertainty"]):
        return f"{_format_value(sources['statistics'])} (statistics only)"
    return _format_value(total)


def build_answer(context: Context) -> Answer:
    (target, sources), *others = _select_rejections(context).items()
    total = sources["total"]
    parts = {name: x["relative_uncertainty"] for name, x in sources.items() if name not in SUMS}
    if math.isnan(total["relative_uncertainty"]):
        missing = [name for name, value in parts.items() if math.isnan(value)]
        details = f"There is no total uncertainty, for lack of a value for {join_words(missing)}."
    else:
        percent = format_percent(total["relative_uncertainty"], total["relative_uncertainty_err"])
        largest = max(parts, key=lambda name: parts[name])
        details = (
            f"That is a total uncertainty of {percent}, and its largest source is “{largest}”."
        )
    details += describe_notes(context, pd.DataFrame([total]))
    if others:
        texts = [f"{_format_rejection(x)} at {format_percent(other)}" for other, x in others]
        details += f" The rejection is {join_words(texts)} efficiency."
    points = [
        create_point(
            name,
            100 * sources[name]["relative_uncertainty"],
            100 * sources[name]["relative_uncertainty_err"],
            name == "total",
        )
        for name in [*parts, "total"]
    ]
    return Answer(
        f"At {format_percent(target)} {context.signal} efficiency, "
        f"{context.get_tagger_title(total['tagger'])} has a {context.background} rejection of "
        f"{_format_rejection(sources)} on "
        f"{context.get_sample_title(context.study.nominal_sample)}.",
        details,
        Chart("relative uncertainty of the rejection (%)", points, 0),
        "uncertainty",
        ["budget", "tagger"],
    )


def iterate_checks(context: Context) -> Iterator[Check]:
    target, sources = next(iter(_select_rejections(context).items()))
    total, rows = sources["total"], context.tables["uncertainty"]
    totals = context.apply_titles(rows[rows["uncertainty_source"] == "total"])
    incomplete = totals.loc[totals["relative_uncertainty"].isna(), "tagger"]
    finding = f"All {len(totals)} have one."
    if len(incomplete):
        taggers = join_words([*incomplete.unique()])
        finding = f"{len(incomplete)} of {len(totals)} have none, for {taggers}."
    has_total = not math.isnan(total["relative_uncertainty"])
    notes = context.tables["uncertainty_entries"]["note"].dropna().unique()
    yield Check(
        "other budgets" if has_total else "budget",
        "Does the budget have a total for every tagger, working point, quantity and pT bin?",
        Status.FAILED if len(incomplete) else Status.PASSED,
        " ".join([finding, *(f"{x}." for x in notes)]),
        f"Each sample needs scores, and {MIN_PASSING_JETS} effective jets that pass the cut. Add "
        "test jets, lower working_points.pt_bins, or raise working_points.efficiencies.",
    )
    if has_total:
        value, reduced = total["relative_uncertainty"], total["relative_uncertainty_without_noise"]
        noise_fraction = max(value - reduced, 0) / (value or 1)
        yield Check(
            "budget",
            "Do the variations have enough jets to resolve the quoted uncertainty?",
            Status.PASSED if noise_fraction <= MAX_NOISE_FRACTION else Status.UNDECIDED,
            f"Entries within {NOISE_SIGNIFICANCE} standard deviations of zero make up "
            f"{noise_fraction:.0%} of the total at {format_percent(target)} efficiency. "
            f"The limit is {MAX_NOISE_FRACTION:.0%}.",
            "The total is conservative as it stands. To reduce it, add test jets to the samples "
            "with open markers in the figure uncertainty_entries.",
        )


def _format_uncertainty(row: Row) -> str:
    if math.isnan(value := row["relative_uncertainty"]):
        return "no value"
    text = format_measurement(100 * value, 100 * row["relative_uncertainty_err"])
    return "† " * (row["is_noise"] is True) + text


def _build_budget_table(context: Context, tagger: str, target: float, rows: pd.DataFrame) -> Table:
    """A column for each quantity over all pT, and then for the rejection in each bin."""
    headings, columns, titles = ["source"], [], get_quantity_titles(context)
    rows = rows[rows["pt_low"].isna() | (rows["quantity"] == "rejection")]
    for _, cell in rows.groupby(["pt_low", "quantity"], sort=False, dropna=False):
        sources = {row["uncertainty_source"]: row for row in cell.to_dict("records")}
        total = sources["total"]
        span = format_pt_range(total["pt_low"], total["pt_high"])
        is_binned = not math.isnan(total["pt_low"])
        headings.append(f"rejection, {span}" if is_binned else titles[total["quantity"]])
        columns.append([_format_value(total), *map(_format_uncertainty, sources.values())])
    names = ["value", *(f"{name} (%)" for name in rows["uncertainty_source"].unique())]
    notes = describe_notes(context, rows)
    if tagger not in context.study.epochs:
        notes += (
            " Unless this tagger has trained_on, the budget uses all jets, and so differs from the "
            "tables of test jets."
        )
    return Table(
        f"Uncertainty budget of {context.get_tagger_title(tagger)} at {format_percent(target)} "
        f"{context.signal} efficiency",
        f"The values on {context.get_sample_title(context.study.nominal_sample)} with their total "
        "uncertainty, and the relative uncertainties with their own statistical errors. The groups "
        "add in quadrature to the systematic part, and that with the rows below it to the total. "
        f"An entry with † is consistent with noise, and still counts.{notes}",
        headings,
        [list(row) for row in zip(names, *columns, strict=True)],
        [True] + [False] * len(columns),
        f"budget_{tagger}_{target:g}",
    )


def iterate_tables(context: Context) -> Iterator[Table]:
    for _, rows in context.tables["uncertainty"].groupby(["tagger", TARGET], sort=False):
        yield _build_budget_table(context, rows["tagger"].iloc[0], rows[TARGET].iloc[0], rows)
    rows = context.tables["cut_performance"]
    headings = {"tagger": "tagger", TARGET: "target", "cut": "cut"}
    headings |= {"signal_eff": f"{context.signal} efficiency"}
    headings |= {"background_eff": f"{context.background} efficiency"}
    headings |= {"jsd": "JSD of the mass (bits)", "jsd_floor": "its statistical floor"}
    yield build_table(
        "Cuts",
        "The cuts are found on the nominal sample's validation jets, saved in cuts.csv, and "
        "measured on its test jets. A flat cut has the target efficiency at every pT, and a "
        f"decorrelated one the same {context.background} efficiency at every pT and mass.",
        context.apply_titles(rows[rows["pt_low"].isna()]),
        headings | {"p_value": "p-value against a random cut"},
    )
