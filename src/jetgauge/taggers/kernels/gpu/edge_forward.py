"""The forward kernels of an EdgeConv block of C channels. `edge_conv` launches them.

Edge e leads to particle e // K from its neighbour number e % K. Axis 0 of each grid splits the
rows, and axis 1 the columns. Only the products before each batch normalisation are stored.
"""

import triton
import triton.language as tl

from jetgauge.taggers.kernels.gpu.batch_norm import (
    Norm,
    add_moments,
    load_affine,
    update_running_statistics,
)
from jetgauge.taggers.kernels.gpu.neighbours import load_degrees
from jetgauge.taggers.kernels.gpu.tiles import load_tile, multiply, store_tile


@triton.jit
def get_columns(COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def load_edge_mask(
    jet_size: tl.tensor, edges: tl.tensor, capacity: tl.tensor, K: tl.constexpr
) -> tl.tensor:
    return edges % K < load_degrees(jet_size, edges // K, capacity, K)


@triton.jit
def load_projections(
    first_weight: tl.tensor,
    shortcut_weight: tl.tensor,
    columns: tl.tensor,
    input_columns: tl.tensor,
    INPUTS: tl.constexpr,
    C: tl.constexpr,
) -> tl.tuple:
    """The weights for a particle as an edge's target, as its source, and in the shortcut."""
    target = load_tile(first_weight, 2 * columns, columns < C, input_columns, INPUTS)
    source = load_tile(first_weight, 2 * columns + 1, columns < C, input_columns, INPUTS)
    shortcut = load_tile(shortcut_weight, columns, columns < C, input_columns, INPUTS)
    return target - source, source, shortcut


@triton.jit(do_not_specialize=["capacity"])
def project_particles(
    inputs: tl.tensor,
    input_norm: Norm,
    first_weight: tl.tensor,
    shortcut_weight: tl.tensor,
    projected: tl.tuple,
    shortcut_norm: Norm,
    INPUTS: tl.constexpr,
    INPUT_COLUMNS: tl.constexpr,
    jet_size: tl.tensor,
    capacity: tl.tensor,
    K: tl.constexpr,
    C: tl.constexpr,
    TRAINING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes the three (P, C) `projected` matrices. `input_norm` may be None."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), get_columns(COLUMNS)
    input_columns = tl.arange(0, INPUT_COLUMNS)
    valid = load_degrees(jet_size, rows, capacity, K) > 0
    values = load_tile(inputs, rows, rows < capacity, input_columns, INPUTS)
    weights = load_projections(first_weight, shortcut_weight, columns, input_columns, INPUTS, C)
    if input_norm is not None:
        scale, shift = load_affine(input_norm, input_columns, INPUTS, TRAINING)
        values = values * scale + shift
    values = tl.where(valid[:, None], values, 0.0)
    for index in tl.static_range(3):
        products = multiply(values, tl.trans(weights[index]), projected[0].dtype.element_ty)
        store_tile(projected[index], rows, rows < capacity, columns, C, products)
    if TRAINING:
        total, squares = tl.sum(products, 0), tl.sum(products * products, 0)
        add_moments(shortcut_norm, columns, C, total, squares, tl.sum(valid.to(tl.int32)))
        if input_norm is not None and tl.program_id(0) + tl.program_id(1) == 0:
            update_running_statistics(input_norm, input_columns, INPUTS)


@triton.jit(do_not_specialize=["capacity"])
def gather_edges(
    projected: tl.tuple,
    neighbours: tl.tensor,
    outputs: tl.tensor,
    norm: Norm,
    jet_size: tl.tensor,
    capacity: tl.tensor,
    K: tl.constexpr,
    C: tl.constexpr,
    TRAINING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The first layer's (P K, C) products: the sum of the target's and the source's projection."""
    columns = get_columns(COLUMNS)
    total, squares = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    edge_counts, start = tl.zeros((ROWS,), tl.int32), tl.program_id(0) * ROWS
    while start < capacity * K:
        edges = start + tl.arange(0, ROWS)
        sources = tl.load(neighbours + edges, edges < capacity * K, 0)
        valid = load_edge_mask(jet_size, edges, capacity, K)
        values = load_tile(projected[0], edges // K, valid, columns, C)
        values += load_tile(projected[1], sources, valid, columns, C)
        store_tile(outputs, edges, edges < capacity * K, columns, C, values)
        total += values
        squares += values * values
        edge_counts += valid.to(tl.int32)
        start += tl.num_programs(0) * ROWS
    if TRAINING:
        add_moments(norm, columns, C, tl.sum(total, 0), tl.sum(squares, 0), tl.sum(edge_counts))


@triton.jit(do_not_specialize=["capacity"])
def apply_layer(
    inputs: tl.tensor,
    input_norm: Norm,
    weight: tl.tensor,
    outputs: tl.tensor,
    norm: Norm,
    jet_size: tl.tensor,
    capacity: tl.tensor,
    K: tl.constexpr,
    C: tl.constexpr,
    TRAINING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """outputs = relu(input_norm(inputs)) @ weight.T, on (P K, C) edges."""
    dtype: tl.constexpr = inputs.dtype.element_ty
    columns, input_columns = get_columns(COLUMNS), tl.arange(0, C)
    scale, shift = load_affine(input_norm, input_columns, C, TRAINING)
    weights = tl.trans(load_tile(weight, columns, columns < C, input_columns, C).to(dtype))
    total, squares = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    edge_counts, start = tl.zeros((ROWS,), tl.int32), tl.program_id(0) * ROWS
    while start < capacity * K:
        edges = start + tl.arange(0, ROWS)
        valid = load_edge_mask(jet_size, edges, capacity, K)
        values = load_tile(inputs, edges, edges < capacity * K, input_columns, C)
        activations = tl.where(valid[:, None], tl.maximum(values * scale + shift, 0.0), 0.0)
        products = multiply(activations, weights, dtype)
        store_tile(outputs, edges, edges < capacity * K, columns, C, products)
        total += products
        squares += products * products
        edge_counts += valid.to(tl.int32)
        start += tl.num_programs(0) * ROWS
    if TRAINING:
        add_moments(norm, columns, C, tl.sum(total, 0), tl.sum(squares, 0), tl.sum(edge_counts))
        if tl.program_id(0) + tl.program_id(1) == 0:
            update_running_statistics(input_norm, input_columns, C)


@triton.jit
def _store_block_output(
    total: tl.tensor,
    degrees: tl.tensor,
    shortcut: tl.tensor,
    shortcut_norm: Norm,
    outputs: tl.tensor,
    rows: tl.tensor,
    capacity: tl.tensor,
    columns: tl.tensor,
    C: tl.constexpr,
    TRAINING: tl.constexpr,
) -> None:
    """`total` is the sum over each particle's edges, and `degrees` their (ROWS, 1) number."""
    scale, shift = load_affine(shortcut_norm, columns, C, TRAINING)
    values = load_tile(shortcut, rows, rows < capacity, columns, C) * scale + shift
    # A NaN must reach the loss, where the training loop reports it.
    values = tl.maximum(total / tl.maximum(degrees, 1) + values, 0.0, tl.PropagateNan.ALL)
    store_tile(outputs, rows, rows < capacity, columns, C, tl.where(degrees > 0, values, 0.0))


@triton.jit(do_not_specialize=["capacity"])
def aggregate_edges(
    inputs: tl.tensor,
    norm: Norm,
    shortcut: tl.tensor,
    shortcut_norm: Norm,
    outputs: tl.tensor,
    jet_size: tl.tensor,
    capacity: tl.tensor,
    K: tl.constexpr,
    C: tl.constexpr,
    TRAINING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """(P, C) outputs = relu(the mean of relu(norm(inputs)) + shortcut_norm(shortcut))."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), get_columns(COLUMNS)
    degrees = load_degrees(jet_size, rows, capacity, K)[:, None]
    scale, shift = load_affine(norm, columns, C, TRAINING)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for rank in tl.static_range(K):
        values = load_tile(inputs, rows * K + rank, rows < capacity, columns, C)
        total += tl.where(rank < degrees, tl.maximum(values * scale + shift, 0.0), 0.0)
    _store_block_output(
        total, degrees, shortcut, shortcut_norm, outputs, rows, capacity, columns, C, TRAINING
    )
    if TRAINING and tl.program_id(0) == 0:
        update_running_statistics(norm, columns, C)
        update_running_statistics(shortcut_norm, columns, C)


@triton.jit(do_not_specialize=["capacity"])
def infer_block(
    projected: tl.tuple,
    neighbours: tl.tensor,
    first_norm: Norm,
    second_weight: tl.tensor,
    second_norm: Norm,
    third_weight: tl.tensor,
    third_norm: Norm,
    shortcut_norm: Norm,
    outputs: tl.tensor,
    jet_size: tl.tensor,
    capacity: tl.tensor,
    K: tl.constexpr,
    C: tl.constexpr,
    TRAINING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The three kernels above for a block of three layers, in inference. No edge is stored."""
    dtype: tl.constexpr = projected[0].dtype.element_ty
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, C)
    degrees = load_degrees(jet_size, rows, capacity, K)
    first_scale, first_shift = load_affine(first_norm, columns, C, False)
    second_scale, second_shift = load_affine(second_norm, columns, C, False)
    third_scale, third_shift = load_affine(third_norm, columns, C, False)
    second = tl.trans(load_tile(second_weight, columns, columns < C, columns, C).to(dtype))
    third = tl.trans(load_tile(third_weight, columns, columns < C, columns, C).to(dtype))
    target = load_tile(projected[0], rows, rows < capacity, columns, C) * first_scale + first_shift
    total = tl.zeros((ROWS, C), tl.float32)
    for rank in range(K):
        sources = tl.load(neighbours + rows * K + rank, rank < degrees, 0)
        values = load_tile(projected[1], sources, rank < degrees, columns, C) * first_scale + target
        values = multiply(tl.maximum(values, 0.0), second, dtype) * second_scale + second_shift
        values = multiply(tl.maximum(values, 0.0), third, dtype) * third_scale + third_shift
        total += tl.where((rank < degrees)[:, None], tl.maximum(values, 0.0), 0.0)
    shortcut = projected[2]
    _store_block_output(
        total, degrees[:, None], shortcut, shortcut_norm, outputs, rows, capacity, columns, C, False
    )
