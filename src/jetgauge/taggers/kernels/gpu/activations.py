"""GELU and its derivative, inside a kernel."""

import triton
import triton.language as tl


@triton.jit
def _evaluate_gaussian(values: tl.tensor) -> tl.tuple:
    """The standard normal CDF and density, from one exponential.

    This is formula 26.2.17 of Abramowitz and Stegun, whose error is below 7.5e-8.
    """
    density = 0.3989422804014327 * tl.exp(-0.5 * values * values)
    t = 1 / (1 + 0.2316419 * tl.abs(values))
    series = -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    tail = density * t * (0.319381530 + t * series)
    return tl.where(values > 0, 1 - tail, tail), density


@triton.jit
def apply_gelu(values: tl.tensor) -> tl.tensor:
    cdf, _ = _evaluate_gaussian(values)
    return values * cdf


@triton.jit
def differentiate_gelu(values: tl.tensor) -> tl.tensor:
    cdf, density = _evaluate_gaussian(values)
    return cdf + values * density
