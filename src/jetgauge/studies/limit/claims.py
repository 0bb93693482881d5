"""The claims of the limit paper, arXiv:2411.02628, as expectations on the limit study's tables."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.results.likelihoods import OPTIMAL, RATIO
from jetgauge.results.performance import filter_rows
from jetgauge.studies.estimates import Estimate
from jetgauge.studies.limit.tables.limit_checks import CLOSURE_MARGIN, PASSES, REAL_TAGGER_TEST
from jetgauge.studies.verdicts import (
    Claim,
    Expectation,
    Expectations,
    MissingEvidenceError,
    UnmetPrecondition,
    check_training_size,
    expect_close,
    expect_greater,
)

OPTIMUM_MARGIN, CLOSE_AUC_MARGIN = 0.002, 0.01  # in AUC
MAX_TWO_SAMPLE_AUC = 0.6  # between real and synthetic jets
PLATEAU_PARTICLE_COUNT = 60
PLATEAU_MARGIN = 0.1  # the fraction of 1 - AUC that further particles may remove
PAPER_TRAINING_JETS = 20_000_000


class LimitEvidence:
    """Estimates from the tables limit, limit_checks and limit_fidelity."""

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        self.performance, self.checks = tables["limit"], tables["limit_checks"]
        self.fidelity = tables["limit_fidelity"]
        self.max_particles = int(self.performance["constituents"].max())
        tagger_rows = filter_rows(self.performance, study="taggers")
        self.taggers = list(tagger_rows["tagger"].unique())
        self.training_size = tagger_rows["training_size"].max()

    def estimate_column(self, description: str, column: str, **criteria: Any) -> Estimate:
        rows = filter_rows(self.performance, **criteria).sort_values("seed")
        if rows.empty:
            raise MissingEvidenceError(f"the limit table has no row for {criteria}")
        jet_count = rows["jets"].min()
        return Estimate.from_errors(description, rows[column], rows[f"{column}_err"], jet_count)

    def estimate_gap(
        self, tagger: str, particle_count: int | None = None, training_size: int | None = None
    ) -> Estimate:
        """Estimate the optimal AUC minus the tagger's. Both counts default to their maximum."""
        count, size = particle_count or self.max_particles, training_size or self.training_size
        description = f"AUC that {tagger} lacks on {count} particles with {size:.0f} training jets"
        return self.estimate_column(
            description, "auc_gap", tagger=tagger, constituents=count, training_size=size
        )

    def estimate_gaps(self, min_count: int, max_count: int) -> list[Estimate]:
        """Estimate the first tagger's gap at each scanned particle count in the closed range."""
        counts = sorted(self.performance["constituents"].unique())
        counts = [count for count in counts if min_count <= count <= max_count]
        return [self.estimate_gap(self.taggers[0], count) for count in counts]

    def get_real_sample(self) -> str:
        return filter_rows(self.fidelity, tagger=RATIO)["test"].iloc[0]

    def check_null_and_closure(self) -> UnmetPrecondition | None:
        checks = filter_rows(self.checks, constituents=self.max_particles)
        if (checks.loc[checks["decisive"], "verdict"] == PASSES).all():
            return None
        closure = filter_rows(checks, check="closure_test").sort_values("training_size")
        sizes, true_auc = closure["training_size"].to_numpy(float), closure["true_auc"].iloc[0]
        margin = CLOSURE_MARGIN * (1 - true_auc)
        gaps = (true_auc - closure["reached_auc"].to_numpy()) / margin
        required_size = np.nan
        if len(sizes) > 1 and gaps[-2] > gaps[-1] > 1:
            # Extrapolate a power law through the last two sizes to a gap of one margin.
            exponent = np.log(gaps[-2] / gaps[-1]) / np.log(sizes[-1] / sizes[-2])
            required_size = sizes[-1] * gaps[-1] ** (1 / exponent)
        reason = "the null and closure tests do not both pass"
        if (filter_rows(checks, check=REAL_TAGGER_TEST)["verdict"] != PASSES).any():
            reason = "a tagger exceeds the surrogate's optimum on real jets"
        return UnmetPrecondition(reason, int(sizes[-1]), required_size)

    def check_training_size(self) -> UnmetPrecondition | None:
        return check_training_size(int(self.training_size), PAPER_TRAINING_JETS)


