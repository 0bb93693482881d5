"""Sampling jets from the continuous density, particle by particle."""

import math

import numpy as np
import torch
from torch import Tensor

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.cascades import CATEGORIES
from jetgauge.jets.container import Jets, ParticleType, compute_offsets, concatenate_jets
from jetgauge.surrogates.continuous.density import AxisComponents, ContinuousDensity, Gaps
from jetgauge.surrogates.continuous.distributions import (
    Plateau,
    sample_azimuth,
    sample_index,
    sample_uniform,
)
from jetgauge.surrogates.continuous.emitter_sums import combine_parameters
from jetgauge.surrogates.continuous.features import describe_particles

BATCH_JETS = {"cpu": 2_000, "cuda": 20_000}
# The density has unbounded support, but phi is periodic and pT must not underflow.
MAX_ANGLE, MAX_T = math.pi, 30.0
MIN_ACCEPTANCE = 0.1


@torch.inference_mode()
def sample_cascades(
    density: ContinuousDensity, label: int, count: int, generator: torch.Generator
) -> Jets:
    """Return `count` jets with ids of 0. A jet that exceeds MAX_ANGLE or MAX_T is drawn again.

    That scales a class's density by a constant, which leaves the ROC curve of the ratio exact.
    """
    parts: list[Jets] = []
    drawn_count = 0
    while (missing_count := count - sum(map(len, parts))) > 0:
        if MIN_ACCEPTANCE * drawn_count > count + 100:
            raise JetgaugeError(
                f"only {count - missing_count} of {drawn_count} jets of the surrogate have all "
                f"particles within {MAX_ANGLE:.3g} of the hardest; train it for more epochs"
            )
        drawn_count += (batch_size := missing_count + missing_count // 100)
        parts.append(_sample_batch(density, label, batch_size, generator))
    return concatenate_jets(parts)[:count]


def _sample_batch(
    density: ContinuousDensity, label: int, count: int, generator: torch.Generator
) -> Jets:
    length, labels = density.max_particles, np.full(count, label, np.int8)
    log_weight, plateau = density.get_pt_mixture(density.as_tensor(labels))
    component = sample_index(log_weight, generator)
    jet_pt = Plateau(*(x[component, 0] for x in plateau)).sample_values(generator).cpu().numpy()
    # Each jet has `length` columns, of t, rapidity, phi and exp(-t).
    particles, cones = np.zeros((4, count * length)), np.empty(count * length)
    particles[3, ::length] = 1
    categories, counts = np.full(count * length, -1), np.ones(count, np.int64)
    active = np.arange(count)
    emitters = pooled = context_logits = density.pt_moments.new_zeros(())
    for rank in range(length):
        starts = active * length
        indices = starts + rank
        features, nearest, vectors = describe_particles(particles, indices, starts, cones)
        arguments = features, labels[active], jet_pt[active], categories[nearest]
        if density.has_categories:
            logits = density.compute_category_logits(
                density.build_inputs(*arguments), context_logits
            )
            categories[indices] = sample_index(logits, generator).cpu().numpy()
        if rank == length - 1:
            break
        inputs = density.build_inputs(*arguments, categories[indices])
        hidden = density.encoder(inputs)
        pooled = pooled + hidden
        outputs = density.compute_step_outputs(pooled, inputs)
        gaps = density.get_gaps(outputs)
        gap = _sample_gap(gaps, generator)
        steps, axis = density.get_position_parameters(outputs, inputs, gap.to(inputs), vectors[1])
        new_emitters = density.compute_emitters(hidden, inputs, vectors[0])[:, :, None]
        emitters = torch.cat([emitters, new_emitters], dim=2) if rank else new_emitters
        emitter, offset = _sample_offset(emitters, steps, axis, generator)

        origins = particles[1:3, starts + emitter.clip(min=0)]
        position = np.where(emitter < 0, vectors[1], origins[0] + 1j * origins[1]) + offset
        t = particles[0, indices] + gap.cpu().numpy()
        particles[:, indices + 1] = t, position.real, position.imag, np.exp(-t)
        stops = (sample_uniform(gap, generator) < gaps.stop_logit.sigmoid()).cpu().numpy()
        is_in_range = (np.abs(position) < MAX_ANGLE) & (t < MAX_T)
        counts[active[~stops & ~is_in_range]] = 0
        remaining = np.flatnonzero(~stops & is_in_range)
        if not len(active := active[remaining]):
            break
        counts[active] += 1
        rows = torch.as_tensor(remaining, device=gap.device)
        emitters, pooled = emitters.index_select(3, rows), pooled[rows]
        context_logits = outputs[4][:, rows]

    mask = (np.arange(length) < counts[:, None]).ravel()
    _, rapidity, phi, z = (row[mask] for row in particles)
    mean, deviation = density.pt_moments.tolist()
    jet_pt, counts = np.exp(mean + deviation * jet_pt[counts > 0]), counts[counts > 0]
    offsets, size = compute_offsets(counts), len(counts)
    pt = z * np.repeat(jet_pt / np.add.reduceat(z, offsets[:-1]), counts)
    # The ratio does not depend on the jet's position, which is drawn alike for both classes.
    uniform = sample_uniform(density.as_tensor(np.empty((2, size))), generator).cpu().numpy()
    quantiles = density.rapidities.cpu().numpy()
    shift = np.interp(uniform[0], np.linspace(0, 1, len(quantiles)), quantiles)
    rapidity += np.repeat(shift, counts)
    phi = (phi + np.repeat(2 * math.pi * uniform[1], counts)) % (2 * math.pi)
    table = np.append(CATEGORIES, np.array([[ParticleType.UNKNOWN, 0]], np.int8), axis=0)
    particle_type, charge = (column[categories[mask]] for column in table.T)
    jet_fields = labels[:size], np.ones(size), np.zeros(size, np.uint64)
    return Jets(offsets, pt, rapidity, phi, particle_type, charge, *jet_fields)


def _sample_gap(gaps: Gaps, generator: torch.Generator) -> Tensor:
    component = sample_index(gaps.log_weight, generator)[None]
    log_rate, shape = (x.gather(0, component)[0].double() for x in (gaps.log_rate, gaps.shape))
    hazard = -sample_uniform(shape, generator).neg().log1p()
    return hazard ** (1 / shape) / log_rate.exp()


def _sample_offset(
    emitters: Tensor, steps: Tensor, axis: AxisComponents, generator: torch.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) emitter's rank, or -1 for the centroid, and the complex offset from it.

    `emitters` is (7, C, harder particles, N).
    """
    weight, plateau = combine_parameters(emitters, steps[:, :, None])
    logits = (weight.log() + plateau.compute_log_integral()).flatten(0, 1)
    choice = sample_index(torch.cat([logits, axis.logit]), generator)[None]
    is_axis = choice >= len(logits)
    axis_choice, pair_choice = (choice - len(logits)).clamp(min=0), choice.where(~is_axis, 0)
    *edges_and_scales, mean_x, mean_y = (
        on_axis.gather(0, axis_choice).where(is_axis, on_pair.flatten(0, 1).gather(0, pair_choice))
        for on_axis, on_pair in zip(
            (*axis.plateau, axis.mean_x, axis.mean_y), (*plateau, *emitters[5:]), strict=True
        )
    )
    angle = Plateau(*edges_and_scales).sample_values(generator).exp()
    offset = angle * sample_azimuth(torch.complex(mean_x.double(), mean_y.double()), generator)
    emitter = (choice % emitters.shape[2]).where(~is_axis, -1)
    return emitter[0].cpu().numpy(), offset[0].cpu().numpy()
