"""HepMC2 and HepMC3 text, plain or compressed.

pyhepmc silently reads a damaged or truncated file as a shorter one. This module therefore splits
the text into events, and checks that each of them is complete.
"""

import bz2
import gzip
import io
import logging
import lzma
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyhepmc
from compression import zstd

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.jets.container import Jets
from jetgauge.jets.event_numbers import are_event_numbers
from jetgauge.jets.events import CutFlow, Events, select_leading_jets
from jetgauge.jets.formats.hepmc_events import HEPMC2, HEPMC3, detect_dialect
from jetgauge.jets.inputs import Cuts, Input, convert_weight_name
from jetgauge.jets.mapping import MAX_COLUMNS

log = logging.getLogger(__name__)

BATCH_EVENTS = 100
BLOCK_BYTES = 2**20
MAX_EVENT_BYTES = 2**28
# MadGraph appends the merging scale, which is 0 without merging.
NOMINAL_WEIGHT_PATTERN = re.compile(r"|0|default|nominal|weight(_merging=0\.0*)?", re.IGNORECASE)
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
START_MARKERS = (HEPMC2.start_marker, HEPMC3.start_marker)
END_MARKER = b"-END_EVENT_LISTING"
MISSING_END_MESSAGE = "truncated: the line END_EVENT_LISTING does not follow the last event"


