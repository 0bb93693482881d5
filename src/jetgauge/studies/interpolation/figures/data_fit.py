"""Figures of the fit to data: data against simulation, and the scale factors."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec, Variants, select_table
from jetgauge.plotting.style import (
    DASHES,
    NEUTRAL,
    OBSERVABLE_LABELS,
    PALETTE,
    Appearance,
    Style,
    create_key,
    escape_text,
)
from jetgauge.results.performance import filter_rows

if TYPE_CHECKING:
    from jetgauge.studies.interpolation.plan import InterpolationPlan

VARIABLE_LABELS = {"score": "joint model's score"} | {
    name: OBSERVABLE_LABELS[name] for name in ("n_pf", "w_pf", "ptd")
}
DATA_APPEARANCE: Appearance = {"color": "black", "marker": "o", "markersize": 2.5, "linestyle": ""}
METHOD_KEYS = {
    "joint": create_key("joint fit", color=PALETTE[1], marker="o", linestyle=""),
    "matrix": create_key("matrix method", color=PALETTE[0], marker="s", linestyle=""),
    "topics": create_key("jet topics", color=PALETTE[2], marker="^", linestyle=""),
}
TRUTH_KEY = create_key("truth", color="black", marker="x", linestyle="")


def _build_dataset_variants(study: InterpolationPlan) -> Variants:
    assert study.fit
    nominal = {"nominal_sample": study.fit.nominal_sample}
    return {name: {"dataset": name} | nominal for name in study.fit.datasets}


def _build_tagger_variants(study: InterpolationPlan) -> Variants:
    assert study.fit
    return {
        f"{name}/{tagger}": arguments | {"tagger_name": tagger}
        for name, arguments in _build_dataset_variants(study).items()
        for tagger in study.fit.taggers
    }


def _format_region(style: Style, region: str) -> str:
    sample, _, fraction = region.partition("@")
    title = style.titles.get(sample, escape_text(sample))
    return f"{title}, {float(fraction):.0%} {style.signal}" if fraction else title


def _format_verdict(table: pd.DataFrame) -> str:
    """The verdict's first clause, as a sentence."""
    clause = table["verdict"].iloc[0].partition(":")[0]
    return f"{clause[0].upper()}{clause[1:]}."


@FigureSpec(
    name="data_vs_simulation",
    caption="Each region of data against the nominal sample, and against the simulation at the "
    "fitted r. Both have the fitted signal fraction and the data's pT spectrum.",
    inputs=select_table("data_vs_simulation"),
    order=100,
    condition=lambda study: study.fit,
    variants=_build_dataset_variants,
    compares_taggers=True,
)
def plot_data_vs_simulation(
    drawing: Drawing, style: Style, table: pd.DataFrame, dataset: str, nominal_sample: str
) -> pd.DataFrame:
    table = filter_rows(table, dataset=dataset)
    regions = list(table["region"].unique())
    keys = {
        "nominal": create_key(f"before: {style.titles[nominal_sample]}", linestyle=DASHES[1]),
        "fitted": create_key("after: fitted $r$", color=PALETTE[1]),
    }
    size = (7.5, 2.9 * len(regions) + 0.5)
    for parent, region in zip(drawing.add_subfigures(len(regions), 1, size), regions, strict=True):
        options = {"sharex": "col", "height_ratios": [2, 1.2]}
        title = _format_region(style, region)
        grid = drawing.add_subgrid(parent, 2, len(VARIABLE_LABELS), title, **options)
        for (upper, lower), (name, label) in zip(grid.T, VARIABLE_LABELS.items(), strict=True):
            _draw_comparison(upper, lower, filter_rows(table, region=region, variable=name), keys)
            upper.record_texts(xlabel=label, ylabel="probability density")
            lower.set(xlabel=label)
            lower.record_texts(ylabel="ratio to data")
        grid[0, 0].set(ylabel="probability density")
        grid[1, 0].set(ylabel="ratio to data")
    data_title = "data" if dataset == "data" else "pseudo-data"
    drawing.add_legend([create_key(data_title, **DATA_APPEARANCE), *keys.values()])
    drawing.add_footnote(
        f"{_format_verdict(table)} "
        "Bars and bands: statistical errors of the data and of the simulated jets."
    )
    return drawing.build_table()


