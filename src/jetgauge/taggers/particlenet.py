"""ParticleNet (arXiv:1902.08570) on ragged jets, with plain or Gaussian weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jetgauge.jets.container import Jets
from jetgauge.jets.features import get_feature_names
from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs, Tagger
from jetgauge.taggers.bayesian import Linear
from jetgauge.taggers.edgeconv import EdgeConv
from jetgauge.taggers.feature_table import compute_feature_table
from jetgauge.taggers.graph import Graph, sum_segments
from jetgauge.taggers.kernels.toolchain import supports_triton

LITE = {"neighbours": 7, "blocks": [[32] * 3, [64] * 3], "dense": 128, "dropout": 0.1}
FULL = {"neighbours": 16, "blocks": [[64] * 3, [128] * 3, [256] * 3], "dense": 256, "dropout": 0.1}
FULL_TRAINING = {"epochs": 20, "batch_size": 384, "learning_rate": 3e-3}
SMALL_LITE = Preset(training={"epochs": 10})
SMALL = Preset({"neighbours": 10, "blocks": [[32] * 3] * 3, "dense": 64}, {"epochs": 10})
TAGGERS = {
    "bpn_lite": Entry("ParticleNet", "BPN-Lite", Preset(LITE | {"bayesian": True}), SMALL_LITE),
    "particlenet_lite": Entry(
        "ParticleNet", "ParticleNet-Lite", Preset(LITE | {"bayesian": False}), SMALL_LITE
    ),
    "bpn": Entry(
        "ParticleNet",
        "BPN",
        Preset(FULL | {"bayesian": True}, FULL_TRAINING, cost=15, memory_mb=2000),
        SMALL,
    ),
    "particlenet": Entry(
        "ParticleNet",
        "ParticleNet",
        Preset(
            FULL | {"bayesian": False}, FULL_TRAINING | {"patience": 20}, cost=15, memory_mb=2000
        ),
        SMALL,
    ),
}
TRITON_WIDTHS, TRITON_MAX_PARTICLES, TRITON_MAX_INPUTS = (16, 32, 64, 128, 256), 256, 64
INPUT_LAYERS = ("input_norm.", "blocks.0.layers.0.", "blocks.0.shortcut.")


def _list_input_channels(inputs: Inputs) -> list[str]:
    return [
        *get_feature_names(inputs.particle_ids),
        *(f"particles/{name}" for name in inputs.extra_features.particles),
        *(f"jets/{name}" for name in inputs.extra_features.jets),
        *(f"r/{index} of {inputs.conditions}" for index in range(inputs.conditions)),
    ]


class Cloud(NamedTuple):
    features: Tensor  # (P, F)
    graph: Graph  # neighbours in rapidity and phi


class ParticleNet(Tagger):
    allows_triton = False  # `move_to_device` sets this from `Hardware.steps`.
    pads_without_triton = True  # `prepare_padded` also serves the PyTorch reference

    def __init__(
        self,
        inputs: Inputs,
        neighbours: int,
        blocks: Sequence[Sequence[int]],
        dense: int,
        dropout: float,
        bayesian: bool,
    ) -> None:
        super().__init__(inputs)
        self.neighbours = neighbours
        self.fits_triton = inputs.max_particles <= TRITON_MAX_PARTICLES and all(
            len(widths) > 1 and {*widths} in [{width} for width in TRITON_WIDTHS]
            for widths in blocks
        )
        width = len(_list_input_channels(inputs))
        self.fits_triton &= width <= TRITON_MAX_INPUTS
        self.input_norm = nn.BatchNorm1d(width)
        self.blocks = nn.ModuleList()
        for widths in blocks:
            self.blocks.append(EdgeConv(width, widths, bayesian))
            width = widths[-1]
        if inputs.conditions:
            # Zero the weights of r. In a short training, random ones would mimic a trend in r.
            first_block: Any = self.blocks[0]
            for layer in (first_block.layers[0], first_block.shortcut):
                columns = layer.mean.detach().unflatten(1, (-1, self.input_norm.num_features))
                columns[..., -inputs.conditions :] = 0
        self.head = nn.Sequential(
            Linear(width, dense, bayesian, bias=True),
            nn.ReLU(),
            nn.Dropout(dropout),
            Linear(dense, inputs.output_count, bayesian, bias=True),
        )

    def remap_weights(self, weights: dict[str, Tensor], inputs: Inputs) -> dict[str, Tensor]:
        """The first layers keep their columns for the features that both networks read."""
        own_channels, stored_channels = map(_list_input_channels, (self.inputs, inputs))
        shared = [channel for channel in own_channels if channel in stored_channels]
        own_columns, stored_columns = (
            list(map(channels.index, shared)) for channels in (own_channels, stored_channels)
        )
        widths = len(own_channels), len(stored_channels)
        weights = dict(weights)
        for name, current in self.state_dict().items():
            if name.startswith(INPUT_LAYERS) and current.ndim:
                merged, stored = (
                    x.clone().unflatten(-1, (-1, width))
                    for x, width in zip((current, weights[name]), widths, strict=True)
                )
                if name.endswith(".mean"):
                    merged.zero_()  # so that new inputs do not disturb what was learned
                merged[..., own_columns] = stored[..., stored_columns].to(merged)
                weights[name] = merged.flatten(-2)
        return weights

    @property
    def uses_triton(self) -> bool:
        return self.allows_triton and self.fits_triton and supports_triton(self.input_norm.weight)

    def count_rows(self, counts: Any) -> list[Any]:
        """The rows that jets of `counts` particles take, for each capacity of `prepare_padded`."""
        return [counts]

    def prepare(self, jets: Jets) -> Any:
        features, offsets = compute_feature_table(self, jets)
        offsets_on_device = torch.as_tensor(offsets, device=features.device)
        if self.uses_triton:
            starts = offsets_on_device[:-1]
            return self.prepare_padded(features, starts, offsets_on_device, [len(features)])
        return Cloud(
            features, Graph.from_points(features[:, :2], offsets_on_device, self.neighbours)
        )

    def prepare_padded(
        self, table: Tensor, starts: Tensor, offsets: Tensor, capacities: Sequence[int]
    ) -> Any:
        """The jets at the (J,) rows `starts` of a table of features, at (J + 1,) `offsets`."""
        (capacity,) = capacities
        if self.uses_triton:
            from jetgauge.taggers.kernels.gpu.particlenet import prepare_batch

            return prepare_batch(self, table, starts, offsets, capacity)
        counts = offsets.diff().long()
        graph = Graph.create_padded(counts, capacity, self.neighbours, self.inputs.max_particles)
        rank = torch.arange(capacity, device=table.device) - graph.offsets[graph.jet_of]
        features = table[(starts[graph.jet_of] + rank).clamp(max=len(table) - 1)]
        return Cloud(features, graph.recompute_neighbours(features[:, :2]))

    def forward(self, batch: Any, r: Tensor | None = None) -> Tensor:
        if self.uses_triton:
            from jetgauge.taggers.kernels.gpu.particlenet import compute_logits

            return compute_logits(self, batch, r)
        particles, graph = batch
        if r is not None:
            particles = torch.cat([particles, r.index_select(0, graph.jet_of)], dim=1)
        for depth, block in enumerate(self.blocks):
            if depth:
                graph = graph.recompute_neighbours(particles)
            norm = None if depth else self.input_norm
            particles = block(particles, graph, self.compute_dtype, norm)
        # Dividing by the limit, not by the count, keeps the multiplicity in the head's input.
        pooled = sum_segments(particles, graph.jet_of, len(graph.offsets) - 1)
        return self.head(pooled / self.inputs.max_particles).squeeze(1)
