"""A joint BPN-Lite of the bundled Herwig and Pythia jets, against one that trains on Pythia alone.

Both score a file of independent Pythia jets. The differences in AUC have paired errors.
"""

import argparse

import jetgauge
from jetgauge.evaluation.roc import compute_roc
from jetgauge.training.prediction import compute_scan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="fresh Pythia jets, generated as config/bundled.yaml says")
    parser.add_argument("--epochs", type=int, default=jetgauge.Training.epochs)
    parser.add_argument("--ensemble-size", type=int, default=jetgauge.Training.ensemble_size)
    parser.add_argument("--draws", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    test = jetgauge.read_jets(args.file)
    samples = {name: jetgauge.read_jets(jetgauge.bundled(name)) for name in ("herwig", "pythia")}
    changes = {"epochs": args.epochs, "kept_draws": args.draws, "ensemble_size": args.ensemble_size}
    options = {"training": jetgauge.Training(**changes), "seed": args.seed}
    scores = compute_scan(jetgauge.train_joint(samples, **options), test, args.draws, [1, 0])
    scores += compute_scan(jetgauge.train(samples["pythia"], **options), test, args.draws, [None])
    first, *others = (compute_roc(test.label, x["mu"], test.weight) for x in scores)
    print(f"{args}\njoint at r = 1: AUC {first.auc:.4f} +- {first.auc_error:.4f}")
    for name, roc in zip(("joint at r = 0", "Pythia alone"), others, strict=True):
        error = first.compute_variance(first.deviations - roc.deviations) ** 0.5
        print(f"{name}: AUC {roc.auc:.4f}, lower by {first.auc - roc.auc:.4f} +- {error:.4f}")


if __name__ == "__main__":
    main()
