"""Log-likelihood files, and the conversion of a likelihood ratio to tagger scores."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from jetgauge.evaluation.weights import balance_classes
from jetgauge.io.columns import read_columns
from jetgauge.io.files import PathLike
from jetgauge.results.scores import Scores

# The likelihood ratio's name in the column `tagger`.
OPTIMAL = "optimal"  # on jets sampled from the same surrogate
RATIO = "likelihood_ratio"  # on any other jets, where it is not the optimum


@dataclass(frozen=True, eq=False)
class Likelihoods:
    """One surrogate's log-likelihoods of J jets under both classes."""

    id: np.ndarray
    label: np.ndarray
    weight: np.ndarray  # balanced between the classes
    log_likelihood: np.ndarray  # (2 classes, len(header["constituents"]), J); whole jets first
    header: dict[str, Any]

    @classmethod
    def read(cls, path: PathLike) -> Self:
        columns, header = read_columns(path, "likelihoods")
        columns["weight"] = balance_classes(columns["label"], columns["weight"])
        return cls(**columns, header=header)

    @property
    def true_class_log_likelihood(self) -> np.ndarray:
        """(J,) log-likelihood of each whole jet under the class of its label."""
        return self.log_likelihood[self.label, 0, np.arange(len(self.label))]

    def compute_scores(self, tagger: str = OPTIMAL) -> dict[int, Scores]:
        """Return the probability of label 1 by constituent count, whole jets first."""
        fields: dict[str, Any] = {name: self.header[name] for name in ("train", "test", "split")}
        fields |= {"method": "single", "r": np.nan, "seed": 0, "widths_converged": None}
        fields |= {"id": self.id, "label": self.label, "weight": self.weight}
        fields["sigma_posterior"] = np.zeros(len(self.id))
        log_ratios = self.log_likelihood[1] - self.log_likelihood[0]
        return {
            count: Scores(tagger, **fields, mu=expit(logit), scan_values={"constituents": count})
            for count, logit in zip(self.header["constituents"], log_ratios, strict=True)
        }

    def compute_whole_jet_scores(self, tagger: str = OPTIMAL) -> Scores:
        return self.compute_scores(tagger)[self.header["constituents"][0]]
