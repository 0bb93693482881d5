"""ATLAS top tagging (CERN open data records 15013 and 80030)."""

from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout, select_existing
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import ColumnMapping


def create_layout(table: Table, source: Input) -> Layout | None:
    particles = select_existing(table, "fjet_clus_", pt="pt", eta="eta", phi="phi", energy="E")
    if len(particles) < 4:
        return None
    jets = select_existing(table, "fjet_", pt="pt", eta="eta", phi="phi", mass="m")
    jets |= select_existing(table, label="labels", weight="training_weights")
    if "EventInfo_mcEventWeights" in table.types:
        # Only the nominal sets have these weights, and ATLAS compares all sets without them.
        jets.setdefault("weight", 1)
    mapping = ColumnMapping(particles, jets, momentum_unit="MeV")
    return Layout("ATLAS top tagging", mapping, prefixes=("fjet_clus_", "fjet_"))
