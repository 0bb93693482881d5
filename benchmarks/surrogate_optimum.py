"""SURF's test (arXiv:2511.15779) of each surrogate, on jets whose optimum is known exactly.

A surrogate is trained on the solvable shower. It claims the AUC of its ratio on its own jets, and
reaches that of its ratio on true jets.
"""

import argparse
import time

import numpy as np
import pandas as pd
from optimum import SETTINGS

from jetgauge.evaluation.roc import compute_auc_difference, compute_roc
from jetgauge.generators import shower
from jetgauge.jets.cells import fit_grid
from jetgauge.settings import CONTINUOUS_DEFAULTS, Hardware, Surrogate
from jetgauge.training.generative import train_surrogate

MODELS = {
    "continuous": CONTINUOUS_DEFAULTS,
    "tokenised": {"layers": 2, "width": 48, "heads": 2, "batch_size": 64, "learning_rate": 0.008},
}
VALIDATION_JETS = 2000


def run_test(model, args):
    sizes = args.train_jets, VALIDATION_JETS, args.test_jets
    train_jets, validation_jets, jets = (
        shower.generate_jets(size, 3 * args.seed + index, SETTINGS[args.settings])
        for index, size in enumerate(sizes)
    )
    settings = Surrogate(**MODELS[model] | {"epochs": args.epochs})
    grid, start = fit_grid(train_jets) if model == "tokenised" else None, time.process_time()
    hardware = Hardware(precision="fp32", threads=1)
    pair = train_surrogate(train_jets, validation_jets, grid, settings, args.seed, hardware)
    row = {"model": model, "training_cpu_s": round(time.process_time() - start)}

    optimum = compute_roc(jets.label, jets.jet_columns[shower.RATIO_COLUMN], jets.weight)
    background, signal = (pair.compute_log_likelihood(jets, label)[0] for label in (0, 1))
    reached = compute_roc(jets.label, signal - background, jets.weight)
    parts = [(x.label, x.counts, ll[1] - ll[0]) for x, ll in pair.sample(len(jets) // 2, args.seed)]
    label, counts, log_ratio = map(np.concatenate, zip(*parts, strict=True))
    claimed = compute_roc(label, log_ratio, np.ones(len(label)))
    row |= {"true_auc": optimum.auc, "claimed_auc": claimed.auc, "reached_auc": reached.auc}
    row["bias"] = claimed.auc - optimum.auc
    row["bias_err"] = np.hypot(claimed.auc_error, optimum.auc_error)
    row["shortfall"], row["shortfall_err"] = compute_auc_difference(optimum, reached)
    for value, name in enumerate(("gluon", "quark")):
        row[f"{name}_multiplicity"] = counts[label == value].mean()
        row[f"true_{name}_multiplicity"] = jets.counts[jets.label == value].mean()
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", choices=MODELS, nargs="+", default=list(MODELS))
    parser.add_argument("--settings", choices=SETTINGS, default="default")
    parser.add_argument("--train-jets", type=int, default=100_000)
    parser.add_argument("--test-jets", type=int, default=30_000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(pd.DataFrame(run_test(model, args) for model in args.models).round(4).to_csv(index=False))
