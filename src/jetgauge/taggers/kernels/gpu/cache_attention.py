"""The attention of one new token over a key-value cache, at each sequence's own position."""

import triton
import triton.language as tl
from torch import Tensor

from jetgauge.taggers.kernels.gpu.tiles import load_tile

TILE_ELEMENTS, WARP_COUNT = 1024, 1


@triton.jit
def _attention_kernel(
    projected: tl.tensor,
    key_cache: tl.tensor,
    value_cache: tl.tensor,
    positions: tl.tensor,
    outputs: tl.tensor,
    HEADS: tl.constexpr,
    LENGTH: tl.constexpr,
    D: tl.constexpr,
    CHANNELS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """One program serves one head of one sequence."""
    program, channels = tl.program_id(0).to(tl.int64), tl.arange(0, CHANNELS)
    position, is_channel = tl.load(positions + program // HEADS).to(tl.int32), channels < D
    projected += (program // HEADS * 3 * HEADS + program % HEADS) * D + channels
    query = tl.load(projected, is_channel, 0.0) * D**-0.5
    key = tl.load(projected + HEADS * D, is_channel, 0.0)
    result = tl.load(projected + 2 * HEADS * D, is_channel, 0.0)
    key_cache += program * LENGTH * D
    value_cache += program * LENGTH * D
    tl.store(key_cache + position * D + channels, key, is_channel)
    tl.store(value_cache + position * D + channels, result, is_channel)
    maximum, total, start = tl.sum(query * key), tl.full((), 1.0, tl.float32), 0
    while start < position:
        rows = start + tl.arange(0, KEYS)
        keys = load_tile(key_cache, rows, rows < position, channels, D)
        values = load_tile(value_cache, rows, rows < position, channels, D)
        scores = tl.where(rows < position, tl.sum(keys * query[None, :], 1), float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores))
        weights, decay = tl.exp(scores - new_maximum), tl.exp(maximum - new_maximum)
        total, maximum = total * decay + tl.sum(weights), new_maximum
        result = result * decay + tl.sum(weights[:, None] * values, 0)
        start += KEYS
    tl.store(outputs + program * D + channels, result / total, is_channel)


def attend_at_positions(positions: Tensor, cache: Tensor, projected: Tensor) -> Tensor:
    """(B, heads D) from the float32 (B, 3, heads, D) `projected` queries, keys and values.

    The keys and values are written to the (2, B, heads, length, D) `cache` at the (B,) `positions`.
    """
    _, sequence_count, head_count, length, width = cache.shape
    outputs = projected.new_empty(sequence_count, head_count * width)
    channel_count = triton.next_power_of_2(width)
    _attention_kernel[(sequence_count * head_count,)](
        *(projected.contiguous(), cache[0], cache[1], positions, outputs),
        *(head_count, length, width, channel_count, max(2, TILE_ELEMENTS // channel_count)),
        num_warps=WARP_COUNT,
    )
    return outputs
