"""Checks of a budget's files that read only their metadata, and so can precede every job."""

from collections.abc import Collection, Iterable
from pathlib import Path

from pydantic import TypeAdapter

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.tabular.base import ArrayTable, Table
from jetgauge.jets.inputs import Input
from jetgauge.studies.sources import Sources


def check_variation_files(
    sources: Sources, samples: Iterable[str], score_columns: Collection[str]
) -> None:
    """Raise if one of `samples` has no jets, or if its files lack a column that it needs."""
    jet_columns: dict[str, Collection[str] | None] = {}  # by the sample that has the files
    for name in samples:
        origin, required = name, dict.fromkeys(score_columns, "score_column")
        while base := sources.samples[origin].base_sample:
            if column := sources.samples[origin].weight_column:
                required[column] = "weight_column"
            origin = base
        if origin not in jet_columns:
            with add_error_context(f"samples.{origin}"):
                jet_columns[origin] = _read_jet_column_names(sources, origin)
        for column, key in required.items():
            if (available := jet_columns[origin]) is not None and column not in available:
                raise JetgaugeError(
                    f"samples.{name}: {key} {column!r} is not a jet column of {origin}"
                )


def _has_rows(table: Table) -> bool:
    """Arrays may differ in length, and `row_count` is that of the shortest."""
    if isinstance(table, ArrayTable):
        return any(map(table.get_length, table.types))
    return table.row_count > 0


def _read_jet_column_names(sources: Sources, name: str) -> Collection[str] | None:
    """Those of the first table with rows, or None if only a job can tell."""
    if not sources.samples[name].paths or sources.samples[name].bundled:
        return () if sources.samples[name].bundled else None
    from jetgauge.jets.formats.limit_paper import FRAME_KEY
    from jetgauge.jets.readers import detect_format
    from jetgauge.jets.tables import open_tables, select_table

    inputs = [TypeAdapter(Input).validate_python(x) for x in sources.describe_files(name)]
    if empty_files := [x.path for x in inputs if not Path(x.path).stat().st_size]:
        raise JetgaugeError(f"{empty_files[0]}: the file is empty")
    for source in inputs:
        with add_error_context(source.path, OSError):
            if detect_format(source.path) != "table":
                return None
            with Path(source.path).open("rb") as file, open_tables(file) as tables:
                if FRAME_KEY in tables or source.jet_collection:
                    return None
                if any(map(_has_rows, tables.values())):
                    return select_table(tables, source)[1].mapping.jets.keys()
    raise JetgaugeError(f"its files, such as {inputs[0].path}, hold no jets")
