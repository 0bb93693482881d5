"""A transformer's linear layer, fused with the operations that precede it, on tiles in cache.

The backward pass recomputes those operations, so only the layer's inputs are stored.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels.activations import (
    backpropagate_standardisation,
    evaluate_gelu,
    get_dropout_scale,
    standardise_rows,
)
from jetgauge.taggers.kernels.lanes import (
    LANES,
    allocate_aligned,
    fill_lanes,
    load_lanes,
    prefetch_lanes,
    store_lanes,
)
from jetgauge.taggers.kernels.products import multiply_matrices, pack_matrix, store_pair

TILE_ROWS = 64
CHUNK_ROWS, MAX_CHUNKS = 1024, 16  # Each chunk has partial sums, whatever the thread count.
FLOAT32 = np.dtype(np.float32)


class Prologue(NamedTuple):
    """The operations between a layer's affine input map and its product, in their order."""

    gelu: bool = False
    dropout: float = 0.0
    seed: int = 0
    eps: float = 0.0  # of a standardisation of each row; 0 for none


def count_chunks(row_count: int) -> int:
    return min(MAX_CHUNKS, -(-row_count // CHUNK_ROWS))


def view_as_array(tensor: Tensor) -> np.ndarray:
    """bfloat16 becomes int16, as `load_lanes` expects it."""
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@compile_kernel
def get_tile_starts(chunk: int, chunk_count: int, row_count: int) -> range:
    tile_count = (row_count + TILE_ROWS - 1) // TILE_ROWS
    start, stop = chunk * tile_count // chunk_count, (chunk + 1) * tile_count // chunk_count
    return range(start * TILE_ROWS, stop * TILE_ROWS, TILE_ROWS)


@compile_kernel
def create_tile(row_count: int, column_count: int, dtype: Any) -> np.ndarray:
    tile = allocate_aligned(row_count, column_count, dtype)
    tile.reshape(-1)[:] = 0
    return tile


def _pack_weight(matrix: Tensor, dtype: torch.dtype) -> np.ndarray:
    """A (K, N) `matrix` as a right operand: (N / LANES, words, LANES) contiguous panels."""
    panels = matrix.detach().unflatten(1, (-1, LANES)).transpose(0, 1).reshape(-1, LANES)
    word_type = np.dtype(np.int32) if dtype == torch.bfloat16 else FLOAT32
    words = allocate_aligned(len(panels) * dtype.itemsize // 4, LANES, word_type)
    pack_matrix(words, view_as_array(panels))
    return words.reshape(matrix.shape[1] // LANES, -1, LANES)


@compile_kernel
def _multiply_panels(out: np.ndarray, left: np.ndarray, panels: np.ndarray) -> None:
    for index in range(len(panels)):
        multiply_matrices(out[:, index * LANES : (index + 1) * LANES], left, panels[index], False)


@compile_kernel
def _apply_prologue(
    tile: np.ndarray,
    derivative: np.ndarray,
    inverse_std: np.ndarray,
    inputs: np.ndarray,
    start: int,
    affine: np.ndarray,
    prologue: Prologue,
) -> None:
    """Fill `tile` from row `start` of `inputs`, and `derivative` too if that has rows."""
    row_count, width = min(TILE_ROWS, len(inputs) - start), inputs.shape[1]
    for row in range(row_count):
        for column in range(0, width, LANES):
            prefetch_lanes(inputs, start + row + TILE_ROWS, column)
            values = load_lanes(inputs, start + row, column) * load_lanes(affine, 0, column)
            values, slope = values + load_lanes(affine, 1, column), fill_lanes(1)
            if prologue.gelu:
                values, slope = evaluate_gelu(values)
            if prologue.dropout:
                index = (start + row) * width + column
                scale = get_dropout_scale(prologue.dropout, prologue.seed, index)
                values, slope = values * scale, slope * scale
            store_lanes(tile, row, column, values)
            if len(derivative):
                store_lanes(derivative, row, column, slope)
    if prologue.eps:
        standardise_rows(tile, row_count, prologue.eps, inverse_std)


@compile_kernel
def _apply_chunk(arrays: Any, prologue: Prologue, chunk: int) -> None:
    inputs, affine, weight, bias, outputs, moments = arrays
    tile = create_tile(TILE_ROWS, inputs.shape[1], FLOAT32)
    operand = create_tile(TILE_ROWS, inputs.shape[1], outputs.dtype)
    products, sums = create_tile(TILE_ROWS, outputs.shape[1], FLOAT32), moments[chunk]
    inverse_std = np.empty(TILE_ROWS, FLOAT32)
    for start in get_tile_starts(chunk, len(moments), len(inputs)):
        row_count = min(TILE_ROWS, len(inputs) - start)
        _apply_prologue(tile, tile[:0], inverse_std, inputs, start, affine, prologue)
        for row in range(row_count):
            for column in range(0, tile.shape[1], LANES):
                store_lanes(operand, row, column, load_lanes(tile, row, column))
        _multiply_panels(products[:row_count], operand.view(weight.dtype), weight)
        for column in range(0, outputs.shape[1], LANES):
            shift, total, squares = load_lanes(bias, 0, column), fill_lanes(0), fill_lanes(0)
            for row in range(row_count):
                prefetch_lanes(outputs, start + row + TILE_ROWS, column)
                values = load_lanes(products, row, column) + shift
                store_lanes(outputs, start + row, column, values)
                total += values
                squares += values * values
            store_lanes(sums, 0, column, total + load_lanes(sums, 0, column))
            store_lanes(sums, 1, column, squares + load_lanes(sums, 1, column))


@compile_kernel
def _load_output_grad(
    operand: np.ndarray,
    paired: np.ndarray,
    bias_grad: np.ndarray,
    sources: Any,
    start: int,
) -> None:
    """A tile of the outputs' total gradient, contracted along its columns and along its rows."""
    upstream, outputs, moment_grad = sources
    row_count = min(TILE_ROWS, len(upstream) - start)
    for column in range(0, upstream.shape[1], LANES):
        total, previous = fill_lanes(0), fill_lanes(0)
        for row in range(TILE_ROWS):
            values = fill_lanes(0)
            if row < row_count:
                prefetch_lanes(upstream, start + row + TILE_ROWS, column)
                values = load_lanes(upstream, start + row, column)
                if len(outputs):
                    prefetch_lanes(outputs, start + row + TILE_ROWS, column)
                    slope = load_lanes(moment_grad, 1, column) * 2
                    values += load_lanes(outputs, start + row, column) * slope
                    values += load_lanes(moment_grad, 0, column)
            store_lanes(operand, row, column, values)
            if row % 2:
                store_pair(paired, row - 1, column, previous, values)
            total, previous = total + values, values
        store_lanes(bias_grad, 0, column, total + load_lanes(bias_grad, 0, column))


@compile_kernel
def _backpropagate_chunk(arrays: Any, prologue: Prologue, chunk: int) -> None:
    inputs, affine, weight, sources, input_grad, affine_grads, weight_grads, bias_grads = arrays
    (output_width, width), upstream = weight_grads.shape[1:], sources[0]
    tile, derivative = (
        create_tile(TILE_ROWS, width, FLOAT32),
        create_tile(TILE_ROWS, width, FLOAT32),
    )
    gradient, sums = create_tile(TILE_ROWS, width, FLOAT32), affine_grads[chunk]
    operand = create_tile(TILE_ROWS, output_width, upstream.dtype)
    # The extra columns keep the rows of a transposed operand in different sets of the cache.
    word_rows = TILE_ROWS * upstream.itemsize // 4
    paired = create_tile(word_rows, output_width + LANES // 2, weight.dtype)
    activations = create_tile(word_rows, width + LANES // 2, weight.dtype)
    weight_grad = create_tile(output_width, width + LANES // 2, FLOAT32)[:, :width]
    inverse_std = np.empty(TILE_ROWS, FLOAT32)
    for start in get_tile_starts(chunk, len(weight_grads), len(inputs)):
        row_count = min(TILE_ROWS, len(inputs) - start)
        _apply_prologue(tile, derivative, inverse_std, inputs, start, affine, prologue)
        _load_output_grad(operand, paired, bias_grads[chunk], sources, start)
        for row in range(0, TILE_ROWS, 2):
            for column in range(0, width, LANES):
                first, second = load_lanes(tile, row, column), load_lanes(tile, row + 1, column)
                store_pair(activations, row, column, first, second)
        multiply_matrices(weight_grad, paired.T, activations, True)
        _multiply_panels(gradient[:row_count], operand.view(weight.dtype), weight)
        if prologue.eps:
            backpropagate_standardisation(gradient, tile, row_count, inverse_std)
        for column in range(0, width, LANES):
            scale, total, weighted = load_lanes(affine, 0, column), fill_lanes(0), fill_lanes(0)
            for row in range(row_count):
                prefetch_lanes(input_grad, start + row + TILE_ROWS, column)
                values = load_lanes(gradient, row, column) * load_lanes(derivative, row, column)
                store_lanes(input_grad, start + row, column, values * scale)
                total += values
                weighted += values * load_lanes(inputs, start + row, column)
            store_lanes(sums, 0, column, weighted + load_lanes(sums, 0, column))
            store_lanes(sums, 1, column, total + load_lanes(sums, 1, column))
    for row in range(output_width):
        for column in range(0, width, LANES):
            store_lanes(weight_grads[chunk], row, column, load_lanes(weight_grad, row, column))


@compile_kernel(parallel=True)
def _apply_chunks(
    inputs: Any, affine: Any, weight: Any, bias: Any, outputs: Any, moments: Any, prologue: Any
) -> None:
    for chunk in prange(len(moments)):
        arrays = (inputs, affine, weight, bias, outputs, moments)
        _apply_chunk(arrays, prologue, np.int64(chunk))


@compile_kernel(parallel=True)
def _backpropagate_chunks(
    inputs: Any,
    affine: Any,
    weight: Any,
    sources: Any,
    input_grad: Any,
    affine_grads: Any,
    weight_grads: Any,
    bias_grads: Any,
    prologue: Any,
) -> None:
    for chunk in prange(len(weight_grads)):
        arrays = (
            inputs,
            affine,
            weight,
            sources,
            input_grad,
            affine_grads,
            weight_grads,
            bias_grads,
        )
        _backpropagate_chunk(arrays, prologue, np.int64(chunk))


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        affine: Tensor,
        weight: Tensor,
        bias: Tensor,
        prologue: Prologue,
        uses_moments: bool,
    ) -> tuple[Tensor, Tensor]:
        outputs = inputs.new_empty(len(inputs), len(weight))
        moments = weight.new_zeros(count_chunks(len(inputs)), 2, len(weight))
        arrays = [view_as_array(x) for x in (inputs, affine, bias[None], outputs, moments)]
        _apply_chunks(*arrays[:2], _pack_weight(weight.T, inputs.dtype), *arrays[2:], prologue)
        ctx.save_for_backward(
            inputs, affine, weight, outputs if uses_moments else outputs.new_empty(0, 0)
        )
        ctx.prologue = prologue
        return outputs, moments.sum(dim=0, dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, moment_grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        inputs, affine, weight, outputs = ctx.saved_tensors
        chunk_count, input_grad = count_chunks(len(inputs)), inputs.new_empty(inputs.shape)
        sums = [
            affine.new_zeros(chunk_count, *affine.shape),
            weight.new_empty(chunk_count, *weight.shape),
            weight.new_zeros(chunk_count, 1, len(weight)),
        ]
        _backpropagate_chunks(
            *(view_as_array(inputs), view_as_array(affine), _pack_weight(weight, upstream.dtype)),
            tuple(map(view_as_array, (upstream, outputs, moment_grad.float()))),
            *map(view_as_array, (input_grad, *sums)),
            ctx.prologue,
        )
        affine_grad, weight_grad, bias_grad = (tensor.sum(dim=0) for tensor in sums)
        return input_grad, affine_grad, weight_grad, bias_grad[0], None, None


def pad_columns(tensor: Tensor, width: int | None = None) -> Tensor:
    """Append zero columns up to `width`, or else up to a multiple of LANES."""
    count = -tensor.shape[-1] % LANES if width is None else width - tensor.shape[-1]
    return nn.functional.pad(tensor, (0, count)) if count else tensor


def apply_dense(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor,
    prologue: Prologue,
    affine: Tensor | None = None,
    uses_moments: bool = False,
) -> tuple[Tensor, Tensor]:
    """linear(prologue(inputs * affine[0] + affine[1])), and its (2, C) moments.

    The moments are the sums over the rows of the outputs and of their squares. They are
    differentiable only with `uses_moments`. Zero columns pad the outputs to a multiple of LANES.
    A standardisation needs inputs of such a width.
    """
    output_width, width = (size - size % -LANES for size in weight.shape)
    if affine is None:
        affine = torch.tensor([[1.0], [0.0]]).repeat(1, width)
    if weight.shape != (output_width, width):
        weight = nn.functional.pad(
            pad_columns(weight, width), (0, 0, 0, output_width - len(weight))
        )
    inputs, affine = pad_columns(inputs, width), pad_columns(affine, width)
    bias = pad_columns(bias, output_width)
    return _Dense.apply(inputs, affine, weight, bias, prologue, uses_moments)


def compute_norm_affine(norm: Any, moments: Tensor, row_count: int) -> Tensor:
    """The (2, C) scale and shift of a `BatchNorm1d`, from the sums of x and x^2 over the rows."""
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        mean, square = moments[:, : norm.num_features] / row_count
        variance = (square - mean * mean).clamp(min=0)
        unbiased = variance * row_count / max(1, row_count - 1)
        norm.running_mean.lerp_(mean.detach().float(), norm.momentum)
        norm.running_var.lerp_(unbiased.detach().float(), norm.momentum)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return torch.stack([scale, norm.bias - mean * scale]).float()
