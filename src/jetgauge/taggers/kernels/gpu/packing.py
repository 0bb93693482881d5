"""Gathering a batch's particles from a table of features."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from jetgauge.taggers.kernels.gpu.tiles import get_tile_width, load_tile, store_tile


class PackedJets(NamedTuple):
    """The particles of J jets, jet after jet, followed by padding up to P rows."""

    features: Tensor  # (P, F), zero for padding
    offsets: Tensor  # (J + 1,) int32: each jet's first row, and then the number of valid rows
    jet_index: Tensor  # (P,) int32, 0 for padding
    jet_size: Tensor  # (P,) int32: the particle count of each row's jet, 0 for padding

    @property
    def jet_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def valid_count(self) -> Tensor:
        return self.offsets[-1]


@triton.jit(do_not_specialize=["capacity"])
def _pack_kernel(
    table: tl.tensor,
    starts: tl.tensor,
    jets: PackedJets,
    capacity: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One program for each jet, and a last one for the padding."""
    jet, columns = tl.program_id(0), tl.arange(0, COLUMNS)
    is_jet = jet < tl.num_programs(0) - 1
    first, last = tl.load(jets.offsets + jet), tl.load(jets.offsets + jet + 1, is_jet, capacity)
    shift = tl.load(starts + jet, is_jet, 0) - first
    start, size = first, tl.where(is_jet, last - first, 0)
    while start < last:
        rows = start + tl.arange(0, ROWS)
        values = load_tile(table, rows + shift, rows < first + size, columns, WIDTH)
        store_tile(jets.features, rows, rows < last, columns, WIDTH, values)
        tl.store(jets.jet_index + rows, tl.where(is_jet, jet, 0), rows < last)
        tl.store(jets.jet_size + rows, size, rows < last)
        start += ROWS


def pack_jets(table: Tensor, starts: Tensor, offsets: Tensor, capacity: int) -> PackedJets:
    """The jets that begin at the (J,) rows `starts` of `table`, at their (J + 1,) `offsets`."""
    width = table.shape[1]
    indices = (offsets.new_empty(capacity, dtype=torch.int32) for _ in range(2))
    jets = PackedJets(table.new_empty(capacity, width), offsets.int(), *indices)
    _pack_kernel[(len(offsets),)](
        table, starts, jets, capacity, width, 256, get_tile_width(width), num_warps=8
    )
    return jets
