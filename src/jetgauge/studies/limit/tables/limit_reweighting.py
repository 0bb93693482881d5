"""The checks of each reweighter against the exact ratio of two surrogates, in one table."""

import pandas as pd

from jetgauge.io.tables import read_table, write_csv


def write_tables(tables: list[str], table: str) -> None:
    write_csv(pd.concat(map(read_table, tables)), table)
