"""The Particle Transformer (arXiv:2202.03772), from the package weaver-core."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from weaver.nn.model.ParticleTransformer import ParticleTransformer

from jetgauge.jets.container import Jets
from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.feature_table import compute_feature_table
from jetgauge.taggers.graph import NUMBA_MIN_WIDTH, has_kernels
from jetgauge.taggers.kernels.cpu_part import CpuOperators
from jetgauge.taggers.kernels.lanes import LANES
from jetgauge.taggers.kernels.ragged_part import compute_logits
from jetgauge.taggers.kernels.toolchain import supports_triton
from jetgauge.taggers.pairs import Pairs
from jetgauge.taggers.particles import FEATURES, Conditioning, Group, Particles, ParticleTagger

TAGGERS = {
    "part": Entry(
        "ParT",
        "ParT",
        paper=Preset(
            {"embedding": [128, 512, 128], "pair_embedding": [64, 64, 64], "heads": 8}
            | {"blocks": 8, "class_blocks": 2, "dropout": 0.1},
            {"optimiser": "ranger", "learning_rate": 1e-3, "weight_decay": 0.01}
            | {"schedule": "cosine", "epochs": 20, "batch_size": 512, "max_particles": 128}
            | {"patience": 20},
            cost=30,
            memory_mb=8000,
        ),
        small=Preset(
            {"embedding": [32, 32], "pair_embedding": [8], "heads": 2}
            | {"blocks": 2, "class_blocks": 1, "dropout": 0.0},
            {"epochs": 6, "batch_size": 64, "learning_rate": 3e-3},
            cost=2,
        ),
        requires="weaver-core~=0.5.5",
    )
}
TRITON_MAX_PARTICLES, TRITON_MAX_WIDTH, TRITON_MAX_HEAD_WIDTH = 256, 1024, 64
TRITON_BATCH_PARTICLES = 100_000  # in a prediction, which then takes at most 4 GB


class ParT(ParticleTagger):
    """The package's parameters, with kernels for unpadded jets and its layers as the reference."""

    allows_triton = False  # `move_to_device` sets this from `Hardware.steps`.

    def __init__(
        self,
        inputs: Inputs,
        embedding: Sequence[int],
        pair_embedding: Sequence[int],
        heads: int,
        blocks: int,
        class_blocks: int,
        dropout: float,
    ) -> None:
        super().__init__(inputs)
        self.net = ParticleTransformer(
            FEATURES,
            num_classes=inputs.output_count,
            embed_dims=embedding,
            pair_embed_dims=pair_embedding,
            use_pre_activation_pair=False,
            num_heads=heads,
            num_layers=blocks,
            num_cls_layers=class_blocks,
            block_params=dict.fromkeys(("dropout", "attn_dropout", "activation_dropout"), dropout),
            trim=False,
        )
        self.condition = Conditioning(inputs, embedding[-1])
        self.fits_numba = embedding[-1] >= NUMBA_MIN_WIDTH and not any(x % LANES for x in embedding)
        if self.fits_numba:
            self.bf16_devices = ("cpu", "cuda")
        self.fits_triton = (
            inputs.max_particles <= TRITON_MAX_PARTICLES
            and max(*embedding, *pair_embedding) <= TRITON_MAX_WIDTH
            and embedding[-1] // heads <= TRITON_MAX_HEAD_WIDTH
        )

    @property
    def uses_triton(self) -> bool:
        return self.allows_triton and self.fits_triton and supports_triton(self.net.cls_token)

    @property
    def gpu_batch_particles(self) -> int:  # type: ignore[override]
        return TRITON_BATCH_PARTICLES if self.uses_triton else super().gpu_batch_particles

    def has_weight_decay(self, name: str, parameter: Tensor) -> bool:
        """weaver exempts the vectors and the class token."""
        return parameter.ndim > 1 and name != "net.cls_token"

    def count_rows(self, counts: Any) -> list[Any]:
        """The rows that jets of `counts` particles take, for each capacity of `prepare_padded`."""
        from jetgauge.taggers.kernels.gpu.pair_bias import count_pairs

        return [counts, *count_pairs(counts)]

    def prepare(self, jets: Jets) -> Any:
        if not self.uses_triton:
            return super().prepare(jets)
        table, offsets = compute_feature_table(self, jets)
        capacities = [int(rows.sum()) for rows in self.count_rows(np.diff(offsets))]
        device_offsets = torch.as_tensor(offsets, device=table.device)
        return self.prepare_padded(table, device_offsets[:-1], device_offsets, capacities)

    def prepare_padded(
        self, table: Tensor, starts: Tensor, offsets: Tensor, capacities: Sequence[int]
    ) -> Any:
        """As `ParticleNet.prepare_padded`, but only if `uses_triton`."""
        from jetgauge.taggers.kernels.gpu.part import prepare_batch

        return prepare_batch(self, table, starts, offsets, capacities)

    def forward(self, batch: Any, r: Tensor | None = None) -> Tensor:
        if self.uses_triton:
            from jetgauge.taggers.kernels.gpu.part import GpuOperators

            return compute_logits(self, GpuOperators(self, batch), r)
        if self.fits_numba and has_kernels(self.net.cls_token):
            return compute_logits(self, CpuOperators(self, batch), r)
        return self._compute_reference_logits(batch, r)

    def _compute_reference_logits(self, batch: Particles, r: Tensor | None) -> Tensor:
        net, pairs = self.net, Pairs.from_batch(batch, lower=True)
        # In float64: in float32, the mass of a close pair is rounding noise.
        pair_momenta = pairs.gather_endpoints(batch.momenta.roll(-1, dims=1))
        invariants = net.pair_embed.pairwise_lv_fts(*pair_momenta).type_as(batch.features)
        with self.autocast():
            rows = net.embed(batch.features.T[None])[0]
            biases = net.pair_embed.embed(invariants.T[None])[0].T.contiguous()
        rows = self.condition(rows.type_as(invariants), batch, r)
        first_pair = torch.searchsorted(pairs.i, torch.arange(rows.shape[0], device=rows.device))

        def compute_class_tokens(group: Group) -> Tensor:
            i, j = group.particles[:, :, None], group.particles[:, None, :]
            pair = first_pair[i.maximum(j)] + i.minimum(j) - i[:, :1]
            bias = biases.index_select(0, pair.flatten()).view(*pair.shape, -1).permute(0, 3, 1, 2)
            tokens, token = group.pad(rows), net.cls_token.expand(len(pair), -1, -1)
            with self.autocast():
                for block in net.blocks:
                    tokens = block(tokens, padding_mask=~group.mask, attn_mask=bias)
                for block in net.cls_blocks:
                    token = block(tokens, x_cls=token, padding_mask=~group.mask)
            return token[:, 0]

        return net.fc(net.norm(batch.by_length(compute_class_tokens))).squeeze(1)
