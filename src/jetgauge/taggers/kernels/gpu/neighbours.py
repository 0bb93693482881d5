"""Each particle's nearest neighbours within its jet. The reference is `graph.Graph`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from jetgauge.taggers.kernels.gpu.tiles import count_tiles, get_tile_width, load_tile, multiply
from jetgauge.taggers.kernels.neighbours import TIE_FACTOR, TOWER_TOLERANCE

QUERY_ROWS, WARP_COUNT = 16, 4
TOWER_TIE_FACTOR, TOLERANCE = tl.constexpr(TIE_FACTOR), tl.constexpr(TOWER_TOLERANCE)


@triton.jit
def _find_tie_factor(
    points: tl.tensor, size: tl.tensor, STRIDE: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr
) -> tl.tensor:
    """TIE_FACTOR for a jet of towers, and otherwise 1."""
    key, pairs = tl.arange(0, KEYS)[None, :], tl.zeros((ROWS, KEYS), tl.int32)
    first = tl.load(points + key * STRIDE, key < size)
    second = tl.load(points + key * STRIDE + 1, key < size)
    for start in range(0, KEYS, ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        is_same = tl.abs(tl.load(points + row * STRIDE, row < size) - first) < TOLERANCE
        differs = tl.abs(tl.load(points + row * STRIDE + 1, row < size) - second) > TOLERANCE
        pairs += (is_same & differs & (row < size) & (key < size)).to(tl.int32)
    return tl.where(tl.sum(pairs) > 0, TOWER_TIE_FACTOR, 1.0)


@triton.jit
def _search_tile(
    points: tl.tensor,
    neighbours: tl.tensor,
    size: tl.tensor,
    first_row: tl.tensor,
    DIMENSIONS: tl.constexpr,
    STRIDE: tl.constexpr,
    K: tl.constexpr,
    EXACT: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    query, key = tl.program_id(1) * QUERIES + tl.arange(0, QUERIES), tl.arange(0, KEYS)
    if EXACT:
        distance = tl.zeros((QUERIES, KEYS), tl.float32)
        for dimension in range(DIMENSIONS):
            queries = tl.load(points + query[:, None] * STRIDE + dimension, query[:, None] < size)
            keys = tl.load(points + key[None, :] * STRIDE + dimension, key[None, :] < size)
            distance += (queries - keys) * (queries - keys)
    else:
        columns = tl.arange(0, DIMENSIONS)
        queries = load_tile(points, query, query < size, columns, STRIDE)
        keys = load_tile(points, key, key < size, columns, STRIDE)
        products = multiply(queries, tl.trans(keys), tl.float32)
        distance = tl.sum(keys * keys, 1)[None, :] - 2 * products
        distance = tl.maximum(distance + tl.sum(queries * queries, 1)[:, None], 0.0)
    # Non-negative floats sort like their bits. With the index in the lowest bits, one minimum
    # gives the neighbour, and the earlier of two equidistant particles is the nearer.
    order = distance.to(tl.int32, bitcast=True) & 0x7FFFFFFF
    if EXACT:
        order = order.to(tl.int64) * KEYS
    order = (order & -KEYS) | key[None, :]
    excluded = tl.full((1, 1), (2**62 if EXACT else 2**31) - KEYS, order.dtype)
    order = tl.where((key[None, :] < size) & (key[None, :] != query[:, None]), order, excluded)
    if DIMENSIONS == 2:
        tie_factor = _find_tie_factor(points, size, STRIDE, QUERIES, KEYS)
    for rank in range(K):
        if DIMENSIONS == 2:
            remaining = tl.where(order == excluded, float("inf"), distance)
            limit = tl.min(remaining, 1) * tie_factor
            is_tied = (remaining <= limit[:, None]) & (order != excluded)
            nearest = tl.min(tl.where(is_tied, key[None, :], KEYS), 1) & (KEYS - 1)
        else:
            nearest = (tl.min(order, 1) & (KEYS - 1)).to(tl.int32)
        tl.store(neighbours + query * K + rank, first_row + nearest, query < size)
        order = tl.where(key[None, :] == nearest[:, None], excluded, order)


@triton.jit
def _neighbours_kernel(
    points: tl.tensor,
    offsets: tl.tensor,
    neighbours: tl.tensor,
    DIMENSIONS: tl.constexpr,
    STRIDE: tl.constexpr,
    K: tl.constexpr,
    EXACT: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    first_row = tl.load(offsets + tl.program_id(0))
    size = tl.load(offsets + tl.program_id(0) + 1) - first_row
    points += first_row.to(tl.int64) * STRIDE
    neighbours += first_row.to(tl.int64) * K
    if tl.program_id(1) * QUERIES < size:
        if KEYS > 64 and size <= 64:
            _search_tile(
                points, neighbours, size, first_row, DIMENSIONS, STRIDE, K, EXACT, QUERIES, 64
            )
        else:
            _search_tile(
                points, neighbours, size, first_row, DIMENSIONS, STRIDE, K, EXACT, QUERIES, KEYS
            )


def find_neighbours(
    points: Tensor, offsets: Tensor, neighbour_count: int, max_particles: int, exact: bool = True
) -> Tensor:
    """(P, neighbour_count) int32 rows of the nearest of the (P, D) `points`, nearest first.

    In a jet of n particles the first clamp(n - 1, 1, neighbour_count) columns are valid. A
    particle that is alone is its own neighbour. Without `exact`, D must be a tile width, and
    distances come from a matrix product, whose error is far below that of bfloat16 inputs.
    """
    neighbours = points.new_empty(len(points), neighbour_count, dtype=torch.int32)
    _neighbours_kernel[len(offsets) - 1, count_tiles(max_particles, QUERY_ROWS)](
        points,
        offsets,
        neighbours,
        DIMENSIONS=points.shape[1],
        STRIDE=points.stride(0),
        K=neighbour_count,
        EXACT=exact,
        QUERIES=QUERY_ROWS,
        KEYS=get_tile_width(max_particles),
        num_warps=WARP_COUNT,
    )
    return neighbours


@triton.jit
def load_degrees(
    jet_size: tl.tensor, particles: tl.tensor, capacity: tl.tensor, K: tl.constexpr
) -> tl.tensor:
    """The number of valid neighbours of each of the `particles`, which is 0 for padding."""
    size = tl.load(jet_size + particles, particles < capacity, 0)
    return tl.minimum(tl.maximum(size - 1, tl.minimum(size, 1)), K)
