"""LorentzNet (arXiv:2201.08187), on ragged jets.

The authors' code differs from their paper's equations, and gave their results. `authors_code`
selects between the two. A stored architecture without that key follows the equations.
"""

from typing import Any

import torch
from torch import Tensor, nn

from jetgauge.taggers import Entry, Preset
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.graph import NUMBA_MIN_WIDTH, has_kernels, sum_segments
from jetgauge.taggers.kernels.dense import compute_norm_affine
from jetgauge.taggers.kernels.messages import sum_messages
from jetgauge.taggers.pairs import SCALARS, Pairs, append_beams, compute_minkowski_product
from jetgauge.taggers.particles import Conditioning, Particles, ParticleTagger

TAGGERS = {
    "lorentznet": Entry(
        "LorentzNet",
        "LorentzNet",
        paper=Preset(
            {"width": 72, "blocks": 6, "step": 5e-3, "dropout": 0.2, "beams": True}
            | {"authors_code": True},
            {"learning_rate": 1e-3, "weight_decay": 0.01, "schedule": "cosine", "epochs": 35}
            | {"patience": 35},
            cost=60,
            memory_mb=3000,
        ),
        small=Preset(
            {"width": 16, "blocks": 2, "step": 1e-3, "dropout": 0.0, "authors_code": False},
            {"epochs": 3, "batch_size": 32},
            cost=4,
        ),
    )
}
BEAMS = torch.tensor([[2**0.5, 0, 0, 1], [2**0.5, 0, 0, -1]], dtype=torch.float64)  # of mass 1
MAX_SHIFT = 100.0  # GeV, of each component in one pair's term of the vector update


def _apply_signed_log(values: Tensor) -> Tensor:
    """sign(x) log(1 + |x|), which compresses the range of the Minkowski products."""
    return values.sign() * values.abs().log1p()


def _sum_edge_moments(
    h_i: Tensor, h_j: Tensor, invariants: Tensor, geometry: Tensor, pairs: Pairs, nodes: Particles
) -> Tensor:
    """The (2, C) sums over all i != j of z = h_i[i] + h_j[j] + invariants @ geometry, and z^2.

    The (E, 2) invariants are symmetric in i and j, so sums over the nodes suffice.
    """
    h_i, h_j, invariants, geometry = (x.double() for x in (h_i, h_j, invariants, geometry))
    degrees = (nodes.counts - 1)[nodes.jet_of, None]
    geometry_sums = sum_segments(invariants, pairs.i, len(h_i)) @ geometry
    other_sums = nodes.sum(h_j)[nodes.jet_of] - h_j
    total = degrees * (h_i + h_j) + geometry_sums
    squares = degrees * (h_i**2 + h_j**2) + 2 * (h_i * other_sums + (h_i + h_j) * geometry_sums)
    geometry_squares = geometry * (invariants.T @ invariants @ geometry)
    return torch.stack([total.sum(0), squares.sum(0) + geometry_squares.sum(0)])


