"""The continuous surrogate against numerical integration, its own sampler and the exact shower."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import kstest, qmc

from jetgauge.evaluation.roc import compute_auc_difference, compute_roc
from jetgauge.generators import shower
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.cascades import CATEGORIES, assign_categories, standardise_jets
from jetgauge.jets.cells import bin_jets, fit_grid
from jetgauge.jets.container import Jets, concatenate_jets
from jetgauge.settings import CONTINUOUS_DEFAULTS, Hardware, Surrogate
from jetgauge.surrogates.continuous.distributions import Plateau
from jetgauge.surrogates.pair import SurrogatePair
from jetgauge.training.generative import load_surrogate, save_surrogate, train_surrogate
from jetgauge.training.loop import use_seed

TINY = Surrogate(**CONTINUOUS_DEFAULTS | {"width": 8})
FP32 = Hardware(precision="fp32", threads=1)


def create_random_pair(has_categories=False, scale=0.15, **settings):
    with use_seed(0), torch.no_grad():
        pair = SurrogatePair.create_untrained(None, replace(TINY, **settings), has_categories)
        density = pair.get_density(0)
        for parameter in density.parameters():
            parameter += scale * torch.randn_like(parameter)
        density.pt_moments.copy_(torch.tensor([6.0, 0.1]))
        density.step_head.bias[0] = 0.3  # a stop probability of about 15%
    return pair


def sample_jets(pair, per_class, seed=1):
    jets, likelihoods = zip(*pair.sample(per_class, seed), strict=True)
    return concatenate_jets(jets), np.hstack(likelihoods)


def build_jets(log_pt, t, position):
    """Jets of equal multiplicity, from (J,) ln scalar sums and (J, N) t and complex positions."""
    z, (size, count) = np.exp(-t), t.shape
    pt = z * (np.exp(log_pt) / z.sum(axis=1))[:, None]
    particles = [x.ravel() for x in (pt, position.real, position.imag)]
    types = np.full(z.size, -1, np.int8), np.zeros(z.size, np.int8)
    fields = np.zeros(size, np.int8), np.ones(size), np.arange(size)
    return Jets(count * np.arange(size + 1), *particles, *types, *fields)


def compute_terms(pair, jets):
    with torch.no_grad():
        return pair.get_density(0).compute_terms(jets, np.zeros(len(jets))).double().numpy()


def draw_proposal(uniform, centres):
    """Gaps and positions that are log-uniform around `centres`, and their inverse density."""
    low, high = np.log([[1e-6, 1e-5], [8, 3]])
    gap, angle = np.exp(low + (high - low) * uniform[:, :2]).T
    position = centres[(uniform[:, 3] * len(centres)).astype(int)]
    position = position + angle * np.exp(2j * np.pi * uniform[:, 2])
    distances = np.abs(position[:, None] - centres)
    is_in_range = (np.exp(low[1]) < distances) & (distances < np.exp(high[1]))
    density = (is_in_range / (2 * np.pi * distances**2)).mean(axis=1) / gap / (high - low).prod()
    return gap, position, 1 / density


def test_next_particle_and_stop_integrate_to_1():
    pair = create_random_pair()
    t, centres = np.array([0, 0.7, 1.5, 1.6]), np.array([0, 0.02 + 0.01j, -0.1j, 0.03 - 0.11j])
    gap, position, volume = draw_proposal(qmc.Sobol(4, seed=0).random(2**15), centres)
    t, centres = (np.tile(x, (len(gap), 1)) for x in (t, centres))
    log_pt = np.full(len(gap), 6.05)
    jets = build_jets(log_pt, np.c_[t, t[:, -1] + gap], np.c_[centres, position])
    emission = np.mean(np.exp(compute_terms(pair, jets)[:, 4]) * volume)
    stop = np.exp(compute_terms(pair, build_jets(log_pt[:1], t[:1], centres[:1]))[0, 4])
    assert 0.05 < stop < 0.5 and emission + stop == pytest.approx(1, abs=0.01)


def test_first_term_integrates_to_1_over_pt_and_categories():
    pair, log_pt = create_random_pair(True), np.linspace(4.5, 7.5, 1500)
    jets, total = build_jets(log_pt, *np.zeros((2, len(log_pt), 1))), 0
    for particle_type, charge in CATEGORIES:
        typed = replace(jets, kind=0 * jets.kind + particle_type, charge=jets.charge + charge)
        total += np.trapezoid(np.exp(compute_terms(pair, typed)[:, 0]), log_pt)
    assert total == pytest.approx(1, abs=1e-3)


def test_sampled_jets_have_the_moments_of_the_likelihood():
    """Jets of three particles, whose likelihood is integrated by importance sampling."""
    pair, size = create_random_pair(max_particles=3), 2**16
    uniform = qmc.Sobol(9, seed=0).random(size)
    first_gap, first, first_volume = draw_proposal(uniform[:, :4], np.zeros(1, complex))
    # The third particle is proposed around either of the first two.
    second_gap, second, volume = draw_proposal(uniform[:, 4:8], np.zeros(1, complex))
    second = second + first * (uniform[:, 7] < 0.5)
    volume *= 2 / sum(np.abs(x) ** -2.0 for x in (second, second - first))
    volume /= np.abs(second - first * (uniform[:, 7] < 0.5)) ** 2
    t = np.c_[np.zeros(size), first_gap, first_gap + second_gap]
    jets = build_jets(5.4 + 1.2 * uniform[:, 8], t, np.c_[np.zeros(size), first, second])
    weight = np.exp(pair.compute_log_likelihood(jets, 1)[0]) * 1.2 * first_volume * volume

    def compute_moments(jets):
        jets = standardise_jets(jets, 3)
        pt, position = (x.reshape(-1, 3) for x in (jets.pt, jets.rapidity + 1j * jets.phi))
        angles = position[:, 1], position[:, 2], position[:, 2] - position[:, 1]
        cosine = np.cos(np.angle(angles[2] / angles[0]))
        return np.c_[np.log(pt), np.log(np.abs(angles)).T, cosine, cosine**2]

    sampled = concatenate_jets(x for x, _ in pair.sample_jets(10_000, 0) if x.label[0])
    assert weight.mean() == pytest.approx((sampled.counts == 3).mean(), abs=0.03)
    actual, moments = compute_moments(sampled[sampled.counts == 3]), compute_moments(jets)
    expected = np.average(moments, axis=0, weights=weight)
    error = np.linalg.norm(weight[:, None] * (moments - expected), axis=0) / weight.sum()
    pulls = (actual.mean(axis=0) - expected) / np.hypot(
        error, actual.std(axis=0) / len(actual) ** 0.5
    )
    assert np.abs(pulls).max() < 4 and (error < 0.05 * actual.std(axis=0)).all()


def test_score_of_every_parameter_has_mean_0_on_sampled_jets():
    """E[d ln p] = 0 holds only if the sampler draws from p, and p is normalised."""
    pair = create_random_pair(True, max_particles=12)
    density, gradients = pair.get_density(0), []
    jets = concatenate_jets(batch for batch, _ in pair.sample_jets(4000, 0))
    assert len(set(jets.counts)) == 12 and len(set(assign_categories(jets))) == len(CATEGORIES)
    for batch in (jets[start::40] for start in range(40)):
        log_likelihood = density.compute_terms(batch, batch.label).sum()
        parts = torch.autograd.grad(log_likelihood, list(density.parameters()))
        gradients.append(torch.cat([part.flatten() for part in parts]).numpy())
    gradients = np.array(gradients)[:, np.std(gradients, axis=0) > 1e-6]
    pulls = gradients.mean(axis=0) / gradients.std(axis=0, ddof=1) * len(gradients) ** 0.5
    assert len(pulls) > 1000 and np.abs(pulls).max() < 5 and pulls.std() < 1.2


@pytest.mark.parametrize("high", [-2.3, -1.0])
def test_plateau_samples_follow_its_density(high):
    plateau = Plateau(*(torch.full((20_000,), x).double() for x in (-2.0, high, 0.5, 0.1)))
    x = torch.linspace(-10, 2, 20_000, dtype=torch.float64)
    cdf = plateau.compute_log_density(x).exp().cumsum(0) * (x[1] - x[0])
    values = plateau.sample_values(torch.Generator().manual_seed(0))
    assert cdf[-1] == pytest.approx(1, abs=1e-4)
    assert kstest(values, lambda value: np.interp(value, x, cdf)).pvalue > 0.001


def test_ratio_is_calibrated_on_sampled_jets():
    jets, (background, signal) = sample_jets(create_random_pair(True, 0.25, max_particles=12), 4000)
    mu = expit(signal - background)
    bins = np.searchsorted(np.quantile(mu, np.linspace(0.1, 0.9, 9)), mu)
    pulls = np.bincount(bins, jets.label - mu) / np.sqrt(np.bincount(bins, mu * (1 - mu)))
    assert np.abs(pulls).max() < 3.5 and mu.std() > 0.1 and len(set(jets.id)) == 8000


def test_kernel_matches_reference_in_likelihood_and_gradients(real_jets):
    jets, results = real_jets[:30], []
    assert jets.counts.max() > 64  # more than two vectors of lanes
    for dtype in (torch.float32, torch.float64):
        density = create_random_pair(True, 0.05).get_density(0).to(dtype)
        terms = density.compute_terms(jets, jets.label)
        results.append([terms, *torch.autograd.grad(terms.sum(), list(density.parameters()))])
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() <= 1e-3 * expected.norm()


def test_prefix_likelihood_uses_only_what_a_tagger_on_the_prefix_sees(real_jets):
    pair, jets = create_random_pair(True, 0.05), real_jets[:30]
    expected = pair.compute_log_likelihood(jets, 1, [5])[1]
    actual = pair.compute_log_likelihood(standardise_jets(jets, 5), 1, [5])[1]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_gradients_are_finite_for_coincident_particles_and_large_weights():
    t, position = np.array([[0, 0, 0, 25.0]]), np.array([[0, 0, 3j, 3j]])
    jets = concatenate_jets([build_jets(np.full(1, 6), t, position), shower.generate_jets(20, 0)])
    density = create_random_pair(scale=3).get_density(0)
    loss = density.compute_terms(jets, jets.label).sum()
    gradients = torch.autograd.grad(loss, list(density.parameters()))
    assert loss.isfinite() and all(gradient.isfinite().all() for gradient in gradients)


def test_saved_surrogate_gives_the_same_jets_and_likelihoods(real_jets, tmp_path):
    settings = replace(TINY, epochs=1, max_particles=10)
    pair = train_surrogate(real_jets[:300], real_jets[300:400], None, settings, hardware=FP32)
    save_surrogate(pair, tmp_path / "model.pt")
    (jets, expected), (_, actual) = (
        sample_jets(x, 50) for x in (pair, load_surrogate(tmp_path / "model.pt", FP32))
    )
    np.testing.assert_array_equal(actual, expected)
    assert jets.has_particle_ids and jets.rapidity.std() > 0.5
    with pytest.raises(JetgaugeError, match="these jets have no particle ids"):
        pair.compute_log_likelihood(shower.generate_jets(2, 0), 0)
    with pytest.raises(JetgaugeError, match=r"binned.*set limit\.surrogate\.model to tokenised"):
        standardise_jets(bin_jets(fit_grid(jets), jets, 10), 10)


@pytest.mark.slow
def test_surrogate_of_the_shower_claims_and_reaches_its_optimum():
    jets, settings = (
        shower.generate_jets(31_000, 0),
        Surrogate(**CONTINUOUS_DEFAULTS | {"epochs": 3}),
    )
    pair = train_surrogate(jets[:20_000], jets[20_000:21_000], None, settings, hardware=FP32)
    jets = jets[21_000:]
    optimum = compute_roc(jets.label, jets.jet_columns[shower.RATIO_COLUMN], jets.weight)
    background, signal = (pair.compute_log_likelihood(jets, label)[0] for label in (0, 1))
    reached = compute_roc(jets.label, signal - background, jets.weight)
    sampled, (background, signal) = sample_jets(pair, 5000)
    assert 0 < compute_auc_difference(optimum, reached)[0] < 0.008
    claimed = compute_roc(sampled.label, signal - background, sampled.weight)
    assert claimed.auc == pytest.approx(optimum.auc, abs=0.012)
