"""The LHC Olympics (Zenodo 6466204): whole events, with a label except in the black boxes."""

from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import ColumnMapping

VALUE_COUNT = 3 * 700
RADIUS = 1.0


def create_layout(table: Table, source: Input) -> Layout | None:
    has_label = len(table.types) > VALUE_COUNT
    if table.types.keys() != set(map(str, range(VALUE_COUNT + has_label))):
        return None
    keys = ("pt", "eta", "phi")
    particles: dict = {key: f"{{{start}:{VALUE_COUNT}:3}}" for start, key in enumerate(keys)}
    jets: dict = {"label": str(VALUE_COUNT)} if has_label else {}
    return Layout("LHC Olympics", ColumnMapping(particles, jets, cluster_radius=RADIUS))
