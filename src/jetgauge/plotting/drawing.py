"""A figure while it is drawn: its panels, legend and footnote, and the table of its numbers."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jetgauge.plotting.panel import Panel, create_legend_handles
from jetgauge.plotting.style import SIGMA, Appearance

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure
    from matplotlib.text import Text

COLUMNS = ["panel", "title", "x_label", "y_label", "mark", "kind", "series", "colour"]
COLUMNS += ["x", "x_low", "x_high", "y", "y_low", "y_high", "value"]
NOT_CONVERGED = f"Posterior widths have not converged: {SIGMA} is not yet an uncertainty."
LEGEND_HEIGHT = 0.35  # inches, added to the height of the panels


class Drawing:
    """A matplotlib `figure` and its `panels`. All sizes are in inches."""

    def __init__(self) -> None:
        from matplotlib.figure import Figure

        self.figure = Figure(layout="constrained")
        self.panels: list[Panel] = []
        self.footnote: Text | None = None

    def add_panel(self, width: float, height: float) -> Panel:
        """Fill the figure with one panel."""
        return self.add_grid(1, 1, width, height)[0, 0]

    def add_grid(
        self, rows: int, columns: int, width: float = 3.5, height: float = 2.7, **options: Any
    ) -> np.ndarray:
        """Fill the figure with (rows, columns) panels, each of `width` and `height`."""
        self.figure.set_size_inches(width * columns, height * rows + LEGEND_HEIGHT)
        return self.add_subgrid(self.figure, rows, columns, **options)

    def add_wrapped_panels(self, count: int, columns: int = 3, **options: Any) -> list[Panel]:
        """Fill the figure with `count` panels in rows of `columns`."""
        columns = min(count, columns)
        size = {"width": 2.4, "height": 2.4} if columns == 3 else {}
        panels = list(self.add_grid(math.ceil(count / columns), columns, **size, **options).flat)
        self.remove_panels(panels[count:])
        return panels[:count]

    def add_subfigures(
        self, rows: int, columns: int, size: tuple[float, float], **options: Any
    ) -> list[SubFigure]:
        """Divide a figure of `size` into parents for `add_subgrid`."""
        self.figure.set_size_inches(size)
        return list(self.figure.subfigures(rows, columns, squeeze=False, **options).flat)

    def add_subgrid(
        self, parent: Figure | SubFigure, rows: int, columns: int, title: str = "", **options: Any
    ) -> np.ndarray:
        """Fill `parent` with (rows, columns) panels. `options` go to `Figure.subplots`."""
        if title:
            parent.suptitle(title)
        grid = parent.subplots(rows, columns, squeeze=False, **options)
        panels = [Panel(axes, title) for axes in grid.flat]
        self.panels += panels
        return np.array(panels, object).reshape(rows, columns)

    def remove_panels(self, panels: Iterable[Panel]) -> None:
        for panel in panels:
            panel.axes.remove()
            self.panels.remove(panel)

    def add_legend(self, keys: Sequence[Appearance] | None = None, columns: int = 6) -> None:
        """A legend above the panels, of `keys` or else of the first panel's labelled marks."""
        labelled_marks = self.panels[0].axes.get_legend_handles_labels()[0]
        handles = labelled_marks if keys is None else create_legend_handles(keys)
        column_count = min(len(handles), columns)
        self.figure.legend(handles=handles, loc="outside upper center", ncols=column_count)

    def add_side_legend(self, keys: Sequence[Appearance]) -> None:
        self.figure.legend(handles=create_legend_handles(keys), loc="outside right upper")

    def add_footnote(self, text: str, converged: Iterable[bool | None] = ()) -> None:
        """Explain the bands and bars. A figure of widths passes its models' `converged` flags."""
        if not all(converged):
            text = f"{text}\n{NOT_CONVERGED}"
        self.footnote = self.figure.supxlabel(text.strip(), color="0.2")

    def build_table(self) -> pd.DataFrame:
        """A row for each point of each mark, in the units of its panel's axes."""
        tables = [
            rows.assign(panel=number)
            for number, panel in enumerate(self.panels, 1)
            for rows in panel.build_mark_tables()
        ]
        return pd.concat(tables or [pd.DataFrame()], ignore_index=True).reindex(columns=COLUMNS)
