"""Self-attention within each jet, with a bias for each pair. One program serves a jet's head."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from jetgauge.taggers.kernels.gpu.pair_bias import PairLayout, load_jet
from jetgauge.taggers.kernels.gpu.tiles import get_dropout_scale, get_tile_width, multiply

FORWARD_TILE, BACKWARD_TILE = (16, 32, 1), (16, 32, 1)  # queries, keys and warps
get_channel_count = triton.constexpr_function(get_tile_width)


@triton.jit
def _get_head(
    matrix: tl.tensor, rows: tl.tensor, size: tl.tensor, STRIDE: tl.constexpr, D: tl.constexpr
) -> tl.tuple:
    """The addresses and the mask of a head's D channels in `rows`."""
    channels = tl.arange(0, get_channel_count(D))[None, :]
    return matrix + rows[:, None] * STRIDE + channels, (rows[:, None] < size) & (channels < D)


@triton.jit
def _load_head(
    matrix: tl.tensor, rows: tl.tensor, size: tl.tensor, STRIDE: tl.constexpr, D: tl.constexpr
) -> tl.tensor:
    addresses, mask = _get_head(matrix, rows, size, STRIDE, D)
    return tl.load(addresses, mask, 0.0)


@triton.jit
def _store_head(
    matrix: tl.tensor,
    rows: tl.tensor,
    size: tl.tensor,
    STRIDE: tl.constexpr,
    D: tl.constexpr,
    values: tl.tensor,
) -> None:
    addresses, mask = _get_head(matrix, rows, size, STRIDE, D)
    tl.store(addresses, values, mask)


