"""Throughput of the surrogate at the limit paper's size, against the published architecture.

The baseline pads to 128, has the joint head, and samples with one full forward pass per token until
a batch's longest jet ends. Its inputs are precomputed, and it takes no optimiser step. Both models
are untrained, so the surrogate's sampler is forced to follow the multiplicities of real jets.
"""

import argparse

import numpy as np
import torch
from timing import DEVICE, choose_jets, measure_rates
from torch import nn

from jetgauge.jets.cells import assign_cells, fit_grid
from jetgauge.settings import Hardware, Surrogate
from jetgauge.surrogates import sampling
from jetgauge.surrogates.pair import SurrogatePair
from jetgauge.training.generative import Likelihood
from jetgauge.training.hardware import configure_cpu, has_native_bf16, move_to_device
from jetgauge.training.loop import fit_network

PAPER_SETTINGS = Surrogate(epochs=1)
MAX_LENGTH = PAPER_SETTINGS.max_particles
BATCH_SCALE = {"cpu": 1, "cuda": 25}[DEVICE]


class PublishedNetwork(nn.Module):
    def __init__(self, grid):
        super().__init__()
        width = PAPER_SETTINGS.width
        self.embeddings = nn.ModuleList(nn.Embedding(bins, width) for bins in grid.shape)
        layer = nn.TransformerEncoderLayer(
            width, PAPER_SETTINGS.heads, width, dropout=0, batch_first=True, norm_first=True
        )
        self.body = nn.TransformerEncoder(layer, PAPER_SETTINGS.layers, nn.LayerNorm(width), False)
        self.head = nn.Linear(width, grid.size + 1)

    def forward(self, bins):
        states = sum(table(index) for table, index in zip(self.embeddings, bins, strict=True))
        mask = nn.Transformer.generate_square_subsequent_mask(MAX_LENGTH, states.device)
        return self.head(self.body(states, mask, is_causal=True))


def create_baseline_runner(jets, grid, task, precision):
    """Return a function that runs one batch of `task`, and returns the equivalent jet count."""
    network = PublishedNetwork(grid).to(DEVICE).train(task == "training")
    tokens = torch.randint(grid.size, (4 * BATCH_SCALE, MAX_LENGTH), device=DEVICE)
    bins = torch.unravel_index(tokens, grid.shape)
    batches = np.minimum(jets.counts[:5000] + 1, MAX_LENGTH).reshape(-1, PAPER_SETTINGS.batch_size)
    passes = batches.max(axis=1).mean() if task == "sampling" else 1

    def run_task():
        with torch.set_grad_enabled(network.training):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16"):
                logits = network(bins)
            if task == "sampling":  # one step; every step has the same cost
                result = torch.multinomial(logits[:, 0].softmax(dim=1), 1)
            else:
                result = nn.functional.cross_entropy(logits.flatten(0, 1).float(), tokens.flatten())
            if network.training:
                result.backward()
        result.cpu()  # synchronises with the GPU
        return len(tokens) / passes

    return run_task


class EmpiricalHead(nn.Module):
    """Runs `head`, then replaces its tokens with those of random real jets at the same position.

    The stop probability and the next pT therefore follow the real distributions.
    """

    def __init__(self, density, jets):
        super().__init__()
        self.head, self.is_capturable = density.head, density.head.is_capturable
        self.embed, density.embed = density.embed, self.record_positions
        cells, offsets = assign_cells(density.grid, jets, MAX_LENGTH)
        counts = np.diff(offsets)
        tokens = np.full((len(jets), MAX_LENGTH), density.grid.size)
        tokens[np.arange(MAX_LENGTH) < counts[:, None]] = cells
        # With the longest jets first, those that reach a position are the first rows.
        self.tokens = torch.as_tensor(tokens[np.argsort(-counts)], device=DEVICE)
        jet_counts = (counts[:, None] >= np.arange(MAX_LENGTH)).sum(axis=0)
        self.jet_counts = torch.as_tensor(jet_counts, device=DEVICE)

    def record_positions(self, previous, momentum, position, label):
        self.position = position
        return self.embed(previous, momentum, position, label)

    def forward(self, states, previous, target, generator):
        _, terms = self.head(states, previous, target, generator)
        rows = torch.randint_like(previous, 2**40) % self.jet_counts[self.position]
        return self.tokens[rows, self.position], terms


def create_runner(jets, grid, task, precision, head, threads):
    """Return a function that runs `task` with the surrogate, and returns the jet count."""
    settings = Surrogate(head=head, epochs=1)
    pair = SurrogatePair.create_untrained(grid, settings)
    density = pair.get_density(0)
    move_to_device(density, Hardware(DEVICE, precision, threads))
    subset = jets[: (200 if head == "factorised" else 100) * BATCH_SCALE]
    if task == "sampling":
        density.head = EmpiricalHead(density, jets)

    def run_task():
        if task == "training":
            fit_network(density, Likelihood(subset), settings.build_training(), seed=0)
        elif task == "scoring":
            pair.compute_log_likelihood(subset, 0)
        else:
            batch_size = sampling.choose_batch_size(density)
            return len(sampling.sample_cells(density, 0, batch_size, None)[2])
        return len(subset)

    return run_task


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--heads", nargs="+", default=["factorised", "joint"])
    args = parser.parse_args()
    configure_cpu(args.threads)
    jets = choose_jets("ordinary")
    grid = fit_grid(jets)
    print(f"Jets/s on the {DEVICE}, with {jets.counts.mean():.0f} particles on average.\n")
    print("| work | precision | as published |", *(f"{head} | ratio |" for head in args.heads))
    print("|---|---|--:|" + "--:|--:|" * len(args.heads))
    tasks = [("training", "bf16")] * has_native_bf16(DEVICE)
    for task, precision in tasks + [(name, "fp32") for name in ("training", "scoring", "sampling")]:
        runners = {
            head: create_runner(jets, grid, task, precision, head, args.threads)
            for head in args.heads
        }
        rates = measure_rates(
            runners | {"": create_baseline_runner(jets, grid, task, precision)}, args.rounds, 1
        )
        baseline_rate = rates.pop("")
        cells = (f"{rate:,.0f} | {rate / baseline_rate:,.1f} |" for rate in rates.values())
        print(f"| {task} | {precision} | {baseline_rate:.3g} |", *cells, flush=True)


if __name__ == "__main__":
    main()
