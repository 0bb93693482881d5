"""Figures that compare the taggers. With only one tagger, they are outside the default run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.fronts import FRONT_KEY, draw_pareto_front
from jetgauge.plotting.rocs import compute_rocs, draw_rocs, format_roc_panels
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import NEUTRAL, Style, create_key, format_seed_note
from jetgauge.results.derived_scores import MULTIPLICITY
from jetgauge.results.scores import Scores, filter_scores, list_distinct

MULTIPLICITY_KEY = create_key("multiplicity alone", color=NEUTRAL, marker="X")


@FigureSpec(
    name="performance_vs_resilience",
    caption="Each tagger's AUC on the sample that trained it, against its change on another "
    "sample. Up and left is better. No tagger beats one on the Pareto front in both.",
    inputs=select_table("leaderboard"),
    order=270,
    condition=lambda plan: len(plan.samples) > 1,
    is_default=lambda plan: len(plan.config.taggers) > 1,
    compares_taggers=True,
)
def plot_performance_vs_resilience(
    drawing: Drawing, style: Style, table: pd.DataFrame
) -> pd.DataFrame:
    panel = drawing.add_panel(6.4, 3.5)
    table = table.dropna(subset="auc_loss").assign(x=lambda rows: 100 * rows["auc_loss"].abs())
    for name in ("auc", "auc_loss"):
        table[f"{name}_spread"] = table[f"{name}_training_err"].fillna(table[f"{name}_spread"])
    keys = []
    for row in table.itertuples():
        is_baseline = row.tagger == MULTIPLICITY
        key = MULTIPLICITY_KEY if is_baseline else style.get_tagger_appearance(row.tagger)
        keys.append(key := key | {"linestyle": "none", "markersize": 6})
        spreads = np.nan_to_num([row.auc_spread, 100 * row.auc_loss_spread])
        panel.draw_points(key["label"], row.x, row.auc, *spreads, elinewidth=0.6, **key)
    panel.axes.margins(0.12)
    front = table[table["pareto"].eq(True)]
    if len(front):
        draw_pareto_front(panel, front["x"], front["auc"])
    train, others = style.titles[table["train"].iloc[0]], table["auc_loss_on"].unique()
    other = style.titles[others[0]] if len(others) == 1 else "the sample where it changes most"
    panel.set(xlabel=f"change in AUC on {other} (%)", ylabel=f"AUC, trained and tested on {train}")
    drawing.add_side_legend([*keys, FRONT_KEY])
    bars = ["an ensemble's error from training"] if table["members"].notna().any() else []
    if (seed_count := table["seeds"].max()) > 1:
        bars.append(f"the spread over {seed_count:.0f} seeds")
    bar_note = f"Bars: {', or '.join(bars)}.\n" if bars else ""
    errors = table["auc_err"].median(), 100 * table["auc_loss_err"].median()
    note = "Statistical errors, largely shared by the taggers: {:.2g} (AUC), {:.2g}% (change)."
    drawing.add_footnote(bar_note + note.format(*errors))
    return drawing.build_table()


@FigureSpec(
    name="tagger_roc",
    caption="The ROC curves of all taggers, trained on one sample, with a panel for each test "
    "sample.",
    inputs=lambda plan: {"scores": plan.list_leaderboard_scores()},
    order=280,
    is_default=lambda plan: len(plan.config.taggers) > 1,
    compares_taggers=True,
)
def plot_tagger_roc(drawing: Drawing, style: Style, scores: Sequence[Scores]) -> pd.DataFrame:
    tests, taggers = list_distinct(scores, "test"), list_distinct(scores, "tagger")
    keys = {tagger: style.get_tagger_appearance(tagger) | {"marker": ""} for tagger in taggers}
    panels = drawing.add_wrapped_panels(len(tests), sharey=True)
    drawing.figure.set_figheight(drawing.figure.get_figheight() + 0.2 * (1 + len(keys) // 4))
    for panel, test in zip(panels, tests, strict=True):
        panel.set(title=f"tested on {style.titles[test]}")
        for tagger, key in keys.items():
            if seeds := filter_scores(scores, tagger=tagger, test=test):
                draw_rocs(panel, compute_rocs(seeds), linewidth=0.9, **key)
    format_roc_panels(panels, style)
    drawing.add_legend(list(keys.values()), min(4, 1 + len(tests)))
    seed_note = format_seed_note(s.seed for s in scores) if any(s.seed for s in scores) else ""
    sample = style.titles[scores[0].train]
    drawing.add_footnote(f"Taggers that are trained here are trained on {sample}. {seed_note}")
    return drawing.build_table()


@FigureSpec(
    name="tagger_curves",
    caption="The training and validation loss of each tagger and point of a sweep, by epoch.",
    inputs=select_table("tagger_curves"),
    order=285,
    condition=lambda plan: plan.taggers,
    is_default=lambda plan: bool(plan.config.sweep_points),
    compares_taggers=True,
)
def plot_tagger_curves(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    keys = {x: style.get_tagger_appearance(x) | {"marker": ""} for x in table["tagger"].unique()}
    panels = drawing.add_wrapped_panels(2, sharey=True)
    drawing.figure.set_figheight(drawing.figure.get_figheight() + 0.15 * (len(keys) // 2))
    columns = {"loss": "training jets", "validation_loss": "validation jets"}
    for panel, (column, title) in zip(panels, columns.items(), strict=True):
        for tagger, key in keys.items():
            rows = table[table["tagger"] == tagger]
            curves = rows.pivot(index="network", columns="epoch", values=column)
            panel.draw_seed_curves(key["label"], curves.columns, curves, **key)
        panel.set(title=title, xlabel="epoch", ylabel="cross-entropy")
        panel.axes.locator_params(axis="x", nbins=5, integer=True, steps=None)
        panel.axes.label_outer()
    drawing.add_legend(list(keys.values()), 3)
    band_note = " Bands: range over members or seeds." * bool(table["network"].max())
    drawing.add_footnote(f"Trained on {style.titles[table['train'].iloc[0]]}.{band_note}")
    return drawing.build_table()
