"""A batch of particles, ragged or padded, and the base class of taggers that take one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.jets.container import Jets
from jetgauge.jets.features import (
    ID_FEATURES,
    KINEMATIC_FEATURES,
    compute_particle_features,
    select_leading_particles,
)
from jetgauge.taggers.base import Inputs, Tagger
from jetgauge.taggers.graph import sum_segments

KINEMATIC_COUNT, TYPES = len(KINEMATIC_FEATURES), len(ID_FEATURES)
FEATURES = KINEMATIC_COUNT + TYPES
TYPICAL_COUNT = 50  # the divisor of sum pooling, which unlike a mean preserves the multiplicity
LENGTH_RATIO, MAX_GROUPS = 1.4, 4  # With more groups, call overhead exceeds the padding saved.


@dataclass(frozen=True)
class Group:
    """G jets of similar length, padded to length N."""

    jets: Tensor  # (G,) jet indices in the batch
    particles: Tensor  # (G, N) particle indices in the batch; padding repeats a jet's last particle
    mask: Tensor  # (G, N) true for a real particle

    def pad(self, rows: Tensor) -> Tensor:
        """(P, C) to (G, N, C), with zeros for padding."""
        padded = rows.index_select(0, self.particles.flatten()).unflatten(0, self.mask.shape)
        return padded * self.mask[..., None]

    def mean(self, padded: Tensor) -> Tensor:
        """(G, N, C) to the (G, C) mean over real particles."""
        mask = self.mask[..., None]
        return padded.where(mask, 0).sum(dim=1) / mask.sum(dim=1)


@dataclass(frozen=True)
class Particles:
    """The P particles of J jets, ordered by jet, and within a jet by descending pT."""

    features: Tensor  # (P, 13) as in `jets.features`, with the 7 kinematic ones standardised
    momenta: Tensor  # (P, 4) E, px, py, pz in GeV; in float64, for accurate Minkowski products
    counts: Tensor  # (J,) particles per jet
    jet_of: Tensor  # (P,) each particle's jet index
    extra_features: Tensor | None = None  # (P, E) standardised, if `inputs` names any

    @property
    def types(self) -> Tensor:
        """(P, 6) five flags and the charge, or zeros without particle ids."""
        return self.features[:, KINEMATIC_COUNT:]

    def sum(self, rows: Tensor) -> Tensor:
        """(P, C) to each jet's (J, C) sum."""
        return sum_segments(rows, self.jet_of, len(self.counts))

    def by_length(
        self, function: Callable[[Group], Tensor], min_length: int = 1, cpu_rows: int = 0
    ) -> Tensor:
        """(J, ...) results in batch order of `function`, which maps a `Group` to (G, ...).

        Each group is padded to at least `min_length`. Jets are grouped only within the batch,
        which stays a random sample: a whole batch of one length would be mostly of one class, and
        batch normalisation would remove the multiplicity. With `cpu_rows`, a CPU gets groups of
        about so many particles, which suits a wide network: they pad less and fit the cache.
        """
        groups = list(self._iterate_groups(min_length, cpu_rows * self.counts.is_cpu))
        order = torch.cat([group.jets for group in groups]).argsort()
        return torch.cat([function(group) for group in groups])[order]

    def _iterate_groups(self, min_length: int, max_rows: int) -> Iterator[Group]:
        counts, jets = self.counts.sort(descending=True, stable=True)
        offsets = (self.counts.cumsum(0) - self.counts)[jets]
        lengths, start = counts.cpu().numpy(), 0
        for remaining in reversed(range(len(lengths) if max_rows else MAX_GROUPS)):
            stop = (lengths * LENGTH_RATIO > lengths[start]).sum() if remaining else len(lengths)
            if max_rows:
                stop = min(stop, start + max(1, max_rows // lengths[start]))
            positions = torch.arange(max(lengths[start], min_length), device=counts.device)
            last_position = counts[start:stop, None] - 1
            particles = offsets[start:stop, None] + positions.minimum(last_position)
            yield Group(jets[start:stop], particles, positions <= last_position)
            if (start := stop) == len(lengths):
                return


class ParticleTagger(Tagger):
    """A tagger whose batch is `Particles`. The feature count does not depend on `particle_ids`."""

    bf16_devices: tuple[str, ...] = ("cuda",)  # CPU attention is several times slower in bfloat16.
    gpu_batch_particles = 20_000  # about a million pairs, which fit into any GPU's memory
    centre: Tensor
    scale: Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.register_buffer("centre", torch.zeros(KINEMATIC_COUNT))
        self.register_buffer("scale", torch.ones(KINEMATIC_COUNT))

    @override
    def adapt(self, jets: Jets) -> None:
        values, _ = compute_particle_features(jets, self.inputs.max_particles, particle_ids=False)
        std = values.std(axis=0)
        self.centre = self.as_tensor(values.mean(axis=0))
        # A feature can be constant, such as the pT fraction in one-particle jets.
        self.scale = self.as_tensor(np.where(std > 1e-6, std, 1))

    @override
    def prepare(self, jets: Jets) -> Particles:
        values, offsets = compute_particle_features(
            jets, self.inputs.max_particles, self.inputs.particle_ids
        )
        features = nn.functional.pad(self.as_tensor(values), (0, FEATURES - values.shape[1]))
        features[:, :KINEMATIC_COUNT] = (features[:, :KINEMATIC_COUNT] - self.centre) / self.scale
        counts = np.diff(offsets)
        indices, jet_of = select_leading_particles(jets, self.inputs.max_particles)
        pt, rapidity, phi = jets.pt[indices], jets.rapidity[indices], jets.phi[indices]
        directions = [np.cosh(rapidity), np.cos(phi), np.sin(phi), np.sinh(rapidity)]
        momenta = pt[:, None] * np.stack(directions, axis=1)
        tensors = (torch.as_tensor(x, device=features.device) for x in (momenta, counts, jet_of))
        return replace(Particles(features, *tensors), extra_features=self.extra_features(jets))


class Conditioning(nn.Module):
    """Adds a linear function of `r` and of the extra features to each particle's `width` channels.

    The weight of r is initialised to zero: after a short training, random initial values would be
    mistaken for a dependence on r.
    """

    def __init__(self, inputs: Inputs, width: int) -> None:
        super().__init__()
        if inputs.conditions:
            self.weight = nn.Parameter(torch.zeros(inputs.conditions, width))
        if count := inputs.extra_features.count:
            self.extra_features = nn.Parameter(torch.randn(count, width) / FEATURES**0.5)

    def forward(self, rows: Tensor, batch: Particles, r: Tensor | None) -> Tensor:
        if batch.extra_features is not None:
            rows = rows + batch.extra_features @ self.extra_features
        return rows if r is None else rows + (r @ self.weight).index_select(0, batch.jet_of)
