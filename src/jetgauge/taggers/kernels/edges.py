"""The EdgeConv block on the CPU, with fused forward and backward passes in numba.

The reference implementation is in `taggers.edgeconv`. `z`, `upstream` and `affine` are defined
in `rows`.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.taggers.graph import Graph
from jetgauge.taggers.kernels import layers, products, rows
from jetgauge.taggers.kernels.lanes import allocate_aligned

_STORAGE_DTYPES = {torch.float32: np.float32, torch.bfloat16: np.int16}


def _as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


def _pack_weight(weight: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`weight` as the right operand for a left operand with the dtype of `like`."""
    word_dtype = np.dtype(np.float32 if like.itemsize == 4 else np.int32)
    words = allocate_aligned(len(weight) * like.itemsize // 4, weight.shape[1], word_dtype)
    products.pack_matrix(words, np.ascontiguousarray(weight))
    return words


def _create_sums(chunk_count: int, width: int) -> np.ndarray:
    """Zeros for two partial sums per chunk or tile, and per channel."""
    return np.zeros((2 * chunk_count, width), np.float32)


class _Layer:
    """`row_count` rows of `z`, and the optional BatchNorm1d and ReLU that follow them."""

    def __init__(
        self,
        z: rows.Rows,
        row_count: int,
        norm: nn.BatchNorm1d | None = None,
        sums: np.ndarray | None = None,
        relu: bool = True,
    ) -> None:
        self.z, self.row_count = z, row_count
        self.uses_batch_statistics = norm is not None and norm.training
        if norm is None:
            self.affine = rows.create_identity_affine(z.shape[1])
            return
        if not norm.training:
            sums = _create_sums(0, 0)
        elif sums is None:
            width = rows.round_up_to_lanes(norm.num_features)
            sums = _create_sums(rows.count_tiles(row_count), width)
            rows.sum_moments(sums, z, row_count)
        assert norm.momentum is not None
        norm_state: Any = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
        threshold = 0.0 if relu else -np.inf
        self.affine = rows.compute_affine(
            sums, row_count, norm.momentum, norm.eps, threshold, *map(_as_array, norm_state)
        )

    @property
    def width(self) -> int:
        return self.affine.shape[1]

    def apply_linear(self, weight: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill `out` with this layer's output @ weight.T, and return the sums of its moments."""
        sums = _create_sums(layers.count_chunks(self.row_count), len(weight))
        layers.apply_layer(out, sums, self.z, self.affine, _pack_weight(weight.T, out))
        return sums

    def sum_gradient_moments(self, upstream: rows.Rows) -> np.ndarray:
        sums = _create_sums(rows.count_tiles(self.row_count), self.width)
        rows.sum_gradient_moments(sums, self.z, upstream, self.row_count, self.affine)
        return sums

    def compute_norm_gradients(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of the norm's weight and bias. Completes `affine` for backpropagation."""
        row_weight = self.uses_batch_statistics / self.row_count
        return rows.compute_norm_gradients(sums, row_weight, self.affine)

    def backpropagate_linear(
        self, previous: Self, weight: np.ndarray, upstream: rows.Rows
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `previous` layer's upstream gradient and moment sums, and `weight`'s gradient."""
        chunk_count, width, z = layers.count_chunks(self.row_count), previous.width, self.z
        grad_input = z if self.width == width else allocate_aligned(self.row_count, width, z.dtype)
        grad_weight = allocate_aligned(chunk_count * self.width, width, weight.dtype)
        grad_weight, sums = grad_weight.reshape(-1, *weight.shape), _create_sums(chunk_count, width)
        results, packed_weight = (grad_input, sums, grad_weight), _pack_weight(weight, z)
        layers.backpropagate_layer(
            results, z, upstream, self.affine, packed_weight, previous.z, previous.affine
        )
        return grad_input, sums, grad_weight.sum(axis=0)


def _split_projection(projected: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """Views of each particle's centre, neighbour and shortcut terms."""
    return projected[:, :width], projected[:, width : 2 * width], projected[:, 2 * width :]


def _pad_columns(values: np.ndarray) -> np.ndarray:
    """Zero-pad the columns of `values` to a multiple of LANES."""
    if (width := rows.round_up_to_lanes(values.shape[1])) == values.shape[1]:
        return np.ascontiguousarray(values)
    padded = np.zeros((len(values), width), values.dtype)
    padded[:, : values.shape[1]] = values
    return padded


class _EdgeConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        graph: Graph,
        norms: Sequence[nn.BatchNorm1d],
        input_norm: nn.BatchNorm1d | None,
        dtype: torch.dtype,
        needs_grad: bool,
        particles: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        particle_count, edge_count = len(particles), len(graph.sources)
        storage_dtype = np.dtype(_STORAGE_DTYPES[dtype])
        first_weight, *weights = map(_as_array, parameters[: len(norms) - 1])
        inputs = _Layer(_pad_columns(_as_array(particles)), particle_count, input_norm, relu=False)
        first_weight, ctx.has_input_norm = _pad_columns(first_weight), input_norm is not None
        projected = allocate_aligned(particle_count, len(first_weight), storage_dtype)
        inputs.apply_linear(first_weight, projected)
        centre, neighbour, shortcut = _split_projection(projected, norms[0].num_features)
        first_z = centre, _as_array(graph.targets), neighbour, _as_array(graph.sources)
        stack = [_Layer(first_z, edge_count, norms[0])]
        for weight, norm in zip(weights, norms[1:-1], strict=True):
            last = stack[-1]
            in_place = len(stack) > 1 and not needs_grad and last.width == len(weight)
            z = last.z if in_place else allocate_aligned(edge_count, len(weight), storage_dtype)
            stack.append(_Layer(z, edge_count, norm, last.apply_linear(weight, z)))
        last, skip = stack[-1], _Layer(shortcut, particle_count, norms[-1], relu=False)
        out, edge_offsets = torch.empty(particle_count, last.width), _as_array(graph.edge_offsets)
        rows.aggregate_edges(out.numpy(), last.z, edge_offsets, last.affine, shortcut, skip.affine)
        ctx.save_for_backward(out)
        ctx.feature_count = particles.shape[1]
        ctx.state = graph, stack, skip, inputs, projected, [first_weight, *weights]
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        graph, stack, skip, inputs, projected, weights = ctx.state
        del ctx.state  # Gradients overwrite these buffers, so a second backward pass must fail.
        edge_offsets, out = _as_array(graph.edge_offsets), _as_array(ctx.saved_tensors[0])
        grad_sum, grad_edge = (allocate_aligned(*out.shape, projected.dtype) for _ in range(2))
        upstream: rows.Rows = _as_array(grad_out.contiguous())
        rows.backpropagate_aggregation(grad_sum, grad_edge, upstream, out, edge_offsets)
        centre, neighbour, shortcut = _split_projection(projected, stack[0].width)
        grad_norms = [*skip.compute_norm_gradients(skip.sum_gradient_moments(grad_sum))]
        rows.backpropagate_shortcut(shortcut, grad_sum, skip.affine)

        grad_weights: list[np.ndarray] = []
        upstream = (grad_edge, _as_array(graph.targets))
        sums = stack[-1].sum_gradient_moments(upstream)
        while len(stack) > 1:
            layer, weight = stack.pop(), weights.pop()
            grad_norms[:0] = layer.compute_norm_gradients(sums)
            upstream, sums, grad_weight = layer.backpropagate_linear(stack[-1], weight, upstream)
            grad_weights.insert(0, grad_weight)
        grad_norms[:0] = stack[0].compute_norm_gradients(sums)
        indices = _as_array(graph.sources), edge_offsets, _as_array(graph.offsets)
        rows.scatter_gradients(centre, neighbour, upstream, stack[0].affine, *indices)
        layer = _Layer(projected, len(out))
        grad_input, sums, grad_weight = layer.backpropagate_linear(inputs, weights[0], projected)
        features, grad_particles = slice(ctx.feature_count), None
        gradients = [grad_weight[:, features], *grad_weights, *grad_norms]
        if ctx.has_input_norm:
            gradients += [gradient[features] for gradient in inputs.compute_norm_gradients(sums)]
        else:
            grad_particles = torch.from_numpy(grad_input[:, features])
            if grad_input.dtype == np.int16:
                grad_particles = grad_particles.view(torch.bfloat16).float()
        return None, None, None, None, None, grad_particles, *map(torch.from_numpy, gradients)


def apply_fused_edge_conv(
    particles: Tensor,
    graph: Graph,
    weights: Sequence[Tensor],
    norms: Sequence[nn.BatchNorm1d],
    dtype: torch.dtype,
    input_norm: nn.BatchNorm1d | None = None,
) -> Tensor:
    """(P, inputs) to (P, outputs), with the arguments of the reference implementation."""
    # The kernel does not backpropagate through `input_norm` to `particles`.
    if input_norm is not None and particles.requires_grad:
        particles, input_norm = input_norm(particles), None
    all_norms = norms if input_norm is None else [*norms, input_norm]
    parameters = [*weights, *(x for norm in all_norms for x in (norm.weight, norm.bias))]
    needs_grad = torch.is_grad_enabled()
    return _EdgeConv.apply(graph, norms, input_norm, dtype, needs_grad, particles, *parameters)
