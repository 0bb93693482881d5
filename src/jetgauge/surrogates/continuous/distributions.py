"""The densities of an angle and of an azimuth, with closed-form integrals and samplers.

A plateau is exp(min(0, (x - low) / left_scale, (high - x) / right_scale)): flat between its edges,
with exponential tails. If high < low, only the tails remain, and its integral falls smoothly to 0.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Plateau(NamedTuple):
    low: Tensor
    high: Tensor
    left_scale: Tensor
    right_scale: Tensor

    def compute_log_height(self, x: Tensor) -> Tensor:
        tails = (x - self.low) / self.left_scale, (self.high - x) / self.right_scale
        return torch.minimum(*tails).clamp(max=0)

    def compute_log_integral(self) -> Tensor:
        scale = self.left_scale + self.right_scale
        width = (self.high - self.low) / scale
        return scale.log() + width.clamp(min=0).log1p() + width.clamp(max=0)

    def compute_log_density(self, x: Tensor) -> Tensor:
        return self.compute_log_height(x) - self.compute_log_integral()

    def sample_values(self, generator: torch.Generator) -> Tensor:
        low, high, left, right = (x.double() for x in self)
        crossing = (low * right + high * left) / (left + right)
        low, high = low.minimum(crossing), high.maximum(crossing)
        # A position in the areas of the left tail, the flat part and the right tail, in turn.
        area = (left + high - low + right) * sample_uniform(low, generator)
        tail = sample_uniform(low, generator).neg().log1p()
        outside = torch.where(area < left, low + left * tail, high - right * tail)
        return (low + area - left).where((area >= left) & (area < left + high - low), outside)


def sample_uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.rand(like.shape, generator=generator, dtype=torch.float64, device=like.device)


def sample_index(logits: Tensor, generator: torch.Generator) -> Tensor:
    """Return (N,) indices into the first axis of the (K, N) `logits`."""
    cdf = logits.softmax(dim=0).cumsum(dim=0, dtype=torch.float64)
    return (cdf <= sample_uniform(cdf[-1], generator) * cdf[-1]).sum(dim=0)


def compute_azimuth_density(x: Tensor, y: Tensor, mean_x: Tensor, mean_y: Tensor) -> Tensor:
    """2 pi times the wrapped Cauchy density of the unit vector (x, y), whose mean has norm < 1."""
    squared_mean = mean_x**2 + mean_y**2
    return (1 - squared_mean) / (1 + squared_mean - 2 * (x * mean_x + y * mean_y))


def sample_azimuth(mean: Tensor, generator: torch.Generator) -> Tensor:
    """Return complex unit vectors: the Moebius transform of uniform ones, for a complex `mean`."""
    uniform = torch.exp(2j * math.pi * sample_uniform(mean, generator))
    return (uniform + mean) / (1 + mean.conj() * uniform)
