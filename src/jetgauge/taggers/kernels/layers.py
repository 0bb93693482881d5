"""A tiled linear layer, fused with the preceding normalisation and ReLU and the following sums.

Only the layer outputs `z` leave the cache. `z`, `upstream` and `affine` are defined in `rows`.
"""

from typing import Any

import numpy as np
from numba import prange

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels.lanes import (
    LANES,
    allocate_aligned,
    fill_lanes,
    load_lanes,
    prefetch_lanes,
    select_if_less,
    store_lanes,
)
from jetgauge.taggers.kernels.products import multiply_matrices, store_pair
from jetgauge.taggers.kernels.rows import Rows, apply_relu, backpropagate_norm, load_affine

TILE_ROWS = 64
MAX_CHUNKS = 16  # Each chunk of rows has partial sums, so results do not depend on thread count.


def count_chunks(row_count: int) -> int:
    return min(MAX_CHUNKS, -(-row_count // (4 * TILE_ROWS)))


@compile_kernel
def _get_tile_starts(chunk: int, chunk_count: int, row_count: int) -> range:
    """The first row of each tile in `chunk`."""
    tile_count = (row_count + TILE_ROWS - 1) // TILE_ROWS
    start, stop = chunk * tile_count // chunk_count, (chunk + 1) * tile_count // chunk_count
    return range(start * TILE_ROWS, stop * TILE_ROWS, TILE_ROWS)


@compile_kernel(parallel=True)
def apply_layer(
    out: np.ndarray, sums: np.ndarray, z: Rows, affine: np.ndarray, weight: np.ndarray
) -> None:
    """out = relu(normalised z) @ packed `weight`. Adds out's moments to (2 * chunks, C) `sums`."""
    for chunk in prange(len(sums) // 2):
        _apply_chunk(out, sums, z, affine, weight, np.int64(chunk))


@compile_kernel
def _apply_chunk(
    out: np.ndarray, sums: np.ndarray, z: Rows, affine: np.ndarray, weight: np.ndarray, chunk: Any
) -> None:
    inputs = allocate_aligned(TILE_ROWS, affine.shape[1], out.dtype)
    products = allocate_aligned(TILE_ROWS, out.shape[1], sums.dtype)
    inputs[:] = 0  # Uninitialised rows of a partial tile could be subnormal, and slow to multiply.
    input_words = inputs.view(weight.dtype)
    for start in _get_tile_starts(chunk, len(sums) // 2, len(out)):
        row_count = min(TILE_ROWS, len(out) - start)
        for column in range(0, inputs.shape[1], LANES):
            scale, shift, threshold, _, _ = load_affine(affine, column)
            for row in range(row_count):
                prefetch_lanes(z, start + TILE_ROWS + row, column)
                normalised = load_lanes(z, start + row, column) * scale + shift
                store_lanes(inputs, row, column, apply_relu(normalised, threshold))
        multiply_matrices(products, input_words, weight, False)
        for column in range(0, out.shape[1], LANES):
            total, square_total = fill_lanes(0), fill_lanes(0)
            for row in range(row_count):
                values = load_lanes(products, row, column)
                prefetch_lanes(out, start + TILE_ROWS + row, column)
                store_lanes(out, start + row, column, values)
                total += values
                square_total += values * values
            even, odd = 2 * chunk, 2 * chunk + 1
            store_lanes(sums, even, column, total + load_lanes(sums, even, column))
            store_lanes(sums, odd, column, square_total + load_lanes(sums, odd, column))


@compile_kernel(parallel=True)
def backpropagate_layer(
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
    z: np.ndarray,
    upstream: Rows,
    affine: np.ndarray,
    weight: np.ndarray,
    previous_z: Rows,
    previous_affine: np.ndarray,
) -> None:
    """From `upstream` of this layer to `upstream` of the previous layer.

    `results` receives that gradient, which may alias `z`; the previous layer's sums as in
    `sum_gradient_moments`, which are accumulated; and the (chunks, outputs, inputs) gradients of
    `weight`.
    """
    grad_input, sums, grad_weight = results
    for chunk in prange(len(grad_weight)):
        _backpropagate_chunk(
            grad_input,
            sums,
            grad_weight,
            z,
            upstream,
            affine,
            weight,
            previous_z,
            previous_affine,
            np.int64(chunk),
        )


@compile_kernel
def _backpropagate_chunk(
    grad_input: np.ndarray,
    sums: np.ndarray,
    grad_weight: np.ndarray,
    z: np.ndarray,
    upstream: Rows,
    affine: np.ndarray,
    weight: np.ndarray,
    previous_z: Rows,
    previous_affine: np.ndarray,
    chunk: Any,
) -> None:
    output_width, input_width = grad_weight.shape[1:]
    packed_rows = TILE_ROWS * z.itemsize // 4
    # dL/dz in two layouts: contracted along columns for grad_input, along rows for grad_weight.
    grad_z = allocate_aligned(TILE_ROWS, output_width, z.dtype)
    packed_grad_z = allocate_aligned(packed_rows, output_width, weight.dtype)
    activations = allocate_aligned(packed_rows, input_width, weight.dtype)
    products = allocate_aligned(TILE_ROWS, input_width, sums.dtype)
    grad_z_words, zero = grad_z.view(weight.dtype), fill_lanes(0)
    tile_starts = _get_tile_starts(chunk, len(grad_weight), len(z))
    for start in tile_starts:
        row_count = min(TILE_ROWS, len(z) - start)
        if row_count < TILE_ROWS:
            grad_z[:], packed_grad_z[:], activations[:] = 0, 0, 0
        for column in range(0, output_width, LANES):
            coefficients = load_affine(affine, column)
            for row in range(0, row_count, 2):
                i = start + row
                for prefetch_row in (i + TILE_ROWS, i + TILE_ROWS + 1):
                    prefetch_lanes(z, prefetch_row, column)
                    prefetch_lanes(upstream, prefetch_row, column)
                values, gradient = load_lanes(z, i, column), load_lanes(upstream, i, column)
                first, second = backpropagate_norm(values, gradient, coefficients), zero
                if row + 1 < row_count:
                    values = load_lanes(z, i + 1, column)
                    gradient = load_lanes(upstream, i + 1, column)
                    second = backpropagate_norm(values, gradient, coefficients)
                store_lanes(grad_z, row, column, first)
                store_lanes(grad_z, row + 1, column, second)
                store_pair(packed_grad_z, row, column, first, second)
        multiply_matrices(products, grad_z_words, weight, False)
        for column in range(0, input_width, LANES):
            scale, shift, threshold, _, _ = load_affine(previous_affine, column)
            total, weighted_total, even_activation = zero, zero, zero
            for row in range(row_count):
                prefetch_lanes(previous_z, start + TILE_ROWS + row, column)
                values = load_lanes(previous_z, start + row, column)
                normalised = values * scale + shift
                gradient = load_lanes(products, row, column)
                gradient = select_if_less(threshold, normalised, gradient, 0)
                store_lanes(grad_input, start + row, column, gradient)
                total += gradient
                weighted_total += gradient * values
                if row % 2:
                    odd_activation = apply_relu(normalised, threshold)
                    store_pair(activations, row - 1, column, even_activation, odd_activation)
                else:
                    even_activation = apply_relu(normalised, threshold)
            if row_count % 2:
                store_pair(activations, row_count - 1, column, even_activation, zero)
            even, odd = 2 * chunk, 2 * chunk + 1
            store_lanes(sums, even, column, total + load_lanes(sums, even, column))
            store_lanes(sums, odd, column, weighted_total + load_lanes(sums, odd, column))
        accumulate = start > tile_starts.start
        multiply_matrices(grad_weight[chunk], packed_grad_z.T, activations, accumulate)