@triton.jit
def _forward_kernel(
    qkv: tl.tensor,
    bias: tl.tensor,
    seed: tl.tensor,
    outputs: tl.tensor,
    log_sums: tl.tensor,
    layout: PairLayout,
    bias_capacity: tl.tensor,
    DROPOUT: tl.constexpr,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    CHANNELS: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    C: tl.constexpr = HEADS * D
    dtype: tl.constexpr = qkv.dtype.element_ty
    head = tl.program_id(0) % HEADS
    first, size, bias_offset, stride = load_jet(layout, tl.program_id(0) // HEADS)
    qkv += first.to(tl.int64) * (3 * C) + head * D
    outputs += first.to(tl.int64) * C + head * D
    first_element = head.to(tl.int64) * bias_capacity + bias_offset
    bias += first_element
    first_query = 0
    while first_query < size:
        queries = first_query + tl.arange(0, QUERIES)
        query = _load_head(qkv, queries, size, 3 * C, D)
        maximum = tl.full((QUERIES,), float("-inf"), tl.float32)
        total, result = tl.zeros((QUERIES,), tl.float32), tl.zeros((QUERIES, CHANNELS), tl.float32)
        first_key = 0
        while first_key < size:
            keys = tl.multiple_of(first_key, KEYS) + tl.arange(0, KEYS)
            elements = queries[:, None] * stride + keys[None, :]
            mask = (queries[:, None] < size) & (keys[None, :] < stride)
            key = _load_head(qkv + C, keys, size, 3 * C, D)
            value = _load_head(qkv + 2 * C, keys, size, 3 * C, D)
            scores = tl.load(bias + elements, mask, 0.0).to(tl.float32)
            scores += multiply(query, tl.trans(key), dtype) * D**-0.5
            scores = tl.where(keys[None, :] < size, scores, float("-inf"))
            new_maximum = tl.maximum(maximum, tl.max(scores, 1))
            weights, decay = tl.exp(scores - new_maximum[:, None]), tl.exp(maximum - new_maximum)
            total, maximum = total * decay + tl.sum(weights, 1), new_maximum
            if DROPOUT > 0:
                weights *= get_dropout_scale(seed, first_element.to(tl.int32) + elements, DROPOUT)
            result = result * decay[:, None] + multiply(weights, value, dtype)
            first_key += KEYS
        _store_head(outputs, queries, size, C, D, result / total[:, None])
        tl.store(
            log_sums + (first + queries) * HEADS + head, maximum + tl.log(total), queries < size
        )
        first_query += QUERIES


@triton.jit
def _backward_kernel(
    qkv: tl.tensor,
    bias: tl.tensor,
    seed: tl.tensor,
    outputs: tl.tensor,
    log_sums: tl.tensor,
    output_grad: tl.tensor,
    qkv_grad: tl.tensor,
    bias_grad: tl.tensor,
    layout: PairLayout,
    bias_capacity: tl.tensor,
    DROPOUT: tl.constexpr,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    CHANNELS: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    C: tl.constexpr = HEADS * D
    dtype: tl.constexpr = qkv.dtype.element_ty
    head = tl.program_id(0) % HEADS
    first, size, bias_offset, stride = load_jet(layout, tl.program_id(0) // HEADS)
    qkv += first.to(tl.int64) * (3 * C) + head * D
    qkv_grad += first.to(tl.int64) * (3 * C) + head * D
    outputs += first.to(tl.int64) * C + head * D
    output_grad += first.to(tl.int64) * C + head * D
    first_element = head.to(tl.int64) * bias_capacity + bias_offset
    bias += first_element
    bias_grad += first_element
    first_key = 0
    while first_key < size:
        keys = tl.multiple_of(first_key, KEYS) + tl.arange(0, KEYS)
        key = _load_head(qkv + C, keys, size, 3 * C, D)
        value = _load_head(qkv + 2 * C, keys, size, 3 * C, D)
        key_grad = tl.zeros((KEYS, CHANNELS), tl.float32)
        value_grad = tl.zeros((KEYS, CHANNELS), tl.float32)
        first_query = 0
        while first_query < size:
            queries = first_query + tl.arange(0, QUERIES)
            elements = queries[:, None] * stride + keys[None, :]
            mask = (queries[:, None] < size) & (keys[None, :] < stride)
            query = _load_head(qkv, queries, size, 3 * C, D)
            gradient = _load_head(output_grad, queries, size, C, D)
            result = _load_head(outputs, queries, size, C, D)
            log_sum = tl.load(log_sums + (first + queries) * HEADS + head, queries < size, 0.0)
            scores = tl.load(bias + elements, mask, 0.0).to(tl.float32)
            scores += multiply(query, tl.trans(key), dtype) * D**-0.5
            weights = tl.where(keys[None, :] < size, tl.exp(scores - log_sum[:, None]), 0.0)
            kept = weights
            if DROPOUT > 0:
                kept *= get_dropout_scale(seed, first_element.to(tl.int32) + elements, DROPOUT)
            score_grad = kept * multiply(gradient, tl.trans(value), dtype)
            score_grad -= weights * tl.sum(gradient.to(tl.float32) * result, 1)[:, None]
            tl.store(bias_grad + elements, score_grad, mask)
            value_grad += multiply(tl.trans(kept.to(dtype)), gradient, dtype)
            key_grad += multiply(tl.trans(score_grad.to(dtype)), query, dtype)
            first_query += QUERIES
        _store_head(qkv_grad + C, keys, size, 3 * C, D, key_grad * D**-0.5)
        _store_head(qkv_grad + 2 * C, keys, size, 3 * C, D, value_grad)
        first_key += KEYS
    # The bias's gradient is the scores' gradient, so the queries' needs no second softmax.
    tl.debug_barrier()
    first_query = 0
    while first_query < size:
        queries = first_query + tl.arange(0, QUERIES)
        query_grad = tl.zeros((QUERIES, CHANNELS), tl.float32)
        first_key = 0
        while first_key < size:
            keys = tl.multiple_of(first_key, KEYS) + tl.arange(0, KEYS)
            mask = (queries[:, None] < size) & (keys[None, :] < stride)
            stored = tl.load(bias_grad + queries[:, None] * stride + keys[None, :], mask, 0.0)
            query_grad += multiply(stored, _load_head(qkv + C, keys, size, 3 * C, D), dtype)
            first_key += KEYS
        _store_head(qkv_grad, queries, size, 3 * C, D, query_grad * D**-0.5)
        first_query += QUERIES


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, bias: Tensor, layout: PairLayout, dropout: float, seed: Tensor | None
    ) -> Tensor:
        (head_count, bias_capacity), width = bias.shape, qkv.shape[1] // 3
        outputs = qkv.new_zeros(len(qkv), width)
        log_sums = qkv.new_empty(len(qkv), head_count, dtype=torch.float32)
        head_sizes = (head_count, width // head_count, get_tile_width(width // head_count))
        ctx.grid = ((len(layout.offsets) - 1) * head_count,)
        ctx.constants = (layout, bias_capacity, dropout, *head_sizes)
        tensors = (qkv, bias, seed, outputs, log_sums)
        _forward_kernel[ctx.grid](
            *tensors, *ctx.constants, *FORWARD_TILE[:2], num_warps=FORWARD_TILE[2]
        )
        ctx.save_for_backward(*tensors)
        return outputs

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        qkv, bias = (tensors := ctx.saved_tensors)[:2]
        qkv_grad, bias_grad = torch.zeros_like(qkv), torch.empty_like(bias)
        _backward_kernel[ctx.grid](
            *(*tensors, output_grad.contiguous(), qkv_grad, bias_grad),
            *(*ctx.constants, *BACKWARD_TILE[:2]),
            num_warps=BACKWARD_TILE[2],
        )
        return qkv_grad, bias_grad, None, None, None


def apply_attention(
    qkv: Tensor, bias: Tensor, layout: PairLayout, dropout: float = 0.0, seed: Tensor | None = None
) -> Tensor:
    """(P, C) from the (P, 3 C) queries, keys and values, and the bias of `expand_bias`."""
    return _Attention.apply(qkv.contiguous(), bias, layout, dropout, seed)
