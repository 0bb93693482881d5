"""A store's jets as a table without particles, and the join with a score file."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from jetgauge.io.columns import read_columns
from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike
from jetgauge.jets.container import Jets
from jetgauge.jets.observables import compute_jet_mass
from jetgauge.jets.pairing import match_rows
from jetgauge.jets.spectra import compute_spectrum_variables, restore_event_weights
from jetgauge.jets.store import iterate_store

REPLICA_PREFIX = "replica "  # No jet column's name has a space.


def read_jet_table(store: PathLike, variables: Iterable[str] = ()) -> pd.DataFrame:
    """A row for each jet: id, split_id, label, weight, event_weight, pt and `variables`.

    `weight` matches the classes' spectra, and `event_weight` does not.
    """
    names = dict.fromkeys(["pt", *variables])

    def tabulate_chunk(jets: Jets) -> pd.DataFrame:
        columns = {name: getattr(jets, name) for name in ("id", "split_id", "label", "weight")}
        columns["event_weight"] = restore_event_weights(jets).weight
        columns |= compute_spectrum_variables(jets, [name for name in names if name != "mass"])
        return pd.DataFrame(columns | ({"mass": compute_jet_mass(jets)} if "mass" in names else {}))

    return pd.concat(map(tabulate_chunk, iterate_store(store)), ignore_index=True)


def join_scores(jets: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    """Those of `jets` that the file scores, with the column `score` and an ensemble's replicas."""
    columns, _ = read_columns(path, "scores")
    rows = match_rows(pd.DataFrame({name: columns[name] for name in ("id", "label")}), jets, "id")
    if (rows < 0).any():
        raise JetgaugeError(f"{path}: {(rows < 0).sum()} jets are not in their sample's store")
    replicas = columns["replicas"][0] if "replicas" in columns else []
    scores = {f"{REPLICA_PREFIX}{index}": values for index, values in enumerate(replicas)}
    return jets.take(rows).assign(score=columns["mu"][0].astype(float), **scores)


def get_replicas(jets: pd.DataFrame) -> list[np.ndarray]:
    """The (J,) scores under each replica of the ensemble, in a result of `join_scores`."""
    return [jets[name].to_numpy() for name in jets.columns if name.startswith(REPLICA_PREFIX)]
