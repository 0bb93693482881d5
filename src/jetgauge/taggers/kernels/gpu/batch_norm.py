"""Batch normalisation over the valid rows of a matrix.

The kernel that writes a matrix accumulates its moments, and the kernel that reads it normalises.
In the backward pass the same holds for the sums of the gradient.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from jetgauge.taggers.kernels.gpu.activations import apply_gelu, differentiate_gelu
from jetgauge.taggers.kernels.gpu.tiles import (
    allocate_zeros,
    count_programs,
    get_tile_width,
    load_tile,
    store_tile,
)

TILE_ELEMENTS, WARP_COUNT, PROGRAMS_PER_MULTIPROCESSOR = 4096, 8, 4


class Norm(NamedTuple):
    """A `BatchNorm1d` of C channels as a kernel argument."""

    moments: Tensor  # (2 C + 1,) the sums of x and of x^2, and the row count
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    momentum: float
    eps: float


def bind_norms(modules: list[nn.BatchNorm1d]) -> list[Norm]:
    """The `modules` with zeroed moments."""
    shapes = [(2 * module.num_features + 1,) for module in modules]
    return [
        Norm(moments, *(getattr(module, name) for name in Norm._fields[1:]))
        for module, moments in zip(
            modules, allocate_zeros(modules[0].weight.device, *shapes), strict=True
        )
    ]


@triton.jit
def add_sums(
    sums: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, first: tl.tensor, second: tl.tensor
) -> None:
    tl.atomic_add(sums + columns, first, columns < WIDTH, sem="relaxed")
    tl.atomic_add(sums + WIDTH + columns, second, columns < WIDTH, sem="relaxed")


@triton.jit
def add_moments(
    norm: Norm,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    total: tl.tensor,
    squares: tl.tensor,
    row_count: tl.tensor,
) -> None:
    add_sums(norm.moments, columns, WIDTH, total, squares)
    if tl.program_id(1) == 0:  # Axis 1 of a grid splits the columns.
        tl.atomic_add(norm.moments + 2 * WIDTH, row_count.to(tl.float32), sem="relaxed")


@triton.jit
def load_statistics(
    norm: Norm, columns: tl.tensor, WIDTH: tl.constexpr, TRAINING: tl.constexpr
) -> tl.tuple:
    """The mean and the variance."""
    mask = columns < WIDTH
    if TRAINING:
        row_count = tl.load(norm.moments + 2 * WIDTH)
        mean = tl.load(norm.moments + columns, mask, 0.0) / row_count
        square = tl.load(norm.moments + WIDTH + columns, mask, 0.0) / row_count
        variance = tl.maximum(square - mean * mean, 0.0)
    else:
        mean = tl.load(norm.running_mean + columns, mask, 0.0)
        variance = tl.load(norm.running_var + columns, mask, 0.0)
    return mean, variance


@triton.jit
def load_affine(
    norm: Norm, columns: tl.tensor, WIDTH: tl.constexpr, TRAINING: tl.constexpr
) -> tl.tuple:
    """The (1, C) scale and shift that normalise a tile."""
    mean, variance = load_statistics(norm, columns, WIDTH, TRAINING)
    scale = tl.load(norm.weight + columns, columns < WIDTH, 0.0) * tl.rsqrt(variance + norm.eps)
    shift = tl.load(norm.bias + columns, columns < WIDTH, 0.0) - mean * scale
    return scale[None, :], shift[None, :]


@triton.jit
def update_running_statistics(norm: Norm, columns: tl.tensor, WIDTH: tl.constexpr) -> None:
    """Exactly one program must call this for each column."""
    mean, variance = load_statistics(norm, columns, WIDTH, True)
    old_mean, old_variance = load_statistics(norm, columns, WIDTH, False)
    row_count = tl.load(norm.moments + 2 * WIDTH)
    variance *= row_count / tl.maximum(row_count - 1, 1.0)
    kept, mask = 1 - norm.momentum, columns < WIDTH
    tl.debug_barrier()  # Several warps hold the same column, and all must read it first.
    tl.store(norm.running_mean + columns, kept * old_mean + norm.momentum * mean, mask)
    tl.store(norm.running_var + columns, kept * old_variance + norm.momentum * variance, mask)


@triton.jit
def add_gradient_sums(
    norm: Norm,
    sums: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    TRAINING: tl.constexpr,
    total: tl.tensor,
    weighted: tl.tensor,
) -> None:
    """Add to the (2, C) gradients of the bias and the weight.

    `total` and `weighted` are the sums of g and g x, for inputs x and output gradients g.
    """
    mean, variance = load_statistics(norm, columns, WIDTH, TRAINING)
    add_sums(sums, columns, WIDTH, total, (weighted - mean * total) * tl.rsqrt(variance + norm.eps))


@triton.jit
def load_gradient_affine(
    norm: Norm, sums: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, TRAINING: tl.constexpr
) -> tl.tuple:
    """The (1, C) slope and offset in the input gradient: scale g + slope x + offset."""
    mean, variance = load_statistics(norm, columns, WIDTH, TRAINING)
    slope, offset = tl.zeros_like(mean), tl.zeros_like(mean)
    if TRAINING:
        mask, inverse_std = columns < WIDTH, tl.rsqrt(variance + norm.eps)
        factor = -tl.load(norm.weight + columns, mask, 0.0) * inverse_std
        factor /= tl.load(norm.moments + 2 * WIDTH)
        slope = factor * inverse_std * tl.load(sums + WIDTH + columns, mask, 0.0)
        offset = factor * tl.load(sums + columns, mask, 0.0) - slope * mean
    return slope[None, :], offset[None, :]


@triton.jit
def _moments_kernel(
    inputs: tl.tensor,
    valid_count: tl.tensor,
    norm: Norm,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    columns, row_count = tl.arange(0, COLUMNS), tl.load(valid_count)
    total, squares = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    start = tl.program_id(0) * ROWS
    while start < row_count:
        rows = start + tl.arange(0, ROWS)
        values = load_tile(inputs, rows, rows < row_count, columns, WIDTH)
        total += values
        squares += values * values
        start += tl.num_programs(0) * ROWS
    row_count = tl.where(tl.program_id(0) == 0, row_count, 0)
    add_moments(norm, columns, WIDTH, tl.sum(total, 0), tl.sum(squares, 0), row_count)


@triton.jit(do_not_specialize=["capacity"])
def _normalise_kernel(
    inputs: tl.tensor,
    valid_count: tl.tensor,
    norm: Norm,
    outputs: tl.tensor,
    capacity: tl.tensor,
    TRAINING: tl.constexpr,
    GELU: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    columns, row_count = tl.arange(0, COLUMNS), tl.load(valid_count)
    scale, shift = load_affine(norm, columns, WIDTH, TRAINING)
    start = tl.program_id(0) * ROWS
    while start < capacity:
        rows = start + tl.arange(0, ROWS)
        values = load_tile(inputs, rows, rows < row_count, columns, WIDTH) * scale + shift
        if GELU:
            values = apply_gelu(values)
        store_tile(outputs, rows, rows < capacity, columns, WIDTH, values)
        start += tl.num_programs(0) * ROWS
    if TRAINING and tl.program_id(0) == 0:
        update_running_statistics(norm, columns, WIDTH)


@triton.jit(do_not_specialize=["capacity"])
def _backward_kernel(
    inputs: tl.tensor,
    valid_count: tl.tensor,
    norm: Norm,
    output_grad: tl.tensor,
    sums: tl.tensor,
    input_grad: tl.tensor,
    capacity: tl.tensor,
    TRAINING: tl.constexpr,
    GELU: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Accumulates `sums` if `input_grad` is None, and otherwise reads them and writes that."""
    columns, row_count = tl.arange(0, COLUMNS), tl.load(valid_count)
    scale, shift = load_affine(norm, columns, WIDTH, TRAINING)
    if input_grad is not None:
        slope, offset = load_gradient_affine(norm, sums, columns, WIDTH, TRAINING)
    total, weighted = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    start = tl.program_id(0) * ROWS
    while start < capacity:
        rows = start + tl.arange(0, ROWS)
        values = load_tile(inputs, rows, rows < row_count, columns, WIDTH)
        gradient = load_tile(output_grad, rows, rows < row_count, columns, WIDTH)
        if GELU:
            gradient *= differentiate_gelu(values * scale + shift)
        if input_grad is None:
            total += gradient
            weighted += gradient * values
        else:
            gradient = scale * gradient + slope * values + offset
            gradient = tl.where((rows < row_count)[:, None], gradient, 0.0)
            store_tile(input_grad, rows, rows < capacity, columns, WIDTH, gradient)
        start += tl.num_programs(0) * ROWS
    if input_grad is None:
        add_gradient_sums(
            norm, sums, columns, WIDTH, TRAINING, tl.sum(total, 0), tl.sum(weighted, 0)
        )


