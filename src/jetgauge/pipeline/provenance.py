"""How each result was made, as results/NAME/provenance/PATH.json for results/NAME/PATH."""

import json
import os
import platform
import resource
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jetgauge.io.files import PathLike, compute_checksum, write_atomically
from jetgauge.io.headers import create_format_header
from jetgauge.pipeline.digests import compute_digest
from jetgauge.settings import hardware_used

FORMAT = ("provenance", 1)
PACKAGES = (
    *("jetgauge", "torch", "numba", "numpy", "scipy", "pandas", "h5py", "matplotlib"),
    *("awkward", "fastjet", "particle", "pyhepmc", "uproot"),
)
LARGE_BYTES = 1_000_000_000  # A larger input is not read again just for its checksum.


def read_json(path: PathLike) -> dict[str, Any] | None:
    """None if the file is missing or incomplete."""
    try:
        return json.loads(Path(path).read_bytes())
    except FileNotFoundError, ValueError:
        return None


def get_record_path(result: PathLike) -> Path:
    parts = Path(result).parts
    return Path(*parts[:2], "provenance", *parts[2:-1], f"{parts[-1]}.json")


def read_record(result: PathLike) -> dict[str, Any] | None:
    return read_json(get_record_path(result))


def compute_input_checksums(paths: Iterable[str]) -> dict[str, str]:
    def get_checksum(path: str) -> str:
        size = Path(path).stat().st_size
        record = read_record(path) if size > LARGE_BYTES else None
        return record["sha256"] if record and record["bytes"] == size else compute_checksum(path)

    return {path: get_checksum(path) for path in paths}


def _measure_usage() -> dict[str, float]:
    """Of this process since its start, and of its finished children, such as a generator."""
    usages = [resource.getrusage(x) for x in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return {
        "cpu_seconds": round(sum(usage.ru_utime + usage.ru_stime for usage in usages), 2),
        "peak_mem_mb": round(sum(usage.ru_maxrss for usage in usages) * unit_bytes / 1e6),
    }


def write_records(
    outputs: Iterable[str],
    function_name: str,
    fingerprint: Mapping[str, Any],
    inputs: Mapping[str, str],
    dependencies: Mapping[str, str | None],
    measurements: Mapping[str, float],
) -> dict[str, str]:
    """Write a record for each of the `outputs`, and return their checksums."""
    settings = fingerprint["settings"]
    sections = [settings, *(value for value in settings.values() if isinstance(value, dict))]
    versions = {
        name: getattr(sys.modules[name], "__version__", None)
        for name in PACKAGES
        if name in sys.modules
    }
    shared_fields = create_format_header(*FORMAT) | {
        "job": function_name,
        "seed": next((section["seed"] for section in sections if "seed" in section), None),
        "settings": settings,
        "inputs": inputs,
        "dependencies": dependencies,
        "fingerprint": {"settings": compute_digest(settings), "code": fingerprint["code"]},
        "versions": {"python": platform.python_version(), **versions},
        "hardware": {"device": "cpu", "machine": platform.machine(), **hardware_used},
        "host": platform.node(),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        **measurements,
        **_measure_usage(),
    }
    checksums = {path: compute_checksum(path) for path in outputs}
    for path, checksum in checksums.items():
        record = shared_fields | {"sha256": checksum, "bytes": Path(path).stat().st_size}
        with write_atomically(get_record_path(path)) as partial_file:
            partial_file.write_text(json.dumps(record, indent=1, default=repr))
    return checksums
