"""Reading a table into chunks of Jets."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.tabular.base import ArrayTable, Chunk, Table
from jetgauge.jets.build import build_jets, build_jets_without_particles
from jetgauge.jets.columns.labels import SKIPPED, Labeller
from jetgauge.jets.columns.layout import Layout
from jetgauge.jets.columns.particles import compute_kinematics, compute_types, convert_jet_columns
from jetgauge.jets.columns.rows import RowReader
from jetgauge.jets.columns.specs import Selection
from jetgauge.jets.container import Jets
from jetgauge.jets.event_numbers import add_event_numbers, are_event_numbers
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import MAX_USUAL_PT, PARTICLE_KEYS

log = logging.getLogger(__name__)

CHUNK_JETS, CHUNK_EVENTS, CHUNK_SLOTS = 5_000, 1_000, 1_000_000


def read_table(
    table: Table, layout: Layout, source: Input, labels: np.ndarray | None = None
) -> Iterator[Jets]:
    """Yield the jets in the order of the rows. `labels` has one for each jet, if given."""
    mapping, reader = layout.mapping, RowReader(table, layout.mapping)
    if labels is not None and "label" in mapping.jets:
        raise JetgaugeError(f"has stored labels, which conflict with labels {source.labels}")
    has_labels = labels is not None or "label" in mapping.jets
    if not has_labels and source.signal_classes and not source.allows_titles:
        raise JetgaugeError("has no label column, so it has no classes to select")
    column = str(mapping.jets.get("label", source.labels))
    labeller = Labeller(column, layout.get_class_values(table), layout.default_sides, source)
    used = set(reader.list_column_names())
    if layout.reports_unused and (unused := [name for name in table.types if name not in used]):
        log.warning("%s: not using the arrays %s", source.path, ", ".join(unused))
    first_row, first_jet, is_numbered, skipped = 0, 0, None, Counter[str]()
    for chunk in _iterate_chunks(table, reader):
        counts, particles, columns, row_index = reader.read_rows(chunk)
        jet_count = len(counts)
        positions = {"row_index": first_row + row_index}
        if reader.has_event_rows:
            positions["jet_index"] = np.arange(jet_count) - np.searchsorted(row_index, row_index)
        first_row += len(chunk[reader.list_column_names()[0]])
        if labels is not None:
            columns["label"] = labels[first_jet : first_jet + jet_count]
            if len(columns["label"]) < jet_count:
                raise JetgaugeError(f"has more jets than the {len(labels)} in {source.labels}")
        keep_mask = np.ones(jet_count, bool)
        if reader.allows_empty_jets:
            keep_mask = counts > 0
            skipped["without particles"] += jet_count - int(keep_mask.sum())
        label = class_index = np.full(jet_count, source.default_label)
        if has_labels:
            label, class_index = np.zeros((2, jet_count), np.int16)
            values = columns["label"][keep_mask]
            label[keep_mask], class_index[keep_mask] = labeller.assign_labels(values, first_jet)
            skipped["of other classes"] += (label == SKIPPED).sum()
            keep_mask &= label != SKIPPED
        if is_numbered is None and jet_count:
            numbers = columns.get("event_number")
            is_numbered = numbers is not None and are_event_numbers(numbers)
        if not keep_mask.all():
            particle_mask = np.repeat(keep_mask, counts)
            particles = {key: values[particle_mask] for key, values in particles.items()}
            columns = {key: values[keep_mask] for key, values in columns.items()}
            counts, label = counts[keep_mask], label[keep_mask]
            class_index, row_index = class_index[keep_mask], row_index[keep_mask]
        if len(counts):
            jets = _build_chunk(layout, counts, particles, columns, label, first_jet)
            if source.column_mapping and mapping.momentum_unit is None and not first_jet:
                _check_unit(jets)
            if has_labels and labeller.classes:
                jets = replace(jets, classes=labeller.classes)
                jets = jets.add_jet_columns(class_index=class_index)
            if is_numbered:
                jets = add_event_numbers(jets, columns["event_number"])
            elif reader.has_event_rows:
                jets = jets.add_jet_columns(split_id=jets.id[np.searchsorted(row_index, row_index)])
            if "row_index" in source.jet_columns:
                jets = jets.add_jet_columns(**{k: x[keep_mask] for k, x in positions.items()})
            yield jets
        first_jet += jet_count
    if labels is not None and len(labels) != first_jet:
        raise JetgaugeError(f"has {first_jet} jets, but {source.labels} has {len(labels)} labels")
    if first_jet and skipped["of other classes"] == first_jet and not source.allows_empty:
        raise JetgaugeError(
            f"has no jets of the classes {' and '.join(labeller.classes)}; give --label, "
            "or --signal-classes and --background-classes"
        )
    for reason, count in (+skipped).items():
        log.warning("%s: skipped %d jets %s", source.path, count, reason)


def _check_unit(jets: Jets) -> None:
    """Soft jets in MeV stay below the limit on a particle's pT."""
    pt = np.median(jets.pt[jets.offsets[:-1]] if jets.has_particles else jets.jet_columns["pt"])
    if pt > MAX_USUAL_PT:
        raise JetgaugeError(f"cannot tell the unit of pT values near {pt:.0f}; set momentum_unit")


def _iterate_chunks(table: Table, reader: RowReader) -> Iterator[Chunk]:
    names = reader.list_column_names()
    slot_count = max(math.prod(filter(None, x.shape)) for x in reader.list_selections())
    chunk_rows = CHUNK_EVENTS if reader.has_event_rows else CHUNK_JETS
    chunk_rows = max(1, min(chunk_rows, CHUNK_SLOTS // slot_count))
    if not reader.is_flat:
        return table.iterate_chunks(names, chunk_rows)
    (selection,) = reader.jets["particle_count"]
    assert isinstance(table, ArrayTable) and isinstance(selection, Selection)
    chunks = table.iterate_chunks(selection.names, 100 * CHUNK_JETS)
    counts = np.concatenate([np.zeros(0, int), *map(selection.evaluate, chunks)])
    if not ((counts >= 0) & (counts % 1 == 0)).all():
        raise JetgaugeError(f"{selection.names[0]} must hold integers that are at least 0")
    return table.iterate_chunks(names, chunk_rows, counts.astype(np.int64))


def _build_chunk(
    layout: Layout,
    counts: np.ndarray,
    particles: dict[str, np.ndarray],
    columns: dict[str, Any],
    label: np.ndarray,
    first_jet: int,
) -> Jets:
    mapping, weight = layout.mapping, columns.get("weight")
    jet_columns = convert_jet_columns(columns, mapping)
    if not mapping.particles:
        return build_jets_without_particles(jet_columns, label, weight, first_jet)
    pt, rapidity, phi, mass = compute_kinematics(particles, jet_columns, counts, mapping, first_jet)
    types = compute_types(particles, mapping)
    extra = {key: values for key, values in particles.items() if key not in PARTICLE_KEYS}
    if types is None and "charge" in particles:
        extra["charge"] = particles["charge"]
    if mass is not None:
        extra["mass"] = mass
    jets = build_jets(counts, pt, rapidity, phi, types, label, weight, first_jet, extra)
    return jets.add_jet_columns(**jet_columns)
