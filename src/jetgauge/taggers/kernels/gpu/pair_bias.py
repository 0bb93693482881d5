"""ParT's pair features, and the attention bias that their embedding becomes.

A jet of n particles has n (n + 1) / 2 pairs (i, j <= i), which are embedded once. Its bias is
stored for each head as n rows of a stride that is n rounded up to ROW_ALIGNMENT, so that attention
reads it with vector loads.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from jetgauge.taggers.kernels.gpu.packing import PackedJets
from jetgauge.taggers.kernels.gpu.tiles import load_tile, store_tile

ROW_ALIGNMENT = tl.constexpr(8)


class PairLayout(NamedTuple):
    offsets: Tensor  # (J + 1,) int32 rows of the particles
    pair_offsets: Tensor  # (J + 1,) int32 rows of the pairs
    bias_offsets: Tensor  # (J + 1,) int32 columns of the (heads, B) bias


def count_pairs(counts: Any) -> tuple[Any, Any]:
    """The pairs and the bias elements of jets with `counts` particles, an array or a tensor."""
    return counts * (counts + 1) // 2, counts * (counts - counts % -ROW_ALIGNMENT.value)


def build_pair_layout(offsets: Tensor) -> PairLayout:
    sizes = map(nn.functional.pad, count_pairs(offsets.diff()), [(1, 0)] * 2)
    return PairLayout(offsets, *(size.cumsum(0, dtype=torch.int32) for size in sizes))


@triton.jit
def load_jet(layout: PairLayout, jet: tl.tensor) -> tl.tuple:
    """The jet's first row, its particle count, and the offset and the row stride of its bias."""
    first = tl.load(layout.offsets + jet)
    size = tl.load(layout.offsets + jet + 1) - first
    bias_offset = tl.load(layout.bias_offsets + jet) // ROW_ALIGNMENT * ROW_ALIGNMENT
    return first, size, bias_offset, tl.cdiv(size, ROW_ALIGNMENT) * ROW_ALIGNMENT


@triton.jit
def _load_particle(jets: PackedJets, layout: PairLayout) -> tl.tuple:
    """For a grid over the particles: the rank in the jet, the jet's first pair, and `load_jet`."""
    jet = tl.load(jets.jet_index + tl.program_id(0))
    first, size, bias_offset, stride = load_jet(layout, jet)
    rank = tl.program_id(0) - first
    return rank, tl.load(layout.pair_offsets + jet), size, bias_offset, stride


@triton.jit
def _compute_log(values: tl.tensor) -> tl.tensor:
    return tl.log(tl.maximum(values, 1e-8))


