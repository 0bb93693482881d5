"""The Pareto front of a figure in which up and left is better."""

import numpy as np
from numpy.typing import ArrayLike

from jetgauge.plotting.panel import Panel
from jetgauge.plotting.style import create_key

FRONT_KEY = create_key("Pareto front", color="0.6", linewidth=0.9, zorder=0)


def draw_pareto_front(panel: Panel, costs: ArrayLike, benefits: ArrayLike) -> None:
    """Steps through the front's points, out to the panel's present limits."""
    x, y = np.sort(costs), np.sort(benefits)  # Along the front, both increase.
    x_limits, y_limits = panel.axes.get_xlim(), panel.axes.get_ylim()
    steps = [x[0], *x, x_limits[1]], [y_limits[0], *y, y[-1]]
    panel.draw_curve(FRONT_KEY["label"], *steps, drawstyle="steps-post", **FRONT_KEY)
    panel.set(xlim=x_limits, ylim=y_limits)