class Block(nn.Module):
    """Updates the nodes' (P, width) scalars h and, with a `step`, their (P, 4) vectors x."""

    def __init__(self, width: int, step: float | None, authors_code: bool) -> None:
        super().__init__()
        self.step, self.authors_code = step, authors_code
        # The first layer of φ_e, split so that h needs one matmul per node, not one per pair.
        self.ends = nn.Linear(width, 2 * width, bias=False)
        self.geometry = nn.Linear(2, width, bias=False)
        self.message = nn.Sequential(
            nn.BatchNorm1d(width), nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True)
        )
        self.gate = nn.Linear(width, 1)
        self.update = nn.Sequential(
            nn.Linear(2 * width + SCALARS * authors_code, width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, width),
        )
        if step is not None:
            self.pull = nn.Sequential(
                nn.Linear(width, width), nn.ReLU(True), nn.Linear(width, 1, bias=False)
            )
            if authors_code:
                nn.init.xavier_uniform_(self.pull.get_parameter("2.weight"), gain=1e-3)

    def forward(
        self, h: Tensor, x: Tensor, nodes: Particles, pairs: Pairs, autocast: torch.autocast | None
    ) -> tuple[Tensor, Tensor]:
        """Without an `autocast` context, the CPU kernel computes the messages."""
        x_i, x_j = pairs.gather_endpoints(x)
        product = compute_minkowski_product(x_i, x_j)
        mass_squared_i, mass_squared_j = pairs.gather_endpoints(compute_minkowski_product(x, x))
        invariants = torch.stack([mass_squared_i + mass_squared_j - 2 * product, product], dim=1)
        h_i, h_j = self.ends(h).chunk(2, dim=1)
        inputs = h_i, h_j, _apply_signed_log(invariants.type_as(h)), pairs
        if autocast is None:
            aggregated, pulls = self._sum_fused_messages(*inputs, nodes)
        else:
            aggregated, pulls = self._sum_messages(*inputs, autocast)
        if self.step is not None and self.authors_code:
            shifts = (pulls * (x_i - x_j)).clamp(-MAX_SHIFT, MAX_SHIFT)
            degrees = (nodes.counts - 1).clamp(min=1)[nodes.jet_of, None]
            x = x + self.step * sum_segments(shifts, pairs.i, x.shape[0]) / degrees
        elif self.step is not None:
            x = x + self.step * sum_segments(pulls * x_j, pairs.i, x.shape[0])
        scalars = [nodes.features] if self.authors_code else []
        return h + self.update(torch.cat([h, aggregated, *scalars], dim=1)), x

    def _sum_messages(
        self, h_i: Tensor, h_j: Tensor, invariants: Tensor, pairs: Pairs, autocast: torch.autocast
    ) -> tuple[Tensor, Any]:
        """Each node's (P, width) sum of messages and, with a `step`, each pair's (E, 1) pull."""
        edges = h_i.index_select(0, pairs.i) + h_j.index_select(0, pairs.j)
        edges.addmm_(invariants, self.geometry.weight.T)
        with autocast:
            messages, pulls = self.message(edges), None
            gated = messages * self.gate(messages).sigmoid()
            if self.step is not None:
                pulls = self.pull(gated if self.authors_code else messages)
        return sum_segments(gated.type_as(h_i), pairs.i, h_i.shape[0]), pulls

    def _sum_fused_messages(
        self, h_i: Tensor, h_j: Tensor, invariants: Tensor, pairs: Pairs, nodes: Particles
    ) -> tuple[Tensor, Tensor]:
        """`_sum_messages` of the authors' code, by a kernel that stores no (E, width) tensor."""
        layers: Any = [*self.message, *(self.pull if self.step is not None else ())]
        norm, _, linear, _, *pull_layers = layers
        geometry, moments = self.geometry.weight.T, torch.empty(0)
        if norm.training:
            moments = _sum_edge_moments(h_i, h_j, invariants, geometry, pairs, nodes)
        scale, shift = compute_norm_affine(norm, moments, max(1, len(invariants)))
        weights, vectors = [linear.weight], [*(geometry * scale), linear.bias, self.gate.weight[0]]
        vectors.append(nn.functional.pad(self.gate.bias, (0, len(scale) - 1)))
        if pull_layers:
            hidden, _, output = pull_layers
            weights, vectors = [*weights, hidden.weight], [*vectors, hidden.bias, output.weight[0]]
        aggregated, pulls = sum_messages(
            (h_i * scale + shift, h_j * scale),
            invariants,
            torch.stack(vectors),
            torch.stack(weights).mT,
            (pairs.i, pairs.j),
            nn.functional.pad((nodes.counts * (nodes.counts - 1)).cumsum(0), (1, 0)),
        )
        return aggregated, pulls[:, None]


class LorentzNet(ParticleTagger):
    def __init__(
        self,
        inputs: Inputs,
        width: int,
        blocks: int,
        step: float,
        dropout: float,
        beams: bool,
        authors_code: bool = False,
    ) -> None:
        super().__init__(inputs)
        self.beams, self.authors_code = BEAMS if beams else BEAMS[:0], authors_code
        self.fits_numba = authors_code and width >= NUMBA_MIN_WIDTH
        if not self.fits_numba:
            self.bf16_devices = ("cpu", "cuda")
        self.embed = nn.Linear(SCALARS, width)
        self.condition = Conditioning(inputs, width)
        steps = [*[step] * (blocks - 1), None]  # The last block's output vectors are unused.
        self.blocks = nn.ModuleList(Block(width, block_step, authors_code) for block_step in steps)
        self.head = nn.Sequential(
            nn.Dropout(0 if authors_code else dropout),
            nn.Linear(width, width),
            nn.Sequential(nn.ReLU(), nn.Dropout(dropout if authors_code else 0)),
            nn.Linear(width, inputs.output_count),
        )

    def forward(self, batch: Particles, r: Tensor | None = None) -> Tensor:
        nodes = append_beams(batch, self.beams)
        pairs, divisor = Pairs.from_batch(nodes), nodes.counts[:, None]
        if self.authors_code:
            # The mean over the padded length keeps the multiplicity in the head's input.
            pairs = pairs.drop_diagonal()
            divisor = torch.full_like(divisor, self.inputs.max_particles + len(self.beams))
        h, x = self.condition(self.embed(nodes.features), nodes, r), nodes.momenta
        autocast = None if self.fits_numba and has_kernels(h) else self.autocast()
        for block in self.blocks:
            h, x = block(h, x, nodes, pairs, autocast)
        return self.head(nodes.sum(h) / divisor).squeeze(1)
