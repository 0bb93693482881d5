"""Reading any supported file into Jets or a store. The format is detected from the content."""

import hashlib
import logging
import math
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from jetgauge import __version__
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, check_seekable
from jetgauge.io.outputs import check_replaceable
from jetgauge.io.tabular import MAGIC_BYTES
from jetgauge.jets.columns.labels import select_stored_classes
from jetgauge.jets.container import Jets, concatenate_jets
from jetgauge.jets.duplicates import reject_duplicate_jets, reject_duplicate_particles
from jetgauge.jets.inputs import Cuts, Input
from jetgauge.jets.spectra import SpectrumMatcher, restore_event_weights
from jetgauge.jets.splits import (
    SPLITS,
    apply_official_split,
    assign_split_keys,
    extract_official_split,
)
from jetgauge.jets.store import is_store, iterate_store, read_provenance, write_store
from jetgauge.jets.streaming import WINDOW_JETS, AnyJets, stream_jets
from jetgauge.jets.tables import read_archive, read_file
from jetgauge.settings import Splits

log = logging.getLogger(__name__)

FORMAT_TITLES = {
    "store": "a jet store",
    "table": "a table of jets",
    "tar": "a tar archive",
    "events": "a file of HepMC events",
}


def iterate_jets(
    file: PathLike | Input, metadata: dict[str, Any] | None = None
) -> Generator[Jets, None, None]:
    """Yield the jets of one file in chunks, in the file's order.

    Information gathered while reading, such as the cut-flow of events, is added to `metadata`.
    """
    source = _convert_to_input(file)
    with add_error_context(source.path, OSError):
        file_format = detect_format(source.path)
        _check_options(source, file_format)
    jet_count, ids = 0, []
    for jets in _read_format(source, file_format, {} if metadata is None else metadata):
        if source.label is not None and not jets.has_labels:
            jets = jets.relabel(source.label)
        if source.label is not None and (jets.label != source.label).any():
            raise JetgaugeError(
                f"{source.path}: has stored labels that differ from label {source.label}"
            )
        if file_format != "store" and jets.has_particles and not jets.grid:
            reject_duplicate_particles(jets, source.path, jet_count)
        if jets.grid and file_format != "store" and "row_index" in source.jet_columns:
            jets = jets.add_jet_columns(row_index=jet_count + np.arange(len(jets)))
        jet_count += len(jets)
        ids.append(_get_unique_ids(jets))
        if len(jets):
            yield jets
    if not jet_count and not source.allows_empty:
        raise JetgaugeError(f"{source.path}: holds no jets")
    if file_format != "store" and ids:
        reject_duplicate_jets([np.concatenate(ids)], [source.path])


def read_jets(file: PathLike | Input) -> Jets:
    return concatenate_jets(iterate_jets(file))


def open_file(file: PathLike | Input) -> AnyJets:
    """Like `read_jets`, but a large store stays on disk unless `file` changes its labels."""
    source = _convert_to_input(file)
    with add_error_context(source.path, OSError):
        _check_options(source, file_format := detect_format(source.path))
    can_stream = file_format == "store" and source.label is None and not source.signal_classes
    if can_stream and len(jets := stream_jets(source.path)) > WINDOW_JETS:
        return jets
    return read_jets(source)


def convert(
    files: Sequence[PathLike | Input],
    output: PathLike,
    min_pt: float = 0.0,
    *,
    labels: bool = False,
    both_classes: bool = False,
    particles: bool = False,
    references: Mapping[str, PathLike] | None = None,
    reweight_spectra: Sequence[str] | None = None,
    splits: Splits = Splits(),
) -> int:
    """Stream `files` into one store, without particles below `min_pt`. Returns the jet count.

    `labels`, `both_classes` and `particles` require them of the jets.
    With `references`, which are stores by name, a copy of one of their jets inherits its id and
    its split, and the copies within `files` share a split. With `reweight_spectra`, the stored
    weights match the classes' spectra in those variables, and in no others. The test jets of
    `splits` then have no influence on the other jets' weights.
    """
    sources = [_convert_to_input(file) for file in files]
    check_replaceable(output, "jet store", [source.path for source in sources])
    parts = [
        (source.path, metadata, iterate_jets(source, metadata))
        for source, metadata in zip(sources, _create_provenance_entries(sources), strict=True)
    ]
    return merge_into_store(
        parts,
        output,
        min_pt,
        labels=labels,
        both_classes=both_classes,
        particles=particles,
        references=references,
        reweight_spectra=reweight_spectra,
        splits=splits,
    )


