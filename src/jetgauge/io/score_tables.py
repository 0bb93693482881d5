"""Tables of jets' scores, as `predict` writes them: the file's suffix names the format."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, write_atomically

if TYPE_CHECKING:
    import pandas as pd

MARKER = "jetgauge scores of jets"  # by which a later `predict` knows that it may replace the file
TREE_NAME, CHUNK_ROWS = "scores", 1_000_000


def _write_csv(table: "pd.DataFrame", path: Path) -> None:
    table.to_csv(path, index=False)


def _write_parquet(table: "pd.DataFrame", path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    content = pa.Table.from_pandas(table, preserve_index=False)
    parquet.write_table(content.replace_schema_metadata({"format": MARKER}), path)


def _write_hdf5(table: "pd.DataFrame", path: Path) -> None:
    import h5py

    with h5py.File(path, "w", track_order=True, locking=False) as file:
        file.attrs["format"] = MARKER
        file.update({name: table[name].to_numpy() for name in table})


def _write_root(table: "pd.DataFrame", path: Path) -> None:
    import uproot

    # An open file, since uproot reads a colon in a path as the start of an object's name.
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        file.mktree(TREE_NAME, {name: table[name].to_numpy() for name in table}, title=MARKER)


WRITERS: dict[str, Callable[["pd.DataFrame", Path], None]] = {
    **dict.fromkeys((".parquet", ".pq"), _write_parquet),
    **dict.fromkeys((".h5", ".hdf5"), _write_hdf5),
    ".root": _write_root,
}


def write_score_table(table: "pd.DataFrame", path: PathLike) -> None:
    """Any suffix that is not in WRITERS gives CSV."""
    with write_atomically(path) as partial_path:
        WRITERS.get(Path(path).suffix.lower(), _write_csv)(table, partial_path)


def read_table_columns(
    path: PathLike, required: tuple[str, ...], optional: tuple[str, ...]
) -> dict[str, Any] | None:
    """(J,) columns of a ROOT, Parquet, HDF5 or NumPy file, or None for any other file."""
    import numpy as np

    from jetgauge.io.tabular import get_opener
    from jetgauge.io.weight_columns import find_weight_column

    if not Path(path).is_file():  # A pipe can be read only once.
        return None
    with Path(path).open("rb") as file:
        if not (opener := get_opener(file.read(8))):
            return None
        file.seek(0)
        with opener(file) as tables:
            matches = [x for x in tables.values() if {*required} <= {*map(str.lower, x.types)}]
            if len(matches) != 1:
                raise JetgaugeError(
                    f"needs one table with the columns {' and '.join(required)}, not {len(matches)}"
                )
            (table,) = matches
            names = {x.lower(): x for x in table.types if x.lower() in (*required, *optional)}
            if "weight" in optional and (weight_name := find_weight_column(list(table.types))):
                names["weight"] = weight_name
            if invalid := [name for name in names.values() if table.get_shape(name)]:
                raise JetgaugeError(f"{invalid[0]} must have one number in each row")
            if not (chunks := list(table.iterate_chunks(list(names.values()), CHUNK_ROWS))):
                raise JetgaugeError("has no rows")
    columns = {}
    for key, name in names.items():
        with add_error_context(name, ValueError, TypeError):
            values = np.concatenate([np.asarray(chunk[name]) for chunk in chunks])
            if key == "id" and values.dtype.kind not in "iu":
                raise JetgaugeError(f"holds {values.dtype}, not 64-bit integers")
            columns[key] = values.astype(np.uint64 if key == "id" else float)
    return columns


def is_score_table(path: Path) -> bool:
    """Whether `write_score_table` wrote this file. A damaged one may raise any exception."""
    with path.open("rb") as file:
        prefix = file.read(16)
        file.seek(0)
        if prefix.startswith(b"PAR1"):
            from pyarrow import parquet

            return (parquet.read_schema(file).metadata or {}).get(b"format") == MARKER.encode()
        if prefix.startswith(b"\x89HDF"):
            import h5py

            return str(h5py.File(file, "r").attrs.get("format")) == MARKER
        if prefix.startswith(b"root\0"):
            import uproot

            content = uproot.open(file)
            return content.keys(cycle=False) == [TREE_NAME] and content[TREE_NAME].title == MARKER
    return prefix.removeprefix(b"label,").startswith((b"mu,sigma", b"mu,pt,"))
