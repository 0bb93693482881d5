"""The interface of a table, and the tables that consist of separate arrays."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from jetgauge.io.errors import JetgaugeError, add_error_context

type Shape = tuple[int | None, ...]  # of one row; None is an axis of varying length
type Chunk = dict[str, Any]  # NumPy or awkward arrays by column name
MAX_ROW_VALUES = 10_000_000


def report_damage(file_type: str) -> AbstractContextManager[None]:
    """Wrap calls into a file library, which may raise any exception for a damaged file."""
    return add_error_context(f"not a complete {file_type} file", Exception)


class Table:
    """A tree, a frame, or a group of arrays."""

    types: dict[str, str]  # by column name, as text for the user
    row_count: int
    scalar_names: Collection[str] = ()  # single values that are stored beside the columns

    def get_shape(self, name: str) -> Shape:
        """Return the shape of one row of the column `name`."""
        array_type, shape = self.read_example(name).type.content, []
        while hasattr(array_type, "content") and array_type.parameter("__array__") != "string":
            if not str(array_type).startswith(("?", "option")):
                shape.append(getattr(array_type, "size", None))
            array_type = array_type.content
        return tuple(shape)

    def read_example(self, name: str) -> Any:
        """Return an awkward array with the type of the column `name`."""
        return self.read_first_rows(name, 1)

    def get_value_names(self, name: str) -> list[str]:
        """Return the names that the file gives to the values 0, 1, ... of the column `name`."""
        return []

    def iterate_chunks(self, names: Collection[str], chunk_rows: int) -> Iterator[Chunk]:
        raise NotImplementedError

    def read_first_rows(self, name: str, row_count: int) -> Any:
        for chunk in self.iterate_chunks([name], row_count):
            return chunk[name]
        raise JetgaugeError("holds no jets")


class Array(Protocol):
    """An array on disk, of which ranges of rows can be read."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray: ...


class ArrayTable(Table):
    """Arrays of any lengths. A field of a structured array is the column ARRAY/FIELD."""

    def __init__(self, arrays: Mapping[str, Array], file_type: str) -> None:
        self.arrays, self.file_type = arrays, file_type
        self.locations: dict[str, tuple[str, str | None]] = {}  # the array and the field
        for name, array in arrays.items():
            for field in (array.dtype.names or [None]) if array.shape else ():
                self.locations[f"{name}/{field}" if field else name] = name, field
        self.scalar_names = [name for name, array in arrays.items() if not array.shape]
        self.types = {name: self._describe_type(name) for name in self.locations}
        self.row_count = min(map(self.get_length, self.locations), default=0)

    def get_length(self, name: str) -> int:
        return self.arrays[self.locations[name][0]].shape[0]

    def get_shape(self, name: str) -> Shape:
        dtype = self._get_dtype(name)
        if dtype.hasobject and not dtype.metadata:
            raise JetgaugeError(
                f"{name} holds pickled objects, not numbers, and is never unpickled. Pad ragged "
                "arrays with zeros to one length, or save them flat with an array counts"
            )
        is_ragged = isinstance(dtype.metadata and dtype.metadata.get("vlen"), np.dtype)
        return self.arrays[self.locations[name][0]].shape[1:] + dtype.shape + (None,) * is_ragged

    def iterate_chunks(
        self, names: Collection[str], chunk_rows: int, counts: np.ndarray | None = None
    ) -> Iterator[Chunk]:
        """With (rows,) `counts`, the arrays with a row for each counted entry become ragged."""
        lengths = {name: self.get_length(name) for name in names}
        row_count = len(counts) if counts is not None else next(iter(lengths.values()))
        offsets = np.concatenate([[0], np.cumsum([] if counts is None else counts)]).astype(int)
        for name, length in lengths.items():
            shape = (length, *self.get_shape(name))
            if length != row_count and (counts is None or length != offsets[-1]):
                particles = f" with {offsets[-1]} particles" * (counts is not None)
                raise JetgaugeError(f"{name} has shape {shape} for {row_count} jets{particles}")
            if math.prod(filter(None, shape[1:])) > MAX_ROW_VALUES:
                raise JetgaugeError(f"{name} has more than {MAX_ROW_VALUES} values in a row")
        flat_names = [name for name in names if lengths[name] != row_count]
        for start in range(0, row_count, chunk_rows):
            stop = min(start + chunk_rows, row_count)
            chunk = self._read([x for x in names if x not in flat_names], slice(start, stop))
            if flat_names:
                flat = self._read(flat_names, slice(offsets[start], offsets[stop]))
                chunk_counts = np.diff(offsets[start : stop + 1])
                chunk |= {name: _unflatten(values, chunk_counts) for name, values in flat.items()}
            yield chunk

    def _read(self, names: Collection[str], rows: slice) -> Chunk:
        fields: dict[str, dict[str, str | None]] = {}
        for name in names:
            fields.setdefault(self.locations[name][0], {})[name] = self.locations[name][1]
        chunk = {}
        for array_name, field_by_name in fields.items():
            array: Any = self.arrays[array_name]
            if array.dtype.names and hasattr(array, "fields"):
                array = array.fields(list(field_by_name.values()))
            with report_damage(self.file_type):
                values = array[rows]
            for name, field in field_by_name.items():
                column = values[field] if field else values
                if None in self.get_shape(name):
                    column = _unflatten(np.concatenate(column), np.array(list(map(len, column))))
                chunk[name] = column
        return chunk

    def _get_dtype(self, name: str) -> np.dtype:
        array_name, field = self.locations[name]
        dtype = self.arrays[array_name].dtype
        return dtype[field] if field else dtype

    def _describe_type(self, name: str) -> str:
        dtype = self._get_dtype(name)
        shape = self.arrays[self.locations[name][0]].shape + dtype.shape
        return " * ".join([*map(str, shape), dtype.base.name])


def _unflatten(values: np.ndarray, counts: np.ndarray) -> Any:
    import awkward as ak

    return ak.unflatten(values.astype(values.dtype.newbyteorder("="), order="C"), counts)
