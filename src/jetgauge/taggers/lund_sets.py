"""Lund sets: a sum over particles, each described by its position in the cascade.

A particle attends to its likely emitters through the Lund coordinates of each pair. There is no
message passing, so the network's cost is linear in the multiplicity.
"""

import math
from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn

from jetgauge.jets.container import compute_offsets
from jetgauge.jets.features import KINEMATIC_FEATURES
from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.kernels import emitters as emitter_kernels
from jetgauge.taggers.kernels.emitters import HARDEST_CONE, MIN_ANGLE, OUTSIDE_FACTOR, TIE_TOLERANCE
from jetgauge.taggers.particles import (
    FEATURES,
    KINEMATIC_COUNT,
    Conditioning,
    Particles,
    ParticleTagger,
)
from jetgauge.taggers.pfn import build_dense_layers

TAGGERS = {
    "lund_sets": Entry(
        "LundSets",
        "Lund sets",
        paper=Preset(
            {"emitters": 5, "pair_layers": [32, 32], "heads": 4}
            | {"particle_layers": [64, 64, 64], "jet_layers": [64]},
            {"epochs": 12, "learning_rate": 0.015},
            cost=0.45,
        ),
        small=Preset(
            {"pair_layers": [16, 16], "particle_layers": [32, 32]},
            {"epochs": 10, "learning_rate": 0.015},
            cost=0.27,
        ),
    )
}
GEOMETRY = [KINEMATIC_FEATURES.index(x) for x in ("delta_rapidity", "delta_phi", "log_pt")]
PAIR_FEATURES, CASCADE_FEATURES, HEAD_WIDTH = 8, 4, 3
CONE_EDGE_WIDTH = 0.02  # in ln angle
LOGIT_SCALE = 4  # The attention must learn to switch an emitter off sharply.
POOLING_DIVISOR = 10


def find_emitters(
    geometry: Tensor, counts: Tensor, jet_of: Tensor, emitter_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The reference implementation of `kernels.emitters`, which a GPU and an export also use."""
    slots = torch.arange(counts.max().clamp(min=emitter_count), device=counts.device)  # type: ignore
    last = counts[jet_of, None] - 1
    others = (counts.cumsum(0) - counts)[jet_of, None] + slots.minimum(last)  # (P, N)
    rapidity, phi, log_pt = (x[others] - x[:, None] for x in geometry.unbind(1))
    is_earlier = others < torch.arange(jet_of.shape[0], device=counts.device)[:, None]
    is_harder = ((log_pt > 0) | ((log_pt == 0) & is_earlier)) & (slots <= last)
    rank = is_harder.long().sum(dim=1)
    angles = MIN_ANGLE**2 + rapidity**2 + phi**2
    cones = angles.where(is_harder, math.inf).amin(dim=1).where(rank > 0, HARDEST_CONE**2)
    keys = angles * (1 + TIE_TOLERANCE * rank[others].type_as(angles))
    keys = keys.where(angles <= cones[others] * (1 + TIE_TOLERANCE), keys * OUTSIDE_FACTOR**2)
    keys = keys.where(rank[others] > 0, 0.0).where(is_harder, math.inf)
    keys, chosen = keys.topk(emitter_count, dim=1, largest=False)
    is_valid = keys < math.inf
    log_angle = angles.gather(1, chosen).where(is_valid, 1.0).log() / 2
    return others.gather(1, chosen).where(is_valid, -1), log_angle, cones.log() / 2


def describe_cascade(
    log_pt: Tensor, charge: Tensor, emitters: Tensor, log_angle: Tensor, log_cone: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """(P, C) particle features, (P, K, C) pair features and the (P, K) bias of the attention.

    The arguments are (P,) ln pT and charges, and the results of `find_emitters`. The constants
    shift and scale each logarithm to about [-1, 1].
    """
    is_valid = emitters >= 0
    emitters = emitters.where(
        is_valid, torch.arange(log_pt.shape[0], device=log_pt.device)[:, None]
    )
    log_z = log_pt - log_pt[emitters[:, 0]]
    log_ratio = log_angle - log_cone[emitters]
    is_hardest = (~is_valid[:, 0]).type_as(log_pt)
    pairs = [
        (log_angle + 3) / 2,
        (log_angle + log_z[:, None] + 6) / 2,  # ln kT
        (log_z[emitters] + 2) / 2,
        (log_angle - log_cone[:, None]).clamp(max=4) / 2,
        log_ratio.clamp(-4, 4) / 2,
        (log_ratio / CONE_EDGE_WIDTH).clamp(-1, 1),
        is_hardest[emitters],
        charge[emitters] * charge[:, None],
    ]
    features = [(log_z + 3) / 2, (log_cone + 3) / 2, (log_angle[:, 0] + 3) / 2, is_hardest]
    # Soft emission has a density of 1 / angle^2.
    bias = (-2 * log_angle).where(is_valid, -1e4)
    return torch.stack(features, dim=1), torch.stack(pairs, dim=2) * is_valid[..., None], bias


class LundSets(ParticleTagger):
    fits_numba = True  # An export turns it off, since a kernel leaves no trace.

    def __init__(
        self,
        inputs: Inputs,
        emitters: int,
        pair_layers: Sequence[int],
        heads: int,
        particle_layers: Sequence[int],
        jet_layers: Sequence[int],
    ) -> None:
        super().__init__(inputs)
        self.emitter_count, self.head_count = emitters, heads
        self.pair_layers = build_dense_layers([PAIR_FEATURES, *pair_layers])
        self.attention = nn.Linear(pair_layers[-1], heads * (1 + HEAD_WIDTH))
        self.embed = nn.Linear(FEATURES + CASCADE_FEATURES + heads * HEAD_WIDTH, particle_layers[0])
        self.condition = Conditioning(inputs, particle_layers[0])
        self.particle_layers = build_dense_layers(particle_layers)
        self.jet_layers = build_dense_layers([particle_layers[-1], *jet_layers])
        self.out = nn.Linear(jet_layers[-1], inputs.output_count)

    def _describe_cascade(self, batch: Particles) -> tuple[Tensor, Tensor, Tensor]:
        geometry = (batch.features[:, :KINEMATIC_COUNT] * self.scale + self.centre)[:, GEOMETRY]
        if self.fits_numba and geometry.is_cpu:
            offsets, values = compute_offsets(batch.counts.numpy()), geometry.double().contiguous()
            arrays = emitter_kernels.find_emitters(offsets, values.numpy(), self.emitter_count)
            results = torch.as_tensor(arrays[0]), *map(self.as_tensor, arrays[1:])
        else:
            results = find_emitters(geometry, batch.counts, batch.jet_of, self.emitter_count)
        return describe_cascade(geometry[:, 2], batch.types[:, -1], *results)

    @override
    def forward(self, batch: Particles, r: Tensor | None = None) -> Tensor:
        features, pairs, bias = self._describe_cascade(batch)
        with self.autocast():
            pairs = self.attention(self.pair_layers(pairs)).type_as(bias)
        logits, values = pairs.split([self.head_count, self.head_count * HEAD_WIDTH], dim=2)
        weights = (LOGIT_SCALE * logits + bias[..., None]).softmax(dim=1)
        attended = (weights.repeat(1, 1, HEAD_WIDTH) * values).sum(dim=1)
        embedded = self.embed(torch.cat([batch.features, features, attended], dim=1))
        embedded = self.condition(embedded, batch, r).relu()
        with self.autocast():
            latent = self.particle_layers(embedded)
        pooled = batch.sum(latent.type_as(embedded)) / POOLING_DIVISOR
        return self.out(self.jet_layers(pooled)).squeeze(1)