def _configure_launch(inputs: Tensor) -> tuple[tuple[int], dict[str, int]]:
    width = inputs.shape[1]
    column_count = triton.next_power_of_2(width)
    tile_rows = max(1, TILE_ELEMENTS // get_tile_width(width))
    sizes = {"WIDTH": width, "ROWS": tile_rows, "COLUMNS": column_count, "num_warps": WARP_COUNT}
    return (count_programs(inputs, tile_rows, PROGRAMS_PER_MULTIPROCESSOR),), sizes


def accumulate_moments(inputs: Tensor, valid_count: Tensor, norm: Norm) -> None:
    """Add the first `valid_count` rows of the (N, C) `inputs` to `norm.moments`."""
    grid, sizes = _configure_launch(inputs)
    _moments_kernel[grid](inputs, valid_count, norm, **sizes)


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        valid_count: Tensor,
        module: nn.BatchNorm1d,
        gelu: bool,
        *parameters: Tensor,
    ) -> Tensor:
        (norm,), outputs = bind_norms([module]), torch.empty_like(inputs)
        if module.training:
            accumulate_moments(inputs, valid_count, norm)
        grid, sizes = _configure_launch(inputs)
        ctx.norm, ctx.flags = norm, (module.training, gelu)
        _normalise_kernel[grid](
            inputs, valid_count, norm, outputs, len(inputs), *ctx.flags, **sizes
        )
        ctx.save_for_backward(inputs, valid_count)
        return outputs

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, valid_count = ctx.saved_tensors
        grid, sizes = _configure_launch(inputs)
        (sums,) = allocate_zeros(inputs.device, (2, inputs.shape[1]))
        arguments = (inputs, valid_count, ctx.norm, output_grad.contiguous(), sums)
        _backward_kernel[grid](*arguments, None, len(inputs), *ctx.flags, **sizes)
        input_grad = None
        if ctx.needs_input_grad[0]:
            input_grad = torch.empty_like(inputs)
            _backward_kernel[grid](*arguments, input_grad, len(inputs), *ctx.flags, **sizes)
        return input_grad, None, None, None, sums[0], sums[1]


def apply_batch_norm(
    module: nn.BatchNorm1d, inputs: Tensor, valid_count: Tensor, gelu: bool = False
) -> Tensor:
    """`module`, and then optionally GELU, on the first `valid_count` of the (N, C) `inputs`."""
    return _BatchNorm.apply(
        inputs.contiguous(), valid_count, module, gelu, module.bias, module.weight
    )
