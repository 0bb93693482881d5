"""Atomic writes and checksums of files and directories."""

import errno
import glob
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jetgauge.io.errors import JetgaugeError

PathLike = str | Path
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it only if the block succeeds.

    The block creates a file or a directory there. The temporary path is unique, so concurrent
    writers cannot interleave. If `path` is a symlink, its target is replaced.
    """
    path = Path(path).resolve() if Path(path).is_symlink() else Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name}")
    try:
        yield partial_path
        for written_path in _list_files(partial_path):
            # Without fsync, a system crash could persist the rename but not the content.
            with written_path.open("rb") as file:
                os.fsync(file.fileno())
        if partial_path.is_dir():
            _remove_path(path)
        partial_path.replace(path)
    except Exception as error:
        # After a failed write, PyTorch raises a second error that omits the cause.
        for cause in (error, error.__context__):
            if isinstance(cause, OSError) and cause.errno in DISK_FULL_ERRNOS:
                raise JetgaugeError(f"{path}: {os.strerror(cause.errno)}") from error
        raise
    finally:
        _remove_path(partial_path)


def remove_partial_files(path: PathLike, modified_before: float) -> None:
    """Remove the temporary files that killed writers of `path` left behind.

    Files newer than the timestamp `modified_before` are kept: their writer may still be running.
    """
    path = Path(path)
    for partial_path in path.parent.glob(f".{'[0-9a-f]' * 12}.{glob.escape(path.name)}"):
        with suppress(FileNotFoundError):
            if partial_path.stat().st_mtime < modified_before:
                _remove_path(partial_path)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _list_files(path: Path) -> list[Path]:
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def check_seekable(path: PathLike) -> None:
    """Reject a pipe before it is opened, which would block until a writer appears."""
    if Path(path).is_fifo() or Path(path).is_char_device():
        raise JetgaugeError(
            f"{path} is a pipe or a device, but jetgauge reads an input more than once; "
            "save it as a file"
        )


def compute_checksum(path: PathLike) -> str:
    """Return the SHA-256 of a file, or of a directory's files concatenated in path order."""
    digest = hashlib.sha256()
    for file_path in _list_files(Path(path)):
        with file_path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
