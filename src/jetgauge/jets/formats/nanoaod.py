"""CMS: PFNano and NanoAOD v15. An index table ties the candidates to the jets."""

import numpy as np

from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout, select_collection, select_existing
from jetgauge.jets.columns.rows import RowReader
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import ColumnMapping

TRIAL_EVENTS = 100
FORWARD_DEPOSITS = {1: 130, 2: 22}  # hadronic and electromagnetic
FLAVOURS: dict = {
    "quark": [1, 2, 3, -1, -2, -3],
    "gluon": [21],
    "charm": [4, -4],
    "bottom": [5, -5],
}


def create_layout(table: Table, source: Input) -> Layout | None:
    candidates = "PFCands" if "PFCands_pt" in table.types else "PFCand"
    suffix = f"{candidates}_jetIdx"
    collections = [name.removesuffix(suffix) for name in table.types if name.endswith(suffix)]
    collections = [name for name in collections if f"{name}_pt" in table.types and name[0] != "n"]
    if not collections or f"{candidates}_pt" not in table.types:
        return None
    jet = select_collection(collections, source)
    particles: dict = {key: f"{candidates}_{key}" for key in ("pt", "eta", "phi", "mass")}
    particles |= select_existing(table, f"{candidates}_", pdg_id="pdgId", d0="d0", dz="dz")
    index_name = "pFCandsIdx" if candidates == "PFCands" else "pfCandIdx"
    particles |= {"jet_index": jet + suffix, "index": f"{jet}{candidates}_{index_name}"}
    jets = select_existing(table, f"{jet}_", pt="pt", eta="eta", phi="phi", mass="mass")
    jets |= {"weight": 1} | select_existing(table, weight="genWeight")
    # NanoAOD's momenta include the PUPPI weight already, and PFNano's do not.
    if "PFCands_puppiWeight" in table.types and _is_puppi_jet(table, particles, jet):
        particles["momentum_weight"] = "PFCands_puppiWeight"
    if source.selects_classes:
        jets |= select_existing(table, label=f"{jet}_partonFlavour")
    label_values = FLAVOURS if "label" in jets else {}
    mapping = ColumnMapping(
        particles, jets, label_values=label_values, pdg_id_values=FORWARD_DEPOSITS
    )
    name = "PFNano" if candidates == "PFCands" else "NanoAOD"
    return Layout(name, mapping, prefixes=(f"{candidates}_", f"{jet}_"), jet_collection=jet)


def _is_puppi_jet(table: Table, particles: dict, jet: str) -> bool:
    """Whether the weighted candidates give the jets' raw pT. Run 2's AK4 jets are unweighted."""
    if f"{jet}_rawFactor" not in table.types:
        return True
    jets: dict = {"pt": f"{jet}_pt", "raw_factor": f"{jet}_rawFactor"}
    reader = RowReader(table, ColumnMapping(particles | {"puppi": "PFCands_puppiWeight"}, jets))
    for chunk in table.iterate_chunks(reader.list_column_names(), TRIAL_EVENTS):
        counts, columns, jets, _ = reader.read_rows(chunk)
        if counts.any():
            momenta = (
                columns["pt"]
                * np.exp(1j * columns["phi"])
                * [np.ones(counts.sum()), columns["puppi"]]
            )
            sums = np.add.reduceat(momenta, (np.cumsum(counts) - counts)[counts > 0], axis=1)
            raw_pt = (jets["pt"] * (1 - jets["raw_factor"]))[counts > 0]
            plain_error, weighted_error = abs(abs(sums) / raw_pt - 1).mean(axis=1)
            return bool(weighted_error <= plain_error)
    return True
