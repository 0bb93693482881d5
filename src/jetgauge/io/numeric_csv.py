"""A tolerant reader of numeric columns from user-supplied CSV files."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike
from jetgauge.io.score_tables import read_table_columns
from jetgauge.io.weight_columns import find_weight_column

_BOOLEANS = {"true": "1", "false": "0"}


def read_numeric_columns(
    path: PathLike, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, np.ndarray]:
    """Read the `required` and `optional` columns of a CSV file or a table, ignoring their case.

    Lines above the header are ignored, and the separator is detected from the header. Empty rows,
    comments and repeated headers are skipped. A column `id` is parsed exactly, as uint64 jet ids.
    """
    with add_error_context(path, OSError, UnicodeError, csv.Error):
        if (columns := read_table_columns(path, required, optional)) is not None:
            return columns
        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
        header_index, separator, header = _find_header(lines, required)
        names = _normalize_names(header)
        if "weight" in optional and (weight_name := find_weight_column(names)):
            names = ["weight" if name == weight_name else name for name in names]
        selected = [name for name in (*required, *optional) if name in names]
        if duplicates := [name for name in selected if names.count(name) > 1]:
            raise JetgaugeError(f"has two columns named {duplicates[0]}")
        indices, rows = [names.index(name) for name in selected], []
        for line_number, cells in _iterate_records(
            lines, header_index + 1, separator, max(indices)
        ):
            if cells == header:
                continue
            if len(cells) <= max(indices) or "".join(cells[len(names) :]).strip():
                raise JetgaugeError(f"line {line_number} has {len(cells)} fields, not {len(names)}")
            rows.append(
                [_parse_number(cells[index], names[index], line_number) for index in indices]
            )
        if not rows:
            raise JetgaugeError(f"has no rows below the header on line {header_index + 1}")
    return {
        name: np.array(values, np.uint64 if name == "id" else float)
        for name, values in zip(selected, zip(*rows, strict=True), strict=True)
    }


def _iterate_records(
    lines: list[str], start: int, separator: str, separator_count: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each record that is neither empty nor a comment.

    A row of data has at least `separator_count` separators.
    """
    # Comments are removed before parsing, since a quote in one would swallow the following rows.
    lines = ["" if line.lstrip().startswith("#") else line for line in lines[start:]]
    reader, end = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        begin, end = end, reader.line_num
        row_count = sum(line.count(separator) >= separator_count for line in lines[begin:end])
        if row_count > 1:
            raise JetgaugeError(
                f"line {start + begin + 1} opens a quote that spans {row_count} rows, up to line "
                f"{start + end}; close or remove it"
            )
        is_quoted_comment = cells and cells[0].startswith("#") and not "".join(cells[1:]).strip()
        if "".join(cells).strip() and not is_quoted_comment:
            yield start + end, cells


def _normalize_names(cells: list[str]) -> list[str]:
    return [re.sub(r"^(event[ _]?)?labels?$", "label", cell.strip().lower()) for cell in cells]


def _find_header(lines: list[str], required: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """Return the line index, the separator and the cells of the header."""
    for line_index, line in enumerate(lines[:100]):
        for separator in ",;\t| ":
            cells = next(csv.reader([line.lstrip("#")], delimiter=separator, skipinitialspace=True))
            if set(required) <= set(_normalize_names(cells)) and (
                separator != " " or "," not in line
            ):
                return line_index, separator, cells
    raise JetgaugeError(f"found no header with the columns {' and '.join(required)}")


def _parse_jet_id(cell: str, line_number: int) -> int:
    """Parse a uint64. Programs without unsigned integers write its bits as a negative number."""
    if not (re.fullmatch(r"\s*-?\d{1,20}\s*", cell) and -(2**63) <= int(cell) < 2**64):
        raise JetgaugeError(
            f"line {line_number}: id is {cell!r}, not a whole number of 64 bits; "
            "spreadsheets and floats round ids, so keep them as text or integers"
        )
    return int(cell) % 2**64


def _parse_number(cell: str, column: str, line_number: int) -> float:
    if column == "id":
        return _parse_jet_id(cell, line_number)
    try:
        return float(cell)
    except ValueError:
        text = cell.strip().lower().replace("−", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise JetgaugeError(
            f"line {line_number}: is the comma in {column} {cell!r} a decimal point?"
        )
    try:
        return float(_BOOLEANS.get(text, text.replace(",", ".")))
    except ValueError:
        raise JetgaugeError(f"line {line_number}: {column} is {cell!r}, not a number") from None
