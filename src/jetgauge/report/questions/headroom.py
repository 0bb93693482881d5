"""How much better could the tagger be?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from jetgauge.report.blocks import (
    Answer,
    Chart,
    Check,
    Point,
    Status,
    Table,
    build_table,
    create_point,
)
from jetgauge.report.context import Context
from jetgauge.report.questions import optimum
from jetgauge.report.rounding import Row, format_cell, format_interval, format_measurement
from jetgauge.settings import DEFAULT_TAGGER, Training

QUESTION = "How much better could it be?"
TITLE = "More jets, and the optimum"
FIGURES = ("training_size", "scaling_extrapolation", "optimum_distance")  # of other studies
SIZE_DIVISORS = (16, 8, 4, 2)  # of the training split, for the suggested training_sizes
INTERVAL_LABEL = "95% interval: "


def _select_extrapolation(context: Context, quantity: str) -> dict[str, list[Row]]:
    """The first trained tagger's rows by their type, in order of size."""
    rows = context.tables["scaling_extrapolation"]
    rows = rows[(rows["tagger"] == context.select_tagger(rows)) & (rows["quantity"] == quantity)]
    groups = rows.sort_values("training_size").groupby("row_type")
    return {str(name): [*group.to_dict("records")] for name, group in groups}


def _format_prediction(row: Row, label: str = "") -> str:
    return format_interval(row["value"], row["low"], row["high"], label)


def _format_like(value: float, prediction: Row) -> str:
    """`value`, with as many digits as `prediction`."""
    interval = (value + prediction[x] - prediction["value"] for x in ("low", "high"))
    return format_interval(value, *interval).partition(" (")[0]


def _build_extrapolation_answer(context: Context) -> Answer:
    rows = _select_extrapolation(context, "auc")
    largest, test = rows["measured"][-1], rows["test"][0]
    subject = (
        f"a single {context.get_tagger_title(largest['tagger'])} on "
        f"{context.get_sample_title(largest['train'])}"
    )
    points = [
        Point(f"{row['training_size']:,.0f} jets", row["value"], row["value"], row["value"])
        for row in rows["measured"]
    ]
    if not test["test_passed"]:
        return Answer(
            f"The AUC of {subject} cannot be extrapolated: the scaling law fails its own test.",
            f"The smaller trainings predict {_format_prediction(test, INTERVAL_LABEL)} for the "
            f"largest, which reaches {_format_like(test['measured_value'], test)}.",
            Chart("AUC by training size", points),
            "scaling_extrapolation",
            ["extrapolation"],
        )
    points += [
        Point(f"{x['training_size']:,.0f}, predicted", x["value"], x["low"], x["high"], True)
        for x in rows["prediction"]
    ]
    prediction, details = rows["prediction"][-1], ""
    rejections = _select_extrapolation(context, "rej50")
    if "prediction" in rejections and (row := rejections["prediction"][-1])["test_passed"]:
        details = f"Its {context.background} rejection at 50% would be {_format_prediction(row)}. "
    return Answer(
        f"With {prediction['size_factor']:g} times the training jets, the AUC of {subject} would "
        f"go from {_format_like(largest['value'], prediction)} to "
        f"{_format_prediction(prediction, INTERVAL_LABEL)}.",
        f"{details}From the smaller trainings alone, the same law predicts "
        f"{_format_prediction(test)} for the largest, which reaches "
        f"{_format_like(test['measured_value'], test)}.",
        Chart("AUC by training size", points),
        "scaling_extrapolation",
        ["extrapolation"],
    )


def _select_distances(context: Context) -> pd.DataFrame:
    """Each tagger's row of the largest training size, on the first sample with an optimum."""
    rows = context.tables["optimum_distance"]
    rows = rows[rows["train"] == rows["train"].iloc[0]]
    return rows.sort_values("training_size", kind="stable").drop_duplicates("tagger", keep="last")


def _build_distance_answer(context: Context) -> Answer:
    rows = _select_distances(context)
    tagger = context.select_tagger(rows)
    own = rows[rows["tagger"] == tagger].iloc[0]
    points = [
        create_point(
            context.get_tagger_title(x["tagger"]),
            x["auc_gap"],
            x["auc_gap_err"],
            x["tagger"] == tagger,
        )
        for x in rows.to_dict("records")
    ]
    digits = format_measurement(own["auc_optimal"], own["auc_gap_err"]).partition(" ±")[0]
    return Answer(
        f"On {context.get_sample_title(own['train'])}, the AUC of a single "
        f"{context.get_tagger_title(tagger)} is {format_cell(own.to_dict(), 'auc_gap')} below the "
        "exact optimum.",
        f"On these test jets the likelihood ratio, which no tagger can beat, has an AUC of "
        f"{digits}. The tagger is trained on {own['training_size']:,.0f} jets.",
        Chart("AUC below the optimum", points, 0),
        "optimum_distance",
    )


