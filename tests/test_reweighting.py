"""Reweighters and conditional taggers against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from toys import Toy, rms

import jetgauge
from jetgauge.evaluation.distances import compute_ks_distance
from jetgauge.evaluation.geometric_weights import GeometricWeights, check_weights
from jetgauge.jets.bundled import BUNDLED
from jetgauge.jets.container import concatenate_jets
from jetgauge.jets.splits import assign_folds, assign_splits
from jetgauge.settings import Fractions, Reweighting, Splits
from jetgauge.studies.interpolation.methods.mixed import mix_samples
from jetgauge.studies.interpolation.mixtures import assign_mixtures
from jetgauge.training.adversarial import Decorrelation
from jetgauge.training.conditional import POINT_COUNT, ConditionalClassification, sample_simplex
from jetgauge.training.reweighting import label_source_and_target, train_reweighter

DRAWS = 8
TOY_TRAINING = jetgauge.Training(
    epochs=6, batch_size=256, max_particles=20, kept_draws=DRAWS, ensemble_size=1
)
# (background, signal) in two samples. The backgrounds differ most, like the generators' gluons.
SOURCE = (Toy(5, 2.0), Toy(3, 2.15))
TARGET = (Toy(6.5, 1.9), Toy(3.2, 2.15))


def sample_classes(toys, size, seed):
    return concatenate_jets(
        toy.sample(size, label, [seed, label]) for label, toy in enumerate(toys)
    )


def compute_posterior(toys, jets):
    return expit(toys[1].log_density(jets) - toys[0].log_density(jets))


def fit_reweighter(jets, validation, training=TOY_TRAINING):
    def train_fold(subset, seed):
        return jetgauge.train(subset, reweight_spectra=[], training=training, seed=seed)

    reweighter = train_reweighter(jets, train_fold, folds=2, seed=0)
    return reweighter.calibrate(validation, reweighter.compute_logits(validation, DRAWS))


def predict_log_ratio(reweighter, jets):
    return reweighter.compute_log_ratio(reweighter.compute_logits(jets, DRAWS))


def fit_toy_reweighter(source, target, size):
    jets, validation = (
        label_source_and_target(source.sample(n, 0, [n, 0]), target.sample(n, 0, [n, 1]))
        for n in (size, size // 4)
    )
    return fit_reweighter(jets, validation)


@pytest.mark.slow
def test_reweighter_recovers_a_known_density_ratio():
    source, target = SOURCE[0], TARGET[0]
    jets = source.sample(5000, 0, seed=1)
    truth = target.log_density(jets) - source.log_density(jets)
    assert truth.std() >= 0.7
    assert rms(predict_log_ratio(fit_toy_reweighter(source, target, 40_000), jets) - truth) < 0.15


@pytest.mark.slow
def test_two_halves_of_one_sample_give_weights_near_one():
    jets = jetgauge.read_jets(BUNDLED["herwig"])
    jets = jets[jets.label == 0]
    jets = jets.relabel(np.arange(len(jets)) % 2)
    reweighter = fit_reweighter(
        jets[:4000], jets[4000:], jetgauge.Training(epochs=5, kept_draws=DRAWS, ensemble_size=1)
    )
    weights = np.exp(predict_log_ratio(reweighter, jets[:4000]))
    assert rms(weights - 1) < 0.1


@pytest.mark.slow
def test_reweighted_herwig_matches_pythia_gluon_multiplicity():
    samples = [jetgauge.read_jets(BUNDLED[name]) for name in ("herwig", "pythia")]
    herwig, pythia = (jets[jets.label == 0] for jets in samples)
    herwig_splits, pythia_splits = (assign_splits(jets.id, Splits()) for jets in (herwig, pythia))
    jets, validation = (
        label_source_and_target(herwig[herwig_splits == split], pythia[pythia_splits == split])
        for split in (0, 1)
    )
    reweighter = fit_reweighter(
        jets, validation, jetgauge.Training(epochs=10, kept_draws=DRAWS, ensemble_size=1)
    )
    # Training jets count as held out, because their weights are from the other fold's network.
    held_out = herwig[herwig_splits != 1]
    reweighted = np.average(
        held_out.counts, weights=np.exp(predict_log_ratio(reweighter, held_out))
    )
    expected = pythia[pythia_splits != 1].counts.mean()
    assert abs(reweighted - expected) <= 0.2 * abs(held_out.counts.mean() - expected)


def test_weights_are_predicted_out_of_fold(trained, real_jets):
    training_ids = []

    def train_fold(subset, seed):
        training_ids.append(set(subset.id))
        return replace(trained, provenance={"seed": seed})  # the seed changes draws and logits

    reweighter = train_reweighter(real_jets, train_fold, folds=3, seed=4)
    log_ratio = predict_log_ratio(reweighter, real_jets)
    for index, ids in enumerate(training_ids):
        held_out = np.array([jet not in ids for jet in real_jets.id])
        assert np.array_equal(held_out, assign_folds(real_jets.id, 3, 4) == index)
        single_fold = replace(reweighter, models=[reweighter.models[index]])
        np.testing.assert_array_equal(
            log_ratio[held_out], predict_log_ratio(single_fold, real_jets[held_out])
        )


def test_outlier_weight_is_clipped(trained, real_jets, monkeypatch):
    source = real_jets[real_jets.label == 0]
    monkeypatch.setattr(
        "jetgauge.training.reweighting.compute_mean_logits",
        lambda model, jets, *_: 12.0 * (jets.id == source.id[0]),
    )
    log_ratio = predict_log_ratio(train_reweighter(real_jets, lambda *_: trained, 2, 0), source)
    np.testing.assert_allclose(np.exp(log_ratio[:3]), [len(source) ** 0.5, 1, 1])
    check_weights(source.weight, log_ratio, Reweighting())


def compute_exact_log_ratio(jets):
    ratios = [
        t.log_density(jets) - s.log_density(jets) for s, t in zip(SOURCE, TARGET, strict=True)
    ]
    return np.choose(jets.label, ratios)


@pytest.mark.slow
def test_conditional_tagger_recovers_the_known_posterior_along_r():
    jets = sample_classes(SOURCE, 40_000, seed=0)
    weights = GeometricWeights.from_log_ratios(compute_exact_log_ratio(jets))
    model = jetgauge.train(ConditionalClassification(jets, weights), training=TOY_TRAINING)
    for r in (0, 0.5, 1):
        toys = [
            source.from_log_ratios(target, r) for source, target in zip(SOURCE, TARGET, strict=True)
        ]
        test = sample_classes(toys, 2000, seed=1)
        assert rms(compute_posterior(SOURCE, test) - compute_posterior(TARGET, test)) >= 0.1
        mu = jetgauge.predict(model, test, r=r, draws=DRAWS).mu
        assert rms(mu - compute_posterior(toys, test)) < 0.03


def test_each_class_keeps_half_the_weight_at_every_r():
    jets = sample_classes(SOURCE, 500, seed=0).scale_weights(np.linspace(-0.1, 3, 1000))
    ratio = compute_exact_log_ratio(jets)
    objective = ConditionalClassification(
        jets, GeometricWeights.from_log_ratios(ratio, -0.5 * ratio + 40)
    )
    for point in range(0, POINT_COUNT, 50):
        weight = objective.compute_weights(np.full(1000, point), np.arange(1000))
        np.testing.assert_allclose(np.bincount(jets.label, weight), [500, 500])


def test_onward_path_starts_inside_the_pair_and_ends_at_the_calibration_sample():
    first, second = np.random.default_rng(0).normal(size=(2, 10))
    weights = GeometricWeights.from_onward_path(first, 0.3, second)
    np.testing.assert_allclose(weights.compute_log_weight(np.array([0])), 0.3 * first)
    np.testing.assert_allclose(weights.compute_log_weight(np.array([1])), second)


@pytest.mark.parametrize("dimensions", [1, 2, 4])
def test_exponents_are_uniform_over_the_simplex(dimensions):
    points = sample_simplex(dimensions)
    assert points.min() >= 0 and points.sum(axis=1).max() <= 1
    for threshold in (0.1, 0.5):  # a uniform simplex has P(r_k > x) = (1 - x)^D
        np.testing.assert_allclose(
            (points > threshold).mean(axis=0), (1 - threshold) ** dimensions, atol=0.02
        )


def test_degenerate_weights_are_rejected_with_their_cause():
    normal, ones = np.random.default_rng(0).normal(size=5000), np.ones(5000)
    check_weights(ones, normal - 0.5, Reweighting())
    with pytest.raises(jetgauge.JetgaugeError, match="effective sample size"):
        check_weights(ones, 5 * normal, Reweighting())
    with pytest.raises(jetgauge.JetgaugeError, match="where the source has no jets"):
        check_weights(ones, 0.1 * normal - 8, Reweighting())


@pytest.mark.parametrize("r", [0, 0.25, 0.9, 1])
def test_mixing_preserves_size_and_fraction_for_any_weight_scale(r):
    first, second = sample_classes(SOURCE, 100, seed=0), sample_classes(TARGET, 100, seed=1)
    jets, origin = mix_samples(first, second.scale_weights(1e-9), r, seed=0)
    assert len(set(jets.id)) == len(jets) == 200
    assert np.array_equal(origin, np.isin(jets.id, second.id))
    for label in (0, 1):
        jet_mask = jets.label == label
        assert jet_mask.sum() == 100
        assert np.average(origin[jet_mask], weights=jets.weight[jet_mask]) == pytest.approx(r)


@pytest.mark.slow
def test_tagger_from_two_mixtures_gives_the_signal_probability():
    fractions = Fractions((0.85, 0.3), (0.02, 0.02))
    jets = sample_classes(TARGET, 25_000, seed=0)
    mixtures = assign_mixtures(jets, fractions, seed=0)
    is_signal = np.isin(mixtures.id, jets.id[jets.label == 1])
    actual = [is_signal[mixtures.label == mixture].mean() for mixture in (1, 0)]
    np.testing.assert_allclose(actual, fractions.values, atol=0.01)

    model = replace(
        jetgauge.train(mixtures, reweight_spectra=[], training=TOY_TRAINING), fractions=fractions
    )
    test = sample_classes(TARGET, 2000, seed=1)
    scores = jetgauge.predict(model, test, draws=DRAWS)
    assert rms(scores.mu - compute_posterior(TARGET, test)) < 0.06
    assert 0.01 < scores.mu_fraction_err.mean() < 0.04


@pytest.mark.slow
def test_negative_weights_subtract_in_training():
    signal, background, contamination = SOURCE[1], TARGET[0], Toy(4, 2.3)
    parts = [
        signal.sample(20_000, 1, seed=0),
        background.sample(20_000, 0, seed=1),
        contamination.sample(6000, 0, seed=2),
        contamination.sample(6000, 0, seed=3).scale_weights(-1),
    ]
    model = jetgauge.train(concatenate_jets(parts), reweight_spectra=[], training=TOY_TRAINING)
    test = sample_classes((background, signal), 2000, seed=4)
    mu = jetgauge.predict(model, test, draws=DRAWS).mu
    assert rms(mu - compute_posterior((background, signal), test)) < 0.04


@pytest.mark.slow
def test_adversary_reduces_sample_dependence_and_auc():
    jets, origin = mix_samples(
        *(sample_classes(t, 12_000, s) for s, t in enumerate((SOURCE, TARGET))), 0.5, 0
    )
    test, test_origin = mix_samples(
        sample_classes(SOURCE, 6000, 2), sample_classes(TARGET, 6000, 3), 0.5, 0
    )
    background = test.label == 0
    dependence, auc = [], []
    for strength in (0, 30):
        model = jetgauge.train(Decorrelation(jets, origin, strength, 0), training=TOY_TRAINING)
        mu = jetgauge.predict(model, test, draws=DRAWS).mu.to_numpy()
        ones = np.ones(background.sum())
        dependence.append(compute_ks_distance(test_origin[background], mu[background], ones))
        auc.append(jetgauge.evaluate(test.label, mu)["auc"])
    assert dependence[1] < 0.5 * dependence[0]
    assert auc[1] < auc[0] - 0.02
