"""The HDF5 files of salt and umami: structured arrays of jets and of their tracks."""

from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout, select_collection, select_existing
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import ColumnMapping

TRUTH_LABELS: dict = {
    "flavour_label": {},  # The file names its classes.
    "R10TruthLabel_R22v1": {"top": [1], "qcd": [10], "hbb": [11]},
    "HadronConeExclTruthLabelID": {"light": [0], "charm": [4], "bottom": [5], "tau": [15]},
}


def create_layout(table: Table, source: Input) -> Layout | None:
    collections = [name.removesuffix("/valid") for name in table.types if name.endswith("/valid")]
    collections = [name for name in collections if f"{name}/deta" in table.types]
    if not collections or "jets/eta" not in table.types:
        return None
    tracks = select_collection(collections, source)
    particles = select_existing(table, f"{tracks}/", pt="pt") or {"q_over_p": f"{tracks}/qOverP"}
    particles |= {"delta_eta": f"{tracks}/deta", "delta_phi": f"{tracks}/dphi"}
    particles |= select_existing(table, f"{tracks}/", mask="valid", d0="d0")
    jets = select_existing(table, "jets/", pt="pt", eta="eta", phi="phi", mass="mass")
    jets |= select_existing(table, "jets/", weight="mcEventWeight")
    names = [name for name in TRUTH_LABELS if f"jets/{name}" in table.types]
    selected = {name.lower() for name in (*source.signal_classes, *source.background_classes)}
    label_values = {}
    if names and source.label is None:
        # The first column that has all selected classes.
        name = max(names, key=lambda x: selected <= _list_classes(table, x))
        jets["label"], label_values = f"jets/{name}", TRUTH_LABELS[name]
    mapping = ColumnMapping(particles, jets, momentum_unit="MeV", label_values=label_values)
    return Layout("salt", mapping, prefixes=(f"{tracks}/", "jets/"), jet_collection=tracks)


def _list_classes(table: Table, name: str) -> set[str]:
    return {x.lower() for x in TRUTH_LABELS[name] or table.get_value_names(f"jets/{name}")}
