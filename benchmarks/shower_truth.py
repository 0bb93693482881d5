"""The reweighters, the interpolations, the fit and the error bars against their exact values.

Two settings of the solvable shower serve as two generators. The result is a CSV table, in which
`baseline` is what a user would get without the method. All networks are the small `lund_sets`.
"""

import argparse

import numpy as np
import pandas as pd
from fit_coverage import (
    SETTINGS,
    compute_acceptance,
    generate_pool,
    generate_samples,
    measure_pulls,
    pass_optimal_cut,
)
from scipy.special import expit, logsumexp

import jetgauge
from jetgauge.evaluation.geometric_weights import GeometricWeights
from jetgauge.evaluation.roc import compute_auc_difference, compute_roc
from jetgauge.evaluation.weights import balance_classes
from jetgauge.generators import shower
from jetgauge.studies.interpolation.methods.mixed import mix_samples
from jetgauge.training.classifier import train_network
from jetgauge.training.conditional import ConditionalClassification
from jetgauge.training.reweighting import label_source_and_target, train_reweighter

TRAINING_JETS, VALIDATION_JETS, TEST_JETS, TRUTH_JETS = 8000, 2000, 8000, 200_000
SUBSET_JETS, SUBSET_COUNT = 2000, 400
CLASSES, R = ("gluon", "quark"), 0.5
NETWORK = {"tagger": "lund_sets", "preset": "small"}
COLUMNS = ["method", "quantity", "value", "exact", "difference_err", "baseline"]


def train_single(jets, seed):
    return train_network(jets, seed=seed, **NETWORK)


def fit_log_ratio(samples, validation_samples, seed):
    """Return a function from labelled jets to log w, with a calibrated classifier per class."""
    reweighters = []
    for label in (0, 1):
        jets, validation = (
            label_source_and_target(*(x[x.label == label] for x in parts.values()))
            for parts in (samples, validation_samples)
        )
        reweighter = train_reweighter(jets, train_single, 2, seed)
        reweighters.append(
            reweighter.calibrate(validation, reweighter.compute_logits(validation, 1))
        )

    def compute_log_ratio(jets):
        log_ratio = np.empty(len(jets))
        for label, reweighter in enumerate(reweighters):
            logits = reweighter.compute_logits(jets[jets.label == label], 1)
            log_ratio[jets.label == label] = reweighter.compute_log_ratio(logits)
        return log_ratio

    return compute_log_ratio


def check_weights(method, jets, log_ratio):
    """The learned and the exact weights from the first setting to the second, on the same jets."""
    exact = shower.compute_settings_log_ratio(jets, SETTINGS["high"], SETTINGS["low"])
    for label, name in enumerate(CLASSES):
        mask = jets.label == label
        counts = jets.counts[mask]
        weights = [np.exp(x[mask] - logsumexp(x[mask])) for x in (log_ratio, exact)]
        means = [weight @ counts for weight in weights]
        error = np.linalg.norm(weights[0] * (counts - means[0]) - weights[1] * (counts - means[1]))
        yield method, f"mean {name} multiplicity", *means, error, counts.mean()
        correlation = np.corrcoef(log_ratio[mask], exact[mask])[0, 1]
        yield method, f"correlation of {name} log w", correlation, 1, None, 0


