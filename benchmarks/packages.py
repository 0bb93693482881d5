"""Training on one CPU thread, beside the layers of each tagger's package as they are published.

Both contenders take the same steps on the same jets. The package's attention networks get a batch
that is padded to its longest jet, and PELICAN gets the package's own aggregation. LorentzNet has no
package, so its peer is its own PyTorch layers.
"""

import argparse
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest.mock import patch

from pelican.layers import Aggregator2to2
from timing import choose_jets, describe_machine, measure_rates

import jetgauge
from jetgauge.taggers import resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.training.construction import build_adapted_network
from jetgauge.training.hardware import move_to_device
from jetgauge.training.loop import fit_network
from jetgauge.training.objectives import Classification


@contextmanager
def use_padded_package(tagger):
    with (
        patch("jetgauge.taggers.particles.MAX_GROUPS", 1),
        patch(f"jetgauge.taggers.{tagger}.CPU_GROUP_WIDTH", 0),
        patch("jetgauge.taggers.lgatr.has_kernels", lambda _: False),
    ):
        yield


PEERS = {
    "lorentznet": partial(patch, "jetgauge.taggers.lorentznet.has_kernels", lambda _: False),
    "pelican": partial(
        patch, "jetgauge.taggers.pelican.FusedAggregator.forward", Aggregator2to2.forward
    ),
    "omnilearn": partial(use_padded_package, "omnilearn"),
    "lgatr": partial(use_padded_package, "lgatr"),
}


def create_workload(tagger, preset, jets, use_layers):
    training = jetgauge.default_training(tagger, preset, epochs=1, batch_size=len(jets))
    inputs, architecture = (
        Inputs(training.max_particles, True),
        resolve_architecture(tagger, preset),
    )
    network = build_adapted_network(tagger, inputs, architecture, jets)
    move_to_device(network, jetgauge.Hardware("cpu", threads=1))

    def train():
        with use_layers():
            fit_network(network, Classification(jets), training, 0)
        return len(jets)

    return train


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--taggers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--preset", choices=["paper", "small"], default="paper")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    jets = choose_jets("ordinary", args.batch_size)
    print(f"{describe_machine('cpu')}. Jets/s.\n\n| tagger | jetgauge | package | ratio |")
    print("|---|--:|--:|--:|")
    for tagger in args.taggers:
        create = partial(create_workload, tagger, args.preset, jets)
        rates = measure_rates({0: create(nullcontext), 1: create(PEERS[tagger])}, args.rounds, 1)
        print(
            f"| {tagger} | {rates[0]:.1f} | {rates[1]:.1f} | {rates[0] / rates[1]:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
