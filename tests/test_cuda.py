"""Training, prediction, resuming, export and sampling on a GPU, against the CPU."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

import jetgauge
from jetgauge.jets.bundled import bundled
from jetgauge.jets.cells import fit_grid
from jetgauge.settings import Hardware, Surrogate, Training
from jetgauge.surrogates import sampling
from jetgauge.taggers import TAGGERS, check_tagger, default_training, particlenet
from jetgauge.training.generative import train_surrogate
from jetgauge.training.hardware import move_to_device
from jetgauge.training.resume import Checkpoint, use_checkpoints

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CPU, GPU = Hardware("cpu", "fp32", 1), Hardware("cuda", "fp32", 1, "captured")


def predict_scores(model, jets, hardware, draws=4):
    return jetgauge.predict(model, jets, draws=draws, hardware=hardware)[
        ["mu", "sigma_posterior"]
    ].to_numpy()


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 5e-3)])
@pytest.mark.parametrize("steps", ["eager", "captured"])
def test_bundled_model_gives_the_scores_of_the_cpu(real_jets, precision, tolerance, steps):
    model = jetgauge.load_model(bundled("quark_gluon"))
    actual = predict_scores(model, real_jets, Hardware("cuda", precision, 1, steps))
    assert np.abs(actual - predict_scores(model, real_jets, CPU)).mean() < tolerance


@pytest.mark.parametrize("tagger", TAGGERS)
def test_tagger_trains_and_gives_the_scores_of_the_cpu(real_jets, tagger, tmp_path):
    try:
        check_tagger(tagger)
    except jetgauge.JetgaugeError as error:
        pytest.skip(str(error))
    training = default_training(
        tagger, "small", epochs=4, batch_size=32, kept_draws=4, ensemble_size=1
    )
    options = {"tagger": tagger, "preset": "small", "training": training}
    hardware = Hardware(threads=1, steps="captured")
    model = jetgauge.train(real_jets, real_jets[:200], hardware=hardware, **options)
    assert model.provenance["hardware"] == {"device": "cuda", "precision": "bf16", "threads": 1}
    assert model.curves[-1]["loss"] < model.curves[0]["loss"]
    model.save(tmp_path / "model.pt")
    expected = predict_scores(jetgauge.load_model(tmp_path / "model.pt"), real_jets[:100], CPU)
    assert np.abs(predict_scores(model, real_jets[:100], GPU) - expected).mean() < 1e-4


@pytest.mark.parametrize("mode", ["fused", "eager", "without_triton"])
def test_training_reaches_the_loss_of_the_cpu(real_jets, monkeypatch, mode):
    if mode == "without_triton":
        monkeypatch.setattr(particlenet, "supports_triton", lambda _: False)
    hardware = Hardware("cuda", threads=1, steps="eager" if mode == "eager" else "captured")
    expected, actual = (
        jetgauge.train(
            real_jets,
            real_jets,
            training=Training(4, 32, kept_draws=4, ensemble_size=1),
            hardware=x,
        )
        for x in (CPU, hardware)
    )
    for name, tolerance in {"loss": 0.05, "validation_loss": 0.05, "kl": 1e-2}.items():
        assert actual.curves[-1][name] == pytest.approx(expected.curves[-1][name], rel=tolerance)
    assert actual.curves[-1]["sigma_pred"] == pytest.approx(expected.curves[-1]["sigma_pred"], 0.4)


@pytest.mark.parametrize("tagger", ["bpn_lite", "part"])
def test_interrupted_training_resumes(real_jets, tmp_path, monkeypatch, caplog, tagger):
    """Atomic additions have no fixed order, so two runs agree only to within rounding."""
    training = default_training(
        tagger, "small", epochs=2, batch_size=100, kept_draws=2, ensemble_size=1
    )

    def train():
        options = {"tagger": tagger, "preset": "small", "training": training, "hardware": GPU}
        model = jetgauge.train(real_jets, real_jets[:300], **options)
        return [[row["loss"], row["validation_loss"]] for row in model.curves]

    def save_and_interrupt(checkpoint, state, save=Checkpoint.save):
        save(checkpoint, state)
        if state["progress"]["curves"] and state["progress"]["step"] == 1:
            raise KeyboardInterrupt

    expected = train()
    monkeypatch.setenv("JETGAUGE_CHECKPOINT_SECONDS", "0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_interrupt)
        with use_checkpoints(tmp_path / "checkpoints", "key"):
            train()
    with use_checkpoints(tmp_path / "checkpoints", "key"), caplog.at_level("INFO"):
        np.testing.assert_allclose(train(), expected, rtol=1e-3)
    assert "resuming" in caplog.text and "starting over" not in caplog.text


def test_divergence_is_reported(real_jets):
    with pytest.raises(jetgauge.JetgaugeError, match="not finite"):
        jetgauge.train(real_jets, training=Training(1, 32, 1e30, ensemble_size=1), hardware=GPU)


def test_model_on_the_gpu_exports(real_jets, tmp_path):
    model = jetgauge.train(
        real_jets, training=Training(1, 32, kept_draws=2, ensemble_size=1), hardware=GPU
    )
    jetgauge.export_onnx(model, tmp_path / "gpu.onnx", draws=2)
    assert next(model.network.parameters()).is_cuda
    model.network.cpu()
    jetgauge.export_onnx(model, tmp_path / "cpu.onnx", draws=2)
    assert (tmp_path / "gpu.onnx").read_bytes() == (tmp_path / "cpu.onnx").read_bytes()


def test_sampled_jets_have_the_likelihoods_of_the_cpu(real_jets):
    settings, hardware = Surrogate(layers=2, width=32, epochs=1), Hardware("cuda", threads=1)
    pair = train_surrogate(real_jets, real_jets[:200], fit_grid(real_jets), settings, 0, hardware)
    jets, actual = next(pair.sample(200, seed=1))
    move_to_device(pair.get_density(0), CPU)
    assert np.abs(pair.compute_log_likelihood(jets, 0)[0] - actual[0]).max() < 1e-2


def test_both_samplers_draw_one_distribution_and_follow_the_seed(real_jets, monkeypatch):
    settings = Surrogate(layers=2, width=32, epochs=3)
    pair = train_surrogate(real_jets, real_jets[:200], fit_grid(real_jets), settings, 0, GPU)
    monkeypatch.setattr(sampling, "_count_cache_rows", lambda _: 1000)

    def sample(steps, seed):
        move_to_device(pair.get_density(0), Hardware("cuda", "fp32", 1, steps))
        generator = torch.Generator("cuda").manual_seed(seed)
        batches = [
            sampling.sample_cells(pair.get_density(0), 0, 10_000, generator) for _ in range(2)
        ]
        return np.hstack([[np.diff(offsets), values] for _, offsets, values in batches])

    actual, expected = sample("captured", 1), sample("eager", 2)
    np.testing.assert_array_equal(sample("captured", 1), actual)
    assert len(np.unique(actual[1])) > 0.99 * len(np.unique(expected[1]))
    assert ks_2samp(actual, expected, axis=1).pvalue.min() > 1e-3
