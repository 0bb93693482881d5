"""Exact nearest neighbours within each jet, for LANES query particles at a time."""

from typing import Any

import numpy as np
from numba import prange

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels.lanes import (
    LANES,
    fill_lanes,
    load_lanes,
    select_if_less,
    store_lanes,
)

# On calorimeter towers many distances are equal, and the rounding of float32 angles would choose
# among them. So in the plane of the two angles, their squared distances tie within this factor.
TIE_FACTOR = 1 + 2.0**-15
# A jet is made of towers if two of its particles agree within this in the first angle only.
TOWER_TOLERANCE = 2.0**-22


@compile_kernel(parallel=True)
def fill_sources(
    sources: np.ndarray, edge_offsets: np.ndarray, points: np.ndarray, offsets: np.ndarray
) -> None:
    """Write each particle's neighbours, nearest first, to its slice of (E,) `sources`."""
    for jet in prange(len(offsets) - 1):
        _fill_jet(sources, edge_offsets, points, offsets[jet], offsets[jet + 1])


@compile_kernel
def _mask_self(distance: Any, index_difference: Any) -> Any:
    """`distance`, or infinity in the lanes where the candidate is the query particle."""
    return select_if_less(index_difference * index_difference, 0.5, np.inf, distance)


@compile_kernel
def _compare_and_swap(distance: Any, stored: Any, carry: Any) -> tuple[Any, Any]:
    """A step of insertion sort: the (distance, index) to store in a slot, and the next carry.

    A candidate at `distance` sorts after equal distances, so the harder particle wins a tie.
    """
    bound = stored[0]
    stored_distance = select_if_less(distance, bound, carry[0], bound)
    stored_index = select_if_less(distance, bound, carry[1], stored[1])
    carry_distance = select_if_less(distance, bound, bound, carry[0])
    carry_index = select_if_less(distance, bound, stored[1], carry[1])
    return (stored_distance, stored_index), (carry_distance, carry_index)


@compile_kernel
def _has_towers(points: np.ndarray) -> bool:
    tolerance, count = np.float32(TOWER_TOLERANCE), 0
    first, second = points[:, 0].copy(), points[:, 1].copy()  # contiguous, so that it vectorises
    for i in range(len(points)):
        for j in range(i):
            is_same = abs(first[i] - first[j]) < tolerance
            count += is_same & (abs(second[i] - second[j]) > tolerance)
    return count > 0


@compile_kernel
def _fill_jet(
    sources: np.ndarray, edge_offsets: np.ndarray, points: np.ndarray, start: int, stop: int
) -> None:
    degree, dimensions = edge_offsets[start + 1] - edge_offsets[start], points.shape[1]
    scratch = np.zeros((dimensions + 2 * degree + 1, LANES), np.float32)
    # Rows of `scratch`: query coordinates, sorted neighbour distances and indices, query indices.
    distance_row, index_row, query_row = dimensions, dimensions + degree, dimensions + 2 * degree
    has_towers = dimensions == 2 and _has_towers(points[start:stop])
    tie_factor = np.float32(TIE_FACTOR if has_towers else 1)
    for first_query in range(start, stop, LANES):
        query_count = min(LANES, stop - first_query)
        for lane in range(query_count):
            scratch[query_row, lane] = first_query + lane - start
            for axis in range(dimensions):
                scratch[axis, lane] = points[first_query + lane, axis]
        for slot in range(degree):
            store_lanes(scratch, distance_row + slot, 0, np.inf)
            # The initial neighbour is the query itself, which remains in a one-particle jet.
            store_lanes(scratch, index_row + slot, 0, load_lanes(scratch, query_row, 0))
        # Unrolled by two: both candidates use each load, and their sums are independent.
        for candidate in range(start, stop, 2):
            next_candidate = min(candidate + 1, stop - 1)
            distance, next_distance = fill_lanes(0), fill_lanes(0)
            for axis in range(dimensions):
                query = load_lanes(scratch, axis, 0)
                delta = query - points[candidate, axis]
                next_delta = query - points[next_candidate, axis]
                distance += delta * delta
                next_distance += next_delta * next_delta
            index, next_index = fill_lanes(candidate - start), fill_lanes(candidate + 1 - start)
            query_index = load_lanes(scratch, query_row, 0)
            distance = _mask_self(distance, query_index - index)
            next_distance = _mask_self(next_distance, query_index - next_index)
            if next_candidate == candidate:
                next_distance = fill_lanes(np.inf)
            carry, next_carry = (distance, index), (next_distance, next_index)
            distance, next_distance = distance * tie_factor, next_distance * tie_factor
            for slot in range(degree):
                stored_distance = load_lanes(scratch, distance_row + slot, 0)
                stored = stored_distance, load_lanes(scratch, index_row + slot, 0)
                stored, carry = _compare_and_swap(distance, stored, carry)
                stored, next_carry = _compare_and_swap(next_distance, stored, next_carry)
                store_lanes(scratch, distance_row + slot, 0, stored[0])
                store_lanes(scratch, index_row + slot, 0, stored[1])
        for lane in range(query_count):
            edge = edge_offsets[first_query + lane]
            for slot in range(degree):
                sources[edge + slot] = start + np.int32(scratch[index_row + slot, lane])
