"""The recommendation table, on scores whose best r is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from jetgauge import evaluate
from jetgauge.results.scores import Scores
from jetgauge.settings import Fractions
from jetgauge.studies.interpolation.tables.recommendation import build_recommendation_table
from jetgauge.studies.interpolation.tables.weak import build_unmixed_table

JET_COUNT, SEED_COUNT = 6000, 4
TRUE_LABEL = np.arange(JET_COUNT) % 2
FRACTIONS = Fractions((0.8, 0.2), (0.01, 0.01))
# Every fifth pair of jets is in the opposite mixture, which gives exactly these fractions.
MIXTURE_LABEL = TRUE_LABEL ^ (np.arange(JET_COUNT) // 2 % 5 == 0)


def generate_scores(split, method, r, noise, bias=0.0, label=TRUE_LABEL, converged=True):
    """Yield each seed's scores: calibrated up to the logit `bias`; `noise` lowers the AUC."""
    rng = np.random.default_rng(len(split))
    feature = rng.normal(size=JET_COUNT) + 1.6 * (TRUE_LABEL - 0.5)
    jet_noise = rng.normal(size=JET_COUNT)
    for seed in range(SEED_COUNT):
        seed_rng = np.random.default_rng([seed, int(100 * np.nan_to_num(r))])
        seed_noise = seed_rng.normal(0, 0.02, JET_COUNT)
        mu = expit(1.6 * (feature + noise * jet_noise + seed_noise) / (1 + noise**2) + bias)
        sigma = (0.1 + abs(np.nan_to_num(r) - 0.5) + 0.001 * seed) * mu * (1 - mu)
        key = ("bpn_lite", method, "a+b", "c", r, seed, split, converged)
        yield Scores(*key, np.arange(JET_COUNT), label, np.ones(JET_COUNT), mu, sigma)


def build_table(fractions=None, **options):
    """Mixed scores are equal at all r. Conditional ones have least noise at 1, no bias at 0."""
    scans = [
        [
            scores
            for r in (0.0, 0.5, 1.0)
            for method, noise, bias in (("mixed", 0.5, 0), ("conditional", 1.2 - r, r))
            for scores in generate_scores(split, method, r, noise, bias, **options)
        ]
        for split in ("validation", "test")
    ]
    benchmark = list(generate_scores("test", "single", np.nan, 0, **options))
    table = build_recommendation_table(
        *scans, benchmark, ["a+b"], ["mixed", "conditional"], fractions
    )
    return table.set_index(["method", "objective"])


@pytest.mark.parametrize("labelled", [True, False])
def test_each_objective_selects_its_optimal_r(labelled):
    table = build_table() if labelled else build_table(FRACTIONS, label=MIXTURE_LABEL)
    conditional = table.loc["conditional"]
    assert list(conditional["r_best"]) == [1, 1, 0, 0.5] and conditional["significant"].all()
    assert table.loc[("mixed", "auc"), "verdict"] == "no r is significantly better than another"
    assert list(table.loc[("mixed", "auc"), ["r_low", "r_high"]]) == [0, 1]

    best_auc, benchmark_auc = (
        np.mean([evaluate(TRUE_LABEL, s.mu)["auc"] for s in generate_scores("test", "", r, noise)])
        for r, noise in ((1, 0.2), (np.nan, 0))
    )
    row = conditional.loc["auc"]
    assert row["value"] == pytest.approx(best_auc, abs=1e-9 if labelled else 3 * row["stat_err"])
    gap = best_auc - benchmark_auc
    assert row["gap"] == pytest.approx(gap, abs=1e-9 if labelled else 3 * row["gap_err"])
    assert row["gap_err"] < row["stat_err"] / 2  # The gap's error is paired over the jets.


def test_unconverged_widths_give_no_recommendation():
    rows = build_table(converged=False).xs("width", level="objective")
    assert rows["r_best"].isna().all() and rows["verdict"].str.contains("not converged").all()


def test_fraction_errors_propagate_to_auc_error():
    scores = list(generate_scores("test", "weak", 0.0, 0, label=MIXTURE_LABEL))
    exact, uncertain = (
        build_unmixed_table(scores, replace(FRACTIONS, errors=(error, error))).iloc[0]
        for error in (0, 0.03)
    )
    # AUC - 1/2 scales with 1 / (f1 - f2).
    fraction_error = (exact["auc"] - 0.5) * 0.03 * 2**0.5 / 0.6
    expected_error = np.hypot(exact["auc_err"], fraction_error)
    assert uncertain["auc_err"] == pytest.approx(expected_error, rel=0.2)
