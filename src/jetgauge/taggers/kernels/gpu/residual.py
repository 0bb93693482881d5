"""A transformer's residual connection, with the normalisation and the dropout of its branch."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from jetgauge.taggers.kernels.gpu.batch_norm import add_sums
from jetgauge.taggers.kernels.gpu.layer_norm import (
    PROGRAMS_PER_MULTIPROCESSOR,
    TILE_ELEMENTS,
    WARP_COUNT,
    backpropagate_standardisation,
    standardise_rows,
)
from jetgauge.taggers.kernels.gpu.tiles import (
    count_programs,
    count_tiles,
    get_dropout_scale,
    get_tile_width,
    load_tile,
    store_tile,
)


@triton.jit
def _load_factor(
    vector: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, DEFAULT: tl.constexpr
) -> tl.tensor:
    if vector is None:
        factor = tl.full(columns.shape, DEFAULT, tl.float32)
    else:
        factor = tl.load(vector + columns, columns < WIDTH, 0.0)
    return factor[None, :]


@triton.jit(do_not_specialize=["row_count"])
def _residual_kernel(
    branch: tl.tensor,
    residual: tl.tensor,
    norm_weight: tl.tensor,
    norm_bias: tl.tensor,
    residual_scale: tl.tensor,
    seed: tl.tensor,
    outputs: tl.tensor,
    grads: tl.tuple,
    row_count: tl.tensor,
    DROPOUT: tl.constexpr,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes `outputs` if `grads` is None. Otherwise that holds their gradient, and is read."""
    columns = tl.arange(0, COLUMNS)
    weight, bias = (
        _load_factor(norm_weight, columns, WIDTH, 1.0),
        _load_factor(norm_bias, columns, WIDTH, 0.0),
    )
    scale = _load_factor(residual_scale, columns, WIDTH, 1.0)
    total, weighted = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    start = tl.program_id(0) * ROWS
    while start < row_count:
        rows = start + tl.arange(0, ROWS)
        mask, kept = rows < row_count, tl.full((ROWS, COLUMNS), 1.0, tl.float32)
        values = load_tile(branch, rows, mask, columns, WIDTH)
        skip = load_tile(residual, rows, mask, columns, WIDTH)
        if DROPOUT > 0:
            kept = get_dropout_scale(seed, rows[:, None] * WIDTH + columns[None, :], DROPOUT)
        if norm_weight is not None:
            values, inverse_std = standardise_rows(values, columns, EPS, WIDTH)
        if grads is None:
            values = (values * weight + bias) * kept + skip * scale
            store_tile(outputs, rows, mask, columns, WIDTH, values)
        else:
            upstream = load_tile(outputs, rows, mask, columns, WIDTH)
            gradient = upstream * kept
            if norm_weight is not None:
                total += gradient
                weighted += gradient * values
                gradient = backpropagate_standardisation(
                    gradient * weight, values, inverse_std, WIDTH
                )
            else:
                weighted += upstream * skip
                store_tile(grads[1], rows, mask, columns, WIDTH, upstream * scale)
            store_tile(grads[0], rows, mask, columns, WIDTH, gradient)
        start += tl.num_programs(0) * ROWS
    if grads is not None:
        add_sums(grads[2], columns, WIDTH, tl.sum(total, 0), tl.sum(weighted, 0))


class _Residual(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, options: tuple[float, float], *tensors: Any) -> Tensor:
        (row_count, width), outputs = tensors[0].shape, torch.empty_like(tensors[1])
        column_count = get_tile_width(width)
        tile_rows = max(1, TILE_ELEMENTS // column_count)
        ctx.grid = (count_programs(outputs, tile_rows, PROGRAMS_PER_MULTIPROCESSOR),)
        ctx.constants = (row_count, *options, width, tile_rows, column_count)
        _residual_kernel[(count_tiles(row_count, tile_rows),)](
            *tensors, outputs, None, *ctx.constants, num_warps=WARP_COUNT
        )
        ctx.save_for_backward(*tensors)
        return outputs

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        branch, residual, norm_weight = (tensors := ctx.saved_tensors)[:3]
        upstream, has_norm = upstream.contiguous(), norm_weight is not None
        sums = residual.new_zeros(2, residual.shape[1])
        grads = (torch.empty_like(branch), upstream if has_norm else torch.empty_like(residual))
        _residual_kernel[ctx.grid](
            *tensors, upstream, (*grads, sums), *ctx.constants, num_warps=WARP_COUNT
        )
        return (
            None,
            *grads,
            *((sums[1], sums[0], None) if has_norm else (None, None, sums[1])),
            None,
        )


def add_branch(
    branch: Tensor,
    residual: Tensor,
    norm: nn.LayerNorm | None,
    scale: Tensor | None,
    dropout: float,
    seed: Tensor | None,
) -> Tensor:
    """(N, C) dropout(norm(branch)) + scale * residual, with either a `norm` or a `scale`."""
    weight, bias, eps = (None, None, 0.0) if norm is None else (norm.weight, norm.bias, norm.eps)
    tensors = (branch.contiguous(), residual.contiguous(), weight, bias, scale, seed)
    return _Residual.apply((dropout, eps), *tensors)