def read_hepmc(
    source: Input,
    cut_flow: CutFlow,
    transform: Callable[[Iterator[Events]], Iterator[Events]] = iter,
) -> Iterator[Jets]:
    """Yield the leading jets of a file. `transform`, such as a detector, precedes clustering."""
    with Path(source.path).open("rb") as raw_file:
        prefix = raw_file.peek(8)
        openers = [opener for magic, opener in DECOMPRESSORS.items() if prefix.startswith(magic)]
        try:
            stream = openers[0](raw_file) if openers else raw_file
            batches = read_events(stream, source.weight, requested_columns=source.jet_columns)
            yield from select_leading_jets(
                transform(batches), source.cuts or Cuts(), source.default_label, cut_flow
            )
        except (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            raise JetgaugeError(f"the compressed file is truncated or damaged ({error})") from error
    if 0 in cut_flow.values():
        raise JetgaugeError(f"no jet passes the cuts ({cut_flow})")
    log.info("%s: %s", source.path, cut_flow)


def read_events(
    stream: IO[bytes],
    weight: str | None = None,
    trusted: bool = False,
    requested_columns: Collection[str] = (),
) -> Iterator[Events]:
    """Yield the final states in HepMC text, in GeV, with the nominal weight or `weight`.

    `trusted` text comes directly from a generator. Its events are not checked one by one, but it
    must end with END_EVENT_LISTING, which shows that the generator did not crash. Of more than
    MAX_COLUMNS named weights, only `requested_columns` are kept. Those may include `row_index`.
    """
    pyhepmc.Setup.print_errors = pyhepmc.Setup.print_warnings = False
    event_count, is_numbered = 0, False
    for header, texts in _iterate_batches(stream, requires_end_marker=trusted):
        dialect = detect_dialect(texts[0])
        for event_index, text in enumerate([] if trusted else texts, event_count):
            if not dialect.is_complete(text):
                raise JetgaugeError(f"event {event_index} is damaged or truncated")
        parts = [dialect.start_marker, header, *map(dialect.strip_particles, texts), b"\n"]
        buffer = pyhepmc.io.pyiostream(io.BytesIO(b"".join(parts)), BLOCK_BYTES)
        reader, rows = dialect.reader_class(buffer), []
        for event_index, text in enumerate(texts, event_count):
            event = pyhepmc.GenEvent()
            with add_error_context(f"event {event_index} is damaged", RuntimeError, ValueError):
                if not reader.read_event(event):
                    raise JetgaugeError("its units or weights cannot be read")
                momenta, ids = dialect.parse_final_state(text)
            in_mev = event.momentum_unit == pyhepmc.Units.MEV
            momenta = momenta / 1000 if in_mev else momenta
            names, values = event.run_info.weight_names if event.run_info else [], event.weights
            named = dict(zip(names, values, strict=False))
            nominal = _select_weight(named, values, weight)
            rows.append((momenta, ids, nominal, named, event.event_number))
        all_momenta, all_ids, weights, named_weights, numbers = zip(*rows, strict=True)
        # Generated jets are split by id, since every shard has the same event numbers.
        if not (event_count or trusted):
            is_numbered = are_event_numbers(np.array(numbers))
        jet_columns = _collect_named_weights(named_weights, requested_columns)
        if "row_index" in requested_columns:
            jet_columns["row_index"] = event_count + np.arange(len(texts))
        event_count += len(texts)
        counts = np.array([len(ids) for ids in all_ids])
        columns = (np.vstack(all_momenta), np.hstack(all_ids), np.array(weights))
        yield Events(
            counts,
            *columns,
            number=np.array(numbers) if is_numbered else None,
            jet_columns=jet_columns,
        )
    if not event_count:
        raise JetgaugeError("holds no events")


def _iterate_records(stream: IO[bytes]) -> Iterator[bytes]:
    """Split the text before each event. Each record but the first starts with a newline."""
    remainder = stream.read(BLOCK_BYTES)
    if not any(marker in remainder for marker in START_MARKERS):
        raise JetgaugeError(
            "not a format that jetgauge reads: HepMC2 or HepMC3 text, ROOT, Parquet, HDF5, "
            ".npz, .npy, or a tar archive of ROOT files"
        )
    while True:
        # The block size doubles within a large event, so it is scanned only a few times.
        block = stream.read(max(BLOCK_BYTES, len(remainder)))
        first, *others = (remainder + block).replace(b"\r", b"").split(b"\nE ")
        *complete_records, remainder = first, *(b"\nE " + text for text in others)
        if len(remainder) > MAX_EVENT_BYTES:
            raise JetgaugeError(f"has an event of more than {MAX_EVENT_BYTES >> 20} MB")
        yield from filter(None, complete_records)
        if not block:
            yield remainder
            return


def _iterate_batches(
    stream: IO[bytes], requires_end_marker: bool
) -> Iterator[tuple[bytes, list[bytes]]]:
    """Yield (header, event texts) batches. Concatenated files have several headers."""
    records = _iterate_records(stream)
    header, texts, has_end_marker = next(records), list[bytes](), True
    for record in records:
        if len(texts) == BATCH_EVENTS:
            yield _trim_header(header), texts
            texts = []
        text, marker, remainder = record.partition(b"\nHepMC::")
        texts.append(text)
        has_end_marker = END_MARKER in remainder.partition(b"\n")[0]
        if has_end_marker:
            yield _trim_header(header), texts
            header, texts = remainder.partition(b"\n")[2], []
        elif marker or b"HepMC::" in text:
            raise JetgaugeError(MISSING_END_MESSAGE)
    if not has_end_marker:
        if requires_end_marker or not texts[-1].endswith(b"\n"):
            raise JetgaugeError(MISSING_END_MESSAGE)
        yield _trim_header(header), texts
        log.warning("the file has no END_EVENT_LISTING, so later events may be missing")


def _trim_header(header: bytes) -> bytes:
    """Return the text after the last start marker, without banners and listings without events."""
    _, *listings = re.split(b"|".join(START_MARKERS), header)
    if not listings:
        raise JetgaugeError("has events after END_EVENT_LISTING")
    return listings[-1]


def _collect_named_weights(
    events: Sequence[dict[str, float]], requested_columns: Collection[str]
) -> dict[str, np.ndarray]:
    """Return (E,) jet columns of the weights that all `events` have. A single one is no column."""
    columns = {convert_weight_name(x): x for x in events[0] if all(x in event for event in events)}
    if not 1 < len(columns) <= MAX_COLUMNS:
        requested = set(map(convert_weight_name, requested_columns))
        columns = {column: name for column, name in columns.items() if column in requested}
    return {column: np.array([event[name] for event in events]) for column, name in columns.items()}


def _select_weight(named: dict[str, float], weights: list[float], weight_name: str | None) -> float:
    names = list(named)
    if weight_name is None and (len(weights) < 2 or not names):
        return weights[0] if weights else 1.0
    for name, value in named.items():
        if name == weight_name or (weight_name is None and NOMINAL_WEIGHT_PATTERN.fullmatch(name)):
            return value
    description = "nominal weight" if weight_name is None else f"weight {weight_name!r}"
    raise JetgaugeError(
        f"has no {description} among {names[:5]}{' and more' * (len(names) > 5)}; "
        "name one with --weight or the key weight"
    )
