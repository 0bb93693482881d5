"""ParticleNet's pooling and dense layers, in float32, as one launch for each direction."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from jetgauge.taggers.kernels.gpu.tiles import add_tile, allocate_zeros, load_tile, store_tile

TILE_ELEMENTS, WARP_COUNT = 8192, 8


@triton.jit
def _forward_kernel(
    particles: tl.tensor,
    offsets: tl.tensor,
    parameters: tl.tuple,
    uniform: tl.tensor,
    pooled: tl.tensor,
    hidden: tl.tensor,
    logits: tl.tensor,
    DIVISOR: tl.constexpr,
    KEEP_RATE: tl.constexpr,
    C: tl.constexpr,
    HIDDEN: tl.constexpr,
    OUTPUTS: tl.constexpr,
    OUTPUT_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    jet, columns, outputs = tl.program_id(0), tl.arange(0, C), tl.arange(0, OUTPUT_ROWS)
    start, last = tl.load(offsets + jet), tl.load(offsets + jet + 1)
    total = tl.zeros((ROWS, C), tl.float32)
    while start < last:
        rows = start + tl.arange(0, ROWS)
        total += load_tile(particles, rows, rows < last, columns, C)
        start += ROWS
    mean = tl.sum(total, 0) / DIVISOR
    tl.store(pooled + jet * C + columns, mean)
    logit = tl.load(parameters[3] + outputs, outputs < OUTPUTS, 0.0)
    for first_unit in range(0, HIDDEN, ROWS):
        units = first_unit + tl.arange(0, ROWS)
        mask = units < HIDDEN
        values = tl.sum(load_tile(parameters[0], units, mask, columns, C) * mean[None, :], 1)
        values += tl.load(parameters[1] + units, mask, 0.0)
        values = tl.maximum(values, 0.0, tl.PropagateNan.ALL)
        if uniform is not None:
            keep = tl.load(uniform + jet * HIDDEN + units, mask, 0.0) < KEEP_RATE
            values *= tl.where(keep, 1 / (KEEP_RATE + 1e-30), 0.0)
        tl.store(hidden + jet * HIDDEN + units, values, mask)
        weights = load_tile(parameters[2], outputs, outputs < OUTPUTS, units, HIDDEN)
        logit += tl.sum(weights * values[None, :], 1)
    tl.store(logits + jet * OUTPUTS + outputs, logit, outputs < OUTPUTS)


@triton.jit
def _backward_kernel(
    logit_grad: tl.tensor,
    offsets: tl.tensor,
    parameters: tl.tuple,
    pooled: tl.tensor,
    hidden: tl.tensor,
    particle_grad: tl.tensor,
    grads: tl.tuple,
    DIVISOR: tl.constexpr,
    KEEP_RATE: tl.constexpr,
    C: tl.constexpr,
    HIDDEN: tl.constexpr,
    OUTPUTS: tl.constexpr,
    OUTPUT_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    jet, columns, outputs = tl.program_id(0), tl.arange(0, C), tl.arange(0, OUTPUT_ROWS)
    start, last = tl.load(offsets + jet), tl.load(offsets + jet + 1)
    mean, is_output = tl.load(pooled + jet * C + columns), outputs < OUTPUTS
    gradient = tl.load(logit_grad + jet * OUTPUTS + outputs, is_output, 0.0)
    total = tl.zeros((ROWS, C), tl.float32)
    for first_unit in range(0, HIDDEN, ROWS):
        units = first_unit + tl.arange(0, ROWS)
        mask = units < HIDDEN
        values = tl.load(hidden + jet * HIDDEN + units, mask, 0.0)
        weights = load_tile(parameters[2], outputs, is_output, units, HIDDEN)
        unit_grad = tl.sum(gradient[:, None] * weights, 0)
        unit_grad = tl.where(values > 0, unit_grad / (KEEP_RATE + 1e-30), 0.0)
        total += load_tile(parameters[0], units, mask, columns, C) * unit_grad[:, None]
        add_tile(grads[0], units, unit_grad != 0, columns, C, unit_grad[:, None] * mean[None, :])
        tl.atomic_add(grads[1] + units, unit_grad, mask, sem="relaxed")
        add_tile(grads[2], outputs, is_output, units, HIDDEN, gradient[:, None] * values[None, :])
    tl.atomic_add(grads[3] + outputs, gradient, is_output, sem="relaxed")
    result = tl.broadcast_to(tl.sum(total, 0)[None, :] / DIVISOR, (ROWS, C))
    while start < last:
        rows = start + tl.arange(0, ROWS)
        store_tile(particle_grad, rows, rows < last, columns, C, result)
        start += ROWS


class _PooledHead(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        particles: Tensor,
        offsets: Tensor,
        divisor: int,
        dropout: float,
        *parameters: Tensor,
    ) -> Tensor:
        jet_count, (hidden_count, width) = len(offsets) - 1, parameters[0].shape
        pooled, hidden = (particles.new_empty(jet_count, size) for size in (width, hidden_count))
        output_count = len(parameters[3])
        logits, uniform = particles.new_empty(jet_count, output_count), None
        if dropout:
            uniform = torch.rand_like(hidden)
        sizes = (width, hidden_count, output_count, triton.next_power_of_2(output_count))
        ctx.constants = (divisor, 1.0 - dropout, *sizes, TILE_ELEMENTS // width)
        _forward_kernel[(jet_count,)](
            *(particles, offsets, parameters, uniform, pooled, hidden, logits, *ctx.constants),
            num_warps=WARP_COUNT,
        )
        ctx.particle_shape = particles.shape
        ctx.save_for_backward(offsets, pooled, hidden, *parameters)
        return logits

    @staticmethod
    def backward(ctx: Any, logit_grad: Tensor) -> tuple[Tensor | None, ...]:
        offsets, pooled, hidden, *parameters = ctx.saved_tensors
        shapes = [ctx.particle_shape, *(parameter.shape for parameter in parameters)]
        particle_grad, *grads = allocate_zeros(pooled.device, *shapes)
        _backward_kernel[(len(pooled),)](
            *(logit_grad.contiguous(), offsets, tuple(parameters), pooled, hidden),
            *(particle_grad, tuple(grads), *ctx.constants),
            num_warps=WARP_COUNT,
        )
        return particle_grad, None, None, None, *grads


def apply_pooled_head(
    particles: Tensor, offsets: Tensor, divisor: int, dropout: float, parameters: list[Tensor]
) -> Tensor:
    """(J, K) logits: linear, ReLU, dropout and linear on each jet's sum over `divisor`.

    `particles` is (P, C), and `parameters` are the weight and the bias of each linear layer.
    """
    return _PooledHead.apply(particles, offsets, divisor, dropout, *parameters)