def expect_low_two_sample_auc(evidence: LimitEvidence) -> Expectations:
    jet_count = int(filter_rows(evidence.fidelity, test=evidence.get_real_sample())["jets"].min())
    for label, rows in filter_rows(evidence.fidelity, check="real_or_synthetic").groupby("label"):
        description = f"AUC between real and synthetic jets of label {label:.0f}"
        auc = Estimate.from_errors(description, rows["auc"], rows["auc_err"], jet_count)
        yield Expectation(auc, high=MAX_TWO_SAMPLE_AUC)


def expect_equal_real_and_synthetic_auc(evidence: LimitEvidence) -> Expectations:
    def estimate_auc(sample_type: str, rows: pd.DataFrame) -> Estimate:
        description, jet_count = f"tagger's AUC on {sample_type} jets", int(rows["jets"].min())
        return Estimate.from_errors(description, rows["auc"], rows["auc_err"], jet_count)

    rows = filter_rows(evidence.fidelity, check="classes", tagger=evidence.taggers[0])
    rows = rows[rows["train"] == rows["test"]]
    is_real = rows["test"] == evidence.get_real_sample()
    difference = estimate_auc("synthetic", rows[~is_real]) - estimate_auc("real", rows[is_real])
    yield expect_close(difference, 0, CLOSE_AUC_MARGIN)


def expect_equal_gaps(evidence: LimitEvidence) -> Expectations:
    for first, second in combinations(evidence.taggers, 2):
        difference = evidence.estimate_gap(first) - evidence.estimate_gap(second)
        yield expect_close(difference, 0, CLOSE_AUC_MARGIN)


def expect_gap_for_all_taggers(evidence: LimitEvidence) -> Expectations:
    for tagger in evidence.taggers:
        yield Expectation(evidence.estimate_gap(tagger), low=OPTIMUM_MARGIN)


def expect_gap_above_last_gain(evidence: LimitEvidence) -> Expectations:
    """The remaining gap exceeds the gain from the last increase in training size."""
    sizes = filter_rows(evidence.performance, study="training_size")["training_size"]
    if len(sizes):
        gap = evidence.estimate_gap(evidence.taggers[0])
        gain = evidence.estimate_gap(evidence.taggers[0], training_size=sizes.max()) - gap
        description = f"its gain since {sizes.max():.0f} jets"
        yield expect_greater(gap, gain.replace_description(description))


def expect_optimum_plateau(evidence: LimitEvidence) -> Expectations:
    if evidence.max_particles > PLATEAU_PARTICLE_COUNT:
        full_auc, truncated_auc = (
            evidence.estimate_column(
                f"optimal AUC on {count} particles", "auc", tagger=OPTIMAL, constituents=count
            )
            for count in (evidence.max_particles, PLATEAU_PARTICLE_COUNT)
        )
        yield Expectation(full_auc - truncated_auc, high=PLATEAU_MARGIN * (1 - truncated_auc.value))


# The keys are the column `id` of claims.csv. Each lambda's `e` is the LimitEvidence.
CLAIMS = {
    "looks_real": Claim(
        "footnote 1",
        "A classifier cannot easily tell synthetic jets from real ones.",
        expect_low_two_sample_auc,
    ),
    "tags_alike": Claim(
        "Fig. 1",
        "A tagger performs alike on synthetic and real jets.",
        expect_equal_real_and_synthetic_auc,
    ),
    "taggers_compare": Claim("Fig. 1", "All taggers perform comparably.", expect_equal_gaps),
    "falls_short": Claim(
        "Fig. 1",
        "On synthetic jets, every tagger falls short of the optimum.",
        expect_gap_for_all_taggers,
    ),
    "more_jets_do_not_help": Claim(
        "Fig. 2",
        "More training jets do not close the gap.",
        expect_gap_above_last_gain,
        LimitEvidence.check_training_size,
    ),
    "optimal_for_few": Claim(
        "Fig. 3",
        "For one and two particles the tagger reaches the optimum.",
        lambda e: [Expectation(gap, high=OPTIMUM_MARGIN) for gap in e.estimate_gaps(1, 2)],
    ),
    "short_for_many": Claim(
        "Fig. 3",
        "For more than five particles it falls short.",
        lambda e: [
            Expectation(gap, low=OPTIMUM_MARGIN) for gap in e.estimate_gaps(6, e.max_particles)
        ],
    ),
    "optimum_levels_off": Claim(
        "Fig. 3", "Beyond 60 particles the optimum levels off.", expect_optimum_plateau
    ),
    "limit_of_real_jets": Claim(
        "conclusions",
        "On real jets too, taggers fall short of what is possible.",
        expect_gap_for_all_taggers,
        LimitEvidence.check_null_and_closure,
    ),
}
