"""The fit to data, on toys whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from joint_toys import MEANS, get_mean, sample_region, sample_simulation

from jetgauge import JetgaugeError
from jetgauge.evaluation.data_fit import fit_regions, summarize_fit

NAMES = ("signal_fraction", "r_signal", "r_background")


def compute_pulls(seed, size=1500, slope=0.0):
    rng = np.random.default_rng(seed)
    truth = dict(zip(NAMES, [rng.uniform(0.35, 0.65), *rng.choice([0, 0.4, 1], 2)], strict=True))
    means = get_mean(0, [truth["r_background"]]), get_mean(1, [truth["r_signal"]])
    region = sample_region(rng, size, truth["signal_fraction"], means, slope)[0]
    summary = summarize_fit(fit_regions(sample_simulation(rng, size)[0], [region]), ["a", "b"])
    # Signed towards the centre, so that a bias at one end does not cancel that at the other.
    signs = {name: np.sign(0.5 - value) for name, value in truth.items()}
    pulls = [signs[x] * (summary[x] - truth[x]) / summary[f"{x}_err"] for x in NAMES]
    return pulls, summary["p_value"]


@pytest.mark.parametrize(
    ("count", "tolerance"), [(20, 0.55), pytest.param(300, 0.2, marks=pytest.mark.slow)]
)
def test_pulls_are_unit_normal_with_a_miscalibrated_network(count, tolerance):
    pulls, p_values = zip(*(compute_pulls(seed, slope=0.5) for seed in range(count)), strict=True)
    assert np.abs(np.mean(pulls, axis=0)).max() < tolerance
    assert np.abs(np.std(pulls, axis=0) - 1).max() < tolerance
    assert abs(np.mean(p_values) - 0.5) < tolerance / 2


def test_regions_share_r_among_three_samples():
    rng, r = np.random.default_rng(0), {"signal": [0.2, 0.6], "background": [0.7, 0.1]}
    means = get_mean(0, r["background"]), get_mean(1, r["signal"])
    regions = [sample_region(rng, 4000, x, means, sample_count=3)[0] for x in (0.8, 0.25)]
    summary = summarize_fit(fit_regions(sample_simulation(rng, 3000, 3)[0], regions), "abc")
    truths = {"signal_fraction": [0.8, 0.25]} | {f"r_{side}": x for side, x in r.items()}
    for name, truth in truths.items():
        assert np.abs(np.subtract(summary[name], truth) / summary[f"{name}_err"]).max() < 3
        assert max(summary[f"{name}_err"]) < 0.2
    assert summary["verdict"].startswith("the fit passes") and list(summary["left_out"]) == [*"abc"]


def test_data_outside_the_family_fail_the_goodness_test():
    rng = np.random.default_rng(0)
    region = sample_region(rng, 5000, 0.5, MEANS[0] * [1.6, 1] + [[0, 0.9], [0, -0.9]])[0]
    summary = summarize_fit(fit_regions(sample_simulation(rng, 3000)[0], [region]), "ab")
    assert summary["p_value"] < 1e-4 and "FAILS" in next(iter(summary.values()))


def test_the_model_error_is_the_shift_when_a_sample_is_left_out():
    rng = np.random.default_rng(0)
    reference, region = sample_simulation(rng, 3000)[0], sample_region(rng, 3000, 0.5, MEANS[0])[0]
    summary = summarize_fit(fit_regions(reference, [region]), "ab")
    shifts = [
        x["signal_fraction"] - x["true_signal_fraction"] for x in summary["left_out"].values()
    ]
    # The first sample's classes both lie further towards signal than the second's.
    assert shifts[0] > 0.08 and shifts[1] < -0.08
    assert summary["signal_fraction_model_err"] == pytest.approx(np.hypot(*shifts) / 2**0.5)


@pytest.mark.parametrize(
    ("size", "pt_factor", "message"),
    [(60, 1, "60 effective jets"), (1000, 1.3, "select data in the simulated range")],
)
def test_unusable_regions_are_rejected(size, pt_factor, message):
    rng = np.random.default_rng(0)
    region = sample_region(rng, size, 0.5, MEANS[0])[0]
    with pytest.raises(JetgaugeError, match=f"region 1: .*{message}"):
        fit_regions(sample_simulation(rng, 500)[0], [replace(region, pt=pt_factor * region.pt)])
