"""Drawing Gaussian weights, and the gradient of Eq. 8 with respect to their parameters.

The reference is the Bayesian backward pass in `training.steps`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from jetgauge.taggers.bayesian import LOG_VARIANCE_RANGE
from jetgauge.taggers.kernels.gpu.tiles import count_tiles

TILE_ELEMENTS = 512


@triton.jit
def _load_posterior(
    gaussians: tl.tensor, COUNT: tl.constexpr, RANGE: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    mean = tl.load(gaussians + index, index < COUNT, 0.0)
    log_variance = tl.load(gaussians + COUNT + index, index < COUNT, 0.0)
    return index, mean, tl.clamp(log_variance, RANGE[0], RANGE[1], tl.PropagateNan.ALL)


@triton.jit
def _draw_kernel(
    gaussians: tl.tensor,
    noise: tl.tensor,
    weights: tl.tensor,
    COUNT: tl.constexpr,
    RANGE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    index, mean, log_variance = _load_posterior(gaussians, COUNT, RANGE, TILE)
    offset = tl.exp(log_variance / 2) * tl.load(noise + index, index < COUNT, 0.0)
    tl.store(weights + index, mean + offset, index < COUNT)


@triton.jit
def _gradient_kernel(
    gaussians: tl.tensor,
    noise: tl.tensor,
    gradients: tl.tensor,
    sums: tl.tensor,
    kl_weight: tl.tensor,
    COUNT: tl.constexpr,
    RANGE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    index, mean, log_variance = _load_posterior(gaussians, COUNT, RANGE, TILE)
    mask, variance = index < COUNT, tl.exp(log_variance)
    gradient = tl.load(gradients + index, mask, 0.0)
    data_term = tl.exp(log_variance / 2) * tl.load(noise + index, mask, 0.0) * gradient / 2
    prior_term = (1 - variance) * kl_weight / 2
    tl.store(gradients + index, gradient + mean * kl_weight, mask)
    tl.store(gradients + COUNT + index, data_term - prior_term, mask)
    kl = tl.sum(mean * mean + variance - log_variance - 1) * kl_weight / 2
    tl.atomic_add(sums + 1, kl, sem="relaxed")
    tl.atomic_add(sums + 2, tl.sum(data_term), sem="relaxed")
    tl.atomic_add(sums + 3, tl.sum(prior_term), sem="relaxed")


def draw_weights(gaussians: Tensor, noise: Tensor) -> Tensor:
    """(W,) weights from the (2, W) means and log variances, and (W,) standard normal `noise`."""
    weights, count = torch.empty_like(noise), len(noise)
    _draw_kernel[(count_tiles(count, TILE_ELEMENTS),)](
        gaussians, noise, weights, count, LOG_VARIANCE_RANGE, TILE_ELEMENTS
    )
    return weights


def complete_gradients(
    gaussians: Tensor, noise: Tensor, gradients: Tensor, sums: Tensor, kl_divisor: float
) -> None:
    """Turn the drawn weights' gradient, in row 0 of the (2, W) `gradients`, into the Gaussians'.

    This adds KL / `kl_divisor`, and the data's and the prior's terms, to `sums[1:]`.
    """
    count = len(noise)
    _gradient_kernel[(count_tiles(count, TILE_ELEMENTS),)](
        *(gaussians, noise, gradients, sums, 1 / kl_divisor),
        *(count, LOG_VARIANCE_RANGE, TILE_ELEMENTS),
    )
