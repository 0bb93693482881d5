"""BPN-Lite, BPN, Lund sets and ParT beside weaver-core, on the same jets and CPU threads.

jetgauge is timed through its own training loop and `predict`, with batching and feature building
counted. weaver is deterministic, gets ready-made tensors, trims its padding, and is timed in every
setting. The utilisation is the rate of our matrix products over the machine's peak rate.
The first value of each option makes the first row, and each further value is varied alone.
"""

import argparse
import itertools
import warnings

import numpy as np
import torch
from peer import MAX_PARTICLES, PEER_MODES, create_peer_workload
from timing import JET_TYPES, choose_jets, describe_machine, measure_matmul_rate, measure_rates
from torch.utils.flop_counter import FlopCounterMode

import jetgauge
from jetgauge.taggers import build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.training.hardware import configure_cpu, has_native_bf16
from jetgauge.training.loop import fit_network
from jetgauge.training.objectives import Classification

BATCH = 128
DRAWS = 80
HEADER = """\
| work | network | jets | threads | precision | jetgauge | utilisation | eager | ratio | \
compiled | ratio |
|---|---|---|--:|---|--:|--:|--:|--:|--:|--:|"""
WORKS = {
    "training": ("training", "bpn_lite"),
    "inference": ("inference", "bpn_lite"),
    "full": ("training", "bpn"),
    "lund-training": ("training", "lund_sets"),  # against ParticleNet-Lite
    "part-training": ("training", "part"),
    "part-inference": ("inference", "part"),
}


def count_part_flop_per_jet(jets):
    """Of a forward pass without padding, and with each symmetric pair embedded once."""
    architecture, counts = resolve_architecture("part"), np.minimum(jets.counts, 128)
    width, blocks = architecture["embedding"][-1], architecture["blocks"]
    particle_widths = [13, *architecture["embedding"]]
    pair_widths = [4, *architecture["pair_embedding"], architecture["heads"]]
    per_particle, per_pair = (
        sum(a * b for a, b in itertools.pairwise(x)) for x in (particle_widths, pair_widths)
    )
    per_particle += (12 * blocks + 2 * architecture["class_blocks"]) * width**2
    attention = 2 * blocks * width * counts**2
    return 2 * np.mean(per_particle * counts + per_pair * counts * (counts + 1) / 2 + attention)


def count_lund_flop_per_jet(jets):
    network = build_tagger(
        "lund_sets", Inputs(MAX_PARTICLES, True), resolve_architecture("lund_sets")
    )
    with FlopCounterMode(display=False) as counter:
        network(network.prepare(jets))
    return counter.get_total_flops() / len(jets)


def count_flop_per_jet(jets, tagger):
    """Of the EdgeConv blocks' products in a forward pass, with the first layer on particles."""
    if tagger == "part":
        return count_part_flop_per_jet(jets)
    if tagger == "lund_sets":
        return count_lund_flop_per_jet(jets[:BATCH])
    architecture, counts = resolve_architecture(tagger), np.minimum(jets.counts, MAX_PARTICLES)
    edges = counts * np.clip(counts - 1, 1, architecture["neighbours"])
    total, inputs = 0, 13
    for widths in architecture["blocks"]:
        total += counts.mean() * inputs * (2 * widths[0] + widths[-1])
        total += edges.mean() * sum(a * b for a, b in itertools.pairwise(widths))
        inputs = widths[-1]
    return 2 * total


def get_batch_scale(tagger):
    """The batches in a round, relative to those of the small network."""
    return {"bpn_lite": 1, "lund_sets": 1, "bpn": 1 / 8, "part": 1 / 16}[tagger]


def create_workload(jets, tagger, hardware, task):
    """A function that does some work, and returns its count of jets or of jet-draws."""
    kept_draws = DRAWS if task == "inference" else 1
    one_epoch = jetgauge.default_training(
        tagger, epochs=1, batch_size=BATCH, kept_draws=kept_draws, ensemble_size=1
    )
    model = jetgauge.train(jets[:BATCH], tagger=tagger, training=one_epoch, hardware=hardware)
    objective = Classification(jets[: int(40 * get_batch_scale(tagger)) * BATCH])

    def train():
        fit_network(model.network, objective, one_epoch, 0)
        return len(objective)

    def predict():
        scores = jetgauge.predict(
            model, jets[: 1024 if tagger == "part" else 384], draws=DRAWS, hardware=hardware
        )
        return len(model.statistics) * len(scores)

    return train if task == "training" else predict


def print_row(task, tagger, jet_type, hardware, round_count, compile_peer=True):
    configure_cpu(hardware.threads)
    torch.compiler.reset()
    jets, precision = choose_jets(jet_type, 40 * BATCH), hardware.precision
    contenders = {"jetgauge": create_workload(jets, tagger, hardware, task)}
    batch_count = max(2, int((8 if task == "training" else 16) * get_batch_scale(tagger)))
    batch_sizes = [BATCH] if task == "training" else [32, BATCH]
    # weaver's ParT can be faster in float32 than in bfloat16.
    peer_precisions = {precision, "fp32"} if tagger == "part" else {precision}
    peer = "bpn_lite" if tagger == "lund_sets" else tagger
    modes = PEER_MODES[: 1 + compile_peer]
    for mode, size, peer_precision in itertools.product(modes, batch_sizes, peer_precisions):
        contenders[mode, size, peer_precision] = create_peer_workload(
            jets[: batch_count * BATCH], peer, task, peer_precision, mode, size, "cpu"
        )
    rates = measure_rates(contenders, round_count)
    rate = rates.pop("jetgauge")
    flop = rate * count_flop_per_jet(jets, tagger) * (3 if task == "training" else 1)
    cells = [task, tagger, jet_type, hardware.threads, precision, f"{rate:,.0f}"]
    cells += [f"{flop / measure_matmul_rate(precision):.0%}"]
    for mode in modes:
        best = max(value for key, value in rates.items() if key[0] == mode)
        cells += [f"{best:,.0f}", f"{rate / best:.1f}"]
    print("", *cells, "", sep=" | ", flush=True)


def main():
    precisions = ["bf16", "fp32"] if has_native_bf16("cpu") else ["fp32"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--precision", nargs="+", choices=precisions, default=precisions)
    parser.add_argument("--jets", nargs="+", choices=JET_TYPES, default=list(JET_TYPES))
    parser.add_argument(
        "--work", nargs="+", choices=WORKS, default=list(WORKS), help="full: training bpn"
    )
    parser.add_argument(
        "--vary", nargs="+", choices=WORKS, default=[], help="vary jets and precision for these too"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{describe_machine('cpu')}. Jets/s in training, jet-draws/s in inference.\n\n{HEADER}")
    for work in args.work:
        cases = [(args.jets[0], args.precision[0], threads) for threads in args.threads]
        if WORKS[work][1] == "bpn_lite" or work in args.vary:
            cases += [(args.jets[0], other, args.threads[0]) for other in args.precision[1:]]
            cases += [(other, args.precision[0], args.threads[0]) for other in args.jets[1:]]
        for jet_type, precision, threads in cases:
            hardware = jetgauge.Hardware("cpu", precision, threads)
            print_row(*WORKS[work], jet_type, hardware, args.rounds, args.compile)


if __name__ == "__main__":
    main()
