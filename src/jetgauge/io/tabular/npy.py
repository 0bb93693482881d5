"""NumPy's .npy and .npz files. Rows are streamed, so memory does not grow with the file."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from jetgauge.io.tabular.base import ArrayTable, Table, report_damage

SINGLE_ARRAY = "array"  # the column of an .npy file


class NpyArray:
    """One array in .npy format, from a file or a member of an .npz archive."""

    def __init__(self, file: IO[bytes]) -> None:
        is_version_1 = npy_format.read_magic(file) == (1, 0)
        read_header = (
            npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
        )
        self.shape, self._is_fortran_order, self.dtype = read_header(file)
        self._file, self._data_offset = file, file.tell()
        self._whole_array: np.ndarray | None = None

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._is_fortran_order:  # No row is contiguous, so the whole array is read.
            if self._whole_array is None:
                self._whole_array = self._read(0, self.shape[::-1]).T
            return self._whole_array[rows]
        start, stop, _ = rows.indices(self.shape[0])
        return self._read(start, (stop - start, *self.shape[1:]))

    def _read(self, start: int, shape: tuple[int, ...]) -> np.ndarray:
        row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self._file.seek(self._data_offset + start * row_bytes)
        data = self._file.read(shape[0] * row_bytes)
        if len(data) < shape[0] * row_bytes:
            raise EOFError(f"truncated: read {len(data)} of {shape[0] * row_bytes} bytes")
        return np.frombuffer(data, self.dtype).reshape(shape)


@contextmanager
def open_tables(file: IO[bytes]) -> Iterator[dict[str, Table]]:
    is_archive = file.read(2) == b"PK"
    file.seek(0)
    file_type = ".npz" if is_archive else ".npy"
    with ExitStack() as stack:
        with report_damage(file_type):
            if is_archive:
                archive = stack.enter_context(zipfile.ZipFile(file))
                arrays = {
                    name.removesuffix(".npy"): NpyArray(stack.enter_context(archive.open(name)))
                    for name in archive.namelist()
                    if name.endswith(".npy")
                }
            else:
                arrays = {SINGLE_ARRAY: NpyArray(file)}
        yield {"": ArrayTable(arrays, file_type)}
