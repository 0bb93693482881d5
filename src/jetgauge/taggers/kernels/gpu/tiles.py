"""Loading, storing and multiplying tiles of row-major matrices, and sizing launch grids."""

import math
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def get_addresses(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    return matrix + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]


@triton.jit
def load_tile(
    matrix: tl.tensor, rows: tl.tensor, row_mask: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """A float32 tile, with zeros outside `row_mask` and beyond column WIDTH."""
    mask = row_mask[:, None] & (columns < WIDTH)[None, :]
    return tl.load(get_addresses(matrix, rows, columns, WIDTH), mask, 0.0).to(tl.float32)


@triton.jit
def store_tile(
    matrix: tl.tensor,
    rows: tl.tensor,
    row_mask: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    values: tl.tensor,
) -> None:
    mask = row_mask[:, None] & (columns < WIDTH)[None, :]
    tl.store(get_addresses(matrix, rows, columns, WIDTH), values, mask)


@triton.jit
def add_tile(
    matrix: tl.tensor,
    rows: tl.tensor,
    row_mask: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    values: tl.tensor,
) -> None:
    mask = row_mask[:, None] & (columns < WIDTH)[None, :]
    tl.atomic_add(get_addresses(matrix, rows, columns, WIDTH), values, mask, sem="relaxed")


@triton.jit
def multiply(left: tl.tensor, right: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """The float32 product of operands rounded to DTYPE. Three TF32 products make a float32 one."""
    return tl.dot(left.to(DTYPE), right.to(DTYPE), input_precision="tf32x3")


@triton.jit
def get_dropout_scale(seed: tl.tensor, index: tl.tensor, RATE: tl.constexpr) -> tl.tensor:
    """0 or 1 / (1 - RATE) for each `index`. MurmurHash3's finaliser costs a sixth of Philox."""
    bits = index.to(tl.uint32) * 0x61C88647 + tl.load(seed).to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    keep = (bits >> 8).to(tl.int32) >= RATE * 2**24
    return tl.where(keep, 1 / (1 - RATE + 1e-30), 0.0)


def draw_seeds(count: int, device: torch.device) -> Tensor:
    """(count, 4) seeds for dropout. Only the first column is read; the rest align the rows."""
    return torch.randint(2**31 - 1, (count, 4), dtype=torch.int32, device=device)


def get_tile_width(width: int) -> int:
    """The power of two that holds `width` columns. A matrix product needs at least 16."""
    return max(16, 1 << (width - 1).bit_length())


def count_tiles(row_count: int, tile_rows: int) -> int:
    return -(-row_count // tile_rows)


@cache
def count_multiprocessors(device: torch.device) -> int:
    if device.type != "cuda":
        return 1
    return torch.cuda.get_device_properties(device).multi_processor_count


def count_programs(rows: Tensor, tile_rows: int, programs_per_multiprocessor: int) -> int:
    """The grid of a kernel that loops over tiles. Fewer programs mean fewer atomic additions."""
    tile_count = count_tiles(len(rows), tile_rows)
    limit = programs_per_multiprocessor * count_multiprocessors(rows.device)
    return count_tiles(tile_count, count_tiles(tile_count, limit))


def allocate_zeros(device: torch.device, *shapes: tuple[int, ...]) -> list[Tensor]:
    """float32 accumulators, aligned to 16 bytes, that one launch clears."""
    sizes = [math.prod(shape) for shape in shapes]
    padded_sizes = [size - size % -4 for size in sizes]
    parts = torch.zeros(sum(padded_sizes), dtype=torch.float32, device=device).split(padded_sizes)
    return [part[:size].view(shape) for part, size, shape in zip(parts, sizes, shapes, strict=True)]
