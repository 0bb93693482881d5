"""GELU, dropout and layer normalisation on `Lanes`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from jetgauge.jets.compilation import compile_kernel
from jetgauge.taggers.kernels import lanes
from jetgauge.taggers.kernels.lanes import (
    FLOAT_VECTOR,
    INT32,
    INT32_VECTOR,
    LANES,
    Lanes,
    compute_exp,
    fill_lanes,
    load_lanes,
    select_if_less,
    store_lanes,
)


@lanes.intrinsic
def sum_lanes(_: Any, values: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, width = arguments[0], LANES
        while width := width // 2:
            masks = (ir.VectorType(INT32, width)([*range(x, x + width)]) for x in (0, width))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, x) for x in masks))
        return builder.extract_element(vector, INT32(0))

    return types.float32(values), emit_code


@compile_kernel
def add_to_lanes(rows: np.ndarray, row: int, column: int, values: Any) -> None:
    store_lanes(rows, row, column, load_lanes(rows, row, column) + values)


@lanes.intrinsic
def _hash_to_uniform(_: Any, seed: Any, index: Any) -> Any:
    """Uniform integers below 2^24 for `index`, `index` + 1, ..., by MurmurHash3's finaliser."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def broadcast(value: int) -> Any:
            return INT32_VECTOR([value] * LANES)

        offset, first = (lanes.emit_broadcast(builder, builder.trunc(x, INT32)) for x in arguments)
        indices = builder.add(first, INT32_VECTOR([*range(LANES)]))
        bits = builder.add(builder.mul(indices, broadcast(0x61C88647)), offset)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = builder.xor(bits, builder.lshr(bits, broadcast(shift)))
            bits = builder.mul(bits, broadcast(factor - 2**32))
        return builder.sitofp(builder.lshr(bits, broadcast(8)), FLOAT_VECTOR)

    return Lanes()(types.int64, types.int64), emit_code


@compile_kernel
def get_dropout_scale(rate: float, seed: int, index: int) -> Any:
    """0 or 1 / (1 - rate) for the LANES elements from `index` on."""
    return select_if_less(_hash_to_uniform(seed, index), rate * 2**24, 0, 1 / (1 - rate + 1e-30))


@compile_kernel
def evaluate_gelu(values: Any) -> tuple[Any, Any]:
    """GELU and its derivative, by formula 26.2.17 of Abramowitz and Stegun (error below 7.5e-8)."""
    density = compute_exp(values * values * -0.5) * 0.3989422804014327
    t = 1 / (select_if_less(values, 0, 0 - values, values) * 0.2316419 + 1)
    series = ((t * 1.330274429 - 1.821255978) * t + 1.781477937) * t - 0.356563782
    tail = density * t * (t * series + 0.319381530)
    cdf = select_if_less(values, 0, tail, 1 - tail)
    return values * cdf, values * density + cdf


@compile_kernel
def standardise_rows(tile: np.ndarray, row_count: int, eps: float, inverse_std: np.ndarray) -> None:
    """Give each row of the float32 `tile` mean 0 and variance 1, and store its `inverse_std`."""
    width = tile.shape[1]
    for row in range(row_count):
        total = fill_lanes(0)
        for column in range(0, width, LANES):
            total += load_lanes(tile, row, column)
        inverse_std[row] = sum_lanes(total) / width  # the mean, until the next loop
    for row in range(row_count):
        mean, total = inverse_std[row], fill_lanes(0)
        for column in range(0, width, LANES):
            centred = load_lanes(tile, row, column) - mean
            total += centred * centred
            store_lanes(tile, row, column, centred)
        inverse_std[row] = 1 / np.sqrt(sum_lanes(total) / width + eps)
    for row in range(row_count):
        for column in range(0, width, LANES):
            store_lanes(tile, row, column, load_lanes(tile, row, column) * inverse_std[row])


@compile_kernel
def backpropagate_standardisation(
    gradient: np.ndarray, tile: np.ndarray, row_count: int, inverse_std: np.ndarray
) -> None:
    """Overwrite the `gradient` of the result of `standardise_rows` with that of its input."""
    width = tile.shape[1]
    for row in range(row_count):
        total, weighted = fill_lanes(0), fill_lanes(0)
        for column in range(0, width, LANES):
            values = load_lanes(gradient, row, column)
            total += values
            weighted += values * load_lanes(tile, row, column)
        offset, slope = sum_lanes(total) / width, sum_lanes(weighted) / width
        for column in range(0, width, LANES):
            projection = load_lanes(tile, row, column) * slope + offset
            values = (load_lanes(gradient, row, column) - projection) * inverse_std[row]
            store_lanes(gradient, row, column, values)
