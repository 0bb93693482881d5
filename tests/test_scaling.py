"""The extrapolation in the training size, and the distance from a known optimum."""

import numpy as np
import pandas as pd
import pytest
from raw_inputs import run_workflow
from sklearn.metrics import log_loss, roc_auc_score

import jetgauge
from jetgauge.config.schema import parse_config
from jetgauge.evaluation import scaling
from jetgauge.generators import shower
from jetgauge.jets.store import write_store
from jetgauge.results.scores import read_scores
from jetgauge.studies.plan import Plan
from jetgauge.studies.uncertainty.scaling_plan import list_solvable_samples
from jetgauge.studies.uncertainty.tables.scaling_extrapolation import build_extrapolation

SIZES = np.repeat([250, 500, 1000, 2000, 4000], 3)


def compute_curve(sizes, exponent, chance):
    """It falls from `chance` through 0.34 at 4,000 jets to 0.3."""
    odds = (chance - 0.34) / 0.04 * (np.asarray(sizes) / 4000) ** exponent
    return 0.3 + (chance - 0.3) / (1 + odds)


@pytest.mark.parametrize("exponent", [0.5, 1])
def test_intervals_cover_a_noisy_curve(exponent, monkeypatch):
    monkeypatch.setattr(scaling, "DRAW_COUNT", 2000)
    rng, targets, hits, widths = np.random.default_rng(0), [8000, 40_000, np.inf], [], []
    expected = compute_curve(targets, exponent, 0.7)
    for _ in range(30):
        noise = rng.normal(size=len(SIZES)) + 0.5 * rng.normal(size=5).repeat(3)
        values = compute_curve(SIZES, exponent, 0.7) + 0.0005 * noise * (SIZES / 4000) ** -0.5
        _, low, high = np.transpose(scaling.extrapolate_metric(SIZES, values, targets, 0.7))
        hits.append((low <= expected) & (expected <= high))
        widths.append(high[1] - low[1])
    assert np.mean(hits, axis=0).min() >= 0.9
    assert np.median(widths) < 0.34 - expected[1]


@pytest.mark.parametrize(("offset", "expected"), [(0, True), (-0.02, False), (0.02, False)])
def test_own_test_fails_if_the_largest_size_leaves_the_curve(offset, expected):
    values = compute_curve(SIZES, 0.5, 0.5) + np.random.default_rng(0).normal(0, 5e-4, len(SIZES))
    trainings = pd.DataFrame({"training_size": SIZES, "rej50": values + offset * (SIZES == 4000)})
    table = build_extrapolation(trainings, "rej50")
    assert (table["test_passed"] == expected).all()
    (test,) = table[table["row_type"] == "test"].itertuples()
    assert test.low < 1 / 0.34 < test.high
    assert test.measured_value == pytest.approx(1 / (0.34 + offset), rel=0.01)


@pytest.mark.parametrize("value", [0, 0.25])
def test_constant_metric_is_extrapolated_as_constant(value):
    intervals = scaling.extrapolate_metric(SIZES, np.full(len(SIZES), value), [40_000, np.inf], 0.5)
    np.testing.assert_allclose(intervals, value, atol=1e-4)


def test_three_sizes_are_rejected():
    with pytest.raises(jetgauge.JetgaugeError, match="needs 4 training sizes"):
        scaling.extrapolate_metric(SIZES[:9], np.ones(9), [8000], 0.5)


def test_samples_with_the_ratio_column_are_solvable(tmp_path, real_jets):
    write_store(tmp_path / "shower.h5", [shower.generate_jets(10, 0)], {})
    write_store(tmp_path / "pythia.h5", [real_jets[:10]], {})
    samples = {name: str(tmp_path / f"{name}.h5") for name in ("shower", "pythia")}
    samples |= {"generated": {"generator": "shower", "jets": 100}, "herwig": {"bundled": "herwig"}}
    plan = Plan(parse_config({"name": "a", "samples": samples}))
    assert list_solvable_samples(plan) == ["shower", "generated"]


@pytest.mark.slow
def test_tables_follow_from_the_scores_and_the_stored_ratio(tmp_path):
    config = {"samples": {"toy": {"generator": "shower", "jets": 6000}}, "splits": {"train": 3200}}
    config |= {"taggers": ["lund_sets"], "preset": "small", "seeds": 1}
    config["training_sizes"] = {200: 10, 400: 10, 800: 10, 1600: 10}
    run_workflow(tmp_path, config, "--", "scaling_extrapolation", "optimum_distance")
    results = tmp_path / "results/test"
    (scores,) = read_scores(results.glob("scores/lund_sets/toy/seed0/toy.*h5"))
    jets = jetgauge.read_jets(results / "jets/toy.h5")
    log_ratio = pd.Series(np.diff(shower.compute_log_likelihoods(jets))[:, 0], jets.id)[scores.id]
    optimum, auc = (
        roc_auc_score(scores.label, x, sample_weight=scores.weight) for x in (log_ratio, scores.mu)
    )
    distance = pd.read_csv(results / "tables/optimum_distance.csv")
    assert distance["training_size"].tolist() == [200, 400, 800, 1600, 3200]
    assert distance["auc_gap"].iloc[-1] == pytest.approx(optimum - auc, abs=1e-5)
    table = pd.read_csv(results / "tables/scaling_extrapolation.csv").query("quantity == 'loss'")
    assert table["size_factor"].tolist()[4:] == [1, 1, 2, 10, np.inf]
    expected = log_loss(scores.label, scores.mu, sample_weight=scores.weight)
    assert table["value"].iloc[4] == pytest.approx(expected, abs=1e-4)
    assert table["value"].iloc[6:].is_monotonic_decreasing
