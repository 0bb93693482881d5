"""JetNet (Zenodo 6975118 and 6975117). A file has one class, which its name gives."""

from pathlib import Path

from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import ColumnMapping

CLASSES = ("g", "q", "t", "w", "z")
CLASS_ALIASES = {"gluon": "g", "quark": "q", "top": "t"}


def create_layout(table: Table, source: Input) -> Layout | None:
    if not {"particle_features", "jet_features"} <= table.types.keys():
        return None
    particle_keys = ("delta_eta", "delta_phi", "pt_fraction", "mask")
    particles: dict = {key: f"particle_features[{i}]" for i, key in enumerate(particle_keys)}
    jets: dict = {key: f"jet_features[{i}]" for i, key in enumerate(("pt", "eta", "mass"))}
    class_name = Path(source.path).stem.removesuffix("150")
    label_values: dict = {}
    if source.selects_classes and class_name in CLASSES:
        jets["label"] = CLASSES.index(class_name)
        label_values = {name: [value] for value, name in enumerate(CLASSES)}
    mapping = ColumnMapping(particles, jets, label_values=label_values)
    return Layout("JetNet", mapping, class_aliases=CLASS_ALIASES)
