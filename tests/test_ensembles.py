"""Ensembles: their halves, the truth of sigma, their files, and the command that trains them."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from test_contract import FP32, sample_toy_jets
from test_export import convert_to_jets, run_onnx
from toys import rms

import jetgauge
from jetgauge import Training
from jetgauge.cli import main, members
from jetgauge.evaluation.ensembles import (
    compute_replicas,
    compute_training_errors,
    estimate_spread_scale,
)
from jetgauge.evaluation.geometric_weights import GeometricWeights
from jetgauge.jets.store import write_store
from jetgauge.jets.streaming import stream_jets
from jetgauge.training.adversarial import Decorrelation
from jetgauge.training.conditional import ConditionalClassification
from jetgauge.training.ensembles import select_half, select_held_out


@pytest.fixture(scope="module")
def ensemble(real_jets):
    training = Training(epochs=1, batch_size=32, kept_draws=9, ensemble_size=3)
    return jetgauge.train(real_jets[:200], training=training, hardware=FP32)


def test_pair_trains_on_complementary_halves_of_each_class_in_whole_events(real_jets):
    jets = real_jets.add_jet_columns(split_id=np.arange(600, dtype=np.uint64) // 2)
    held_out, halves = select_held_out(jets, 3), [select_half(jets, 3, index) for index in range(3)]
    assert held_out.sum() == 30 and (held_out + 1 * halves[0] + halves[1] == 1).all()
    assert all((mask[::2] == mask[1::2]).all() for mask in (held_out, *halves))
    assert 0.4 < halves[2][halves[0]].mean() < 0.6
    first, second = (np.bincount(jets.label[select_half(real_jets, 3, index)]) for index in (0, 1))
    assert abs(first - second).max() <= 1


def test_streamed_jets_have_the_halves_of_jets_in_memory(real_jets, tmp_path):
    jets = real_jets.add_jet_columns(split_id=np.arange(600, dtype=np.uint64) // 3)
    write_store(tmp_path / "jets.h5", [jets], {})
    streamed = stream_jets(tmp_path / "jets.h5")
    for index in range(3):
        np.testing.assert_array_equal(select_half(streamed, 3, index), select_half(jets, 3, index))


@pytest.mark.parametrize("member_count", [2, 4, 5])
@pytest.mark.parametrize("seed_noise", [0.0, 0.3])
def test_sigma_and_auc_error_match_the_spread_of_a_linear_model(member_count, seed_noise):
    """Each member is a linear discriminant from 100 of 200 examples, plus noise from its seed."""
    rng, shift = np.random.default_rng(0), np.full(30, 0.25)
    label = np.arange(300) % 2
    test = rng.normal(size=(300, 30)) + (label[:, None] - 0.5) * shift
    means, sigmas, auc_errors = [], [], []
    for _ in range(120):
        sample = rng.normal(shift, 2, size=(200, 30))
        orders = [rng.permutation(200) for _ in range(3)]
        weights = np.array(
            [sample[orders[i // 2][i % 2 :: 2]].mean(0) for i in range(member_count)]
        )
        scores = expit(0.3 * rng.normal(weights, seed_noise) @ test.T)
        replicas = compute_replicas(scores, estimate_spread_scale(scores[:, :100]))
        means.append(scores.mean(axis=0))
        sigmas.append(replicas.std(axis=0, ddof=1))
        auc_errors.append(compute_training_errors(label, replicas)["auc_training_err"])
    assert rms(sigmas) == pytest.approx(rms(np.std(means, axis=0, ddof=1)), rel=0.07)
    true_auc_spread = np.std([roc_auc_score(label, mu) for mu in means], ddof=1)
    assert 0.7 < rms(auc_errors) / true_auc_spread < 1.4


def test_default_sigma_matches_the_spread_between_independent_trainings():
    test, training = sample_toy_jets(300, 100), jetgauge.default_training("pfn", "small")
    training = replace(training, epochs=3, batch_size=64, learning_rate=5e-3)
    options = {"tagger": "pfn", "preset": "small", "training": training, "hardware": FP32}
    models = (jetgauge.train(sample_toy_jets(200, 2 * x), seed=x, **options) for x in range(24))
    tables = [jetgauge.predict(model, test, hardware=FP32) for model in models]
    true_spread = rms(np.std([table["mu"] for table in tables], axis=0, ddof=1))
    assert 0.8 < rms([table["sigma"] for table in tables]) / true_spread < 1.25


def test_ensemble_averages_its_members_and_survives_its_file(ensemble, real_jets, tmp_path):
    ensemble.save(tmp_path / "model.pt")
    jets, loaded = real_jets[500:520], jetgauge.load_model(tmp_path / "model.pt")
    table = jetgauge.predict(loaded, jets, draws=9, hardware=FP32, replicas=True)
    assert table.equals(jetgauge.predict(ensemble, jets, draws=9, hardware=FP32, replicas=True))
    singles = [jetgauge.predict(x, jets, draws=3, hardware=FP32) for x in ensemble.members]
    assert list(singles[0]) == ["label", "mu", "sigma_posterior", "out_of_range", "id"]
    np.testing.assert_allclose(table["mu"], np.mean([x["mu"] for x in singles], axis=0))
    np.testing.assert_allclose(table["sigma"], table.filter(like="replica").std(axis=1))
    assert loaded.provenance["jets"] == 200 and len(loaded.training_jets) == 190
    with pytest.raises(jetgauge.JetgaugeError, match="1 to 9 draws, not 10"):
        jetgauge.predict(loaded, jets, draws=10)
    with pytest.raises(jetgauge.JetgaugeError, match="replicas need an ensemble"):
        jetgauge.predict(loaded.members[0], jets, draws=2, replicas=True)


def test_export_matches_mu_and_sigma(ensemble, pythia, tmp_path):
    jetgauge.export_onnx(ensemble, tmp_path / "m.onnx", draws=5)
    padded = pythia[0][500:516].astype(float)
    actual = run_onnx(tmp_path / "m.onnx", padded)
    expected = jetgauge.predict(ensemble, convert_to_jets(padded), draws=5, hardware=FP32)
    assert list(actual) == ["mu", "sigma"]
    np.testing.assert_allclose(pd.DataFrame(actual), expected[["mu", "sigma"]], atol=1e-4, rtol=0)


def test_subset_of_an_objective_keeps_each_jets_own_values():
    jets = sample_toy_jets(40, 0)
    mask, log_ratio = np.arange(40) % 3 > 0, np.linspace(0, 1, 40)
    conditional = ConditionalClassification(jets, GeometricWeights.from_log_ratios(log_ratio))
    directions = conditional.select_subset(mask).geometric_weights.directions
    np.testing.assert_array_equal(directions[:, 0], log_ratio[mask])
    adversarial = Decorrelation(jets, log_ratio > 0.3, 1.0, 0).select_subset(mask)
    np.testing.assert_array_equal(adversarial.origin, log_ratio[mask] > 0.3)
    training = Training(epochs=1, batch_size=8, ensemble_size=4)
    model = jetgauge.train(conditional, tagger="pfn", training=training, hardware=FP32)
    assert (jetgauge.predict(model, jets, r=0.2)["sigma"] > 0).all()


def test_command_trains_members_in_processes_and_reuses_finished_ones(
    pythia, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    np.savez("jets.npz", X=pythia[0][:100], y=pythia[1][:100])
    command = ["train", "jets.npz", "--tagger=pfn", "--epochs=2", "--ensemble-size=4", "-o"]
    monkeypatch.setattr(members, "plan_workers", lambda *_: (1, 1))
    assert main([*command, "serial.pt"]) == 0
    with monkeypatch.context() as patch:
        patch.setattr(members, "plan_workers", lambda *_: (2, 1))
        patch.setattr(members, "load_model", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert main([*command, "parallel.pt"]) == 130
    with caplog.at_level(logging.INFO):
        assert main([*command, "parallel.pt"]) == 0
    assert caplog.text.count("is already trained") == 4
    jets = jetgauge.read_jets("jets.npz")
    serial, parallel = (jetgauge.load_model(f"{name}.pt") for name in ("serial", "parallel"))
    assert jetgauge.predict(serial, jets).equals(jetgauge.predict(parallel, jets))
    assert not list(tmp_path.glob(".*"))
