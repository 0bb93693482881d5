"""BPN-Lite against weaver-core and closed forms, and the invariances of its scores."""

import pickle
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from peer import build_weaver_network, pad_jets

import jetgauge
from jetgauge import Hardware, Training
from jetgauge.evaluation.convergence import compute_final_balance, has_converged
from jetgauge.jets.bundled import BUNDLED
from jetgauge.taggers import build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.bayesian import Linear, Posterior, compute_kl_divergence
from jetgauge.training.draws import iterate_weight_draws
from jetgauge.training.hardware import configure_cpu, move_to_device
from jetgauge.training.loop import compute_learning_rate_factor, fit_network, use_batch_statistics
from jetgauge.training.prediction import draw_logits

FP32, FP64 = Hardware("cpu", "fp32"), Hardware("cpu", "fp64")
SHORT_TRAINING = Training(epochs=1, batch_size=64, kept_draws=2, ensemble_size=1)


def predict_scores(model, jets, hardware=FP32, **options):
    scores = jetgauge.predict(model, jets, draws=4, hardware=hardware, **options)
    return scores[["mu", "sigma_posterior"]].to_numpy()


def convert_to_weaver(network):
    peer = build_weaver_network(trim=False)
    pairs = [(network.input_norm, peer.bn_fts), (network.head[0], peer.fc[0][0])]
    pairs.append((network.head[3], peer.fc[1]))
    for block, conv in zip(network.blocks, peer.edge_convs, strict=True):
        layers = [*block.layers, *block.norms, block.shortcut, block.shortcut_norm]
        pairs += zip(layers, [*conv.convs, *conv.bns, conv.sc, conv.sc_bn], strict=True)
    for source, target in pairs:
        state = source.state_dict()
        if isinstance(source, Linear):
            state["weight"] = state.pop("mean").view_as(target.weight)
        target.load_state_dict(state)
    return peer.eval()


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_deterministic_network_matches_weaver(real_jets, dtype):
    with torch.enable_grad():
        training = Training(epochs=3, batch_size=32, ensemble_size=1)
        model = jetgauge.train(
            real_jets, tagger="particlenet_lite", training=training, hardware=FP32
        )
    sample = jetgauge.read_jets(BUNDLED["sherpa"])
    jets = sample[
        (sample.counts > 7) & ((np.arange(len(sample)) < 150) | (abs(sample.counts - 55) > 45))
    ]
    assert jets.counts.min() == 8 and jets.counts.max() > 100
    # In float64, since weaver's float32 distances lose close neighbours to cancellation.
    points, features, mask = pad_jets(jets)
    peer = convert_to_weaver(model.network).double()
    expected = peer(points.double(), features.double(), mask)[:, 0]
    network = model.network.to(dtype)
    network.compute_dtype = dtype
    assert expected.std() > 0.5
    np.testing.assert_allclose(network(network.prepare(jets)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "conditions", "count"),
    [("particlenet_lite", 0, 26_875), ("bpn_lite", 0, 52_827), ("bpn_lite", 1, 53_021)],
)
def test_parameter_count_is_as_expected(name, conditions, count):
    network = build_tagger(name, Inputs(100, True, conditions), resolve_architecture(name))
    assert sum(parameter.numel() for parameter in network.parameters()) == count


def test_kl_matches_torch_distributions(trained):
    normal, expected = torch.distributions.Normal, 0
    for layer in Posterior(trained.network).layers:
        posterior = normal(layer.mean.double(), (layer.log_variance.double() / 2).exp())
        expected += torch.distributions.kl_divergence(posterior, normal(0.0, 1.0)).sum().item()
    actual = compute_kl_divergence(*Posterior(trained.network).get_moments()).item()
    assert actual == pytest.approx(expected)


def test_score_ignores_batch_size_order_and_padding(trained, pythia):
    particles, label = pythia[0][:90].copy(), pythia[1][:90]
    for jet in range(9):
        particles[jet, jet + 1 :] = 0  # jets of 1 to 9 particles
    expected = predict_scores(trained, jetgauge.from_padded(particles, label))
    assert np.isfinite(expected).all() and len(np.unique(expected[:, 0])) == 90
    rng = np.random.default_rng(0)
    order, extended = rng.permutation(90), np.pad(particles, ((0, 0), (0, 40), (0, 0)))
    slot_order = rng.permutation(extended.shape[1])
    shuffled = jetgauge.from_padded(extended[order][:, slot_order], label[order])
    for batch_size in (1, 7, 90):
        actual = predict_scores(trained, shuffled, batch_size=batch_size)
        np.testing.assert_allclose(actual, expected[order], atol=1e-6, rtol=0)


