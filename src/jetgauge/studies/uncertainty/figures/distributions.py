"""Distributions of the high-level observables: Figs. 2, 3 and 7 of the resilience paper."""

from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.weights import compute_density
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.histograms import compute_observable_edges, draw_seed_histograms
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec
from jetgauge.plotting.style import (
    DASHES,
    MU,
    OBSERVABLE_LABELS,
    Style,
    create_key,
    format_seed_note,
    get_class_dashes,
    get_observable_label,
)
from jetgauge.results.observables import OBSERVABLES, get_metric_arrays
from jetgauge.results.scores import Scores, filter_scores, list_distinct
from jetgauge.studies.uncertainty.figures.inputs import select_first_two_scores, select_observables

SCORE_SLICES = (0, 0.1, 0.3, 0.6, 1)
CONTOUR_DASHES = {0.9: DASHES[1], 0.5: DASHES[0]}  # by the enclosed fraction of the jets


@FigureSpec(
    name="observables",
    caption="The observables of each class in each sample. Where the samples differ here, a tagger "
    "can learn a simulation in place of a class.",
    inputs=select_observables,
    order=20,
    condition=lambda plan: plan.has_particles,
    variants=lambda plan: {"": {"names": plan.config.observables}},
)
def plot_observables(
    drawing: Drawing,
    style: Style,
    observables: Mapping[str, pd.DataFrame],
    names: Sequence[str] = OBSERVABLES,
) -> pd.DataFrame:
    """Fig. 2."""
    options: dict[str, Any] = {"columns": 2, "height": 2.4} if len(names) <= 4 else {}
    for panel, name in zip(drawing.add_wrapped_panels(len(names), **options), names, strict=True):
        edges = compute_observable_edges(observables.values(), name)
        for (sample, jets), label in product(observables.items(), style.classes):
            _, values, weight = get_metric_arrays(jets[jets["label"] == label], name)
            density, error = compute_density(values, weight, edges)
            panel.draw_histogram_with_band(
                f"{style.titles[sample]}, {style.classes[label]}",
                edges,
                (density, density - error, density + error),
                style.colours[sample],
                linestyle=get_class_dashes(label),
            )
        panel.set(xlabel=get_observable_label(name), xlim=(edges[0], edges[-1]))
        panel.set(ylabel="probability density", ylim=(0, None))
    drawing.add_legend(style.create_sample_keys(observables) + style.create_class_keys())
    drawing.add_footnote("Bands: statistical error.")
    return drawing.build_table()


@FigureSpec(
    name="observable_correlations",
    caption="Each pair of observables, for signal on the left and background on the right. The "
    "contours enclose half and nine tenths of the jets.",
    inputs=select_observables,
    order=30,
    condition=lambda plan: plan.has_particles,
)
def plot_observable_correlations(
    drawing: Drawing, style: Style, observables: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """Fig. 3."""
    edges = {name: compute_observable_edges(observables.values(), name, 40) for name in OBSERVABLES}
    subfigures = drawing.add_subfigures(1, 2, (7.2, 4.2))
    for subfigure, (label, title) in zip(subfigures, style.classes.items(), strict=True):
        grid = drawing.add_subgrid(subfigure, 3, 3, f"{title} jets", sharex="col", sharey="row")
        for (column, x), (row, y) in combinations(enumerate(OBSERVABLES), 2):
            panel, pair_edges = grid[row - 1, column], {x: edges[x], y: edges[y]}
            for sample, jets in observables.items():
                class_jets, colour = jets[jets["label"] == label], style.colours[sample]
                _draw_contours(panel, style.titles[sample], class_jets, pair_edges, colour)
            panel.set(xlabel=OBSERVABLE_LABELS[x], ylabel=OBSERVABLE_LABELS[y])
            panel.axes.tick_params(labelsize=7)
            panel.axes.locator_params(nbins=3)
            panel.axes.label_outer()
        drawing.remove_panels(grid[np.triu_indices(3, 1)])
    level_keys = [
        create_key(f"{fraction:.0%} of the jets", linestyle=dashes)
        for fraction, dashes in CONTOUR_DASHES.items()
    ]
    drawing.add_legend(style.create_sample_keys(observables) + level_keys)
    return drawing.build_table()


def _draw_contours(
    panel: Panel, title: str, jets: pd.DataFrame, edges: dict[str, np.ndarray], colour: Any
) -> None:
    from scipy.ndimage import gaussian_filter  # slow to import, and no other figure needs it

    x, y = (jets[name] for name in edges)
    counts = np.histogram2d(x, y, list(edges.values()), weights=jets["weight"])[0]
    if min(counts.shape) < 2:  # An observable with a single value has no contour.
        return
    counts = gaussian_filter(counts, 1.2)
    sorted_counts = np.sort(counts, axis=None)[::-1]
    enclosed = np.maximum.accumulate(np.cumsum(sorted_counts)) / jets["weight"].sum()
    centres = [(axis_edges[1:] + axis_edges[:-1]) / 2 for axis_edges in edges.values()]
    for fraction, dashes in CONTOUR_DASHES.items():
        level = float(np.interp(fraction, enclosed, sorted_counts))
        series = f"{title}, {fraction:.0%} of the jets"
        panel.draw_contour(
            series, centres, counts.T, level, colour, linestyles=[dashes], linewidths=0.9
        )


@FigureSpec(
    name="score_slices",
    caption="Multiplicity and C₀.₂ of the jets in four slices of the score, for a tagger trained "
    "and tested on one sample. They show what the tagger responds to.",
    inputs=lambda plan: (
        select_first_two_scores(plan) | {"observables": plan.list_observables(plan.samples[:2])}
    ),
    order=70,
)
def plot_score_slices(
    drawing: Drawing,
    style: Style,
    scores: Sequence[Scores],
    observables: Mapping[str, pd.DataFrame],
) -> pd.DataFrame:
    """Fig. 7."""
    import seaborn  # slow to import, and only this figure needs its palette

    samples = list_distinct(scores, "test")
    grid = drawing.add_grid(len(samples), 2, height=2.3, sharex="col", sharey="col")
    # These curves are not samples, so they use none of the samples' colours.
    colours = seaborn.color_palette("rocket", len(SCORE_SLICES) - 1)
    slices = {
        f"{low:g} < {MU} < {high:g}": {"color": colour, "linestyle": dashes}
        for (low, high), colour, dashes in zip(pairwise(SCORE_SLICES), colours, DASHES, strict=True)
    }
    for row, sample in zip(grid, samples, strict=True):
        seeds = filter_scores(scores, train=sample, test=sample)
        for panel, name in zip(row, ("n_pf", "c02"), strict=True):
            edges = compute_observable_edges(observables.values(), name, 24)
            values, weight = observables[sample].loc[seeds[0].id, name].to_numpy(), seeds[0].weight
            for index, (series, appearance) in enumerate(slices.items()):
                masks = [np.digitize(s.mu, SCORE_SLICES[1:-1]) == index for s in seeds]
                densities = np.array(
                    [compute_density(values[m], weight[m], edges, weight.sum())[0] for m in masks]
                )
                draw_seed_histograms(panel, series, edges, densities, **appearance)
            panel.set(xlabel=OBSERVABLE_LABELS[name], ylabel="share of all jets per unit")
            panel.set(title=f"trained and tested on {style.titles[sample]}")
            panel.axes.tick_params(labelbottom=True)
    for panel in grid[0]:
        panel.set(ylim=(0, None))
    drawing.add_legend([create_key(series, **appearance) for series, appearance in slices.items()])
    drawing.add_footnote(format_seed_note(s.seed for s in scores))
    return drawing.build_table()
