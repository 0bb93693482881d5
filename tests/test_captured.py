"""The steps that a GPU captures as a graph, against the ordinary ones."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from jetgauge.evaluation.geometric_weights import GeometricWeights
from jetgauge.jets.container import concatenate_jets
from jetgauge.settings import Hardware, Training
from jetgauge.taggers import build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.bayesian import Posterior, compute_kl_divergence
from jetgauge.training.captured import CapturedSteps
from jetgauge.training.conditional import ConditionalClassification
from jetgauge.training.hardware import move_to_device
from jetgauge.training.loop import fit_network, use_seed
from jetgauge.training.objectives import Classification
from jetgauge.training.steps import Steps

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def build_network(objective, device="cpu", tagger="bpn_lite"):
    architecture = resolve_architecture(tagger) | {"dropout": 0.0}
    with use_seed(0):
        network = build_tagger(tagger, Inputs(20, True, objective.conditions), architecture)
    move_to_device(network, Hardware(device, "fp64", 1))
    return network


@pytest.fixture(scope="module")
def jets(real_jets):
    """Weighted, and some of them shorter than k or a single particle."""
    jets = real_jets[:150].apply_pt_cut(40)
    jets = concatenate_jets([jets[:50], real_jets[150:201]])
    assert jets.counts.min() == 1
    return jets.scale_weights(np.random.default_rng(0).uniform(-0.1, 2, len(jets)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
def test_captured_steps_train_the_same_network(jets, device):
    objective, settings = Classification(jets), Training(3, 25)
    tagger = "bpn_lite" if device == "cpu" else "particlenet_lite"  # a graph draws other numbers
    expected, actual = (build_network(objective, item, tagger) for item in ("cpu", device))
    curves = [
        fit_network(network, objective, settings, 0, create_steps=steps)
        for network, steps in ((expected, Steps), (actual, CapturedSteps))
    ]
    for actual_value, expected_value in zip(
        actual.parameters(), expected.parameters(), strict=True
    ):
        torch.testing.assert_close(actual_value.cpu(), expected_value, rtol=0, atol=1e-6)
    for name in {"loss", "kl", "width_balance"} & {*curves[0][-1]}:
        assert curves[1][-1][name] == pytest.approx(curves[0][-1][name], rel=1e-5)


def test_each_jet_keeps_its_r_and_weight(jets):
    objective = ConditionalClassification(
        jets, GeometricWeights.from_log_ratios(np.sin(np.arange(len(jets))))
    )
    network, losses = build_network(objective, tagger="particlenet_lite"), []
    with use_seed(0), torch.no_grad():
        network.blocks[0].shortcut.mean.normal_()  # The weights of r start at zero.
    for steps in (Steps, CapturedSteps):
        item = deepcopy(network)
        stepper = steps(item, objective, Training())
        with use_seed(1):
            stepper.schedule_epoch([np.arange(30, 70)], [0.01])
            stepper.run_step(0)
        losses.append(stepper.collect_sums()[0])
    assert losses[1] == pytest.approx(losses[0], rel=1e-9)


def test_step_has_the_gradients_of_eq_8(jets):
    objective, batch = Classification(jets), np.arange(30, 70)
    network = build_network(objective)
    posterior = Posterior(network)
    for layer in posterior.layers:
        layer.log_variance.data.uniform_(-6, 1)
    with use_seed(1):
        mean, log_variance = posterior.get_moments()
        with posterior.use_weights(posterior.sample_weights(mean, log_variance)):
            loss = objective.compute_loss(network, batch)
    kl = compute_kl_divergence(mean, log_variance) / len(jets)
    gaussians = [
        getattr(item, name) for name in ("mean", "log_variance") for item in posterior.layers
    ]
    expected = torch.autograd.grad(loss + kl, gaussians)
    stepper = Steps(network, objective, Training())
    with use_seed(1):
        stepper.schedule_epoch([batch], [0.0])
        stepper.run_step(0)
    torch.testing.assert_close(
        stepper.gaussians.grad.flatten(), torch.cat([item.flatten() for item in expected])
    )
    assert stepper.collect_sums()[:2] == pytest.approx([loss.item(), kl.item()])


def record_operators(function, *arguments):
    """The name and the input shapes of each operator that `function` calls."""
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        function(*arguments)
    # A GPU runs the optimiser as one kernel. Its CPU version reads the step count.
    events = [event for event in profiler.events() if not is_inside(event, "aten::_fused_adam")]
    return [(event.name, event.input_shapes) for event in events]


def is_inside(event, prefix):
    return event is not None and (
        event.name.startswith(prefix) or is_inside(event.cpu_parent, prefix)
    )


def test_steps_have_static_shapes_and_never_synchronise(jets):
    objective = Classification(jets)
    network = build_network(objective)
    stepper = CapturedSteps(network, objective, Training())
    stepper.schedule_epoch([np.arange(10), np.arange(11), np.arange(60, 70)], [0.01] * 3)
    records = [record_operators(stepper.run_step, step) for step in range(3)]
    assert records[1] == records[2] and len(records[1]) > 200
    synchronising = (
        "_local_scalar_dense",
        "nonzero",
        "repeat_interleave",
        "masked_select",
        "lift_fresh",
    )
    assert not [name for name, _ in records[1] if any(word in name for word in synchronising)]
