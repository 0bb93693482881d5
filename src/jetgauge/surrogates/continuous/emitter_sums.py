"""The sum over all harder particles as emitters of the next one: the only part that costs N^2.

Emitter i has C components, each a plateau in ln angle times a density in azimuth. Step n, which
follows particle n, scales their weights and shifts their edges.

    emitters: (7, C, P) weight, low, high, left_scale, right_scale, mean_x, mean_y
    steps:    (3, C, P) weight, low, high
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jetgauge.jets.compilation import compile_kernel
from jetgauge.surrogates.continuous.distributions import Plateau, compute_azimuth_density
from jetgauge.surrogates.continuous.features import MIN_ANGLE
from jetgauge.taggers.kernels.activations import sum_lanes
from jetgauge.taggers.kernels.lanes import (
    LANES,
    compute_exp,
    fill_lanes,
    load_lanes,
    select_if_less,
    store_lanes,
)


def sum_emitters(
    emitters: Tensor, steps: Tensor, positions: np.ndarray, starts: np.ndarray
) -> Tensor:
    """Return (2, P): 2 pi times each step's intensity at the next particle, and the total rate.

    `positions` is (P + 1,) complex rapidity + i phi, and `starts` has the (P,) index of each
    particle's hardest one. The intensity after a jet's last particle is finite but meaningless.
    """
    if emitters.is_cpu and emitters.dtype == torch.float32:
        return _EmitterSum.apply(emitters, steps, positions, starts)
    return sum_emitters_reference(emitters, steps, positions, starts)


def sum_emitters_reference(
    emitters: Tensor, steps: Tensor, positions: np.ndarray, starts: np.ndarray
) -> Tensor:
    """`sum_emitters` on a ragged list of pairs, which a GPU and float64 use."""
    position, start = (torch.as_tensor(x, device=steps.device) for x in (positions, starts))
    counts = torch.arange(len(start), device=steps.device) - start + 1
    step = torch.repeat_interleave(counts)
    emitter = torch.arange(len(step), device=steps.device)
    emitter += (start + counts - counts.cumsum(0))[step]
    offset = position[step + 1] - position[emitter]
    angle = offset.abs().clamp(min=MIN_ANGLE)
    x, y, angle = (value.to(steps) for value in (offset.real / angle, offset.imag / angle, angle))
    pair_emitters = emitters.index_select(2, emitter)
    weight, plateau = combine_parameters(pair_emitters, steps.index_select(2, step))
    height = plateau.compute_log_height(angle.log()).exp()
    intensity = height * compute_azimuth_density(x, y, *pair_emitters[5:]) / angle**2
    terms = (weight * torch.stack([intensity, plateau.compute_log_integral().exp()])).sum(dim=1)
    return steps.new_zeros(2, len(start)).index_add(1, step, terms)


def combine_parameters(emitters: Tensor, steps: Tensor) -> tuple[Tensor, Plateau]:
    """Return the weight and the plateau of each pair of an emitter and a step."""
    return emitters[0] * steps[0], Plateau(*(emitters[1:3] + steps[1:]), *emitters[3:5])


class _EmitterSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, emitters: Tensor, steps: Tensor, positions: np.ndarray, starts: np.ndarray
    ) -> Tensor:
        # The lanes beyond the last particle must hold valid parameters.
        padded = torch.nn.functional.pad(emitters.flatten(0, 1), (0, LANES), value=0.5)
        pairs = _describe_pairs(positions, starts)
        ctx.arguments = padded.numpy(), steps.detach().contiguous().numpy(), pairs, starts
        return torch.from_numpy(_compute_sums(*ctx.arguments))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        emitters, steps = _compute_gradients(*ctx.arguments, gradient.contiguous().numpy())
        emitters = torch.from_numpy(emitters)[:, :-LANES].unflatten(0, (7, -1))
        return emitters, torch.from_numpy(steps), None, None


@compile_kernel
def _describe_pairs(positions: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return (5, pairs + LANES): ln angle, 1 / angle^2, the unit vector, and the lanes' indices."""
    pairs = np.zeros((5, (np.arange(len(starts)) - starts + 1).sum() + LANES), np.float32)
    column = 0
    for n in range(len(starts)):
        for i in range(starts[n], n + 1):
            offset = positions[n + 1] - positions[i]
            pairs[2, column], pairs[3, column] = offset.real, offset.imag
            column += 1
    log_angle, inverse_square, x, y = pairs[0], pairs[1], pairs[2], pairs[3]
    for column in range(len(x)):
        square = max(x[column] ** 2 + y[column] ** 2, np.float32(MIN_ANGLE**2))
        inverse = np.float32(1) / math.sqrt(square)
        log_angle[column], inverse_square[column] = -math.log(inverse), inverse * inverse
        x[column] *= inverse
        y[column] *= inverse
    pairs[4, :LANES] = np.arange(LANES)
    return pairs


