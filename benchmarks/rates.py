"""The rates behind `pipeline/costs.py` and each preset's `cost`, by CPU time on one thread.

python benchmarks/rates.py bpn_lite lund_sets pfn:small
"""

import argparse
import time

from timing import choose_jets, describe_machine

import jetgauge

HARDWARE = jetgauge.Hardware("cpu", threads=1)


def measure_rates(tagger, preset, jet_count):
    """Jets/s in training, and jet-draws/s in prediction."""
    jets = choose_jets("ordinary", jet_count)

    def train_network(training_jets, epochs):
        changes = {"epochs": epochs, "ensemble_size": 1, "kept_draws": 4}
        training = jetgauge.default_training(tagger, preset, **changes)
        options = {"tagger": tagger, "preset": preset, "training": training, "hardware": HARDWARE}
        start = time.process_time()
        return jetgauge.train(training_jets, **options), time.process_time() - start

    model, _ = train_network(jets[:512], 1)  # which compiles or loads the kernels
    jetgauge.predict(model, jets[:512], draws=4, hardware=HARDWARE)
    (_, short_seconds), (model, long_seconds) = (train_network(jets, epochs) for epochs in (1, 3))
    start = time.process_time()
    jetgauge.predict(model, jets, draws=4, hardware=HARDWARE)
    passes = jet_count * (1 if model.widths_converged is None else 4)
    return 2 * jet_count / (long_seconds - short_seconds), passes / (time.process_time() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("taggers", nargs="+", metavar="TAGGER[:PRESET]")
    parser.add_argument("--jet-count", type=int, default=4096)
    args = parser.parse_args()
    print(describe_machine("cpu"))
    for name in args.taggers:
        tagger, _, preset = name.partition(":")
        rates = measure_rates(tagger, preset or "paper", args.jet_count)
        print("{}: {:,.0f} jets/s in training, {:,.0f} in prediction".format(name, *rates))


if __name__ == "__main__":
    main()