def merge_into_store(
    parts: Sequence[tuple[PathLike, dict[str, Any], Iterable[Jets]]],
    output: PathLike,
    min_pt: float,
    *,
    labels: bool = False,
    both_classes: bool = False,
    particles: bool = False,
    references: Mapping[str, PathLike] | None = None,
    reweight_spectra: Sequence[str] | None = None,
    splits: Splits = Splits(),
    **metadata: Any,
) -> int:
    """Write a store from (path, provenance entry, jet chunks) `parts`. Returns the jet count."""
    if not 0 <= min_pt < math.inf:
        raise JetgaugeError(f"min_pt must be at least 0, not {min_pt}")
    paths, entries = [part[0] for part in parts], [part[1] for part in parts]
    provenance = {"jetgauge": __version__, **metadata, "files": entries, "min_pt": min_pt}
    path_summary = ", ".join(map(str, paths[:3])) + ", ..." * (len(paths) > 3)

    matcher = None
    if references is not None:
        from jetgauge.jets.matching import SplitMatcher  # SciPy loads slowly.

        matcher = SplitMatcher(references)

    spectra = None if reweight_spectra is None else SpectrumMatcher(reweight_spectra)

    key_chunks: dict[str, list[np.ndarray]] = {"split_id": [], "fixed_split": []}

    def compute_overrides() -> dict[str, np.ndarray]:
        columns = {}
        with add_error_context(path_summary):
            if matcher:
                provenance["matches"] = matcher.summary
                columns = matcher.resolve_splits(extract_official_split(provenance))
            if spectra:
                keys = {name: np.concatenate(x) for name, x in key_chunks.items()} | columns
                assigned = assign_split_keys(apply_official_split(keys, provenance), splits)
                columns |= spectra.compute_columns(assigned == SPLITS.index("test"))
        return columns

    def iterate_chunks() -> Iterator[Jets]:
        ids, found_labels, emptied_count = [[np.zeros(0, np.uint64)] for _ in parts], set(), 0
        for file_index, (path, entry, file_chunks) in enumerate(parts):
            entry["jets"] = 0
            for jets in file_chunks:
                if (labels or both_classes) and not jets.has_labels:
                    raise JetgaugeError(
                        f"{path}: holds no labels; list it under signal or background, "
                        "or name its label in a column mapping"
                    )
                if particles and not jets.has_particles:
                    raise JetgaugeError(
                        f"{path}: holds no particles, which a tagger needs for training"
                    )
                selected = jets.apply_pt_cut(min_pt)
                if spectra:
                    selected = restore_event_weights(selected)
                    with add_error_context(path):
                        spectra.add_jets(selected)
                    for name, chunks in key_chunks.items():
                        chunks.append(selected.get_jet_column(name))
                if matcher:
                    matcher.add_jets(selected, file_index)
                emptied_count += len(jets) - len(selected)
                entry["jets"] += len(selected)
                ids[file_index].append(_get_unique_ids(selected))
                found_labels.update(np.unique(selected.label).tolist())
                yield selected
        provenance["emptied_jets"] = emptied_count
        if not found_labels:
            reason = (
                f"with a particle above {min_pt:g} GeV"
                if emptied_count
                else "of the selected classes"
            )
            raise JetgaugeError(f"{path_summary}: no jets {reason}")
        if both_classes and len(found_labels) < 2:
            raise JetgaugeError(
                f"{path_summary}: every jet has label {found_labels.pop()}; both classes are needed"
            )
        reject_duplicate_jets([np.concatenate(file_ids) for file_ids in ids], paths)
        if emptied_count:
            log.warning("dropped %d jets with no particle above %g GeV", emptied_count, min_pt)

    return write_store(output, iterate_chunks(), provenance, compute_overrides)


