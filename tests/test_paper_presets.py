"""The `paper` presets' networks and optimisers, against their sources."""

import pytest
import torch
from test_contract import build_untrained_network

from jetgauge.taggers import build_tagger, default_training, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.pairs import append_beams
from jetgauge.training.steps import Steps


def compute_lorentznet_logit(network, scalars, x):
    """One jet, with (N, N) matrices of pairs and a mask for the diagonal."""
    h, metric = network.embed(scalars), torch.tensor([1.0, -1, -1, -1]).double()
    is_pair = 1 - torch.eye(len(x))[..., None]
    for block in network.blocks:
        difference = x[:, None] - x[None]
        products = torch.stack([difference.square() @ metric, (x * metric) @ x.T], dim=2)
        h_i, h_j = block.ends(h).chunk(2, dim=1)
        edges = h_i[:, None] + h_j[None] + block.geometry(products.sign() * products.abs().log1p())
        messages = block.message(edges.flatten(0, 1)).view_as(edges)
        messages = messages * block.gate(messages).sigmoid() * is_pair
        if block.step:
            shifts = (difference * block.pull(messages)).clamp(-100, 100)
            x = x + block.step * shifts.sum(dim=1) / max(1, len(x) - 1)
        h = h + block.update(torch.cat([h, messages.sum(dim=1), scalars], dim=1))
    return network.head(h.sum(dim=0) / (network.inputs.max_particles + len(network.beams)))


@pytest.mark.parametrize("beams", [False, True])
def test_lorentznet_matches_its_dense_form(real_jets, beams):
    jets = real_jets[:12].apply_pt_cut(60)
    assert jets.counts.min() == 1 and jets.counts.max() > 2
    network = build_untrained_network("lorentznet", jets, authors_code=True, step=0.5, beams=beams)
    nodes = append_beams(batch := network.prepare(jets), network.beams)
    rows = (x.split(nodes.counts.tolist()) for x in (nodes.features, nodes.momenta))
    expected = [compute_lorentznet_logit(network, *jet) for jet in zip(*rows, strict=True)]
    torch.testing.assert_close(network(batch), torch.cat(expected))


def create_optimiser_settings(name, **options):
    """The network, its optimiser, and each parameter's weight decay and rate in a step of 1e-3."""
    network = build_tagger(name, Inputs(100, True), resolve_architecture(name))
    stepper = Steps(network, None, default_training(name, **options))
    stepper.schedule_epoch([], [1e-3])
    stepper._set_learning_rate(0)
    return network, stepper.optimiser, read_groups(stepper.optimiser.param_groups)


def read_groups(groups):
    return {x: (group["weight_decay"], group["lr"]) for group in groups for x in group["params"]}


def test_omnilearn_is_fine_tuned_with_the_groups_of_its_package():
    from omnilearned.utils import get_param_groups

    network, optimiser, actual = create_optimiser_settings("omnilearn", fine_tuning=True)
    expected = read_groups(get_param_groups(network.net, 0.1, 1e-3, 5.0, fine_tune=True))
    assert len(set(expected.values())) == 4
    assert all(actual[parameter] == values for parameter, values in expected.items())
    assert optimiser.param_groups[0]["betas"] == (0.95, 0.98)


def test_part_decays_only_its_matrices():
    network, _, actual = create_optimiser_settings("part")
    layer_types = torch.nn.Linear | torch.nn.Conv1d
    matrices = {layer.weight for layer in network.modules() if isinstance(layer, layer_types)}
    assert {x for x, (weight_decay, _) in actual.items() if weight_decay == 0.01} == matrices
    assert set(actual.values()) == {(0.01, 1e-3), (0.0, 1e-3)}
