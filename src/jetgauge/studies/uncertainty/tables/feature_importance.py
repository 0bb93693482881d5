"""The permutation importance of all taggers in one table."""

import pandas as pd

from jetgauge.io.tables import read_table, write_csv


def write_tables(parts: list[str], table: str) -> None:
    write_csv(pd.concat(map(read_table, parts)), table)
