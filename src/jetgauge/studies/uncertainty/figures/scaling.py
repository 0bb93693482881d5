"""What more training jets would give, and how far the taggers are from a known optimum."""

import numpy as np
import pandas as pd

from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import DASHES, NEUTRAL, Appearance, Style, create_key
from jetgauge.results.performance import filter_rows
from jetgauge.studies.uncertainty.scaling_plan import has_extrapolation, list_solvable_samples

QUANTITY_LABELS = {"loss": "cross-entropy", "auc": "AUC", "rej50": "rejection at 50%"}
ASYMPTOTE_FACTOR = 60  # Its position on the axis, relative to the largest size.
TEST_OFFSET = 1.25  # a factor on the size, which separates a test from its measured point


@FigureSpec(
    name="scaling_extrapolation",
    caption="Single networks against the number of training jets, and what 2 and 10 times the "
    "jets would give. The test predicts the largest size from the smaller ones. An asymptote "
    "belongs to that network and its training, and is not the optimum.",
    inputs=select_table("scaling_extrapolation"),
    order=101,
    condition=has_extrapolation,
    compares_taggers=True,
)
def plot_scaling_extrapolation(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    keys = {name: style.get_tagger_appearance(name) for name in table["tagger"].unique()}
    largest = filter_rows(table, row_type="test")["training_size"].iloc[0]
    panels = drawing.add_grid(1, len(QUANTITY_LABELS), width=2.7)[0]
    for panel, (quantity, label) in zip(panels, QUANTITY_LABELS.items(), strict=True):
        rows = filter_rows(table, quantity=quantity)
        # An asymptote's interval may be open, so it does not set the limits.
        bounded = rows.loc[rows["row_type"] != "asymptote", ["value", "low", "high"]].to_numpy()
        bounded = bounded[np.isfinite(bounded)] if np.isfinite(bounded).any() else np.ones(1)
        margin = 0.15 * np.ptp(bounded) or 0.1
        limits = max(bounded.min() - margin, 0), bounded.max() + margin
        for index, (tagger, key) in enumerate(keys.items()):
            position = largest * ASYMPTOTE_FACTOR * 1.6 ** (index / len(keys))
            _draw_extrapolation(panel, filter_rows(rows, tagger=tagger), key, position, limits)
        panel.set(xscale="log", xlabel="training jets", ylabel=label, ylim=limits)
        powers = range(
            int(np.log10(rows["training_size"].min() * 5)), int(np.log10(largest * 20)) + 1
        )
        ticks = {10.0**power: f"$10^{{{power}}}$" for power in powers}
        ticks[largest * ASYMPTOTE_FACTOR] = r"$\infty$"
        panel.axes.set_xticks(list(ticks), list(ticks.values()))
        panel.axes.set_xticks([], minor=True)
    test_key = create_key("test", color=NEUTRAL, marker="o", markerfacecolor="white", linestyle="")
    prediction_key = create_key("prediction", color=NEUTRAL, linestyle=DASHES[1])
    drawing.add_legend(
        [*(key | {"linestyle": ""} for key in keys.values()), test_key, prediction_key]
    )
    failed = table.loc[~table["test_passed"].astype(bool), "tagger"].unique()
    note = "Means over seeds. Bands and bars: 95% intervals, on the same test jets."
    note += " A test is offset to the right."
    if len(failed):
        note += f"\nA test fails for {', '.join(style.tagger_titles[name] for name in failed)}."
    drawing.add_footnote(note)
    return drawing.build_table()


def _draw_extrapolation(
    panel: Panel,
    rows: pd.DataFrame,
    key: Appearance,
    asymptote_x: float,
    limits: tuple[float, float],
) -> None:
    title, colour = key["label"], key["color"]
    measured, marker = filter_rows(rows, row_type="measured"), key | {"linestyle": "none"}
    panel.draw_points(title, measured["training_size"], measured["value"], **marker)
    last = measured.tail(1).assign(low=lambda row: row["value"], high=lambda row: row["value"])
    curve = pd.concat([last, filter_rows(rows, row_type="prediction")])
    sizes, series = curve["training_size"], f"{title}, prediction"
    panel.draw_curve(series, sizes, curve["value"], colour, linestyle=DASHES[1])
    panel.draw_band(series, sizes, curve["low"], curve["high"], colour)
    for row_type, x, face in (
        ("test", TEST_OFFSET * sizes.iloc[0], "white"),
        ("asymptote", asymptote_x, colour),
    ):
        row = filter_rows(rows, row_type=row_type).iloc[0]
        value, low, high = row[["value", "low", "high"]]
        errors = np.array([[value - low], [high - value]]) if np.isfinite(high) else None
        if errors is None:  # An unbounded rejection gets a bar that leaves the panel.
            panel.axes.vlines(x, min(low, limits[1]), limits[1], colour, linewidth=0.8)
        appearance = marker | {"markerfacecolor": face, "elinewidth": 0.8}
        panel.draw_points(f"{title}, {row_type}", x, value, errors, **appearance)


@FigureSpec(
    name="optimum_distance",
    caption="The AUC that each tagger lacks, relative to the exact likelihood ratio on the same "
    "test jets, against the number of training jets.",
    inputs=select_table("optimum_distance"),
    order=275,
    condition=list_solvable_samples,
    compares_taggers=True,
)
def plot_optimum_distance(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    keys = {name: style.get_tagger_appearance(name) for name in table["tagger"].unique()}
    samples = table.groupby("train", sort=False)
    panels = drawing.add_wrapped_panels(len(samples), columns=2, sharey=True)
    for panel, (sample, sample_rows) in zip(panels, samples, strict=True):
        for tagger, rows in sample_rows.groupby("tagger", sort=False):
            seed_variance = (rows["auc_gap_spread"] ** 2 / rows["seeds"]).fillna(0)
            errors, key = np.sqrt(rows["auc_gap_err"] ** 2 + seed_variance), keys[tagger]
            points = rows["training_size"], rows["auc_gap"], errors
            panel.draw_points(key["label"], *points, elinewidth=0.7, **key)
        title = f"{style.titles[str(sample)]}: optimal AUC {sample_rows['auc_optimal'].iloc[0]:.4f}"
        panel.set(title=title, xscale="log", xlabel="training jets", ylabel="optimal AUC − AUC")
        panel.set(yscale="log" if (table["auc_gap"] > 0).all() else "linear")
        sizes = sample_rows["training_size"].unique()
        panel.axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        panel.axes.set_xticks([], minor=True)
    drawing.add_legend(list(keys.values()), columns=3)
    drawing.add_footnote("Single networks. Bars: paired statistical and seed errors.")
    return drawing.build_table()
