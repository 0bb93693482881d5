"""Sampling jets from a density, token by token, with a key/value cache."""

import numpy as np
import torch
from torch import Tensor

from jetgauge.jets.container import compute_offsets
from jetgauge.surrogates.density import Density
from jetgauge.taggers.kernels.replay import GraphReplay
from jetgauge.taggers.kernels.toolchain import supports_triton

MAX_CACHE_BYTES = {"cpu": 2**29, "cuda": 2**33}
GPU_MEMORY_FRACTION = 1 / 8  # Moving rows copies a part of the cache, and jobs may share a GPU.
MAX_BATCH = {"cpu": 2_000, "cuda": 50_000}
STEPS_PER_CHECK = 8  # of whether all slots are idle, which synchronises with the GPU


def get_cache_bytes(device: torch.device) -> int:
    """From the total memory, not the free memory: the batch size determines the sampled jets."""
    if device.type != "cuda":
        return MAX_CACHE_BYTES[device.type]
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    return min(MAX_CACHE_BYTES["cuda"], int(GPU_MEMORY_FRACTION * total_bytes))


def _count_cache_rows(density: Density) -> int:
    device = density.momentum.device
    bytes_per_jet = density.body.create_cache(1, density.max_particles).nbytes
    return max(1, min(get_cache_bytes(device) // bytes_per_jet, MAX_BATCH[device.type]))


def _uses_slots(density: Density) -> bool:
    return (
        density.allows_triton
        and bool(density.head.is_capturable)
        and supports_triton(density.momentum)
    )


def choose_batch_size(density: Density) -> int:
    if _uses_slots(density):
        return MAX_BATCH[density.momentum.device.type]
    return _count_cache_rows(density)


@torch.no_grad()
def sample_cells(
    density: Density, label: int, count: int, generator: torch.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One batch of jets: their (P,) cells, (J + 1,) offsets and (J,) log-likelihoods.

    Nothing is truncated or tempered, so the likelihood is that of the draw.
    """
    sample = _sample_in_slots if _uses_slots(density) else _sample_in_lockstep
    padded, log_likelihood = (x.cpu().numpy() for x in sample(density, label, count, generator))
    is_particle = padded != density.grid.size
    return padded[is_particle], compute_offsets(is_particle.sum(axis=1)), log_likelihood


@torch.inference_mode()
def _sample_in_lockstep(
    density: Density, label: int, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """(J, L) tokens, padded with the stop token, and (J,) log-likelihoods."""
    device, stop_token = density.momentum.device, density.grid.size
    tokens = torch.full((count, density.max_particles), stop_token, device=device)
    log_likelihood = torch.zeros(count, dtype=torch.float64, device=device)
    cache = density.body.create_cache(count, density.max_particles)
    # The jets that have not stopped. They fill the first rows of the cache.
    active_jets, previous = torch.arange(count, device=device), tokens[:, 0].clone()
    momentum = density.momentum[previous]
    for position in range(density.max_particles):
        inputs = density.embed(
            previous, momentum, *(torch.full_like(active_jets, x) for x in (position, label))
        )
        active_cache = cache[:, :, : len(active_jets), :, : position + 1]
        previous, term = density.head(
            density.body.step(inputs, active_cache), previous, None, generator
        )
        tokens[active_jets, position] = previous
        log_likelihood[active_jets] += term
        momentum += density.momentum[previous]

        is_active = previous != stop_token
        if not (active_count := int(is_active.sum())):
            break
        # The last jets move into the rows of those that stopped, which minimises copying.
        free_rows, moved_rows = (
            (~is_active[:active_count]).nonzero()[:, 0],
            active_count + is_active[active_count:].nonzero()[:, 0],
        )
        active_cache[:, :, free_rows] = active_cache[:, :, moved_rows]
        rows = torch.arange(active_count, device=device).index_put_((free_rows,), moved_rows)
        active_jets, previous, momentum = active_jets[rows], previous[rows], momentum[rows]
    return tokens, log_likelihood


def _sample_in_slots(
    density: Density, label: int, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """As `_sample_in_lockstep`, but a row of the cache starts the next jet when its jet stops.

    So the GPU stays full, and every step has the same shapes. A jet gets its index before its
    first token, and every started jet is completed, so that short jets are not favoured.
    """
    device, stop_token, length = density.momentum.device, density.grid.size, density.max_particles
    slot_count = min(count, _count_cache_rows(density))
    # Idle slots write to an extra row, whose index is `count`.
    tokens = torch.full((count + 1, length), stop_token, device=device)
    log_likelihood = torch.zeros(count + 1, dtype=torch.float64, device=device)
    cache, jet_index = (
        density.body.create_cache(slot_count, length),
        torch.arange(slot_count, device=device),
    )
    position, previous, labels = (torch.full_like(jet_index, x) for x in (0, stop_token, label))
    momentum, last_started = density.momentum[previous], jet_index[-1].clone()

    def sample_tokens() -> None:
        inputs = density.embed(previous, momentum, position, labels)
        token, term = density.head(
            density.body.step(inputs, cache, position), previous, None, generator
        )
        tokens[jet_index, position] = token
        log_likelihood[jet_index] += term
        is_free = (token == stop_token) | (position == length - 1) | (jet_index == count)
        next_index = (last_started + is_free.cumsum(0)).clamp(max=count)
        last_started.copy_(next_index[-1])
        jet_index.copy_(next_index.where(is_free, jet_index))
        position.add_(1).masked_fill_(is_free, 0)
        momentum.add_(density.momentum[token]).masked_fill_(is_free[:, None], 0)
        previous.copy_(token.masked_fill(is_free, stop_token))

    replay = GraphReplay(device, generator)
    while (jet_index < count).any():
        for _ in range(STEPS_PER_CHECK):
            replay.run(sample_tokens)
    return tokens[:count], log_likelihood[:count]
