"""Metrics against scikit-learn, SciPy and repeated experiments."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sklearn

from jetgauge import JetgaugeError, evaluate
from jetgauge.evaluation.calibration import compute_calibration_curve
from jetgauge.evaluation.distances import compute_ks_distance, compute_wasserstein_distance
from jetgauge.evaluation.mixtures import (
    compute_signal_probability,
    propagate_fraction_errors,
    unmix_weights,
)
from jetgauge.evaluation.roc import compute_roc
from jetgauge.evaluation.selection import select_best_candidate
from jetgauge.evaluation.weights import compute_binomial_interval
from jetgauge.evaluation.widths import fit_parabola

SEPARATION = 1.6


def simulate_scores(rng, size=2000, weighted=True):
    """Two Gaussians, with the exact posterior as the score."""
    label = np.arange(size) % 2
    mu = expit(SEPARATION * (rng.normal(size=size) + SEPARATION * (label - 0.5)))
    return label, mu, rng.gamma(3, size=size) if weighted else np.ones(size)


@pytest.mark.parametrize("decimals", [1, 15])
def test_weighted_roc_matches_scikit_learn(decimals):
    label, mu, weight = simulate_scores(np.random.default_rng(0))
    mu = mu.round(decimals)
    curve = compute_roc(label, mu, weight)
    background, signal, _ = sklearn.roc_curve(
        label, mu, sample_weight=weight, drop_intermediate=False
    )
    np.testing.assert_allclose([curve.background, curve.signal], [background, signal], atol=1e-12)
    assert curve.auc == pytest.approx(sklearn.roc_auc_score(label, mu, sample_weight=weight))
    assert curve.compute_rejection(0.3).value == pytest.approx(
        1 / np.interp(0.3, signal, background)
    )


def test_auc_keeps_the_sign_of_negative_weights():
    label, mu, weight = simulate_scores(np.random.default_rng(0), 300)
    weight -= 1.5
    signal, background = label == 1, label == 0
    is_ordered = mu[signal, None] > mu[background]
    pair_weights = weight[signal, None] * weight[background]
    assert evaluate(label, mu, weight)["auc"] == pytest.approx(
        (pair_weights * is_ordered).sum() / pair_weights.sum()
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_errors_match_the_scatter_of_repeated_experiments(weighted):
    rng = np.random.default_rng(1)
    results = [evaluate(*simulate_scores(rng, weighted=weighted)) for _ in range(400)]
    columns = {name: np.array([result[name] for result in results]) for name in results[0]}
    assert columns["auc"].mean() == pytest.approx(stats.norm.cdf(SEPARATION / 2**0.5), abs=2e-3)
    for name in ("auc", "brier"):
        assert columns[name].std() == pytest.approx(columns[f"{name}_err"].mean(), rel=0.12)
    assert columns["ece"].mean() == pytest.approx(columns["ece_floor"].mean(), rel=0.08)
    for percent in (50, 30):
        truth = 1 / stats.norm.sf(SEPARATION + stats.norm.isf(percent / 100))
        covered = (columns[f"rej{percent}_low"] < truth) & (truth < columns[f"rej{percent}_high"])
        assert 0.63 < covered.mean() < 0.73


def test_rejection_has_a_lower_bound_when_no_background_passes():
    label = np.repeat([0, 1], 1000)
    result = evaluate(label, np.linspace(0, 1, 2000))
    assert result["rej50"] == result["rej50_high"] == np.inf
    assert result["rej50_low"] == pytest.approx(1 / (1 - stats.norm.cdf(-1) ** (1 / 1000)))


def test_constant_score_gives_auc_0_5():
    result = evaluate([0, 1, 0, 1], [0.5] * 4)
    assert (result["auc"], result["rej50"], result["ece"]) == (0.5, 2, 0)


def test_binomial_interval_matches_scipy():
    expected = stats.binomtest(7, 40).proportion_ci(1 - 2 * stats.norm.cdf(-1))
    np.testing.assert_allclose(compute_binomial_interval(7 / 40, 40), expected)


def test_calibration_matches_closed_form_for_unbalanced_classes():
    label, mu = np.array([1, 1, 0, 0, 0, 0]), np.array([1, 0.25, 0.95, 0.25, 0.25, 0.25])
    # After balancing, a signal jet has weight 1/4 and a background jet 1/8.
    upper, lower = 0 / 4 - 0.95 / 8, 0.75 / 4 - 3 * 0.25 / 8
    result = evaluate(label, mu)
    assert result["ece"] == pytest.approx(abs(upper) + abs(lower))
    assert result["brier"] == pytest.approx(
        sklearn.brier_score_loss(label, mu, sample_weight=label + 1)
    )
    fractions = [row["fraction"] for row in compute_calibration_curve(label, mu, np.ones(6))]
    assert fractions == pytest.approx([2 / 5, 2 / 3])


def test_distances_match_scipy():
    label, mu, weight = simulate_scores(np.random.default_rng(0))
    values = (40 * mu).round()
    by_class = [array[label == c] for array in (values, weight) for c in (0, 1)]
    assert compute_wasserstein_distance(label, values, weight) == pytest.approx(
        stats.wasserstein_distance(*by_class)
    )
    expected = stats.ks_2samp(*by_class[:2]).statistic
    assert compute_ks_distance(label, values, np.ones(2000)) == pytest.approx(expected)


def test_parabola_fit_recovers_the_width_of_the_logit():
    rng = np.random.default_rng(0)
    scores = expit(rng.normal(0, 2, 500) + rng.normal(0, 0.1, (400, 500)))
    fit = fit_parabola(scores.mean(axis=0), scores.std(axis=0), np.ones(500))
    assert fit["amplitude"] == pytest.approx(0.1, rel=0.01) and fit["r_squared"] > 0.98


@pytest.mark.parametrize(
    ("label", "mu", "message"),
    [
        ([1, 1], [0.2, 0.3], "label 0"),
        ([0, 2], [0.2, 0.3], "label 2"),
        ([0, 1], [0.2, 3], "mu 3"),
        ([0, 1], [0.2], r"shapes are \(2,\), \(1,\) and \(1,\)"),
    ],
)
def test_evaluate_rejects_invalid_inputs(label, mu, message):
    with pytest.raises(JetgaugeError, match=message):
        evaluate(label, mu)


def test_mixture_score_is_inverted_exactly_and_keeps_its_order():
    p, (f1, f2) = np.linspace(0, 1, 50), (0.7, 0.1)
    enriched, depleted = f1 * p + (1 - f1) * (1 - p), f2 * p + (1 - f2) * (1 - p)
    score = enriched / (enriched + depleted)
    np.testing.assert_allclose(compute_signal_probability(score, (f1, f2)), p, atol=2e-6)
    assert (np.diff(compute_signal_probability(np.linspace(0, 1, 50), (f1, f2))) > 0).all()
    varied = np.random.default_rng(0).normal((f1, f2), (0.01, 0.02), (4000, 2))
    scatter = np.std([compute_signal_probability(score[10:40], pair) for pair in varied], axis=0)
    np.testing.assert_allclose(
        propagate_fraction_errors(score[10:40], (f1, f2), (0.01, 0.02)), scatter, rtol=0.05
    )


def test_unmixing_gives_the_pure_classes():
    mixture = np.repeat([1, 0], [10, 20])
    is_signal = np.repeat([1, 0, 1, 0], [7, 3, 2, 18])
    weights = unmix_weights(mixture, np.ones(30), (0.7, 0.1))
    np.testing.assert_allclose(weights @ is_signal / weights.sum(axis=1), [0, 1], atol=1e-12)


def simulate_selection(rng, truth, seeds, seed_noise):
    """The jet noise has a large term common to all candidates, and a small independent term."""

    def sample_jet_noise(*shape):
        return rng.normal(0, 30, (*shape, 1)) + rng.normal(0, 1, (*shape, len(truth)))

    losses = (truth + sample_jet_noise())[:, None] + rng.normal(0, seed_noise, (len(truth), seeds))
    return select_best_candidate(losses, losses.mean(axis=1) + sample_jet_noise(200), rng)


@pytest.mark.parametrize(("seeds", "seed_noise"), [(1, 0), (2, 1), (2, 10), (6, 3)])
def test_selection_has_low_false_positive_rate(seeds, seed_noise):
    rng = np.random.default_rng(0)
    selections = [simulate_selection(rng, np.zeros(5), seeds, seed_noise) for _ in range(300)]
    assert np.mean([selection.significant for selection in selections]) < 0.08


def test_paired_selection_detects_true_difference():
    selection = simulate_selection(np.random.default_rng(0), np.array([20, 0.1, 0, 20.0]), 6, 1)
    assert list(selection.compatible) == [False, True, True, False] and selection.significant
