"""Layer normalisation, fused with the elementwise operations that precede it in a transformer."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from jetgauge.taggers.kernels.gpu.activations import apply_gelu, differentiate_gelu
from jetgauge.taggers.kernels.gpu.batch_norm import add_sums
from jetgauge.taggers.kernels.gpu.tiles import (
    count_programs,
    count_tiles,
    get_dropout_scale,
    get_tile_width,
    load_tile,
    store_tile,
)

TILE_ELEMENTS, WARP_COUNT, PROGRAMS_PER_MULTIPROCESSOR = 2048, 4, 4


@triton.jit
def standardise_rows(
    values: tl.tensor, columns: tl.tensor, EPS: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tuple:
    centred = tl.where(columns[None, :] < WIDTH, values - tl.sum(values, 1)[:, None] / WIDTH, 0.0)
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 1) / WIDTH + EPS)[:, None]
    return centred * inverse_std, inverse_std


@triton.jit
def backpropagate_standardisation(
    gradient: tl.tensor, outputs: tl.tensor, inverse_std: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    projection = tl.sum(gradient, 1)[:, None] + outputs * tl.sum(gradient * outputs, 1)[:, None]
    return (gradient - projection * (1 / WIDTH)) * inverse_std


@triton.jit(do_not_specialize=["row_count"])
def _forward_kernel(
    inputs: tl.tensor,
    seed: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    outputs: tl.tensor,
    row_count: tl.tensor,
    GELU: tl.constexpr,
    DROPOUT: tl.constexpr,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    values = load_tile(inputs, rows, rows < row_count, columns, WIDTH)
    if GELU:
        values = apply_gelu(values)
    if DROPOUT > 0:
        values *= get_dropout_scale(seed, rows[:, None] * WIDTH + columns[None, :], DROPOUT)
    values, _ = standardise_rows(values, columns, EPS, WIDTH)
    values *= tl.load(weight + columns, columns < WIDTH, 0.0)[None, :]
    values += tl.load(bias + columns, columns < WIDTH, 0.0)[None, :]
    store_tile(outputs, rows, rows < row_count, columns, WIDTH, values)


@triton.jit(do_not_specialize=["row_count"])
def _backward_kernel(
    inputs: tl.tensor,
    seed: tl.tensor,
    weight: tl.tensor,
    output_grad: tl.tensor,
    input_grad: tl.tensor,
    sums: tl.tensor,
    row_count: tl.tensor,
    GELU: tl.constexpr,
    DROPOUT: tl.constexpr,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    columns = tl.arange(0, COLUMNS)
    scale = tl.load(weight + columns, columns < WIDTH, 0.0)[None, :]
    total, weighted = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    start = tl.program_id(0) * ROWS
    while start < row_count:
        rows = start + tl.arange(0, ROWS)
        values = load_tile(inputs, rows, rows < row_count, columns, WIDTH)
        gradient = load_tile(output_grad, rows, rows < row_count, columns, WIDTH)
        derivative = tl.full((ROWS, COLUMNS), 1.0, tl.float32)
        if GELU:
            derivative = differentiate_gelu(values)
            values = apply_gelu(values)
        if DROPOUT > 0:
            kept = get_dropout_scale(seed, rows[:, None] * WIDTH + columns[None, :], DROPOUT)
            values *= kept
            derivative *= kept
        values, inverse_std = standardise_rows(values, columns, EPS, WIDTH)
        total += gradient
        weighted += gradient * values
        gradient = backpropagate_standardisation(gradient * scale, values, inverse_std, WIDTH)
        gradient *= derivative
        store_tile(input_grad, rows, rows < row_count, columns, WIDTH, gradient)
        start += tl.num_programs(0) * ROWS
    add_sums(sums, columns, WIDTH, tl.sum(total, 0), tl.sum(weighted, 0))


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        bias: Tensor,
        weight: Tensor,
        seed: Tensor | None,
        dtype: torch.dtype,
        options: tuple[bool, float, float],
    ) -> Tensor:
        row_count, width = inputs.shape
        outputs, column_count = torch.empty_like(inputs, dtype=dtype), get_tile_width(width)
        ctx.tile_rows = max(1, TILE_ELEMENTS // column_count)
        ctx.constants = (row_count, *options, width, ctx.tile_rows, column_count)
        _forward_kernel[(count_tiles(row_count, ctx.tile_rows),)](
            inputs, seed, weight, bias, outputs, *ctx.constants, num_warps=WARP_COUNT
        )
        ctx.save_for_backward(inputs, seed, weight)
        return outputs

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, seed, weight = ctx.saved_tensors
        input_grad, sums = torch.empty_like(inputs), weight.new_zeros(2, len(weight))
        _backward_kernel[(count_programs(inputs, ctx.tile_rows, PROGRAMS_PER_MULTIPROCESSOR),)](
            inputs,
            seed,
            weight,
            output_grad.contiguous(),
            input_grad,
            sums,
            *ctx.constants,
            num_warps=WARP_COUNT,
        )
        return input_grad, sums[0], sums[1], None, None, None


def apply_layer_norm(
    module: nn.LayerNorm,
    inputs: Tensor,
    dtype: torch.dtype,
    gelu: bool = False,
    dropout: float = 0.0,
    seed: Tensor | None = None,
) -> Tensor:
    """module(dropout(gelu(inputs))) as (N, C) in `dtype`. A `dropout` above 0 needs a `seed`."""
    options = (gelu, dropout, module.eps)
    return _LayerNorm.apply(inputs.contiguous(), module.bias, module.weight, seed, dtype, options)
