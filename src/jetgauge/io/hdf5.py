"""Atomic writes and verified reads of HDF5 files.

A file ends with a trailer that holds the CRC-32 of all the bytes before it. HDF5 ignores bytes
after its own end of file, so the file remains an ordinary HDF5 file.
"""

import io
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, write_atomically
from jetgauge.io.hdf5_structure import check_global_heaps, check_structure
from jetgauge.io.headers import check_format_header

TRAILER = struct.Struct("<16sI")
TRAILER_MARKER = b"jetgauge crc32\r\n"
BLOCK_BYTES = 1 << 20
# A file's timestamps may not change if it is modified again within this many seconds.
TIMESTAMP_RESOLUTION = 2.0
# What h5py and the JSON parser raise for damaged metadata.
DAMAGE_ERRORS = (
    OSError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    MemoryError,
)

_verified_files: set[tuple[int, ...]] = set()


class _DeferredErrorFile(io.FileIO):
    """Stores a write error instead of raising it: HDF5 crashes the process on a full disk."""

    write_error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        try:
            while remaining and not self.write_error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.write_error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return 0 if self.write_error else super().truncate(size)
        except OSError as error:
            self.write_error = error
            return 0


@contextmanager
def create_hdf5(path: PathLike, **options: Any) -> Iterator[h5py.File]:
    """Create an HDF5 file atomically. Takes no file lock, which shared file systems often lack."""
    with write_atomically(path) as partial_path, _DeferredErrorFile(partial_path, "w+") as raw_file:
        try:
            with h5py.File(raw_file, "w", **options) as file:
                yield file
            checksum = _compute_crc32(raw_file, raw_file.seek(0, os.SEEK_END))
            raw_file.write(TRAILER.pack(TRAILER_MARKER, checksum))
        finally:
            if raw_file.write_error:
                raise raw_file.write_error


@contextmanager
def open_hdf5(
    path: PathLike,
    format_name: str,
    version: int,
    check_version_1: Callable[[h5py.File], None] | None = None,
) -> Iterator[h5py.File]:
    """Open an undamaged file of `format_name`, with a version of at most `version`.

    A file is verified once per process, and again if it changes. A version 1 file has no checksum,
    so its structure is checked instead, and `check_version_1` may add checks of its content.
    """
    with add_error_context(path, OSError):
        status = Path(path).stat()
        key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        is_cacheable = abs(time.time() - status.st_ctime) > TIMESTAMP_RESOLUTION
        checksum, is_verified = read_checksum(path), key in _verified_files
        if checksum is not None and not is_verified:
            # Before HDF5 parses the file, since damaged metadata can crash it.
            _verify_checksum(path, status.st_size - TRAILER.size, checksum)
        with (
            report_damage(DAMAGE_ERRORS if checksum is None else ()),
            h5py.File(path, "r", driver="stdio", locking=False) as file,
        ):
            if requires_checks := checksum is None and not is_verified:
                check_global_heaps(path)
            check_format_header(file.attrs, format_name, version)
            if requires_checks:
                if file.attrs["format_version"] != 1:
                    raise JetgaugeError("the file is damaged or was modified: it has no checksum")
                check_structure(file)
                if check_version_1:
                    check_version_1(file)
            if is_cacheable:
                _verified_files.add(key)
            yield file


@contextmanager
def report_damage(error_types: tuple[type[Exception], ...] = DAMAGE_ERRORS) -> Iterator[None]:
    """Re-raise `error_types`, from reading a file without a checksum, as a JetgaugeError."""
    try:
        yield
    except error_types as error:
        cause = " ".join(str(error).split())
        raise JetgaugeError(f"the file is damaged or is not HDF5: {cause}") from error


def read_checksum(path: PathLike) -> int | None:
    """Return the checksum in the file's trailer, or None if it has no trailer."""
    with Path(path).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - TRAILER.size, 0))
        marker, checksum = TRAILER.unpack(file.read().ljust(TRAILER.size))
    return checksum if marker == TRAILER_MARKER else None


def _verify_checksum(path: PathLike, byte_count: int, expected: int) -> None:
    with io.FileIO(path) as file:
        if _compute_crc32(file, byte_count) != expected:
            raise JetgaugeError("the file is damaged or was modified: its checksum does not match")


def _compute_crc32(file: io.FileIO, byte_count: int) -> int:
    """Return the CRC-32 of the first `byte_count` bytes, and leave the file's position there."""
    file.seek(0)
    checksum = 0
    while block := file.read(min(BLOCK_BYTES, byte_count - file.tell())):
        checksum = zlib.crc32(block, checksum)
    return checksum
