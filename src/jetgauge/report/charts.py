"""The small chart beside an answer, as SVG."""

import io
import math
import textwrap
import warnings

import matplotlib.style
from matplotlib.figure import Figure

from jetgauge.plotting.style import NEUTRAL, PALETTE
from jetgauge.report.blocks import Chart

WIDTH, ROW_HEIGHT, AXIS_HEIGHT, MIN_ROWS = 4.0, 0.23, 0.6, 6  # inches, and a count
MAX_LABEL_LENGTH = 26  # characters on one line
STYLE = {
    "font.size": 9.5,
    "text.parse_math": False,  # Labels hold users' text.
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "svg.hashsalt": "jetgauge",  # so that the file is reproducible
    "axes.formatter.useoffset": False,
} | {f"axes.spines.{side}": False for side in ("left", "right", "top")}


def draw_chart(chart: Chart) -> bytes | None:
    """Points without a finite value are left out. With no point left, there is no chart."""
    points = [point for point in chart.points if math.isfinite(point.value)]
    if not points:
        return None
    labels = [textwrap.fill(point.label, MAX_LABEL_LENGTH) for point in points]
    line_count = len(points) * max(label.count("\n") + 1 for label in labels)
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        height = AXIS_HEIGHT + ROW_HEIGHT * max(line_count, MIN_ROWS)
        figure = Figure((WIDTH, height), layout="constrained")
        axes = figure.subplots()
        if chart.reference is not None:
            axes.axvline(chart.reference, color=NEUTRAL, linewidth=0.7)
        for index, point in enumerate(points):
            color = PALETTE[0] if point.is_highlighted else NEUTRAL
            axes.plot(point.value, index, "o", color=color, markersize=5)
            axes.plot([point.low, point.high], [index, index], color=color)
        axes.set_yticks(range(len(points)), labels)
        axes.set_ylim(len(points) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=5)
        axes.grid(axis="y", color="0.92")
        figure.supxlabel(textwrap.fill(chart.axis_label, 2 * MAX_LABEL_LENGTH), size="medium")
        output = io.BytesIO()
        figure.savefig(output, format="svg", metadata={"Date": None})
    return output.getvalue()
