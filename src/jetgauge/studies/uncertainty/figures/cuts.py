"""The figures of the cuts that depend on pT and mass. Each has a variant for each tagger."""

import numpy as np
import pandas as pd

from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import DASHES, PALETTE, PT_LABEL, Style, create_key
from jetgauge.studies.uncertainty.figures.inputs import build_tagger_variants

CUT_KEYS = {
    "fixed": create_key("fixed cut", color=PALETTE[0], marker="o"),
    "flat": create_key(r"flat in $p_\mathrm{T}$", color=PALETTE[1], marker="s"),
    "decorrelated": create_key("decorrelated from the mass", color=PALETTE[2], marker="^"),
}
UNCUT_KEY = create_key("no cut", color="black", linestyle=DASHES[1])
FOOTNOTE = "{}. Cuts from validation jets, applied to test jets. Bars: statistical errors."


@FigureSpec(
    name="cut_efficiencies",
    caption="Both efficiencies against pT, for one threshold, for thresholds that keep the signal "
    "efficiency flat, and for thresholds that keep the background's mass spectrum.",
    inputs=select_table("cut_performance"),
    order=4,
    is_default=lambda plan: bool(plan.config.uncertainties),
    variants=build_tagger_variants,
    compares_taggers=True,
)
def plot_cut_efficiencies(
    drawing: Drawing, style: Style, table: pd.DataFrame, tagger: str
) -> pd.DataFrame:
    table = table[(table["tagger"] == tagger) & table["pt_low"].notna()]
    panels = drawing.add_grid(1, 2, height=2.9).flat
    for panel, side, label in zip(panels, ("signal", "background"), (1, 0), strict=True):
        for (target, name), rows in table.groupby(["target_signal_efficiency", "cut"], sort=False):
            key, values = CUT_KEYS[str(name)], (rows[f"{side}_eff{x}"] for x in ("", "_err"))
            series = f"{key['label']}, {target:.0%}"
            panel.draw_points(series, rows["mean_pt"], *values, linewidth=0.8, **key)
        panel.set(
            xlabel=PT_LABEL, ylabel=f"{style.classes[label]} efficiency", ylim=(0, label or None)
        )
    for target in table["target_signal_efficiency"].unique():
        panels[0].draw_horizontal_line("target", target, "0.7", linewidth=0.7, zorder=0)
    drawing.add_legend([CUT_KEYS[name] for name in table["cut"].unique()])
    drawing.add_footnote(FOOTNOTE.format(style.tagger_titles[tagger]))
    return drawing.build_table()


@FigureSpec(
    name="mass_sculpting",
    caption="The mass spectrum of the background jets that pass each cut. The closer it stays to "
    "the spectrum without a cut, the less the cut can fake a resonance.",
    inputs=select_table("mass_spectra"),
    order=5,
    condition=lambda plan: plan.has_mass,
    is_default=lambda plan: bool(plan.config.uncertainties),
    variants=build_tagger_variants,
    compares_taggers=True,
)
def plot_mass_sculpting(
    drawing: Drawing, style: Style, table: pd.DataFrame, tagger: str
) -> pd.DataFrame:
    targets = table[table["tagger"] == tagger].groupby("target_signal_efficiency", sort=False)
    panels = drawing.add_wrapped_panels(len(targets) or 1, 2, sharey=True)
    for panel, (target, target_rows) in zip(panels, targets, strict=False):
        for index, (name, rows) in enumerate(target_rows.groupby("cut", sort=False)):
            edges, key = np.r_[rows["mass_low"], rows["mass_high"].iloc[-1]], CUT_KEYS[str(name)]
            if not index:
                panel.draw_histogram("no cut", edges, rows["uncut_density"], **UNCUT_KEY)
            mass = edges[:-1] + np.diff(edges) * (0.35 + 0.15 * index)
            values = rows["density"], rows["density_err"]
            panel.draw_points(key["label"], mass, *values, linewidth=0.6, **key)
        panel.set(title=f"at {target:.0%} {style.signal} efficiency", xlabel="jet mass (GeV)")
        panel.set(ylabel=f"probability density of {style.background} jets")
    panels[0].set(ylim=(0, None))
    drawing.add_legend([UNCUT_KEY, *CUT_KEYS.values()])
    drawing.add_footnote(FOOTNOTE.format(style.tagger_titles[tagger]))
    return drawing.build_table()
