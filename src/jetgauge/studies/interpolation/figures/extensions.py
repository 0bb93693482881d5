"""Figures of the studies that go beyond the resilience paper."""

import pandas as pd

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.specs import FigureSpec, select_table
from jetgauge.plotting.style import Style
from jetgauge.results.performance import filter_rows
from jetgauge.studies.interpolation.figures.scan_artists import (
    create_method_keys,
    create_test_key,
    draw_scan,
    format_error_note,
    list_test_samples,
)
from jetgauge.studies.interpolation.figures.variants import build_tested_variants


@FigureSpec(
    name="several_samples",
    caption="AUC and calibration error over the first two exponents of an interpolation between "
    "several samples, with any others at zero.",
    inputs=select_table("several_summary"),
    order=190,
    condition=lambda study: study.several,
    is_default=lambda study: False,
)
def plot_several_samples(drawing: Drawing, style: Style, table: pd.DataFrame) -> pd.DataFrame:
    path = InterpolationPath.parse(table["train"].iloc[0])
    x, y, *others = (f"r_{target}" for target in path.targets)
    labels = [f"exponent towards {style.titles[target]}" for target in path.targets]
    table = filter_rows(table, **dict.fromkeys(others, 0))
    tests = list_test_samples(table)
    grid = drawing.add_grid(2, len(tests), width=2.4, height=2.2, sharex=True, sharey=True)
    for row, quantity in zip(grid, ("auc", "ece"), strict=True):
        # All panels share one scale. Its margin keeps a difference far below the error faint.
        margin, series = table[f"{quantity}_err"].median() / 2, style.get_quantity_label(quantity)
        scale = {"vmin": table[quantity].min() - margin, "vmax": table[quantity].max() + margin}
        for panel, test in zip(row, tests, strict=True):
            rows = filter_rows(table, test=test)
            appearance = {"s": min(400, 6000 / len(rows)), "marker": "s", "cmap": "cividis"}
            mappable = panel.draw_colour_mapped_points(
                series, rows[x], rows[y], rows[quantity], **appearance, **scale
            )
            panel.set(xlabel=labels[0], ylabel=labels[1], xlim=(-0.15, 1.15), ylim=(-0.15, 1.15))
            panel.set(title=f"tested on {style.titles[test]}")
            panel.axes.label_outer()
        drawing.figure.colorbar(mappable, ax=[panel.axes for panel in row], label=series, pad=0.02)
    errors = (table[name].median() for name in ("auc_err", "ece_err"))
    note = "Means over seeds. Statistical error: {:.2g} (AUC), {:.2g} (ECE).".format(*errors)
    drawing.add_footnote(f"At the origin: {style.titles[path.source]}. {note}")
    return drawing.build_table()


@FigureSpec(
    name="adversarial_cost",
    caption="What it costs to decorrelate the tagger from the sample with an adversary, beside "
    "the interpolations between the same two samples.",
    inputs=select_table("adversarial_summary"),
    order=200,
    condition=lambda study: study.adversarial,
    is_default=lambda study: False,
    variants=build_tested_variants,
)
def plot_adversarial_cost(
    drawing: Drawing, style: Style, table: pd.DataFrame, pair: str, test: str
) -> pd.DataFrame:
    left, right = drawing.add_grid(1, 2, height=2.9, sharey=True).flat
    table = filter_rows(table, train=pair)
    scan = filter_rows(table, method="adversarial")
    strengths = sorted(scan["strength"].unique())
    scan = scan.assign(step=scan["strength"].map(strengths.index))
    test_keys = {sample: create_test_key(style, sample) for sample in scan["test"].unique()}
    for sample, key in test_keys.items():
        draw_scan(left, filter_rows(scan, test=sample), "auc", "step", **key)
    left.axes.set_xticks(range(len(strengths)), [f"{strength:g}" for strength in strengths])
    left.axes.tick_params(axis="x", which="minor", length=0)
    left.set(xlabel="strength of the adversary", ylabel="AUC", title=style.format_path(pair, "and"))
    left.add_legend(test_keys.values())

    method_keys = create_method_keys(table)
    for method, key in method_keys.items():
        rows = filter_rows(table, method=method, test=test)
        rows = rows.sort_values("strength" if method == "adversarial" else "r")
        spreads = rows[["auc_spread", "background_dependence_spread"]].fillna(0).to_numpy().T
        x, y = rows["background_dependence"], rows["auc"]
        right.draw_points(key["label"], x, y, *spreads, elinewidth=0.6, **key)
    right.set(xlabel=f"largest shift in {style.background} efficiency\nbetween the two samples")
    right.set(title=f"tested on {style.titles[test]}", xlim=(0, None))
    right.record_texts(ylabel="AUC")
    right.add_legend()
    drawing.add_footnote(format_error_note(scan, ["auc"]))
    return drawing.build_table()
