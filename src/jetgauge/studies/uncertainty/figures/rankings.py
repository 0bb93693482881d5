"""What differs between the samples, and what a tagger has learnt."""

from itertools import product

import numpy as np
import pandas as pd

from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import Style, create_key, escape_text, get_observable_label

RANKING_LABELS = {
    "separation": r"separation $\langle S^2 \rangle$",
    "score_correlation": "correlation with the score",
    "removed_fraction": "fraction of the shift removed",
}
FEATURE_LABELS = {
    "jet_pt": r"jet $p_\mathrm{T}$",
    "jet_rapidity": "jet rapidity",
    "pt_fraction": r"$p_\mathrm{T}$ fraction",
    "delta_r": r"$\Delta R$ to the axis",
    "azimuth": "azimuth about the axis",
    "particle_type": "particle type",
    "charge_sign": "sign of the charge",
}
ROW_HEIGHT = 0.2  # inches


def _label_rows(panel: Panel, labels: list[str]) -> None:
    panel.axes.set_yticks(range(len(labels)), labels)
    panel.axes.set_yticks([], minor=True)
    panel.set(ylim=(len(labels) - 0.4, -0.6))
    panel.axes.set_axisbelow(True)
    panel.axes.grid(axis="y", color="0.92", linestyle="-", linewidth=0.5)
    panel.draw_vertical_line("zero", 0, "0.7", linewidth=0.6, zorder=0)


@FigureSpec(
    name="observable_ranking",
    caption="For each class, the observables by how well they separate another sample from the "
    "nominal one; their rank correlation with the score; and the fraction of the efficiency's "
    "shift between the samples that reweighting in each one removes.",
    inputs=select_table("observable_ranking"),
    order=35,
    condition=lambda plan: plan.list_ranking_scores() and plan.taggers,
    is_default=lambda plan: plan.ranks_observables,
)
def plot_observable_ranking(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    samples, nominal = list(table["sample"].unique()), table["nominal_sample"].iloc[0]
    height = 0.8 + ROW_HEIGHT * table["observable"].nunique()
    grid = drawing.add_grid(2, 3, 2.4, height, sharey="row")
    for panels, side in zip(grid, ("signal", "background"), strict=True):
        rows, title = table[table["class"] == side], f"{getattr(style, side)} jets"
        names = rows.groupby("observable")["separation"].mean().sort_values(ascending=False).index
        for (panel, column), (index, sample) in product(
            zip(panels, RANKING_LABELS, strict=True), enumerate(samples)
        ):
            is_nominal = column == "score_correlation"  # It is measured in the nominal sample.
            if is_nominal and index:
                continue
            points = rows[rows["sample"] == sample].set_index("observable").loc[names]
            offset = 0 if is_nominal else 0.5 * (index - (len(samples) - 1) / 2) / len(samples)
            shown_sample = nominal if is_nominal else sample
            panel.draw_points(
                [f"{style.titles[shown_sample]}, {name}" for name in names],
                points[column],
                np.arange(len(names)) + offset,
                x_error=points[f"{column}_err"],
                linestyle="none",
                elinewidth=0.8,
                **style.get_point_appearance(shown_sample),
            )
            panel.set(xlabel=RANKING_LABELS[column], title=title)
        for panel in panels:
            _label_rows(
                panel, [get_observable_label(name).removesuffix(" (GeV)") for name in names]
            )
        panels[1].set(xlim=(-1, 1))
        if rows["removed_fraction"].isna().all():
            axes = panels[2].axes
            axes.text(0.5, 0.5, "no significant shift", ha="center", transform=axes.transAxes)
            axes.set(xlim=(-0.1, 1.1))
        else:
            panels[2].draw_vertical_line("all of the shift", 1, "0.7", linewidth=0.6, zorder=0)
    drawing.add_legend(
        [
            create_key(style.titles[name], linestyle="none", **style.get_point_appearance(name))
            for name in (nominal, *samples)
        ]
    )
    efficiency = table["target_signal_efficiency"].iloc[0]
    drawing.add_footnote(
        f"Each sample against {style.titles[nominal]}, at its cut for {efficiency:.0%} "
        f"{style.signal} efficiency.\nBars: statistical error. A shift below 3σ has no fraction."
    )
    return drawing.build_table()


@FigureSpec(
    name="feature_importance",
    caption="The AUC that each tagger loses when one of its inputs is shuffled between the test "
    "jets. The multiplicity cannot be shuffled, so a tagger always keeps it.",
    inputs=select_table("feature_importance"),
    order=75,
    condition=lambda plan: plan.taggers,
    is_default=lambda plan: False,
    compares_taggers=True,
)
def plot_feature_importance(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    names = table.groupby("feature")["auc_loss"].mean().sort_values(ascending=False).index
    taggers, keys = table["tagger"].unique(), []
    panel = drawing.add_panel(5, 1 + ROW_HEIGHT * len(names) * max(1, len(taggers) / 3))
    for index, tagger in enumerate(taggers):
        rows = table[table["tagger"] == tagger]
        y = names.get_indexer(rows["feature"]) + 0.7 * (index - (len(taggers) - 1) / 2) / len(
            taggers
        )
        errors = np.hypot(rows["auc_loss_err"], rows["auc_loss_training_err"].fillna(0))
        keys.append(key := style.get_tagger_appearance(tagger) | {"linestyle": "none"})
        series = [f"{key['label']}, {name}" for name in rows["feature"]]
        panel.draw_points(series, rows["auc_loss"], y, x_error=errors, elinewidth=0.8, **key)
    _label_rows(panel, [FEATURE_LABELS.get(name) or escape_text(name) for name in names])
    panel.set(xlabel="AUC lost by shuffling")
    drawing.add_legend(keys, 3)
    has_replicas = bool(table["auc_loss_training_err"].notna().any())
    drawing.add_footnote(
        f"Trained and tested on {style.titles[table['train'].iloc[0]]}. Bars: statistical error"
        + ", and an ensemble's from training" * has_replicas
        + "."
    )
    return drawing.build_table()
