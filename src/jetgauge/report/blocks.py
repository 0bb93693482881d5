"""The parts of a report. All their texts are plain; the writers escape them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import pandas as pd

from jetgauge.report.rounding import format_cell


class Status(StrEnum):
    """In order of severity."""

    FAILED = "failed"
    UNDECIDED = "undecided"
    PASSED = "passed"


@dataclass(frozen=True)
class Check:
    topic: str  # which an answer lists if it rests on this check
    question: str
    status: Status
    finding: str
    remedy: str  # shown unless the check has passed


@dataclass(frozen=True)
class Point:
    label: str
    value: float
    low: float
    high: float
    is_highlighted: bool = False  # if the sentence quotes it


@dataclass(frozen=True)
class Chart:
    """Labelled values with their intervals, along one axis."""

    axis_label: str
    points: list[Point]
    reference: float | None = None  # the position of a vertical line


@dataclass(frozen=True)
class Answer:
    sentence: str
    details: str = ""
    chart: Chart | None = None
    table: str | None = None  # the name of the table that holds its numbers
    topics: Sequence[str] = ()
    config: dict[str, Any] = field(default_factory=dict)  # the keys that would ask the question


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]
    is_text: list[bool]  # for each column; numbers are aligned right
    latex_name: str | None = None  # the stem of its LaTeX file, if it has one


def create_point(label: str, value: float, error: float, is_highlighted: bool = False) -> Point:
    return Point(label, value, value - error, value + error, is_highlighted)


def build_table(
    title: str,
    caption: str,
    rows: pd.DataFrame,
    headings: Mapping[str, str],
    latex_name: str | None = None,
) -> Table:
    """A table of those columns in `headings` that `rows` has and that are not empty."""
    columns = [name for name in headings if name in rows and rows[name].notna().any()]
    cells = [[format_cell(row, name) for name in columns] for row in rows.to_dict("records")]
    is_text = [rows[name].dtype.kind not in "fi" for name in columns]
    return Table(title, caption, [headings[x] for x in columns], cells, is_text, latex_name)


def join_words(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
