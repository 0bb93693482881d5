"""The Triton kernels against the PyTorch reference in float64.

Without a GPU, one test runs this file in Triton's interpreter. That needs a process of its own,
since Triton reads TRITON_INTERPRET when it is imported.
"""

import os
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import jetgauge
from jetgauge.evaluation.geometric_weights import GeometricWeights
from jetgauge.jets.cells import fit_grid
from jetgauge.jets.container import concatenate_jets
from jetgauge.settings import ExtraFeatures, Hardware, Surrogate, Training
from jetgauge.surrogates import sampling
from jetgauge.surrogates.density import Density
from jetgauge.taggers import build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.feature_table import compute_feature_table
from jetgauge.taggers.graph import Graph
from jetgauge.training.classifier import select_step_class
from jetgauge.training.conditional import ConditionalClassification
from jetgauge.training.hardware import move_to_device
from jetgauge.training.loop import use_batch_statistics, use_seed
from jetgauge.training.objectives import Classification
from jetgauge.training.resume import Checkpoint, use_checkpoints
from jetgauge.training.steps import Steps

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CAN_RUN = DEVICE == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
requires_kernels = pytest.mark.skipif(not CAN_RUN, reason="runs in the interpreter's process")
requires_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
TINY_ARCHITECTURES = {
    "bpn_lite": {"blocks": [[16] * 2, [32] * 3], "neighbours": 3, "dense": 20},
    "part": {"embedding": [20, 24], "pair_embedding": [12], "heads": 2}
    | {"blocks": 1, "class_blocks": 1},
}


@pytest.mark.skipif(CAN_RUN, reason="the kernels run in this process")
@pytest.mark.slow
def test_kernels_pass_in_the_interpreter():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr


@pytest.fixture(scope="module")
def jets(real_jets):
    """Weighted jets: one of a single particle, short ones, and the longest."""
    short_jets = real_jets[:150].apply_pt_cut(40)
    parts = [short_jets[np.argsort(short_jets.counts)[[0, 40, 120]]]]
    parts += [real_jets[np.argsort(real_jets.counts)[-1:]]]
    parts += [real_jets[:60] if DEVICE == "cuda" else short_jets[:2]]  # The interpreter is slow.
    jets = concatenate_jets(parts)
    assert jets.counts.min() == 1 and jets.counts.max() > 70
    jets = jets.relabel(np.arange(len(jets)) % 2)
    return jets.scale_weights(np.random.default_rng(0).uniform(-0.1, 2, len(jets)))


def add_classes_and_mass(jets):
    """For these jets, `build_networks` makes networks with three outputs and an extra feature."""
    class_index = (np.arange(len(jets)) % 3).astype(np.int16)
    jets = jets.relabel(class_index == 1)
    jets = jets.add_jet_columns(class_index=class_index, mass=np.cos(jets.counts))
    return replace(jets, classes={"gluon": 0, "top": 1, "quark": 0})


def build_networks(tagger, jets, precision="fp32", conditions=0, tiny=True, **changes):
    """A network that uses the kernels, and its float64 reference on the CPU."""
    if tagger == "part":
        pytest.importorskip("weaver")
    changes = {"dropout": 0.0} | (TINY_ARCHITECTURES[tagger] if tiny else {}) | changes
    extra_features = ExtraFeatures(jets=["mass"] if jets.classes else [])
    inputs = Inputs(70 if tiny else 100, True, conditions, extra_features, len(jets.classes) or 1)
    with use_seed(0), torch.no_grad():
        network = build_tagger(tagger, inputs, resolve_architecture(tagger, changes=changes))
        network.adapt(jets)
        for parameter in network.parameters():  # Initial ones and zeros would hide errors.
            parameter.add_(torch.randn_like(parameter), alpha=0.1 if tiny else 0.02)
    reference = deepcopy(network)
    move_to_device(network, Hardware(DEVICE, precision, 1, "captured"))
    move_to_device(reference, Hardware("cpu", "fp64", 1))
    assert network.uses_triton and not reference.uses_triton
    return network, reference


