"""Efficiencies on data and their scale factors, on toys whose truth is known."""

import correctionlib
import numpy as np
import pandas as pd
import pytest
from joint_toys import MEANS, compute_true_efficiency, get_mean, sample_region, sample_simulation
from scipy.special import ndtr

from jetgauge.evaluation.data_fit import fit_regions
from jetgauge.evaluation.scale_factors import RegionPair, SimulatedData, compute_model_error
from jetgauge.studies.interpolation.tables.datasets import FitSpec
from jetgauge.studies.interpolation.tables.scale_factors import build_corrections

THRESHOLD, RANGES = 0.3, [(-np.inf, np.inf), (0, 650), (650, np.inf)]


def measure_efficiencies(rng, means, size=1200):
    """The estimates of each method, for the cut x[0] >= THRESHOLD."""
    regions = [sample_region(rng, size, fraction, means) for fraction in (0.2, 0.8)]
    fit = fit_regions(sample_simulation(rng, size)[0], [outputs for outputs, _, _ in regions])
    simulation, x = sample_simulation(rng, size)
    simulated = SimulatedData(fit, simulation, RANGES)
    pair = RegionPair(fit, [x[:, 0] for _, x, _ in regions], RANGES)
    estimates = simulated.estimate_data(x[:, 0] >= THRESHOLD, nominal_sample=1)
    return dict(zip(("joint", "scale_factor"), estimates, strict=True)) | {
        "matrix": pair.apply_matrix_method(THRESHOLD),
        "topics": pair.apply_topics(THRESHOLD, simulated, x[:, 0]),
    }


def measure_deviations(seed):
    """The (methods, 2, ranges) deviations and errors. The topics are last, with a total error."""
    rng = np.random.default_rng(seed)
    r = rng.uniform(size=(2, 1))
    estimates = measure_efficiencies(rng, [get_mean(x, r[x]) for x in (0, 1)])
    truth = np.array([[compute_true_efficiency(x, r[x], THRESHOLD)] for x in (0, 1)])
    nominal = np.array([[compute_true_efficiency(x, [1], THRESHOLD)] for x in (0, 1)])
    truths = {"joint": truth, "matrix": truth, "scale_factor": truth / nominal, "topics": truth}
    errors = [estimates[x].total_err if x == "topics" else estimates[x].err for x in truths]
    return [estimates[name].value - x for name, x in truths.items()], errors


def test_each_method_finds_the_efficiencies():
    pulls = [np.divide(*measure_deviations(seed)) for seed in range(4)]
    rms = np.sqrt(np.mean(np.square(pulls), axis=(0, 2, 3)))
    assert (rms > 0.4).all() and (rms < 1.6).all()


@pytest.mark.slow
def test_errors_cover_inside_the_family():
    deviations, errors = np.swapaxes([measure_deviations(seed) for seed in range(100)], 0, 1)
    # Not the mean pull: a scale factor's error grows with its distance from 1, which skews that.
    bias = deviations.mean(axis=0) / np.sqrt(np.square(errors).mean(axis=0))
    assert np.abs(bias[:-1].mean(axis=-1)).max() < 0.25
    pulls = deviations / errors
    assert np.abs(pulls[:, :-1].std(axis=(0, 3)) - 1).max() < 0.25
    assert np.sqrt(np.mean(np.square(pulls[:, -1]))) < 1.25


def test_the_total_error_covers_outside_the_family():
    means = MEANS[:2].mean(axis=0) + np.array([[0.15, -0.3], [-0.1, -0.2]])
    estimate = measure_efficiencies(np.random.default_rng(0), means, 5000)["joint"]
    deviations = np.abs(estimate.value - ndtr(means[:, :1] - THRESHOLD))
    assert (deviations > 3 * estimate.err).any() and (deviations < 2 * estimate.total_err).all()


def test_samples_that_agree_in_one_class_still_give_it_a_model_error():
    shifts = np.array([[[0.0], [0.1]], [[0.0], [-0.1]]])
    errors = compute_model_error(np.array([[0.1], [0.5]]), shifts)
    assert errors[:, 0] == pytest.approx([0.3 * 0.2 / 2**0.5, 0.1])


def test_regions_with_equal_fractions_are_not_unmixed():
    rng = np.random.default_rng(0)
    regions = [sample_region(rng, 1000, 0.5, MEANS[0]) for _ in range(2)]
    fit = fit_regions(sample_simulation(rng, 1000)[0], [outputs for outputs, _, _ in regions])
    pair = RegionPair(fit, [x[:, 0] for _, x, _ in regions], RANGES)
    assert np.isnan(pair.apply_matrix_method(THRESHOLD).value).all()


def test_correctionlib_gives_the_values_and_rejects_an_empty_bin():
    rows = [
        {"jet_class": jet_class, "pt_low": low, "pt_high": high, "scale_factor": value}
        | {"scale_factor_total_err": 0.5 + 0 * value}
        for jet_class, values in {"signal": (0.9, 1.1), "background": (0.3, np.nan)}.items()
        for low, high, value in zip((0, 520), (520, np.inf), values, strict=True)
    ]
    key = {"verdict": "passes", "dataset": "data", "tagger": "pfn", "method": "joint"}
    table = pd.DataFrame(rows).assign(**key, target_signal_efficiency=0.5, threshold=0.7)
    corrections = build_corrections(table, FitSpec(["a", "b"], "a", ["c"], None, []))
    text = corrections.model_dump_json(exclude_unset=True)
    evaluate = correctionlib.CorrectionSet.from_string(text)["pfn"].evaluate
    assert evaluate("up", "signal", "0.5", np.array([400.0, 3000.0])) == pytest.approx([1.4, 1.6])
    assert evaluate("down", "background", "0.5", 500.0) == 0
    with pytest.raises(IndexError):
        evaluate("nominal", "background", "0.5", 600.0)