def test_score_of_binned_jets_ignores_particle_order(trained, pythia):
    particles, label = pythia[0][:60].copy(), pythia[1][:60]
    particles[..., 0] = np.ceil(particles[..., 0])
    particles[..., 1:3] = particles[..., 1:3].round(1)
    scores = [
        predict_scores(trained, jetgauge.from_padded(x, label))
        for x in (particles, particles[:, ::-1])
    ]
    np.testing.assert_array_equal(*scores)


def test_score_ignores_a_rotation_in_phi(trained, real_jets):
    jets = real_jets[:100]
    rotated = replace(jets, phi=(jets.phi + 2.345) % (2 * np.pi))
    np.testing.assert_allclose(
        predict_scores(trained, rotated, FP64), predict_scores(trained, jets, FP64), atol=1e-11
    )


def test_bf16_agrees_with_fp32_and_does_not_tie(trained, real_jets):
    bf16_scores = predict_scores(trained, real_jets, Hardware("cpu", "bf16"))
    assert np.abs(bf16_scores - predict_scores(trained, real_jets)).mean() < 2e-3
    assert len(np.unique(bf16_scores[:, 0])) == len(real_jets)


def test_confident_scores_do_not_tie(trained, real_jets):
    confident = deepcopy(trained)
    confident.network.head[3].bias.data += 20
    assert len(np.unique(predict_scores(confident, real_jets[:200])[:, 0])) == 200


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16"), (False, "fp32")])
def test_bf16_is_chosen_only_where_it_is_native(trained, monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert move_to_device(deepcopy(trained.network), Hardware("cpu"))["precision"] == expected


@pytest.mark.parametrize("threads", [1, 2])
def test_same_seed_gives_the_same_model(real_jets, threads):
    hardware = Hardware("cpu", threads=threads)
    first, same_seed, other_seed = (
        jetgauge.train(real_jets, validation, training=SHORT_TRAINING, seed=seed, hardware=hardware)
        for seed, validation in ((3, None), (3, real_jets[:50]), (4, None))
    )
    configure_cpu(1)
    same_seed_state = same_seed.network.state_dict()
    for name, value in first.network.state_dict().items():
        assert "num_batches" in name or torch.equal(value, same_seed_state[name]), name
    assert torch.equal(first.statistics, same_seed.statistics)
    assert not torch.equal(first.statistics, other_seed.statistics)


@torch.no_grad()
def test_each_draw_is_normalised_as_it_was_in_training(real_jets, monkeypatch):
    monkeypatch.setattr("jetgauge.taggers.bayesian.INITIAL_LOG_VARIANCE", -4.0)
    jets = real_jets[:500]
    with torch.enable_grad():
        model = jetgauge.train(
            jets, training=Training(1, 500, kept_draws=3, ensemble_size=1), hardware=FP32
        )
    logits = np.hstack(list(draw_logits(model, jets, 3, hardware=FP32)))
    posterior = Posterior(model.network)
    use_batch_statistics(model.network)
    for actual, weights in zip(logits, iterate_weight_draws(posterior, seed=0), strict=False):
        with posterior.use_weights(weights):
            expected = model.network(model.network.prepare(jets))
        np.testing.assert_allclose(actual, expected, atol=5e-3)
    assert logits.std(axis=0).mean() > 0.05


class Regression:
    """Linear regression with unit noise, whose optimal mean-field posterior has a closed form."""

    def __init__(self):
        generator = torch.Generator().manual_seed(0)
        self.x = torch.randn(256, 40, generator=generator) * torch.logspace(-1.5, -0.5, 40)
        self.y = self.x.sum(dim=1) + torch.randn(256, generator=generator)

    def __len__(self):
        return 256

    def compute_loss(self, network, indices):
        return 0.5 * (network(self.x[indices])[:, 0] - self.y[indices]).square().mean()


@pytest.mark.parametrize(("epochs", "converged"), [(60, False), (3000, True)])
def test_convergence_is_reported_only_if_widths_match_exact_posterior(epochs, converged):
    torch.manual_seed(0)
    layer, data = Linear(40, 1, bayesian=True), Regression()
    curves = fit_network(layer, data, Training(epochs, batch_size=256, learning_rate=0.05), seed=0)
    exact_log_variance = -torch.log1p(data.x.square().sum(dim=0))
    assert ((layer.log_variance[0] - exact_log_variance).abs().mean() < 0.15) == converged
    balance = compute_final_balance([row["width_balance"] for row in curves])
    assert has_converged(balance) == converged


@pytest.mark.slow
def test_five_epochs_beat_multiplicity_but_widths_do_not_converge():
    jets = jetgauge.read_jets(BUNDLED["pythia"])
    model = jetgauge.train(jets[:8192], training=Training(epochs=5, kept_draws=4, ensemble_size=1))
    assert model.widths_converged is False
    test_jets = jets[8192:]
    auc = jetgauge.evaluate(test_jets.label, jetgauge.predict(model, test_jets, draws=4).mu)["auc"]
    assert auc > jetgauge.evaluate(test_jets.label, 1 / test_jets.counts)["auc"] + 0.02


def test_schedule_is_one_cycle():
    factors = [compute_learning_rate_factor(progress) for progress in (0, 0.2, 0.4, 0.6, 0.8, 1)]
    np.testing.assert_allclose(
        np.multiply(factors, 5e-3), [5e-4, 2.75e-3, 5e-3, 2.75e-3, 5e-4, 5e-7]
    )


def test_training_stops_at_first_non_finite_loss(real_jets):
    nan_jets = replace(real_jets[:64], rapidity=np.full(real_jets.offsets[64], np.nan))
    with pytest.raises(jetgauge.JetgaugeError, match="not finite in epoch 1, step 1"):
        jetgauge.train(nan_jets, training=SHORT_TRAINING)


def test_model_file_round_trip_preserves_scores_and_metadata(trained, real_jets, tmp_path):
    trained.save(tmp_path / "model.pt")
    loaded = jetgauge.load_model(tmp_path / "model.pt")
    np.testing.assert_array_equal(
        predict_scores(loaded, real_jets[:50]), predict_scores(trained, real_jets[:50])
    )
    assert (loaded.curves, loaded.provenance) == (trained.curves, trained.provenance)


def test_loading_a_model_runs_no_code(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    torch.save({"weights": FileCreator()}, tmp_path / "zipped.pt")
    (tmp_path / "plain.pt").write_bytes(pickle.dumps(FileCreator(), protocol=2))
    for name in ("zipped.pt", "plain.pt"):
        with pytest.raises(jetgauge.JetgaugeError, match=f"{name}: not a whole jetgauge model"):
            jetgauge.load_model(tmp_path / name)
    assert not (tmp_path / "executed").exists()


def test_predict_rejects_missing_ids_excess_draws_and_unexpected_r(trained, pythia, real_jets):
    without_ids = jetgauge.from_padded(pythia[0][:5, :, :3], pythia[1][:5])
    for jets, options, message in (
        (without_ids, {"draws": 2}, "no particle ids"),
        (real_jets, {"draws": 9}, "1 to 8 draws"),
        (real_jets, {"draws": 2, "r": 0.5}, "not conditional"),
    ):
        with pytest.raises(jetgauge.JetgaugeError, match=message):
            jetgauge.predict(trained, jets, **options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 5e-3)])
def test_cuda_agrees_with_the_cpu_and_trains(trained, real_jets, precision, tolerance):
    cuda = Hardware("cuda", precision, steps="eager")
    errors = predict_scores(trained, real_jets, cuda) - predict_scores(trained, real_jets)
    assert np.abs(errors).mean() < tolerance
    model = jetgauge.train(
        real_jets, training=Training(5, 32, kept_draws=4, ensemble_size=1), hardware=cuda
    )
    assert jetgauge.evaluate(real_jets.label, predict_scores(model, real_jets)[:, 0])["auc"] > 0.8
