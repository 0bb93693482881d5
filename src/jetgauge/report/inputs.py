"""The tables on the inputs: the cut flow, the effective jets and the copies."""

from collections.abc import Iterator

import pandas as pd

from jetgauge.report.blocks import Table, build_table
from jetgauge.report.context import Context

FIGURES = ("spectra",)
STEP_HEADINGS = {
    "read": "read",
    "stored": "with a particle above min_pt",
    "matched": "with a weight after matching",
    "train": "training",
    "validation": "validation",
    "test": "test",
}


def iterate_tables(context: Context) -> Iterator[Table]:
    rows = context.tables["cut_flow"]
    events, jets = rows.dropna(subset="events"), rows.dropna(subset="jets")
    if len(events):
        yield build_table(
            "Cut flow of the events",
            "An event that the generator vetoes early counts only in the first step.",
            context.apply_titles(events.astype({"events": int}), "sample"),
            {"sample": "sample", "channel": "channel", "step": "step", "events": "events"},
            "event_cut_flow",
        )
    counts = jets.pivot(index="sample", columns="step", values="jets")
    yield build_table(
        "Cut flow of the jets",
        f"Jets of the classes {context.signal} and {context.background}, or without labels. "
        "Matching the spectra gives no weight to a jet outside the range that the classes share. "
        "The splits are listed for the samples that are trained and tested on.",
        context.apply_titles(counts.loc[jets["sample"].unique()].reset_index(), "sample"),
        {"sample": "sample"} | STEP_HEADINGS,
        "cut_flow",
    )
    effective_rows = []
    for sample, steps in jets.set_index("step").groupby("sample", sort=False):
        columns = {f"effective_{x}_jets": y for x, y in context.study.class_titles.items()}
        has_labels = steps["signal_jets"].notna().any()
        for column, title in (columns if has_labels else {"effective_jets": "no labels"}).items():
            effective_rows.append({"sample": sample, "side": title, **steps[column].round()})
    headings = {"sample": "sample", "side": "class"} | STEP_HEADINGS
    yield build_table(
        "Effective jets",
        "The number of unweighted jets that would give the same precision. All errors rest on it.",
        context.apply_titles(pd.DataFrame(effective_rows), "sample"),
        headings | {"stored": "with the event weights", "matched": "with the spectra matched"},
        "effective_jets",
    )
    yield _build_copies_table(context, context.tables["samples"])


def _build_copies_table(context: Context, rows: pd.DataFrame) -> Table:
    originals = rows["matched_with"].map(
        lambda names: ", ".join(map(context.get_sample_title, names.split(", "))),
        na_action="ignore",
    )
    headings = {"sample": "sample", "split_by": "split by"}
    headings |= {"matched_jets": "copies of other samples' jets", "matched_with": "those samples"}
    headings |= {"matched_within_sample": "copies within the sample"}
    return build_table(
        "Copies of jets",
        "A copy has the split of its original, so no tagger is tested on a jet that trained it.",
        context.apply_titles(rows, "sample").assign(matched_with=originals),
        headings | {"conflicting_jets": "left out for conflicting splits"},
    )
