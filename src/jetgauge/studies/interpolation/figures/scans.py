"""Performance against r: Figs. 10, 11, 12 and 14 of the resilience paper, and the weak analogue."""

from collections.abc import Sequence

import pandas as pd

from jetgauge.config.interpolation_paths import COMBINED, MIXTURES, InterpolationPath
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.panel import Panel
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import PALETTE, Style, create_key
from jetgauge.results.performance import filter_rows
from jetgauge.studies.interpolation.figures.scan_artists import (
    BENCHMARK_APPEARANCE,
    METHOD_TITLES,
    PERFORMANCE,
    R_OFFSET,
    create_method_keys,
    draw_scan,
    draw_scan_grid,
    format_error_note,
    list_test_samples,
)
from jetgauge.studies.interpolation.figures.variants import (
    build_onward_variants,
    build_pair_variants,
    has_conditional,
)

BENCHMARK = "trained on the test sample"


def _select_method_scans(style: Style, table: pd.DataFrame, pair: str) -> dict[str, pd.DataFrame]:
    rows, title = filter_rows(table, train=pair), style.format_path(pair)
    return {
        f"{title}, {METHOD_TITLES[method]}": filter_rows(rows, method=method)
        for method in create_method_keys(rows)
    }


@FigureSpec(
    name="interpolation_performance",
    caption="Performance on each test sample as the training moves from the first sample (r = 0) "
    "to the second (r = 1), with a row for each method.",
    inputs=select_table("performance_summary"),
    order=120,
    variants=build_pair_variants,
)
def plot_interpolation_performance(
    drawing: Drawing, style: Style, table: pd.DataFrame, pair: str
) -> pd.DataFrame:
    """Fig. 10."""
    draw_scan_grid(drawing, style, table, _select_method_scans(style, table, pair), PERFORMANCE)
    rows = filter_rows(table, train=pair)
    drawing.add_footnote(format_error_note(rows[rows["test"] != COMBINED]))
    return drawing.build_table()


@FigureSpec(
    name="interpolation_combined",
    caption="Performance along the interpolation, tested on equal parts of all samples.",
    inputs=select_table("performance_summary"),
    order=130,
    variants=build_pair_variants,
)
def plot_interpolation_combined(
    drawing: Drawing, style: Style, table: pd.DataFrame, pair: str
) -> pd.DataFrame:
    """Fig. 11."""
    rows = filter_rows(table, train=pair, test=COMBINED)
    keys = create_method_keys(rows)
    for panel, quantity in zip(drawing.add_grid(1, 2).flat, PERFORMANCE, strict=True):
        _draw_method_scans(panel, style, rows, quantity)
        panel.set(title=f"{style.format_path(pair)}, tested on all samples")
    drawing.add_legend(list(keys.values()))
    drawing.add_footnote(format_error_note(rows))
    return drawing.build_table()


def _draw_method_scans(panel: Panel, style: Style, rows: pd.DataFrame, quantity: str) -> None:
    keys = create_method_keys(rows)
    for index, (method, key) in enumerate(keys.items()):
        scan, offset = filter_rows(rows, method=method), R_OFFSET * (index - (len(keys) - 1) / 2)
        draw_scan(panel, scan.assign(r=scan["r"] + offset), quantity, **key)
    panel.set(xlabel="$r$", ylabel=style.get_quantity_label(quantity))


