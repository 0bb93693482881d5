"""Selecting and configuring a GPU. These tests mock the GPU, so they run on every machine."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import jetgauge
from jetgauge.jets.cells import bin_jets, fit_grid
from jetgauge.jets.features import compute_particle_features
from jetgauge.settings import Hardware, Training
from jetgauge.surrogates.sampling import get_cache_bytes
from jetgauge.taggers.feature_table import compute_device_features
from jetgauge.taggers.graph import compute_distances, compute_gpu_distances
from jetgauge.taggers.kernels import toolchain
from jetgauge.training import hardware
from jetgauge.training.adversarial import Decorrelation
from jetgauge.training.resume import Checkpoint, use_checkpoints

SHORT_TRAINING = Training(2, 16, kept_draws=2, ensemble_size=1)


@pytest.fixture
def mock_gpu(monkeypatch):
    """Returns a function that sets the compute capability of a mocked GPU."""

    def set_capability(*capability):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla")
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        toolchain.can_compile_triton.cache_clear()

    yield set_capability
    toolchain.can_compile_triton.cache_clear()


def test_cpu_training_does_not_initialise_cuda(real_jets, monkeypatch):
    def fail(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    for name in ("get_rng_state", "manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, fail)
    jetgauge.train(real_jets[:32], tagger="pfn", training=SHORT_TRAINING, hardware=Hardware("cpu"))


def test_gpu_older_than_the_build_is_not_selected(mock_gpu, caplog):
    mock_gpu(7, 0)
    assert hardware.select_device("auto") == "cpu"
    assert "using the CPU: Tesla has compute capability 7.0" in caplog.text
    for select in (lambda: hardware.select_device("cuda"), hardware.require_gpu):
        with pytest.raises(jetgauge.JetgaugeError, match=r"capability 7\.0, .* needs 7\.5"):
            select()
    mock_gpu(7, 5)
    assert hardware.select_device("auto") == "cuda"


def test_triton_needs_a_compiler_headers_and_a_recent_gpu(mock_gpu, monkeypatch, tmp_path, caplog):
    pytest.importorskip("triton")
    mock_gpu(9, 0)
    monkeypatch.setenv("CC", "missing-cc")
    assert not toolchain.can_compile_triton()
    assert "no C compiler was found (missing-cc)" in caplog.text
    monkeypatch.setenv("CC", "sh")
    monkeypatch.setattr(toolchain.sysconfig, "get_path", lambda *_: str(tmp_path))
    assert "Python.h is missing" in toolchain.find_toolchain_problem()
    (tmp_path / "Python.h").touch()
    for capability, expected in (((7, 5), False), ((8, 0), True)):
        mock_gpu(*capability)
        assert toolchain.can_compile_triton() == expected


def test_pytorch_avoids_triton_without_a_compiler(monkeypatch):
    backends = pytest.importorskip("torch.backends.python_native")
    mock = SimpleNamespace(all_dsls=backends.all_dsls, triton=SimpleNamespace(enabled=True))
    monkeypatch.setattr(torch.backends, "python_native", mock)
    monkeypatch.setenv("CC", "missing-cc")
    hardware.configure_gpu()
    assert not mock.triton.enabled


def test_gpu_uses_neither_tf32_nor_cudnn_attention():
    torch.backends.cudnn.allow_tf32 = True
    torch.backends.cuda.enable_cudnn_sdp(True)
    hardware.configure_gpu()
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("total_gib", "expected_gib"), [(8, 1), (16, 2), (140, 8)])
def test_sampling_cache_fits_the_gpu(monkeypatch, total_gib, expected_gib):
    properties = SimpleNamespace(total_memory=total_gib * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    assert get_cache_bytes(torch.device("cuda")) == expected_gib * 2**30


@pytest.mark.parametrize("is_binned", [False, True])
def test_device_features_equal_those_of_the_cpu(real_jets, is_binned):
    jets = bin_jets(fit_grid(real_jets), real_jets, 128) if is_binned else real_jets
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    expected, expected_offsets = compute_particle_features(jets, 40, not is_binned)
    actual, offsets = compute_device_features(jets, 40, not is_binned, device)
    np.testing.assert_allclose(actual.cpu(), expected, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(offsets, expected_offsets)


@pytest.mark.parametrize("dimension_count", [2, 32])
def test_gpu_distances_resolve_close_pairs(dimension_count):
    noise = torch.randn(3, 40, dimension_count, generator=torch.Generator().manual_seed(0))
    points = 1 + 1e-4 * noise
    actual, expected = compute_gpu_distances(points), compute_distances(points)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=3e-7)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_adversary_resumes_on_the_device_of_the_tagger(real_jets, tmp_path, monkeypatch, device):
    """On a CPU, float64 stands in for a GPU: the adversary is built in float32."""

    def train():
        objective = Decorrelation(real_jets[:64], np.arange(64) % 2, strength=1.0, seed=0)
        settings = {"training": SHORT_TRAINING, "hardware": Hardware(device, "fp64")}
        return jetgauge.train(objective, tagger="pfn", **settings).curves[-1]["loss"]

    def save_and_interrupt(checkpoint, state, save=Checkpoint.save):
        save(checkpoint, state)
        raise KeyboardInterrupt

    expected = train()
    monkeypatch.setenv("JETGAUGE_CHECKPOINT_SECONDS", "0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_interrupt)
        with use_checkpoints(tmp_path / "checkpoints", "key"):
            train()
    with use_checkpoints(tmp_path / "checkpoints", "key"):
        assert train() == pytest.approx(expected, rel=1e-10)


def test_export_reads_the_weights_on_the_cpu(tmp_path, monkeypatch):
    """The meta device stands in for a GPU: NumPy can read neither."""
    model = jetgauge.load_model(jetgauge.bundled("quark_gluon"))
    cpu_network = deepcopy(model.network)
    model.network.to("meta")
    monkeypatch.setattr(type(cpu_network), "cpu", lambda _: cpu_network)
    jetgauge.export_onnx(model, tmp_path / "model.onnx", draws=2)


@pytest.mark.parametrize("tagger", ["bpn_lite", "part"])
def test_benchmark_gives_the_peer_cuda_graphs(real_jets, monkeypatch, tagger):
    pytest.importorskip("weaver")
    from peer import PEER_MODES, create_peer_workload

    modes = []
    monkeypatch.setattr(torch, "compile", lambda network, mode: modes.append(mode) or network)
    for mode in PEER_MODES:
        assert (
            create_peer_workload(real_jets[:2], tagger, "training", "fp32", mode, 2, "cpu")() == 2
        )
    assert modes == [None, "reduce-overhead"]
