"""The operators of `ragged_part` on a GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jetgauge.jets.features import KINEMATIC_FEATURES
from jetgauge.taggers.kernels.gpu.attention import apply_attention
from jetgauge.taggers.kernels.gpu.batch_norm import apply_batch_norm
from jetgauge.taggers.kernels.gpu.class_attention import apply_class_attention
from jetgauge.taggers.kernels.gpu.layer_norm import apply_layer_norm
from jetgauge.taggers.kernels.gpu.packing import PackedJets, pack_jets
from jetgauge.taggers.kernels.gpu.pair_bias import (
    PairLayout,
    build_pair_layout,
    compute_pair_features,
    expand_bias,
)
from jetgauge.taggers.kernels.gpu.residual import add_branch
from jetgauge.taggers.kernels.gpu.tiles import draw_seeds

PAIR_COLUMNS = [KINEMATIC_FEATURES.index(x) for x in ("delta_rapidity", "delta_phi", "log_pt")]


class PackedPairs(NamedTuple):
    jets: PackedJets  # with standardised features
    layout: PairLayout
    pair_features: Tensor  # (E, 4)
    bias_capacity: int
    extra_features: Tensor | None


def prepare_batch(
    network: Any, table: Tensor, starts: Tensor, offsets: Tensor, capacities: Sequence[int]
) -> PackedPairs:
    capacity, pair_capacity, bias_capacity = capacities
    jets = pack_jets(table, starts, offsets, capacity)
    layout, max_particles = build_pair_layout(jets.offsets), network.inputs.max_particles
    pairs = compute_pair_features(jets, layout, PAIR_COLUMNS, pair_capacity, max_particles)
    standard_count = table.shape[1] - network.inputs.extra_features.count
    missing_count = network.net.embed.input_bn.num_features - standard_count
    extra_features = jets.features[:, standard_count:] if standard_count < table.shape[1] else None
    features = nn.functional.pad(jets.features[:, :standard_count], (0, missing_count))
    features[:, : len(KINEMATIC_FEATURES)].sub_(network.centre).div_(network.scale)
    return PackedPairs(
        jets._replace(features=features), layout, pairs, bias_capacity, extra_features
    )


def _apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return nn.functional.linear(inputs, weight.flatten(1).to(inputs.dtype), bias.to(inputs.dtype))


def _embed_pairs(embed: Any, batch: PackedPairs, dtype: torch.dtype) -> Tensor:
    """`embed` is a BatchNorm1d, and then repeats a 1x1 Conv1d, BatchNorm1d and GELU."""
    (input_norm, *layers), valid_count = embed, batch.layout.pair_offsets[-1]
    rows = apply_batch_norm(input_norm, batch.pair_features, valid_count).to(dtype)
    for linear, norm in zip(layers[::3], layers[1::3], strict=True):
        rows = _apply_linear(rows, linear.weight, linear.bias)
        rows = apply_batch_norm(norm, rows, valid_count, gelu=True)
    return rows


class GpuOperators:
    def __init__(self, network: Any, batch: PackedPairs) -> None:
        net, jets = network.net, batch.jets
        self.dtype, self.max_particles = network.compute_dtype, network.inputs.max_particles
        self.layout, self.extra_features = batch.layout, batch.extra_features
        self.jet_index, self.jet_count = jets.jet_index, jets.jet_count
        self.features = apply_batch_norm(net.embed.input_bn, jets.features, jets.valid_count)
        pairs = _embed_pairs(net.pair_embed.embed, batch, self.dtype)
        self.bias = expand_bias(pairs, jets, self.layout, batch.bias_capacity, self.max_particles)
        self.seeds = iter(draw_seeds(4 * len(net.blocks), pairs.device) if net.training else ())

    def _get_seed(self, dropout: float) -> Tensor | None:
        return next(self.seeds) if dropout else None

    def project(
        self,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: Any = None,
        gelu: bool = False,
        dropout: float = 0.0,
    ) -> Tensor:
        if norm is not None:
            rows = apply_layer_norm(norm, rows, self.dtype, gelu, dropout, self._get_seed(dropout))
        return _apply_linear(rows.to(self.dtype), weight, bias)

    def add_residual(
        self,
        branch: Tensor,
        residual: Tensor,
        dropout: float,
        norm: Any = None,
        scale: Tensor | None = None,
    ) -> Tensor:
        return add_branch(branch, residual, norm, scale, dropout, self._get_seed(dropout))

    def attend(self, qkv: Tensor, dropout: float) -> Tensor:
        return apply_attention(qkv, self.bias, self.layout, dropout, self._get_seed(dropout))

    def attend_tokens(
        self, queries: Tensor, token_kv: Tensor, particle_kv: Tensor, head_count: int
    ) -> Tensor:
        sizes = (head_count, self.max_particles)
        return apply_class_attention(queries, token_kv, particle_kv, self.layout.offsets, *sizes)
