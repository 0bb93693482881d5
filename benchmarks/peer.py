"""weaver-core's ParticleNet and ParT, and jets in the padded form that they take."""

import logging
import math

import numpy as np
import torch
from weaver.nn.model.ParticleNet import ParticleNet
from weaver.nn.model.ParticleTransformer import ParticleTransformer

from jetgauge.jets.features import compute_particle_features
from jetgauge.taggers import default_training, resolve_architecture

logging.getLogger("weaver").setLevel(logging.WARNING)
MAX_PARTICLES = 100
PEER_MODES = ["eager", "compiled", "reduce-overhead"]


def build_weaver_network(**options):
    return ParticleNet(input_dims=13, num_classes=1, use_fusion=False, use_counts=False, **options)


def pad_jets(jets, length=MAX_PARTICLES):
    """Points (J, 2, length), features (J, 13, length) and the mask (J, 1, length)."""
    values, offsets = compute_particle_features(jets, length, particle_ids=True)
    mask = np.arange(length) < np.diff(offsets)[:, None]
    features = np.zeros((len(jets), length, values.shape[1]), np.float32)
    features[mask] = values
    features = torch.from_numpy(features).transpose(1, 2).contiguous()
    return features[:, :2].contiguous(), features, torch.from_numpy(mask)[:, None]


def build_peer_inputs(jets, tagger, length):
    points, features, mask = pad_jets(jets, length)
    if tagger != "part":
        return points, features, mask
    (rapidity, phi), pt = points.unbind(1), features[:, 3].exp()
    directions = [phi.cos(), phi.sin(), rapidity.sinh(), rapidity.cosh()]
    return features, pt[:, None] * torch.stack(directions, dim=1), mask


def build_peer_network(tagger, mode, **options):
    """weaver's deterministic network with the paper architecture of `tagger`."""
    architecture = resolve_architecture(tagger)
    options["compile_model"] = mode != "eager"
    if tagger == "part":
        if mode == "reduce-overhead":  # Selecting the real pairs gives each batch another shape.
            options["pair_embed_sparse_eval"] = (False, False)
        return ParticleTransformer(13, num_classes=1, use_pre_activation_pair=False, **options)
    return build_weaver_network(
        conv_params=[(architecture["neighbours"], widths) for widths in architecture["blocks"]],
        fc_params=[(architecture["dense"], architecture["dropout"])],
        **options,
    )


def create_peer_workload(jets, tagger, task, precision, mode, batch_size, device):
    """A function that passes over `jets` once, and returns their count.

    On a GPU, a compiled network has no trimmer, which would break its graph. In training,
    the jets are then cut to the shortest length that the trimmer chooses.
    """
    is_training, is_bf16, trim = task == "training", precision == "bf16", True
    length = default_training(tagger).max_particles
    if device == "cuda" and mode != "eager":
        trim, longest = False, np.quantile(jets.counts, 0.9 if is_training else 1)
        length = min(length, 32 * math.ceil(longest / 32))
    network = build_peer_network(tagger, mode, trim=trim, use_amp=is_bf16)
    network.to(device).train(is_training)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3, weight_decay=1e-4, fused=True)
    if mode != "eager":
        network = torch.compile(network, mode=None if mode == "compiled" else mode)
    labels = torch.from_numpy(jets.label).float()[:, None]
    tensors = [*build_peer_inputs(jets, tagger, length), labels]
    batches = list(zip(*(tensor.to(device).split(batch_size) for tensor in tensors), strict=True))

    def run():
        for *inputs, label in batches:
            optimiser.zero_grad()
            with torch.set_grad_enabled(is_training):
                with torch.autocast(device, torch.bfloat16, enabled=is_bf16):
                    logits = network(*inputs).float()
                if is_training:
                    torch.nn.functional.binary_cross_entropy_with_logits(logits, label).backward()
                    optimiser.step()
        logits.cpu()  # waits for a GPU
        return len(jets)

    return run
