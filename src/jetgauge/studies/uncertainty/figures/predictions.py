"""Predictive means and widths: Figs. 6 and 8 of the resilience paper."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.weights import compute_mean_and_error
from jetgauge.evaluation.widths import fit_parabola_amplitude
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.histograms import SCORE_EDGES, compute_width_edges, draw_prediction_density
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec
from jetgauge.plotting.style import MU, SIGMA, Style, create_key, format_seed_note, get_class_dashes
from jetgauge.results.scores import Scores, filter_scores, list_distinct
from jetgauge.studies.uncertainty.figures.inputs import (
    select_first_two_scores,
    select_matrix_scores,
)

SCATTER_JET_COUNT = 2000


@FigureSpec(
    name="predictive_distributions",
    caption="The predictive mean and width of the Bayesian tagger, and how they scatter around "
    "the parabola σ = a μ (1 − μ) that a sigmoid output gives.",
    inputs=select_first_two_scores,
    order=60,
    condition=lambda plan: plan.has_widths,
)
def plot_predictive_distributions(
    drawing: Drawing, style: Style, scores: Sequence[Scores]
) -> pd.DataFrame:
    """Fig. 6, with the parabola of Eq. 9."""
    samples = list_distinct(scores, "train")
    count, edges = len(samples), {"mu": SCORE_EDGES, "sigma_posterior": compute_width_edges(scores)}
    upper, lower = drawing.add_subfigures(2, 1, (7, 2.2 * count + 2.7), height_ratios=[count, 0.95])
    grid = drawing.add_subgrid(upper, count, 2, sharey="col")
    scatter_panels = drawing.add_subgrid(lower, 1, count**2, sharey=True).flat
    for row, test in zip(grid, samples, strict=True):
        for train in samples:
            seeds, colour = filter_scores(scores, train=train, test=test), style.colours[train]
            for label, (panel, field) in product(style.classes, zip(row, edges, strict=True)):
                series = f"trained on {style.titles[train]}, {style.classes[label]}"
                line = {"color": colour, "linestyle": get_class_dashes(label)}
                draw_prediction_density(panel, series, seeds, field, edges[field], label, **line)
            panel = next(scatter_panels)
            _draw_width_scatter(panel, seeds[0], colour, edges["sigma_posterior"][-1])
            panel.set(title=f"trained on {style.titles[train]}\ntested on {style.titles[test]}")
        for panel in row:
            panel.set(title=f"tested on {style.titles[test]}")
    for panel in grid[0]:
        panel.set(ylim=(0, None))
    drawing.add_legend(style.create_sample_keys(samples, "trained on ") + style.create_class_keys())
    note = f"{format_seed_note(s.seed for s in scores)} Points: the first seed."
    drawing.add_footnote(note, (s.widths_converged for s in scores))
    return drawing.build_table()


def _draw_width_scatter(panel: Panel, scores: Scores, colour: Any, max_width: float) -> None:
    subset = slice(SCATTER_JET_COUNT)  # Jets are stored in the order of their ids, which is random.
    appearance = {"s": 2, "alpha": 0.5, "linewidths": 0, "rasterized": True}
    panel.draw_scatter(
        "jets", scores.mu[subset], scores.sigma_posterior[subset], colour, **appearance
    )
    amplitude = fit_parabola_amplitude(scores.mu, scores.sigma_posterior, scores.weight)
    mu, label = np.linspace(0, 1), rf"{amplitude:.2f} $\mu\,(1 - \mu)$"
    panel.draw_curve(label, mu, amplitude * mu * (1 - mu), "black", linewidth=0.9, label=label)
    panel.set(xlabel=MU, ylabel=SIGMA, xlim=(0, 1), ylim=(0, 1.15 * max_width))
    panel.add_legend(loc="upper center", handlelength=1)
    panel.axes.label_outer()


@FigureSpec(
    name="uncertainty_vs_score",
    caption="The mean predictive width in bins of the predictive mean, for each training and "
    "test sample. Widths compare only at equal mean.",
    inputs=select_matrix_scores,
    order=80,
    condition=lambda plan: plan.has_widths,
)
def plot_uncertainty_vs_score(
    drawing: Drawing, style: Style, scores: Sequence[Scores]
) -> pd.DataFrame:
    """Fig. 8."""
    tests = list_distinct(scores, "test")
    panels = drawing.add_wrapped_panels(len(tests), sharey=True)
    centres = (SCORE_EDGES[1:] + SCORE_EDGES[:-1]) / 2
    keys = {
        train: create_key(f"trained on {style.titles[train]}", **style.get_line_appearance(train))
        for train in list_distinct(scores, "train")
    }
    for panel, test in zip(panels, tests, strict=True):
        for train, key in keys.items():
            seeds = filter_scores(scores, train=train, test=test)
            panel.draw_seed_curves(key["label"], centres, [*map(_bin_widths, seeds)], **key)
        panel.set(xlabel=MU, ylabel=f"mean {SIGMA}", xlim=(0, 1))
        panel.set(title=f"tested on {style.titles[test]}")
        panel.axes.label_outer()
    panels[0].set(ylim=(0, None))
    drawing.add_legend(list(keys.values()), 4)
    note = format_seed_note(s.seed for s in scores)
    drawing.add_footnote(note, (s.widths_converged for s in scores))
    return drawing.build_table()


def _bin_widths(scores: Scores) -> list[float]:
    """The mean of sigma in each bin of mu."""
    bins = np.digitize(scores.mu, SCORE_EDGES[1:-1])
    masks = (bins == index for index in range(len(SCORE_EDGES) - 1))
    return [
        compute_mean_and_error(scores.sigma_posterior[mask], scores.weight[mask])[0]
        for mask in masks
    ]
