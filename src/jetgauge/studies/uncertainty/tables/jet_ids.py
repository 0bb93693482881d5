"""The id and split of every stored jet, so that another program can use the same splits."""

import pandas as pd

from jetgauge.io.tables import write_csv
from jetgauge.jets.splits import SPLITS, select_stored_split
from jetgauge.jets.store import read_jet_fields
from jetgauge.settings import Splits


def write_tables(store: str, table: str, splits: Splits) -> None:
    """Write one row for each jet of `store`, in storage order."""
    jets = pd.DataFrame(read_jet_fields(store)).assign(split="unused")
    for split in SPLITS:
        jets.loc[select_stored_split(store, splits, split), "split"] = split
    write_csv(jets[["id", "split", "label", "weight"]], table)
