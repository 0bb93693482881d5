"""The causal transformer over grid cells, used by the surrogate and the Baseline Transformer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self, override

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.jets.container import compute_offsets
from jetgauge.taggers.graph import has_kernels
from jetgauge.taggers.kernels.attention import apply_fused_attention

MIN_LENGTH_FRACTION = 0.8  # a bucket's minimum sequence length, relative to its maximum
SLOT_MULTIPLE = 64  # PyTorch recompiles a bfloat16 matrix multiplication for each new row count.
type Attention = Callable[[Tensor], Tensor]  # (T, 3, heads, D) queries, keys, values to (T, width)


class Packing(NamedTuple):
    """Sequences packed into T slots, in buckets of similar length with trailing padding.

    Attention is causal, so no real slot attends to padding, and no padding mask is needed.
    """

    buckets: list[tuple[int, int]]  # (sequence count, padded length)
    sequence: Tensor  # (T,) each slot's sequence index
    position: Tensor  # (T,) each slot's position in its sequence
    real: Tensor  # (R,) indices of the slots that are not padding

    @classmethod
    def from_lengths(cls, lengths: np.ndarray, like: Tensor) -> Self:
        """Pack `lengths` for the device and dtype of `like`. The CPU kernel needs no padding."""
        order = np.argsort(-lengths, kind="stable")
        sorted_lengths, buckets, start = lengths[order], [], 0
        while start < len(order):
            max_length = sorted_lengths[start]
            min_length = max_length if has_kernels(like) else MIN_LENGTH_FRACTION * max_length - 2
            stop = int(np.searchsorted(-sorted_lengths, -min_length, "right"))
            buckets.append((stop - start, int(max_length)))
            start = stop
        slot_counts = np.repeat(*np.array(buckets).T[::-1])
        sequence, first_slots = np.repeat(order, slot_counts), np.cumsum(slot_counts) - slot_counts
        position = np.arange(len(sequence)) - np.repeat(first_slots, slot_counts)
        real = np.flatnonzero(position < lengths[sequence])
        if padding := -len(sequence) % SLOT_MULTIPLE:
            buckets.append((1, padding))
        arrays = (np.pad(sequence, (0, padding)), np.pad(position, (0, padding)), real)
        return cls(buckets, *(torch.as_tensor(array, device=like.device) for array in arrays))


class CellEmbedding(nn.EmbeddingBag):
    """The sum of the embeddings of a cell's three bins. Axis i has an extra bin, `shape[i]`."""

    axis_offsets: Tensor

    def __init__(self, shape: tuple[int, int, int], width: int) -> None:
        super().__init__(sum(shape) + 3, width, mode="sum")
        nn.init.normal_(self.weight, std=0.1)
        axis_offsets = torch.tensor([0, shape[0] + 1, shape[0] + shape[1] + 2])
        self.register_buffer("axis_offsets", axis_offsets, persistent=False)

    def embed(self, bins: Tensor) -> Tensor:
        """(T, 3) bins to (T, width)."""
        return self(bins + self.axis_offsets)


class Product(nn.Linear):
    """A linear layer that runs as a 1x1 convolution in float32 on a CPU, from 128 input features.

    PyTorch dispatches convolutions to oneDNN, and matmuls to MKL, which is half as fast on AMD.
    """

    @override
    def forward(self, input: Tensor) -> Tensor:
        is_cpu_float32 = (
            input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        )
        if not is_cpu_float32 or self.in_features < 128 or len(input) % SLOT_MULTIPLE:
            return super().forward(input)
        # The channels-last layout avoids a copy. PyTorch uses oneDNN only from 16 images.
        images = input.reshape(16, -1, 1, self.in_features).permute(0, 3, 1, 2)
        output = nn.functional.conv2d(images, self.weight[..., None, None], self.bias)
        return output.permute(0, 2, 3, 1).reshape(len(input), -1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.before = nn.Sequential(nn.LayerNorm(width), Product(width, 3 * width))
        self.after = Product(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            Product(width, width),
            nn.ReLU(),
            Product(width, width),
        )

    def forward(self, states: Tensor, attend: Attention) -> Tensor:
        states = states + self.after(attend(self.before(states).unflatten(1, (3, self.heads, -1))))
        return states + self.feed_forward(states)


class CausalTransformer(nn.Module):
    """Pre-norm blocks whose feed-forward layers are as wide as the model."""

    def __init__(self, layers: int, width: int, heads: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.width, self.heads = width, heads

    def forward(self, states: Tensor, packing: Packing, dtype: torch.dtype) -> Tensor:
        """(T, width) to the (R, width) states of the real slots, with matmuls in `dtype`."""
        attend: Attention = partial(_attend_in_buckets, packing.buckets)
        if has_kernels(states):
            counts, lengths = np.array(packing.buckets).T
            attend = partial(apply_fused_attention, compute_offsets(np.repeat(lengths, counts)))
        with torch.autocast(states.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            for block in self.blocks:
                states = block(states, attend)
        return self.norm(states.index_select(0, packing.real))

    def create_cache(self, sequence_count: int, length: int) -> Tensor:
        """An uninitialised (layers, 2, sequence_count, heads, length, D) key-value cache."""
        shape = (len(self.blocks), 2, sequence_count, self.heads, length, self.width // self.heads)
        return self.norm.weight.new_empty(shape)

    def step(self, states: Tensor, cache: Tensor, positions: Tensor | None = None) -> Tensor:
        """Decode the (B, width) `states` at the last position of `cache`, and fill that entry.

        With (B,) `positions`, which need Triton, each sequence is at its own position.
        """
        attend: Callable[[Tensor, Tensor], Tensor] = _attend_to_cache
        if positions is not None:
            from jetgauge.taggers.kernels.gpu.cache_attention import attend_at_positions

            attend = partial(attend_at_positions, positions)
        for block, layer_cache in zip(self.blocks, cache, strict=True):
            states = block(states, partial(attend, layer_cache))
        return self.norm(states)


def _attend_in_buckets(buckets: list[tuple[int, int]], projected: Tensor) -> Tensor:
    parts = projected.split([count * length for count, length in buckets])
    outputs = []
    for part, shape in zip(parts, buckets, strict=True):
        # Unbinding before the transposes lets backward stack the gradients with one copy.
        query, key, value = (x.transpose(1, 2) for x in part.unflatten(0, shape).unbind(2))
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        outputs.append(attended.transpose(1, 2).flatten(2).flatten(0, 1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _attend_to_cache(cache: Tensor, projected: Tensor) -> Tensor:
    cache[..., -1, :] = projected[:, 1:].transpose(0, 1)
    query = projected[:, 0, :, None]
    return nn.functional.scaled_dot_product_attention(query, cache[0], cache[1]).flatten(1)