def _build_sizes_config(context: Context) -> dict[str, Any]:
    """Smaller trainings with the epochs of the full one."""
    study, steps = context.study, context.tables["cut_flow"]
    is_train = (steps["sample"] == study.samples[0]) & (steps["step"] == "train")
    jet_count = int(steps.loc[is_train, "jets"].iloc[0]) // 2 * 2
    epochs = next(iter(study.epochs.values()), Training().epochs)
    sizes = {jet_count // x // 2 * 2: epochs for x in SIZE_DIVISORS if jet_count >= 2 * x}
    config = {} if study.epochs else {"taggers": [*study.taggers, DEFAULT_TAGGER]}
    return config | {"splits": {"train": jet_count}, "training_sizes": sizes}


def build_answer(context: Context) -> Answer:
    if "optimum_distance" in context.tables:
        return _build_distance_answer(context)
    has_limit = "limit_summary" in context.tables
    is_bound = has_limit and optimum.is_bound(context)
    if "scaling_extrapolation" in context.tables:
        answer = _build_extrapolation_answer(context)
        if not is_bound:
            return answer
        details = f"{answer.details} {optimum.describe_bound(context)}"
        return replace(answer, details=details, topics=[*answer.topics, "optimum"])
    if is_bound:
        return optimum.build_answer(context)
    request = "For an extrapolation to more training jets, merge these lines into the config:"
    if not context.study.has_particles:
        request = f"A network is trained for it, so each column_mapping needs particles. {request}"
    answer = optimum.build_answer(context) if has_limit else Answer("The config does not ask this.")
    details = f"{answer.details} {request}".strip()
    return replace(answer, details=details, config=_build_sizes_config(context))


def iterate_checks(context: Context) -> Iterator[Check]:
    if "scaling_extrapolation" in context.tables:
        (test,) = _select_extrapolation(context, "auc")["test"]
        yield Check(
            "extrapolation",
            "Does the scaling law predict the largest training of "
            f"{context.get_tagger_title(test['tagger'])} from the smaller ones?",
            Status.PASSED if test["test_passed"] else Status.FAILED,
            f"It predicts an AUC of {_format_prediction(test, INTERVAL_LABEL)}, and the training "
            f"reaches {_format_like(test['measured_value'], test)}.",
            "Add seeds, or replace the smallest training_sizes by larger ones.",
        )
    if "limit_summary" in context.tables:
        yield from optimum.iterate_checks(context)


def iterate_tables(context: Context) -> Iterator[Table]:
    if (rows := context.tables.get("scaling_extrapolation")) is not None:
        for tagger, group in rows.groupby("tagger", sort=False):
            yield _build_extrapolation_table(context, str(tagger), group)
    if "optimum_distance" in context.tables:
        headings = {"tagger": "tagger", "train": "sample", "training_size": "training jets"}
        headings |= {"auc_gap": "AUC below the optimum", "auc_gap_spread": "spread of seeds"}
        headings |= {"rej50": f"{context.background} rejection at 50%"}
        yield build_table(
            "Distance from the exact optimum",
            "Means over the seeds. The error is that of the paired difference on the test jets.",
            context.apply_titles(context.tables["optimum_distance"], "train"),
            headings | {"rej50_optimal": "the optimum's"},
            "optimum_distance",
        )
    if "limit_summary" in context.tables:
        yield from optimum.iterate_tables(context)


def _build_extrapolation_table(context: Context, tagger: str, rows: pd.DataFrame) -> Table:
    """A quantity that failed its test has no predictions."""
    rows = rows[rows["test_passed"] | rows["row_type"].isin(["measured", "test"])]
    headings = {"training_size": "training jets", "row_type": "type"}
    cells: dict[tuple[float, str], dict[str, Any]] = {}
    for row in rows.to_dict("records"):
        quantity = row["quantity"]
        cell = cells.setdefault(
            (row["training_size"], row["row_type"]), {x: row[x] for x in headings}
        )
        cell |= {quantity: row["value"], f"{quantity}_low": row["low"]}
        cell[f"{quantity}_high"] = row["high"]
    headings |= {"loss": "loss", "auc": "AUC", "rej50": f"{context.background} rejection at 50%"}
    return build_table(
        f"Extrapolation of {context.get_tagger_title(tagger)}",
        "Single networks, with 95% intervals. The test predicts the largest size from the smaller "
        "ones, and a quantity that fails it has no predictions. The asymptote belongs to this "
        "network and its training, and is not the optimum.",
        pd.DataFrame(cells.values()),
        headings,
        f"extrapolation_{tagger}",
    )
