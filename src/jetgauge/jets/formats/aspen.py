"""Aspen Open Jets (arXiv:2412.10504): CMS data, without labels."""

from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout
from jetgauge.jets.formats.nanoaod import FORWARD_DEPOSITS
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import CARTESIAN_KEYS, ColumnMapping

PARTICLE_KEYS = (
    *CARTESIAN_KEYS,
    "d0",
    "d0err",
    "dz",
    "dzerr",
    "charge",
    "pdg_id",
    "momentum_weight",
)


def create_layout(table: Table, source: Input) -> Layout | None:
    if not {"PFCands", "jet_kinematics"} <= table.types.keys():
        return None
    particles: dict = {key: f"PFCands[{index}]" for index, key in enumerate(PARTICLE_KEYS)}
    del particles["charge"]
    jet_keys = ("pt", "eta", "phi", "sdmass")
    jets: dict = {key: f"jet_kinematics[{index}]" for index, key in enumerate(jet_keys)}
    if "event_info" in table.types:
        jets["event_number"] = "event_info[2]"
    return Layout("Aspen Open Jets", ColumnMapping(particles, jets, pdg_id_values=FORWARD_DEPOSITS))
