"""Calibration curves: Fig. 13 of the resilience paper."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import DASHES, MU, Style, format_seed_note
from jetgauge.results.performance import filter_rows
from jetgauge.studies.interpolation.figures.variants import (
    build_tested_variants,
    select_displayed_r,
)

MIN_JETS = 10  # in a bin that is drawn
IDEAL_APPEARANCE = {"color": "0.6", "linewidth": 0.7, "zorder": 0}


@FigureSpec(
    name="calibration",
    caption="The share of signal among the jets of each score; a calibrated tagger lies on the "
    "diagonal. Left: trained and tested on one sample. Right: along the interpolation.",
    inputs=select_table("calibration"),
    order=150,
    variants=build_tested_variants,
)
def plot_calibration(
    drawing: Drawing, style: Style, table: pd.DataFrame, pair: str, test: str
) -> pd.DataFrame:
    grid = drawing.add_grid(2, 2, height=2.1, sharex=True, sharey="row", height_ratios=[2, 1.2])
    left, right = grid.T
    scans = filter_rows(table, train=pair, test=test)
    # The paper's method, if the config has it.
    method = next(x for x in ("conditional", "joint", "mixed") if x in set(scans["method"]))
    scan = filter_rows(scans, method=method)
    for r in select_displayed_r(scan["r"].unique()):
        appearance = style.get_interpolated_appearance(pair, r)
        _draw_reliability(right, f"{method}, $r = {r:g}$", filter_rows(scan, r=r), **appearance)
    for sample in InterpolationPath.parse(pair).samples:
        title, single = style.titles[sample], filter_rows(table, method="single", train=sample)
        appearance = style.get_point_appearance(sample)
        _draw_reliability(left, title, filter_rows(single, test=sample), **appearance)
        appearance = {"color": style.colours[sample], "linestyle": DASHES[1], "linewidth": 0.9}
        rows = filter_rows(single, test=test)
        _draw_reliability(right, f"trained on {title}", rows, show_errors=False, **appearance)
    titles = (
        "trained and tested on one sample",
        f"{style.format_path(pair)}, tested on {style.titles[test]}",
    )
    y_labels = f"{style.signal} fraction", f"fraction − {MU}"
    for (upper, lower), title in zip(grid.T, titles, strict=True):
        upper.draw_diagonal("calibrated", **IDEAL_APPEARANCE)
        lower.draw_horizontal_line("calibrated", 0, **IDEAL_APPEARANCE)
        upper.set(title=title, xlim=(0, 1), ylim=(0, 1))
        upper.add_legend(loc="upper left")
        lower.set(xlabel=MU)
        upper.record_texts(xlabel=MU, ylabel=y_labels[0])
        lower.record_texts(title=title, ylabel=y_labels[1])
    for panel, y_label in zip(left, y_labels, strict=True):
        panel.set(ylabel=y_label)
    note = f"Bins of at least {MIN_JETS} jets. Bars: 68% binomial intervals."
    drawing.add_footnote(f"{note} {format_seed_note(table['seed'])}")
    return drawing.build_table()


def _draw_reliability(
    panels: Sequence[Panel], label: str, rows: pd.DataFrame, show_errors: bool = True, **line: Any
) -> None:
    """The curve in the upper panel, and its residual from the diagonal in the lower one."""
    rows = rows[rows["jets"] >= MIN_JETS]
    bins = rows.assign(residual=rows["fraction"] - rows["mu"]).groupby("bin")
    mean = bins.mean(numeric_only=True)
    distances = [mean["fraction"] - mean["fraction_low"], mean["fraction_high"] - mean["fraction"]]
    errors = np.clip(distances, 0, None) if show_errors else None
    for panel, name in zip(panels, ("fraction", "residual"), strict=True):
        panel.draw_points(
            label, mean["mu"], mean[name], errors, label=label, elinewidth=0.7, **line
        )
    if show_errors:
        low, high = bins["residual"].min(), bins["residual"].max()
        panels[1].draw_band(label, mean["mu"], low, high, line["color"], alpha=0.15)
