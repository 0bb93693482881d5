"""Artists for a summary table's quantities as functions of r or of another scanned parameter."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.config.interpolation_paths import COMBINED
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.style import (
    DASHES,
    NEUTRAL,
    PALETTE,
    QUANTITY_LABELS,
    Appearance,
    Style,
    create_key,
)
from jetgauge.results.performance import filter_rows

METHOD_TITLES = {
    "joint": "joint model",
    "mixed": "mixed samples",
    "conditional": "conditional reweighting",
    "adversarial": "adversarial",
}
METHOD_APPEARANCES: dict[str, Appearance] = {
    "adversarial": {"color": PALETTE[-1], "marker": "D"},
    "joint": {"color": PALETTE[1], "marker": "^"},
    "mixed": {"color": NEUTRAL, "marker": "s", "linestyle": DASHES[1], "markerfacecolor": "w"},
    "conditional": {"color": "0.6", "marker": "o", "linestyle": DASHES[2]},
}
BENCHMARK_APPEARANCE = {"linestyle": DASHES[1], "linewidth": 0.8}
PERFORMANCE = ("auc", "rej50")
R_OFFSET = 0.012  # between neighbouring curves, so that their error bars do not overlap


def list_test_samples(table: pd.DataFrame) -> list[str]:
    return [test for test in table["test"].unique() if test != COMBINED]


def create_method_keys(table: pd.DataFrame) -> dict[str, Appearance]:
    """A legend key for each method that has rows in `table`."""
    return {
        method: create_key(METHOD_TITLES[method], **appearance)
        for method, appearance in METHOD_APPEARANCES.items()
        if (table["method"] == method).any()
    }


def create_test_key(style: Style, test: str) -> Appearance:
    return create_key(f"tested on {style.titles[test]}", **style.get_point_appearance(test))


def draw_scan(
    panel: Panel, rows: pd.DataFrame, quantity: str, x: str = "r", *, label: str, **line: Any
) -> None:
    """The series `label`: means over seeds, with their standard deviation as error bars."""
    rows = rows[np.isfinite(rows[quantity])].sort_values(x)
    spread = rows[f"{quantity}_spread"].fillna(0)
    panel.draw_points(label, rows[x], rows[quantity], spread, capsize=2, elinewidth=0.8, **line)


def draw_scan_grid(
    drawing: Drawing,
    style: Style,
    table: pd.DataFrame,
    scans: Mapping[str, pd.DataFrame],
    quantities: Sequence[str],
) -> None:
    """A row of panels for each title in `scans`, and a column for each of the `quantities`."""
    width, height = 7 / len(quantities), 2.2 if len(scans) > 1 else 2.7
    grid = drawing.add_grid(len(scans), len(quantities), width, height, sharey="col")
    for row, (title, scan) in zip(grid, scans.items(), strict=True):
        for panel, quantity in zip(row, quantities, strict=True):
            _draw_test_scans(panel, style, table, scan, quantity)
            panel.record_texts(title=title)
        for panel in row if len(row) < 3 else row[1:2]:
            panel.set(title=title)
    keys = [create_test_key(style, test) for test in list_test_samples(pd.concat(scans.values()))]
    drawing.add_legend([*keys, create_key("trained on the test sample", **BENCHMARK_APPEARANCE)], 4)


def _draw_test_scans(
    panel: Panel, style: Style, table: pd.DataFrame, scan: pd.DataFrame, quantity: str
) -> None:
    """A curve for each test sample, and the level of the tagger that was trained on that sample."""
    tests = list_test_samples(scan)
    for index, test in enumerate(tests):
        rows = filter_rows(scan, test=test)
        rows = rows.assign(r=rows["r"] + R_OFFSET * (index - (len(tests) - 1) / 2))
        draw_scan(panel, rows, quantity, **create_test_key(style, test))
        series = f"trained and tested on {style.titles[test]}"
        for value in filter_rows(table, train=test, test=test)[quantity]:
            panel.draw_horizontal_line(series, value, style.colours[test], **BENCHMARK_APPEARANCE)
    panel.set(xlabel="$r$", ylabel=style.get_quantity_label(quantity), xlim=(-0.05, 1.05))


def format_error_note(rows: pd.DataFrame, quantities: Iterable[str] = PERFORMANCE) -> str:
    count = rows["seeds"].max()
    seed_note = f"Bars: standard deviation over {count} seeds." if count > 1 else "One seed."
    errors = []
    for name in quantities:
        if name == "rej50":
            error = ((rows["rej50_high"] - rows["rej50_low"]) / 2).median()
        else:
            error = rows[f"{name}_err"].median()
        errors.append(f"{error:.2g} ({QUANTITY_LABELS[name]})")
    return f"{seed_note} Statistical error, largely shared along a curve: {', '.join(errors)}."
