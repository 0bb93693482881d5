"""L-GATr's CPU path, against the package's layers."""

import pytest
import torch

from jetgauge.taggers import build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.training.loop import use_seed


@pytest.mark.parametrize(("beams", "output_count"), [(True, 1), (False, 3)])
def test_outputs_and_gradients_match_the_package(real_jets, monkeypatch, beams, output_count):
    changes = {"multivectors": 3, "scalars": 10, "blocks": 3, "heads": 2, "beams": beams}
    with use_seed(0):
        inputs = Inputs(100, True, output_count=output_count)
        network = build_tagger("lgatr", inputs, resolve_architecture("lgatr", "small", changes))
        for parameter in network.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    network.double().adapt(real_jets)
    results = []
    for uses_kernels in (True, False):
        monkeypatch.setattr("jetgauge.taggers.lgatr.has_kernels", lambda _, x=uses_kernels: x)
        logits = network(network.prepare(real_jets[:24]))
        parameters = [*network.parameters()]
        results.append(
            [logits, *torch.autograd.grad(logits.sin().sum(), parameters, materialize_grads=True)]
        )
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-7)
