"""Tests the errors of the fit to data, with trained networks.

`inside` fits pseudo-data from exact interpolations between two settings of the solvable shower,
and prints the pulls. `outside` fits each bundled generator with a joint model of the other two.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import jetgauge
from jetgauge.evaluation.data_fit import fit_regions
from jetgauge.evaluation.joint import SIDES, concatenate_outputs
from jetgauge.evaluation.scale_factors import SimulatedData
from jetgauge.generators import shower
from jetgauge.generators.shower_settings import ShowerSettings
from jetgauge.jets.container import concatenate_jets
from jetgauge.training.joint import compute_joint_outputs

SETTINGS = {"low": ShowerSettings(alpha=0.28), "high": ShowerSettings(alpha=0.33)}
DATA_JETS, TRAINING_JETS, TEST_JETS, TRUTH_JETS = 2000, 8000, 4000, 200_000
ALL_PT = [(-np.inf, np.inf)]


def train_pfn(train, jets, seed, ensemble_size=2):
    training = jetgauge.default_training("pfn", "small", ensemble_size=ensemble_size)
    return train(jets, tagger="pfn", preset="small", training=training, seed=seed)


def predict_efficiencies(model, data, test_samples, passes, nominal_index):
    """The fit, the efficiencies on `data`, and those of the nominal sample."""
    fit = fit_regions(model.reference, [compute_joint_outputs(model, data.relabel(-1))])
    simulation = concatenate_outputs([compute_joint_outputs(model, x) for x in test_samples])
    simulation.cell[:] = np.concatenate([2 * i + x.label for i, x in enumerate(test_samples)])
    simulated = SimulatedData(fit, simulation, ALL_PT)
    passes = np.concatenate([passes(jets) for jets in test_samples])
    estimate = simulated.estimate_data(passes, nominal_index)[0]
    return fit, estimate, simulated.compute_efficiencies(passes, nominal_index)


def generate_samples(size, rng):
    return {
        name: shower.generate_jets(size, rng.integers(2**31), x) for name, x in SETTINGS.items()
    }


def compute_acceptance(log_ratio, r):
    """p_low^(1 - r) p_high^r / (p_low + p_high), which makes both samples the interpolation."""
    return expit(-log_ratio) ** (1 - r) * expit(log_ratio) ** r


def generate_pool(size, rng):
    jets = concatenate_jets(generate_samples(size, rng).values())
    return jets, shower.compute_settings_log_ratio(jets, SETTINGS["high"], SETTINGS["low"])


def pass_optimal_cut(jets):
    """An external tagger: the default shower's likelihood ratio."""
    return np.diff(shower.compute_log_likelihoods(jets))[:, 0] > 1


def measure_pulls(model, truth_pool, rng):
    fraction, r = rng.uniform(0.2, 0.8), rng.uniform(size=2)
    jets, log_ratio = generate_pool(3 * DATA_JETS, rng)
    jets = jets[rng.uniform(size=len(jets)) < compute_acceptance(log_ratio, r[jets.label])]
    signal_count = rng.binomial(DATA_JETS, fraction)
    indices = [
        rng.choice(np.flatnonzero(jets.label == label), count, replace=False)
        for label, count in enumerate((DATA_JETS - signal_count, signal_count))
    ]
    test_samples = list(generate_samples(TEST_JETS, rng).values())
    data = jets[np.concatenate(indices)]
    fit, efficiency, _ = predict_efficiencies(model, data, test_samples, pass_optimal_cut, 0)
    estimate = fit.estimate_signal_fractions()
    row = {"p_value": fit.p_value, "fraction_err": estimate.err[0]}
    row["fraction"] = (estimate.value[0] - fraction) / estimate.err[0]
    pool_label, pool_ratio, pool_passes = truth_pool
    for label, side in enumerate(SIDES):
        estimate = fit.estimate_r(label)
        row[f"r_{side}"] = (estimate.value[0] - r[label]) / estimate.err[0]
        weight = compute_acceptance(pool_ratio, r[label]) * (pool_label == label)
        deviation = efficiency.value[label, 0] - np.average(pool_passes, weights=weight)
        row[f"{side}_efficiency"] = deviation / efficiency.err[label, 0]
    return row


def run_inside(training_count, set_count):
    rng, rows = np.random.default_rng(0), []
    jets, log_ratio = generate_pool(TRUTH_JETS, rng)
    truth_pool = jets.label, log_ratio, pass_optimal_cut(jets)
    for seed in range(training_count):
        model = train_pfn(jetgauge.train_joint, generate_samples(TRAINING_JETS, rng), seed)
        rows += [measure_pulls(model, truth_pool, rng) for _ in range(set_count)]
    table = pd.DataFrame(rows)
    print(f"{len(table)} sets; {(table['p_value'] < 0.05).sum()} have p < 0.05")
    print(table.agg(["mean", "std", "max"]).T.round(3))


def run_outside():
    names, rows = ("pythia", "herwig", "sherpa"), []
    samples = {name: jetgauge.read_jets(jetgauge.bundled(name)) for name in names}
    training = {name: jets[:TRAINING_JETS] for name, jets in samples.items()}
    taggers = {name: train_pfn(jetgauge.train, jets, 0, 1) for name, jets in training.items()}
    for left_out, data in samples.items():
        family = [name for name in names if name != left_out]
        model = train_pfn(jetgauge.train_joint, {name: training[name] for name in family}, 0)
        test_samples = [samples[name][TRAINING_JETS:] for name in family]
        for nominal in family:
            jets = samples[nominal][TRAINING_JETS:]
            threshold = jetgauge.predict(taggers[nominal], jets)["mu"][jets.label == 1].median()

            def pass_cut(jets, tagger=taggers[nominal], threshold=threshold):
                return jetgauge.predict(tagger, jets)["mu"].to_numpy() >= threshold

            fit, estimate, efficiencies = predict_efficiencies(
                model, data, test_samples, pass_cut, family.index(nominal)
            )
            for label, side in enumerate(SIDES):
                truth = np.average(pass_cut(data), weights=data.weight * (data.label == label))
                row = {"left_out": left_out, "nominal": nominal, "class": side, "truth": truth}
                row |= {"predicted": estimate.value[label, 0], "err": estimate.err[label, 0]}
                row |= {"total_err": estimate.total_err[label, 0], "p_value": fit.p_value}
                rows.append(row | {"nominal_efficiency": efficiencies[label, 0]})
    print(pd.DataFrame(rows).round(3).to_string(index=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=["inside", "outside"])
    parser.add_argument("--trainings", type=int, default=10)
    parser.add_argument("--sets", type=int, default=5, help="for each training")
    args = parser.parse_args()
    run_inside(args.trainings, args.sets) if args.test == "inside" else run_outside()


if __name__ == "__main__":
    main()
