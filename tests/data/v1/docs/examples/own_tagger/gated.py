"""A complete tagger of one's own: a sum over particles, each weighted by a learned gate."""

import torch
from torch import Tensor, nn

from jetgauge import Conditioning, Inputs, Particles, ParticleTagger


class GatedSum(ParticleTagger):
    def __init__(self, inputs: Inputs, width: int = 32) -> None:
        super().__init__(inputs)
        self.embed = nn.Linear(13, width)
        self.condition = Conditioning(inputs, width)  # lets r in, for conditional training
        self.values = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.gate = nn.Sequential(nn.ReLU(), nn.Linear(width, 1), nn.Sigmoid())
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, batch: Particles, r: Tensor | None = None) -> Tensor:
        particles = self.condition(self.embed(batch.features), batch, r)  # (P, width)
        jets = batch.sum(self.gate(particles) * self.values(particles))  # (J, width)
        return torch.squeeze(self.head(jets / 50), 1)  # (J,) logits
