"""The coverage of errors and intervals, in toys whose truth is known in closed form."""

import json

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, ndtr
from score_toys import GaussianScores, measure_coverage

from jetgauge import evaluate
from jetgauge.cli import main
from jetgauge.evaluation.roc import compute_auc_difference, compute_roc
from jetgauge.evaluation.summary import compute_discrimination
from jetgauge.evaluation.weights import compute_fraction_and_error, compute_mean_and_error
from jetgauge.results import resampling
from jetgauge.results.scores import Scores

TOY_COUNT = 800  # The coverage then has a standard error of 1.6%.
FALLING_PT = GaussianScores("falling_pt", 1000, 1.2, 5)


@pytest.mark.parametrize(
    "toy",
    [
        GaussianScores("unit", 1000, 1.2),
        GaussianScores("lognormal", 1000, 1.2, 1),
        GaussianScores("negative", 1000, 1.2, 0.2),
    ],
    ids=lambda toy: toy.weighting,
)
def test_intervals_cover_68_percent(toy):
    coverage = measure_coverage(toy, compute_discrimination, TOY_COUNT, seed=0)
    assert coverage == pytest.approx(dict.fromkeys(coverage, 0.68), abs=0.05)


@pytest.mark.parametrize(
    "toy",
    [
        FALLING_PT,
        GaussianScores("falling_pt", 300, 2, 6, -0.2),
        GaussianScores("pareto", 300, 1.5, 1.1),
        GaussianScores("unit", 200, 4.5),
        GaussianScores("unit", 4, 2),
    ],
    ids=repr,
)
def test_intervals_cover_with_few_effective_or_misranked_jets(toy):
    coverage = measure_coverage(toy, compute_discrimination, TOY_COUNT, seed=0)
    assert min(coverage.values()) >= 0.63, coverage


def test_separated_scores_give_bounds_and_effective_sizes(tmp_path, capsys):
    (tmp_path / "scores.csv").write_text("label,mu,weight\n1,0.9,1\n1,0.8,1\n0,0.2,1\n0,0.1,3\n")
    assert main(["evaluate", str(tmp_path / "scores.csv")]) == 0
    metrics = json.loads(capsys.readouterr().out)
    sizes = [metrics[f"effective_{name}"] for name in ("signal_jets", "background_jets", "jets")]
    assert sizes == pytest.approx([2, 1.6, 3.6])
    # At this AUC, 1.6 of 1.6 independent pairs are in the right order in 15.9% of the samples.
    assert metrics["auc_low"] ** 1.6 == pytest.approx(ndtr(-1))
    assert metrics["auc"] == metrics["auc_high"] == 1
    assert metrics["auc_err"] == pytest.approx(1 - metrics["auc_low"])
    assert metrics["rej50"] is None and metrics["rej50_low"] < 2


@pytest.mark.parametrize(
    ("mu", "weight", "expected_auc"),
    [
        ([0.9, 0.1, 0.5, 0.4], [2, -1, 1, 1], 1),  # The signed area is 2.
        ([0.1, 0.9, 0.5, 0.4], [2, -1, 1, 1], 0),
        ([0.5, 0.4, 0.9, 0.1], [1, 1, 2, -1], 0),  # The signed background efficiency is 2.
    ],
)
def test_negative_weight_gives_metrics_in_range(mu, weight, expected_auc):
    metrics = evaluate([1, 1, 0, 0], mu, weight)
    assert (metrics["auc"], metrics["auc_low"], metrics["auc_high"]) == (expected_auc, 0, 1)
    assert 1 <= metrics["rej50_low"] <= metrics["rej50"] <= metrics["rej50_high"]


def test_tied_scores_and_single_jets_have_positive_errors():
    assert evaluate([0, 1, 0, 1], [0.5] * 4)["auc_err"] == 0.5
    assert evaluate([0, 1], [0.2, 0.7])["auc_low"] == pytest.approx(ndtr(-1))


def test_equal_weights_give_standard_error_of_mean():
    values = np.random.default_rng(0).exponential(size=50)
    expected = values.mean(), stats.sem(values, ddof=0)
    assert compute_mean_and_error(values, np.full(50, 0.3)) == pytest.approx(expected)


def test_error_of_efficiency_at_fixed_threshold_covers():
    rng, covered = np.random.default_rng(0), []
    for _ in range(TOY_COUNT):
        label, score, weight = FALLING_PT.simulate(rng)
        efficiency, error = compute_fraction_and_error(score[label == 0] > 1, weight[label == 0])
        covered.append(abs(efficiency - ndtr(-1.6)) <= error)
    assert 0.63 <= np.mean(covered) < 0.9


@pytest.mark.parametrize("toy", [FALLING_PT, GaussianScores("unit", 100, 5)], ids=repr)
def test_error_of_paired_auc_difference_covers(toy):
    rng, covered = np.random.default_rng(0), []
    # Noise of variance 1/4 raises the variance of a difference of two scores from 2 to 2.5.
    expected = ndtr(toy.separation / np.sqrt(2)) - ndtr(toy.separation / np.sqrt(2.5))
    for _ in range(TOY_COUNT):
        label, score, weight = toy.simulate(rng)
        noisy_score = score + rng.normal(0, 0.5, len(score))
        curves = (compute_roc(label, values, weight) for values in (score, noisy_score))
        difference, error = compute_auc_difference(*curves)
        covered.append(abs(difference - expected) <= error)
    assert np.mean(covered) >= 0.63


def bootstrap_toy(label, score, weight):
    key, mu = ("tagger", "single", "a", "a", np.nan, 0, "test", None), expit(score)
    scores = Scores(*key, np.arange(len(label)), label, weight, mu, mu * (1 - mu))
    return resampling.bootstrap_metrics([scores], None)


def test_bootstrap_covers_with_heavy_tailed_weights(monkeypatch):
    monkeypatch.setattr(resampling, "REPLICA_COUNT", 30)
    toy = GaussianScores("lognormal", 300, 1.2, 1.75)
    rng, truth = np.random.default_rng(0), toy.compute_truth()
    results = [bootstrap_toy(*toy.simulate(rng)) for _ in range(300)]
    for name, expected in (("auc", truth["auc"]), ("pass50", 1 / truth["rej50"])):
        covered = [abs(row[name][0] - expected) <= row[name][1:].std(ddof=1) for row in results]
        assert np.mean(covered) >= 0.6, name  # 300 toys have a standard error of 2.7%.


def test_bootstrap_of_separated_scores_has_spread_of_bound():
    metrics = bootstrap_toy(np.repeat([0, 1], 100), np.linspace(-1, 1, 200), np.ones(200))
    bound = stats.binomtest(0, 100).proportion_ci(1 - 2 * ndtr(-1)).high
    for name, expected in (("auc", 1), ("pass50", 0)):
        assert metrics[name][0] == pytest.approx(expected)
        assert metrics[name][1:].std() == pytest.approx(bound, rel=0.15)
