"""The figures of the uncertainty budget. A figure of one tagger has a variant for each."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jetgauge.config.uncertainties import SUMMARY_SOURCES
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.fronts import FRONT_KEY, draw_pareto_front
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import (
    DASHES,
    MARKERS,
    PT_LABEL,
    TAGGER_COLOURS,
    Appearance,
    Style,
    create_key,
    escape_text,
)
from jetgauge.results.budgets import rank_taggers
from jetgauge.studies.uncertainty.figures.inputs import build_tagger_variants

if TYPE_CHECKING:
    from jetgauge.studies.plan import Plan

NOISE_KEY = create_key("consistent with noise", marker="o", markerfacecolor="white", linestyle="")
SUMMARY_APPEARANCES: dict[str, Appearance] = {
    "statistics": {"color": "0.55", "linestyle": DASHES[1]},
    "training": {"color": "0.55", "linestyle": DASHES[2]},
    "total": {"color": "black", "linewidth": 1.6},
}


def _has_budget(plan: Plan) -> bool:
    return bool(plan.config.uncertainties)


def _get_quantity_titles(style: Style) -> dict[str, str]:
    return {
        "rejection": f"{style.background} rejection",
        "signal_efficiency": f"{style.signal} efficiency, fixed cut",
        "background_efficiency": f"{style.background} efficiency, fixed cut",
    }


def _create_group_keys(table: pd.DataFrame) -> dict[str, Appearance]:
    names = [name for name in table["uncertainty_source"].unique() if name not in SUMMARY_SOURCES]
    return {
        name: create_key(
            escape_text(name),
            color=TAGGER_COLOURS[index % len(TAGGER_COLOURS)],
            marker=MARKERS[(index + index // len(MARKERS)) % len(MARKERS)],
        )
        for index, name in enumerate(names)
    }


def _mark_empty(panel: Panel) -> None:
    text = "no value:\nsee uncertainty_entries.csv"
    panel.axes.text(0.5, 0.5, text, ha="center", va="center", transform=panel.axes.transAxes)


@FigureSpec(
    name="uncertainty_budget",
    caption="The relative uncertainty by source, in bins of pT, with a row for each working point. "
    "The cut of a bin has the target efficiency on that bin's nominal signal jets.",
    inputs=select_table("uncertainty"),
    order=1,
    condition=_has_budget,
    variants=build_tagger_variants,
    compares_taggers=True,
)
def plot_uncertainty_budget(
    drawing: Drawing, style: Style, table: pd.DataFrame, tagger: str
) -> pd.DataFrame:
    table = table[(table["tagger"] == tagger) & table["pt_low"].notna()]
    titles, groups = _get_quantity_titles(style), _create_group_keys(table)
    keys = groups | {
        name: create_key(name, **appearance)
        for name, appearance in SUMMARY_APPEARANCES.items()
        if (table["uncertainty_source"] == name).any()
    }
    targets = table.groupby("target_signal_efficiency", sort=False)
    grid = drawing.add_grid(len(targets), len(titles), 2.4, 2.5, sharex=True)
    edges = np.unique(table[["pt_low", "pt_high"]])[1:-1]
    # Small offsets keep the groups' error bars apart.
    step = np.nan_to_num(table["mean_pt"].max() - table["mean_pt"].min()) / 15 / len(groups)
    offsets = dict(
        zip(groups, step * (np.arange(len(groups)) - (len(groups) - 1) / 2), strict=True)
    )
    for panels, (target, target_rows) in zip(grid, targets, strict=True):
        for panel, (quantity, title) in zip(panels, titles.items(), strict=True):
            rows = target_rows[target_rows["quantity"] == quantity]
            for name, key in keys.items():
                source = rows[rows["uncertainty_source"] == name]
                _draw_source(panel, source, source["mean_pt"] + offsets.get(name, 0), key)
            for edge in edges:
                panel.axes.axvline(edge, color="0.88", linewidth=0.6, zorder=0)
            if rows["relative_uncertainty"].isna().all():
                _mark_empty(panel)
            panel.set(title=title, xlabel=PT_LABEL, ylim=(0, None))
            panel.record_texts(ylabel=f"relative uncertainty at {target:.0%} (%)")
            panel.axes.set_xlabel(PT_LABEL if panel in grid[-1] else "")
        panels[0].set(ylabel=f"relative uncertainty at {target:.0%} (%)")
    drawing.add_legend([*keys.values(), NOISE_KEY], 5)
    drawing.add_footnote(
        f"{style.tagger_titles[tagger]}. Points lie at the mean of each bin. "
        "Bars: statistical errors. A bin with too few jets has no point."
    )
    return drawing.build_table()


def _draw_source(panel: Panel, rows: pd.DataFrame, pt: pd.Series, key: Appearance) -> None:
    values, errors = (100 * rows[f"relative_uncertainty{suffix}"] for suffix in ("", "_err"))
    if "marker" not in key:  # A short marker shows a bin whose neighbours have no value.
        panel.draw_curve(key["label"], pt, values, marker="_", markersize=7, **key)
        return
    panel.draw_points(key["label"], pt, values, errors, linewidth=0.8, elinewidth=0.6, **key)
    is_noise = rows["is_noise"].eq(True)
    hollow: Appearance = key | {"markerfacecolor": "white", "linestyle": "", "zorder": 3}
    panel.draw_points(f"{key['label']}, noise", pt[is_noise], values[is_noise], **hollow)


@FigureSpec(
    name="uncertainty_entries",
    caption="How each variation shifts the rejection over all pT. An open marker lies within two "
    "standard deviations of zero, so that the entry may be noise alone.",
    inputs=select_table("uncertainty_entries"),
    order=2,
    condition=_has_budget,
    variants=lambda plan: {
        name: arguments | {"sample_titles": plan.config.titles}
        for name, arguments in build_tagger_variants(plan).items()
    },
    compares_taggers=True,
)
def plot_uncertainty_entries(
    drawing: Drawing, style: Style, table: pd.DataFrame, tagger: str, sample_titles: dict[str, str]
) -> pd.DataFrame:
    table = table[(table["tagger"] == tagger) & table["pt_low"].isna()]
    table, keys = table[table["quantity"] == "rejection"], _create_group_keys(table)
    targets = table.groupby("target_signal_efficiency", sort=False)
    height = 1.2 + 0.2 * len(table) / len(targets)
    panels = drawing.add_grid(1, len(targets), 7 / max(len(targets), 1.5), height, sharey=True).flat
    for panel, (target, rows) in zip(panels, targets, strict=True):
        labels = []
        for position, row in enumerate(rows.to_dict("records")):
            titles = (sample_titles[row[name]] for name in ("sample", "reference_sample"))
            labels.append(escape_text(" / ".join(titles)))
            key = keys[row["uncertainty_source"]]
            key = key | {"markerfacecolor": "white" if row["is_noise"] else key["color"]}
            shift, error = 100 * row["relative_shift"], 100 * row["relative_shift_err"]
            panel.draw_points(labels[-1], shift, position, x_error=error, elinewidth=0.8, **key)
            if np.isnan(shift):
                transform = panel.axes.get_yaxis_transform()
                panel.axes.text(0.04, position, "no value", va="center", transform=transform)
        panel.draw_vertical_line("no shift", 0, "0.7", linewidth=0.7, zorder=0)
        panel.set(title=f"at {target:.0%} {style.signal} efficiency", ylim=(len(rows) - 0.4, -0.6))
        panel.set(xlabel=f"shift of the {style.background} rejection (%)")
        panel.axes.set_yticks(range(len(labels)), labels)
        panel.axes.set_yticks([], minor=True)
    drawing.add_legend([*keys.values(), NOISE_KEY], 5)
    drawing.add_footnote(f"{style.tagger_titles[tagger]}. Bars: statistical errors.")
    return drawing.build_table()


@FigureSpec(
    name="rejection_vs_uncertainty",
    caption="Each tagger's rejection over all pT, against its systematic uncertainty. Up and left "
    "is better. No tagger beats one on the Pareto front in both.",
    inputs=select_table("uncertainty"),
    order=3,
    condition=_has_budget,
    is_default=lambda plan: len(plan.config.taggers) > 1,
    compares_taggers=True,
)
def plot_rejection_vs_uncertainty(
    drawing: Drawing, style: Style, table: pd.DataFrame
) -> pd.DataFrame:
    targets, keys = table["target_signal_efficiency"].unique(), {}
    for panel, target in zip(drawing.add_wrapped_panels(len(targets), 2), targets, strict=True):
        ranked = rank_taggers(table, target).dropna(subset="pareto_rank")
        x, x_error = (100 * ranked[f"rejection_systematic{suffix}"] for suffix in ("", "_err"))
        for tagger, row in ranked.iterrows():
            key = style.get_tagger_appearance(str(tagger))
            key.update(linestyle="", markersize=6)
            position, errors = (
                (x[tagger], row["rejection"]),
                (row["rejection_err"], x_error[tagger]),
            )
            panel.draw_points(key["label"], *position, *errors, elinewidth=0.6, **key)
            keys[tagger] = key
        panel.axes.margins(0.12)
        panel.set(title=f"at {target:.0%} {style.signal} efficiency", xlim=(0, None))
        panel.set(xlabel="systematic uncertainty (%)", ylabel=f"{style.background} rejection")
        if ranked.empty:
            _mark_empty(panel)
        else:
            on_front = ranked["pareto_rank"] == 1
            draw_pareto_front(panel, x[on_front], ranked["rejection"][on_front])
    drawing.add_legend([*keys.values(), FRONT_KEY], 4)
    absent = [style.tagger_titles[name] for name in table["tagger"].unique() if name not in keys]
    note = f"\nWithout a complete budget: {', '.join(absent)}." if absent else ""
    drawing.add_footnote(f"Bars: statistical errors, with the error from training.{note}")
    return drawing.build_table()
