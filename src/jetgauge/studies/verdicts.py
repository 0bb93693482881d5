"""The decision rule that turns estimates into a verdict on a claim. See docs/results.md."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jetgauge.studies.estimates import Estimate

CONFIDENCE = 0.95
REPRODUCED, CONTRADICTED, UNDECIDED = "reproduced", "contradicted", "undecided"


class MissingEvidenceError(LookupError):
    """The config does not produce a result that a claim needs."""


@dataclass(frozen=True)
class Expectation:
    """The statement that `estimate` lies between `low` and `high`."""

    estimate: Estimate
    low: float = -math.inf
    high: float = math.inf

    @property
    def signed_distance(self) -> float:
        """The distance from the value to the nearer bound: positive inside, negative outside."""
        return min(self.estimate.value - self.low, self.high - self.estimate.value)

    def compute_significance(self, comparison_count: int) -> float:
        """Return `signed_distance` in half-widths of the confidence interval.

        A claim needs all of its `comparison_count` expectations, but one violation contradicts it.
        So only a value outside the range gets the Bonferroni correction.
        """
        divisor = comparison_count if self.signed_distance < 0 else 1
        half_width = self.estimate.compute_half_width(1 - (1 - CONFIDENCE) / divisor)
        if not (math.isfinite(half_width) and math.isfinite(self.estimate.value)):
            return 0.0  # for example, if no jet passes a cut
        return self.signed_distance / max(half_width, 1e-12)


type Expectations = Iterable[Expectation]


def expect_greater(larger: Estimate, smaller: Estimate, margin: float = 0) -> Expectation:
    return Expectation(larger - smaller, low=margin)


def expect_close(estimate: Estimate, target: float, margin: float) -> Expectation:
    return Expectation(estimate, target - margin, target + margin)


@dataclass(frozen=True)
class UnmetPrecondition:
    """The reason why a study cannot decide a claim, regardless of its estimates."""

    reason: str
    jet_count: int | None = None  # Set both counts if the reason is too few training jets.
    required_jet_count: float = math.nan


def check_training_size(jet_count: int, paper_jet_count: int) -> UnmetPrecondition | None:
    if jet_count >= paper_jet_count:
        return None
    return UnmetPrecondition("the paper trains on more jets", jet_count, paper_jet_count)


class Claim(NamedTuple):
    """A statement of a paper. Both functions take the study's evidence object."""

    source: str  # the figure, table or section of the paper
    text: str
    build_expectations: Callable[[Any], Expectations]
    check_precondition: Callable[[Any], UnmetPrecondition | None] = lambda _: None


def evaluate_claims(paper: str, claims: Mapping[str, Claim], evidence: Any) -> list[dict[str, Any]]:
    """Return a row of claims.csv for each claim that `evidence` can test."""
    rows = []
    for claim_id, claim in claims.items():
        try:
            expectations = list(claim.build_expectations(evidence))
        except MissingEvidenceError:
            continue
        if expectations:
            row = {"id": claim_id, "paper": paper, "source": claim.source, "claim": claim.text}
            rows.append(row | evaluate_claim(expectations, claim.check_precondition(evidence)))
    return rows


def evaluate_claim(
    expectations: Sequence[Expectation], unmet_precondition: UnmetPrecondition | None = None
) -> dict[str, Any]:
    """Return the verdict, with the values of the expectation that has the lowest significance."""
    comparison_count = len(expectations)
    weakest = min(expectations, key=lambda item: item.compute_significance(comparison_count))
    estimate, significance = weakest.estimate, weakest.compute_significance(comparison_count)
    verdict = REPRODUCED if significance > 1 else CONTRADICTED if significance < -1 else UNDECIDED
    jet_count, required_jet_count, notes = estimate.jet_count, math.nan, []
    if verdict == UNDECIDED:
        required_jet_count = jet_count / significance**2 if significance else math.inf
        if estimate.seed_error > estimate.stat_error:
            notes.append("most of the error is the scatter between seeds")
    if unmet_precondition:
        notes = [unmet_precondition.reason, f"at face value {verdict}"]
        verdict = UNDECIDED
        if unmet_precondition.jet_count is not None:
            jet_count = unmet_precondition.jet_count
            required_jet_count = unmet_precondition.required_jet_count
        elif math.isnan(required_jet_count):
            required_jet_count = jet_count
    return {
        "verdict": verdict,
        "quantity": estimate.description,
        "paper_value": estimate.paper_value,
        "value": estimate.value,
        "value_err": estimate.error,
        "claimed_low": weakest.low,
        "claimed_high": weakest.high,
        "comparisons": comparison_count,
        "seeds": estimate.seed_count,
        "jets": jet_count,
        "jets_needed": _round_up_count(required_jet_count),
        "note": "; ".join(notes),
    }


def _round_up_count(count: float) -> float:
    """Round `count` up to an integer with two significant digits."""
    if not math.isfinite(count):
        return count
    unit = 10 ** max(0, math.floor(math.log10(count)) - 1)
    return math.ceil(count / unit) * unit
