"""The uncertainty budget and the scale factors as a HEPData submission."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd
import yaml

from jetgauge import __version__
from jetgauge.evaluation.working_points import BOUND_CONFIDENCE_LEVEL
from jetgauge.report.context import Context
from jetgauge.report.questions import budget, data
from jetgauge.report.questions.budget import TARGET
from jetgauge.report.rounding import format_number

MISSING = {"value": "-"}  # HEPData's notation
ERROR_DIGITS = 3  # of the total error, so that its rounded parts still add up to it
SCALE_FACTOR_ERRORS = {"stat": "statistics", "training": "training", "model": "model"}
type Value = dict[str, Any]
type Submission = Iterator[tuple[str, str, dict[str, Any]]]  # each table's name, text and data


def _build_value(value: float, errors: Mapping[str, float]) -> Value:
    """A value whose errors are incomplete is not published."""
    total = math.hypot(*errors.values())
    if not (math.isfinite(value) and math.isfinite(total)):
        return dict(MISSING)
    if not total:  # HEPData rejects errors that are all zero.
        return {"value": float(value)}
    digits = ERROR_DIGITS - 1 - math.floor(math.log10(total))
    parts = [{"symerror": round(float(x), digits), "label": name} for name, x in errors.items()]
    return {"value": round(float(value), digits), "errors": parts}


def _build_budget_value(rows: pd.DataFrame) -> Value:
    value = rows["nominal_value"].iloc[0]
    if rows["is_lower_bound"].iloc[0]:
        return {"value": f"> {format_number(value).replace(',', '')}"}
    relative = rows.set_index("uncertainty_source")["relative_uncertainty"].drop(budget.SUMS)
    return _build_value(value, {str(name): value * x for name, x in relative.items()})


def _build_scale_factor_value(rows: pd.DataFrame) -> Value:
    (row,) = rows.to_dict("records")
    errors = {label: row[f"scale_factor_{x}_err"] for x, label in SCALE_FACTOR_ERRORS.items()}
    return _build_value(row["scale_factor"], errors)


def _build_data(
    context: Context, rows: pd.DataFrame, build_value: Callable[[pd.DataFrame], Value]
) -> dict[str, Any]:
    """A column for each `tagger` and `heading`, and a row for each working point and pT bin."""
    is_binned = rows["pt_low"].notna().all()
    keys = [TARGET, "pt_low", "pt_high"] if is_binned else [TARGET]
    points = rows[keys].drop_duplicates().sort_values(keys).to_numpy().tolist()
    independent: list[dict[str, Any]] = [
        {
            "header": {"name": f"Target {context.signal} efficiency"},
            "values": [{"value": point[0]} for point in points],
        }
    ]
    if is_binned:
        bins = [{"low": low, "high": high} for _, low, high in points]
        independent.insert(0, {"header": {"name": "Jet pT", "units": "GeV"}, "values": bins})
    dependent = []
    for (tagger, heading), column in rows.groupby(["tagger", "heading"], sort=False):
        values = {key: build_value(cell) for key, cell in column.groupby(keys)}
        dependent.append(
            {
                "header": {"name": heading},
                "qualifiers": [{"name": "Tagger", "value": context.get_tagger_title(str(tagger))}],
                "values": [values[tuple(point)] for point in points],
            }
        )
    return {"independent_variables": independent, "dependent_variables": dependent}


def _split_by_binning(
    context: Context,
    name: str,
    description: str,
    rows: pd.DataFrame,
    build_value: Callable[[pd.DataFrame], Value],
) -> Submission:
    for is_binned, part in rows.groupby(rows["pt_low"].notna()):
        yield (
            name + " in pT bins" * bool(is_binned),
            description,
            _build_data(context, part, build_value),
        )


def _iterate_tables(context: Context) -> Submission:
    if (rows := context.tables.get("uncertainty")) is not None:
        yield from _split_by_binning(
            context,
            "Uncertainty budget",
            f"Performance on {context.get_sample_title(context.study.nominal_sample)}. The "
            "uncertainties add in quadrature. For a rejection the cut is found anew in each "
            "variation, and for an efficiency the nominal cut is kept. Lower bounds are at "
            f"{BOUND_CONFIDENCE_LEVEL:.0%} confidence.{budget.describe_notes(context, rows)}",
            rows.assign(heading=rows["quantity"].map(budget.get_quantity_titles(context))),
            _build_budget_value,
        )
    if (rows := context.tables.get("scale_factors")) is not None:
        nominal = context.get_sample_title(str(context.study.fit_nominal_sample))
        rows = rows[rows["method"] == "joint"]
        headings = {x: f"{title} scale factor" for x, title in context.study.class_titles.items()}
        for dataset, fit in data.select_fits(context).items():
            part = rows[rows["dataset"] == dataset]
            yield from _split_by_binning(
                context,
                "Scale factors" if dataset == "data" else "Closure scale factors",
                f"{data.describe_verdict(context, fit)} The efficiency on "
                f"{data.describe_dataset(context, fit)} over that on {nominal}. The uncertainties "
                "add in quadrature.",
                part.assign(heading=part["jet_class"].map(headings)),
                _build_scale_factor_value,
            )


def build_submission(context: Context) -> bytes | None:
    """The ZIP archive to upload, or None if the study has no budget and no scale factors."""
    entries, files = [], {}
    for name, description, content in _iterate_tables(context):
        file_name = f"{name.lower().replace(' ', '_')}.yaml"
        files[file_name] = [content]
        keywords = [{"name": "phrases", "values": ["Jet Tagging"]}]
        entries.append(
            {"name": name, "description": description, "keywords": keywords, "data_file": file_name}
        )
    if not entries:
        return None
    comment = {"comment": f"The study {context.study.name}, made with jetgauge {__version__}."}
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for file_name, documents in {"submission.yaml": [comment, *entries], **files}.items():
            entry = zipfile.ZipInfo(file_name)  # Its fixed date makes the archive reproducible.
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, yaml.safe_dump_all(documents, sort_keys=False))
    return output.getvalue()
