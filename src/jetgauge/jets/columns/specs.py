"""The values of a column mapping: `name`, `name[2]`, `name[2, :]`, `PX_{}` and constants."""

import difflib
import re
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.tabular.base import Chunk, Shape, Table
from jetgauge.jets.mapping import ColumnSpec


@dataclass(frozen=True)
class Selection:
    """Columns of a table, stacked if there are several, and an index into their rows."""

    names: tuple[str, ...]
    shape: Shape  # of a row of the result
    index: tuple[Any, ...] = ()
    is_stacked: bool = False

    def evaluate(self, chunk: Chunk) -> Any:
        if self.is_stacked:
            return np.stack([convert_to_numpy(chunk[name]) for name in self.names], axis=1)
        values = chunk[self.names[0]]
        try:
            return values[self.index] if self.index else values
        except IndexError as error:
            raise JetgaugeError(f"a row of {self.names[0]} is too short for its index") from error


def convert_to_numpy(values: Any, missing_value: float = np.nan) -> np.ndarray:
    """Convert a rectangular array. Null entries become `missing_value`."""
    if not isinstance(values, np.ndarray):
        with add_error_context("a column needs the same number of values in each row", ValueError):
            values = values.to_numpy()
    if np.ma.is_masked(values):
        return np.ma.filled(values.astype(float), missing_value)
    return np.asarray(values)


def find_column(table: Table, *names: str) -> str | None:
    """Return the first of `names` that `table` has, ignoring case unless that is ambiguous."""

    def normalize_name(name: str) -> str:
        return name.lower().replace("/", ".").strip(". ")

    for name in names:
        if name in table.types:
            return name
        key = normalize_name(name)
        if len(matches := [x for x in table.types if normalize_name(x) == key]) == 1:
            return matches[0]
    return None


def resolve_specs(table: Table, spec: ColumnSpec) -> list[Selection | float]:
    parts = spec if isinstance(spec, list) else [spec]
    return [resolve_selection(table, part) if isinstance(part, str) else part for part in parts]


def resolve_selection(table: Table, spec: str) -> Selection:
    if name := find_column(table, spec):
        return Selection((name,), table.get_shape(name))
    if match := re.fullmatch(r"(.+?)\[ *(-?\d+) *(, *: *)?\]", spec):
        column = resolve_selection(table, match[1])
        axis, index = len(column.shape) - 1 - bool(match[3]), int(match[2])
        size = column.shape[axis] if axis >= 0 else 0
        if column.is_stacked or column.index or not (size is None or -size <= index < size):
            raise JetgaugeError(f"{spec} is out of range: a row has the shape {column.shape}")
        shape = column.shape[:axis] + column.shape[axis + 1 :]
        return Selection(column.names, shape, (..., index, *[slice(None)] * bool(match[3])))
    if match := re.fullmatch(r"(.*)\{(?:(\d+):(\d+):([1-9]\d*))?\}(.*)", spec):
        prefix, *bounds, suffix = match.groups()
        numbers = (
            range(*map(int, bounds))
            if bounds[0]
            else count(f"{prefix}0{suffix}" not in table.types)
        )
        candidates = (f"{prefix}{number:d}{suffix}" for number in numbers)
        names = list(takewhile(table.types.__contains__, candidates))
        if not names or (isinstance(numbers, range) and len(names) < len(numbers)):
            missing = numbers[len(names)] if isinstance(numbers, range) and numbers else 0
            raise JetgaugeError(f"has no column {prefix}{missing}{suffix}")
        return Selection(tuple(names), (len(names),), is_stacked=True)
    if flags := list_flag_columns(table, spec):
        return Selection(tuple(flags.values()), (len(flags),), is_stacked=True)
    similar = difflib.get_close_matches(spec, table.types, 1)
    raise JetgaugeError(
        f"has no column {spec}" + (f"; a similar one is {similar[0]}" if similar else "")
    )


def list_flag_columns(table: Table, spec: ColumnSpec) -> dict[str, str]:
    """For a `spec` such as label_*, return the matching columns by the rest of their names."""
    if not (isinstance(spec, str) and spec.endswith("*")):
        return {}
    return {x.removeprefix(spec[:-1]): x for x in table.types if x.startswith(spec[:-1])}
