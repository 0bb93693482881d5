"""Checking a results directory, wherever it has been copied to, against its records."""

import json
from collections.abc import Iterator
from pathlib import Path

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike, compute_checksum, write_atomically
from jetgauge.pipeline.provenance import read_json

PUBLISHED_DIRECTORIES = ("tables", "figures")  # in which every file must have a record


def list_records(root: PathLike) -> dict[Path, Path]:
    """The record of each result, by the result's path."""
    directory = Path(root, "provenance")
    records = {
        Path(root, path.relative_to(directory)).with_suffix(""): path
        for path in sorted(directory.rglob("[!.]*.json"))
    }
    if not records:
        raise JetgaugeError(f"{root} has no records under provenance/; name results/NAME")
    return records


def find_mismatches(root: PathLike) -> Iterator[tuple[Path, str]]:
    """Yield each file that is not as its job wrote it, with the reason."""
    records = list_records(root)
    for path, record_path in records.items():
        if not isinstance(record := read_json(record_path), dict) or "sha256" not in record:
            yield path, "its record is damaged"
        elif not path.exists():
            yield path, "is missing"
        elif compute_checksum(path) != record["sha256"]:
            yield path, "has changed"
    for name in PUBLISHED_DIRECTORIES:
        for path in sorted(Path(root, name).rglob("[!.]*")):
            if path.is_file() and path not in records:
                yield path, "has no record"


def update_record(record_path: Path, result: Path, **fields: object) -> None:
    """Record that `result` was written again."""
    record = (read_json(record_path) or {}) | fields
    record |= {"sha256": compute_checksum(result), "bytes": result.stat().st_size}
    with write_atomically(record_path) as partial_path:
        partial_path.write_text(json.dumps(record, indent=1))
