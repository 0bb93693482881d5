"""LorentzNet's messages between all pairs of a jet, on tiles that stay in cache.

Only one number for each pair reaches memory, and the backward pass recomputes the rest.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels.activations import add_to_lanes, sum_lanes
from jetgauge.taggers.kernels.dense import (
    FLOAT32,
    MAX_CHUNKS,
    TILE_ROWS,
    create_tile,
    pad_columns,
    view_as_array,
)
from jetgauge.taggers.kernels.lanes import (
    LANES,
    fill_lanes,
    load_lanes,
    select_if_less,
    store_lanes,
)
from jetgauge.taggers.kernels.products import multiply_matrices
from jetgauge.taggers.kernels.rows import apply_relu

# The rows of `vectors`. The first two multiply the pair's invariants.
MESSAGE_BIAS, GATE, GATE_BIAS, PULL_BIAS, PULL = range(2, 7)


@compile_kernel
def _apply_layer(tile: np.ndarray, vectors: np.ndarray, row: int, bias: int, weight: int) -> float:
    """Add `vectors[bias]` and a ReLU to a row. Returns its product with `vectors[weight]`."""
    total = fill_lanes(0)
    for column in range(0, tile.shape[1], LANES):
        values = apply_relu(load_lanes(tile, row, column) + load_lanes(vectors, bias, column), 0)
        store_lanes(tile, row, column, values)
        total += values * load_lanes(vectors, weight, column)
    return sum_lanes(total)


@compile_kernel
def _compute_tile(inputs: Any, tiles: Any, start: int, count: int) -> None:
    """Fill `tiles` for `count` pairs. The last holds each pair's gate and pull."""
    first, second, invariants, vectors, weights, i, j = inputs
    hidden, messages, gated, pull_hidden, scalars = tiles
    for row in range(count):
        pair = start + row
        for column in range(0, hidden.shape[1], LANES):
            values = load_lanes(first, i[pair], column) + load_lanes(second, j[pair], column)
            for index in range(2):
                values += load_lanes(vectors, index, column) * invariants[pair, index]
            store_lanes(hidden, row, column, apply_relu(values, 0))
    multiply_matrices(messages[:count], hidden, weights[0], False)
    for row in range(count):
        scalars[row, 0] = _apply_layer(messages, vectors, row, MESSAGE_BIAS, GATE)
    for row in range(count):
        gate = scalars[row, 0] = 1 / (1 + np.exp(-scalars[row, 0] - vectors[GATE_BIAS, 0]))
        for column in range(0, hidden.shape[1], LANES):
            store_lanes(gated, row, column, load_lanes(messages, row, column) * gate)
    if len(weights) > 1:
        multiply_matrices(pull_hidden[:count], gated, weights[1], False)
        for row in range(count):
            scalars[row, 1] = _apply_layer(pull_hidden, vectors, row, PULL_BIAS, PULL)


@compile_kernel
def _backpropagate_tile(
    inputs: Any, tiles: Any, upstream: Any, grads: Any, start: int, count: int
) -> None:
    """Overwrites `tiles`. `upstream` has the outputs' gradients, and the transposed weights."""
    _, _, invariants, vectors, weights, i, j = inputs
    hidden, messages, gated, gradient, scalars = tiles
    sum_grad, pull_grad, transposed = upstream
    first_grad, second_grad, invariant_grad, vector_grad, weight_grad = grads
    depth, width = weights.shape[1:]
    if len(weights) > 1:
        for row in range(count):
            for column in range(0, width, LANES):
                values, factor = load_lanes(gradient, row, column), pull_grad[start + row]
                add_to_lanes(vector_grad, PULL, column, values * factor)
                values = select_if_less(0, values, load_lanes(vectors, PULL, column) * factor, 0)
                add_to_lanes(vector_grad, PULL_BIAS, column, values)
                store_lanes(gradient, row, column, values)
        multiply_matrices(weight_grad[1, :depth], gated.T, gradient[:count], True)
        multiply_matrices(gated[:count], gradient, transposed[1], False)
    for row in range(count):
        total, gate = fill_lanes(0), scalars[row, 0]
        for column in range(0, width, LANES):
            values = load_lanes(sum_grad, i[start + row], column)
            if len(weights) > 1:
                values += load_lanes(gated, row, column)
            total += values * load_lanes(messages, row, column)
            store_lanes(gradient, row, column, values)
        gate_grad = sum_lanes(total) * gate * (1 - gate)
        vector_grad[GATE_BIAS, 0] += gate_grad
        for column in range(0, width, LANES):
            message = load_lanes(messages, row, column)
            add_to_lanes(vector_grad, GATE, column, message * gate_grad)
            values = load_lanes(gradient, row, column) * gate
            values += load_lanes(vectors, GATE, column) * gate_grad
            values = select_if_less(0, message, values, 0)
            add_to_lanes(vector_grad, MESSAGE_BIAS, column, values)
            store_lanes(gradient, row, column, values)
    multiply_matrices(weight_grad[0, :depth], hidden.T, gradient[:count], True)
    multiply_matrices(gated[:count], gradient, transposed[0], False)
    for row in range(count):
        pair, first_total, second_total = start + row, fill_lanes(0), fill_lanes(0)
        for column in range(0, width, LANES):
            values = load_lanes(gated, row, column)
            values = select_if_less(0, load_lanes(hidden, row, column), values, 0)
            add_to_lanes(first_grad, i[pair], column, values)
            add_to_lanes(second_grad, j[pair], column, values)
            for index in range(2):
                add_to_lanes(vector_grad, index, column, values * invariants[pair, index])
            first_total += values * load_lanes(vectors, 0, column)
            second_total += values * load_lanes(vectors, 1, column)
        invariant_grad[pair, 0] = sum_lanes(first_total)
        invariant_grad[pair, 1] = sum_lanes(second_total)


