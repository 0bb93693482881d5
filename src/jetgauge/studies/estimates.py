"""Estimates that track their correlations, so that differences and ratios get correct errors."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import stdtrit


@dataclass(frozen=True, eq=False)
class Estimate:
    description: str
    seed_values: np.ndarray  # (seeds,), or (1,) if the quantity involves no training
    # By independent source of statistical noise. The sum of all squares is the variance.
    error_components: Mapping[Hashable, np.ndarray]
    jet_count: int  # the number of jets that it is measured on
    paper_value: float = np.nan

    @classmethod
    def from_errors(cls, description: str, values: Any, errors: Any, jet_count: int) -> Self:
        """Create an estimate that is independent of all estimates with another `description`.

        `values` and `errors` have one entry for each seed. All seeds use the same jets, so the
        errors are averaged.
        """
        seed_values = np.atleast_1d(np.asarray(values, float))
        return cls(description, seed_values, {description: np.array([np.mean(errors)])}, jet_count)

    @classmethod
    def from_replicas(
        cls, description: str, values: np.ndarray, sample: str, jet_count: int
    ) -> Self:
        """`values` is (1 + replicas, seeds). All estimates on one `sample` share its replicas."""
        replicas = values[1:].mean(axis=1)
        components = (replicas - replicas.mean()) / np.sqrt(len(replicas) - 1)
        return cls(description, values[0], {sample: components}, jet_count)

    @property
    def value(self) -> float:
        return float(self.seed_values.mean())

    @property
    def seed_count(self) -> int:
        return len(self.seed_values)

    @property
    def stat_error(self) -> float:
        return float(np.sqrt(sum((values**2).sum() for values in self.error_components.values())))

    @property
    def seed_error(self) -> float:
        if self.seed_count < 2:
            return 0.0
        return float(self.seed_values.std(ddof=1) / np.sqrt(self.seed_count))

    @property
    def error(self) -> float:
        return float(np.hypot(self.stat_error, self.seed_error))

    def compute_half_width(self, confidence: float) -> float:
        """Return the half-width of the Student-t interval at `confidence`.

        A few seeds estimate their variance poorly, so the degrees of freedom are Satterthwaite's.
        """
        degrees_of_freedom = np.inf
        if self.seed_error:
            degrees_of_freedom = (self.seed_count - 1) * (self.error / self.seed_error) ** 4
        return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2) * self.error)

    def replace_description(self, description: str) -> Self:
        return replace(self, description=description)

    def __sub__(self, other: Estimate) -> Estimate:
        description = f"{self.description} minus {other.description}"
        return combine_estimates(description, [self, other], [1, -1])

    def __truediv__(self, other: Estimate) -> Estimate:
        description = f"{self.description} over {other.description}"
        gradient = [1 / other.value, -self.value / other.value**2]
        return replace(
            combine_estimates(description, [self, other], gradient),
            seed_values=self.seed_values / other.seed_values,
            paper_value=self.paper_value / other.paper_value,
        )


def combine_estimates(
    description: str, terms: Sequence[Estimate], coefficients: Sequence[float]
) -> Estimate:
    """Return the linear combination of `terms`. Errors from one source add coherently."""
    components: dict[Hashable, Any] = {}
    seed_values, paper_value = np.zeros(1), 0.0
    for term, coefficient in zip(terms, coefficients, strict=True):
        seed_values = seed_values + coefficient * term.seed_values
        paper_value = paper_value + coefficient * term.paper_value
        for source, values in term.error_components.items():
            components[source] = components.get(source, 0) + coefficient * values
    jet_count = min(term.jet_count for term in terms)
    return Estimate(description, seed_values, components, jet_count, paper_value)
