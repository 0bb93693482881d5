"""ParticleNet as it was published with JetClass (arXiv:2202.03772): weaver's inputs and pooling."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets
from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs, Tagger
from jetgauge.taggers.edgeconv import EdgeConv
from jetgauge.taggers.graph import Graph, sum_segments
from jetgauge.taggers.jetclass_inputs import (
    count_variables,
    extract_published_weights,
    prepare_particles,
)
from jetgauge.taggers.particles import Conditioning, Particles

TAGGERS = {
    "particlenet_jetclass": Entry(
        "JetClassParticleNet",
        "ParticleNet (JetClass)",
        paper=Preset(
            {"variables": "kinpid", "neighbours": 16, "blocks": [[64] * 3, [128] * 3, [256] * 3]}
            | {"dense": 256, "dropout": 0.1},
            {"epochs": 20, "batch_size": 384, "learning_rate": 3e-3, "max_particles": 128},
            cost=15,
            memory_mb=2000,
        ),
        small=Preset(
            {"neighbours": 7, "blocks": [[32] * 2] * 2, "dense": 64},
            {"epochs": 10, "max_particles": 128},
        ),
    )
}
# Patterns of weaver's keys, and their replacements.
KEY_TRANSLATIONS = {
    r"bn_fts\.": "input_norm.",
    r"edge_convs\.(\d+)\.convs\.(\d+)\.weight": r"blocks.\1.layers.\2.mean",
    r"edge_convs\.(\d+)\.bns\.": r"blocks.\1.norms.",
    r"edge_convs\.(\d+)\.sc\.weight": r"blocks.\1.shortcut.mean",
    r"edge_convs\.(\d+)\.sc_bn\.": r"blocks.\1.shortcut_norm.",
    r"fc\.0\.0\.": "head.0.",
    r"fc\.1\.": "head.3.",
}


class Batch(NamedTuple):
    particles: Particles
    rows: Tensor  # (P,) each particle's row among the R rows of the graph
    graph: Graph  # neighbours in deta and dphi


class JetClassParticleNet(Tagger):
    """In weaver, a jet with too few particles has neighbours among its padding, which is 0.

    Such a jet therefore gets empty rows here, until every particle has `neighbours` edges.
    """

    merges_ties = True  # weaver does not, so nearly equal distances may select other neighbours.

    def __init__(
        self,
        inputs: Inputs,
        variables: str,
        neighbours: int,
        blocks: Sequence[Sequence[int]],
        dense: int,
        dropout: float,
    ) -> None:
        super().__init__(inputs)
        self.variable_set, self.neighbours = variables, neighbours
        widths = [count_variables(variables), *(block[-1] for block in blocks)]
        self.input_norm = nn.BatchNorm1d(widths[0])
        self.blocks = nn.ModuleList(
            EdgeConv(width, block, bayesian=False)
            for (width, _), block in zip(pairwise(widths), blocks, strict=True)
        )
        self.condition = Conditioning(inputs, widths[0])
        self.head = nn.Sequential(
            nn.Linear(widths[-1], dense),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(dense, inputs.output_count),
        )

    def convert_foreign_weights(self, content: Any) -> dict[str, Tensor]:
        """From weaver's state dict. Its last layer is kept only if it has as many outputs."""
        stored = extract_published_weights(self, content, "bn_fts.weight", self.variable_set)
        if stored is None:
            return super().convert_foreign_weights(content)
        weights = {}
        for key, value in stored.items():
            for pattern, replacement in KEY_TRANSLATIONS.items():
                key = re.sub(f"^{pattern}", replacement, key)
            weights[key] = value.flatten(1) if value.ndim > 2 else value
        optional = ("head.3.", "condition.", "extra_features.")
        if missing := [
            x for x in self.state_dict() if not (x in weights or x.startswith(optional))
        ]:
            raise JetgaugeError(f"has no weights for {missing[0]}")
        if len(weights.get("head.3.bias", ())) != self.inputs.output_count:
            weights = {key: x for key, x in weights.items() if not key.startswith("head.3.")}
        return weights

    def prepare(self, jets: Jets) -> Batch:
        particles = prepare_particles(self, jets, self.variable_set)
        counts = particles.counts
        offsets = nn.functional.pad(counts.clamp(min=self.neighbours + 1).cumsum(0), (1, 0))
        shifts = offsets[:-1] - (counts.cumsum(0) - counts)
        rows = torch.arange(len(particles.jet_of), device=counts.device) + shifts[particles.jet_of]
        # `Graph` merges ties only among points of two coordinates.
        points = particles.features.new_zeros(int(offsets[-1]), 2 if self.merges_ties else 3)
        points[rows, :2] = particles.features[:, -2:]
        return Batch(particles, rows, Graph.from_points(points, offsets, self.neighbours))

    def forward(self, batch: Batch, r: Tensor | None = None) -> Tensor:
        particles, rows, graph = batch
        features = self.condition(self.input_norm(particles.features), particles, r)
        for depth, block in enumerate(self.blocks):
            padded = features.new_zeros(len(graph.jet_of), features.shape[1])
            padded = padded.index_copy(0, rows, features)
            if depth:
                graph = graph.recompute_neighbours(padded)
            features = block(padded, graph, self.compute_dtype).index_select(0, rows)
        counts = particles.counts
        mean = sum_segments(features, particles.jet_of, len(counts)) / counts[:, None]
        return self.head(mean).squeeze(1)
