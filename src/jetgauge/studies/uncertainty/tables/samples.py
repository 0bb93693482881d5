"""What each sample holds, how it is split, and how many of its jets are copies of others."""

import numpy as np
import pandas as pd

from jetgauge.io.tables import write_csv
from jetgauge.jets.splits import read_split_keys
from jetgauge.jets.store import read_jet_fields, read_provenance
from jetgauge.settings import Splits
from jetgauge.studies.uncertainty.tables.cut_flow import build_cut_flow


def write_tables(
    stores: list[str], table: str, cut_flow: str, samples: list[str], splits: dict[str, Splits]
) -> None:
    """`splits` has an entry for each sample that is trained and tested on."""
    rows = ({"sample": name} | _describe_store(x) for name, x in zip(samples, stores, strict=True))
    write_csv(pd.DataFrame(rows), table)
    write_csv(build_cut_flow(dict(zip(samples, stores, strict=True)), splits), cut_flow)


def _describe_store(store: str) -> dict[str, object]:
    provenance, keys = read_provenance(store), read_split_keys(store)
    jet_count = len(keys["split_id"])
    matches = provenance.get("matches", {})
    counts = {name: count for name, count in matches.get("samples", {}).items() if count}
    if "base_sample" in provenance:
        counts = {provenance["base_sample"]: jet_count}
    is_by_event = keys["split_id"] != read_jet_fields(store)["id"]
    methods = np.select([keys["fixed_split"] >= 0, is_by_event], [0, 1], 2)
    return {
        "jets": jet_count,
        "split_by": ("files", "event", "jet")[np.bincount(methods).argmax()],
        "matched_jets": sum(counts.values()),
        "matched_with": ", ".join(counts),
        "matched_within_sample": matches.get("within_sample", 0),
        "conflicting_jets": matches.get("unused", 0),
    }
