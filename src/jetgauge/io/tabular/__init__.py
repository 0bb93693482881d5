"""Users' files as tables: named columns that are read in chunks of rows.

`get_opener` imports each module lazily, since their libraries load slowly.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import IO

from jetgauge.io.tabular.base import Table

MAGIC_BYTES = {
    b"\x89HDF": "hdf5",
    b"PK": "npy",
    b"\x93NUMPY": "npy",
    b"root\0": "root",
    b"PAR1": "parquet",
}
type Opener = Callable[[IO[bytes]], AbstractContextManager[dict[str, Table]]]


def get_opener(prefix: bytes) -> Opener | None:
    """Return a function that opens a file which starts with `prefix` as tables by object path."""
    for magic, module in MAGIC_BYTES.items():
        if prefix.startswith(magic):
            return import_module(f"{__name__}.{module}").open_tables
    return None
