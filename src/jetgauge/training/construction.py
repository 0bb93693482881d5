"""Building the network of a training, and checking that it fits the training jets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, override

import torch
from torch import Tensor, nn

from jetgauge.evaluation.joint import list_cell_samples
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets
from jetgauge.jets.streaming import AnyJets
from jetgauge.taggers import build_tagger
from jetgauge.taggers.base import Inputs, Tagger
from jetgauge.taggers.custom import is_custom_tagger

ADAPTATION_JETS = 50_000


class OutputStack(Tagger):
    """A network for each output, for a custom tagger that can only return (J,) logits."""

    PREFIX = "output_networks."  # of its keys in a state_dict

    def __init__(self, inputs: Inputs, build_network: Callable[[Inputs], Tagger]) -> None:
        super().__init__(inputs)
        networks = [
            build_network(replace(inputs, output_count=1)) for _ in range(inputs.output_count)
        ]
        self.output_networks: Any = nn.ModuleList(networks)
        self.bf16_devices = networks[0].bf16_devices
        self.gpu_batch_particles = networks[0].gpu_batch_particles // len(networks)

    @override
    def prepare(self, jets: Jets) -> list[Any]:
        return [network.prepare(jets) for network in self.output_networks]

    @override
    def forward(self, batch: list[Any], r: Tensor | None = None) -> Tensor:
        logits = []
        for network, network_batch in zip(self.output_networks, batch, strict=True):
            network.compute_dtype = self.compute_dtype
            logits.append(network(network_batch, r))
        return torch.stack(logits, dim=1)


def build_adapted_network(
    tagger: str, inputs: Inputs, architecture: dict[str, Any], jets: AnyJets
) -> Tagger:
    """A new network with its preprocessing fitted to `jets`.

    A custom tagger that returns (J,) logits for any `output_count` gets an `output_count` of 1,
    or as a joint model becomes an `OutputStack`.
    """
    network, sample = build_tagger(tagger, inputs, architecture), jets.sample(ADAPTATION_JETS)
    network.extra_features.fit(sample)
    network.adapt(sample)
    if not is_custom_tagger(tagger):
        return network
    probe_jets, count = jets.sample(3), inputs.output_count
    with torch.no_grad():
        shape = tuple(getattr(_compute_logits(network, probe_jets), "shape", ()))
    if count > 1 and shape == (len(probe_jets),):
        if list_cell_samples(jets.classes):
            return OutputStack(
                inputs, lambda x: build_adapted_network(tagger, x, architecture, jets)
            )
        return build_adapted_network(tagger, replace(inputs, output_count=1), architecture, jets)
    # A (J, 1) column would broadcast in the loss, and give a wrong loss without an error.
    if shape != ((len(probe_jets), count) if count > 1 else (len(probe_jets),)):
        expected = "(J,)" + f" or (J, {count})" * (count > 1)
        raise JetgaugeError(
            f"{tagger} must return {len(probe_jets)} logits as {expected}, not {shape}"
        )
    if inputs.extra_features.count and not _reads_extra_features(network, probe_jets):
        raise JetgaugeError(
            f"{tagger} ignores extra_features; pass its embedded particles through "
            "jetgauge.Conditioning, or read batch.extra_features"
        )
    return network


def _compute_logits(network: Tagger, jets: Jets) -> Tensor:
    conditions = network.inputs.conditions
    r = torch.zeros(len(jets), conditions) if conditions else None
    return network.eval()(network.prepare(jets), r)


def _reads_extra_features(network: Tagger, jets: Jets) -> bool:
    """Whether the autograd graph of the logits includes the extra features."""
    centre = network.extra_features.centre.requires_grad_()
    logits = _compute_logits(network, jets)
    (gradient,) = torch.autograd.grad(logits.sum(), centre, allow_unused=True)
    centre.requires_grad_(False)
    return gradient is not None
