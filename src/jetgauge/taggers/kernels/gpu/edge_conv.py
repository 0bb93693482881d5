"""An EdgeConv block as a few Triton launches. The reference is in `taggers.edgeconv`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jetgauge.taggers.kernels.gpu import edge_backward, edge_forward
from jetgauge.taggers.kernels.gpu.batch_norm import accumulate_moments, bind_norms
from jetgauge.taggers.kernels.gpu.packing import PackedJets
from jetgauge.taggers.kernels.gpu.tiles import (
    allocate_zeros,
    count_programs,
    count_tiles,
    get_tile_width,
)


class Tiling(NamedTuple):
    rows: int
    max_columns: int
    warp_count: int
    programs_per_multiprocessor: int = 0  # 0: one program for each tile of particles


TILINGS = {
    "project_particles": Tiling(64, 32, 4),
    "gather_edges": Tiling(64, 64, 4, 4),
    "apply_layer": Tiling(64, 64, 4, 3),
    "aggregate_edges": Tiling(16, 64, 4),
    "infer_block": Tiling(64, 64, 4),
    "backpropagate_aggregation": Tiling(32, 64, 8),
    "backpropagate_layer": Tiling(64, 64, 4, 2),
    "scatter_edges": Tiling(16, 64, 4),
    "backpropagate_projection": Tiling(64, 32, 4),
}
MATRIX_KERNELS = {
    "project_particles",
    "apply_layer",
    "backpropagate_layer",
    "backpropagate_projection",
}
MAX_WEIGHT_TILE_BYTES = 16_384  # so that the widest blocks fit 99 KiB of shared memory


class _Launcher(NamedTuple):
    """Supplies the grid and the trailing arguments, which all kernels of a block share."""

    jet_size: Tensor
    neighbours: Tensor
    width: int
    training: bool
    dtype: torch.dtype
    needs_gradients: bool

    def can_skip_edges(self, depth: int) -> bool:
        """Whether `infer_block` serves a block of `depth` layers."""
        is_inference = not (self.training or self.needs_gradients)
        fits = self.width**2 * self.dtype.itemsize <= MAX_WEIGHT_TILE_BYTES // 2  # It holds two.
        return is_inference and fits and depth == 3

    def launch(self, kernel: Any, *arguments: Any) -> None:
        tiling = TILINGS[name := kernel.fn.__name__]
        rows, columns = tiling.rows, min(self.width, tiling.max_columns)
        if name in MATRIX_KERNELS:
            max_length = MAX_WEIGHT_TILE_BYTES // (self.width * self.dtype.itemsize)
            rows, columns = min(rows, 2 * max_length), min(columns, max_length)
        if limit := tiling.programs_per_multiprocessor:
            program_count = count_programs(self.neighbours.view(-1), rows, limit)
        else:
            program_count = count_tiles(len(self.neighbours), rows)
        kernel[program_count, self.width // columns](
            *arguments,
            self.jet_size,
            *self.neighbours.shape,
            self.width,
            self.training,
            rows,
            columns,
            num_warps=tiling.warp_count,
        )


class _EdgeConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        launcher: _Launcher,
        valid_count: Tensor,
        modules: list[nn.BatchNorm1d],
        inputs: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        """`parameters` are the weights, and then the bias and the weight of each of `modules`."""
        *weights, shortcut_weight = parameters[: -2 * len(modules)]
        norms, depth = bind_norms(modules), len(weights)
        shortcut_norm, input_norm = norms[depth], norms[-1] if len(norms) > depth + 1 else None
        launch, neighbours, width = launcher.launch, launcher.neighbours, launcher.width
        if input_norm is not None and launcher.training:
            accumulate_moments(inputs, valid_count, input_norm)
        projected = inputs.new_empty(3, len(inputs), width, dtype=launcher.dtype).unbind()
        launch(
            edge_forward.project_particles,
            *(inputs, input_norm, weights[0], shortcut_weight, projected, shortcut_norm),
            *(inputs.shape[1], get_tile_width(inputs.shape[1])),
        )
        outputs = inputs.new_empty(len(inputs), width)
        if launcher.can_skip_edges(depth):
            layers = (norms[0], weights[1], norms[1], weights[2], norms[2], shortcut_norm)
            launch(edge_forward.infer_block, projected, neighbours, *layers, outputs)
            return outputs
        edges = [projected[0].new_empty(neighbours.numel(), width) for _ in weights]
        launch(edge_forward.gather_edges, projected, neighbours, edges[0], norms[0])
        for index in range(1, depth):
            layer = (weights[index], edges[index], norms[index])
            launch(edge_forward.apply_layer, edges[index - 1], norms[index - 1], *layer)
        shortcut = (projected[2], shortcut_norm)
        launch(edge_forward.aggregate_edges, edges[-1], norms[depth - 1], *shortcut, outputs)
        ctx.launcher, ctx.norms, ctx.input_norm, ctx.depth = launcher, norms, input_norm, depth
        ctx.save_for_backward(inputs, outputs, projected[2], *edges, *weights, shortcut_weight)
        return outputs

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, outputs, shortcut_products, *rest = ctx.saved_tensors
        launch, neighbours, depth = ctx.launcher.launch, ctx.launcher.neighbours, ctx.depth
        edges, weights = rest[:depth], rest[depth:]
        input_grad, source_grad, *accumulators = allocate_zeros(
            inputs.device,
            *(tensor.shape for tensor in (inputs, outputs, *weights)),
            *((2, len(norm.weight)) for norm in ctx.norms),
        )
        weight_grads, sums = accumulators[: depth + 1], accumulators[depth + 1 :]
        *layers, shortcut = zip([*edges, shortcut_products], ctx.norms, sums, strict=False)
        gradient = edge_grad = torch.empty_like(shortcut_products)
        launch(
            edge_backward.backpropagate_aggregation,
            *(outputs, output_grad.contiguous(), *layers[-1], *shortcut, edge_grad),
        )
        for index in reversed(range(1, depth)):
            result = torch.empty_like(edges[0])
            launch(
                edge_backward.backpropagate_layer,
                *(*layers[index], gradient, *layers[index - 1], result),
                *(weights[index], weight_grads[index], len(result) // len(gradient)),
            )
            gradient = result
        target_grad = torch.empty_like(source_grad)
        launch(
            edge_backward.scatter_edges, *layers[0], gradient, neighbours, target_grad, source_grad
        )
        launch(
            edge_backward.backpropagate_projection,
            *(inputs, ctx.input_norm, sums[-1], input_grad),
            *((weights[0], weights[-1]), (weight_grads[0], weight_grads[-1])),
            *((target_grad, source_grad, edge_grad), *shortcut),
            *(inputs.shape[1], get_tile_width(inputs.shape[1])),
        )
        norm_grads = [row for pair in sums for row in pair.unbind()]
        return None, None, None, None if ctx.input_norm else input_grad, *weight_grads, *norm_grads


def apply_edge_conv(
    particles: Tensor,
    jets: PackedJets,
    neighbours: Tensor,
    weights: Sequence[Tensor],
    norms: Sequence[nn.BatchNorm1d],
    dtype: torch.dtype,
    input_norm: nn.BatchNorm1d | None = None,
) -> Tensor:
    """(P, inputs) `particles` to (P, C), with the matrix products in `dtype`.

    `weights` and `norms` are those of two or more layers of width C, followed by the shortcut's.
    With an `input_norm`, `particles` get no gradient.
    """
    modules = [*norms] if input_norm is None else [*norms, input_norm]
    launcher = _Launcher(
        jets.jet_size,
        neighbours,
        len(weights[0]),
        norms[0].training,
        dtype,
        torch.is_grad_enabled(),
    )
    parameters = [tensor for module in modules for tensor in (module.bias, module.weight)]
    return _EdgeConv.apply(
        launcher, jets.valid_count, modules, particles.contiguous(), *weights, *parameters
    )
