"""Weight files: a reweighter's log density ratio for each jet of a source and a target sample."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from jetgauge.evaluation.geometric_weights import compute_effective_fraction, scale_weights
from jetgauge.io.columns import read_columns
from jetgauge.io.files import PathLike


@dataclass(frozen=True, eq=False)
class Weights:
    """One class's jets in two samples. No jet's `log_ratio` is from a network trained on it."""

    link: str  # the name of the source and target pair
    label: int
    seed: int
    slope: float  # of the linear calibration of the reweighter's logit
    ceiling: float  # the upper bound of `log_ratio`
    source: pd.DataFrame
    target: pd.DataFrame

    @property
    def key(self) -> dict[str, str | int]:
        return {"link": self.link, "label": self.label, "seed": self.seed}

    def reweight_source(self, r: float) -> pd.DataFrame:
        """Return the source jets, reweighted by w^r."""
        weight, log_ratio = self.source["weight"].to_numpy(), self.source["log_ratio"].to_numpy()
        return self.source.assign(weight=scale_weights(weight, r * log_ratio))

    def compute_effective_fraction(self, r: float) -> float:
        """Return the fraction of the source's effective size that remains with weights w^r."""
        return compute_effective_fraction(self.source["weight"], r * self.source["log_ratio"])


def read_weights(paths: Iterable[PathLike]) -> list[Weights]:
    weights = []
    for path in paths:
        columns, header = read_columns(path, "weights")
        jets = pd.DataFrame(columns)
        metadata = {name: header[name] for name in ("link", "label", "seed", "slope", "ceiling")}
        source, target = (jets[jets["origin"] == origin] for origin in (0, 1))
        weights.append(Weights(**metadata, source=source, target=target))
    return weights
