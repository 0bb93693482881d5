"""A surrogate's closure and fidelity, and the AUC lost by training on another generator."""

import numpy as np
import pandas as pd

from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import (
    NEUTRAL,
    OBSERVABLE_LABELS,
    PALETTE,
    Appearance,
    Style,
    create_key,
)
from jetgauge.results.performance import filter_rows
from jetgauge.studies.limit.figures.notes import add_scope_note
from jetgauge.studies.limit.tables.limit_checks import CLOSURE_MARGIN

REAL_APPEARANCE: Appearance = {"fmt": "o", "markersize": 1.8, "elinewidth": 0.6}


@FigureSpec(
    name="limit_closure",
    caption="A second surrogate is trained on the first one's jets, whose optimum is known. It "
    "should claim that optimum on its own jets, and reach it on the first one's.",
    inputs=select_table("limit_checks"),
    order=240,
)
def plot_limit_closure(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    panel = drawing.add_panel(4.6, 3.3)
    rows = filter_rows(table, check="closure_test", constituents=table["constituents"].max())
    rows = rows.sort_values("training_size")
    true_auc, error = rows[["true_auc", "true_auc_err"]].iloc[0]
    margin, label = CLOSURE_MARGIN * (1 - true_auc), "margin of the test"
    panel.draw_horizontal_band(label, true_auc - margin, true_auc + margin, "0.92", label=label)
    panel.draw_horizontal_band("true optimum", true_auc - error, true_auc + error, "0.75")
    panel.draw_horizontal_line("true optimum", true_auc, "black", label="true optimum")
    for column, key in {
        "auc": create_key("claimed, on its own jets", color=PALETTE[1], marker="o"),
        "reached_auc": create_key("reached, on the true jets", color=PALETTE[0], marker="s"),
    }.items():
        points = rows["training_size"], rows[column], rows[f"{column}_err"]
        panel.draw_points(key["label"], *points, elinewidth=0.7, **key)
    sizes = rows["training_size"].unique()
    panel.set(xscale="log", xlim=(sizes[0] / 1.6, sizes[-1] * 1.6), ylabel="AUC")
    panel.axes.set_xticks(sizes, [f"{size:,.0f}" for size in sizes])
    panel.axes.set_xticks([], minor=True)
    panel.set(xlabel="jets that trained the second surrogate")
    drawing.add_legend(columns=2)
    add_scope_note(drawing, "One training each; errors are statistical.", rows["scope"].iloc[0])
    return drawing.build_table()


@FigureSpec(
    name="limit_fidelity",
    caption="The observables of synthetic jets, against those of real jets as the surrogate "
    "describes them.",
    inputs=select_table("limit_histograms"),
    order=250,
    variants=lambda study: {"": {"is_binned": study.settings.surrogate.model == "tokenised"}},
)
def plot_limit_fidelity(
    drawing: Drawing, style: Style, table: pd.DataFrame, is_binned: bool = True
) -> pd.DataFrame:
    real_title = "real, binned" if is_binned else "real"
    names = table["observable"].unique()
    x_labels = OBSERVABLE_LABELS | {"pt": r"jet $p_\mathrm{T}$ (GeV)"}
    for panel, name in zip(drawing.add_wrapped_panels(len(names)), names, strict=True):
        for label, title in style.classes.items():
            synthetic, real = (
                filter_rows(table, observable=name, label=label, jets=origin)
                for origin in ("synthetic", "binned")
            )
            density, error, colour = synthetic["density"], synthetic["error"], PALETTE[1 - label]
            edges = np.append(synthetic["low"], synthetic["high"].iloc[-1])
            band = density, density - error, density + error
            panel.draw_histogram_with_band(f"{title}, synthetic", edges, band, colour)
            points = edges[:-1] + np.diff(edges) / 2, real["density"], real["error"]
            panel.draw_points(f"{title}, {real_title}", *points, color=colour, **REAL_APPEARANCE)
        panel.set(xlabel=x_labels[name], ylabel="density", ylim=(0, None))
    keys = [create_key(title, color=PALETTE[1 - label]) for label, title in style.classes.items()]
    keys += [create_key("synthetic"), create_key(real_title, marker="o", linestyle="")]
    drawing.add_legend(keys)
    drawing.add_footnote("Training splits. Bands and bars: statistical errors.")
    return drawing.build_table()


@FigureSpec(
    name="limit_shortfall",
    caption="The AUC that a tagger from the wrong generator lacks, on synthetic jets, in two "
    "parts. One is what it would gain from the right generator. The other is what it would still "
    "leave.",
    inputs=select_table("limit_shortfall"),
    order=260,
    condition=lambda study: study.settings.others,
)
def plot_limit_shortfall(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    def get_origin_title(synthetic_sample: str) -> str:
        return style.titles[synthetic_sample.partition("@")[0]]

    groups = table.groupby(["tagger", "train"], sort=False)
    means = groups.mean(numeric_only=True)
    panel, positions = drawing.add_panel(5.6, 1.7 + 0.6 * len(means)), np.arange(len(means))
    models = [
        (style.tagger_titles[tagger], get_origin_title(train)) for tagger, train in means.index
    ]
    for offset, column, label, colour in (
        (-0.27, "from_tagger", "left by the tagger", PALETTE[0]),
        (0, "from_generator", "cost of the wrong generator", PALETTE[1]),
        (0.27, "ideal_from_generator", "its cost to a perfect tagger", "0.7"),
    ):
        errors = np.hypot(means[f"{column}_err"], groups[column].sem().fillna(0))
        series = [f"{tagger}, from {train}, {label}" for tagger, train in models]
        bars = positions + offset, means[column], errors
        panel.draw_horizontal_bars(
            series, *bars, 0.25, colour, label=label, error_kw={"elinewidth": 0.8}
        )
    panel.axes.set_yticks(positions, [f"{tagger},\nfrom {train}" for tagger, train in models])
    panel.axes.tick_params(axis="y", which="both", length=0)
    panel.draw_vertical_line("no loss", 0, NEUTRAL, linewidth=0.6)
    panel.axes.invert_yaxis()
    panel.set(xlabel=f"AUC lost on synthetic {get_origin_title(table['test'].iloc[0])} jets")
    drawing.add_legend(columns=3)
    note = f"Bars: statistical and seed errors. Null test: AUC {table['null_auc'].iloc[0]:.3f}."
    add_scope_note(drawing, note, table["scope"].iloc[0])
    return drawing.build_table()
