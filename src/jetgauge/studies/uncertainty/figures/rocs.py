"""ROC curves: Figs. 1, 4 and 5 of the resilience paper."""

from collections.abc import Mapping, Sequence

import pandas as pd

from jetgauge.evaluation.roc import compute_roc
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.rocs import compute_rocs, draw_rocs, format_roc_panels
from jetgauge.plotting.specs import FigureSpec
from jetgauge.plotting.style import OBSERVABLE_LABELS, Style, format_seed_note
from jetgauge.results.observables import OBSERVABLES, find_signal_direction, get_metric_arrays
from jetgauge.results.scores import Scores, filter_scores, list_distinct
from jetgauge.studies.uncertainty.figures.inputs import (
    select_first_two_scores,
    select_matrix_scores,
    select_observables,
)

ERROR_NOTE = "Statistical errors are not drawn."


@FigureSpec(
    name="roc_pythia_herwig",
    caption="Background rejection against signal efficiency for the first two samples, each used "
    "for training and for testing. Curves of one colour belong to one tagger.",
    inputs=select_first_two_scores,
    order=10,
)
def plot_roc_pythia_herwig(
    drawing: Drawing, style: Style, scores: Sequence[Scores]
) -> pd.DataFrame:
    """Fig. 1, right."""
    panel = drawing.add_panel(4, 3.3)
    for test in list_distinct(scores, "test"):
        for train in list_distinct(scores, "train"):
            rocs = compute_rocs(filter_scores(scores, train=train, test=test))
            label, dashes = f"{style.titles[train]} / {style.titles[test]}", style.get_dashes(test)
            draw_rocs(panel, rocs, label, color=style.colours[train], linestyle=dashes)
    format_roc_panels([panel], style, "trained on / tested on")
    drawing.add_footnote(f"{format_seed_note(s.seed for s in scores)} {ERROR_NOTE}")
    return drawing.build_table()


@FigureSpec(
    name="roc_matrix",
    caption="A panel for each test sample and a curve for each training sample. Curves that lie "
    "together within a panel mean that the training sample matters little.",
    inputs=select_matrix_scores,
    order=50,
)
def plot_roc_matrix(drawing: Drawing, style: Style, scores: Sequence[Scores]) -> pd.DataFrame:
    """Fig. 5."""
    tests = list_distinct(scores, "test")
    panels = drawing.add_wrapped_panels(len(tests), sharey=True)
    for panel, test in zip(panels, tests, strict=True):
        panel.set(title=f"tested on {style.titles[test]}")
        for train in list_distinct(scores, "train"):
            rocs = compute_rocs(filter_scores(scores, train=train, test=test))
            draw_rocs(panel, rocs, style.titles[train], **style.get_line_appearance(train))
    format_roc_panels(panels, style, "trained on")
    drawing.add_footnote(f"{format_seed_note(s.seed for s in scores)} {ERROR_NOTE}")
    return drawing.build_table()


@FigureSpec(
    name="observable_roc",
    caption="What a cut on a single observable achieves in each sample: the baseline that a "
    "network has to beat.",
    inputs=select_observables,
    order=40,
    condition=lambda plan: plan.has_particles,
)
def plot_observable_roc(
    drawing: Drawing, style: Style, observables: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """Fig. 4."""
    drawing.add_grid(2, 2, height=2.4, sharex=True, sharey=True)
    for panel, name in zip(drawing.panels, OBSERVABLES, strict=True):
        panel.set(title=f"cut on {OBSERVABLE_LABELS[name]}")
        for sample, jets in observables.items():
            label, values, weight = get_metric_arrays(jets, name)
            roc = compute_roc(label, find_signal_direction(jets, name) * values, weight)
            draw_rocs(panel, [roc], style.titles[sample], **style.get_line_appearance(sample))
    format_roc_panels(drawing.panels, style, "sample")
    return drawing.build_table()