def prepare_with_padding(network, jets):
    table, offsets = compute_feature_table(network, jets)
    capacities = [int(rows.sum()) + 37 for rows in network.count_rows(np.diff(offsets))]
    offsets = torch.as_tensor(offsets, device=DEVICE)
    return network.prepare_padded(table, offsets[:-1], offsets, capacities)


def get_relative_error(actual, expected):
    actual, expected = (
        torch.cat([tensor.detach().flatten().cpu().double() for tensor in tensors])
        for tensors in (actual, expected)
    )
    return ((actual - expected).norm() / expected.norm()).item()


def run_forward_and_backward(network, batch, jet_count):
    """The logits, each parameter's gradient, and the running statistics."""
    r = network.as_tensor(np.linspace(0, 1, jet_count)[:, None])
    logits = network(batch, r if network.inputs.conditions else None)
    parameters = [value for name, value in network.named_parameters() if "log_var" not in name]
    logit_grad = network.as_tensor(np.sin(np.linspace(0, 7, logits.numel()))).view_as(logits)
    gradients = torch.autograd.grad(logits, parameters, logit_grad)
    statistics = [value for name, value in network.named_buffers() if "running" in name]
    return [logits], gradients, statistics


@requires_kernels
@pytest.mark.parametrize("tagger", TINY_ARCHITECTURES)
@pytest.mark.parametrize(("is_training", "conditions"), [(True, 1), (False, 0)])
def test_outputs_gradients_and_statistics_match(jets, tagger, is_training, conditions):
    jets = jets if is_training else add_classes_and_mass(jets)
    network, reference = (
        network.train(is_training)
        for network in build_networks(tagger, jets, conditions=conditions)
    )
    batch = prepare_with_padding(network, jets) if is_training else network.prepare(jets)
    actual = run_forward_and_backward(network, batch, len(jets))
    expected = run_forward_and_backward(reference, reference.prepare(jets), len(jets))
    assert max(map(get_relative_error, actual, expected)) < 1e-3
    floor = 1e-5 * max(gradient.norm() for gradient in expected[1])
    for gradient, expected_gradient in zip(actual[1], expected[1], strict=True):
        assert (gradient.cpu() - expected_gradient).norm() < 3e-3 * expected_gradient.norm() + floor


@requires_kernels
def test_inference_without_stored_edges_matches(jets):
    networks = build_networks("bpn_lite", jets, blocks=[[16] * 3, [32] * 3])
    with torch.no_grad():
        actual, expected = (x.eval()(x.prepare(jets)) for x in networks)
    assert get_relative_error([actual], [expected]) < 1e-4


@requires_kernels
def test_slots_sample_each_jet_with_its_likelihood(real_jets, monkeypatch):
    with use_seed(0):
        density = Density(fit_grid(real_jets), Surrogate(2, 24, 2, max_particles=5))
    move_to_device(density, Hardware(DEVICE, "fp32", 1, "captured"))
    monkeypatch.setattr(sampling, "_count_cache_rows", lambda _: 3)
    monkeypatch.delattr(sampling, "_sample_in_lockstep")
    generator = torch.Generator(DEVICE).manual_seed(0)
    cells, offsets, actual = sampling.sample_cells(density, 1, 11, generator)
    counts = np.diff(offsets)
    assert len(set(actual)) == 11 and 1 <= counts.min() < counts.max() == 5
    move_to_device(density, Hardware("cpu", "fp64", 1))
    expected = density(cells, offsets, np.ones(11)).sum(dim=1).detach()
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@requires_kernels
def test_wide_blocks_match_across_column_tiles(jets):
    networks = build_networks("bpn_lite", jets, blocks=[[128] * 2, [64] * 2], dense=150)
    actual, expected = (run_forward_and_backward(x, x.prepare(jets[:3]), 3) for x in networks)
    assert max(map(get_relative_error, actual, expected)) < 1e-3


