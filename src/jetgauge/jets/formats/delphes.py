"""Delphes. A jet refers to its constituents by their unique ids, in any of several collections."""

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.tabular.base import Table
from jetgauge.jets.columns.layout import Layout, select_collection, select_existing
from jetgauge.jets.columns.rows import RowReader
from jetgauge.jets.columns.specs import find_column
from jetgauge.jets.formats.nanoaod import FLAVOURS
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import ColumnMapping

EFLOW = ("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron")
CONSTITUENT_COLLECTIONS = (("ParticleFlowCandidate",), EFLOW, ("Tower",), ("Particle",))
TRIAL_EVENTS = 50


def create_layout(table: Table, source: Input) -> Layout | None:
    names = [x.removesuffix(".Constituents") for x in table.types if x.endswith(".Constituents")]
    if not (collections := [name for name in names if f"{name}.PT" in table.types]):
        return None
    jet = select_collection(collections, source)
    jets = select_existing(table, f"{jet}.", pt="PT", eta="Eta", phi="Phi", mass="Mass")
    jets |= {"constituents": f"{jet}.Constituents", "weight": 1}
    for key, name in {"weight": "Event.Weight", "event_number": "Event.Number"}.items():
        if name in table.types:
            jets[key] = f"{name}[0]"
    if source.selects_classes:
        jets |= select_existing(table, label=f"{jet}.Flavor")
    label_values = FLAVOURS if "label" in jets else {}
    for group in CONSTITUENT_COLLECTIONS:
        if all(f"{name}.fUniqueID" in table.types for name in group):
            particles = _map_particles(table, group)
            codes = {0: 130} if "pdg_id" in particles else {}
            mapping = ColumnMapping(particles, jets, label_values=label_values, pdg_id_values=codes)
            if _resolves_references(table, mapping):
                return Layout(
                    "Delphes", mapping, None, (f"{group[0]}.", f"{jet}."), jet_collection=jet
                )
    raise JetgaugeError(
        f"the references of {jet}.Constituents do not resolve: the file lacks the collection that "
        "these jets were clustered from"
    )


def _map_particles(table: Table, group: tuple[str, ...]) -> dict:
    """Calorimeter deposits have ET, and no mass, PDG id or impact parameters."""
    columns = {"pt": "PT", "eta": "Eta", "phi": "Phi", "unique_id": "fUniqueID", "mass": "Mass"}
    columns |= {"pdg_id": "PID", "d0": "D0", "dz": "DZ"}
    particles = {}
    for key, leaf in columns.items():
        specs: list = []
        for name in group:
            default = {"pt": f"{name}.ET", "pdg_id": 22 if name == "EFlowPhoton" else 0}.get(key, 0)
            specs.append(find_column(table, f"{name}.{leaf}") or default)
        if isinstance(specs[0], str):
            particles[key] = specs if len(specs) > 1 else specs[0]
    return particles


def _resolves_references(table: Table, mapping: ColumnMapping) -> bool:
    reader = RowReader(table, mapping)
    for chunk in table.iterate_chunks(reader.list_column_names(), TRIAL_EVENTS):
        try:
            if len(reader.read_rows(chunk)[0]):
                break
        except JetgaugeError:
            return False
    return True
