"""Fitting long titles, labels and legends into a figure, whatever the user has named things."""

import re
from collections.abc import Iterator
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text

MAX_PASSES = 4
MIN_FONT_SIZE = 6  # points
_WORD = re.compile(r"(?:\\\$|\$[^$]*\$|\S)+")  # A formula is part of one word.


def _wrap_text(text: Text, limit: float, is_vertical: bool = False) -> bool:
    """Break `text` into lines of at most `limit` pixels, or shrink it. True if it changed."""

    def measure_text(content: str) -> float:
        text.set_text(content)
        return text.get_window_extent().size[int(is_vertical)]

    original = text.get_text()
    if not (original and text.get_visible()) or measure_text(original) <= limit:
        return False
    lines = []
    for paragraph in original.split("\n"):
        lines.append("")
        for word in _WORD.findall(paragraph):
            if lines[-1] and measure_text(f"{lines[-1]} {word}") > limit:
                lines.append("")
            lines[-1] = f"{lines[-1]} {word}".lstrip()
    size = float(text.get_fontsize())
    text.set_fontsize(min(size, max(MIN_FONT_SIZE, size * limit / measure_text("\n".join(lines)))))
    return text.get_text() != original or text.get_fontsize() != size


def _fit_axes(axes: Axes) -> Iterator[bool]:
    width, height = axes.bbox.size
    yield _wrap_text(axes.title, 1.05 * width)
    yield _wrap_text(axes.xaxis.label, 1.1 * width)
    yield _wrap_text(axes.yaxis.label, 1.1 * height, axes.yaxis.label.get_rotation() != 0)
    labels = [x for x in axes.get_xticklabels() if x.get_text() and not x.get_rotation()]
    # Names and jet counts are at fixed ticks, which matplotlib does not thin out.
    is_fixed = any(re.search(r"[A-Za-z]{3}|\d,\d", x.get_text().split("$")[0]) for x in labels)
    boxes = [label.get_window_extent() for label in labels] if is_fixed else []
    if any(first.overlaps(second) for first, second in pairwise(boxes)):
        for label in labels:
            label.set(rotation=30, ha="right", rotation_mode="anchor")
        yield True
    if legend := axes.get_legend():
        texts = [*legend.get_texts(), legend.get_title()]
        if (excess := legend.get_window_extent().width - 0.97 * width) > 0:
            limit = max(text.get_window_extent().width for text in texts) - excess
            yield from (_wrap_text(text, max(limit, 0.4 * width)) for text in texts)


def _fit_legend(figure: Figure, legend: Legend) -> bool:
    """Give a legend above the panels fewer columns, and the figure the height that this takes."""
    box, texts = legend.get_window_extent(), legend.get_texts()
    if box.width <= figure.bbox.width:
        return False
    handles, labels = [*filter(None, legend.legend_handles)], [text.get_text() for text in texts]
    for column_count in range(len({round(x.get_window_extent().x0) for x in texts}) - 1, 0, -1):
        legend.remove()
        legend = figure.legend(handles, labels, loc="outside upper center", ncols=column_count)
        if legend.get_window_extent().width <= figure.bbox.width:
            break
    added_height = (legend.get_window_extent().height - box.height) / figure.dpi
    figure.set_figheight(figure.get_figheight() + added_height)
    return added_height > 0


def fit_layout(figure: Figure, footnote: Text | None) -> None:
    """Solve the layout until every text fits, and then fix it for all further draws."""
    if footnote:
        _wrap_text(footnote, 0.98 * figure.bbox.width)
    for _ in range(MAX_PASSES):
        figure.draw_without_rendering()
        changes = [_fit_legend(figure, legend) for legend in list(figure.legends)]
        changes += [change for axes in figure.axes for change in _fit_axes(axes)]
        if not any(changes):
            break
    else:
        figure.draw_without_rendering()
    figure.set_layout_engine("none")
