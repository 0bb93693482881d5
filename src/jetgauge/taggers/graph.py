"""Nearest-neighbour graphs over ragged jets."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import torch
from torch import Tensor, nn

from jetgauge.taggers.kernels.neighbours import TIE_FACTOR, TOWER_TOLERANCE, fill_sources

NUMBA_MIN_WIDTH = 64  # A narrower network gains too little to repay compiling the kernels.
MAX_BROADCAST_DIMENSIONS = 4  # Above this, a float64 matrix product is faster than differences.


def has_kernels(tensor: Tensor) -> bool:
    """Whether the numba kernels serve `tensor`. Others take the PyTorch reference."""
    return tensor.is_cpu and tensor.dtype == torch.float32


@dataclass(frozen=True)
class Graph:
    """Edges from `sources` to `targets`, sorted by target, among P particles of J jets.

    A particle has k edges, or one from each other particle if its jet is smaller. A particle
    alone in its jet has one edge from itself.
    """

    offsets: Tensor  # (J + 1,) each jet's particles
    jet_of: Tensor  # (P,)
    edge_offsets: Tensor  # (P + 1,) each particle's edges
    targets: Tensor  # (E,)
    sources: Tensor  # (E,)
    max_particles: int  # no jet has more particles
    particle_mask: Tensor | None = None  # (P,) false for padding, or None without padding
    edge_mask: Tensor | None = None  # (E,) likewise

    @classmethod
    def from_points(cls, points: Tensor, offsets: Tensor, k: int) -> Self:
        """The graph of each of the (P, D) points' k nearest neighbours in its jet."""
        counts = offsets.diff()
        jet_of = torch.repeat_interleave(counts, output_size=len(points))
        degrees = (counts - 1).clamp(1, k).index_select(0, jet_of)
        edge_offsets = nn.functional.pad(degrees.cumsum(0), (1, 0))
        targets = torch.repeat_interleave(degrees)
        graph = cls(offsets, jet_of, edge_offsets, targets, targets, int(counts.max()))
        return graph.recompute_neighbours(points)

    @classmethod
    def create_padded(cls, counts: Tensor, capacity: int, k: int, max_particles: int) -> Self:
        """A graph of `capacity` particles with k edges each, before `recompute_neighbours`.

        No shape depends on the (J,) `counts`. The last count must be 0: padding joins that jet.
        """
        offsets = nn.functional.pad(counts.cumsum(0), (1, 0))
        edge_offsets = k * torch.arange(capacity + 1, device=counts.device)
        particles, edges = edge_offsets[:-1] // k, torch.arange(capacity * k, device=counts.device)
        jet_of = torch.searchsorted(offsets[1:-1], particles, right=True)
        targets, particle_mask = edges // k, particles < offsets[-1]
        edge_mask = particle_mask[targets] & (
            edges % k < (counts - 1).clamp(min=1)[jet_of][targets]
        )
        return cls(
            offsets,
            jet_of,
            edge_offsets,
            targets,
            targets,
            max(max_particles, k),
            particle_mask,
            edge_mask,
        )

    def average_edges(self, edges: Tensor) -> Tensor:
        """(E, C) to each particle's (P, C)."""
        if self.edge_mask is None:
            return (
                sum_segments(edges, self.targets, len(self.jet_of))
                / self.edge_offsets.diff()[:, None]
            )
        mask = self.edge_mask.view(len(self.jet_of), -1, 1)
        return (edges.unflatten(0, mask.shape[:2]) * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)

    def recompute_neighbours(self, points: Tensor) -> Self:
        """The same jets, with neighbours found among other (P, D) points.

        Of two equally distant particles the earlier is nearer. Jets are sorted by pT, so this
        does not depend on the order in which a file listed them.
        """
        points = points.detach().contiguous()
        if self.particle_mask is not None or not has_kernels(points):
            return replace(self, sources=find_neighbours_reference(points, self))
        sources = torch.empty_like(self.targets)
        fill_sources(*(x.numpy() for x in (sources, self.edge_offsets, points, self.offsets)))
        return replace(self, sources=sources)


