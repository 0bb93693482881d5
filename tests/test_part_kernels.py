"""ParT's CPU kernels against weaver's layers in float64."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from test_gpu_kernels import add_classes_and_mass, get_relative_error, run_forward_and_backward

from jetgauge.jets.container import concatenate_jets
from jetgauge.settings import ExtraFeatures, Hardware
from jetgauge.taggers import build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.kernels.dense import Prologue
from jetgauge.taggers.kernels.residual import add_branch
from jetgauge.training.draws import share_statistics
from jetgauge.training.hardware import configure_cpu, move_to_device
from jetgauge.training.loop import use_seed

pytestmark = pytest.mark.slow  # The kernels take a minute to compile.
ARCHITECTURE = {"embedding": [32, 96, 64], "pair_embedding": [40, 8], "blocks": 2}


@pytest.fixture(scope="module")
def jets(real_jets):
    """One of a single particle, one of exactly 32, the longest, and more than 1,024 particles."""
    short_jets = real_jets[:150].apply_pt_cut(40)
    indices = [np.flatnonzero(real_jets.counts == 32)[0], real_jets.counts.argmax(), *range(22)]
    jets = concatenate_jets([short_jets[short_jets.counts == 1][:1], real_jets[np.array(indices)]])
    return add_classes_and_mass(jets)


def build_networks(jets, precision="fp32", **changes):
    inputs = Inputs(100, True, 1, ExtraFeatures(jets=["mass"]), 3)
    with use_seed(0), torch.no_grad():
        architecture = resolve_architecture("part", "small", ARCHITECTURE | changes)
        network = build_tagger("part", inputs, architecture)
        network.adapt(jets)
        for parameter in network.parameters():  # Initial ones and zeros would hide errors.
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    reference = deepcopy(network)
    move_to_device(network, Hardware("cpu", precision, 1))
    move_to_device(reference, Hardware("cpu", "fp64", 1))
    network._compute_reference_logits = None
    return network, reference


@pytest.mark.parametrize(("is_training", "heads"), [(True, 4), (False, 1), (True, 16)])
def test_outputs_gradients_and_statistics_match(jets, is_training, heads):
    actual, expected = (
        run_forward_and_backward(network.train(is_training), network.prepare(jets), len(jets))
        for network in build_networks(jets, heads=heads)
    )
    assert max(map(get_relative_error, actual, expected, strict=True)) < 1e-4
    floor = 1e-5 * max(gradient.norm() for gradient in expected[1])
    for gradient, expected_gradient in zip(actual[1], expected[1], strict=True):
        assert (gradient - expected_gradient).norm() < 1e-3 * expected_gradient.norm() + floor


def test_bfloat16_is_as_accurate_as_autocast(jets):
    network, reference = build_networks(jets, "bf16")
    plain = deepcopy(reference).float()
    plain.compute_dtype, plain.fits_numba = torch.bfloat16, False
    expected, *results = (
        run_forward_and_backward(x, x.prepare(jets), len(jets)) for x in (reference, network, plain)
    )
    errors = np.array(
        [list(map(get_relative_error, result, expected, strict=True)) for result in results]
    )
    assert (errors[0] < 1.5 * errors[1]).all()


def test_dropout_is_the_same_in_both_passes_and_on_two_threads(jets):
    network, _ = build_networks(jets, dropout=0.3)
    batch, parameter = network.prepare(jets), network.net.embed.embed[1].bias

    def compute_total(seed=0):
        with use_seed(seed):
            return network(batch).double().sum()

    (gradient,) = torch.autograd.grad(total := compute_total(), parameter)
    configure_cpu(2)
    threaded_gradient = torch.autograd.grad(compute_total(), parameter)[0]
    configure_cpu(1)
    torch.testing.assert_close(threaded_gradient, gradient, rtol=1e-4, atol=1e-5)
    with torch.no_grad():
        assert abs(compute_total(seed=1) - total) > 1e-3
        parameter += 1e-3 * gradient / gradient.norm()
        assert (compute_total() - total).item() == pytest.approx(
            1e-3 * gradient.norm().item(), 0.03
        )


def test_dropout_has_its_rate_and_independent_elements():
    ones, factors = torch.ones(128, 256), torch.eye(3)[:, :1].repeat(1, 256)
    first, second = (
        add_branch(ones, ones, factors, Prologue(False, 0.25, x)) for x in (1, 987_654)
    )
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert (first + other == 0).float().mean().item() == pytest.approx(0.25**2, abs=0.006)


def test_network_trains_after_its_statistics_are_shared(jets):
    network, _ = build_networks(jets)
    vector = share_statistics(network)
    before = vector.clone()
    run_forward_and_backward(network, network.prepare(jets), len(jets))
    assert (vector != before).all()
