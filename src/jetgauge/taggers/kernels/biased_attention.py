"""Self-attention within each jet, with a bias for each pair, for LANES queries at a time.

As in `attention`, scores have one key per row and one query per lane. The bias has that layout
too: for each head, jet and block of LANES queries, it has one row for each of the jet's particles.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels.activations import get_dropout_scale
from jetgauge.taggers.kernels.dense import FLOAT32, MAX_CHUNKS, create_tile, view_as_array
from jetgauge.taggers.kernels.lanes import (
    LANES,
    compute_exp,
    fill_lanes,
    load_lanes,
    prefetch_lanes,
    select_if_less,
    store_lanes,
)
from jetgauge.taggers.kernels.products import multiply_matrices
from jetgauge.taggers.kernels.rows import round_up_to_lanes


def count_bias_rows(counts: np.ndarray) -> np.ndarray:
    return counts * -(-counts // LANES)


@compile_kernel
def _copy_rows(target: np.ndarray, source: np.ndarray, row_count: int, width: int) -> None:
    for row in range(row_count):
        for column in range(0, width, LANES):
            store_lanes(target, row, column, load_lanes(source, row, column))


@compile_kernel
def _transpose(target: np.ndarray, source: np.ndarray, row_count: int, column_count: int) -> None:
    for row in range(row_count):
        for column in range(column_count):
            target[column, row] = source[row, column]


@compile_kernel
def _exponentiate(scores: np.ndarray, bias: np.ndarray, scale: float) -> Any:
    """Replace `scores` with their softmax over the keys, but for the factor that is returned."""
    maximum, total = fill_lanes(-np.inf), fill_lanes(0)
    for key in range(len(scores)):
        prefetch_lanes(bias, key + len(scores), 0)
        score = load_lanes(scores, key, 0) * scale + load_lanes(bias, key, 0)
        maximum = select_if_less(maximum, score, score, maximum)
        store_lanes(scores, key, 0, score)
    for key in range(len(scores)):
        term = compute_exp(load_lanes(scores, key, 0) - maximum)
        total += term
        store_lanes(scores, key, 0, term)
    return 1 / total


@compile_kernel
def _process_chunk(arrays: Any, dropout: float, seed: int, chunk: int) -> None:
    """Fill `out` with the (P, C) result or, if `upstream` has rows, with the gradient of `qkv`."""
    qkv, bias, offsets, bias_offsets, out, upstream, bias_grad = arrays
    width, is_backward = qkv.shape[1] // 3, len(upstream) > 0
    depth, length = width // len(bias), round_up_to_lanes(np.diff(offsets).max())
    scale, head_width = depth**-0.5, round_up_to_lanes(depth)
    # A head narrower than LANES is multiplied with the columns after it. Those results are
    # overwritten by the next head's, and LANES spare columns receive the last head's.
    rows, grads = (
        create_tile(length, 3 * width + 48, FLOAT32),
        create_tile(length, width + 48, FLOAT32),
    )
    key_grads = create_tile(length, len(bias) * head_width, FLOAT32)
    value_grads = create_tile(length, len(bias) * head_width, FLOAT32)
    queries, query_grads = create_tile(width, LANES, FLOAT32), create_tile(width, LANES, FLOAT32)
    results, block = (
        create_tile(width + LANES, LANES, FLOAT32),
        create_tile(LANES, width + 16, FLOAT32),
    )
    weights, kept = create_tile(length, LANES, FLOAT32), create_tile(length, LANES, FLOAT32)
    score_grads = create_tile(length, LANES, FLOAT32)
    for jet in range(chunk, len(offsets) - 1, MAX_CHUNKS):
        start, size = offsets[jet], offsets[jet + 1] - offsets[jet]
        _copy_rows(rows, qkv[start:], size, 3 * width)
        if is_backward:
            _copy_rows(grads, upstream[start:], size, width)
        for first in range(0, size, LANES):
            count, bias_row = min(LANES, size - first), bias_offsets[jet] + first // LANES * size
            _transpose(queries, rows[first:], count, width)
            if is_backward:
                query_grads.reshape(-1)[:] = 0  # so that unused lanes have no gradient
                _transpose(query_grads, grads[first:], count, width)
            for head in range(len(bias)):
                low, high = head * depth, (head + 1) * depth
                keys, values = rows[:size, width + low :], rows[:size, 2 * width + low :]
                multiply_matrices(weights[:size], keys, queries[low:high], False)
                factor = _exponentiate(weights[:size], bias[head, bias_row:], scale)
                if is_backward:
                    multiply_matrices(score_grads[:size], values, query_grads[low:high], False)
                mean = fill_lanes(0)
                for key in range(size):
                    weight = load_lanes(weights, key, 0) * factor
                    if dropout:
                        index = (head * bias.shape[1] + bias_row + key) * LANES
                        weight = weight * get_dropout_scale(dropout, seed, index)
                    store_lanes(kept, key, 0, weight)
                    mean += weight * load_lanes(score_grads, key, 0)
                if not is_backward:
                    multiply_matrices(results[low:high], values.T, kept[:size], False)
                    continue
                head_grad = bias_grad[head, bias_row:]
                for key in range(size):
                    gradient = load_lanes(kept, key, 0) * load_lanes(score_grads, key, 0)
                    gradient = gradient - load_lanes(weights, key, 0) * (factor * mean)
                    store_lanes(head_grad, key, 0, gradient)
                    store_lanes(score_grads, key, 0, gradient * scale)
                multiply_matrices(results[low:high], keys.T, score_grads[:size], False)
                columns, block_rows = (
                    slice(head * head_width, (head + 1) * head_width),
                    slice(first, first + count),
                )
                multiply_matrices(
                    key_grads[:size, columns], score_grads, rows[block_rows, low:], first > 0
                )
                multiply_matrices(
                    value_grads[:size, columns], kept, grads[block_rows, low:], first > 0
                )
            _transpose(block, results, width, count)
            _copy_rows(out[start + first :], block, count, width)
        if is_backward:
            for row in range(size):
                for part, source in ((1, key_grads), (2, value_grads)):
                    for head in range(len(bias)):
                        for column in range(0, depth, LANES):
                            lanes = load_lanes(source, row, head * head_width + column)
                            store_lanes(rows, row, part * width + head * depth + column, lanes)
            _copy_rows(out[start:, width:], rows[:, width:], size, 2 * width)


@compile_kernel(parallel=True)
def _process_chunks(
    qkv: Any,
    bias: Any,
    offsets: Any,
    bias_offsets: Any,
    out: Any,
    upstream: Any,
    bias_grad: Any,
    dropout: float,
    seed: int,
) -> None:
    for chunk in prange(min(MAX_CHUNKS, len(offsets) - 1)):
        arrays = (qkv, bias, offsets, bias_offsets, out, upstream, bias_grad)
        _process_chunk(arrays, dropout, seed, np.int64(chunk))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dropout: float, seed: int, *tensors: Tensor) -> Tensor:
        qkv, bias = tensors[:2]
        out = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
        _process_chunks(*map(view_as_array, (*tensors, out, out[:0], bias[:0])), dropout, seed)
        ctx.save_for_backward(*tensors)
        ctx.options = (dropout, seed)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        tensors = ctx.saved_tensors
        qkv_grad, bias_grad = (tensor.new_empty(tensor.shape) for tensor in tensors[:2])
        _process_chunks(
            *map(view_as_array, (*tensors, qkv_grad, upstream, bias_grad)), *ctx.options
        )
        return None, None, qkv_grad, bias_grad, None, None


def apply_biased_attention(
    qkv: Tensor, bias: Tensor, offsets: Tensor, bias_offsets: Tensor, dropout: float, seed: int
) -> Tensor:
    """(P, C) from the (P, 3 C) queries, keys and values, and the (heads, rows, LANES) `bias`.

    `offsets` and `bias_offsets` are each jet's first row in `qkv` and in `bias`, and their ends.
    """
    return _Attention.apply(dropout, seed, qkv, bias, offsets, bias_offsets)
