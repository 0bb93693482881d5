"""The closure test of a reweighting."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.evaluation.weights import compute_density
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.histograms import compute_observable_edges
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec
from jetgauge.plotting.style import (
    DASHES,
    OBSERVABLE_LABELS,
    Appearance,
    Style,
    create_key,
    format_seed_note,
    get_class_dashes,
)
from jetgauge.results.observables import OBSERVABLES
from jetgauge.results.performance import filter_rows
from jetgauge.results.weights import Weights
from jetgauge.studies.interpolation.figures.variants import has_conditional

R_GRID = np.linspace(0, 1, 21)


@FigureSpec(
    name="reweighting_closure",
    caption="The observables before and after reweighting, the effective sample size, and how "
    "well a fresh classifier still tells source from target (0.5 is the ideal AUC).",
    inputs=lambda study: {
        "weights": study.list_reweighter_files(study.default_links, "weights.h5"),
        "table": study.plan.paths.get_table("closure"),
    },
    order=170,
    is_default=has_conditional,
    variants=lambda study: {link: {"link": link} for link in study.default_links},
)
def plot_reweighting_closure(
    drawing: Drawing, style: Style, weights: Sequence[Weights], table: pd.DataFrame, link: str
) -> pd.DataFrame:
    source, target = InterpolationPath.parse(link).samples
    keys = [
        create_key(style.titles[source], color=style.colours[source], linestyle=DASHES[2]),
        create_key(f"{style.titles[source]}, reweighted", color="black", linestyle=DASHES[1]),
        # The space distinguishes the two series if the titles coincide.
        create_key(f"{style.titles[target]} ", color=style.colours[target]),
    ]
    *subfigures, bottom = drawing.add_subfigures(3, 1, (7, 7.6), height_ratios=[1, 1, 0.85])
    size_panel, classifier_panel = drawing.add_subgrid(bottom, 1, 2).flat
    for subfigure, (label, title) in zip(subfigures, style.classes.items(), strict=True):
        seeds = [w for w in weights if (w.link, w.label) == (link, label)]
        grid = drawing.add_subgrid(subfigure, 2, len(OBSERVABLES), height_ratios=[2, 1.2])
        y_labels = f"{title} density (a.u.)", "over target"
        for column, name in zip(grid.T, OBSERVABLES, strict=True):
            _draw_observable(column, name, seeds, keys)
        for row, y_label in zip(grid, y_labels, strict=True):
            row[0].set(ylabel=y_label)
            for panel in row:
                panel.record_texts(title=f"{title} jets", ylabel=y_label)
        for panel in grid[1, 1:]:
            panel.set(yticklabels=[])
        fractions = [[w.compute_effective_fraction(r) for r in R_GRID] for w in seeds]
        dashes = get_class_dashes(label)
        size_panel.draw_seed_curves(
            title, R_GRID, fractions, "black", linestyle=dashes, label=title
        )
    size_panel.set(xlabel="$r$", ylabel="effective share of the jets", xlim=(0, 1), ylim=(0, 1.05))
    size_panel.add_legend(loc="lower left")
    rows = filter_rows(table, link=link)
    _draw_classifier_aucs(classifier_panel, style, rows)
    drawing.add_legend(keys)
    drawing.add_footnote(
        "Each jet is weighted by a network that did not train on it. Histograms: statistical error."
        f"\n{format_seed_note(rows['seed'], 'Effective share')} AUC: a point a seed."
    )
    return drawing.build_table()


def _draw_observable(
    panels: Sequence[Panel], name: str, seeds: Sequence[Weights], keys: Sequence[Appearance]
) -> None:
    """Densities in the upper panel, and their ratios to the target in the lower one.

    `keys` are those of the source, the reweighted source and the target.
    """
    upper, lower = panels
    edges = compute_observable_edges([seeds[0].source, seeds[0].target], name, 16, tail=0.005)

    def compute_histogram(jets: pd.DataFrame) -> np.ndarray:
        """The (2, bins) density and its error."""
        return np.array(compute_density(jets[name].to_numpy(), jets["weight"].to_numpy(), edges))

    source, target = compute_histogram(seeds[0].source), compute_histogram(seeds[0].target)
    reweighted = np.array(
        [compute_histogram(weights.reweight_source(1)) for weights in seeds]
    ).mean(axis=0)
    denominator = np.where(target[0] > 0, target[0], np.nan)
    for key, (density, error) in zip(keys, (source, reweighted, target), strict=True):
        band = np.array([density, density - error, density + error])
        upper.draw_histogram_with_band(key["label"], edges, band, **key)
        lower.draw_histogram_with_band(key["label"], edges, band / denominator, **key)
    upper.set(xlim=edges[[0, -1]], ylim=(0, None), xticklabels=[], yticklabels=[])
    upper.record_texts(xlabel=OBSERVABLE_LABELS[name])
    lower.set(xlim=edges[[0, -1]], ylim=(0.3, 1.9), xlabel=OBSERVABLE_LABELS[name])
    for panel in panels:
        panel.axes.locator_params(axis="x", nbins=4)


def _draw_classifier_aucs(panel: Panel, style: Style, table: pd.DataFrame) -> None:
    tick_labels: list[str] = []
    for label, title in style.classes.items():
        rows = filter_rows(table, label=label)
        offsets = 0.5 * (np.arange(len(rows)) - (len(rows) - 1) / 2) / len(rows)
        for stage, colour in (("before", "0.55"), ("after", "black")):
            points = len(tick_labels) + offsets, rows[f"auc_{stage}"], rows[f"auc_{stage}_err"]
            panel.draw_points(f"{title}, {stage}", *points, fmt="o", color=colour)
            tick_labels.append(f"{title}\n{stage}")
    panel.draw_horizontal_line("ideal", 0.5, "0.6", linewidth=0.7, zorder=0)
    panel.axes.set_xticks(range(len(tick_labels)), tick_labels)
    panel.axes.tick_params(axis="x", which="minor", length=0)
    panel.set(ylabel="AUC, source against target")
