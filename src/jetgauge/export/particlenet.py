"""ParticleNet on padded jets, in ONNX operators, with its normalisation folded into the weights."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor, nn

from jetgauge.export.inputs import NetworkInputs, build_extra_nodes
from jetgauge.export.nodes import Nodes
from jetgauge.taggers.kernels.neighbours import TIE_FACTOR, TOWER_TOLERANCE
from jetgauge.taggers.particlenet import ParticleNet
from jetgauge.taggers.particlenet_jetclass import JetClassParticleNet

type GraphNetwork = ParticleNet | JetClassParticleNet
SELF_DISTANCE = 1e30  # sorts a particle after all real neighbours, and before the padding


class Neighbours(NamedTuple):
    """The names of two (J, P, K, 1) tensors."""

    sources: str  # the index of each neighbour
    edge_weights: str  # in the mean over a particle's edges; 0 for a padded edge


def _compute_affine(norm: Any) -> tuple[Tensor, Tensor]:
    """The (C,) scale and shift of a batch normalisation in evaluation mode."""
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - scale * norm.running_mean


def _fold_norm(weight: Tensor, norm: nn.Module) -> tuple[Tensor, Tensor]:
    scale, shift = _compute_affine(norm)
    return weight.T * scale, shift


@torch.no_grad()
def fold_weights(network: GraphNetwork) -> list[np.ndarray]:
    """The current weights with the statistics folded in, in the order of `build_logit_nodes`."""
    tensors = [*network.extra_features.buffers(), *_compute_affine(network.input_norm)]
    if isinstance(network, JetClassParticleNet):
        tensors += network.condition.parameters()
    for block in network.blocks:
        layers: Any = block.layers
        norms: Any = block.norms
        first, shift = _fold_norm(layers[0].weight, norms[0])
        centre, relative = first.chunk(2)
        tensors += [centre - relative, shift, relative]
        for layer, norm in zip(layers[1:], norms[1:], strict=True):
            tensors += _fold_norm(layer.weight, norm)
        tensors += _fold_norm(block.shortcut.weight, block.shortcut_norm)  # type: ignore[union-attr, arg-type]
    for layer in (network.head[0], network.head[-1]):
        tensors += [layer.weight.T, layer.bias]  # type: ignore[list-item]
    return [tensor.detach().numpy().copy() for tensor in tensors]


def _build_neighbour_nodes(op: Nodes, points: str, mask: str, k: int, is_plane: bool) -> Neighbours:
    """The `k` nearest of (J, P, D) `points`. As in `Graph`, TopK breaks ties by the lower index."""
    length = op.Shape(mask, start=1)
    differences = op.Sub(op.Unsqueeze(points, [2]), op.Unsqueeze(points, [1]))
    distances = op.ReduceSum(op.Mul(differences, differences), [3], keepdims=0)
    positions = op.Range(0, op.Squeeze(length), 1)
    is_self = op.Equal(positions, op.Unsqueeze(positions, [1]))
    distances = op.Where(is_self, SELF_DISTANCE, distances)
    distances = op.Where(op.Greater(op.Unsqueeze(mask, [1]), 0.5), distances, 2 * SELF_DISTANCE)
    edge_count = op.Min(length, [k])
    if is_plane:
        nearest, _ = op.TopK(distances, edge_count, largest=0, outputs=2)
        last = op.ReduceMax(nearest, axes=[2])
        is_tied = op.And(
            op.LessOrEqual(distances, op.Mul(last, TIE_FACTOR)),
            op.LessOrEqual(last, op.Mul(distances, TIE_FACTOR)),
        )
        first, second = (op.Abs(op.Gather(differences, axis, axis=3)) for axis in (0, 1))
        is_pair = op.And(op.Less(first, TOWER_TOLERANCE), op.Greater(second, TOWER_TOLERANCE))
        pair_count = op.ReduceSum(op.Cast(is_pair, to=TensorProto.FLOAT), [1, 2])
        distances = op.Where(op.And(is_tied, op.Greater(pair_count, 0.5)), last, distances)
    distances, index = op.TopK(distances, edge_count, largest=0, outputs=2)
    # The only particle of a jet keeps its first edge, which is a self-loop.
    is_neighbour = op.Less(distances, SELF_DISTANCE)
    is_edge = op.Or(is_neighbour, op.Equal(op.Slice(positions, [0], edge_count), 0))
    is_edge = op.Cast(is_edge, to=TensorProto.FLOAT)
    edge_weights = op.Div(is_edge, op.ReduceSum(is_edge, [2]))
    return Neighbours(op.Unsqueeze(index, [3]), op.Unsqueeze(edge_weights, [3]))


def _build_row_mask(op: Nodes, network: GraphNetwork, mask: str) -> str:
    """The (J, P) nodes of the graph. A JetClass network fills a small jet with empty ones."""
    if isinstance(network, ParticleNet):
        return mask
    positions = op.Range(0, op.Squeeze(op.Shape(mask, start=1)), 1)
    return op.Max(
        mask, op.Cast(op.LessOrEqual(positions, network.neighbours), to=TensorProto.FLOAT)
    )


def build_first_graph(op: Nodes, network: GraphNetwork, inputs: NetworkInputs) -> Neighbours:
    """The neighbours in the plane of the two angles, which all draws of the weights share."""
    columns = [0, 1] if isinstance(network, ParticleNet) else [-2, -1]
    points, mask = (
        op.Gather(inputs.features, columns, axis=2),
        _build_row_mask(op, network, inputs.mask),
    )
    return _build_neighbour_nodes(op, points, mask, network.neighbours, is_plane=True)


def build_logit_nodes(
    op: Nodes,
    network: GraphNetwork,
    inputs: NetworkInputs,
    graph: Neighbours,
    weights: Iterator[Any],
) -> str:
    """(J, output_count) logits. `weights` has the order of `fold_weights`."""

    def add_linear(rows: str) -> str:
        return op.Add(op.MatMul(rows, next(weights)), next(weights))

    is_jetclass, mask = isinstance(network, JetClassParticleNet), op.Unsqueeze(inputs.mask, [2])
    extra = (
        [build_extra_nodes(op, inputs.extra, next(weights), next(weights))] if inputs.extra else []
    )
    r = [op.Mul(mask, op.Unsqueeze(inputs.r, [1]))] if inputs.r else []
    particles = inputs.features if is_jetclass else op.Concat(inputs.features, *extra, *r, axis=2)
    particles = op.Add(op.Mul(particles, next(weights)), next(weights))
    for columns in [*r, *extra] if is_jetclass else []:
        particles = op.Add(particles, op.MatMul(columns, next(weights)))
    for depth, block in enumerate(network.blocks):
        particles = op.Mul(particles, mask)
        if depth:
            row_mask = _build_row_mask(op, network, inputs.mask)
            graph = _build_neighbour_nodes(
                op, particles, row_mask, network.neighbours, is_plane=False
            )
        centre = op.Unsqueeze(add_linear(particles), [2])
        neighbour = op.GatherND(op.MatMul(particles, next(weights)), graph.sources, batch_dims=1)
        edges = op.Relu(op.Add(centre, neighbour))
        for _ in block.layers[1:]:  # type: ignore[index]
            edges = op.Relu(add_linear(edges))
        mean = op.ReduceSum(op.Mul(edges, graph.edge_weights), [2], keepdims=0)
        particles = op.Relu(op.Add(mean, add_linear(particles)))
    total = op.ReduceSum(op.Mul(particles, mask), [1], keepdims=0)
    divisor = op.ReduceSum(inputs.mask, [1]) if is_jetclass else float(network.inputs.max_particles)
    return add_linear(op.Relu(add_linear(op.Div(total, divisor))))
