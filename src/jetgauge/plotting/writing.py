"""Drawing a figure in the project's matplotlib style, and saving its three files."""

import logging
from collections.abc import Callable
from typing import Any

import matplotlib.style
import mplhep
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox

from jetgauge.config.figures import Figures
from jetgauge.io.files import PathLike, write_atomically
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.fitting import fit_layout

# It warns of the date in the experiments' fonts whenever a PDF file embeds one.
logging.getLogger("fontTools").setLevel(logging.ERROR)

FORMULA_PREFIXES = ("=", "+", "-", "@")  # A spreadsheet evaluates a cell that starts with one.
LABEL_HEIGHT = 0.25  # inches
# Sized for a journal's text width of 7 inches, with nothing below 7 points.
STYLE_OVERRIDES = {
    "font.size": 9,
    "axes.labelsize": 9.5,
    "axes.labelpad": 4,
    "axes.titlesize": 9,
    "axes.linewidth": 0.7,
    # Some styles put the outermost markers on the frame, which hides their error bars.
    "axes.autolimit_mode": "data",
    "axes.xmargin": 0.05,
    "axes.formatter.limits": (-4, 5),
    "legend.fontsize": 7.5,
    "legend.title_fontsize": 7.5,
    "legend.frameon": False,
    "legend.handlelength": 2.2,
    "legend.labelspacing": 0.3,
    "legend.borderpad": 0.5,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "patch.linewidth": 1.1,
    "xaxis.labellocation": "center",
    "yaxis.labellocation": "center",
    "figure.labelsize": 8,
    "figure.titlesize": 9,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "savefig.bbox": "standard",
} | {
    f"{axis}tick.{name}": value
    for axis in "xy"
    for name, value in (("labelsize", 8), ("major.size", 4), ("minor.size", 2), ("major.pad", 3))
}


def escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate as a formula."""

    def escape_cell(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) else cell

    texts = table.select_dtypes(exclude=["number", "bool"])
    return table.assign(**{name: texts[name].map(escape_cell) for name in texts})


def _add_experiment_label(figure: Figure, label: str) -> Bbox:
    """Write `label` above the figure, so that its layout stays, and return the area to save."""
    width, height = figure.get_size_inches()
    # Legends would move to the top of the saved area. An anchored one gets no space in a layout.
    for legend in figure.legends:
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    experiment, _, remainder = label.partition(" ")
    text_style: dict[str, Any] = {"size": "large", "va": "bottom", "parse_math": False}
    name = figure.text(0.1 / width, 1, experiment, weight="bold", **text_style)
    name.set_fontstyle("italic" if experiment == "ATLAS" else "normal")
    figure.add_artist(Annotation(f" {remainder}", (1, 0), xycoords=name, **text_style))
    return Bbox.from_bounds(0, 0, width, height + LABEL_HEIGHT)


def save_figure(
    draw: Callable[[Drawing], pd.DataFrame],
    pdf: PathLike,
    png: PathLike,
    csv: PathLike,
    options: Figures = Figures(),
) -> None:
    """Call `draw` on a new drawing. No file is replaced until all three are written."""
    with (
        matplotlib.style.context(
            [getattr(mplhep.style, options.style), STYLE_OVERRIDES, options.rc_params]
        ),
        write_atomically(csv) as partial_csv,
        write_atomically(png) as partial_png,
        write_atomically(pdf) as partial_pdf,
    ):
        drawing = Drawing()
        escape_formulas(draw(drawing)).to_csv(partial_csv, index=False, float_format="%.8g")
        if not options.show_footnotes:
            drawing.figure.supxlabel("")
        fit_layout(drawing.figure, drawing.footnote)
        label = options.experiment_label
        area = _add_experiment_label(drawing.figure, label) if label else None
        drawing.figure.savefig(partial_pdf, bbox_inches=area, metadata={"CreationDate": None})
        drawing.figure.savefig(partial_png, bbox_inches=area)
