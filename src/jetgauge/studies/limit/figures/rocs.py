"""The taggers' ROC curves and the optimal one: Figs. 1 to 3 of the limit paper."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import DASHES, Appearance, Style, create_key, sample_viridis
from jetgauge.results.performance import filter_rows
from jetgauge.studies.limit.figures.notes import add_scope_note
from jetgauge.studies.limit.tables.limit_checks import REAL_JETS_SCOPE, SYNTHETIC_ONLY_SCOPE

OPTIMUM_KEY = create_key("optimal", color="black", linewidth=1.8)
NULL_APPEARANCE = {"color": "0.6", "linewidth": 0.9}


@FigureSpec(
    name="limit_roc",
    caption="Each tagger's ROC curve on synthetic jets, below the likelihood ratio that none can "
    "beat. The null tests show the same ratio between two surrogates of one class. Whatever they "
    "separate, the surrogates invented.",
    inputs=select_table("limit_rocs"),
    order=210,
)
def plot_limit_roc(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    groups = filter_rows(table, study="taggers").groupby("tagger", sort=False)
    curves = [(rows, style.get_tagger_appearance(str(tagger))) for tagger, rows in groups]
    curves.sort(key=lambda curve: -curve[0]["rej50"].iloc[0])
    _draw_with_optimum(drawing, style, table, "tagger (rejection at 50%)", curves)
    return drawing.build_table()


@FigureSpec(
    name="limit_training_size",
    caption="One tagger's ROC curve for each number of synthetic training jets, beside the "
    "optimum.",
    inputs=select_table("limit_rocs"),
    order=220,
)
def plot_limit_training_size(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    tagger = filter_rows(table, study="taggers")["tagger"].iloc[0]
    tagger_rows = filter_rows(table[table["study"] != "constituents"], tagger=tagger)
    groups = tagger_rows.groupby("training_size")
    curves = [
        (rows, create_key(f"{int(size) // 2:,}", color=colour))
        for (size, rows), colour in zip(groups, _list_scan_colours(len(groups)), strict=True)
    ]
    title = f"{style.tagger_titles[tagger]}:\ntraining jets a class (rejection at 50%)"
    _draw_with_optimum(drawing, style, table, title, curves[::-1])
    return drawing.build_table()


@FigureSpec(
    name="limit_constituents",
    caption="The optimum (solid) and one tagger (dashed) when only the hardest constituents are "
    "known.",
    inputs=select_table("limit_rocs"),
    order=230,
)
def plot_limit_constituents(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    panel = drawing.add_panel(7, 3.6)
    tagger = filter_rows(table, study="taggers")["tagger"].iloc[0]
    title = style.tagger_titles[tagger]
    groups = list(table[table["study"] != "training_size"].groupby("constituents"))[::-1]
    unverified_counts = []
    for (count, rows), colour in zip(groups, _list_scan_colours(len(groups))[::-1], strict=True):
        optimum, trained = filter_rows(rows, study="optimum"), filter_rows(rows, tagger=tagger)
        rejections = f"{_format_rejection(optimum)} / {_format_rejection(trained)}"
        label = f"{count}:  {rejections} / {optimum['null_auc'].iloc[0]:.3f}"
        _draw_roc(panel, f"optimal, $N_c$ = {count}", optimum, label=label, color=colour)
        _draw_roc(panel, f"{title}, $N_c$ = {count}", trained, color=colour, linestyle=DASHES[1])
        if SYNTHETIC_ONLY_SCOPE in optimum["scope"].iloc[0]:
            unverified_counts.append(str(count))
    keys = [create_key("optimal"), create_key(title, linestyle=DASHES[1])]
    legend_title = "$N_c$: optimal / tagger (rejection\nat 50%) / null test (AUC)"
    _format_panel(panel, style, legend_title, keys)
    scope = f"Null and closure tests pass: {REAL_JETS_SCOPE}."
    if unverified_counts:
        counts = ", ".join(unverified_counts[::-1])
        scope = (
            f"For $N_c$ = {counts} not all of the surrogate's tests pass: {SYNTHETIC_ONLY_SCOPE}."
        )
    add_scope_note(drawing, _format_seed_note(table), scope)
    return drawing.build_table()


def _draw_with_optimum(
    drawing: Drawing,
    style: Style,
    table: pd.DataFrame,
    legend_title: str,
    curves: Iterable[tuple[pd.DataFrame, Appearance]],
) -> None:
    """The optimum, each (rows, legend key) in `curves`, and the null tests."""
    panel = drawing.add_panel(6.6, 3.6)
    full_jet_rows = table[table["constituents"] == table["constituents"].max()]
    optimum = filter_rows(full_jet_rows, study="optimum")
    for rows, key in [(optimum, OPTIMUM_KEY), *curves]:
        series = f"{key['label']} ({_format_rejection(rows)})"
        _draw_roc(panel, series, rows, **key | {"label": series, "marker": ""})
    for label, title in style.classes.items():
        rows = filter_rows(full_jet_rows, study="null_test", tagger=f"label{label}")
        series = f"null test, {title} jets (AUC {rows['auc'].iloc[0]:.3f})"
        _draw_roc(panel, series, rows, label=series, linestyle=DASHES[2 - label], **NULL_APPEARANCE)
    _format_panel(panel, style, legend_title)
    add_scope_note(drawing, _format_seed_note(table), optimum["scope"].iloc[0])


def _draw_roc(panel: Panel, series: str, rows: pd.DataFrame, **line: Any) -> None:
    panel.draw_curve(series, rows["efficiency"], rows["rejection"], **line)
    panel.draw_band(series, rows["efficiency"], rows["low"], rows["high"], line["color"])


def _format_panel(
    panel: Panel, style: Style, legend_title: str, keys: Iterable[Appearance] = ()
) -> None:
    panel.set(yscale="log", xlim=(0, 1), xlabel=f"{style.signal} efficiency")
    panel.set(ylim=(1, None), ylabel=f"{style.background} rejection")
    position = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    panel.add_legend(keys, title=legend_title, labelspacing=0.45, **position)


def _format_rejection(rows: pd.DataFrame) -> str:
    """The rejection at 50% with its spread over seeds, or for one seed its statistical error."""
    row = rows.iloc[0]
    value, low, high = row[["rej50", "rej50_low", "rej50_high"]]
    digits = 0 if low >= 100 else 1
    if np.isinf(value):
        return f"$> {low:.{digits}f}$"
    if row["seeds"] > 1:
        return rf"${value:.{digits}f} \pm {row['rej50_spread']:.{digits}f}$"
    upper_error = f"{high - value:.{digits}f}" if np.isfinite(high) else r"\infty"
    return f"${value:.{digits}f}^{{+{upper_error}}}_{{-{value - low:.{digits}f}}}$"


def _format_seed_note(table: pd.DataFrame) -> str:
    count = int(table["seeds"].max())
    if count == 1:
        return "Synthetic jets. One training each; errors are statistical."
    return f"Synthetic jets. Bands: range of {count} trainings; ±: spread; asymmetric: statistical."


def _list_scan_colours(count: int) -> list[str]:
    return sample_viridis(0.85, 0.1, count)
