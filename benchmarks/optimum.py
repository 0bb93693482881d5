"""How far a single network's AUC is from the solvable shower's exact optimum, on the same jets."""

import argparse
import time

import numpy as np

import jetgauge
from jetgauge.evaluation.roc import compute_auc_difference, compute_roc
from jetgauge.generators import shower
from jetgauge.generators.shower_settings import ShowerSettings
from jetgauge.jets.inputs import Cuts

SETTINGS = {
    "default": ShowerSettings(),
    "strong": ShowerSettings(alpha=0.38, depth=5.2),
    "deep": ShowerSettings(alpha=0.2, depth=7, cuts=Cuts(radius=0.8)),
}


def measure_gap(tagger, settings, train_count, test_count, epochs=None, seed=0):
    """The optimum's AUC, the tagger's distance from it, and that distance's paired error."""
    train_jets = shower.generate_jets(train_count, 2 * seed, settings)
    jets = shower.generate_jets(test_count, 2 * seed + 1, settings)
    changes = {"epochs": epochs} if epochs else {}
    training = jetgauge.default_training(tagger, ensemble_size=1, **changes)
    start = time.process_time()
    model = jetgauge.train(train_jets, tagger=tagger, training=training, seed=seed)
    seconds = time.process_time() - start
    scores = jets.jet_columns[shower.RATIO_COLUMN], jetgauge.predict(model, jets)["mu"]
    optimum, actual = (compute_roc(jets.label, np.asarray(x), jets.weight) for x in scores)
    gap, gap_error = compute_auc_difference(optimum, actual)
    return {"optimum": optimum.auc, "gap": gap, "gap_err": gap_error, "cpu_s": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tagger", default="lund_sets")
    parser.add_argument("--settings", choices=SETTINGS, action="append")
    parser.add_argument("--train-jets", type=int, default=200_000)
    parser.add_argument("--test-jets", type=int, default=50_000)
    parser.add_argument("--epochs", type=int, help="default: the preset's")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.settings or SETTINGS:
        counts = args.train_jets, args.test_jets
        result = measure_gap(args.tagger, SETTINGS[name], *counts, args.epochs, args.seed)
        print(name, *(f"{key}={value:.4f}" for key, value in result.items()), flush=True)