def compute_distances(points: Tensor) -> Tensor:
    """(J, N, N) distances among (J, N, D) `points`.

    In float32 the matrix-product form would lose close pairs to cancellation.
    """
    if points.is_cpu:
        return torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    return compute_gpu_distances(points)


def compute_gpu_distances(points: Tensor) -> Tensor:
    """Avoids the exact form of `cdist`, which launches a block of GPU threads for each pair."""
    if points.shape[2] > MAX_BROADCAST_DIMENSIONS:
        precise = points.double()
        return torch.cdist(precise, precise, compute_mode="use_mm_for_euclid_dist").to(points.dtype)
    columns = points.unbind(dim=2)
    squares = [(column[:, :, None] - column[:, None, :]).square() for column in columns]
    return reduce(torch.add, squares).sqrt()


def find_tower_jets(points: Tensor) -> Tensor:
    """The (J,) mask of the jets of towers, from (J, N, 2) `points` whose padding is one point."""
    first, second = ((x[:, :, None] - x[:, None, :]).abs() for x in points.unbind(dim=2))
    return ((first < TOWER_TOLERANCE) & (second > TOWER_TOLERANCE)).sum(dim=(1, 2)) > 0


def merge_ties(distances: Tensor, has_towers: Tensor) -> Tensor:
    """Replace each run of (..., N) `distances` that tie by TIE_FACTOR with the smallest of them.

    Only rows change where `has_towers`, which broadcasts against `distances`.
    """
    ordered, order = distances.sort(dim=-1)
    previous = nn.functional.pad(ordered[..., :-1], (1, 0))
    is_tied = (ordered <= previous * TIE_FACTOR**0.5) & has_towers
    smallest = ordered.masked_fill(is_tied, 0).cummax(dim=-1).values
    return torch.empty_like(distances).scatter(-1, order, smallest)


def find_neighbours_reference(points: Tensor, graph: Graph) -> Tensor:
    counts, first_row = graph.offsets.diff(), graph.offsets[graph.jet_of]
    rank = (torch.arange(len(points), device=points.device) - first_row).clamp(
        max=graph.max_particles - 1
    )
    slots = torch.arange(graph.max_particles, device=points.device)
    padded = points.new_zeros(len(counts), len(slots), points.shape[1])
    padded[graph.jet_of, rank] = points
    distances = compute_distances(padded)
    excluded = (slots >= counts[graph.jet_of, None]) | (slots == rank[:, None])
    distances = distances[graph.jet_of, rank].masked_fill(excluded, torch.inf)
    if points.shape[1] == 2:
        distances = merge_ties(distances, find_tower_jets(padded)[graph.jet_of, None])
    order = distances.argsort(stable=True)
    edge_index = torch.arange(len(graph.targets), device=points.device)
    sources = (
        first_row[graph.targets]
        + order[graph.targets, edge_index - graph.edge_offsets[graph.targets]]
    )
    return sources.clamp(max=len(points) - 1)  # a padding edge may point past the end


def normalise_rows(norm: nn.BatchNorm1d, rows: Tensor, mask: Tensor | None) -> Tensor:
    """`norm(rows)`, or with an (N,) `mask`, by those rows' statistics, which are not tracked."""
    if mask is None:
        return norm(rows)
    row_weight = (mask.to(norm.weight) / mask.sum())[:, None]
    centred = rows - (row_weight * rows).sum(dim=0)
    scale = norm.weight * ((row_weight * centred.square()).sum(dim=0) + norm.eps).rsqrt()
    return torch.addcmul(norm.bias, centred, scale).to(rows.dtype)


def sum_segments(rows: Tensor, segment_index: Tensor, segment_count: int) -> Tensor:
    """(segment_count, C) sums of (N, C) rows."""
    index = segment_index[:, None].expand_as(rows)
    return rows.new_zeros(segment_count, rows.shape[1]).scatter_add(0, index, rows)
