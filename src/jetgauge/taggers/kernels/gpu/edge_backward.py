"""The backward kernels of an EdgeConv block, in the order of their launches. See `edge_forward`.

Each `sums` is the (2, C) gradient of a batch normalisation's bias and weight. Activations are
recomputed from the stored products.
"""

import triton
import triton.language as tl

from jetgauge.taggers.kernels.gpu.batch_norm import (
    Norm,
    add_gradient_sums,
    load_affine,
    load_gradient_affine,
)
from jetgauge.taggers.kernels.gpu.edge_forward import get_columns, load_edge_mask, load_projections
from jetgauge.taggers.kernels.gpu.neighbours import load_degrees
from jetgauge.taggers.kernels.gpu.tiles import add_tile, load_tile, multiply, store_tile


@triton.jit(do_not_specialize=["capacity"])
def backpropagate_aggregation(
    outputs: tl.tensor,
    output_grad: tl.tensor,
    inputs: tl.tensor,
    norm: Norm,
    sums: tl.tensor,
    shortcut: tl.tensor,
    shortcut_norm: Norm,
    shortcut_sums: tl.tensor,
    edge_grad: tl.tensor,
    jet_size: tl.tensor,
    capacity: tl.tensor,
    K: tl.constexpr,
    C: tl.constexpr,
    TRAINING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes the (P, C) `edge_grad`, which all edges of a particle share."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), get_columns(COLUMNS)
    degrees = load_degrees(jet_size, rows, capacity, K)[:, None]
    scale, shift = load_affine(norm, columns, C, TRAINING)
    active = load_tile(outputs, rows, rows < capacity, columns, C) > 0
    gradient = tl.where(active, load_tile(output_grad, rows, rows < capacity, columns, C), 0.0)
    bypass = load_tile(shortcut, rows, rows < capacity, columns, C)
    counts, total = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for rank in tl.static_range(K):
        values = load_tile(inputs, rows * K + rank, rows < capacity, columns, C)
        active = (rank < degrees) & (values * scale + shift > 0)
        counts += tl.where(active, 1.0, 0.0)
        total += tl.where(active, values, 0.0)
    shared = gradient / tl.maximum(degrees, 1)
    store_tile(edge_grad, rows, rows < capacity, columns, C, shared)
    first, second = tl.sum(shared * counts, 0), tl.sum(shared * total, 0)
    add_gradient_sums(norm, sums, columns, C, TRAINING, first, second)
    first, second = tl.sum(gradient, 0), tl.sum(gradient * bypass, 0)
    add_gradient_sums(shortcut_norm, shortcut_sums, columns, C, TRAINING, first, second)


@triton.jit(do_not_specialize=["capacity"])
def backpropagate_layer(
    outputs: tl.tensor,
    norm: Norm,
    sums: tl.tensor,
    output_grad: tl.tensor,
    inputs: tl.tensor,
    input_norm: Norm,
    input_sums: tl.tensor,
    input_grad: tl.tensor,
    weight: tl.tensor,
    weight_grad: tl.tensor,
    EDGES_PER_GRAD: tl.constexpr,
    jet_size: tl.tensor,
    capacity: tl.tensor,
    K: tl.constexpr,
    C: tl.constexpr,
    TRAINING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """From the gradient after this layer's ReLU to the gradient after the previous layer's."""
    dtype: tl.constexpr = inputs.dtype.element_ty
    columns, output_columns = get_columns(COLUMNS), tl.arange(0, C)
    scale, shift = load_affine(norm, output_columns, C, TRAINING)
    slope, offset = load_gradient_affine(norm, sums, output_columns, C, TRAINING)
    input_scale, input_shift = load_affine(input_norm, columns, C, TRAINING)
    weights = load_tile(weight, output_columns, output_columns < C, columns, C).to(dtype)
    weight_total = tl.zeros((C, COLUMNS), tl.float32)
    total, weighted = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    start = tl.program_id(0) * ROWS
    while start < capacity * K:
        edges = start + tl.arange(0, ROWS)
        in_range = edges < capacity * K
        valid = load_edge_mask(jet_size, edges, capacity, K)[:, None]
        products = load_tile(outputs, edges, in_range, output_columns, C)
        gradient = load_tile(output_grad, edges // EDGES_PER_GRAD, in_range, output_columns, C)
        values = load_tile(inputs, edges, in_range, columns, C)
        gradient = tl.where(products * scale + shift > 0, scale * gradient, 0.0)
        gradient = tl.where(valid, gradient + slope * products + offset, 0.0).to(dtype)
        activations = tl.maximum(values * input_scale + input_shift, 0.0)
        weight_total += multiply(tl.trans(gradient), activations, dtype)
        result = tl.where(activations > 0, multiply(gradient, weights, dtype), 0.0)
        store_tile(input_grad, edges, in_range, columns, C, result)
        total += result
        weighted += result * values
        start += tl.num_programs(0) * ROWS
    add_tile(weight_grad, output_columns, output_columns < C, columns, C, weight_total)
    add_gradient_sums(
        input_norm, input_sums, columns, C, TRAINING, tl.sum(total, 0), tl.sum(weighted, 0)
    )


@triton.jit(do_not_specialize=["capacity"])
def scatter_edges(
    outputs: tl.tensor,
    norm: Norm,
    sums: tl.tensor,
    output_grad: tl.tensor,
    neighbours: tl.tensor,
    target_grad: tl.tensor,
    source_grad: tl.tensor,
    jet_size: tl.tensor,
    capacity: tl.tensor,
    K: tl.constexpr,
    C: tl.constexpr,
    TRAINING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """From the first layer's edges to the (P, C) gradients of the two projections."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), get_columns(COLUMNS)
    degrees = load_degrees(jet_size, rows, capacity, K)
    scale, _ = load_affine(norm, columns, C, TRAINING)
    slope, offset = load_gradient_affine(norm, sums, columns, C, TRAINING)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for rank in tl.static_range(K):
        edges = rows * K + rank
        sources = tl.load(neighbours + edges, rows < capacity, 0)
        gradient = scale * load_tile(output_grad, edges, rows < capacity, columns, C) + offset
        gradient += slope * load_tile(outputs, edges, rows < capacity, columns, C)
        total += tl.where((rank < degrees)[:, None], gradient, 0.0)
        add_tile(source_grad, sources, rank < degrees, columns, C, gradient)
    store_tile(target_grad, rows, rows < capacity, columns, C, total)


@triton.jit(do_not_specialize=["capacity"])
def backpropagate_projection(
    inputs: tl.tensor,
    input_norm: Norm,
    input_sums: tl.tensor,
    input_grad: tl.tensor,
    weights: tl.tuple,
    weight_grads: tl.tuple,
    projected_grads: tl.tuple,
    shortcut: tl.tensor,
    shortcut_norm: Norm,
    shortcut_sums: tl.tensor,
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
    """Adds to `input_sums` if there is an `input_norm`, and otherwise to `input_grad`.

    `weights` are the first layer's and the shortcut's. `projected_grads` are the targets' and the
    sources' gradients, and the `edge_grad` of the aggregation.
    """
    dtype: tl.constexpr = shortcut.dtype.element_ty
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), get_columns(COLUMNS)
    input_columns, in_range = tl.arange(0, INPUT_COLUMNS), rows < capacity
    degrees = load_degrees(jet_size, rows, capacity, K)[:, None]
    values = load_tile(inputs, rows, in_range, input_columns, INPUTS)
    target = load_tile(projected_grads[0], rows, in_range, columns, C)
    source = load_tile(projected_grads[1], rows, in_range, columns, C)
    scale, _ = load_affine(shortcut_norm, columns, C, TRAINING)
    slope, offset = load_gradient_affine(shortcut_norm, shortcut_sums, columns, C, TRAINING)
    bypass = scale * degrees * load_tile(projected_grads[2], rows, in_range, columns, C)
    bypass += slope * load_tile(shortcut, rows, in_range, columns, C) + offset
    bypass = tl.where(degrees > 0, bypass, 0.0)
    projections = load_projections(weights[0], weights[1], columns, input_columns, INPUTS, C)
    gradient = multiply(target, projections[0], dtype) + multiply(source, projections[1], dtype)
    gradient += multiply(bypass, projections[2], dtype)
    if input_norm is None:
        add_tile(input_grad, rows, in_range, input_columns, INPUTS, gradient)
    else:
        total, weighted = tl.sum(gradient, 0), tl.sum(gradient * values, 0)
        add_gradient_sums(input_norm, input_sums, input_columns, INPUTS, TRAINING, total, weighted)
        input_scale, input_shift = load_affine(input_norm, input_columns, INPUTS, TRAINING)
        values = values * input_scale + input_shift
    products = multiply(tl.trans(target), values, dtype)
    add_tile(weight_grads[0], 2 * columns, columns < C, input_columns, INPUTS, products)
    products = multiply(tl.trans(source - target), values, dtype)
    add_tile(weight_grads[0], 2 * columns + 1, columns < C, input_columns, INPUTS, products)
    products = multiply(tl.trans(bypass), values, dtype)
    add_tile(weight_grads[1], columns, columns < C, input_columns, INPUTS, products)
