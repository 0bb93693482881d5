"""A `ParticleNet`'s forward pass through the Triton kernels, with that network's parameters."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from jetgauge.taggers.kernels.gpu.edge_conv import apply_edge_conv
from jetgauge.taggers.kernels.gpu.neighbours import find_neighbours
from jetgauge.taggers.kernels.gpu.packing import PackedJets, pack_jets
from jetgauge.taggers.kernels.gpu.pooled_head import apply_pooled_head


class PackedCloud(NamedTuple):
    jets: PackedJets
    neighbours: Tensor  # (P, K) in rapidity and phi


def prepare_batch(
    network: Any, table: Tensor, starts: Tensor, offsets: Tensor, capacity: int
) -> PackedCloud:
    jets = pack_jets(table, starts, offsets, capacity)
    sizes = (network.neighbours, network.inputs.max_particles)
    return PackedCloud(jets, find_neighbours(jets.features[:, :2], jets.offsets, *sizes))


def compute_logits(network: Any, batch: PackedCloud, r: Tensor | None) -> Tensor:
    (jets, neighbours), dtype = batch, network.compute_dtype
    particles, max_particles = jets.features, network.inputs.max_particles
    if r is not None:
        particles = torch.cat([particles, r.index_select(0, jets.jet_index)], dim=1)
    for depth, block in enumerate(network.blocks):
        if depth:
            neighbours = find_neighbours(
                particles, jets.offsets, network.neighbours, max_particles, dtype == torch.float32
            )
        weights = [layer.weight for layer in (*block.layers, block.shortcut)]
        norms, input_norm = (
            [*block.norms, block.shortcut_norm],
            None if depth else network.input_norm,
        )
        particles = apply_edge_conv(particles, jets, neighbours, weights, norms, dtype, input_norm)
    hidden, _, dropout, output = network.head
    parameters = [hidden.weight, hidden.bias, output.weight, output.bias]
    rate = dropout.p if dropout.training else 0.0
    return apply_pooled_head(particles, jets.offsets, max_particles, rate, parameters).squeeze(1)
