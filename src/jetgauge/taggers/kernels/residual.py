"""A transformer's residual connection, with the normalisation and the dropout of its branch."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels.activations import (
    add_to_lanes,
    backpropagate_standardisation,
    get_dropout_scale,
    standardise_rows,
)
from jetgauge.taggers.kernels.dense import (
    FLOAT32,
    TILE_ROWS,
    Prologue,
    count_chunks,
    create_tile,
    get_tile_starts,
    view_as_array,
)
from jetgauge.taggers.kernels.lanes import LANES, fill_lanes, load_lanes, store_lanes


@compile_kernel
def _process_chunk(arrays: Any, options: Prologue, chunk: int) -> None:
    """Fill `out` with the result or, if `upstream` has rows, with the gradient of `residual`."""
    branch, residual, factors, out, upstream, branch_grad, factor_grads = arrays
    width, sums, inverse_std = branch.shape[1], factor_grads[chunk], np.empty(TILE_ROWS, FLOAT32)
    tile, gradient = create_tile(TILE_ROWS, width, FLOAT32), create_tile(TILE_ROWS, width, FLOAT32)
    for start in get_tile_starts(chunk, len(factor_grads), len(branch)):
        row_count = min(TILE_ROWS, len(branch) - start)
        for row in range(row_count):
            for column in range(0, width, LANES):
                store_lanes(tile, row, column, load_lanes(branch, start + row, column))
        if options.eps:
            standardise_rows(tile, row_count, options.eps, inverse_std)
        for row in range(row_count):
            for column in range(0, width, LANES):
                kept, index = fill_lanes(1), (start + row) * width + column
                if options.dropout:
                    kept = get_dropout_scale(options.dropout, options.seed, index)
                values, skip = (
                    load_lanes(tile, row, column),
                    load_lanes(residual, start + row, column),
                )
                scale, skip_scale = load_lanes(factors, 0, column), load_lanes(factors, 2, column)
                if len(upstream):
                    total_grad = load_lanes(upstream, start + row, column)
                    result = total_grad * skip_scale
                    store_lanes(gradient, row, column, total_grad * kept * scale)
                    add_to_lanes(sums, 0, column, total_grad * kept * values)
                    add_to_lanes(sums, 1, column, total_grad * kept)
                    add_to_lanes(sums, 2, column, total_grad * skip)
                else:
                    values = values * scale + load_lanes(factors, 1, column)
                    result = values * kept + skip * skip_scale
                store_lanes(out, start + row, column, result)
        if len(upstream):
            if options.eps:
                backpropagate_standardisation(gradient, tile, row_count, inverse_std)
            for row in range(row_count):
                for column in range(0, width, LANES):
                    store_lanes(branch_grad, start + row, column, load_lanes(gradient, row, column))


@compile_kernel(parallel=True)
def _process_chunks(
    branch: Any,
    residual: Any,
    factors: Any,
    out: Any,
    upstream: Any,
    branch_grad: Any,
    factor_grads: Any,
    options: Any,
) -> None:
    for chunk in prange(len(factor_grads)):
        arrays = (branch, residual, factors, out, upstream, branch_grad, factor_grads)
        _process_chunk(arrays, options, np.int64(chunk))


def _run_kernel(tensors: Any, upstream: Tensor, options: Prologue) -> tuple[Tensor, ...]:
    branch, residual, factors = tensors
    out, branch_grad = residual.new_empty(residual.shape), branch.new_empty(upstream.shape)
    factor_grads = factors.new_zeros(count_chunks(len(branch)), *factors.shape)
    _process_chunks(
        *map(view_as_array, (*tensors, out, upstream, branch_grad, factor_grads)), options
    )
    return branch_grad, out, factor_grads


class _Residual(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, options: Prologue, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        ctx.options = options
        return _run_kernel(tensors, torch.empty(0, 0), options)[1]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        *gradients, factor_grads = _run_kernel(ctx.saved_tensors, upstream, ctx.options)
        return None, *gradients, factor_grads.sum(dim=0)


def add_branch(branch: Tensor, residual: Tensor, factors: Tensor, options: Prologue) -> Tensor:
    """dropout(standardise(branch) * factors[0] + factors[1]) + residual * factors[2].

    `residual` and the result are (N, C) in float32. `options.gelu` is ignored.
    """
    return _Residual.apply(options, branch, residual, factors)
