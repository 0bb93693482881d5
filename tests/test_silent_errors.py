"""Inputs and trainings that would give wrong numbers without an error."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from test_contract import FP32

import jetgauge
from jetgauge import JetgaugeError, Training
from jetgauge.export.preprocessing import describe_preprocessing
from jetgauge.jets.container import concatenate_jets
from jetgauge.jets.domain import check_class_domains, compute_range_variables, find_pt_threshold
from jetgauge.jets.inputs import Input
from jetgauge.jets.store import write_store
from jetgauge.settings import Hardware, Splits, Surrogate, WorkingPoints
from jetgauge.studies.interpolation.methods.mixed import mix_samples
from jetgauge.training.archives import read_checkpoint, write_checkpoint
from jetgauge.training.checks import check_not_diverged
from jetgauge.training.generative import load_surrogate, save_surrogate
from jetgauge.training.reweighting import label_source_and_target

V1_DIRECTORY = Path(__file__).parent / "data/v1"


def train_pfn(jets, **changes):
    changes = {"epochs": 3, "batch_size": 32, "ensemble_size": 1} | changes
    training = jetgauge.default_training("pfn", "small", **changes)
    return jetgauge.train(jets, tagger="pfn", preset="small", training=training, hardware=FP32)


@pytest.fixture(scope="module")
def model(real_jets):
    return train_pfn(real_jets.apply_pt_cut(2))


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: Training(optimiser="sgd"), "optimiser must be one of adamw, adam, ranger, lion"),
        (lambda: Training(schedule="step"), "schedule must be one of"),
        (lambda: Training(epochs=2.5), "epochs must be of type int, not 2.5"),
        (lambda: Training(patience=True), "patience must be of type int"),
        (lambda: Training(learning_rate="1e-3"), "learning_rate must be of type float"),
        (lambda: Training(ensemble_size=0), "ensemble_size must be from 1 to 100"),
        (lambda: Hardware(device="gpu"), "device must be one of"),
        (lambda: Hardware(steps="graph"), "steps must be one of"),
        (lambda: Surrogate(head="factorized"), "head must be one of"),
        (lambda: Splits(shares=(4, 1)), "shares must be of type"),
        (lambda: WorkingPoints(pt_bins=2.5), "pt_bins must be of type"),
        (lambda: jetgauge.default_training("pfn", "title"), "preset must be one of paper, small"),
    ],
)
def test_library_rejects_invalid_settings(create, message):
    with pytest.raises(JetgaugeError, match=message):
        create()


@pytest.mark.parametrize("tagger", ["pfn", "bpn_lite"])
def test_diverged_training_fails_and_names_the_model(tagger, real_jets):
    training = Training(3, 32, 50, max_particles=10, kept_draws=2, ensemble_size=1)
    with pytest.raises(JetgaugeError, match=f"{tagger} with seed 4: the training diverged"):
        jetgauge.train(real_jets[:200], tagger=tagger, training=training, seed=4, hardware=FP32)


@pytest.mark.parametrize(
    ("final_loss", "losses", "step_count", "fails"),
    [
        (1.0, [1.2, 1.0], 100, True),
        (2.4, [0.8], 2, False),
        (2.4, [0.8, 0.6], 100, True),
        (50, [0.8], 2, True),
        (0.72, [0.9, 0.72], 100, False),
        (0.69, [1e4, 0.69], 100, True),
        (0.45, [1e4, 0.45], 100, False),
        (np.nan, [0.6], 100, True),
    ],
)
def test_divergence_is_a_final_loss_clearly_above_a_constant_scores(
    final_loss, losses, step_count, fails
):
    with pytest.raises(JetgaugeError, match="diverged") if fails else nullcontext():
        check_not_diverged({"loss": final_loss, "constant_loss": np.log(2)}, losses, step_count)


def test_bundled_model_rejects_jets_in_mev(real_jets):
    model = jetgauge.load_model(jetgauge.bundled("quark_gluon"))
    with pytest.raises(JetgaugeError, match=r"median pT is 5\.\d+e\+05"):
        jetgauge.predict(model, replace(real_jets, pt=1000 * real_jets.pt))


def test_training_on_identical_classes_does_not_fail(real_jets):
    model = train_pfn(real_jets[:400].relabel(np.arange(400) % 2))
    assert jetgauge.predict(model, real_jets[400:])["mu"].mean() == pytest.approx(0.5, abs=0.2)


def test_model_stores_and_applies_its_min_pt(model, real_jets, tmp_path):
    model.save(tmp_path / "model.pt")
    loaded = jetgauge.load_model(tmp_path / "model.pt")
    assert loaded.min_pt == 2 and find_pt_threshold(real_jets) == 0
    expected = jetgauge.predict(model, real_jets.apply_pt_cut(2))
    assert jetgauge.predict(loaded, real_jets).equals(expected)
    steps = describe_preprocessing(loaded.network.inputs, loaded.min_pt, False)["steps"]
    assert steps[0] == "Drop the particles with a pT below 2 GeV."
    for threshold in (0.5, 0.75, 5):
        assert find_pt_threshold(real_jets.apply_pt_cut(threshold)) == threshold


def test_file_outside_the_range_is_rejected_and_single_jets_are_marked(model, real_jets):
    for factor in (1000, 1 / 525, 2):
        with pytest.raises(JetgaugeError, match=r"outside the model's range: their median pT.*GeV"):
            jetgauge.predict(model, replace(real_jets, pt=factor * real_jets.pt))
    factors = np.where(np.arange(600) % 100, 1.02, [3] * 300 + [1e-3] * 300)
    scaled = replace(real_jets, pt=np.repeat(factors, real_jets.counts) * real_jets.pt)
    np.testing.assert_array_equal(jetgauge.predict(model, scaled)["out_of_range"], factors != 1.02)


def round_to_float16(jets):
    return replace(jets, phi=jets.phi.astype(np.float16).astype(float))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda jets: jets.apply_pt_cut(1), r"thresholds: 1 GeV for label 1, and 0\.0.*min_pt: 1 "),
        (
            lambda jets: jets[compute_range_variables(jets)["|rapidity|"] < 0.8],
            r"acceptances: the jet \|rapidity\| ends at 0\.(8|79)",
        ),
        (round_to_float16, "numerical precision: .* phi values repeat for label 1"),
    ],
)
def test_classes_with_different_cuts_or_rounding_are_rejected(change, message):
    jets = jetgauge.read_jets(jetgauge.bundled("pythia"))[:2000]
    signal, background = jets[jets.label == 1], jets[jets.label == 0]
    with pytest.raises(JetgaugeError, match=message):
        train_pfn(concatenate_jets([change(signal), background]), ensemble_size=4)
    check_class_domains(change(jets))


def test_swapped_labels_are_rejected(model, real_jets):
    with pytest.raises(JetgaugeError, match="labels of these jets are swapped"):
        jetgauge.predict(model, real_jets.relabel(1 - real_jets.label))
    named = replace(model, classes={"gluon": 0, "quark": 1})
    with pytest.raises(JetgaugeError, match="class 'quark' has label 0 in these jets, and 1"):
        jetgauge.predict(named, replace(real_jets[:2], classes={"quark": 0, "top": 1}))


def test_config_classes_relabel_a_store_with_swapped_classes(real_jets, tmp_path):
    jets = real_jets.add_jet_columns(class_index=real_jets.label.astype(np.int16))
    write_store(tmp_path / "jets.h5", [replace(jets, classes={"gluon": 0, "quark": 1})], {})
    sides = {"signal_classes": ["Gluon"], "background_classes": ["quark"]}
    actual = jetgauge.read_jets(Input(tmp_path / "jets.h5", allows_titles=True, **sides))
    np.testing.assert_array_equal(actual.label, 1 - real_jets.label)


def test_samples_with_and_without_particle_ids_are_not_combined(pythia, real_jets):
    without_ids = jetgauge.from_padded(pythia[0][:50, :, :3], pythia[1][:50])
    with pytest.raises(JetgaugeError, match="second sample has no particle ids"):
        mix_samples(real_jets, without_ids, 0.5, 0)
    with pytest.raises(JetgaugeError, match="first sample has no particle ids"):
        label_source_and_target(without_ids, real_jets)


def test_library_replaces_only_its_own_files(trained, tmp_path):
    surrogate = load_surrogate(V1_DIRECTORY / "surrogate.pt", FP32)
    writers = {
        "model.pt": trained.save,
        "surrogate.pt": lambda path: save_surrogate(surrogate, path),
        "model.onnx": lambda path: jetgauge.export_onnx(trained, path, draws=None),
    }
    for name, write in writers.items():
        for _ in range(2):
            write(tmp_path / name)
        for user_file in tmp_path.glob(f"{name}*"):
            content = user_file.read_bytes()
            user_file.write_text("raw data")
            with pytest.raises(JetgaugeError, match="exists and is not a jetgauge"):
                write(tmp_path / name)
            assert user_file.read_text() == "raw data"
            user_file.write_bytes(content)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["pfn", "surrogate"])
def test_damaged_file_gives_the_same_content_or_a_one_line_error(name, version, tmp_path):
    def describe_content(content):
        weights = {key: value.numpy().tobytes() for key, value in content["weights"].items()}
        return weights, repr(content | {"weights": None})

    path, source = tmp_path / "model.pt", V1_DIRECTORY / f"{name}.pt"
    content = torch.load(source, weights_only=True)
    write_checkpoint(content, path)
    data, expected = (path if version == 2 else source).read_bytes(), describe_content(content)
    assert describe_content(torch.load(path, weights_only=True)) == expected
    rng, error_count = np.random.default_rng(0), 0
    for trial in range(200):
        # Half of the trials hit the archive's directory.
        start = len(data) - 1 - rng.integers(len(data) if trial % 2 else 1500)
        damaged = np.frombuffer(data, np.uint8).copy()
        if trial % 4 < 2:
            damaged[start] ^= 1 << rng.integers(8)
        else:
            damaged[start : start + rng.choice([8, 4096])] = 0
        path.write_bytes(damaged.tobytes())
        try:
            assert describe_content(read_checkpoint(path)) == expected
        except JetgaugeError as error:
            assert "\n" not in str(error)
            error_count += 1
    assert error_count > 100
