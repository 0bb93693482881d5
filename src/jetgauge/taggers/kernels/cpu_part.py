"""The operators of `ragged_part` on a CPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.jets.compilation import compile_kernel
from jetgauge.jets.container import compute_offsets
from jetgauge.taggers.graph import sum_segments
from jetgauge.taggers.kernels.biased_attention import apply_biased_attention, count_bias_rows
from jetgauge.taggers.kernels.dense import Prologue, apply_dense, compute_norm_affine
from jetgauge.taggers.kernels.lanes import LANES
from jetgauge.taggers.kernels.residual import add_branch
from jetgauge.taggers.particles import Particles

MIN_INVARIANT = 1e-8  # weaver's floor, before the logarithm


@compile_kernel
def _fill_pairs(
    invariants: np.ndarray, pair_index: np.ndarray, momenta: np.ndarray, offsets: np.ndarray
) -> None:
    """The (4, E) kT, z, delta and m^2 of each pair j <= i, and each bias element's pair."""
    pt, phi = np.hypot(momenta[:, 1], momenta[:, 2]), np.arctan2(momenta[:, 2], momenta[:, 1])
    rapidity, pair, bias_row = np.arcsinh(momenta[:, 3] / pt), 0, 0
    for jet in range(len(offsets) - 1):
        start, size = offsets[jet], offsets[jet + 1] - offsets[jet]
        for first in range(0, size, LANES):
            for key in range(size):
                for lane in range(LANES):
                    query = min(first + lane, size - 1)
                    high, low = max(query, key), min(query, key)
                    pair_index[bias_row, lane] = pair + high * (high + 1) // 2 + low
                bias_row += 1
        for i in range(start, start + size):
            for j in range(start, i + 1):
                delta_phi, min_pt = abs(phi[i] - phi[j]), min(pt[i], pt[j])
                delta_phi = min(delta_phi, 2 * math.pi - delta_phi)
                delta = math.sqrt((rapidity[i] - rapidity[j]) ** 2 + delta_phi**2)
                product = momenta[i, 0] * momenta[j, 0]
                for axis in range(1, 4):
                    product -= momenta[i, axis] * momenta[j, axis]
                invariants[0, pair], invariants[1, pair] = min_pt * delta, min_pt / (pt[i] + pt[j])
                invariants[2, pair], invariants[3, pair] = delta, 2 * product * (i != j)
                pair += 1


def _draw_seed(dropout: float) -> int:
    return int(torch.randint(2**31, ())) if dropout else 0


class CpuOperators:
    def __init__(self, network: Any, batch: Particles) -> None:
        self.dtype, counts = network.compute_dtype, batch.counts.numpy()
        self.jet_index, self.jet_count, self.extra_features = (
            batch.jet_of,
            len(counts),
            batch.extra_features,
        )
        self.offsets, self.bias_offsets = (
            torch.from_numpy(compute_offsets(sizes)) for sizes in (counts, count_bias_rows(counts))
        )
        self.features = network.net.embed.input_bn(batch.features)
        invariants = torch.empty(4, int((counts * (counts + 1) // 2).sum()))
        pair_index = torch.empty(int(self.bias_offsets[-1]), LANES, dtype=torch.int64)
        _fill_pairs(*(x.numpy() for x in (invariants, pair_index, batch.momenta, self.offsets)))
        pairs = self._embed_pairs(
            network.net.pair_embed.embed, invariants.clamp_(min=MIN_INVARIANT).log_()
        )
        self.bias = pairs.gather(1, pair_index.view(1, -1).expand(len(pairs), -1)).unflatten(
            1, (-1, LANES)
        )

    def _embed_pairs(self, embed: Any, features: Tensor) -> Tensor:
        """(4, E) to (heads, E). `embed` is a BatchNorm1d, and repeats Conv1d, BatchNorm1d, GELU."""
        (input_norm, *layers), pair_count = embed, features.shape[1]
        variance, mean = torch.var_mean(features, dim=1, correction=0)
        moments = torch.stack([mean, variance.double() + mean.double() ** 2]) * pair_count
        rows = features.new_zeros(pair_count, LANES, dtype=self.dtype)
        rows[:, : len(features)] = features.T
        affine = compute_norm_affine(input_norm, moments, pair_count)
        for depth, (linear, norm) in enumerate(zip(layers[::3], layers[1::3], strict=True)):
            parameters, prologue = (linear.weight.flatten(1), linear.bias), Prologue(gelu=depth > 0)
            rows, moments = apply_dense(rows, *parameters, prologue, affine, True)
            affine = compute_norm_affine(norm, moments, pair_count)
        heads = rows[:, : affine.shape[1]].T.to(
            torch.float32, memory_format=torch.contiguous_format
        )
        return nn.functional.gelu(torch.addcmul(affine[1, :, None], heads, affine[0, :, None])).to(
            self.dtype
        )

    def project(
        self,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: Any = None,
        gelu: bool = False,
        dropout: float = 0.0,
    ) -> Tensor:
        prologue = Prologue(gelu, float(dropout), _draw_seed(dropout))
        if norm is not None and rows.shape[1] % LANES:  # the input features
            rows = norm(rows)
        elif norm is not None:
            prologue = prologue._replace(eps=norm.eps)
            weight, bias = weight * norm.weight, torch.addmv(bias, weight, norm.bias)
        return apply_dense(rows.to(self.dtype), weight, bias, prologue)[0]

    def add_residual(
        self,
        branch: Tensor,
        residual: Tensor,
        dropout: float,
        norm: Any = None,
        scale: Tensor | None = None,
    ) -> Tensor:
        ones = residual.new_ones(residual.shape[1])
        affine = (ones, 0 * ones) if norm is None else (norm.weight, norm.bias)
        options = Prologue(False, float(dropout), _draw_seed(dropout), norm.eps if norm else 0.0)
        return add_branch(
            branch, residual, torch.stack([*affine, ones if scale is None else scale]), options
        )

    def attend(self, qkv: Tensor, dropout: float) -> Tensor:
        offsets = (self.offsets, self.bias_offsets)
        return apply_biased_attention(qkv, self.bias, *offsets, float(dropout), _draw_seed(dropout))

    def attend_tokens(
        self, queries: Tensor, token_kv: Tensor, particle_kv: Tensor, head_count: int
    ) -> Tensor:
        jet_index = torch.cat([torch.arange(self.jet_count), self.jet_index])
        keys, values = (
            torch.cat([token_kv, particle_kv]).float().unflatten(1, (2, head_count, -1)).unbind(1)
        )
        queries = queries.float().index_select(0, jet_index).view_as(keys)
        scores = (queries * keys).sum(dim=2) * keys.shape[2] ** -0.5
        index, token_scores = jet_index[:, None].expand_as(scores), scores[: self.jet_count]
        maxima = token_scores.detach().scatter_reduce(0, index, scores.detach(), "amax")
        weights = (scores - maxima[jet_index]).exp()
        weights = weights / sum_segments(weights, jet_index, self.jet_count).index_select(
            0, jet_index
        )
        return sum_segments((weights[..., None] * values).flatten(1), jet_index, self.jet_count)
