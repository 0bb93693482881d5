"""The EdgeConv block of ParticleNet."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from jetgauge.taggers.bayesian import Linear
from jetgauge.taggers.graph import Graph, has_kernels, normalise_rows
from jetgauge.taggers.kernels.edges import apply_fused_edge_conv
from jetgauge.taggers.kernels.lanes import LANES


class EdgeConv(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int], bayesian: bool) -> None:
        super().__init__()
        sizes = pairwise([2 * inputs, *widths])
        self.layers: Any = nn.ModuleList(Linear(*size, bayesian) for size in sizes)
        self.norms: Any = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)
        self.shortcut = Linear(inputs, widths[-1], bayesian)
        self.shortcut_norm = nn.BatchNorm1d(widths[-1])
        self.fusable = len(widths) > 1 and all(width % LANES == 0 for width in widths)

    def forward(
        self,
        particles: Tensor,
        graph: Graph,
        dtype: torch.dtype,
        input_norm: nn.BatchNorm1d | None = None,
    ) -> Tensor:
        """(P, inputs) to (P, widths[-1])."""
        first, *rest = (layer.weight for layer in self.layers)
        # W (x_i, x_j - x_i) = (W_i - W_j) x_i + W_j x_j: one product per particle, not per edge.
        absolute, relative = first.chunk(2, dim=1)
        weights = [torch.cat([absolute - relative, relative, self.shortcut.weight]), *rest]
        apply_block = (
            apply_fused_edge_conv
            if self.fusable and has_kernels(particles)
            else apply_edge_conv_reference
        )
        if graph.particle_mask is not None:
            apply_block = apply_edge_conv_reference
        return apply_block(
            particles, graph, weights, [*self.norms, self.shortcut_norm], dtype, input_norm
        )


def apply_edge_conv_reference(
    particles: Tensor,
    graph: Graph,
    weights: Sequence[Tensor],
    norms: Sequence[nn.BatchNorm1d],
    dtype: torch.dtype,
    input_norm: nn.BatchNorm1d | None = None,
) -> Tensor:
    """The block in plain PyTorch, with its products in `dtype`.

    The first of the `weights` gives each particle three vectors: as an edge's target, as its
    source, and for the shortcut. The last of the `norms` is the shortcut's.
    """
    if input_norm is not None:
        particles = normalise_rows(input_norm, particles, graph.particle_mask)
    widths = [norms[0].num_features] * 2 + [norms[-1].num_features]
    target, source, shortcut = (particles.to(dtype) @ weights[0].to(dtype).T).split(widths, dim=1)
    edges = target.index_select(0, graph.targets) + source.index_select(0, graph.sources)
    edges = normalise_rows(norms[0], edges, graph.edge_mask).relu()
    for weight, norm in zip(weights[1:], norms[1:-1], strict=True):
        edges = normalise_rows(norm, edges @ weight.to(dtype).T, graph.edge_mask).relu()
    bypass = normalise_rows(norms[-1], shortcut.to(particles.dtype), graph.particle_mask)
    return (graph.average_edges(edges.to(particles.dtype)) + bypass).relu()
