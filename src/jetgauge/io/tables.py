"""Reading and writing result tables as CSV."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from jetgauge.io.files import PathLike, write_atomically


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    with write_atomically(path) as partial_path:
        table.to_csv(partial_path, index=False)


def write_jet_rows(chunks: Iterable[tuple[pd.DataFrame, np.ndarray]], path: PathLike) -> None:
    """Write (rows, event weights) chunks. Weights other than 1 add a last column `weight`."""
    table = pd.concat([rows.assign(weight=weight) for rows, weight in chunks])
    write_csv(table.drop(columns="weight") if (table["weight"] == 1).all() else table, path)


def read_table(path: PathLike) -> pd.DataFrame:
    """Read a table that jetgauge wrote. Only empty cells are NaN: a sample may be named NA."""
    return pd.read_csv(path, keep_default_na=False, na_values=[""])