@requires_gpu
@pytest.mark.parametrize("tagger", ["bpn_lite", "bpn", "part"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_paper_architectures_are_as_accurate_as_pytorch(jets, tagger, precision):
    network, reference = build_networks(tagger, jets, precision, tiny=False)
    plain_network = deepcopy(network)
    plain_network.allows_triton = False
    expected = run_forward_and_backward(reference, reference.prepare(jets), len(jets))
    actual = run_forward_and_backward(network, prepare_with_padding(network, jets), len(jets))
    plain = run_forward_and_backward(plain_network, plain_network.prepare(jets), len(jets))
    errors = [list(map(get_relative_error, results, expected)) for results in (actual, plain)]
    print(tagger, precision, errors)
    assert (np.array(errors[0]) < 2 * np.array(errors[1]) + [1e-3, 5e-3, 1e-3]).all()


@requires_kernels
@pytest.mark.parametrize(("dimension_count", "exact"), [(2, True), (16, False)])
def test_neighbours_match_including_ties(dimension_count, exact):
    from jetgauge.taggers.kernels.gpu.neighbours import find_neighbours

    offsets = torch.tensor([0, 1, 4, 24, 94])
    points = torch.randint(4, (94, dimension_count), generator=torch.Generator().manual_seed(0))
    graph = Graph.from_points(points.double(), offsets, 5)
    points = 0.1 * points.double() - 0.1234567 if exact else points  # Rounding must not decide.
    actual = find_neighbours(points.float().to(DEVICE), offsets.int().to(DEVICE), 5, 70, exact)
    is_valid = torch.arange(5) < graph.edge_offsets.diff()[:, None]
    assert actual.cpu()[is_valid].tolist() == graph.sources.tolist()


@requires_kernels
@pytest.mark.parametrize("tagger", TINY_ARCHITECTURES)
def test_dropout_is_the_same_in_both_passes(jets, tagger):
    network, _ = build_networks(tagger, jets, dropout=0.3)
    batch = network.prepare(jets[:3])
    parameter = network.head[0].bias if tagger == "bpn_lite" else network.net.embed.embed[1].bias

    def compute_total(seed=0):
        with use_seed(seed):
            return network(batch).sum()

    total = compute_total()
    (gradient,) = torch.autograd.grad(total, parameter)
    with torch.no_grad():
        assert abs(compute_total(seed=1) - total) > 1e-4
        parameter += 1e-3 * gradient / gradient.norm()
        assert (compute_total() - total).item() == pytest.approx(
            1e-3 * gradient.norm().item(), 0.03
        )


@requires_kernels
def test_dropout_has_its_rate_and_independent_elements():
    from jetgauge.taggers.kernels.gpu.layer_norm import apply_layer_norm
    from jetgauge.taggers.kernels.gpu.tiles import draw_seeds

    norm, ones = torch.nn.LayerNorm(256).to(DEVICE), torch.ones(128, 256, device=DEVICE)
    with use_seed(0):
        seeds = draw_seeds(2, ones.device)
    first, second = (apply_layer_norm(norm, ones, ones.dtype, False, 0.25, x) < 0 for x in seeds)
    assert first.float().mean().item() == pytest.approx(0.25, abs=0.01)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert (first & other).float().mean().item() == pytest.approx(0.25**2, abs=0.006)


@requires_kernels
@pytest.mark.parametrize(
    ("tagger", "optimiser", "has_classes"),
    [("bpn_lite", "adamw", False), ("bpn_lite", "adamw", True), ("part", "ranger", False)],
)
def test_fused_steps_match_eager_steps(jets, monkeypatch, tagger, optimiser, has_classes):
    """Both run the same network kernels, and get the same random numbers."""
    monkeypatch.setattr("jetgauge.training.device_batches.CAPACITY_MULTIPLE", 16)
    jets = add_classes_and_mass(jets) if has_classes else jets
    objective = ConditionalClassification(
        jets, GeometricWeights.from_log_ratios(np.sin(jets.counts))
    )
    objective.get_weights_and_r = lambda i: (objective.weight[i], objective.points[i])
    settings = Training(optimiser=optimiser, weight_decay=0.5)
    batches = [np.array([0, 1, 4]), np.array([2, 5])] * (4 if DEVICE == "cuda" else 1)
    results = []
    for steps in ("captured", "eager"):
        network, _ = build_networks(tagger, jets, conditions=1)
        step_class = select_step_class(network, objective, settings, Hardware(steps=steps))
        assert step_class.__name__ == {"captured": "FusedSteps", "eager": "Steps"}[steps]
        stepper, initial = step_class(network, objective, settings), deepcopy(network)
        with use_seed(0):
            stepper.schedule_epoch(batches, np.linspace(1e-3, 3e-3, len(batches)).tolist())
            for step in range(len(batches)):
                stepper.run_step(step)
            use_batch_statistics(network)
            with torch.no_grad():
                values = [stepper.collect_sums(), stepper.compute_losses(objective, batches)]
                if stepper.posterior:
                    values += stepper.compute_score_differences(objective, batches)
        changes = list(map(torch.sub, network.parameters(), initial.parameters()))
        results.append((np.concatenate(values), changes))
    np.testing.assert_allclose(results[0][0], results[1][0], rtol=3e-3, atol=2e-5)
    assert get_relative_error(results[0][1], results[1][1]) < 0.02


@requires_kernels
@pytest.mark.parametrize("tagger", TINY_ARCHITECTURES)
def test_training_resumes_and_predicts(jets, monkeypatch, tmp_path, caplog, tagger):
    monkeypatch.setattr("jetgauge.training.device_batches.CAPACITY_MULTIPLE", 16)
    jets, hardware = jets[np.array([1, 2, 4, 5])], Hardware(DEVICE, "fp32", 1, "captured")
    training = jetgauge.default_training(
        tagger, epochs=1, batch_size=2, kept_draws=1, ensemble_size=1
    )
    options = {"tagger": tagger, "architecture": TINY_ARCHITECTURES[tagger], "training": training}

    def save_and_interrupt(checkpoint, state, save=Checkpoint.save):
        save(checkpoint, state)
        raise KeyboardInterrupt

    expected = jetgauge.train(jets, hardware=hardware, **options)
    monkeypatch.setenv("JETGAUGE_CHECKPOINT_SECONDS", "0")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_interrupt)
        with use_checkpoints(tmp_path / "checkpoints", "key"):
            jetgauge.train(jets, hardware=hardware, **options)
    with use_checkpoints(tmp_path / "checkpoints", "key"), caplog.at_level("INFO"):
        jetgauge.train(jets, hardware=hardware, **options).save(tmp_path / "model.pt")
    assert "resuming" in caplog.text and "starting over" not in caplog.text
    resumed = jetgauge.load_model(tmp_path / "model.pt")
    np.testing.assert_allclose(
        jetgauge.predict(resumed, jets, draws=1, hardware=hardware, batch_size=3)["mu"],
        jetgauge.predict(expected, jets, draws=1, hardware=Hardware("cpu", "fp64", 1))["mu"],
        atol=1e-3 if DEVICE == "cuda" else 1e-5,
    )


@requires_kernels
def test_loss_with_negative_weights_matches():
    from jetgauge.taggers.kernels.gpu.loss import accumulate_cross_entropy
    from jetgauge.training.objectives import compute_cross_entropy

    values = [[-30.0, 0.5, 2.0, 40.0, -1.0], [1.0, 1.0, 0.0, 0.0, 0.0], [1.0, 2.0, 1.0, -3.0, 0.0]]
    logits, labels, weights = torch.tensor(values, device=DEVICE)
    total = logits.new_zeros(())
    gradient = accumulate_cross_entropy(logits, labels, weights, total)
    expected = compute_cross_entropy(logits := logits.clone().requires_grad_(), labels, weights)
    torch.testing.assert_close(
        (total, gradient), (expected, *torch.autograd.grad(expected, logits))
    )


@requires_kernels
def test_custom_losses_take_eager_steps(jets):
    class Custom(Classification):
        def compute_loss(self, network, indices):
            return 2 * super().compute_loss(network, indices)

    network, _ = build_networks("bpn_lite", jets)
    assert select_step_class(network, Custom(jets), Training(), Hardware(steps="captured")) is Steps