@compile_kernel
def _process_chunk(arrays: Any, offsets: np.ndarray, chunk: int) -> None:
    """Fill `outputs` or, if `grads` has rows, read the upstream gradients from them."""
    inputs, outputs, grads = arrays[:7], arrays[7:10], arrays[10:]
    sums, pulls, _ = outputs
    width, i = sums.shape[1], inputs[5]
    tiles = (
        create_tile(TILE_ROWS, width, FLOAT32),
        create_tile(TILE_ROWS, width, FLOAT32),
        create_tile(TILE_ROWS, width, FLOAT32),
        create_tile(TILE_ROWS, width, FLOAT32),
        create_tile(TILE_ROWS, 2, FLOAT32),
    )
    chunk_grads = (grads[0], grads[1], grads[2], grads[3][chunk], grads[4][chunk])
    for jet in range(chunk, len(offsets) - 1, MAX_CHUNKS):
        for start in range(offsets[jet], offsets[jet + 1], TILE_ROWS):
            count = min(TILE_ROWS, offsets[jet + 1] - start)
            _compute_tile(inputs, tiles, start, count)
            if len(grads[0]):
                _backpropagate_tile(inputs, tiles, outputs, chunk_grads, start, count)
                continue
            for row in range(count):
                pulls[start + row] = tiles[4][row, 1]
                for column in range(0, width, LANES):
                    add_to_lanes(sums, i[start + row], column, load_lanes(tiles[2], row, column))


@compile_kernel(parallel=True)
def _process_chunks(arrays: Any, offsets: Any) -> None:
    for chunk in prange(min(MAX_CHUNKS, len(offsets) - 1)):  # It takes no nested tuples.
        _process_chunk(arrays, offsets, np.int64(chunk))


def _run_kernel(tensors: Any, outputs: Any, is_backward: bool) -> list[Tensor]:
    *inputs, offsets = tensors
    first, _, invariants, vectors, weights = inputs[:5]
    grads = [torch.zeros_like(x if is_backward else x[:0]) for x in (first, first, invariants)]
    # The kernel writes whole blocks of rows, so the weights' gradients are square.
    for shape in (vectors.shape, (len(weights), first.shape[1], first.shape[1])):
        grads.append(first.new_zeros(MAX_CHUNKS, *shape))
    _process_chunks(tuple(map(view_as_array, (*inputs, *outputs, *grads))), offsets.numpy())
    return grads


class _Messages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        first, _, invariants, _, weights = tensors[:5]
        sums, pulls = first.new_zeros(first.shape), first.new_empty(len(invariants))
        _run_kernel(tensors, (sums, pulls, weights), is_backward=False)
        ctx.save_for_backward(*tensors)
        return sums, pulls

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        weights = ctx.saved_tensors[4]
        depth = weights.shape[1]
        outputs = (*upstream, pad_columns(weights[..., :depth].mT))
        *grads, vector_grads, weight_grads = _run_kernel(ctx.saved_tensors, outputs, True)
        return *grads, vector_grads.sum(0), weight_grads.sum(0)[:, :depth], None, None, None


def sum_messages(
    ends: tuple[Tensor, Tensor],
    invariants: Tensor,
    vectors: Tensor,
    weights: Tensor,
    pairs: tuple[Tensor, Tensor],
    offsets: Tensor,
) -> tuple[Tensor, Tensor]:
    """Each node's (P, C) sum of gated messages, and each pair's (E,) pull.

    The first layer of the pair (i, j) is ends[0][i] + ends[1][j] + invariants @ vectors[:2].
    `weights` is (2, C inputs, C outputs), or without a pull (1, C, C). `offsets` is each jet's
    first pair, and their end.
    """
    first, second, vectors, weights = map(pad_columns, (*ends, vectors, weights))
    sums, pulls = _Messages.apply(first, second, invariants, vectors, weights, *pairs, offsets)
    return sums[:, : weights.shape[1]], pulls
