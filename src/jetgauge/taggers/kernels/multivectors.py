"""The geometric product of multivectors, whose 16 components are the first axis of a tensor."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from lgatr import PrimitivesConfig
from lgatr.primitives import equi_linear, geometric_product, inner_product
from torch import Tensor

from jetgauge.jets.compilation import compile_kernel

# The components of `lgatr`, each followed by its dual.
ORDER = [component for index in range(8) for component in (index, 15 - index)]
GRADES = np.repeat(range(5), [1, 4, 6, 4, 1])[ORDER]
TILE_COLUMNS = 256


class Algebra(NamedTuple):
    """The package's constants, with components in ORDER."""

    basis: Tensor  # (10, 8, 2, 2) of the linear maps, within each pair of duals
    metric: Tensor  # (16,) the signs of the inner product
    # The (256, 3) components i, j, k of each term z_i += sign x_j y_k of a product, and its sign.
    terms: np.ndarray
    signs: np.ndarray


@cache
@torch.inference_mode(False)  # A later training could not use tensors from that mode.
def build_algebra() -> Algebra:
    config, units = PrimitivesConfig(sparse_gp=False), torch.eye(16)[ORDER]
    maps = equi_linear(units[:, None], torch.eye(10)[:, None], config=config)[..., ORDER]
    pairs = maps.permute(1, 2, 0).reshape(10, 8, 2, 8, 2).diagonal(dim1=1, dim2=3)
    table = geometric_product(units[:, None], units, config=config)[..., ORDER].permute(2, 0, 1)
    metric = inner_product(units, units)[:, 0]
    return Algebra(pairs.movedim(3, 1), metric, table.nonzero().numpy(), table[table != 0].numpy())


@compile_kernel
def _sum_terms(x: np.ndarray, y: np.ndarray, terms: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """(16, N) sums of the `terms` of `Algebra`, from (16, N) factors."""
    z = np.zeros_like(x)
    for start in range(0, x.shape[1], TILE_COLUMNS):
        span = slice(start, start + TILE_COLUMNS)
        for term, sign in enumerate(signs):
            i, j, k = terms[term]
            total, left, right = z[i, span], x[j, span], y[k, span]
            for column in range(len(total)):
                total[column] += sign * left[column] * right[column]
    return z


def _contract(x: Tensor, y: Tensor, roles: list[int]) -> Tensor:
    """`roles` says which of a term's three components index the result, `x` and `y`."""
    algebra = build_algebra()
    arrays = (factor.detach().contiguous().view(16, -1).numpy() for factor in (x, y))
    terms = np.ascontiguousarray(algebra.terms[:, roles])
    return torch.from_numpy(_sum_terms(*arrays, terms, algebra.signs)).view(x.shape)


class GeometricProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        ctx.save_for_backward(x, y)
        return _contract(x, y, [0, 1, 2])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        x, y = ctx.saved_tensors
        return _contract(upstream, y, [1, 0, 2]), _contract(upstream, x, [2, 0, 1])
