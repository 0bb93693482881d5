"""A tagger's dependence on the epoch and on the training size."""

import pandas as pd

from jetgauge.evaluation.convergence import TOLERANCE
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import DASHES, SIGMA, Style, create_key, format_seed_note

CURVE_LABELS = {
    "loss": "cross-entropy",
    "median_log_variance": r"median $\log\,\sigma^2$ of the weights",
    "width_balance": "width balance",
    "sigma_pred": f"mean {SIGMA}",
}
LOSS_SUFFIXES = {"loss": ", training", "validation_loss": ", validation"}  # of the series' names


@FigureSpec(
    name="training_curves",
    caption="The losses of the single-sample models by epoch, and how the posterior widths "
    "settle. Until they have, the predictive width is not an uncertainty.",
    inputs=select_table("training_curves"),
    order=90,
    condition=lambda plan: plan.taggers,
)
def plot_training_curves(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    table = table[table["method"] == "single"]
    quantities = [name for name in CURVE_LABELS if name in table and table[name].notna().any()]
    panels = drawing.add_wrapped_panels(len(quantities), columns=2)
    for panel, quantity in zip(panels, quantities, strict=True):
        suffixes = LOSS_SUFFIXES if quantity == "loss" else {quantity: ""}
        for sample, rows in table.groupby("train", sort=False):
            for (column, suffix), dashes in zip(suffixes.items(), DASHES, strict=False):
                curves = rows.pivot(index="seed", columns="epoch", values=column)
                series, colour = style.titles[sample] + suffix, style.colours[sample]
                panel.draw_seed_curves(series, curves.columns, curves, colour, linestyle=dashes)
        panel.set(xlabel="epoch", ylabel=CURVE_LABELS[quantity])
        panel.axes.locator_params(axis="x", nbins=5, integer=True, steps=None)
        if quantity == "width_balance":
            panel.draw_horizontal_band("converged", 1 - TOLERANCE, 1 + TOLERANCE, "0.85", zorder=0)
            transform = panel.axes.get_yaxis_transform()
            panel.axes.text(0.04, 1, "converged", va="center", transform=transform)
    split_keys = [create_key("training"), create_key("validation", linestyle=DASHES[1])]
    drawing.add_legend(style.create_sample_keys(table["train"].unique()) + split_keys)
    drawing.add_footnote(format_seed_note(table["seed"]))
    return drawing.build_table()


@FigureSpec(
    name="training_size",
    caption="The first sample's tagger against the number of training jets, each with its own "
    "epochs.",
    inputs=select_table("training_size_summary"),
    order=100,
    condition=lambda plan: plan.smaller,
)
def plot_training_size(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    is_bayesian = table["widths_converged"].notna().any()
    quantities = ["auc", "sigma_pred", "sigma_parabola"] if is_bayesian else ["auc"]
    sample, sizes = table["train"].iloc[0], table["training_size"]
    title, appearance = style.titles[sample], style.get_point_appearance(sample)
    for panel, name in zip(drawing.add_wrapped_panels(len(quantities)), quantities, strict=True):
        errors = table["auc_err"] if name == "auc" else table[f"{name}_spread"].fillna(0)
        panel.draw_points(title, sizes, table[name], errors, **appearance)
        panel.set(xscale="log", xlabel="training jets", ylabel=style.get_quantity_label(name))
        panel.axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        panel.axes.set_xticks([], minor=True)
        if name != "auc":
            panel.set(ylim=(0, 1.15 * (table[name] + errors).max()))
    epochs = ", ".join(f"{count:g}" for count in table["epochs"])
    has_spread = is_bayesian and table["seeds"].max() > 1
    spread_note = ", and the spread over seeds in the widths" if has_spread else ""
    note = f"{title}, with {epochs} epochs. Bars: statistical error of the AUC{spread_note}."
    drawing.add_footnote(note, table["widths_converged"] if is_bayesian else ())
    return drawing.build_table()
