"""ROOT's TTree and RNTuple."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, Any

import uproot

from jetgauge.io.tabular.base import Chunk, Table, report_damage


class TreeTable(Table):
    def __init__(self, tree: Any) -> None:
        self.tree, self.row_count = tree, tree.num_entries
        self.branches = dict(self._iterate_leaves())
        self.types = {name: branch.typename for name, branch in self.branches.items()}

    def _iterate_leaves(self) -> Iterator[tuple[str, Any]]:
        """A split object's branch, such as Jet/Jet.PT, is named Jet.PT."""
        branches = self.tree.iteritems(full_paths=False)
        return ((name, branch) for name, branch in branches if not branch.branches)

    def read_example(self, name: str) -> Any:
        with report_damage("ROOT"):
            return _unwrap(self.branches[name].array(entry_stop=0))  # This decompresses nothing.

    def iterate_chunks(self, names: Collection[str], chunk_rows: int) -> Iterator[Chunk]:
        # A filter, since uproot would evaluate names as expressions.
        branches = {id(self.branches[name]) for name in names}
        options = {"filter_branch": lambda branch: id(branch) in branches, "how": dict}
        with report_damage("ROOT"):
            for chunk in self.tree.iterate(step_size=chunk_rows, **options):
                yield {name.rpartition("/")[2]: _unwrap(values) for name, values in chunk.items()}


class RNTupleTable(TreeTable):
    read_example = Table.read_example

    def _iterate_leaves(self) -> Iterator[tuple[str, Any]]:
        fields = self.tree.items()
        return ((name, field) for name, field in fields if not field.keys())

    def iterate_chunks(self, names: Collection[str], chunk_rows: int) -> Iterator[Chunk]:
        with report_damage("ROOT"):
            for chunk in self.tree.iterate(filter_name=list(names), step_size=chunk_rows):
                yield {name: _get_field(chunk, name) for name in names}


def _get_field(records: Any, name: str) -> Any:
    return records[name if name in records.fields else tuple(name.split("."))]


def _unwrap(values: Any) -> Any:
    """A TRefArray stands for its references."""
    return values["refs"] if "refs" in values.fields else values


@contextmanager
def open_tables(file: IO[bytes]) -> Iterator[dict[str, Table]]:
    table_classes = {"TTree": TreeTable, "ROOT::RNTuple": RNTupleTable}
    with report_damage("ROOT"):
        # A file object, since uproot parses a path with a colon as a URL or a tree name.
        directory = uproot.open(file, array_cache=None)
        tables: dict[str, Table] = {
            path: table_classes[class_name](directory[path])
            for path, class_name in directory.classnames(cycle=False).items()
            if class_name in table_classes
        }
    with directory:
        yield tables
