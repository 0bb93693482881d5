"""The limit paper's Baseline Transformer: the surrogate's transformer with a linear head."""

from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.jets.cells import assign_cells, fit_grid
from jetgauge.jets.container import Jets
from jetgauge.jets.grid import PAPER_SHAPE, Grid
from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs, Tagger
from jetgauge.taggers.causal import CausalTransformer, CellEmbedding, Packing

_TRAINING = {"optimiser": "adam", "schedule": "cosine", "weight_decay": 1e-5, "batch_size": 100}
_TRAINING = _TRAINING | {"max_particles": 128, "patience": 5}
TAGGERS = {
    "baseline_transformer": Entry(
        "BaselineTransformer",
        "Baseline Transformer",
        paper=Preset(
            {"layers": 8, "width": 256, "heads": 4},
            _TRAINING | {"learning_rate": 1e-3, "epochs": 30},
            cost=30,
        ),
        small=Preset(
            {"layers": 2, "width": 32, "heads": 2},
            _TRAINING | {"learning_rate": 3e-3, "epochs": 10},
            cost=0.45,
        ),
        reads_extra_features=False,
    )
}


class Tokens(NamedTuple):
    bins: Tensor  # (T, 3)
    packing: Packing
    jet_count: int


class BaselineTransformer(Tagger):
    """Its inputs are a jet's grid cells, without particle types."""

    ranges: Tensor

    def __init__(self, inputs: Inputs, layers: int, width: int, heads: int) -> None:
        super().__init__(inputs)
        if width % heads:
            raise ValueError(f"width must be a multiple of heads, got {width=} and {heads=}")
        # The grid's minimum log pT, maximum log pT and radius.
        self.register_buffer("ranges", torch.tensor([-1.0, 7.0, 0.8]))
        self.cell = CellEmbedding(PAPER_SHAPE, width)
        self.condition = nn.Parameter(torch.zeros(inputs.conditions, width))
        self.body = CausalTransformer(layers, width, heads)
        # One linear unit over the states of all positions. Padding positions contribute zero.
        outputs = (inputs.output_count,) if inputs.output_count > 1 else ()
        self.readout = nn.Parameter(torch.zeros(inputs.max_particles, *outputs, width))
        self.bias = nn.Parameter(torch.zeros(outputs))

    @override
    def adapt(self, jets: Jets) -> None:
        grid = fit_grid(jets)
        self.ranges.copy_(torch.tensor([*grid.log_pt, grid.radius]))

    @override
    def prepare(self, jets: Jets) -> Tokens:
        low, high, radius = self.ranges.tolist()
        cells, offsets = assign_cells(Grid((low, high), radius), jets, self.inputs.max_particles)
        packing = Packing.from_lengths(np.diff(offsets), self.ranges)
        bins = np.column_stack(np.unravel_index(cells, PAPER_SHAPE))
        bins_on_device, starts = (torch.as_tensor(x).to(packing.real) for x in (bins, offsets))
        indices = (starts[packing.sequence] + packing.position).clamp(max=len(cells) - 1)
        return Tokens(bins_on_device[indices], packing, len(jets))

    def forward(self, batch: Tokens, r: Tensor | None = None) -> Tensor:
        bins, packing, jet_count = batch
        states = self.cell.embed(bins)
        if r is not None:
            states = states + (r @ self.condition)[packing.sequence]
        states = self.body(states, packing, self.compute_dtype)
        readout = self.readout.index_select(0, packing.position[packing.real])
        terms = (states[:, None] if self.bias.ndim else states) * readout
        terms = terms.sum(dim=-1) / states.shape[1] ** 0.5
        jet_indices = packing.sequence[packing.real]
        totals = terms.new_zeros(jet_count, *self.bias.shape)
        return totals.index_add(0, jet_indices, terms) + self.bias
