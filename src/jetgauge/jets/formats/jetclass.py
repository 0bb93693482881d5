"""JetClass (Zenodo 6619768), JetClass-II, and the Parquet files of weaver."""

from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout, select_existing
from jetgauge.jets.columns.specs import convert_to_numpy
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import CARTESIAN_KEYS, FLAG_KEYS, ColumnMapping

FLAG_COLUMNS = ("isElectron", "isMuon", "isChargedHadron", "isNeutralHadron", "isPhoton")
TWO_PRONG_CLASSES = ("bb", "cc", "ss", "qq", "bc", "cs", "bq", "cq", "sq", "gg")
JETCLASS_2_CLASSES: dict = {"resonance": list(range(161)), "qcd": list(range(161, 188))}
JETCLASS_2_CLASSES |= {name: [value] for value, name in enumerate(TWO_PRONG_CLASSES)}


def create_layout(table: Table, source: Input) -> Layout | None:
    particles = select_existing(table, "part_", **{key: key for key in CARTESIAN_KEYS})
    if len(particles) < len(CARTESIAN_KEYS):
        return None
    flags = select_existing(table, "part_", **dict(zip(FLAG_KEYS, FLAG_COLUMNS, strict=True)))
    if "part_pid" in table.types:
        particles["pdg_id"] = "part_pid"
    elif flags:
        particles |= flags | select_existing(table, charge="part_charge")
    particles |= select_existing(
        table, "part_", d0="d0val", d0err="d0err", dz="dzval", dzerr="dzerr"
    )
    jets = select_existing(table, "jet_", mass="mass", sdmass="sdmass")
    name, sides, label_values = "weaver", None, {}
    if any(column.startswith("label_") for column in table.types) and _has_flags(table):
        name, sides, jets["label"] = "JetClass", (["Tbqq"], ["QCD"]), "label_*"
    elif "jet_label" in table.types:
        name, jets["label"], label_values = "JetClass-II", "jet_label", JETCLASS_2_CLASSES
        # Labels of only 0 and 1 may mean background and signal, rather than bb and cc.
        first_labels = convert_to_numpy(table.read_first_rows("jet_label", 10_000))
        sides = (["resonance"], ["qcd"]) if first_labels.max() > 1 else None
    else:
        jets |= select_existing(table, label="label")
    mapping = ColumnMapping(particles, jets, label_values=label_values)
    return Layout(name, mapping, sides, ("part_", "jet_"), {"top": "Tbqq"})


def _has_flags(table: Table) -> bool:
    names = [name for name in table.types if name.startswith("label_")]
    chunks = table.iterate_chunks(names, 10_000)
    return any(convert_to_numpy(values).any() for chunk in chunks for values in chunk.values())
