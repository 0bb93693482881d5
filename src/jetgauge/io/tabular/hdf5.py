"""HDF5 groups and pandas frames. h5py reads both, since pandas would unpickle attributes."""

import pickletools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, Any

import h5py
import hdf5plugin  # noqa: F401  (published files are compressed with Blosc)
import numpy as np

from jetgauge.io.tabular.base import ArrayTable, Chunk, Shape, Table, report_damage


class GroupTable(ArrayTable):
    """The datasets in a group and its subgroups, named by their relative paths."""

    def get_value_names(self, name: str) -> list[str]:
        array_name, field = self.locations[name]
        dataset: Any = self.arrays[array_name]
        return np.atleast_1d(dataset.attrs.get(field or "", [])).astype(str).tolist()


class FrameTable(Table):
    """The numeric columns of a frame in pandas' "table" or "fixed" format."""

    def __init__(self, group: h5py.Group) -> None:
        if "table" in group:
            self.blocks = GroupTable({"table": group["table"]}, "HDF5")
            names = {
                f"table/{field}": _extract_names(group["table"].attrs[f"{field}_kind"])
                for field in group["table"].dtype.names
                if field != "index" and group["table"].dtype[field].base.kind in "biuf"
            }
        else:
            blocks = {
                key: dataset
                for key, dataset in group.items()
                if key.endswith("_values") and dataset.dtype.kind in "biuf" and dataset.ndim == 2
            }
            self.blocks = GroupTable(blocks, "HDF5")
            names = {
                key: [_decode(name) for name in group[key.replace("_values", "_items")][:]]
                for key in blocks
            }
        self.row_count, self.types = self.blocks.row_count, {}
        self.locations: dict[str, tuple[str, int]] = {}  # the block and the index in it
        for block, block_names in names.items():
            (width,) = self.blocks.get_shape(block) or (1,)
            if len(block_names) != width:
                raise ValueError(f"{block} has {len(block_names)} names for {width} columns")
            for index, name in enumerate(block_names):
                self.locations[name] = block, index
                self.types[name] = self.blocks.types[block].rpartition(" ")[2]

    def get_shape(self, name: str) -> Shape:
        return ()

    def iterate_chunks(self, names: Collection[str], chunk_rows: int) -> Iterator[Chunk]:
        locations = {name: self.locations[name] for name in names}
        for chunk in self.blocks.iterate_chunks({x for x, _ in locations.values()}, chunk_rows):
            blocks = {name: values.reshape(len(values), -1) for name, values in chunk.items()}
            yield {name: blocks[block][:, index] for name, (block, index) in locations.items()}


def _decode(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def _extract_names(pickled: Any) -> list[str]:
    """Return the strings and integers in a pickled list. The opcodes are parsed, never executed."""
    opcodes = pickletools.genops(bytes(pickled))
    return [str(x) for opcode, x, _ in opcodes if opcode.name in ("UNICODE", "INT", "LONG")]


@contextmanager
def open_tables(file: IO[bytes]) -> Iterator[dict[str, Table]]:
    with report_damage("HDF5"):
        root = h5py.File(file.name, "r", locking=False)
    with root:
        with report_damage("HDF5"):
            tables = dict(_iterate_tables(root))
        yield tables


def _iterate_tables(root: h5py.File) -> Iterator[tuple[str, Table]]:
    objects: dict[str, Any] = {"": root}
    root.visititems(objects.__setitem__)
    frames = {path: x for path, x in objects.items() if "pandas_type" in x.attrs}
    yield from ((path, FrameTable(group)) for path, group in frames.items())
    groups: dict[str, dict[str, h5py.Dataset]] = {}
    for path, dataset in objects.items():
        parts = path.split("/")
        parents = ["/".join(parts[:depth]) for depth in range(len(parts))]
        if isinstance(dataset, h5py.Dataset) and not frames.keys() & set(parents):
            for depth, parent in enumerate(parents):
                groups.setdefault(parent, {})["/".join(parts[depth:])] = dataset
    yield from ((path, GroupTable(datasets, "HDF5")) for path, datasets in groups.items())
