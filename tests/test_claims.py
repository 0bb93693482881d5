"""The decision rule for claims, on estimates whose true values are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jetgauge.studies.estimates import Estimate
from jetgauge.studies.limit.claims import CLAIMS, LimitEvidence
from jetgauge.studies.verdicts import (
    Expectation,
    UnmetPrecondition,
    evaluate_claim,
    evaluate_claims,
    expect_close,
    expect_greater,
)


def create_estimate(value, error, description="x"):
    return Estimate.from_errors(description, value, error, jet_count=1000)


@pytest.mark.parametrize(
    ("value", "error", "verdict"),
    [(0.0, 0.4, "reproduced"), (0.0, 0.6, "undecided"), (1.5, 0.3, "undecided"),
     (1.5, 0.2, "contradicted"), (-1.5, 0.2, "contradicted"), (np.inf, np.nan, "undecided")],
)  # fmt: skip
def test_expect_close_requires_whole_interval_inside_margin(value, error, verdict):
    assert evaluate_claim([expect_close(create_estimate(value, error), 0, 1)])["verdict"] == verdict


def test_jets_needed_is_smallest_count_that_decides_claim():
    required_count = evaluate_claim([Expectation(create_estimate(1, 2), low=0)])["jets_needed"]
    for jet_count, verdict in ((required_count, "reproduced"), (0.9 * required_count, "undecided")):
        error = 2 * np.sqrt(1000 / jet_count)
        assert evaluate_claim([Expectation(create_estimate(1, error), low=0)])["verdict"] == verdict


def test_weakest_expectation_sets_verdict_unless_precondition_is_unmet():
    satisfied, undecided, violated = (
        Expectation(create_estimate(x, 1, str(x)), low=0) for x in (9, 1, -9)
    )
    assert evaluate_claim([satisfied, undecided])["quantity"] == "1"
    assert evaluate_claim([satisfied, undecided, violated])["verdict"] == "contradicted"
    row = evaluate_claim([satisfied], UnmetPrecondition("too small", 10, 400))
    assert (row["verdict"], row["jets"], row["jets_needed"]) == ("undecided", 10, 400)


def test_seed_error_alone_gives_student_t_interval():
    values = [1.0, 1.5, 2.5]
    interval = stats.ttest_1samp(values, 0).confidence_interval()
    assert create_estimate(values, 0).compute_half_width(0.95) == pytest.approx(
        np.ptp(interval) / 2
    )


def test_errors_cancel_within_one_sample_and_add_across_samples():
    replicas = np.random.default_rng(0).normal(5, 1, (2001, 1))
    first, paired, independent = (Estimate.from_replicas("", replicas, name, 1) for name in "aab")
    assert (first - paired).error == pytest.approx(0) == (first / paired).error
    assert (first - independent).error == pytest.approx(np.sqrt(2), rel=0.05)
    assert (create_estimate(6, 0.3, "a") / create_estimate(3, 0.2, "b")).error == pytest.approx(
        2 / 12
    )


def test_false_positive_rate_matches_confidence_level():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(1000):
        first, second = (
            create_estimate(rng.normal(0, 1) + rng.normal(0, 1, 3), 1, name) for name in "ab"
        )
        verdicts.append(evaluate_claim([expect_greater(first, second)])["verdict"])
    assert 0.93 < verdicts.count("undecided") / 1000 < 0.98


@pytest.mark.parametrize(("closure", "verdict"), [("passes", "reproduced"), ("fails", "undecided")])
def test_claim_about_real_jets_requires_passing_closure_test(closure, verdict):
    limit = pd.DataFrame(
        {"tagger": "t", "study": ["taggers", "constituents"], "constituents": [40, 1], "seed": 0}
        | {"training_size": 500, "jets": 900, "auc_gap": [0.05, 0.0], "auc_gap_err": 0.0005}
    )
    # true_auc - reached_auc falls from four margins to two with 100 times the training jets.
    checks = pd.DataFrame(
        {"check": "closure_test", "constituents": 40, "training_size": [100, 10_000]}
        | {"decisive": [False, True], "verdict": ["fails", closure]}
        | {"true_auc": 0.9, "reached_auc": [0.86, 0.88]}
    )
    evidence = LimitEvidence({"limit": limit, "limit_checks": checks, "limit_fidelity": None})
    claim_ids = ("falls_short", "optimal_for_few", "limit_of_real_jets")
    rows = evaluate_claims("limit", {name: CLAIMS[name] for name in claim_ids}, evidence)
    assert [row["verdict"] for row in rows] == ["reproduced", "reproduced", verdict]
    if closure == "fails":
        assert rows[2]["jets_needed"] == pytest.approx(1_000_000, rel=0.11)
