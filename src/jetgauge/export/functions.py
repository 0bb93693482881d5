"""Equivalents of the PyTorch functions that its ONNX exporter or ONNX Runtime lacks.

The exporter would also freeze the number of particles in some of them.
"""

import math
from collections.abc import Callable, Sequence
from inspect import signature
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _repeat_interleave(*args: Any, **options: Any) -> Tensor:
    if len(args) > 1 or options:
        return torch.repeat_interleave(*args, **options)
    ends = args[0].cumsum(0)
    return (torch.arange(ends[-1])[:, None] >= ends).sum(dim=1)


def _join_diagonally(first: Tensor, second: Tensor) -> Tensor:
    pad = functional.pad
    return torch.cat([pad(first, (0, second.shape[1])), pad(second, (first.shape[1], 0))])


def _sort(values: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """ONNX's TopK is always stable."""
    return values.topk(values.shape[dim], dim, descending)


def _compute_atan2(y: Tensor, x: Tensor) -> Tensor:
    """In float32, which alone ONNX Runtime has, and then refined by one step."""
    angle = torch.atan2(y.float(), x.float() + 1e-30).type_as(y)
    sine, cosine = angle.sin(), (angle + math.pi / 2).sin()
    return angle + (y * cosine - x * sine) / (x * cosine + y * sine + 1e-30)


def _normalise_layer(
    values: Tensor, normalized_shape: Sequence[Any], *args: Any, **options: Any
) -> Tensor:
    return functional.layer_norm(values, [*map(int, normalized_shape)], *args, **options)


def _attend(*args: Any, **options: Any) -> tuple[Tensor, None]:
    """`nn.MultiheadAttention` on (N, J, C) tokens, with additive masks and without its weights."""
    bound = signature(functional.multi_head_attention_forward).bind(*args, **options).arguments
    biases = (None,) * 3 if bound["in_proj_bias"] is None else bound["in_proj_bias"].chunk(3)
    heads, width = bound["num_heads"], int(bound["embed_dim_to_check"])
    projections = zip(
        ("query", "key", "value"), bound["in_proj_weight"].chunk(3), biases, strict=True
    )
    query, key, value = (
        functional.linear(bound[name], weight, bias)
        .reshape(bound[name].shape[0], -1, heads, width // heads)
        .permute(1, 2, 0, 3)
        for name, weight, bias in projections
    )  # (J, heads, N, width // heads)
    logits = query @ key.transpose(2, 3) / math.sqrt(width // heads)
    if (mask := bound.get("attn_mask")) is not None:
        logits = logits + (mask if mask.ndim == 2 else mask.reshape(logits.shape))
    if (mask := bound.get("key_padding_mask")) is not None:
        logits = logits + mask[:, None, None]
    tokens = (logits.softmax(dim=3) @ value).permute(2, 0, 1, 3).reshape(query.shape[2], -1, width)
    return functional.linear(tokens, bound["out_proj_weight"], bound["out_proj_bias"]), None


def _add_at_indices(target: Tensor, dim: int, index: Tensor, rows: Tensor) -> Tensor:
    return target.copy_(target.scatter_add(dim, index[:, None].expand_as(rows), rows))


def _reduce_at_indices(
    target: Tensor, dim: int, index: Tensor, rows: Tensor, **options: Any
) -> Tensor:
    if options != {"reduce": "mean", "include_self": False}:
        return target.scatter_reduce_(dim, index, rows, **options)
    sums, counts = (
        torch.zeros_like(target).scatter_add(dim, index, x) for x in (rows, torch.ones_like(rows))
    )
    return target.copy_(sums / counts.clamp(min=1))


def _move_dimensions(values: Tensor, source: Any, destination: Any) -> Tensor:
    shape = torch.empty(tuple(range(values.ndim))).movedim(source, destination).shape
    return values.permute([*map(int, shape)])


def _unflatten(values: Tensor, dim: int, sizes: Sequence[Any]) -> Tensor:
    dim %= values.ndim
    return values.reshape(*values.shape[:dim], *sizes, *values.shape[dim + 1 :])


def _normalise_rms(
    values: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    mean_square = values.square().mean(dim=-1, keepdim=True)
    values = values * (mean_square + (eps or torch.finfo(values.dtype).eps)).rsqrt()
    return values if weight is None else values * weight


def _accumulate_maximum(values: Tensor, dim: int) -> Any:
    values, positions = _move_dimensions(values, dim, -1), torch.arange(values.shape[dim])
    maxima = (
        values[..., None, :].masked_fill(positions[:, None] < positions, -torch.inf).amax(dim=-1)
    )
    return SimpleNamespace(values=_move_dimensions(maxima, -1, dim))


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "repeat_interleave": _repeat_interleave,
    "searchsorted": lambda ordered, values: (ordered < values[:, None]).sum(dim=1),
    "bincount": lambda values: (torch.arange(values.max() + 1)[:, None] == values).sum(dim=1),
    "block_diag": _join_diagonally,
    "sort": _sort,
    "argsort": lambda *args, **options: _sort(*args, **options)[1],
    "atan2": _compute_atan2,
    "cos": lambda x: (x + math.pi / 2).sin(),
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "expm1": lambda x: (x.double().exp() - 1).type_as(x),
    "log1p": lambda x: (x.double() + 1).log().type_as(x),
    "cdist": lambda x, y, **_: (x[:, :, None] - y[:, None]).square().sum(dim=3).sqrt(),
    "index_add_": _add_at_indices,
    "scatter_reduce_": _reduce_at_indices,
    "movedim": _move_dimensions,
    "unflatten": _unflatten,
    "rms_norm": _normalise_rms,
    "cummax": _accumulate_maximum,
    "layer_norm": _normalise_layer,
    "multi_head_attention_forward": _attend,
}


class ExportableFunctions(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return REPLACEMENTS.get(func.__name__, func)(*args, **(kwargs or {}))
