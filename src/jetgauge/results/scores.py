"""Score files: one for each model, sample and split, with a row for each scan point, such as r."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.weights import balance_classes
from jetgauge.io.columns import read_columns
from jetgauge.io.files import PathLike

KEY_COLUMNS = ["tagger", "method", "train", "test", "r", "seed"]
POINT_COLUMNS = ("mu", "sigma_posterior", "sigma", "replicas")  # with a row for each scan point


@dataclass(frozen=True, eq=False)
class Scores:
    """One model's scores on one sample at one r. Arrays have the shape (J,), unless noted."""

    tagger: str
    method: str
    train: str
    test: str
    r: float  # NaN if the method has no interpolation parameter
    seed: int
    split: str
    widths_converged: bool | None  # None for a deterministic tagger
    id: np.ndarray
    label: np.ndarray
    weight: np.ndarray  # balanced between the classes
    mu: np.ndarray
    sigma_posterior: np.ndarray  # the paper's Bayesian sigma_pred; NaN for an external tagger
    scan_values: Mapping[str, float] = field(default_factory=dict)  # scanned settings other than r
    parameters: float = np.nan  # the network's parameter count
    out_of_range_jets: float = np.nan  # their count; NaN if the model has no range
    sigma: np.ndarray | None = None  # of an ensemble: the spread of mu between training samples
    replicas: np.ndarray | None = None  # of an ensemble: (M, J); see `evaluation.ensembles`

    @property
    def is_probability(self) -> bool:
        """False for a score column with other values, which has no calibration."""
        return bool(self.mu.min() >= 0 and self.mu.max() <= 1)

    @property
    def key(self) -> dict[str, Any]:
        """The columns that identify these scores in a table."""
        return {name: getattr(self, name) for name in KEY_COLUMNS} | dict(self.scan_values)


def read_scores(paths: Iterable[PathLike]) -> list[Scores]:
    """Return one `Scores` for each scan point of each file."""
    scores = []
    for path in paths:
        columns, header = read_columns(path, "scores")
        if "sigma_posterior" not in columns:  # In version 1, `sigma` is the Bayesian width.
            columns["sigma_posterior"] = columns.pop("sigma")
        by_point = {name: columns.pop(name) for name in POINT_COLUMNS if name in columns}
        out_of_range_count = np.sum(columns.pop("out_of_range", np.nan))
        columns["weight"] = balance_classes(columns["label"], columns["weight"])
        names = ("tagger", "method", "train", "test", "seed", "split", "widths_converged")
        fields: dict[str, Any] = columns | {name: header[name] for name in names}
        fields["parameters"] = header.get("parameters", np.nan)
        fields["out_of_range_jets"] = out_of_range_count
        for row, point in enumerate(header["points"]):
            r = point.pop("r", np.nan)
            fields |= {name: values[row] for name, values in by_point.items()}
            scores.append(Scores(**fields, r=r, scan_values=point))
    return scores


def filter_scores(scores: Iterable[Scores], **criteria: Any) -> list[Scores]:
    """Return the scores whose fields equal the values in `criteria`."""
    return [s for s in scores if all(getattr(s, name) == criteria[name] for name in criteria)]


def list_distinct(scores: Iterable[Scores], field_name: str) -> list[Any]:
    """Return the distinct values of a field, in order of first appearance."""
    return list(dict.fromkeys(getattr(s, field_name) for s in scores))


def tabulate_scores(
    scores: Sequence[Scores], compute_columns: Callable[[Scores], Mapping[str, Any]]
) -> pd.DataFrame:
    """Return one row for each element of `scores`: its key, then its computed columns."""
    return pd.DataFrame([{**s.key, **compute_columns(s)} for s in scores])
