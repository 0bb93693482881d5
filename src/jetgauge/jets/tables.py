"""Reading a file of tables: choosing the table and its layout."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike
from jetgauge.io.tabular import get_opener
from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout, complete_layout
from jetgauge.jets.columns.reading import read_table
from jetgauge.jets.columns.rows import RowReader
from jetgauge.jets.container import Jets
from jetgauge.jets.formats import limit_paper
from jetgauge.jets.formats.known import recognize_format
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import load_mapping


class UnknownLayoutError(JetgaugeError):
    """The file needs a column mapping."""


@contextmanager
def open_tables(file: IO[bytes]) -> Iterator[dict[str, Table]]:
    opener = get_opener(file.read(8))
    file.seek(0)
    if opener is None:
        raise JetgaugeError("not a ROOT, Parquet, HDF5, .npz or .npy file")
    with opener(file) as tables:
        yield tables


def select_table(tables: dict[str, Table], source: Input) -> tuple[Table, Layout]:
    """Return the one table that the mapping or a known format fits, and its complete layout."""
    mapping = load_mapping(source.column_mapping) if source.column_mapping else None
    if mapping and mapping.object_path is not None:
        path = mapping.object_path.strip("/")
        if path not in tables:
            names = ", ".join(name or "/" for name in tables)
            raise JetgaugeError(f"has no object_path {mapping.object_path}; it has {names}")
        tables = {path: tables[path]}
    layouts, errors = {}, []
    for path, table in tables.items():
        if mapping:
            try:
                RowReader(table, mapping)
                layouts[path] = Layout("column mapping", mapping)
            except JetgaugeError as error:
                errors.append(error)
        elif layout := recognize_format(table, source):
            layouts[path] = layout
    if not layouts:
        raise errors[0] if errors else UnknownLayoutError(_describe_unknown_layout(tables))
    if len(layouts) > 1:
        raise JetgaugeError(
            f"holds jets under {', '.join(layouts)}; choose one with --jet-collection or "
            "jet_collection, or with object_path in a column mapping"
        )
    ((path, layout),) = layouts.items()
    layout = replace(layout, mapping=replace(layout.mapping, object_path=path or None))
    return tables[path], complete_layout(layout, tables[path], source)


def _describe_unknown_layout(tables: dict[str, Table]) -> str:
    names = list(dict.fromkeys(name for table in tables.values() for name in table.types))
    return (
        f"its columns ({', '.join(names[:6]) or 'none'}{', ...' * (len(names) > 6)}) are of no "
        "known format; `jetgauge inspect` prints a column mapping to complete"
    )


def read_file(source: Input, metadata: dict[str, Any]) -> Iterator[Jets]:
    """Yield the jets of a file, and record in `metadata` how it was read."""
    with Path(source.path).open("rb") as file:
        yield from _read_open_file(file, source, metadata)


def _read_open_file(file: IO[bytes], source: Input, metadata: dict[str, Any]) -> Iterator[Jets]:
    with open_tables(file) as tables:
        if limit_paper.FRAME_KEY in tables and not source.column_mapping:
            table = tables[limit_paper.FRAME_KEY]
            yield from limit_paper.read_discretised(table, source.default_label)
            return
        if (path := (source.jet_collection or "").strip("/")) and path in tables:
            tables, source = {path: tables[path]}, replace(source, jet_collection=None)
        table, layout = select_table(tables, source)
        if source.jet_collection and not layout.jet_collection:
            raise JetgaugeError(f"has no jet collection {source.jet_collection}")
        metadata.update(format=layout.format_name, column_mapping=layout.mapping.to_dict())
        labels = _read_labels(source.labels) if source.labels else None
        yield from read_table(table, layout, source, labels)


def _read_labels(path: PathLike) -> np.ndarray:
    with add_error_context(path, OSError, ValueError, EOFError), Path(path).open("rb") as file:
        return np.atleast_1d(np.lib.format.read_array(file, allow_pickle=False))


def read_archive(source: Input, metadata: dict[str, Any]) -> Iterator[Jets]:
    """Read members in place: extracting could write arbitrary paths, and doubles the disk use."""
    member_source = replace(source, allows_empty=True)
    try:
        with Path(source.path).open("rb") as file, tarfile.TarFile(fileobj=file) as archive:
            members = sorted(archive, key=lambda member: member.name)
            # tarfile does not detect truncation at a member boundary.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("the end-of-archive block is missing")
            for member in members:
                name = Path(member.name)
                if member.isfile() and name.suffix == ".root" and not name.name.startswith("."):
                    with add_error_context(member.name):
                        member_file: Any = archive.extractfile(member)
                        yield from _read_open_file(member_file, member_source, metadata)
    except tarfile.TarError as error:
        raise JetgaugeError(f"not a complete tar archive ({error})") from error
