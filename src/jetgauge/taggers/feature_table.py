"""The table of a network's input features. With the Triton kernels, the GPU computes it."""

import math

import numpy as np
import torch
from torch import Tensor

from jetgauge.jets.container import Jets, ParticleType, compute_offsets
from jetgauge.jets.features import compute_particle_features
from jetgauge.taggers.base import Tagger


def compute_feature_table(network: Tagger, jets: Jets) -> tuple[Tensor, np.ndarray]:
    """The (P, F + E) standard and extra features of the leading particles, and (J + 1,) offsets."""
    device, inputs = next(network.parameters()).device, network.inputs
    arguments = (jets, inputs.max_particles, inputs.particle_ids)
    values, offsets = (
        compute_device_features(*arguments, device)
        if getattr(network, "uses_triton", False)
        else compute_particle_features(*arguments)
    )
    table = network.as_tensor(values)
    if (extra_features := network.extra_features(jets)) is not None:
        table = torch.cat([table, extra_features], dim=1)
    return table, offsets


def compute_device_features(
    jets: Jets, max_particles: int, particle_ids: bool, device: torch.device
) -> tuple[Tensor, np.ndarray]:
    """`compute_particle_features` in PyTorch, since one CPU thread cannot keep a GPU busy."""
    feature_offsets = compute_offsets(np.minimum(jets.counts, max_particles))
    columns = (jets.pt, jets.rapidity, jets.phi, jets.kind, jets.charge)
    offsets, row_offsets, *particles = (
        torch.tensor(array, device=device) for array in (jets.offsets, feature_offsets, *columns)
    )
    pt, rapidity, phi = particles[:3]
    directions = torch.stack([phi.cos(), phi.sin(), rapidity.exp(), (-rapidity).exp()], dim=1)
    sums = torch.segment_reduce(pt[:, None] * directions, "sum", offsets=offsets, unsafe=True)
    jet_of = torch.repeat_interleave(row_offsets.diff(), output_size=int(feature_offsets[-1]))
    rows = torch.arange(len(jet_of), device=device) + (offsets - row_offsets)[jet_of]
    pt, rapidity, phi, particle_type, charge = (column[rows] for column in particles)
    px, py, plus, minus = sums[jet_of].unbind(1)  # plus and minus are E + pz and E - pz
    log_pt = pt.log()
    log_energy = log_pt + rapidity.cosh().log()
    if jets.grid is None:
        rapidity, phi = rapidity - (plus / minus).log() / 2, phi - py.atan2(px)
    phi = phi - math.tau * (phi / math.tau).round()
    features = [rapidity, phi, rapidity.hypot(phi), log_pt, log_pt - px.hypot(py).log()]
    features += [log_energy, log_energy - ((plus + minus) / 2).log()]
    if particle_ids:
        features += [*(particle_type == index for index in range(max(ParticleType) + 1)), charge]
    return torch.stack(features, dim=1), feature_offsets
