"""The coverage of a budget's errors, on toy events of two jets with correlated scores."""

import numpy as np
import pandas as pd
import pytest
from budget_toys import SEPARATION, compute_budget, compute_true_rejection
from scipy.stats import norm

from jetgauge.evaluation.budget import combine_shifts, compute_shift
from jetgauge.evaluation.working_points import BLOCK_COUNT, ScoredJets, find_working_point

pytestmark = pytest.mark.slow

EVENT_COUNT = 4000
QUANTITIES = ["rejection", "signal_efficiency", "background_efficiency"]
# By variation: the shifts of the mean scores of signal and background.
TRUE_SHIFTS = {
    "shifted": (0.03, -0.05),
    "smeared": (-0.15, 0),
    "weighted": (0.2, 0.2),
    "unpaired": (-0.3, 0),
}


def draw_samples(rng, weight_width):
    """Each sample's columns. The weights are log-normal."""

    def draw_sample(separation):
        label = np.repeat(rng.integers(2, size=EVENT_COUNT), 2)
        weight = np.repeat(rng.lognormal(0, weight_width, EVENT_COUNT), 2)
        noise = 0.8 * np.repeat(rng.normal(size=EVENT_COUNT), 2) + 0.6 * rng.normal(size=len(label))
        columns = {"label": label, "score": noise + separation * label, "weight": weight}
        return columns | {
            "pt": rng.uniform(400, 600, len(label)),
            "event": np.arange(len(label)) // 2,
        }

    nominal = draw_sample(SEPARATION)
    label, noise = nominal["label"], nominal["score"] - SEPARATION * nominal["label"]
    smeared = 0.98 * noise + np.sqrt(1 - 0.98**2) * rng.normal(size=len(label))
    return {
        "nominal": nominal,
        "shifted": nominal | {"score": nominal["score"] + np.where(label, 0.03, -0.05)},
        "smeared": nominal | {"score": smeared + (SEPARATION - 0.15) * label},
        "weighted": nominal | {"weight": nominal["weight"] * np.exp(0.2 * noise)},
        "unpaired": draw_sample(SEPARATION - 0.3),
    }


def compute_true_uncertainties(threshold):
    """By source, an array over QUANTITIES."""

    def compute_quantities(shifts):
        means = np.array([SEPARATION, 0]) + shifts
        return np.r_[compute_true_rejection(means[0] - means[1]), norm.sf(threshold - means)]

    nominal = compute_quantities((0, 0))
    sources = {name: abs(compute_quantities(x) / nominal - 1) for name, x in TRUE_SHIFTS.items()}
    return sources | {"systematic": np.linalg.norm([*sources.values()], axis=0)}


def assert_coverage(pulls):
    coverage = (pd.DataFrame(pulls).abs() <= 1).mean()
    print(coverage.to_string())
    assert coverage.between(0.61, 0.75).all(), coverage


@pytest.mark.parametrize("weight_width", [0, 0.7])
def test_error_of_every_entry_covers_68_percent(weight_width):
    rng, pulls = np.random.default_rng(1), []
    for _ in range(1500):
        samples = {
            name: ScoredJets(x["label"], x["score"], x["weight"], x["event"] % BLOCK_COUNT)
            for name, x in draw_samples(rng, weight_width).items()
        }
        threshold = find_working_point(samples["nominal"].roc, 0.5, "interpolated").threshold
        estimates = {
            name: [jets.estimate_rejection(0.5, "interpolated")]
            + [jets.estimate_efficiency(label, threshold) for label in (1, 0)]
            for name, jets in samples.items()
        }
        nominal = estimates.pop("nominal")
        shifts = {
            name: [*map(compute_shift, x, nominal, strict=True)] for name, x in estimates.items()
        }
        error = np.linalg.norm(nominal[0].influence)
        pull = {"statistics": np.log(nominal[0].value / compute_true_rejection(SEPARATION)) / error}
        for source, expected in compute_true_uncertainties(threshold).items():
            names = [source] if source in shifts else shifts
            for index, quantity in enumerate(QUANTITIES):
                actual = combine_shifts([[shifts[name][index]] for name in names])
                pull[f"{source}, {quantity}"] = (actual.value - expected[index]) / actual.error
        pulls.append(pull)
    assert_coverage(pulls)


def test_paired_and_unpaired_entries_of_the_table_cover_68_percent(tmp_path):
    """From stores and score files, where the budget has to find the pairing itself."""
    rng, pulls = np.random.default_rng(1), []
    for _ in range(200):
        samples = {name: pd.DataFrame(x) for name, x in draw_samples(rng, 0).items()}
        budget, entries = compute_budget(tmp_path, samples)
        assert entries.is_paired.eq(entries.uncertainty_source != "unpaired").all()
        expected = pd.DataFrame(
            compute_true_uncertainties(budget.nominal_threshold.iloc[0]), QUANTITIES
        )
        pull = (
            budget.relative_uncertainty.unstack() - expected
        ) / budget.relative_uncertainty_err.unstack()
        pulls += pull[list(TRUE_SHIFTS)].to_dict("records")
    assert_coverage(pulls)