def check_interpolations(joint_model, samples, log_ratio, rng, seed):
    """Each tagger at r = R against the optimum, on jets weighted to that interpolation."""
    jets, exact_ratio = generate_pool(TEST_JETS, rng)
    log_p = np.stack([shower.compute_log_likelihoods(jets, x) for x in SETTINGS.values()])
    acceptance = compute_acceptance(exact_ratio, R)
    integrals = np.bincount(jets.label, acceptance)
    geometric = np.tensordot([1 - R, R], log_p, 1) - np.log(integrals), acceptance
    mixture = logsumexp(log_p, axis=0), np.ones(len(jets))  # The pool is the mixture at r = 0.5.
    objective = ConditionalClassification(
        samples["low"], GeometricWeights.from_log_ratios(log_ratio)
    )
    mixed_jets = mix_samples(*samples.values(), R, seed)[0]
    baseline = jetgauge.predict(train_single(samples["low"], seed), jets)["mu"].to_numpy()
    for method, (log_density, weight), model, options in (
        ("joint, geometric", geometric, joint_model, {"r": R}),
        ("conditional", geometric, train_single(objective, seed), {"r": R}),
        ("joint, mixture", mixture, joint_model, {"r": R, "mixture": True}),
        ("mixed", mixture, train_single(mixed_jets, seed), {}),
    ):
        weight, exact = balance_classes(jets.label, weight), expit(np.diff(log_density)[:, 0])
        mu = jetgauge.predict(model, jets, **options)["mu"].to_numpy()
        curves = [compute_roc(jets.label, score, weight) for score in (mu, exact, baseline)]
        error = compute_auc_difference(*curves[:2])[1]
        yield method, "AUC", curves[0].auc, curves[1].auc, error, curves[2].auc
        means = [np.average(score, weights=weight) for score in (mu, exact, baseline)]
        error = np.linalg.norm(weight * (mu - exact - means[0] + means[1])) / weight.sum()
        yield method, "mean score", *means[:2], error, means[2]


def check_fit(joint_model, pool, set_count, rng):
    """The rms of (fitted - true) / quoted error, over pseudo-data with random fractions and r."""
    jets, log_ratio = pool
    truth = jets.label, log_ratio, pass_optimal_cut(jets)
    pulls = pd.DataFrame(measure_pulls(joint_model, truth, rng) for _ in range(set_count))
    for name, column in pulls.drop(columns=["p_value", "fraction_err"]).items():
        rms = np.sqrt((column**2).mean())
        yield "fit", f"rms pull of {name}", rms, 1, (2 * set_count) ** -0.5, None


def check_error_bars(pool, rng):
    """How often a subset's 68% interval holds the value of the whole pool."""
    jets, log_ratio = pool
    score = np.diff(shower.compute_log_likelihoods(jets))[:, 0]
    for name, weight in (("unweighted", jets.weight), ("weighted", expit(log_ratio))):
        truth, hits = compute_roc(jets.label, score, weight), []
        auc, rejection = truth.auc, truth.compute_rejection(0.5).value
        for _ in range(SUBSET_COUNT):
            indices = rng.integers(len(jets), size=SUBSET_JETS)
            curve = compute_roc(jets.label[indices], score[indices], weight[indices])
            _, low, high = curve.compute_rejection(0.5)
            hits.append([abs(curve.auc - auc) < curve.auc_error, low < rejection < high])
        error = np.sqrt(0.683 * 0.317 / SUBSET_COUNT)
        for quantity, coverage in zip(("AUC", "rejection"), np.mean(hits, axis=0), strict=True):
            yield f"error bar, {name}", f"coverage of the {quantity}", coverage, 0.683, error, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=12, help="of pseudo-data for the fit")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    samples, validation, test = (
        generate_samples(size, rng) for size in (TRAINING_JETS, VALIDATION_JETS, TEST_JETS)
    )
    joint_model = jetgauge.train_joint(samples, seed=args.seed, **NETWORK)
    compute_log_ratio, jets = fit_log_ratio(samples, validation, args.seed), test["low"]
    factors = jetgauge.reweight(joint_model, jets, "low", 1)["weight_factor"].to_numpy()
    pool = generate_pool(TRUTH_JETS, rng)
    rows = [
        *check_weights("joint reweighter", jets, np.log(factors)),
        *check_weights("classifier reweighter", jets, compute_log_ratio(jets)),
        *check_interpolations(
            joint_model, samples, compute_log_ratio(samples["low"]), rng, args.seed
        ),
        *check_fit(joint_model, pool, args.sets, rng),
        *check_error_bars(pool, rng),
    ]
    print(pd.DataFrame(rows, columns=COLUMNS).round(4).to_csv(index=False), end="")


if __name__ == "__main__":
    main()
