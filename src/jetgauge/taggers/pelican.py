"""PELICAN (arXiv:2307.16506), from the package pelican-lite."""

from typing import override

import torch
from pelican.layers import Aggregator2to2
from pelican.nets import PELICAN
from torch import Tensor, nn

from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.graph import sum_segments
from jetgauge.taggers.pairs import SCALARS, Pairs, append_beams, compute_minkowski_product
from jetgauge.taggers.particles import TYPICAL_COUNT, Conditioning, Particles, ParticleTagger

TAGGERS = {
    "pelican": Entry(
        "Pelican",
        "PELICAN",
        paper=Preset(
            {"width": 132, "aggregated": 78, "blocks": 5, "scalars": 10, "powers": 10}
            | {"dropout": 0.025, "beams": True},
            {"learning_rate": 2.5e-3, "weight_decay": 0.005, "schedule": "cosine"}
            | {"epochs": 35, "batch_size": 64, "max_particles": 80},
            cost=150,
            memory_mb=3500,
        ),
        small=Preset(
            {"width": 16, "aggregated": 8, "blocks": 1, "scalars": 3, "powers": 4, "dropout": 0.0},
            {"epochs": 3, "batch_size": 16},
            cost=4,
        ),
        requires="pelican-lite~=1.1.4",
    )
}
BEAMS = torch.tensor([[1.0, 0, 0, 1], [1.0, 0, 0, -1]], dtype=torch.float64)


class FusedAggregator(Aggregator2to2):
    """`Aggregator2to2` with the same weights and result, in much less time and memory.

    13 of its 15 equivariant maps only broadcast a per-node or per-jet value to pairs. Their weights
    are applied before the broadcast, so the (E, C, 15) tensor is never materialised.
    """

    @override
    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        i, j = edge_index
        diagonal, counts = (i == j).nonzero()[:, 0], torch.bincount(batch)[batch, None]
        x_diagonal = x.index_select(0, diagonal)
        column_mean, row_mean = (
            sum_segments(x, index, batch.shape[0]) / counts for index in (j, i)
        )
        trace, total = (
            sum_segments(values, batch, batch.shape[0])[batch] / counts
            for values in (x_diagonal / counts, row_mean)
        )
        nodes = torch.stack([x_diagonal, column_mean, row_mean, trace, total], dim=2)
        weights = self.coeffs.reshape(-1, self.in_channels, self.num_maps)
        term_i, term_j, diagonal_term = (
            nodes[..., : len(maps)].flatten(1) @ weights[..., maps].flatten(1).T
            for maps in ([3, 7, 9, 11, 13], [4, 8, 10], [2, 5, 6, 12, 14])
        )
        transposed = x.index_select(0, diagonal.index_select(0, j) + i - j)
        output = term_i.index_select(0, i).add_(term_j.index_select(0, j))
        output.addmm_(x, weights[..., 0].T).addmm_(transposed, weights[..., 1].T)
        return output.index_add_(0, diagonal, diagonal_term)


class Pelican(ParticleTagger):
    bf16_devices = ()  # bfloat16 is too imprecise for sums over thousands of pairs.

    def __init__(
        self,
        inputs: Inputs,
        width: int,
        aggregated: int,
        blocks: int,
        scalars: int,
        powers: int,
        dropout: float,
        beams: bool,
    ) -> None:
        super().__init__(inputs)
        self.beams = BEAMS if beams else BEAMS[:0]
        self.exponents = nn.Parameter(torch.linspace(0.05, 0.5, powers))
        self.input_norm = nn.BatchNorm1d(powers)
        self.embed = nn.Linear(SCALARS + 1, scalars)
        self.condition = Conditioning(inputs, scalars)
        self.net = PELICAN(
            in_channels_rank2=powers,
            in_channels_rank1=scalars,
            in_channels_rank0=0,
            out_rank=0,
            out_channels=width,
            num_blocks=blocks,
            hidden_channels=width,
            increase_hidden_channels=(aggregated + 0.5) / width,  # the package rounds down
            factorize=True,
            dropout_prob=dropout or None,
        )
        for layer in self.net.modules():
            if type(layer) is Aggregator2to2:
                layer.__class__ = FusedAggregator
        self.head = nn.Sequential(nn.LeakyReLU(), nn.Linear(width, inputs.output_count))

    def forward(self, batch: Particles, r: Tensor | None = None) -> Tensor:
        nodes = append_beams(batch, self.beams)
        pairs = Pairs.from_batch(nodes)
        products = compute_minkowski_product(*pairs.gather_endpoints(nodes.momenta))
        log_products = products.clamp(min=0).log1p().type_as(nodes.features)
        exponents = self.exponents.abs() + 1e-6
        # The paper scales its means by powers of the multiplicity, and the package does not.
        multiplicity = (batch.counts.type_as(log_products) / TYPICAL_COUNT).log()
        scalars = torch.cat([nodes.features, multiplicity[nodes.jet_of, None]], dim=1)
        pooled = self.net(
            torch.stack([pairs.i, pairs.j]),
            nodes.jet_of,
            in_rank2=self.input_norm((log_products[:, None] * exponents).expm1() / exponents),
            in_rank1=self.condition(self.embed(scalars), nodes, r),
            num_graphs=len(batch.counts),
        )
        return self.head(pooled).squeeze(1)
