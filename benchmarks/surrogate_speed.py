"""The continuous surrogate's training speed, against an emission model on dense, padded pairs.

PEER is a Python file that defines `EmissionModel`, whose forward takes (J, N, 3) t, y and phi, the
counts and the labels. The peer's batches are precomputed, and sorted by length to save padding.
"""

import argparse
import runpy

import numpy as np
import torch
from timing import choose_jets, measure_rates

from jetgauge.generators.shower import generate_jets
from jetgauge.jets.cascades import standardise_jets
from jetgauge.settings import CONTINUOUS_DEFAULTS, Hardware, Surrogate
from jetgauge.surrogates.pair import SurrogatePair
from jetgauge.training.generative import Likelihood
from jetgauge.training.hardware import move_to_device
from jetgauge.training.loop import fit_network

SETTINGS = Surrogate(**CONTINUOUS_DEFAULTS | {"epochs": 1})


def create_runner(jets):
    density = SurrogatePair.create_untrained(None, SETTINGS, jets.has_particle_ids).get_density(0)
    density.fit_buffers(jets)
    move_to_device(density, Hardware("cpu", "fp32", 1))

    def run_epoch():
        fit_network(density, Likelihood(jets), SETTINGS.build_training(), seed=0)
        return len(jets)

    return run_epoch


def pad_jets(jets):
    jets = standardise_jets(jets, SETTINGS.max_particles)
    t = np.log(np.repeat(jets.pt[jets.offsets[:-1]], jets.counts) / jets.pt)
    mask = np.arange(jets.counts.max()) < jets.counts[:, None]
    particles = np.zeros((*mask.shape, 3), np.float32)
    particles[mask] = np.column_stack([t, jets.rapidity, jets.phi])
    return torch.tensor(particles), torch.tensor(jets.counts), torch.tensor(jets.label).float()


def create_peer_runner(jets, path):
    network = runpy.run_path(path)["EmissionModel"]()
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    order = np.argsort(jets.counts).reshape(-1, SETTINGS.batch_size)
    batches = [pad_jets(jets[indices]) for indices in order]

    def run_epoch():
        for batch in batches:
            optimiser.zero_grad()
            network(*batch).mean().neg().backward()
            optimiser.step()
        return len(jets)

    return run_epoch


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    size = 16 * SETTINGS.batch_size
    samples = {"shower": generate_jets(size, 0), "Pythia": choose_jets("ordinary", size)}
    for name, jets in samples.items():
        runners = {"jetgauge": create_runner(jets)}
        runners |= {"peer": create_peer_runner(jets, args.peer)} if args.peer else {}
        rates = measure_rates(runners, args.rounds, 1)
        ratio = [f"ratio {rates['jetgauge'] / rates['peer']:.1f}"] if args.peer else []
        print(name, *(f"{key} {rate:,.0f} jets/s" for key, rate in rates.items()), *ratio, sep=", ")
