"""Compares an ensemble's sigma with the spread of mu between trainings on independent jets.

The three bundled samples are pooled and shuffled, so disjoint subsets are independent samples of
one mixture. Each subset trains a default ensemble and a single network, which score the same jets.
"""

import argparse

import numpy as np
import pandas as pd

import jetgauge
from jetgauge.evaluation.ensembles import compute_training_errors
from jetgauge.jets.container import concatenate_jets

TRAINING_COUNT, TEST_JETS, DRAWS = 8, 1000, 2
HARDWARE = jetgauge.Hardware("cpu", "fp32", threads=1)


def score_test_jets(tagger, jets, test, seed, ensemble_size):
    changes = {"batch_size": 128, "kept_draws": DRAWS, "ensemble_size": ensemble_size}
    training = jetgauge.default_training(tagger, "small", **changes)
    options = {"tagger": tagger, "preset": "small", "training": training, "hardware": HARDWARE}
    model = jetgauge.train(jets, seed=seed, **options)
    return jetgauge.predict(model, test, draws=DRAWS, hardware=HARDWARE, replicas=ensemble_size > 1)


def compute_ratio(errors, values):
    """The rms of the `errors` over that of the spread of the `values` between trainings."""
    return np.sqrt(np.mean(np.square(errors)) / np.var(values, axis=0, ddof=1).mean())


def measure_spread(tagger, jets, test, training_size, ensemble_size):
    tables, singles = [], []
    for index in range(TRAINING_COUNT):
        sample = jets[index * training_size : (index + 1) * training_size]
        tables.append(score_test_jets(tagger, sample, test, index, ensemble_size))
        singles.append(score_test_jets(tagger, sample, test, index, 1))
    mu, sigma = (np.array([table[name] for table in tables]) for name in ("mu", "sigma"))
    row = {"tagger": tagger, "jets": training_size}
    row |= {"spread": mu.var(axis=0, ddof=1).mean() ** 0.5, "ratio": compute_ratio(sigma, mu)}
    thirds = np.digitize(mu.mean(axis=0), [1 / 3, 2 / 3])
    for index, name in enumerate(("low", "middle", "high")):
        row[f"ratio_{name}"] = compute_ratio(sigma[:, thirds == index], mu[:, thirds == index])
    metrics, single_metrics = (
        pd.DataFrame(jetgauge.evaluate(test.label, table["mu"], test.weight) for table in group)
        for group in (tables, singles)
    )
    errors = pd.DataFrame(
        compute_training_errors(test.label, table.filter(like="replica").T, test.weight)
        for table in tables
    )
    for name in ("auc", "rej50"):
        row[f"ratio_{name}"] = compute_ratio(errors[f"{name}_training_err"], metrics[name].values)
    return row | {"auc": metrics["auc"].mean(), "single_auc": single_metrics["auc"].mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--taggers", nargs="+", default=["pfn", "bpn_lite"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 4000])
    parser.add_argument("--ensemble-size", type=int, default=jetgauge.Training.ensemble_size)
    args = parser.parse_args()
    names = ("pythia", "herwig", "sherpa")
    samples = [jetgauge.read_jets(jetgauge.bundled(name)) for name in names]
    jets = concatenate_jets(x.scale_weights(1 / x.weight.mean()) for x in samples)
    jets = jets[np.random.default_rng(0).permutation(len(jets))]
    test, jets = jets[:TEST_JETS], jets[TEST_JETS:]
    if max(args.sizes) * TRAINING_COUNT > len(jets):
        parser.error(f"--sizes must be at most {len(jets) // TRAINING_COUNT}")
    for tagger in args.taggers:
        for size in args.sizes:
            row = measure_spread(tagger, jets, test, size, args.ensemble_size)
            print(pd.DataFrame([row]).round(4).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
