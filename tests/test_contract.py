"""The contract of every tagger. New modules in `taggers` are included automatically."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from toys import Toy

import jetgauge
from jetgauge import Hardware, default_training
from jetgauge.evaluation.geometric_weights import GeometricWeights
from jetgauge.jets.build import build_jets
from jetgauge.jets.container import concatenate_jets
from jetgauge.taggers import TAGGERS, build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.training.conditional import ConditionalClassification
from jetgauge.training.loop import use_seed

EXAMPLE_TAGGER = f"{Path(__file__).parents[1]}/examples/own_tagger/gated.py:GatedSum"
ALL_TAGGERS = [*TAGGERS, pytest.param(EXAMPLE_TAGGER, id="example")]
SLOW_TAGGERS = ["baseline_transformer", "lgatr", "omnilearn", "part"]
SLOW_TAGGERS += ["part_jetclass", "particlenet_jetclass"]
LORENTZ_INVARIANT_TAGGERS = ["lorentznet", "pelican", "lgatr"]
BINNED = slice(8, 12)  # the binned jets of the fixture `edge_cases`
FP32, FP64 = Hardware("cpu", "fp32"), Hardware("cpu", "fp64")
SIGNAL, BACKGROUND = Toy(rate=4, centre=3.0), Toy(rate=7, centre=2.6)


def sample_toy_jets(size, seed):
    parts = [SIGNAL.sample(size // 2, 1, seed), BACKGROUND.sample(size // 2, 0, seed + 1)]
    return concatenate_jets(parts)


def train_tagger(name, jets, preset="small", fine_tune=None, **changes):
    changes = {"epochs": 1, "batch_size": 32, "kept_draws": 2, "max_particles": 24} | changes
    training = default_training(name, preset, ensemble_size=1, **changes)
    options = {"preset": preset, "training": training, "fine_tune": fine_tune}
    return jetgauge.train(jets, tagger=name, hardware=FP32, **options)


def predict_scores(model, jets, hardware=FP64, **options):
    return jetgauge.predict(model, jets, draws=2, hardware=hardware, **options)["mu"].to_numpy()


def build_untrained_network(name, jets, **changes):
    """A float64 network with perturbed weights, because some are initialised to zero."""
    with use_seed(0):
        network = build_tagger(
            name, Inputs(200, True), resolve_architecture(name, "small", changes)
        )
        network.adapt(jets)
        for parameter in network.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    network.compute_dtype = torch.float64
    return network.double().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def edge_cases(pythia):
    """Padded real jets, including short jets, jets with duplicate particles, and binned jets."""
    particles, label = pythia[0][:24].copy(), pythia[1][:24]
    for jet in range(6):
        particles[jet, jet + 1 :] = 0
    particles[4:8, 1] = particles[4:8, 0]
    particles[BINNED, :, 0] = np.ceil(particles[BINNED, :, 0])
    particles[BINNED, :, 1:3] = particles[BINNED, :, 1:3].round(1)
    return particles, label


@pytest.fixture(scope="module", params=ALL_TAGGERS)
def model(request, real_jets):
    return train_tagger(request.param, real_jets[:96])


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=pytest.mark.slow) if x in SLOW_TAGGERS else x for x in ALL_TAGGERS],
)
def test_auc_exceeds_multiplicity_baseline(name):
    model, jets = train_tagger(name, sample_toy_jets(1000, 0), epochs=5), sample_toy_jets(2000, 2)
    log_ratio = SIGNAL.log_density(jets) - BACKGROUND.log_density(jets)
    baseline_auc, auc, optimal_auc = (
        jetgauge.evaluate(jets.label, mu)["auc"]
        for mu in (1 / jets.counts, predict_scores(model, jets, FP32), 1 / (1 + np.exp(-log_ratio)))
    )
    assert (baseline_auc + optimal_auc) / 2 < auc < optimal_auc + 0.005


def test_scores_are_independent_of_padding_batching_and_file_order(model, edge_cases):
    particles, label = edge_cases
    expected = predict_scores(model, jetgauge.from_padded(particles, label), batch_size=1)
    assert len(np.unique(expected)) == len(label)
    rng = np.random.default_rng(0)
    order, padded = rng.permutation(len(label)), np.pad(particles, ((0, 0), (0, 40), (0, 0)))
    slot_order = rng.permutation(padded.shape[1])
    shuffled = jetgauge.from_padded(padded[order][:, slot_order], label[order])
    for batch_size in (5, 24):
        actual = predict_scores(model, shuffled, batch_size=batch_size)
        np.testing.assert_allclose(actual, expected[order], atol=1e-9, rtol=0)
    fp32_scores = predict_scores(model, jetgauge.from_padded(particles, label), FP32, batch_size=1)
    actual = predict_scores(model, shuffled, FP32)
    np.testing.assert_allclose(actual, fp32_scores[order], atol=1e-5, rtol=0)
    # In binned jets, rounding breaks ties between equidistant neighbours, differently by dtype.
    unbinned_scores = np.delete([fp32_scores, expected], BINNED, axis=1)
    np.testing.assert_allclose(*unbinned_scores, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", TAGGERS)
def test_network_is_permutation_invariant(name, real_jets):
    """Reading a file sorts the particles, so this test shuffles them after reading."""
    jets, rng = real_jets[:6], np.random.default_rng(0)
    order = np.lexsort([rng.random(len(jets.pt)), np.repeat(range(6), jets.counts)])
    fields = ("pt", "rapidity", "phi", "kind", "charge")
    shuffled = replace(jets, **{field: getattr(jets, field)[order] for field in fields})
    network = build_untrained_network(name, jets)
    before, after = (network(network.prepare(x)) for x in (jets, shuffled))
    assert (before - after).abs().max() < 1e-6 * before.std()


def test_save_and_load_preserve_scores(model, real_jets, tmp_path):
    model.save(tmp_path / "model.pt")
    loaded = jetgauge.load_model(tmp_path / "model.pt", model.tagger)
    expected, actual = (predict_scores(x, real_jets[:20], FP32) for x in (model, loaded))
    np.testing.assert_array_equal(actual, expected)


def test_fine_tuning_starts_from_the_checkpoint(model, real_jets, tmp_path):
    model.save(tmp_path / "model.pt")
    tuned = train_tagger(
        model.tagger, real_jets[100:164], "small", tmp_path / "model.pt", learning_rate=1e-12
    )
    assert tuned.provenance["fine_tuned_from"]["fresh"] == []
    before, after = model.network.state_dict(), tuned.network.state_dict()
    for name in before:
        if "running_" not in name and "num_batches" not in name:
            torch.testing.assert_close(after[name], before[name], atol=1e-8, rtol=0)


def test_fine_tuning_on_jets_without_ids_learns_to_use_r(model, tmp_path):
    model.save(tmp_path / "model.pt")
    jets = sample_toy_jets(64, 0)
    objective = ConditionalClassification(jets, GeometricWeights.from_log_ratios(0.3 * jets.counts))
    tuned = train_tagger(model.tagger, objective, "small", tmp_path / "model.pt")
    assert all("condition" in name for name in tuned.provenance["fine_tuned_from"]["fresh"])
    assert (predict_scores(tuned, jets[:8], r=0) != predict_scores(tuned, jets[:8], r=1)).all()


@pytest.mark.parametrize("name", ALL_TAGGERS)
def test_bfloat16_training_handles_single_and_duplicate_particles(name):
    counts = np.tile([1, 2], 8)
    pt = np.repeat(np.arange(1.0, 17), counts)
    jets = build_jets(counts, pt, 0 * pt, 0 * pt, None, np.arange(16) % 2)
    training = default_training(
        name, "small", epochs=2, batch_size=4, kept_draws=2, ensemble_size=1
    )
    hardware = Hardware("cpu", "bf16")
    model = jetgauge.train(jets, tagger=name, preset="small", training=training, hardware=hardware)
    bf16_scores = predict_scores(model, jets, hardware)
    np.testing.assert_allclose(bf16_scores, predict_scores(model, jets), atol=0.03)


def transform_jets(jets, rotation, rapidity):
    """Apply `rotation`, and then boost along z by `rapidity`."""
    directions = np.stack([np.cos(jets.phi), np.sin(jets.phi), np.sinh(jets.rapidity)], axis=1)
    x, y, z = rotation.apply(jets.pt[:, None] * directions).T
    pt = np.hypot(x, y)
    return replace(jets, pt=pt, rapidity=np.arcsinh(z / pt) + rapidity, phi=np.arctan2(y, x))


@pytest.mark.parametrize("beams", [False, True])
@pytest.mark.parametrize("name", LORENTZ_INVARIANT_TAGGERS)
def test_only_the_beams_break_lorentz_invariance(name, beams, real_jets):
    jets = real_jets[:6]
    network = build_untrained_network(name, jets, beams=beams)
    first, second = Rotation.random(2, 0)
    boosted = transform_jets(transform_jets(jets, first, 0.9), second, -0.4)
    expected = network(network.prepare(jets))
    for transformed_jets in (transform_jets(jets, first, 0), boosted):
        actual = network(network.prepare(transformed_jets))
        change = (actual - expected).abs().max() / expected.std()
        assert change > 1e-3 if beams else change < 1e-5


PUBLISHED_PARAMETER_COUNTS = {
    "particlenet_lite": 26e3,
    "particlenet": 366e3,
    "pfn": 82e3,
    "lorentznet": 224e3,
    "pelican": 208e3,
    "part": 2.1e6,
    "omnilearn": 3.0e6,
    "lgatr": 1.1e6,
}


@pytest.mark.parametrize("name", TAGGERS)
def test_paper_preset_has_published_size_and_updates_weights(name, real_jets, monkeypatch):
    # ParT's kernels take a minute to compile, and have their own tests.
    monkeypatch.setattr("jetgauge.taggers.part.NUMBA_MIN_WIDTH", 1000)
    jets = real_jets[:16]
    one_epoch, two_epochs = (
        train_tagger(name, jets, "paper", epochs=n, batch_size=8, max_particles=12) for n in (1, 2)
    )
    if name in PUBLISHED_PARAMETER_COUNTS:
        assert one_epoch.parameters == pytest.approx(PUBLISHED_PARAMETER_COUNTS[name], rel=0.1)
    pairs = zip(one_epoch.network.parameters(), two_epochs.network.parameters(), strict=True)
    assert np.mean([not torch.equal(*pair) for pair in pairs]) > 0.9


def test_fused_pelican_aggregator_matches_package(real_jets):
    from pelican.layers import Aggregator2to2

    fused = build_untrained_network("pelican", real_jets, blocks=2)
    reference = deepcopy(fused)
    layers = [layer for layer in reference.modules() if isinstance(layer, Aggregator2to2)]
    assert len(layers) == 3
    for layer in layers:
        layer.__class__ = Aggregator2to2
    batch = fused.prepare(real_jets[:5])
    torch.testing.assert_close(fused(batch), reference(batch), atol=0, rtol=1e-10)


def test_part_matches_package_forward_pass(real_jets):
    network = build_untrained_network("part", real_jets)
    batch = network.prepare(real_jets[:12])

    def pad_rows(rows):
        jets = rows.split(batch.counts.tolist())
        return torch.nn.utils.rnn.pad_sequence(jets, batch_first=True).transpose(1, 2)

    mask = pad_rows(torch.ones(len(batch.features), 1))
    expected = network.net(pad_rows(batch.features), pad_rows(batch.momenta[:, [1, 2, 3, 0]]), mask)
    torch.testing.assert_close(network(batch), expected[:, 0])
