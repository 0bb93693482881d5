"""The attention of each jet's class token over itself and the jet's particles."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from jetgauge.taggers.kernels.gpu.tiles import get_tile_width


@triton.jit
def _class_attention_kernel(
    queries: tl.tensor,
    token_kv: tl.tensor,
    particle_kv: tl.tensor,
    offsets: tl.tensor,
    outputs: tl.tensor,
    grads: tl.tuple,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    CHANNELS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """Writes `outputs` if `grads` is None. Otherwise that holds their gradient, and is read."""
    C: tl.constexpr = HEADS * D
    jet, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    first = tl.load(offsets + jet)
    is_key = tl.arange(0, KEYS) < tl.load(offsets + jet + 1) - first
    channels, is_channel = head * D + tl.arange(0, CHANNELS), tl.arange(0, CHANNELS) < D
    rows = (first + tl.arange(0, KEYS)).to(tl.int64)[:, None] * (2 * C) + channels[None, :]
    mask, token = is_key[:, None] & is_channel[None, :], jet * (2 * C) + channels
    query = tl.load(queries + jet * C + channels, is_channel, 0.0).to(tl.float32) * D**-0.5
    key = tl.load(particle_kv + rows, mask, 0.0).to(tl.float32)
    value = tl.load(particle_kv + C + rows, mask, 0.0).to(tl.float32)
    token_key = tl.load(token_kv + token, is_channel, 0.0).to(tl.float32)
    token_value = tl.load(token_kv + C + token, is_channel, 0.0).to(tl.float32)
    scores = tl.where(is_key, tl.sum(key * query[None, :], 1), float("-inf"))
    token_score = tl.sum(token_key * query)
    maximum = tl.maximum(tl.max(scores), token_score)
    weights, token_weight = tl.exp(scores - maximum), tl.exp(token_score - maximum)
    total = tl.sum(weights) + token_weight
    weights, token_weight = (weights / total)[:, None], token_weight / total
    result = tl.sum(weights * value, 0) + token_weight * token_value
    if grads is None:
        tl.store(outputs + jet * C + channels, result, is_channel)
    else:
        gradient = tl.load(outputs + jet * C + channels, is_channel, 0.0).to(tl.float32)
        score_grad = weights * tl.sum((value - result[None, :]) * gradient[None, :], 1)[:, None]
        token_grad = token_weight * tl.sum((token_value - result) * gradient)
        query_grad = (tl.sum(score_grad * key, 0) + token_grad * token_key) * D**-0.5
        tl.store(grads[0] + jet * C + channels, query_grad, is_channel)
        tl.store(grads[1] + token, token_grad * query, is_channel)
        tl.store(grads[1] + C + token, token_weight * gradient, is_channel)
        tl.store(grads[2] + rows, score_grad * query[None, :], mask)
        tl.store(grads[2] + C + rows, weights * gradient[None, :], mask)


class _ClassAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, head_count: int, max_particles: int, *tensors: Tensor) -> Tensor:
        outputs = torch.empty_like(tensors[0])
        head_width = outputs.shape[1] // head_count
        ctx.grid = (len(outputs) * head_count,)
        ctx.constants = (head_count, head_width, *map(get_tile_width, (head_width, max_particles)))
        _class_attention_kernel[ctx.grid](*tensors, outputs, None, *ctx.constants, num_warps=2)
        ctx.save_for_backward(*tensors)
        return outputs

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        grads = (*map(torch.empty_like, tensors[:2]), torch.zeros_like(tensors[2]))
        _class_attention_kernel[ctx.grid](
            *tensors, output_grad.contiguous(), grads, *ctx.constants, num_warps=2
        )
        return None, None, *grads, None


def apply_class_attention(
    queries: Tensor,
    token_kv: Tensor,
    particle_kv: Tensor,
    offsets: Tensor,
    head_count: int,
    max_particles: int,
) -> Tensor:
    """(J, C) from the (J, C) `queries`, and keys and values as (J, 2 C) and (P, 2 C)."""
    tensors = (tensor.contiguous() for tensor in (queries, token_kv, particle_kv, offsets))
    return _ClassAttention.apply(head_count, max_particles, *tensors)
