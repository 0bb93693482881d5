"""Numbers as text, rounded to their errors by the Particle Data Group's rule."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sciform import Formatter

type Row = Mapping[Any, Any]
_FORMATTER = Formatter(round_mode="pdg")


def format_number(value: float, digits: int = 3) -> str:
    """For a number without an error. `digits` is the count of significant digits below 1000."""
    if math.isinf(value):
        text = "∞" if value > 0 else "-∞"
    elif isinstance(value, int | np.integer) or abs(value) >= 999.5:
        text = f"{value:,.0f}"
    else:
        text = f"{float(f'{value:.{digits}g}'):g}"
    return text.replace("-", "−")


def _round_to_error(value: float, error: float) -> list[str]:
    """The texts of `value` and `error`."""
    return str(_FORMATTER(float(value), float(error))).replace("-", "−").split(" ± ")


def format_measurement(value: float, error: float) -> str:
    if not (math.isfinite(value) and 0 < error < math.inf):
        return format_number(value)
    return " ± ".join(_round_to_error(value, error))


def format_percent(fraction: float, error: float = math.nan) -> str:
    return f"{format_measurement(100 * fraction, 100 * error)}%"


def format_interval(value: float, low: float, high: float, label: str = "") -> str:
    """All three are rounded to the shorter side. An infinite `value` gives a lower bound."""
    if value == math.inf:
        return f"> {format_number(low, 2)}"
    error = min((x for x in (value - low, high - value) if 0 < x < math.inf), default=0)
    texts = [
        _round_to_error(x, error)[0] if error and math.isfinite(x) else format_number(x)
        for x in (value, low, high)
    ]
    return f"{texts[0]} ({label}{texts[1]} to {texts[2]})"


def format_cell(row: Row, column: str) -> str:
    """The value in `column`, with the row's COLUMN_err, or its COLUMN_low and COLUMN_high."""
    value = row[column]
    if pd.isna(value):
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if pd.notna(error := row.get(f"{column}_err", math.nan)):
        return format_measurement(value, error)
    if pd.notna(low := row.get(f"{column}_low", math.nan)):
        return format_interval(value, low, row[f"{column}_high"])
    if column.endswith(("_err", "_spread", "_floor")) and 0 < value < math.inf:
        return _round_to_error(value, value)[1]
    return format_number(value, 2 if column == "p_value" else 3)


def format_pt_range(low: float, high: float) -> str:
    """NaN edges stand for all jets."""
    if math.isnan(low):
        return "all"
    return f"above {low:g} GeV" if high == math.inf else f"{low:g} to {high:g} GeV"
