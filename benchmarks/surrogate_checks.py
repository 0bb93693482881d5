"""The null, closure and fidelity tests of both surrogates on one file of labelled jets.

It is a short form of the limit study, in one process: whole jets only, and one small `lund_sets`
for each classifier. Every surrogate has the same jets and epochs. The result is a CSV table.
"""

import argparse

import numpy as np
import pandas as pd
from surrogate_optimum import MODELS

import jetgauge
from jetgauge.evaluation.roc import compute_roc
from jetgauge.jets.cells import fit_grid
from jetgauge.jets.container import concatenate_jets
from jetgauge.jets.splits import assign_folds, assign_splits
from jetgauge.settings import Splits, Surrogate
from jetgauge.studies.limit.jobs.two_sample_test import TwoSampleClassification
from jetgauge.studies.limit.views import represent_jets
from jetgauge.training.classifier import train_network
from jetgauge.training.generative import train_surrogate
from jetgauge.training.reweighting import label_source_and_target


def measure_auc(jets, score):
    curve = compute_roc(jets.label, np.asarray(score), jets.weight)
    return curve.auc, curve.auc_error


def measure_ratio(pair, jets):
    background, signal = (pair.compute_log_likelihood(jets, label)[0] for label in (0, 1))
    return measure_auc(jets, signal - background)


def run_checks(model, splits, args):
    """Yield (quantity, value, error). `splits` holds the training, validation and test jets."""
    settings = Surrogate(**MODELS[model] | {"epochs": args.epochs, "batch_size": 32})
    grid = fit_grid(splits[0]) if model == "tokenised" else None
    splits = [represent_jets(grid, jets, settings.max_particles) for jets in splits]
    seeds = iter(range(100))

    def fit_surrogate(jets, validation):
        return train_surrogate(jets, validation, grid, settings, next(seeds))

    def sample_jets(pair, size):
        jets = concatenate_jets(jets for jets, _ in pair.sample_jets(size // 2, next(seeds)))
        return represent_jets(grid, jets, settings.max_particles)

    def train_classifier(jets):
        training = jetgauge.default_training("lund_sets", "small", epochs=args.epochs)
        return train_network(jets, tagger="lund_sets", preset="small", training=training)

    pair = fit_surrogate(*splits[:2])
    sizes = len(splits[0]), len(splits[1]), args.synthetic_jets
    synthetic = [sample_jets(pair, size) for size in sizes]
    yield "optimum", *measure_ratio(pair, synthetic[2])
    yield "ratio on real jets", *measure_ratio(pair, splits[2])
    mu = jetgauge.predict(train_classifier(splits[0]), splits[2])["mu"]
    yield "tagger on real jets", *measure_auc(splits[2], mu)
    second = fit_surrogate(*synthetic[:2])
    yield "closure, claimed", *measure_ratio(second, sample_jets(second, args.synthetic_jets))
    yield "closure, reached", *measure_ratio(second, synthetic[2])
    classifier = train_classifier(
        TwoSampleClassification(label_source_and_target(splits[0], synthetic[0]))
    )
    for label in (0, 1):
        parts = [jets[jets.label == label] for jets in splits[:2]]
        null = fit_surrogate(*(jets.relabel(assign_folds(jets.id, 2, 0)) for jets in parts))
        yield f"null, label {label}", *measure_ratio(null, sample_jets(null, args.synthetic_jets))
        jets = label_source_and_target(*(x[x.label == label] for x in (splits[2], synthetic[2])))
        mu = jetgauge.predict(classifier, jets)["mu"]
        yield f"real or synthetic, label {label}", *measure_auc(jets, mu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--models", choices=MODELS, nargs="+", default=list(MODELS))
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--synthetic-jets", type=int, default=2000, help="for each AUC")
    args = parser.parse_args()
    jets = jetgauge.read_jets(args.file)
    assigned = assign_splits(jets.split_id, Splits(shares=(14, 1, 5)))
    splits = [jets[assigned == index] for index in range(3)]
    print("model,training_jets,quantity,auc,auc_err")
    for model in args.models:
        for quantity, *values in run_checks(model, splits, args):
            row = pd.DataFrame([[model, len(splits[0]), quantity, *values]]).round(4)
            print(row.to_csv(header=False, index=False), end="", flush=True)
