"""Observable files: the high-level observables of every jet in a sample."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from jetgauge.evaluation.roc import compute_roc
from jetgauge.io.columns import read_columns
from jetgauge.io.files import PathLike
from jetgauge.jets.observable_names import OBSERVABLES as OBSERVABLES


def read_observables(paths: Iterable[PathLike]) -> dict[str, pd.DataFrame]:
    """Return a table by sample name, with a row for each jet of the three splits, indexed by id."""
    samples = {}
    for path in paths:
        columns, header = read_columns(path, "observables")
        columns["split"] = pd.Categorical.from_codes(columns["split"], header["splits"])
        samples[header["sample"]] = pd.DataFrame(columns).set_index("id")
    return samples


def get_metric_arrays(jets: pd.DataFrame, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (label, the observable `name`, weight), the argument order of the metrics."""
    return jets["label"].to_numpy(), jets[name].to_numpy(float), jets["weight"].to_numpy()


def find_signal_direction(jets: pd.DataFrame, name: str) -> int:
    """Return 1 if signal has the larger values of `name` in the training split, otherwise -1."""
    training_jets = jets[jets["split"] == "train"]
    return 1 if compute_roc(*get_metric_arrays(training_jets, name)).auc >= 0.5 else -1
