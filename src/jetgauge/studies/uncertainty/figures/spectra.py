"""The classes' spectra before and after they are matched."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jetgauge.evaluation.weights import compute_density
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.histograms import compute_observable_edges
from jetgauge.plotting.specs import FigureSpec
from jetgauge.plotting.style import DASHES, PALETTE, Style, create_key, escape_text
from jetgauge.settings import DEFAULT_SPECTRA
from jetgauge.studies.uncertainty.figures.inputs import select_observables

AXIS_LABELS = {"pt": r"jet $p_\mathrm{T}$ [GeV]", "rapidity": "jet rapidity"}
MAX_LINEAR_RANGE = 100  # of the densities, beyond which their axis is logarithmic


@FigureSpec(
    name="spectra",
    caption="Each class's spectrum as it was read, and with the weights that all trainings and "
    "metrics use. The background is weighted to the signal's spectrum, so that no tagger "
    "separates the classes by it.",
    inputs=select_observables,
    order=15,
    variants=lambda plan: {"": {"names": plan.config.reweight_spectra or [*DEFAULT_SPECTRA]}},
)
def plot_spectra(
    drawing: Drawing, style: Style, observables: Mapping[str, pd.DataFrame], names: list[str]
) -> pd.DataFrame:
    """A panel for each variable and sample."""
    pairs = [(name, sample) for name in names for sample in observables]
    for panel, (name, sample) in zip(drawing.add_wrapped_panels(len(pairs)), pairs, strict=True):
        jets = observables[sample]
        edges, densities = compute_observable_edges([jets], name, 20), []
        is_matched = "unmatched_weight" in jets
        for index, (label, title) in enumerate(style.classes.items()):
            rows = jets[jets["label"] == label]
            values = rows[name].to_numpy()
            density, error = compute_density(values, rows["weight"].to_numpy(), edges)
            band = density, density - error, density + error
            panel.draw_histogram_with_band(f"{title}, as used", edges, band, PALETTE[index])
            if is_matched:
                density, _ = compute_density(values, rows["unmatched_weight"].to_numpy(), edges)
                series = f"{title}, as read"
                panel.draw_histogram(series, edges, density, PALETTE[index], linestyle=DASHES[2])
            densities += list(density[density > 0])
        panel.set(title=style.titles[sample] + ("" if is_matched else " (unchanged)"))
        panel.set(xlabel=AXIS_LABELS.get(name, escape_text(name)), xlim=(edges[0], edges[-1]))
        is_steep = max(densities) > MAX_LINEAR_RANGE * np.quantile(densities, 0.2)
        panel.set(ylabel="probability density")
        panel.set(**{"yscale": "log"} if is_steep else {"ylim": (0, None)})
    keys = [create_key(x, color=PALETTE[i]) for i, x in enumerate(style.classes.values())]
    drawing.add_legend([*keys, create_key("as used"), create_key("as read", linestyle=DASHES[2])])
    drawing.add_footnote("Bands: statistical error.")
    return drawing.build_table()
