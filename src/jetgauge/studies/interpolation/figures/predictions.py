"""The conditional tagger's predictive means and widths: Fig. 9 of the resilience paper."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.histograms import (
    SCORE_EDGES,
    compute_prediction_densities,
    compute_width_edges,
    draw_prediction_density,
)
from jetgauge.plotting.specs import FigureInputs, FigureSpec
from jetgauge.plotting.style import DASHES, Style, create_key, format_seed_note
from jetgauge.results.scores import Scores, filter_scores, list_distinct
from jetgauge.studies.interpolation.figures.variants import (
    build_pair_variants,
    has_conditional,
    select_displayed_r,
)

if TYPE_CHECKING:
    from jetgauge.studies.interpolation.plan import InterpolationPlan

BENCHMARK_COLOUR = "0.88"


def _select_target_scores(study: InterpolationPlan) -> FigureInputs:
    targets = list(dict.fromkeys(pair.targets[0] for pair in study.pairs))
    designs = study.conditional + study.plan.singles
    return {"scores": study.plan.list_scores(designs, targets, primary_only=True)}


@FigureSpec(
    name="reweighted_predictions",
    caption="The predictions of the conditional tagger on the pair's second sample, beside those "
    "of the tagger that was trained on that sample.",
    inputs=_select_target_scores,
    order=110,
    is_default=has_conditional,
    condition=lambda study: study.plan.has_widths,
    variants=build_pair_variants,
)
def plot_reweighted_predictions(
    drawing: Drawing, style: Style, scores: Sequence[Scores], pair: str
) -> pd.DataFrame:
    target = InterpolationPath.parse(pair).targets[0]
    scan = filter_scores(scores, train=pair, test=target)
    benchmark = filter_scores(scores, train=target, test=target)
    benchmark_series = f"trained on {style.titles[target]}"
    grid = drawing.add_grid(2, 2, height=2.3, sharex="col")
    edges_by_field = {"mu": SCORE_EDGES, "sigma_posterior": compute_width_edges(scan + benchmark)}
    r_values = select_displayed_r(list_distinct(scan, "r"))
    lines = {
        r: {"color": style.get_interpolated_appearance(pair, r)["color"], "linestyle": dashes}
        for r, dashes in zip(r_values, DASHES[2::-1], strict=False)
    }
    for row, (label, title) in zip(grid, style.classes.items(), strict=True):
        for panel, (field, edges) in zip(row, edges_by_field.items(), strict=True):
            density = compute_prediction_densities(benchmark, field, edges, label).mean(axis=0)
            panel.draw_histogram(
                benchmark_series, edges, density, BENCHMARK_COLOUR, fill=True, baseline=0
            )
            for r, line in lines.items():
                seeds = filter_scores(scan, r=r)
                draw_prediction_density(panel, f"$r = {r:g}$", seeds, field, edges, label, **line)
            panel.set(title=f"{style.titles[target]} {title} jets", ylim=(0, None))
            panel.axes.tick_params(labelbottom=True)
    keys = [create_key(f"$r = {r:g}$", **line) for r, line in lines.items()]
    drawing.add_legend([*keys, create_key(benchmark_series, color=BENCHMARK_COLOUR, linewidth=7)])
    seed_note = format_seed_note(s.seed for s in scan)
    note = f"{style.format_path(pair)}, conditional reweighting. {seed_note}"
    drawing.add_footnote(note, (s.widths_converged for s in scan + benchmark))
    return drawing.build_table()
