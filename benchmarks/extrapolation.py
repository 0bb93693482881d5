"""Whether extrapolations to 10 times the training size hold, on jets of the solvable shower.

Each trial has jets and seeds of its own. It trains on nested subsets, extrapolates from those, and
then trains on 10 times the largest one. --trainings keeps the metrics, and resumes from them.
"""

import argparse
from pathlib import Path

import pandas as pd

import jetgauge
from jetgauge.evaluation.scaling import CHANCE_VALUES, compute_falling_metrics, extrapolate_metric
from jetgauge.generators.shower import generate_jets

SIZES, SEED_COUNT, SIZE_FACTOR, TEST_JETS = (200, 350, 600, 1000, 1600), 2, 10, 4000
TARGET_SIZE = SIZE_FACTOR * SIZES[-1]


def run_trainings(tagger, trial):
    jets = generate_jets(TARGET_SIZE + TEST_JETS, trial)
    test_jets, hardware = jets[TARGET_SIZE:], jetgauge.Hardware("cpu", "fp32", 1)
    training = jetgauge.default_training(tagger, "small", ensemble_size=1, epochs=6, batch_size=64)
    options = {"tagger": tagger, "preset": "small", "training": training, "hardware": hardware}
    for size in (*SIZES, TARGET_SIZE):
        for seed in range(SEED_COUNT if size in SIZES else 1):
            model = jetgauge.train(jets[:size], seed=SEED_COUNT * trial + seed, **options)
            mu = jetgauge.predict(model, test_jets, hardware=hardware)["mu"].to_numpy()
            metrics = compute_falling_metrics(test_jets.label, mu, test_jets.weight)
            yield {"trial": trial, "size": size, "seed": seed} | metrics


def evaluate_trial(trainings, quantity):
    known = trainings[trainings["size"] < TARGET_SIZE]
    means = trainings.groupby("size")[quantity].mean()
    arrays = known["size"].to_numpy(), known[quantity].to_numpy()
    (interval,) = extrapolate_metric(*arrays, [TARGET_SIZE], CHANCE_VALUES[quantity])
    return {
        "quantity": quantity,
        "trial": trainings["trial"].iloc[0],
        "predicted_gain": means[SIZES[-1]] - interval.value,
        "actual_gain": means[SIZES[-1]] - means[TARGET_SIZE],
        "interval_width": interval.high - interval.low,
        "is_covered": interval.low <= means[TARGET_SIZE] <= interval.high,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tagger", default="lund_sets")
    parser.add_argument("--trials", type=int, nargs="+", default=range(1, 11), help="their seeds")
    parser.add_argument("--trainings", type=Path, required=True, help="a CSV file for each tagger")
    args = parser.parse_args()
    trainings = pd.read_csv(args.trainings) if args.trainings.exists() else pd.DataFrame()
    for trial in args.trials:
        if trainings.empty or trial not in trainings["trial"].to_numpy():
            trainings = pd.concat([trainings, pd.DataFrame(run_trainings(args.tagger, trial))])
            trainings.to_csv(args.trainings, index=False)
    table = pd.DataFrame(
        evaluate_trial(trainings[trainings["trial"] == trial], quantity)
        for quantity in CHANCE_VALUES
        for trial in args.trials
    )
    table["is_narrower"] = table["interval_width"] < table["predicted_gain"]
    print(table.round(4).to_csv(index=False))
    print(table.groupby("quantity", sort=False)[["is_covered", "is_narrower"]].sum())


if __name__ == "__main__":
    main()
