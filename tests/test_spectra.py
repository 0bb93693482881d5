"""Matching the classes' spectra: identical physics must give an AUC of 0.5."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

import jetgauge
from jetgauge import JetgaugeError
from jetgauge.cli import main
from jetgauge.evaluation.roc import compute_roc
from jetgauge.evaluation.spectra import match_classes
from jetgauge.jets.build import build_jets
from jetgauge.jets.spectra import compute_spectrum_variables, restore_event_weights
from jetgauge.jets.splits import select_stored_split
from jetgauge.jets.store import read_store, write_store
from jetgauge.settings import Splits
from jetgauge.studies.samples import store_files

SIZE = 4000  # of each class
LABEL = np.repeat([0, 1], SIZE)


def draw_spectra(case, rng):
    """(2 * SIZE,) pT and weights."""
    uniform, weight = rng.random((2, SIZE)), np.ones((2, SIZE))
    if case == "windows":
        pt = 500 + 50 * uniform + [[0], [25]]
    elif case == "power_laws":
        pt = 200 * uniform ** (-1 / np.array([[5], [2.5]]))
    elif case == "peaks":
        pt = 500 + 30 * rng.normal(size=(2, SIZE)) + [[0], [60]]
    else:  # a flat signal, and a background whose weights make it fall
        pt = 200 + 1800 * uniform
        weight[0] = pt[0] ** -5 * rng.choice([1, -1], SIZE, p=[0.9, 0.1])
    return pt.ravel(), weight.ravel()


@pytest.mark.parametrize("case", ["windows", "power_laws", "peaks", "falling_weights"])
def test_matched_pt_gives_auc_0_5(case):
    for seed in range(5):
        pt, weight = draw_spectra(case, np.random.default_rng(seed))
        assert compute_roc(LABEL, pt, weight).auc > 0.65
        roc = compute_roc(LABEL, pt, weight * match_classes(LABEL, {"pt": pt}, weight))
        assert abs(roc.auc - 0.5) < 0.3 * roc.auc_error


def test_classifier_finds_nothing_in_two_matched_variables():
    rng = np.random.default_rng(0)
    label = np.repeat([0, 1], 20_000)
    values = rng.normal(size=(len(label), 2))
    values[:, 1] += 0.7 * label * (1 + values[:, 0] / 2)
    weight = match_classes(label, dict(zip("ab", values.T, strict=True)), np.ones(len(label)))
    classifier = HistGradientBoostingClassifier(max_iter=20, max_depth=4, random_state=0)
    classifier.fit(values[::2], label[::2], weight[::2])
    roc = compute_roc(label[1::2], classifier.decision_function(values[1::2]), weight[1::2])
    assert abs(roc.auc - 0.5) < 2 * roc.auc_error < 0.02


def test_matched_auc_covers_its_value_at_the_signal_spectrum():
    """The score is x + pT, with x ~ N(label, 1) and a standardised pT ~ N(label, 1)."""
    from scipy.stats import norm

    pulls, label = [], np.repeat([0, 1], 1500)
    for seed in range(200):
        x, pt = np.random.default_rng(seed).normal(size=(2, len(label))) + label
        metrics = jetgauge.evaluate(label, expit(x + pt / 3), spectra={"pt": pt})
        pulls.append((metrics["auc"] - norm.cdf(1 / np.sqrt(2 + 2 / 9))) / metrics["auc_err"])
    assert abs(np.mean(pulls)) < 0.3
    assert 0.63 < np.mean(np.abs(pulls) < 1) < 0.8


def test_equal_spectra_keep_their_weights():
    factors = [
        match_classes(LABEL, {"pt": rng.pareto(4, 2 * SIZE)}, rng.lognormal(size=2 * SIZE))
        for rng in map(np.random.default_rng, range(40))
    ]
    assert sum((factor == 1).all() for factor in factors) >= 34


@pytest.mark.parametrize("shift", [45, 100])
def test_spectra_that_barely_overlap_are_rejected(shift):
    pt = np.tile(np.linspace(500, 550, SIZE), 2) + shift * LABEL
    message = rf"pt of signal and .* barely overlap.* {500 + shift} to {550 + shift} against 500"
    with pytest.raises(JetgaugeError, match=message):
        match_classes(LABEL, {"pt": pt}, np.ones(len(pt)))


def scale_momenta(jets, factor, label):
    pt = jets.pt * np.repeat(factor, jets.counts)
    types = jets.kind, jets.charge
    return build_jets(jets.counts, pt, jets.rapidity, jets.phi, types, label, jets.weight)


@pytest.fixture(scope="module")
def harder_gluons():
    """Label 1 has the spectrum of label 0 times 1.04, and the same substructure."""
    jets = jetgauge.read_jets(jetgauge.bundled("pythia"))
    gluons = jets[jets.label == 0]
    label = np.arange(len(gluons)) % 2
    return scale_momenta(gluons, 1 + 0.04 * label, label)


def test_spectrum_variables_equal_the_observables(real_jets):
    variables = compute_spectrum_variables(real_jets, ["pt", "rapidity"])
    expected = jetgauge.observables(real_jets)[["pt", "rapidity"]]
    np.testing.assert_allclose(pd.DataFrame(variables), expected, atol=1e-9)


def test_normalised_momenta_are_not_matched_in_their_width(real_jets):
    sums = np.add.reduceat(real_jets.pt, real_jets.offsets[:-1])
    jets = scale_momenta(real_jets, 1 / sums, real_jets.label)
    assert (jetgauge.match_spectra(jets).weight == 1).all()


def test_store_has_matched_weights_and_can_restore_them(harder_gluons, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jetgauge.jets.store.CHUNK_JETS", 1000)
    jets = replace(harder_gluons, weight=np.linspace(1, 2, len(harder_gluons)))
    write_store("input.h5", [jets], {})
    store_files(["input.h5"], "matched.h5", 0)
    store_files(["matched.h5"], "twice.h5", 0)
    store_files(["matched.h5"], "unmatched.h5", 0, reweight_spectra=[])
    matched = read_store("matched.h5")
    is_test = select_stored_split("matched.h5", Splits(), "test")
    assert np.array_equal(matched.weight[is_test], jetgauge.match_spectra(jets).weight[is_test])
    assert np.array_equal(matched.weight[~is_test], jetgauge.match_spectra(jets[~is_test]).weight)
    assert np.array_equal(read_store("twice.h5").weight, matched.weight)
    assert np.array_equal(read_store("unmatched.h5").weight, jets.weight)
    assert np.array_equal(restore_event_weights(matched).weight, jets.weight)
    pt = jetgauge.observables(matched)["pt"].to_numpy()
    assert compute_roc(jets.label, pt, jets.weight).auc > 0.75
    assert compute_roc(jets.label, pt, matched.weight).auc == pytest.approx(0.5, abs=0.005)
    with pytest.raises(JetgaugeError, match=r"input\.h5.*no jet column 'mass'"):
        store_files(["input.h5"], "missing.h5", 0, reweight_spectra=["mass"])


def test_evaluate_command_matches_the_column_pt(tmp_path, capsys):
    pt, _ = draw_spectra("windows", np.random.default_rng(0))
    path = tmp_path / "scores.csv"
    pd.DataFrame({"label": LABEL, "mu": pt / 1000, "PT": pt}).to_csv(path, index=False)
    for options, expected in (([], 0.5), (["--reweight-spectra"], 7 / 8)):
        assert main(["evaluate", str(path), *options]) == 0
        assert json.loads(capsys.readouterr().out)["auc"] == pytest.approx(expected, abs=0.01)
    assert main(["evaluate", str(path), "--reweight-spectra", "mass"]) == 1
    assert "mass" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_tagger_does_not_separate_gluons_from_harder_gluons(harder_gluons, seed):
    jets = harder_gluons.add_jet_columns(**compute_spectrum_variables(harder_gluons, ["pt"]))
    options = {"tagger": "pfn", "seed": seed, "extra_features": jetgauge.ExtraFeatures(jets="pt")}
    options["training"] = jetgauge.Training(epochs=5, ensemble_size=1)
    training_jets, test_jets = jets[:3000], jets[3000:]
    scores = jetgauge.predict(jetgauge.train(training_jets, **options), test_jets)
    spectra = {"pt": test_jets.get_jet_column("pt")}
    metrics = jetgauge.evaluate(test_jets.label, scores["mu"], spectra=spectra)
    print(metrics["auc"], metrics["auc_err"])
    assert abs(metrics["auc"] - 0.5) < 2.5 * metrics["auc_err"]
    unmatched = jetgauge.train(training_jets, reweight_spectra=[], **options)
    assert (
        jetgauge.evaluate(test_jets.label, jetgauge.predict(unmatched, test_jets)["mu"])["auc"]
        > 0.7
    )
