"""All pairs of a jet's particles, and what the Lorentz-invariant taggers share."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from jetgauge.taggers.particles import TYPES, Particles

SCALARS = TYPES + 1  # of a node: its type, and whether it is a beam


def compute_minkowski_product(p: Tensor, q: Tensor) -> Tensor:
    """(...) products of (..., 4) vectors."""
    products = p * q
    return products[..., 0] - products[..., 1:].sum(dim=-1)


def append_beams(batch: Particles, beams: Tensor) -> Particles:
    """The (B, 4) `beams` appended to every jet, with SCALARS as the only features.

    Other features depend on the frame. Without beams, all remaining features are invariant.
    Extra features are kept, and treated as scalars.
    """
    jets = torch.arange(len(batch.counts), device=batch.counts.device)
    jet_of, order = torch.cat([batch.jet_of, jets.repeat_interleave(len(beams))]).sort(stable=True)
    flags = batch.features.new_ones(len(jets) * len(beams), 1)
    scalars = torch.block_diag(batch.types, flags)
    momenta = torch.cat([batch.momenta, beams.to(batch.momenta).repeat(len(jets), 1)])
    extra = batch.extra_features
    if extra is not None:
        extra = torch.cat([extra, extra.new_zeros(len(flags), extra.shape[1])])[order]
    return Particles(scalars[order], momenta[order], batch.counts + len(beams), jet_of, extra)


@dataclass(frozen=True)
class Pairs:
    """The E pairs (i, j) within each jet, sorted by i and then by j."""

    i: Tensor  # (E,) rows of the batch
    j: Tensor

    @classmethod
    def from_batch(cls, batch: Particles, lower: bool = False) -> Self:
        """Every j for each i, itself included, or if `lower` only those up to i."""
        first_row = (batch.counts.cumsum(0) - batch.counts)[batch.jet_of]
        rank = torch.arange(first_row.shape[0], device=first_row.device) - first_row
        degrees = rank + 1 if lower else batch.counts[batch.jet_of]
        i = torch.repeat_interleave(degrees)
        shift = first_row - (degrees.cumsum(0) - degrees)
        return cls(i, torch.arange(i.shape[0], device=i.device) + shift.index_select(0, i))

    def drop_diagonal(self) -> Self:
        is_distinct = self.i != self.j
        return type(self)(self.i[is_distinct], self.j[is_distinct])

    def gather_endpoints(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(P, C) to the (E, C) of i and of j."""
        return rows.index_select(0, self.i), rows.index_select(0, self.j)
