"""Deep Sets as a Particle Flow Network (arXiv:1810.05165): F of the sum over particles of Φ."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.particles import (
    FEATURES,
    TYPICAL_COUNT,
    Conditioning,
    Particles,
    ParticleTagger,
)

TAGGERS = {
    "pfn": Entry(
        "ParticleFlow",
        "PFN",
        paper=Preset(
            {"particle_layers": [100, 100, 256], "jet_layers": [100, 100, 100]},
            {"optimiser": "adam", "learning_rate": 1e-3, "schedule": "constant"}
            | {"weight_decay": 0, "batch_size": 1000, "epochs": 100, "patience": 10},
            cost=0.4,
        ),
        small=Preset(
            {"particle_layers": [64, 64, 64], "jet_layers": [64, 64]}, {"epochs": 10}, cost=0.13
        ),
    )
}


def build_dense_layers(widths: Sequence[int]) -> nn.Sequential:
    """A Linear and a ReLU for each consecutive pair of `widths`."""
    return nn.Sequential(*(x for size in pairwise(widths) for x in (nn.Linear(*size), nn.ReLU())))


class ParticleFlow(ParticleTagger):
    def __init__(
        self, inputs: Inputs, particle_layers: Sequence[int], jet_layers: Sequence[int]
    ) -> None:
        super().__init__(inputs)
        self.embed = nn.Linear(FEATURES, particle_layers[0])
        self.condition = Conditioning(inputs, particle_layers[0])
        self.particle_layers = build_dense_layers(particle_layers)
        self.jet_layers = build_dense_layers([particle_layers[-1], *jet_layers])
        self.out = nn.Linear(jet_layers[-1], inputs.output_count)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")

    def forward(self, batch: Particles, r: Tensor | None = None) -> Tensor:
        embedded = self.condition(self.embed(batch.features), batch, r).relu()
        with self.autocast():
            latent = self.particle_layers(embedded)
        pooled = batch.sum(latent.type_as(embedded)) / TYPICAL_COUNT
        return self.out(self.jet_layers(pooled)).squeeze(1)
