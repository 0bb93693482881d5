"""The CPU's Adam against PyTorch's optimiser classes."""

import subprocess
import sys
from copy import deepcopy

import pytest
import torch

from jetgauge.settings import Training
from jetgauge.training.optimisers import build_optimiser


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("name", "peer"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)]
)
def test_adam_equals_pytorch_bit_for_bit_across_a_reload(name, peer, dtype):
    torch.manual_seed(0)
    network = torch.nn.ModuleList(torch.nn.Linear(5, 3) for _ in range(2)).to(dtype)
    expected, settings = deepcopy(network), Training(optimiser=name, weight_decay=0.1)
    optimiser = build_optimiser(network.parameters(), settings)
    reference = peer(expected.parameters(), weight_decay=0.1, fused=True)
    for step, inputs in enumerate(torch.randn(8, 4, 5, dtype=dtype)):
        if step == 4:
            state, optimiser = (
                optimiser.state_dict(),
                build_optimiser(network.parameters(), settings),
            )
            optimiser.load_state_dict(state)
        for layers, each in ((network, optimiser), (expected, reference)):
            each.param_groups[0]["lr"] = 0.01 * (1 + step)
            each.zero_grad()
            # The second layer has no gradient in every other step.
            sum(layer(inputs).square().sum() for layer in layers[: 1 + step % 2]).backward()
            each.step()
    assert all(map(torch.equal, network.parameters(), expected.parameters(), strict=True))


def test_cpu_training_does_not_import_the_compiler():
    program = """
import sys, jetgauge
jets = jetgauge.read_jets(jetgauge.bundled("pythia"))[:64]
training = jetgauge.Training(1, kept_draws=2, ensemble_size=1)
jetgauge.train(jets, training=training, hardware=jetgauge.Hardware("cpu"))
assert not [name for name in sys.modules if name.count(".") == 1 and name.endswith("dynamo")]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
