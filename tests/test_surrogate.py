"""The surrogate against brute force, on a grid small enough to enumerate all jets."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import chisquare

import jetgauge
from jetgauge.evaluation.roc import compute_auc_difference, compute_roc
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.cells import assign_cells, bin_jets, build_cell_jets, fit_grid
from jetgauge.jets.container import compute_offsets, concatenate_jets
from jetgauge.jets.grid import Grid
from jetgauge.settings import Hardware, Surrogate, Training
from jetgauge.surrogates import heads
from jetgauge.surrogates.pair import SurrogatePair
from jetgauge.taggers.causal import Product
from jetgauge.training.generative import load_surrogate, save_surrogate, train_surrogate
from jetgauge.training.loop import use_seed

GRID = Grid((0.0, 2.0), 0.4, (3, 3, 4))
TINY = Surrogate(layers=2, width=8, heads=2, max_particles=3)
FP32 = Hardware(precision="fp32", threads=1)


def create_random_pair(grid=GRID, scale=0.3, **settings):
    with use_seed(0), torch.no_grad():
        pair = SurrogatePair.create_untrained(grid, replace(TINY, **settings))
        for parameter in pair.networks.parameters():
            parameter += scale * torch.randn_like(parameter)
        pair.get_density(0).label.weight *= 10  # separates the classes
    return pair


def build_jets(sequences, grid=GRID):
    size, offsets = len(sequences), compute_offsets([len(cells) for cells in sequences])
    fields = {"label": np.zeros(size, np.int8), "weight": np.ones(size), "id": np.arange(size)}
    return build_cell_jets(grid, np.concatenate(sequences), offsets, **fields)


def extract_sequences(jets, max_particles=3):
    cells, offsets = assign_cells(jets.grid, jets, max_particles)
    return [tuple(sequence) for sequence in np.split(cells, offsets[1:-1])]


def sample_jets(pair, per_class, seed=1):
    jets, likelihoods = zip(*pair.sample(per_class, seed), strict=True)
    return concatenate_jets(jets), np.hstack(likelihoods)


# Every multiset of one to three cells, each once.
ALL_SEQUENCES = [s for n in (1, 2, 3) for s in combinations_with_replacement(range(GRID.size), n)]
SEQUENCE_INDEX = {sequence: index for index, sequence in enumerate(ALL_SEQUENCES)}
VARIANTS = pytest.mark.parametrize(
    ("head", "classes"), [("factorised", "conditional"), ("joint", "separate")]
)


@VARIANTS
def test_probabilities_of_all_jets_sum_to_one(head, classes):
    pair, jets = create_random_pair(head=head, classes=classes), build_jets(ALL_SEQUENCES)
    tables = [np.exp(pair.compute_log_likelihood(jets, label, [1, 2])) for label in (0, 1)]
    assert np.abs(tables[0][0] - tables[1][0]).sum() > 0.1
    for whole, *prefix_tables in tables:
        assert whole.sum() == pytest.approx(1, abs=1e-5)
        # The probability of a prefix is the sum over all jets with that prefix.
        for count, probability in enumerate(prefix_tables, 1):
            prefix_index = np.array([SEQUENCE_INDEX[cells[:count]] for cells in ALL_SEQUENCES])
            expected = np.bincount(prefix_index, whole)[prefix_index]
            np.testing.assert_allclose(probability, expected, rtol=1e-4)


@VARIANTS
def test_sampled_frequencies_match_probabilities(head, classes):
    pair = create_random_pair(head=head, classes=classes)
    jets = concatenate_jets(batch for batch, _ in pair.sample_jets(40_000, seed=3))
    assert len(set(jets.id)) == len(jets) == 80_000
    for label in (0, 1):
        indices = [SEQUENCE_INDEX[cells] for cells in extract_sequences(jets[jets.label == label])]
        observed = np.bincount(indices, minlength=len(ALL_SEQUENCES))
        expected = len(indices) * np.exp(
            pair.compute_log_likelihood(build_jets(ALL_SEQUENCES), label)[0]
        )
        bins = np.where(expected < 10, 0, 1 + np.cumsum(expected >= 10))  # merges the rare jets
        observed, expected = (np.delete(np.bincount(bins, x), 1) for x in (observed, expected))
        assert len(observed) > 100 and chisquare(observed, expected, sum_check=False).pvalue > 0.001


@VARIANTS
def test_cached_and_full_passes_agree(head, classes, monkeypatch):
    monkeypatch.setattr(heads, "JOINT_ROWS", 50)
    grid = Grid((0.0, 5.0), 0.4, (12, 7, 5))
    pair = create_random_pair(grid, 0.1, head=head, classes=classes, max_particles=12, width=16)
    jets, likelihoods = sample_jets(pair, 300)
    assert len(set(jets.counts)) > 6 and jets.counts.max() == 12
    for label in (0, 1):
        full = pair.compute_log_likelihood(jets, label)[0]
        np.testing.assert_allclose(likelihoods[label], full, atol=1e-4)
        unbatched = [pair.compute_log_likelihood(jets[i : i + 1], label)[0, 0] for i in range(10)]
        np.testing.assert_allclose(unbatched, full[:10], atol=1e-4)
    assert extract_sequences(sample_jets(pair, 300)[0]) == extract_sequences(jets)
    other = sample_jets(pair, 300, seed=2)[0]
    assert extract_sequences(other) != extract_sequences(jets) and not set(other.id) & set(jets.id)


def test_attention_kernel_matches_padded_attention(real_jets):
    grid, results = fit_grid(real_jets), []
    for dtype in (torch.float32, torch.float64):
        density = create_random_pair(grid, 0.1, max_particles=80, width=16).get_density(0).to(dtype)
        terms = density(*assign_cells(grid, real_jets[:50], 80), real_jets.label[:50])
        results.append([terms, *torch.autograd.grad(terms.sum(), list(density.parameters()))])
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() <= 1e-4 * expected.norm()


def test_wide_product_matches_linear_layer():
    with use_seed(0):
        layer, rows = Product(128, 96), torch.randn(192, 128, requires_grad=True)
    results = layer(rows), rows @ layer.weight.T + layer.bias
    gradients = [torch.autograd.grad(x.sin().sum(), [rows, layer.weight]) for x in results]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_masked_joint_head_passes_gradcheck():
    with use_seed(0):
        head, states = heads.JointHead((3, 3, 3), 4).double(), torch.randn(4, 4).double()
    previous, target = torch.tensor([27, 5, 20, 26]), torch.tensor([3, 5, 27, 26])
    states.requires_grad_()
    assert torch.autograd.gradcheck(lambda x: head(x, previous, target)[1], states)


def test_likelihood_ratio_is_calibrated_on_sampled_jets():
    jets, (background, signal) = sample_jets(create_random_pair(), 20_000)
    mu = expit(signal - background)
    # Copies of a frequent jet differ by rounding, so an edge must not lie exactly on one.
    bins = np.searchsorted(np.quantile(mu, np.linspace(0.1, 0.9, 9)) + 1e-4, mu)
    pulls = np.bincount(bins, jets.label - mu) / np.sqrt(np.bincount(bins, mu * (1 - mu)))
    assert np.abs(pulls).max() < 3.5 and np.ptp(mu) > 0.8


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.slow
def test_tagger_reaches_but_does_not_exceed_optimal_auc(count):
    pair = create_random_pair()
    test = bin_jets(GRID, sample_jets(pair, 10_000)[0], count)
    # All jets, weighted by their probabilities, are equivalent to infinite training data.
    all_jets = build_jets([cells for cells in ALL_SEQUENCES if len(cells) <= count])
    weights = [np.exp(pair.compute_log_likelihood(all_jets, label, [count])[1]) for label in (0, 1)]
    train = concatenate_jets(
        all_jets.relabel(label).scale_weights(weights[label]) for label in (0, 1)
    )
    training = Training(
        400 if count < 3 else 10,
        1500,
        0.02,
        max_particles=count,
        schedule="cosine",
        ensemble_size=1,
    )
    options = {"tagger": "baseline_transformer", "preset": "small", "hardware": FP32}
    options["reweight_spectra"] = []  # The optimum uses the pT spectra too.
    mu = jetgauge.predict(jetgauge.train(train, training=training, **options), test, hardware=FP32)
    background, signal = (pair.compute_log_likelihood(test, label, [count])[1] for label in (0, 1))
    optimum = compute_roc(test.label, signal - background, test.weight)
    tagger_roc = compute_roc(test.label, mu["mu"].to_numpy(), test.weight)
    difference, error = compute_auc_difference(optimum, tagger_roc)
    assert optimum.auc > 0.6 and difference > -3 * error
    assert count > 2 or difference < optimum.auc_error


@pytest.mark.parametrize("classes", ["conditional", "separate"])
def test_training_recovers_known_density(tmp_path, classes):
    truth = create_random_pair()
    train, _ = sample_jets(truth, 4_000)
    held_out, true_likelihoods = sample_jets(truth, 1_000, seed=2)
    settings = replace(TINY, width=16, classes=classes, epochs=5, learning_rate=0.02)
    pair = train_surrogate(train, held_out, GRID, settings, hardware=FP32)
    save_surrogate(pair, tmp_path / "model.pt")
    loaded = load_surrogate(tmp_path / "model.pt")
    for label in (0, 1):
        jet_mask = held_out.label == label
        jets, expected = held_out[jet_mask], true_likelihoods[label, jet_mask]
        actual = pair.compute_log_likelihood(jets, label)[0]
        divergence = (expected - actual).mean()
        assert -0.03 < divergence < (expected - true_likelihoods[1 - label, jet_mask]).mean() / 3
        np.testing.assert_array_equal(loaded.compute_log_likelihood(jets, label)[0], actual)


def test_training_applies_event_weights():
    jets = build_jets([(0,), (35,)] * 400).relabel(np.tile([0, 0, 1, 1], 200))
    jets = jets.scale_weights(np.tile([3, 1, 1, 1], 200))
    settings = replace(TINY, epochs=30, patience=30, batch_size=200, learning_rate=0.03)
    pair = train_surrogate(jets, jets, GRID, settings, hardware=FP32)
    probabilities = [np.exp(pair.compute_log_likelihood(jets[:1], label)[0, 0]) for label in (0, 1)]
    assert probabilities == pytest.approx([0.75, 0.5], abs=0.03)


def test_load_surrogate_rejects_tagger_file(tmp_path, trained):
    trained.save(tmp_path / "tagger.pt")
    with pytest.raises(JetgaugeError, match=r"tagger\.pt: not a jetgauge surrogate file"):
        load_surrogate(tmp_path / "tagger.pt")
