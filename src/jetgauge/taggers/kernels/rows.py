"""Batch normalisation, ReLU and edge aggregation, fused into single passes over the rows.

`z` is the input of a normalisation, and `upstream` the gradient at the output of its ReLU. Both
may be anything that `load_lanes` reads. `affine` is the result of `compute_affine`. Its `threshold`
is the normalised value below which the output is zero: 0 with a ReLU, and -inf without one.
Each tile of rows has its own partial sums, so results do not depend on the thread count.
"""

from typing import Any

import numpy as np
from numba import prange

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels.lanes import (
    LANES,
    fill_lanes,
    load_lanes,
    prefetch_lanes,
    select_if_less,
    store_lanes,
)

TILE_ROWS = 256
PREFETCH_ROWS = 64  # the prefetch distance in `aggregate_edges`
type Rows = Any  # an array, or a tuple (table, index, ...); see `load_lanes`


@compile_kernel
def count_tiles(row_count: int) -> int:
    return (row_count + TILE_ROWS - 1) // TILE_ROWS


@compile_kernel
def round_up_to_lanes(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


@compile_kernel
def _get_tile_rows(tile: int, row_count: int) -> range:
    start: Any = np.int64(tile) * TILE_ROWS  # The index of a prange is unsigned.
    return range(start, min(row_count, start + TILE_ROWS))


@compile_kernel
def apply_relu(values: Any, threshold: Any) -> Any:
    return select_if_less(values, threshold, 0, values)  # This operand order propagates NaN.


@compile_kernel(parallel=True)
def sum_moments(sums: np.ndarray, z: Rows, row_count: int) -> None:
    """Fill (2 * tiles, C) `sums` with each tile's sums of z and of z squared."""
    for tile in prange(count_tiles(row_count)):
        for column in range(0, sums.shape[1], LANES):
            total, square_total = fill_lanes(0), fill_lanes(0)
            for row in _get_tile_rows(tile, row_count):
                values = load_lanes(z, row, column)
                total += values
                square_total += values * values
            store_lanes(sums, 2 * tile, column, total)
            store_lanes(sums, 2 * tile + 1, column, square_total)


@compile_kernel(parallel=True)
def aggregate_edges(
    out: np.ndarray,
    z: Rows,
    edge_offsets: np.ndarray,
    affine: np.ndarray,
    shortcut: Rows,
    shortcut_affine: np.ndarray,
) -> None:
    """(P, C) out = relu(normalised shortcut + the mean of relu(normalised z) over the edges)."""
    for particle in prange(len(out)):
        start, stop = edge_offsets[particle], edge_offsets[particle + 1]
        for column in range(0, out.shape[1], LANES):
            scale, shift = load_lanes(affine, 0, column), load_lanes(affine, 1, column)
            total = fill_lanes(0)
            for row in range(start, stop):
                prefetch_lanes(z, row + PREFETCH_ROWS, column)
                total += apply_relu(load_lanes(z, row, column) * scale + shift, 0)
            scale = load_lanes(shortcut_affine, 0, column)
            shift = load_lanes(shortcut_affine, 1, column)
            skip = load_lanes(shortcut, particle, column) * scale + shift
            store_lanes(out, particle, column, apply_relu(total * (1 / (stop - start)) + skip, 0))


@compile_kernel(parallel=True)
def backpropagate_aggregation(
    grad_sum: np.ndarray,
    grad_edge: np.ndarray,
    upstream: np.ndarray,
    out: np.ndarray,
    edge_offsets: np.ndarray,
) -> None:
    """Fill in the (P, C) gradients of the sum in `aggregate_edges`, and of each of its edges."""
    for particle in prange(len(out)):
        inverse_degree = 1 / (edge_offsets[particle + 1] - edge_offsets[particle])
        for column in range(0, out.shape[1], LANES):
            output = load_lanes(out, particle, column)
            gradient = select_if_less(0, output, load_lanes(upstream, particle, column), 0)
            store_lanes(grad_sum, particle, column, gradient)
            store_lanes(grad_edge, particle, column, gradient * inverse_degree)


@compile_kernel(parallel=True)
def sum_gradient_moments(
    sums: np.ndarray, z: Rows, upstream: Rows, row_count: int, affine: np.ndarray
) -> None:
    """Fill `sums` with each tile's sums of g and g * z, where g is the ReLU's input gradient."""
    for tile in prange(count_tiles(row_count)):
        for column in range(0, sums.shape[1], LANES):
            scale, shift, threshold, _, _ = load_affine(affine, column)
            total, weighted_total = fill_lanes(0), fill_lanes(0)
            for row in _get_tile_rows(tile, row_count):
                prefetch_lanes(z, row + TILE_ROWS, column)
                values = load_lanes(z, row, column)
                gradient = select_if_less(
                    threshold, values * scale + shift, load_lanes(upstream, row, column), 0
                )
                total += gradient
                weighted_total += gradient * values
            store_lanes(sums, 2 * tile, column, total)
            store_lanes(sums, 2 * tile + 1, column, weighted_total)


@compile_kernel
def load_affine(affine: np.ndarray, column: int) -> tuple[Any, ...]:
    """Lanes of scale, shift, threshold, slope and offset.

    slope * z + offset is the term of dL/dz that comes from the batch statistics.
    """
    return (
        load_lanes(affine, 0, column),
        load_lanes(affine, 1, column),
        load_lanes(affine, 2, column),
        load_lanes(affine, 3, column),
        load_lanes(affine, 4, column),
    )


@compile_kernel
def backpropagate_norm(z: Any, upstream: Any, coefficients: tuple[Any, ...]) -> Any:
    """dL/dz, from lanes of `z` and `upstream`, and the `coefficients` from `load_affine`."""
    scale, shift, threshold, slope, offset = coefficients
    return select_if_less(threshold, z * scale + shift, upstream, 0) * scale + (z * slope + offset)


@compile_kernel(parallel=True)
def backpropagate_shortcut(z: np.ndarray, upstream: np.ndarray, affine: np.ndarray) -> None:
    """Overwrite `z` with dL/dz."""
    for tile in prange(count_tiles(len(upstream))):
        for column in range(0, z.shape[1], LANES):
            coefficients = load_affine(affine, column)
            for row in _get_tile_rows(tile, len(upstream)):
                gradient = load_lanes(upstream, row, column)
                grad_z = backpropagate_norm(load_lanes(z, row, column), gradient, coefficients)
                store_lanes(z, row, column, grad_z)


@compile_kernel(parallel=True)
def scatter_gradients(
    centre: np.ndarray,
    neighbour: np.ndarray,
    upstream: np.ndarray,
    affine: np.ndarray,
    sources: np.ndarray,
    edge_offsets: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Overwrite (P, C) `centre` and `neighbour` with their gradients.

    The first layer's z for an edge is centre[target] + neighbour[source].
    """
    for jet in prange(len(offsets) - 1):  # Edges stay within a jet, so there is no data race.
        start, stop = offsets[jet], offsets[jet + 1]
        _scatter_jet(centre, neighbour, upstream, affine, sources, edge_offsets, start, stop)


@compile_kernel
def _scatter_jet(
    centre: np.ndarray,
    neighbour: np.ndarray,
    upstream: np.ndarray,
    affine: np.ndarray,
    sources: np.ndarray,
    edge_offsets: np.ndarray,
    start: int,
    stop: int,
) -> None:
    # Accumulate in float32, because a bfloat16 sum would lose small terms.
    grad_neighbour = np.zeros((stop - start, neighbour.shape[1]), np.float32)
    for column in range(0, centre.shape[1], LANES):
        coefficients = load_affine(affine, column)
        for particle in range(start, stop):
            centre_values, grad_centre = load_lanes(centre, particle, column), fill_lanes(0)
            for row in range(edge_offsets[particle], edge_offsets[particle + 1]):
                z = centre_values + load_lanes(neighbour, sources[row], column)
                source = sources[row] - start
                prefetch_lanes(upstream, row + TILE_ROWS, column)
                grad_z = backpropagate_norm(z, load_lanes(upstream, row, column), coefficients)
                grad_centre += grad_z
                total = load_lanes(grad_neighbour, source, column) + grad_z
                store_lanes(grad_neighbour, source, column, total)
            store_lanes(centre, particle, column, grad_centre)
        for particle in range(start, stop):
            total = load_lanes(grad_neighbour, particle - start, column)
            store_lanes(neighbour, particle, column, total)


@compile_kernel
def _reduce_tiles(sums: np.ndarray) -> np.ndarray:
    """(2 * tiles, C) partial sums to (2, C) totals, in float64."""
    totals = np.zeros((2, sums.shape[1]))
    for row in range(len(sums)):
        for channel in range(sums.shape[1]):
            totals[row % 2, channel] += sums[row, channel]
    return totals


def create_identity_affine(width: int) -> np.ndarray:
    """The `affine` of a layer with no normalisation and no ReLU."""
    affine = np.zeros((7, width), np.float32)
    affine[0], affine[2] = 1, -np.inf
    return affine


@compile_kernel
def compute_affine(
    sums: np.ndarray,
    row_count: int,
    momentum: float,
    epsilon: float,
    threshold: float,
    weight: np.ndarray,
    bias: np.ndarray,
    running_mean: np.ndarray,
    running_variance: np.ndarray,
) -> np.ndarray:
    """(7, C) coefficients: the five rows of `load_affine`, the mean and 1 / std.

    With `sums` from `sum_moments`, it uses the batch statistics and updates the running ones.
    With empty `sums`, it uses the running statistics.
    """
    affine = np.zeros((7, round_up_to_lanes(len(weight))), np.float32)
    moments = _reduce_tiles(sums) / row_count
    for c in range(len(weight)):
        mean, variance = running_mean[c], running_variance[c]
        if len(sums):
            mean, variance = moments[0, c], max(moments[1, c] - moments[0, c] ** 2, 0.0)
            unbiased = variance * row_count / max(1, row_count - 1)
            running_mean[c] = (1 - momentum) * running_mean[c] + momentum * mean
            running_variance[c] = (1 - momentum) * running_variance[c] + momentum * unbiased
        inverse_std = 1 / np.sqrt(variance + epsilon)
        affine[0, c] = weight[c] * inverse_std
        affine[1, c] = bias[c] - mean * weight[c] * inverse_std
        affine[2, c], affine[5, c], affine[6, c] = threshold, mean, inverse_std
    return affine


@compile_kernel
def compute_norm_gradients(
    sums: np.ndarray, row_weight: float, affine: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the norm's weight and bias. Also writes slope and offset to `affine`.

    `row_weight` is 1 / row_count with batch statistics, and 0 with running statistics.
    """
    totals, gradients = _reduce_tiles(sums), np.empty_like(affine[:2])
    for c in range(affine.shape[1]):
        scale, mean, inverse_std = affine[0, c], affine[5, c], affine[6, c]
        grad_bias, grad_weight = totals[0, c], (totals[1, c] - mean * totals[0, c]) * inverse_std
        slope = -scale * row_weight * grad_weight * inverse_std
        affine[3, c], affine[4, c] = slope, -scale * row_weight * grad_bias - slope * mean
        gradients[0, c], gradients[1, c] = grad_weight, grad_bias
    return gradients[0], gradients[1]
