"""One panel of a figure. Each draw method draws its numbers, and records them as table rows."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jetgauge.plotting.style import Appearance

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection

TEXT_COLUMNS = {"title": "title", "xlabel": "x_label", "ylabel": "y_label"}  # by axes property
BAND_APPEARANCE: Appearance = {"alpha": 0.2, "linewidth": 0}


class Panel:
    """Draw data through the methods, and use `axes` only for ticks, limits and annotations.

    `series` names a mark in the table. Further keywords go to matplotlib, where `label` adds a
    legend entry.
    """

    def __init__(self, axes: Axes, group_title: str = "") -> None:
        self.axes, self._group_title = axes, group_title
        self._texts = dict.fromkeys(TEXT_COLUMNS.values(), "")
        self._marks: list[pd.DataFrame] = []

    def set(self, **properties: Any) -> None:
        """`Axes.set`, which also records `title`, `xlabel` and `ylabel` for the table."""
        self.axes.set(**properties)
        self.record_texts(**{name: properties[name] for name in TEXT_COLUMNS.keys() & properties})

    def record_texts(self, **texts: str) -> None:
        """Record a `title`, `xlabel` or `ylabel` that only a neighbouring panel displays."""
        self._texts |= {TEXT_COLUMNS[name]: text for name, text in texts.items()}

    def add_legend(self, keys: Iterable[Appearance] = (), **options: Any) -> None:
        """List the marks that have a `label`, and then `keys`."""
        handles = self.axes.get_legend_handles_labels()[0] + create_legend_handles(keys)
        self.axes.legend(handles=handles, **options)

    def draw_curve(
        self, series: str, x: ArrayLike, y: ArrayLike, color: Any, **appearance: Any
    ) -> None:
        self.axes.plot(x, y, color=color, **appearance)
        self._record_mark("curve", series, color, x=x, y=y)

    def draw_band(
        self, series: str, x: ArrayLike, low: ArrayLike, high: ArrayLike, color: Any, **fill: Any
    ) -> None:
        x, low, high = (np.asarray(values, float) for values in (x, low, high))
        self.axes.fill_between(x, low, high, color=color, **BAND_APPEARANCE | fill)
        mask = np.isfinite([x, low, high]).all(axis=0)  # matplotlib omits the other points
        self._record_mark("band", series, color, x=x[mask], y_low=low[mask], y_high=high[mask])

    def draw_seed_curves(
        self, series: str, x: ArrayLike, curves: ArrayLike, color: Any, **appearance: Any
    ) -> None:
        """The mean of the (seeds, points) `curves`, in a band from their minimum to maximum."""
        curves = np.asarray(curves, float)
        self.draw_curve(series, x, curves.mean(axis=0), color, **appearance)
        self.draw_band(series, x, curves.min(axis=0), curves.max(axis=0), color)

    def draw_points(
        self,
        series: str | Sequence[str],
        x: ArrayLike,
        y: ArrayLike,
        y_error: ArrayLike | None = None,
        x_error: ArrayLike | None = None,
        *,
        color: Any,
        **appearance: Any,
    ) -> None:
        """Points with error bars. An error is symmetric, or (2, points) for below and above."""
        self.axes.errorbar(x, y, y_error, x_error, color=color, **appearance)
        intervals = _compute_interval("x", x, x_error) | _compute_interval("y", y, y_error)
        self._record_mark("points", series, color, x=x, y=y, **intervals)

    def draw_scatter(
        self, series: str, x: ArrayLike, y: ArrayLike, color: Any, **appearance: Any
    ) -> None:
        self.axes.scatter(x, y, color=color, **appearance)
        self._record_mark("points", series, color, x=x, y=y)

    def draw_colour_mapped_points(
        self, series: str, x: ArrayLike, y: ArrayLike, values: ArrayLike, **appearance: Any
    ) -> PathCollection:
        """Points whose colours encode `values`. The result is the mappable for a colour bar."""
        self._record_mark("points", series, None, x=x, y=y, value=values)
        return self.axes.scatter(x, y, c=np.asarray(values), **appearance)

    def draw_histogram(
        self, series: str, edges: np.ndarray, values: ArrayLike, color: Any, **appearance: Any
    ) -> None:
        appearance.setdefault("baseline", None)
        self.axes.stairs(values, edges, color=color, **appearance)
        self._record_mark("histogram", series, color, x_low=edges[:-1], x_high=edges[1:], y=values)

    def draw_histogram_with_band(
        self, series: str, edges: np.ndarray, band: Iterable[Any], color: Any, **appearance: Any
    ) -> None:
        """`band` is (values, low, high), each with an entry for each bin."""
        values, low, high = band
        self.draw_histogram(series, edges, values, color, **appearance)
        self.axes.stairs(high, edges, baseline=low, fill=True, color=color, **BAND_APPEARANCE)
        bins = {"x_low": edges[:-1], "x_high": edges[1:]}
        self._record_mark("band", series, color, **bins, y_low=low, y_high=high)

    def draw_horizontal_bars(
        self,
        series: Sequence[str],
        y: np.ndarray,
        lengths: ArrayLike,
        errors: ArrayLike,
        height: float,
        color: Any,
        **appearance: Any,
    ) -> None:
        """Bars from x = 0, with a name in `series` for each. Their tips are a second mark."""
        self.axes.barh(y, lengths, height, xerr=errors, color=color, **appearance)
        extent = _compute_interval("y", y, height / 2)
        self._record_mark("band", series, color, x_low=np.zeros(len(y)), x_high=lengths, **extent)
        interval = _compute_interval("x", lengths, errors)
        self._record_mark("points", series, color, x=lengths, y=y, **interval)

    def draw_horizontal_line(self, series: str, y: float, color: Any, **appearance: Any) -> None:
        self.axes.axhline(y, color=color, **appearance)
        self._record_mark("level", series, color, y=y)

    def draw_vertical_line(self, series: str, x: float, color: Any, **appearance: Any) -> None:
        self.axes.axvline(x, color=color, **appearance)
        self._record_mark("level", series, color, x=x)

    def draw_horizontal_band(
        self, series: str, low: float, high: float, color: Any, **appearance: Any
    ) -> None:
        self.axes.axhspan(low, high, color=color, linewidth=0, **appearance)
        self._record_mark("band", series, color, y_low=low, y_high=high)

    def draw_diagonal(self, series: str, color: Any, **appearance: Any) -> None:
        """The line y = x across the panel, recorded from 0 to 1."""
        self.axes.axline((0, 0), slope=1, color=color, **appearance)
        self._record_mark("curve", series, color, x=[0, 1], y=[0, 1])

    def draw_contour(
        self,
        series: str,
        grid: Sequence[np.ndarray],
        values: np.ndarray,
        level: float,
        color: Any,
        **appearance: Any,
    ) -> None:
        """The lines on which the (y, x) `values` equal `level`. `grid` is (x, y)."""
        from contourpy import contour_generator
        from matplotlib.contour import ContourSet

        x, y = grid
        generator: Any = contour_generator(x, y, values, name="mpl2014")  # matplotlib's default
        lines, codes = generator.lines(level)
        if lines:
            ContourSet(self.axes, [level], [lines], [codes], colors=[color], **appearance)
        for line in lines:
            self._record_mark("contour", series, color, x=line[:, 0], y=line[:, 1])
        self.axes.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))

    def build_mark_tables(self) -> list[pd.DataFrame]:
        """The rows of each mark, with the panel's texts."""
        title = ", ".join(filter(None, [self._group_title, self._texts["title"]]))
        return [rows.assign(**self._texts | {"title": title}) for rows in self._marks]

    def _record_mark(
        self, kind: str, series: str | Sequence[str], color: Any, **numbers: ArrayLike
    ) -> None:
        from matplotlib.colors import to_hex

        columns = {name: np.array(values, float, ndmin=1) for name, values in numbers.items()}
        colour = "" if color is None else to_hex(color)
        names = {"mark": len(self._marks) + 1, "kind": kind, "series": series, "colour": colour}
        self._marks.append(pd.DataFrame(columns | names))


def create_legend_handles(keys: Iterable[Appearance]) -> list[Any]:
    from matplotlib.lines import Line2D

    return [Line2D([], [], **key) for key in keys]


def _compute_interval(axis: str, centres: ArrayLike, error: ArrayLike | None) -> dict[str, Any]:
    """The columns AXIS_low and AXIS_high, or none without an `error`."""
    if error is None:
        return {}
    centres = np.array(centres, float, ndmin=1)
    below, above = np.broadcast_to(np.asarray(error, float), (2, len(centres)))
    return {f"{axis}_low": centres - below, f"{axis}_high": centres + above}
