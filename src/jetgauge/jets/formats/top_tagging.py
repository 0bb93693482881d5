"""The top-tagging reference set (Zenodo 2603256): a pandas frame."""

from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout
from jetgauge.jets.columns.specs import find_column
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import ColumnMapping


def create_layout(table: Table, source: Input) -> Layout | None:
    if "PX_0" not in table.types:
        return None
    particles: dict = {"px": "PX_{}", "py": "PY_{}", "pz": "PZ_{}", "energy": "E_{}"}
    label = find_column(table, "is_signal_new", "label", "labels")
    return Layout("top tagging", ColumnMapping(particles, {"label": label} if label else {}))