def _get_unique_ids(jets: Jets) -> np.ndarray:
    """Without particles an id is a hash of a few columns, which may coincide by chance."""
    return jets.id if jets.has_particles else jets.id[:0]


def _convert_to_input(file: PathLike | Input) -> Input:
    source = file if isinstance(file, Input) else Input(file)
    for path in filter(None, (source.path, source.labels)):
        check_seekable(path)
    return source


def detect_format(path: PathLike) -> str:
    """Return "store", "table", "tar" or "events"."""
    with Path(path).open("rb") as file:
        prefix = file.read(262)
    if not prefix:
        raise JetgaugeError("the file is empty")
    if prefix.startswith(b"\x89HDF") and is_store(path):
        return "store"
    if prefix.startswith(tuple(MAGIC_BYTES)):
        return "table"
    return "tar" if prefix[257:] == b"ustar" else "events"


def _check_options(source: Input, file_format: str) -> None:
    """Raise for an option that would be ignored."""
    tables = ("table", "tar")
    formats = {"cuts": ("events",), "weight": ("events", *tables), "labels": ("table",)}
    formats |= {"column_mapping": tables, "jet_collection": tables}
    if not source.allows_titles:
        formats["signal_classes"] = ("store", *tables)
    for option, supported in formats.items():
        if getattr(source, option) and file_format not in supported:
            raise JetgaugeError(f"is {FORMAT_TITLES[file_format]}, which takes no {option}")


def _read_format(source: Input, file_format: str, metadata: dict[str, Any]) -> Iterator[Jets]:
    """Import the readers lazily, so that reading a store needs none of their libraries."""
    if file_format == "store":
        metadata["provenance"] = read_provenance(source.path)
        first_row = 0
        for jets in iterate_store(source.path):
            if "row_index" in source.jet_columns:
                jets = jets.add_jet_columns(row_index=first_row + np.arange(len(jets)))
            first_row += len(jets)
            with add_error_context(source.path):
                yield select_stored_classes(jets, source)
        return
    with add_error_context(source.path, OSError):
        if file_format == "events":
            from jetgauge.jets.events import CutFlow
            from jetgauge.jets.formats.hepmc import read_hepmc

            metadata.update(cuts=asdict(source.cuts or Cuts()), weight=source.weight)
            yield from read_hepmc(source, metadata.setdefault("cut_flow", CutFlow()))
        else:
            read_tables = read_archive if file_format == "tar" else read_file
            yield from read_tables(source, metadata)


def _create_provenance_entries(sources: Sequence[Input]) -> Iterator[dict[str, Any]]:
    """Yield each file's provenance entry. Raises on a checksum mismatch or a duplicate file."""
    path_by_digest: dict[str, PathLike] = {}
    for source in sources:
        algorithm, _, expected_digest = (source.checksum or "sha256").partition(":")
        with add_error_context(source.path, OSError), Path(source.path).open("rb") as file:
            digest = hashlib.file_digest(file, algorithm).hexdigest()
            if expected_digest and digest != expected_digest:
                raise JetgaugeError(
                    f"its {algorithm} is not the published one ({digest}, expected "
                    f"{expected_digest}); it is truncated or a different file: delete or replace it"
                )
            if digest in path_by_digest:
                raise JetgaugeError(f"the same file as {path_by_digest[digest]}")
        path_by_digest[digest] = source.path
        options = {"label": source.label, "split": source.split}
        entry = {"name": Path(source.path).name, algorithm: digest}
        yield entry | {key: value for key, value in options.items() if value is not None}
