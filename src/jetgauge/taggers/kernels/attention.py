"""Causal attention within short ragged sequences, for LANES queries at a time.

Scores have one key per row and one query per lane, so the softmax never reduces across lanes.
Scratch arrays have padding rows and lanes. Stale values from earlier sequences affect no result.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels.lanes import (
    LANES,
    allocate_aligned,
    compute_exp,
    copy_lanes,
    fill_lanes,
    load_lanes,
    select_if_less,
    store_lanes,
)
from jetgauge.taggers.kernels.products import multiply_matrices
from jetgauge.taggers.kernels.rows import round_up_to_lanes

CHUNK_COUNT = 16  # Each chunk of sequences has separate scratch arrays.
_LANE_INDICES = np.arange(LANES, dtype=np.float32)[None]


@compile_kernel
def _clear_rows(array: np.ndarray) -> None:
    for row in range(len(array)):
        for column in range(0, array.shape[1], LANES):
            store_lanes(array, row, column, 0)


@compile_kernel
def _create_scratch(row_count: int, column_count: int) -> np.ndarray:
    """Aligned float32 zeros, with both dimensions rounded up to a multiple of LANES."""
    array = allocate_aligned(
        round_up_to_lanes(row_count), round_up_to_lanes(column_count), np.dtype(np.float32)
    )
    _clear_rows(array)
    return array


@compile_kernel
def _copy_rows(target: np.ndarray, source: np.ndarray, row_count: int, column_count: int) -> None:
    for row in range(row_count):
        for column in range(0, column_count, LANES):
            copy_lanes(target, source, row, column, column_count - column)


@compile_kernel
def _transpose_rows(target: np.ndarray, source: np.ndarray, row_count: int) -> None:
    for column in range(len(target)):
        for row in range(row_count):
            target[column, row] = source[row, column]


@compile_kernel
def _apply_softmax(scores: np.ndarray, first_query: int, key_count: int, scale: float) -> None:
    """In-place causal softmax of `scale * scores` over keys. Lane i is query `first_query + i`."""
    query = load_lanes(_LANE_INDICES, 0, 0) + first_query
    maximum, total = fill_lanes(-np.inf), fill_lanes(0)
    for key in range(key_count):
        score = select_if_less(query, key, -np.inf, load_lanes(scores, key, 0) * scale)
        maximum = select_if_less(maximum, score, score, maximum)
        store_lanes(scores, key, 0, score)
    for key in range(key_count):
        term = compute_exp(load_lanes(scores, key, 0) - maximum)
        total += term
        store_lanes(scores, key, 0, term)
    inverse = 1 / total
    for key in range(key_count):
        store_lanes(scores, key, 0, load_lanes(scores, key, 0) * inverse)


@compile_kernel
def _backpropagate_softmax(
    gradient: np.ndarray, weights: np.ndarray, key_count: int, scale: float
) -> None:
    """Overwrite the `gradient` of the attention `weights` with that of the unscaled scores."""
    mean = fill_lanes(0)
    for key in range(key_count):
        mean += load_lanes(weights, key, 0) * load_lanes(gradient, key, 0)
    for key in range(key_count):
        grad_score = load_lanes(weights, key, 0) * (load_lanes(gradient, key, 0) - mean) * scale
        store_lanes(gradient, key, 0, grad_score)


@compile_kernel
def _process_chunk(
    out: np.ndarray, projected: np.ndarray, upstream: np.ndarray, offsets: np.ndarray, chunk: int
) -> None:
    head_count, depth = projected.shape[2:]
    max_length, scale, is_backward = 0, depth**-0.5, len(upstream) > 0
    for sequence in range(len(offsets) - 1):
        max_length = max(max_length, offsets[sequence + 1] - offsets[sequence])
    keys, values = _create_scratch(max_length, depth), _create_scratch(max_length, depth)
    grad_keys, grad_values = _create_scratch(max_length, depth), _create_scratch(max_length, depth)
    weights, grad_scores = _create_scratch(max_length, LANES), _create_scratch(max_length, LANES)
    queries, block = _create_scratch(LANES, depth), _create_scratch(LANES, depth)
    transposed = _create_scratch(depth, LANES)[:depth]
    for sequence in range(chunk, len(offsets) - 1, CHUNK_COUNT):
        start, length = offsets[sequence], offsets[sequence + 1] - offsets[sequence]
        for head in range(head_count):
            _copy_rows(keys, projected[start:, 1, head], length, depth)
            _copy_rows(values, projected[start:, 2, head], length, depth)
            if is_backward:
                _clear_rows(grad_keys[:length])
                _clear_rows(grad_values[:length])
            for first_query in range(0, length, LANES):
                query_count, first_row = min(LANES, length - first_query), start + first_query
                key_count = first_query + query_count
                _copy_rows(queries, projected[first_row:, 0, head], query_count, depth)
                _transpose_rows(transposed, queries, query_count)
                multiply_matrices(weights[:key_count], keys, transposed, False)
                _apply_softmax(weights, first_query, key_count, scale)
                if is_backward:
                    _copy_rows(block, upstream[first_row:, head], query_count, depth)
                    _transpose_rows(transposed, block, query_count)
                    multiply_matrices(grad_values[:key_count], weights, block[:query_count], True)
                    multiply_matrices(grad_scores[:key_count], values, transposed, False)
                    _backpropagate_softmax(grad_scores, weights, key_count, scale)
                    multiply_matrices(
                        grad_keys[:key_count], grad_scores, queries[:query_count], True
                    )
                    multiply_matrices(block[:query_count], grad_scores.T, keys[:key_count], False)
                else:
                    multiply_matrices(block[:query_count], weights.T, values[:key_count], False)
                _copy_rows(out[first_row:, 0, head], block, query_count, depth)
            if is_backward:
                _copy_rows(out[start:, 1, head], grad_keys, length, depth)
                _copy_rows(out[start:, 2, head], grad_values, length, depth)


@compile_kernel(parallel=True)
def _run_attention(
    out: np.ndarray, projected: np.ndarray, upstream: np.ndarray, offsets: np.ndarray
) -> None:
    """Fill `out` with the (T, 1, heads, D) output or, if `upstream` has rows, dL/d`projected`."""
    for chunk in prange(CHUNK_COUNT):
        _process_chunk(out, projected, upstream, offsets, np.int64(chunk))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, offsets: np.ndarray) -> Tensor:
        ctx.save_for_backward(projected)
        ctx.offsets, out = offsets, projected.new_empty(len(projected), 1, *projected.shape[2:])
        empty_upstream = np.empty((0, 0, 0), np.float32)
        _run_attention(out.numpy(), projected.detach().numpy(), empty_upstream, offsets)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (projected,) = ctx.saved_tensors
        gradient, upstream = torch.empty_like(projected), upstream[:, 0].contiguous()
        _run_attention(gradient.numpy(), projected.detach().numpy(), upstream.numpy(), ctx.offsets)
        return gradient, None


def apply_fused_attention(offsets: np.ndarray, projected: Tensor) -> Tensor:
    """(T, 3, heads, D) queries, keys and values of the sequences at `offsets`, to (T, width)."""
    return _Attention.apply(projected.float().contiguous(), offsets).flatten(1)
