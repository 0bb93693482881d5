"""Digests of values, source files, input files and installed versions."""

import ast
import hashlib
import io
import json
import platform
import tokenize
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from jetgauge.io.files import PathLike, compute_checksum

MAX_HASHED_BYTES = 200_000_000  # of one job's files, since each start of the workflow reads them


def compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:20]


def compute_source_digest(path: Path) -> str:
    """Comments, docstrings and layout do not change the digest of Python code."""
    return _compute_file_digest(path, path.stat().st_ctime_ns, is_source=True)


@cache
def _compute_file_digest(path: Path, change_time: int, is_source: bool) -> str:
    """`change_time` invalidates the cached digest of a file that is modified."""
    if not is_source or path.suffix not in (".py", ".smk"):
        return compute_checksum(path)
    content = path.read_bytes()
    checksum = hashlib.sha256(content).hexdigest()
    # Parsing all sources takes seconds, in every job. A symlink is written and read atomically.
    version = platform.python_version()
    entry = user_cache_path("jetgauge") / "source-digests-1" / f"{checksum}{path.suffix}-{version}"
    with suppress(OSError):
        return str(entry.readlink())
    digest = _compute_syntax_digest(content, path.suffix) or checksum
    with suppress(OSError):  # The cache may be read-only.
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.symlink_to(digest)
    return digest


def _compute_syntax_digest(content: bytes, suffix: str) -> str | None:
    """None for invalid code, whose error the job that imports it reports."""
    try:
        if suffix == ".py":
            return compute_digest(ast.dump(ast.parse(content, optimize=2)))
        tokens = tokenize.tokenize(io.BytesIO(content).readline)
        ignored_types = (tokenize.COMMENT, tokenize.NL)
        return compute_digest([t.string for t in tokens if t.type not in ignored_types])
    except SyntaxError, tokenize.TokenError:
        return None


def stamp_files(paths: Iterable[PathLike]) -> dict[str, str | None]:
    """A digest of each file or directory listing, and None for a missing path.

    Above MAX_HASHED_BYTES in all, size and modification time replace a data file's checksum.
    """
    all_paths = list(map(Path, paths))
    statuses = {path: path.stat() for path in all_paths if path.is_file()}
    is_small = sum(status.st_size for status in statuses.values()) <= MAX_HASHED_BYTES

    def stamp_file(path: Path) -> str | None:
        if path.is_dir():
            return compute_digest(sorted({x.name for x in path.iterdir()} - {"__pycache__"}))
        if not (status := statuses.get(path)):
            return None
        if is_small or path.suffix == ".py":
            return _compute_file_digest(path, status.st_ctime_ns, is_source=path.suffix == ".py")
        return f"{status.st_size} bytes, modified at {status.st_mtime_ns} ns"

    return {str(path): stamp_file(path) for path in all_paths}


def make_relative(path: PathLike) -> Path:
    """Relative to the working directory if it is inside it, so that a study can be moved."""
    path = Path(path).absolute()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


@cache
def get_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
