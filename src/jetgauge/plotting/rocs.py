"""Artists for ROC curves."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jetgauge.evaluation.roc import Roc, compute_roc
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.style import Style
from jetgauge.results.scores import Scores

EFFICIENCIES = np.linspace(0.05, 1, 191)


def compute_rocs(seeds: Iterable[Scores]) -> list[Roc]:
    return [compute_roc(scores.label, scores.mu, scores.weight) for scores in seeds]


def draw_rocs(panel: Panel, rocs: Sequence[Roc], label: str, **appearance: Any) -> None:
    """The mean and range of one ROC curve for each seed, labelled with the mean AUC."""
    rejections = np.array([roc.compute_rejection_curve(EFFICIENCIES) for roc in rocs])
    mask = ~np.isnan(rejections).any(axis=0)
    label = f"{label} ({np.mean([roc.auc for roc in rocs]):.3f})"
    x, curves = EFFICIENCIES[mask], rejections[:, mask]
    panel.draw_seed_curves(label, x, curves, label=label, **appearance)


def format_roc_panels(panels: Sequence[Panel], style: Style, legend_title: str = "") -> None:
    """Set common scales, limits and labels. With a `legend_title`, each panel gets a legend."""
    for panel in panels:
        panel.set(yscale="log")
    y_max = max(panel.axes.get_ylim()[1] for panel in panels)
    for panel in panels:
        panel.set(xlim=(0, 1), ylim=(1, 2 * y_max), xlabel=f"{style.signal} efficiency")
        panel.set(ylabel=f"{style.background} rejection")
        if legend_title:
            panel.add_legend(title=f"{legend_title} (AUC)", loc="upper right", alignment="left")
        panel.axes.label_outer()
