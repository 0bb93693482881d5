"""The autoregressive model of a jet's cells."""

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.jets.cells import assign_cells
from jetgauge.jets.container import Jets
from jetgauge.jets.grid import Grid
from jetgauge.settings import Surrogate
from jetgauge.surrogates.heads import HEADS, decode_tokens
from jetgauge.taggers.causal import CausalTransformer, CellEmbedding, Packing

# Tokens per batch times the model's width. On a CPU, about the size of the cache.
BATCH_ELEMENTS = {"cpu": 2**18, "cuda": 2**26}


class Density(nn.Module):
    """p(jet | class), as a product over the jet's cells and then the stop token.

    A jet of `max_particles` has no stop token, and represents all jets with that prefix.
    """

    allows_triton = False  # `move_to_device` sets this from `Hardware.steps`.
    momentum: Tensor  # (C + 1, 4) per token: pT, and its products with rapidity, phi and delta R
    place: Tensor  # (C + 1, 4) per token: the scaled coordinates log pT, rapidity, phi and delta R

    def __init__(self, grid: Grid, settings: Surrogate) -> None:
        super().__init__()
        self.grid, self.max_particles = grid, settings.max_particles
        self.compute_dtype = torch.float32
        self.cell = CellEmbedding(grid.shape, settings.width)
        self.label = nn.Embedding(2, settings.width)
        nn.init.zeros_(self.label.weight)  # Both classes start with the same density.
        self.numbers = nn.Linear(11, settings.width)
        self.body = CausalTransformer(settings.layers, settings.width, settings.heads)
        self.head = HEADS[settings.head](grid.shape, settings.width)

        centres = np.meshgrid(*grid.compute_centres(), indexing="ij")
        pt, rapidity, phi = (axis.ravel() for axis in centres)
        pt, rapidity, phi = pt / pt.max(), rapidity / grid.radius, phi / grid.radius
        tables = {
            "momentum": [pt, pt * rapidity, pt * phi, pt * np.hypot(rapidity, phi)],
            "place": [np.log(pt) / 2 + 2, 3 * rapidity, 3 * phi, 3 * np.hypot(rapidity, phi)],
        }
        for name, columns in tables.items():  # with a row of zeros for the start token
            table = torch.tensor(np.pad(np.column_stack(columns), ((0, 1), (0, 0)))).float()
            self.register_buffer(name, table, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.momentum.device

    @property
    def batch_tokens(self) -> int:
        return BATCH_ELEMENTS[self.device.type] // self.label.embedding_dim

    def compute_terms(self, jets: Jets, label: np.ndarray) -> Tensor:
        return self(*assign_cells(self.grid, jets, self.max_particles), label)

    def embed(self, previous: Tensor, momentum: Tensor, position: Tensor, label: Tensor) -> Tensor:
        """(T, width) inputs, from the (T,) `previous` tokens and (T, 4) cumulative `momentum`.

        `momentum` and `position` are functions of the earlier tokens. They are explicit inputs
        because a small model would spend most of its training on learning the sums.
        """
        total, count = momentum[:, :1], position[:, None].to(momentum)
        offset = 10 * momentum[:, 1:] / (total + 0.1)
        features = [
            self.place[previous],
            4 * total - 3,
            offset,
            offset[:, :2].norm(dim=1, keepdim=True),
            count / 32,
            count.log1p() - 3,
        ]
        cell = self.cell.embed(decode_tokens(previous, self.grid.shape))
        return cell + self.label(label) + self.numbers(torch.cat(features, dim=1))

    def forward(self, cells: np.ndarray, offsets: np.ndarray, label: np.ndarray) -> Tensor:
        """(J, L) conditional log probabilities of each jet's tokens, padded with 0."""
        counts, device = np.diff(offsets), self.momentum.device
        lengths = np.minimum(counts + 1, self.max_particles)
        padded = np.full((len(counts), lengths.max() + 1), self.grid.size)
        padded[:, 1:][np.arange(lengths.max()) < counts[:, None]] = cells
        tokens, packing = (
            torch.as_tensor(padded, device=device),
            Packing.from_lengths(lengths, self.momentum),
        )
        jet, position = packing.sequence, packing.position
        previous, momentum = tokens[jet, position], self.momentum[tokens].cumsum(1)[jet, position]
        labels = torch.as_tensor(label, dtype=torch.int64, device=device)[jet]
        inputs = self.embed(previous, momentum, position, labels)
        states = self.body(inputs, packing, self.compute_dtype)
        jet, position = jet[packing.real], position[packing.real]
        _, terms = self.head(states, previous[packing.real], tokens[jet, position + 1])
        return terms.new_zeros(len(counts), lengths.max()).index_put((jet, position), terms)