@compile_kernel
def _evaluate_pairs(
    emitters: np.ndarray, steps: np.ndarray, pairs: np.ndarray, c: int, n: int, i: int, column: int
) -> tuple[Any, ...]:
    """Component `c` of step `n` for LANES emitters from `i`, whose pairs start at `column`.

    The first two results are the intensity and the integral, without the weight. The others serve
    the gradient.
    """
    count = steps.shape[1]
    low = load_lanes(emitters, count + c, i) + steps[1, c, n]
    high = load_lanes(emitters, 2 * count + c, i) + steps[2, c, n]
    left, right = load_lanes(emitters, 3 * count + c, i), load_lanes(emitters, 4 * count + c, i)
    mean_x, mean_y = load_lanes(emitters, 5 * count + c, i), load_lanes(emitters, 6 * count + c, i)
    log_angle = load_lanes(pairs, 0, column)
    x, y = load_lanes(pairs, 2, column), load_lanes(pairs, 3, column)

    left_tail, right_tail = (log_angle - low) / left, (high - log_angle) / right
    is_left = select_if_less(left_tail, right_tail, 1, 0)
    log_height = select_if_less(left_tail, right_tail, left_tail, right_tail)
    log_height = select_if_less(log_height, 0, log_height, 0)
    numerator = 1 - (mean_x * mean_x + mean_y * mean_y)
    denominator = 2 - numerator - 2 * (x * mean_x + y * mean_y)
    intensity = compute_exp(log_height) * load_lanes(pairs, 1, column) * numerator / denominator

    width = (high - low) / (left + right)
    overlap = select_if_less(width, 0, width, 0)
    peak = compute_exp(overlap)
    integral = (left + right) * (peak + width - overlap)
    is_emitter = select_if_less(load_lanes(pairs, 4, 0), n + 1 - i, 1, 0)
    return (
        (is_emitter * intensity, is_emitter * integral, is_emitter * peak, overlap),
        (log_height, is_left, left, right),
        (x, y, mean_x, mean_y, numerator, denominator),
    )


@compile_kernel
def _compute_sums(
    emitters: np.ndarray, steps: np.ndarray, pairs: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    sums, column = np.empty((2, len(starts)), np.float32), 0
    for n in range(len(starts)):
        intensities, rates = fill_lanes(0), fill_lanes(0)
        for c in range(steps.shape[1]):
            for i in range(starts[n], n + 1, LANES):
                terms = _evaluate_pairs(emitters, steps, pairs, c, n, i, column + i - starts[n])[0]
                weight = load_lanes(emitters, c, i) * steps[0, c, n]
                intensities += weight * terms[0]
                rates += weight * terms[1]
        sums[0, n], sums[1, n] = sum_lanes(intensities), sum_lanes(rates)
        column += n + 1 - starts[n]
    return sums


@compile_kernel
def _compute_gradients(
    emitters: np.ndarray,
    steps: np.ndarray,
    pairs: np.ndarray,
    starts: np.ndarray,
    gradient: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    emitter_gradients, step_gradients = np.zeros_like(emitters), np.empty_like(steps)
    count, column = steps.shape[1], 0
    for n in range(len(starts)):
        for c in range(count):
            weights, lows, highs = fill_lanes(0), fill_lanes(0), fill_lanes(0)
            for i in range(starts[n], n + 1, LANES):
                terms = _evaluate_pairs(emitters, steps, pairs, c, n, i, column + i - starts[n])
                intensity, integral, peak, overlap = terms[0]
                log_height, is_left, left, right = terms[1]
                x, y, mean_x, mean_y, numerator, denominator = terms[2]
                emitter_weight = load_lanes(emitters, c, i)
                weight = emitter_weight * steps[0, c, n]
                by_weight = gradient[0, n] * intensity + gradient[1, n] * integral
                by_log_intensity = gradient[0, n] * weight * intensity
                by_tail = select_if_less(log_height, 0, by_log_intensity, 0)
                by_left, by_right = by_tail * is_left / left, by_tail * (1 - is_left) / right
                by_width = gradient[1, n] * weight * peak
                by_low, by_high = 0 - by_left - by_width, by_right + by_width
                by_scale = by_width * (1 - overlap)
                by_numerator = 2 * by_log_intensity / numerator
                by_denominator = 2 * by_log_intensity / denominator
                gradients = (
                    by_weight * steps[0, c, n],
                    by_low,
                    by_high,
                    by_scale - by_left * log_height,
                    by_scale - by_right * log_height,
                    by_denominator * (x - mean_x) - by_numerator * mean_x,
                    by_denominator * (y - mean_y) - by_numerator * mean_y,
                )
                for index in range(len(gradients)):
                    row = index * count + c
                    total = load_lanes(emitter_gradients, row, i) + gradients[index]
                    store_lanes(emitter_gradients, row, i, total)
                weights += by_weight * emitter_weight
                lows += by_low
                highs += by_high
            step_gradients[0, c, n] = sum_lanes(weights)
            step_gradients[1, c, n], step_gradients[2, c, n] = sum_lanes(lows), sum_lanes(highs)
        column += n + 1 - starts[n]
    return emitter_gradients, step_gradients