def _draw_comparison(
    upper: Panel, lower: Panel, rows: pd.DataFrame, keys: dict[str, Appearance]
) -> None:
    edges = np.r_[rows["low"], rows["high"].iloc[-1]]
    centres, data = (edges[1:] + edges[:-1]) / 2, rows["data"].where(rows["data"] > 0)
    for panel, scale in ((upper, 1), (lower, data)):
        for series, key in keys.items():
            band = [(rows[series] + x * rows[f"{series}_err"]) / scale for x in (0, -1, 1)]
            panel.draw_histogram_with_band(key["label"], edges, band, **key)
        values, errors = rows["data"] / scale, rows["data_err"] / scale
        panel.draw_points("data", centres, values, errors, elinewidth=0.7, **DATA_APPEARANCE)
    upper.set(ylim=(0, None), xlim=(edges[0], edges[-1]))
    lower.set(ylim=(0.25, 1.75))


@FigureSpec(
    name="scale_factors",
    caption="A tagger's efficiency on data over that on the nominal sample, by three methods. For "
    "the closure sample, whose labels the methods do not see, the truth is beside them.",
    inputs=select_table("scale_factors"),
    order=101,
    condition=lambda study: study.fit,
    variants=_build_tagger_variants,
    compares_taggers=True,
)
def plot_scale_factors(
    drawing: Drawing,
    style: Style,
    table: pd.DataFrame,
    dataset: str,
    nominal_sample: str,
    tagger_name: str,
) -> pd.DataFrame:
    table = filter_rows(table, dataset=dataset, tagger=tagger_name)
    targets = list(table["target_signal_efficiency"].unique())
    keys = {name: key for name, key in METHOD_KEYS.items() if name in set(table["method"])}
    for row, target in zip(drawing.add_grid(len(targets), 2, height=2.3), targets, strict=True):
        for panel, (label, title) in zip(row, style.classes.items(), strict=True):
            jet_class = "signal" if label else "background"
            rows = filter_rows(table, target_signal_efficiency=target, jet_class=jet_class)
            _draw_scale_factors(panel, rows, keys)
            panel.set(title=f"{title} jets, cut at {target:.0%} {style.signal} efficiency")
    has_truth = bool(table["true_efficiency"].notna().any())
    drawing.add_legend([*keys.values(), *[TRUTH_KEY] * has_truth])
    drawing.add_footnote(
        f"{style.tagger_titles[tagger_name]}, relative to {style.titles[nominal_sample]}. Thick "
        "bars: statistics and training. Thin bars: with the model error.\n"
        f"{_format_verdict(table)}"
    )
    return drawing.build_table()


def _draw_scale_factors(panel: Panel, rows: pd.DataFrame, keys: dict[str, Appearance]) -> None:
    joint = filter_rows(rows, method="joint")
    positions = np.arange(len(joint))
    panel.draw_horizontal_line("nominal", 1, NEUTRAL, linewidth=0.7, linestyle=DASHES[2])
    for index, (method, key) in enumerate(keys.items()):
        cell, x = filter_rows(rows, method=method), positions + 0.14 * (index - 1.5)
        for column, width in (("scale_factor_total_err", 0.6), ("scale_factor_err", 1.8)):
            panel.draw_points(
                key["label"], x, cell["scale_factor"], cell[column], elinewidth=width, **key
            )
    if joint["true_efficiency"].notna().any():
        nominal = joint["nominal_efficiency"].where(joint["scale_factor"].notna())
        truth, error = (joint[f"true_efficiency{suffix}"] / nominal for suffix in ("", "_err"))
        panel.draw_points("truth", positions + 0.21, truth, error, elinewidth=1.8, **TRUTH_KEY)
    labels = [_format_range(*edges) for edges in joint[["pt_low", "pt_high"]].to_numpy()]
    panel.axes.set_xticks(positions, labels, rotation=45 * (len(labels) > 5))
    panel.axes.tick_params(axis="x", which="minor", length=0)
    panel.set(xlabel=r"jet $p_\mathrm{T}$ (GeV)", ylabel="scale factor")


def _format_range(low: float, high: float) -> str:
    if np.isnan(low):
        return "all"
    if high == np.inf:
        return f"> {low:.0f}"
    return f"{low:.0f} to {high:.0f}" if low else f"< {high:.0f}"