@triton.jit
def _features_kernel(
    jets: PackedJets,
    layout: PairLayout,
    outputs: tl.tensor,
    WIDTH: tl.constexpr,
    RAPIDITY: tl.constexpr,
    PHI: tl.constexpr,
    LOG_PT: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    if tl.load(jets.jet_size + tl.program_id(0)) > 0:
        rank, first_pair, _, _, _ = _load_particle(jets, layout)
        keys = tl.arange(0, KEYS)
        mask, query = keys <= rank, jets.features + tl.program_id(0).to(tl.int64) * WIDTH
        key = query + (keys - rank) * WIDTH
        delta_y = tl.load(query + RAPIDITY) - tl.load(key + RAPIDITY, mask, 0.0)
        delta_phi = tl.abs(tl.load(query + PHI) - tl.load(key + PHI, mask, 0.0))
        delta_phi = tl.minimum(delta_phi, 6.283185307179586 - delta_phi)
        query_pt = tl.exp(tl.load(query + LOG_PT))
        key_pt = tl.exp(tl.load(key + LOG_PT, mask, 0.0))
        delta = tl.sqrt(delta_y * delta_y + delta_phi * delta_phi)
        # m^2 = 4 pT pT (sinh^2(dy / 2) + sin^2(dphi / 2)) has no cancellation for close pairs.
        half = delta_y / 2
        series = half * (1 + half * half / 6 * (1 + half * half / 20))
        sinh = tl.where(tl.abs(half) < 0.2, series, (tl.exp(half) - tl.exp(-half)) / 2)
        sin = tl.sin(delta_phi / 2)
        min_pt = tl.minimum(query_pt, key_pt)
        pairs = outputs + (first_pair + rank * (rank + 1) // 2 + keys).to(tl.int64) * 4
        mass_squared = 4 * query_pt * key_pt * (sinh * sinh + sin * sin)
        tl.store(pairs, _compute_log(min_pt * delta), mask)
        tl.store(pairs + 1, _compute_log(min_pt / (query_pt + key_pt)), mask)
        tl.store(pairs + 2, _compute_log(delta), mask)
        tl.store(pairs + 3, _compute_log(mass_squared), mask)


def compute_pair_features(
    jets: PackedJets, layout: PairLayout, columns: list[int], capacity: int, max_particles: int
) -> Tensor:
    """(capacity, 4) ln kT, ln z, ln delta and ln m^2 of massless particles.

    `columns` are the indices of the rapidity, phi and ln pT in `jets.features`.
    """
    outputs, (row_count, width) = jets.features.new_zeros(capacity, 4), jets.features.shape
    _features_kernel[(row_count,)](
        jets, layout, outputs, width, *columns, triton.next_power_of_2(max_particles), num_warps=1
    )
    return outputs


@triton.jit
def _bias_kernel(
    jets: PackedJets,
    layout: PairLayout,
    pairs: tl.tensor,
    bias: tl.tensor,
    bias_capacity: tl.tensor,
    BACKWARD: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_COLUMNS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """Copies `pairs` to `bias`, or with BACKWARD sums the gradient `bias` into `pairs`."""
    if tl.load(jets.jet_size + tl.program_id(0)) > 0:
        rank, first_pair, size, bias_offset, stride = _load_particle(jets, layout)
        keys, heads = tl.arange(0, KEYS), tl.arange(0, HEAD_COLUMNS)
        high, low = tl.maximum(keys, rank), tl.minimum(keys, rank)
        rows = first_pair + high * (high + 1) // 2 + low
        matrices = bias + heads[None, :].to(tl.int64) * bias_capacity + bias_offset
        row, is_head = matrices + rank * stride + keys[:, None], heads[None, :] < HEADS
        if BACKWARD:
            values = tl.load(row, is_head & (keys[:, None] <= rank), 0.0).to(tl.float32)
            column = matrices + keys[:, None] * stride + rank
            values += tl.load(column, is_head & (keys[:, None] < rank), 0.0)
            store_tile(pairs, rows, keys <= rank, heads, HEADS, values)
        else:
            values = load_tile(pairs, rows, keys < size, heads, HEADS)
            tl.store(row, values, is_head & (keys[:, None] < stride))


class _ExpandBias(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, pairs: Tensor, jets: PackedJets, layout: PairLayout, capacity: int, key_count: int
    ) -> Tensor:
        head_count = pairs.shape[1]
        bias = pairs.new_empty(head_count, capacity)
        ctx.jets, ctx.layout, ctx.shape = jets, layout, pairs.shape
        ctx.constants = (head_count, triton.next_power_of_2(head_count), key_count)
        _bias_kernel[(len(jets.features),)](
            jets, layout, pairs, bias, capacity, False, *ctx.constants, num_warps=2
        )
        return bias

    @staticmethod
    def backward(ctx: Any, bias_grad: Tensor) -> tuple[Tensor | None, ...]:
        pair_grad = bias_grad.new_zeros(ctx.shape)
        _bias_kernel[(len(ctx.jets.features),)](
            *(ctx.jets, ctx.layout, pair_grad, bias_grad.contiguous(), bias_grad.shape[1], True),
            *ctx.constants,
            num_warps=2,
        )
        return pair_grad, None, None, None, None


def expand_bias(
    pairs: Tensor, jets: PackedJets, layout: PairLayout, capacity: int, max_particles: int
) -> Tensor:
    """The (E, heads) embedded `pairs` as the symmetric (heads, capacity) bias."""
    key_count = max(ROW_ALIGNMENT.value, triton.next_power_of_2(max_particles))
    return _ExpandBias.apply(pairs.contiguous(), jets, layout, capacity - capacity % -16, key_count)