@FigureSpec(
    name="interpolation_methods",
    caption="The methods of interpolation against each other, on each test sample.",
    inputs=select_table("methods_summary"),
    order=125,
    is_default=lambda study: len(study.methods) > 1,
    variants=build_pair_variants,
)
def plot_interpolation_methods(
    drawing: Drawing, style: Style, table: pd.DataFrame, pair: str
) -> pd.DataFrame:
    rows, quantities = filter_rows(table, train=pair), (*PERFORMANCE, "ece")
    tests = list_test_samples(rows)
    grid = drawing.add_grid(len(tests), len(quantities), 2.4, 2.0)
    for row, test in zip(grid, tests, strict=True):
        for panel, quantity in zip(row, quantities, strict=True):
            _draw_method_scans(panel, style, filter_rows(rows, test=test), quantity)
            for value in filter_rows(table, train=test, test=test)[quantity]:
                panel.draw_horizontal_line(BENCHMARK, value, PALETTE[0], **BENCHMARK_APPEARANCE)
            panel.set(title=f"tested on {style.titles[test]}")
    benchmark_key = create_key(BENCHMARK, color=PALETTE[0], **BENCHMARK_APPEARANCE)
    drawing.add_legend([*create_method_keys(rows).values(), benchmark_key])
    drawing.add_footnote(f"{style.format_path(pair)}.\n{format_error_note(rows, quantities)}")
    return drawing.build_table()


@FigureSpec(
    name="interpolation_uncertainty",
    caption="The mean predictive width along the interpolation, and the width at equal "
    "predictive mean, which does not follow the tagger's confidence.",
    inputs=select_table("performance_summary"),
    order=140,
    condition=lambda study: study.plan.has_widths,
    variants=build_pair_variants,
)
def plot_interpolation_uncertainty(
    drawing: Drawing, style: Style, table: pd.DataFrame, pair: str
) -> pd.DataFrame:
    """Fig. 12."""
    scans = _select_method_scans(style, table, pair)
    draw_scan_grid(drawing, style, table, scans, ("sigma_pred", "sigma_parabola"))
    rows = pd.concat([filter_rows(table, train=pair), filter_rows(table, method="single")])
    drawing.add_footnote(format_error_note(rows, ["sigma_pred"]), rows["widths_converged"])
    return drawing.build_table()


@FigureSpec(
    name="continuous_calibration",
    caption="From points of the pair's interpolation, the training is reweighted onward to the "
    "calibration sample.",
    inputs=select_table("continuous_summary"),
    order=160,
    is_default=has_conditional,
    condition=lambda study: study.settings.calibration,
    variants=lambda study: build_onward_variants(study, calibration=study.settings.calibration),
)
def plot_continuous_calibration(
    drawing: Drawing,
    style: Style,
    table: pd.DataFrame,
    pair: str,
    calibration: str,
    starts: Sequence[float],
) -> pd.DataFrame:
    """Fig. 14."""
    _draw_onward_scans(drawing, style, table, pair, calibration, starts)
    return drawing.build_table()


@FigureSpec(
    name="weak_calibration",
    caption="The training is reweighted onward to data without labels, given as two mixtures "
    "with known signal fractions.",
    inputs=select_table("weak_summary"),
    order=180,
    condition=lambda study: study.weak,
    is_default=lambda study: False,
    variants=build_onward_variants,
)
def plot_weak_calibration(
    drawing: Drawing, style: Style, table: pd.DataFrame, pair: str, starts: Sequence[float]
) -> pd.DataFrame:
    _draw_onward_scans(drawing, style, table, pair, MIXTURES, starts)
    return drawing.build_table()


def _draw_onward_scans(
    drawing: Drawing,
    style: Style,
    table: pd.DataFrame,
    pair: str,
    calibration: str,
    starts: Sequence[float],
) -> None:
    """The scans from each r in `starts` on to `calibration`, a sample or the mixtures."""
    paths = [InterpolationPath.parse(pair).extend_to(r, calibration).name for r in reversed(starts)]
    scans = {style.format_path(path): filter_rows(table, train=path) for path in paths}
    quantities = (*PERFORMANCE, "ece")
    draw_scan_grid(drawing, style, table, scans, quantities)
    rows = filter_rows(pd.concat(scans.values()), test=calibration)
    note = format_error_note(rows, quantities)
    if calibration == MIXTURES:
        note += "\nPoints on the mixtures use no truth label. Their errors include the fractions'."
    else:
        note += f"\nNoise alone gives an ECE of about {rows['ece_floor'].median():.2g}."
    drawing.add_footnote(note)
