"""The events and the jets that remain of each sample after each step, from its store."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.weights import compute_effective_size
from jetgauge.jets.container import UNMATCHED_WEIGHT
from jetgauge.jets.splits import SPLITS, select_stored_split
from jetgauge.jets.store import read_jet_columns, read_jet_fields, read_provenance
from jetgauge.settings import Splits

CLASS_LABELS = {"signal": 1, "background": 0}
COUNT_COLUMNS = ["events", "jets", "signal_jets", "background_jets"]
EFFECTIVE_COLUMNS = ["effective_jets", "effective_signal_jets", "effective_background_jets"]


def build_cut_flow(stores: Mapping[str, str], splits: Mapping[str, Splits]) -> pd.DataFrame:
    """A row has `events` or `jets`. Only the samples in `splits` get rows for their splits."""
    rows = []
    for sample, store in stores.items():
        provenance = read_provenance(store)
        steps = [*_count_events(provenance), *_count_jets(store, provenance, splits.get(sample))]
        rows += [{"sample": sample} | step for step in steps]
    columns = ["sample", "channel", "step", *COUNT_COLUMNS, *EFFECTIVE_COLUMNS]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(COUNT_COLUMNS, "Int64"))


def _iterate_event_files(provenance: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The entries of the files of events, including those behind an input that is a store."""
    for entry in provenance.get("files", ()):
        if "events" in entry.get("cut_flow", {}):
            yield entry
        else:
            yield from _iterate_event_files(entry.get("provenance", {}))


def _count_events(provenance: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Sum the cut flows of the files that have the same channel and the same cuts."""
    flows: dict[tuple[str | None, ...], Counter] = defaultdict(Counter)
    for entry in _iterate_event_files(provenance):
        flows[entry.get("channel"), *entry["cut_flow"]].update(entry["cut_flow"])
    for (channel, *_), flow in flows.items():
        yield from ({"channel": channel, "step": step, "events": x} for step, x in flow.items())


def _count_jets(
    store: str, provenance: Mapping[str, Any], splits: Splits | None
) -> Iterator[dict[str, Any]]:
    fields = read_jet_fields(store)
    label, weight = fields["label"], fields["weight"]

    def count_selected(step: str, mask: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
        masks = {"jets": mask}
        if (label >= 0).all():
            masks |= {f"{name}_jets": mask & (label == x) for name, x in CLASS_LABELS.items()}
        row: dict[str, Any] = {"step": step}
        for name, selection in masks.items():
            selected = weights[selection]
            row[name] = len(selected)
            row[f"effective_{name}"] = compute_effective_size(selected) if selected.any() else 0
        return row

    yield {"step": "read", "jets": len(label) + provenance.get("emptied_jets", 0)}
    event_weight = read_jet_columns(store, UNMATCHED_WEIGHT).get(UNMATCHED_WEIGHT, weight)
    yield count_selected("stored", np.ones(len(label), bool), event_weight)
    yield count_selected("matched", weight != 0, weight)
    if splits:
        for split in SPLITS:
            yield count_selected(split, select_stored_split(store, splits, split), weight)
