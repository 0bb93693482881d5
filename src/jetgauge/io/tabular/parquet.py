"""Parquet. A field of a struct, or of a list of structs, is the column STRUCT.FIELD."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, Any

import awkward as ak
import pyarrow as pa
import pyarrow.parquet as pq

from jetgauge.io.tabular.base import Chunk, Table, report_damage

BUFFER_BYTES = 2**20  # Without a buffer size, pyarrow loads a whole row group.


class ParquetTable(Table):
    def __init__(self, file: IO[bytes]) -> None:
        self.file = pq.ParquetFile(
            file, pre_buffer=False, buffer_size=BUFFER_BYTES, page_checksum_verification=True
        )
        self.row_count, self.types = self.file.metadata.num_rows, {}
        self.paths: dict[str, tuple[tuple[str, ...], str]] = {}  # fields, and the path to read
        leaves = (x for field in self.file.schema_arrow for x in _iterate_leaves(field))
        for (fields, type_name), column in zip(leaves, self.file.schema, strict=False):
            # pyarrow cannot read a part of an extension type, such as those that awkward writes.
            is_whole = len(fields) == 1 or "extension<" in str(
                self.file.schema_arrow.field(fields[0])
            )
            self.paths[".".join(fields)] = fields, fields[0] if is_whole else column.path
            self.types[".".join(fields)] = type_name

    def iterate_chunks(self, names: Collection[str], chunk_rows: int) -> Iterator[Chunk]:
        paths = {name: self.paths[name] for name in names}
        columns = list(dict.fromkeys(path for _, path in paths.values()))
        with report_damage("Parquet"):
            for batch in self.file.iter_batches(chunk_rows, columns=columns, use_threads=False):
                arrays = {x: _convert_to_awkward(batch[x]) for x in batch.schema.names}
                yield {
                    name: arrays[fields[0]][fields[1:]] if fields[1:] else arrays[fields[0]]
                    for name, (fields, _) in paths.items()
                }


def _convert_to_awkward(array: Any) -> ak.Array:
    """`ak.from_arrow` takes a millisecond, so plain lists of numbers skip it."""
    is_list = pa.types.is_list(array.type) or pa.types.is_large_list(array.type)
    if (
        not (is_list and pa.types.is_primitive(array.type.value_type))
        or array.null_count
        or array.values.null_count
    ):
        return ak.from_arrow(array)
    values = ak.contents.NumpyArray(array.values.to_numpy(zero_copy_only=False))
    return ak.Array(ak.contents.ListOffsetArray(ak.index.Index(array.offsets.to_numpy()), values))


def _iterate_leaves(field: Any, prefix: str = "") -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the field names and the type of each leaf column, in the file's order."""
    data_type = getattr(field.type, "storage_type", field.type)
    while data_type.num_fields and not pa.types.is_struct(data_type):
        prefix += f"{getattr(data_type, 'list_size', 'var')} * "
        data_type = data_type.field(0).type
        data_type = getattr(data_type, "storage_type", data_type)
    if not pa.types.is_struct(data_type):
        yield (field.name,), f"{prefix}{data_type}"
    for index in range(data_type.num_fields):
        for fields, type_name in _iterate_leaves(data_type.field(index), prefix):
            yield (field.name, *fields), type_name


@contextmanager
def open_tables(file: IO[bytes]) -> Iterator[dict[str, Table]]:
    with report_damage("Parquet"):
        table = ParquetTable(file)
    yield {"": table}
