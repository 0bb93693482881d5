"""The per-epoch training curves of all models in one table."""

from typing import Any

import pandas as pd

from jetgauge.io.tables import read_table, write_csv


def write_tables(curves: list[str], table: str, model_keys: list[dict[str, Any]]) -> None:
    """`model_keys[i]` holds the key columns that identify the model of `curves[i]`."""
    keyed_curves = (
        pd.DataFrame(key, curve.index).join(curve)
        for key, curve in zip(model_keys, map(read_table, curves), strict=True)
    )
    write_csv(pd.concat(keyed_curves), table)
