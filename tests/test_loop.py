"""Streaming, early stopping and resuming in the training loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from raw_inputs import assert_same_jets

import jetgauge
from jetgauge.jets import streaming
from jetgauge.jets.spectra import match_spectra
from jetgauge.jets.store import write_store
from jetgauge.settings import Hardware, Training
from jetgauge.studies.interpolation.methods.mixed import mix_samples
from jetgauge.training import resume
from jetgauge.training.batching import create_batches
from jetgauge.training.joint import label_cells, train_joint
from jetgauge.training.loop import compute_learning_rate_factor, fit_network
from jetgauge.training.objectives import Classification
from jetgauge.training.reweighting import label_source_and_target

FP32 = Hardware(precision="fp32", threads=1)


@pytest.fixture
def stored(tmp_path, real_jets, monkeypatch):
    """Jets on disk, sorted by class as in many input files, and the same jets in memory."""
    monkeypatch.setattr(streaming, "BLOCK_JETS", 7)
    monkeypatch.setattr(streaming, "WINDOW_JETS", 150)
    jets = real_jets[np.argsort(real_jets.label, kind="stable")]
    write_store(tmp_path / "jets.h5", [jets], {})
    jet_mask = np.arange(len(jets)) % 5 > 0
    return streaming.open_jets(tmp_path / "jets.h5", jet_mask), jets[jet_mask]


def test_stored_jets_are_indexed_like_jets(stored):
    on_disk, jets = stored
    assert isinstance(on_disk, streaming.StoredJets) and on_disk.has_particle_ids
    np.testing.assert_array_equal(on_disk.counts, jets.counts)
    for selection in (slice(100, 333), slice(470, 900), np.array([479, 3, 3, 200])):
        assert_same_jets(on_disk[selection], jets[selection], 0, ignore=())
    alternating_labels = np.arange(len(jets)) % 2
    quarks = on_disk.relabel(alternating_labels).select_subset(jets.label == 1)
    assert_same_jets(quarks[:], jets.relabel(alternating_labels)[jets.label == 1], 0, ignore=())
    subset = on_disk.sample(100)
    assert 70 < len(subset) <= 100 and 0.4 < subset.label.mean() < 0.6


def test_methods_build_the_same_jets_from_disk_and_from_memory(stored, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_READ_ROWS", 64)
    monkeypatch.setattr(streaming, "MAX_GAP_ROWS", 1)
    is_first = np.arange(480) % 3 > 0
    other = stored[1][~is_first].scale_weights(3)

    def build_jets(jets):
        first = jets.select_subset(is_first)
        yield label_cells({"a": first, "b": other})
        yield label_cells({"a": first, "b": jets.select_subset(~is_first)})
        yield mix_samples(other, first, 0.3, 0)[0]
        yield label_source_and_target(first, other)
        yield match_spectra(first)

    for on_disk, jets in zip(*map(build_jets, stored), strict=True):
        assert isinstance(on_disk, streaming.StoredJets) and on_disk.classes == jets.classes
        for indices in on_disk.shuffle_windows(np.random.default_rng(0)):
            assert_same_jets(on_disk[indices[:50]], jets[indices[:50]], 0, ignore=())
            np.testing.assert_array_equal(on_disk[indices].class_index, jets.class_index[indices])


def test_streamed_joint_ensemble_has_the_range_and_reference_of_its_jets(stored):
    is_first, training = np.arange(480) % 2 == 0, Training(epochs=1, ensemble_size=2)
    on_disk, in_memory = (
        train_joint(
            {"a": jets.select_subset(is_first), "b": jets.select_subset(~is_first)},
            tagger="pfn",
            preset="small",
            training=training,
            hardware=FP32,
        )
        for jets in stored
    )
    assert on_disk.ranges == in_memory.ranges
    np.testing.assert_array_equal(on_disk.member_choices, in_memory.member_choices)
    for name in ("id", "pt", "weight", "cell"):
        np.testing.assert_array_equal(*(getattr(x.reference, name) for x in (on_disk, in_memory)))


def test_particle_ids_are_checked_in_the_whole_store(real_jets, tmp_path):
    last = replace(real_jets[599:], kind=np.full(real_jets.counts[-1], -1, np.int8))
    write_store(tmp_path / "jets.h5", [real_jets[:599], last], {})
    assert not streaming.stream_jets(tmp_path / "jets.h5").has_particle_ids


def test_sampling_is_unbiased_for_periodic_labels(stored):
    periodic = stored[0].relabel(np.arange(480) // 7 % 2)
    assert 0.4 < periodic.sample(240).label.mean() < 0.6


def test_epoch_reads_each_jet_once_and_shuffles_the_file(stored, monkeypatch):
    on_disk, jets = stored
    read_rows, sizes = streaming.StoreReader.__getitem__, []

    def record_read(reader, rows):
        sizes.append(len(rows))
        return read_rows(reader, rows)

    monkeypatch.setattr(streaming.StoreReader, "__getitem__", record_read)
    torch.manual_seed(0)
    batches = create_batches(Classification(on_disk), 40)
    loaded = [on_disk[indices] for indices in batches]
    assert sorted(np.concatenate([batch.id for batch in loaded])) == sorted(jets.id)
    assert sum(sizes) == len(jets) and max(sizes) <= 150
    assert all(0.1 < batch.label.mean() < 0.9 for batch in loaded)
    for seed in range(10):
        windows = list(on_disk.shuffle_windows(np.random.default_rng(seed)))
        assert np.ptp([on_disk.label[indices].sum() for indices in windows]) <= 2 * 7


class QuadraticObjective:
    """An objective whose loss is minimal where the network's bias equals `value`."""

    def __init__(self, value):
        self.value = value

    def __len__(self):
        return 8

    def compute_loss(self, network, indices):
        return (network.bias - self.value).square().sum()


def test_early_stopping_keeps_the_best_epoch():
    """Adam moves the bias towards 10 by about 0.1 per step, past the validation optimum of 0.5."""
    network = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(network.bias)
    settings = Training(50, 8, 0.1, 0, schedule="constant", patience=3)
    curves = fit_network(network, QuadraticObjective(10), settings, 0, QuadraticObjective(0.5))
    assert len(curves) == 8 and network.bias.item() == pytest.approx(0.5, abs=0.01)


def test_weight_decay_flushes_subnormals_to_zero():
    """The decay halves the bias at each step, and 2**-135 is a subnormal float32."""

    class ConstantObjective(QuadraticObjective):
        def compute_loss(self, network, indices):
            return 0 * network.bias.sum()

    network = torch.nn.Linear(1, 1)
    torch.nn.init.ones_(network.bias)
    fit_network(network, ConstantObjective(0), Training(120, 8, 0.5, 1, schedule="constant"), 0)
    assert network.bias.item() == 2.0**-120
    fit_network(network, ConstantObjective(0), Training(15, 8, 0.5, 1, schedule="constant"), 0)
    assert network.bias.item() == 0
    # Outside the training loop, subnormals are not flushed.
    assert (torch.tensor(2.0**-120) * 2.0**-15).item() == 2.0**-135


@pytest.mark.parametrize("schedule", ["one_cycle", "cosine", "constant"])
def test_curves_contain_only_builtin_numbers(schedule):
    """A NumPy scalar in a model file would make `torch.load(weights_only=True)` fail."""
    objective, settings = QuadraticObjective(1), Training(100, 4, schedule=schedule)
    curves = fit_network(torch.nn.Linear(1, 1), objective, settings, 0, objective)
    assert {type(value) for row in curves for value in row.values()} == {int, float}


def test_cosine_schedule_warms_up_and_decays():
    factors = [compute_learning_rate_factor(progress, "cosine") for progress in (0, 0.02, 0.5, 1)]
    assert factors == pytest.approx([0.1, 1, 0.5, 0.001], abs=0.001)


@pytest.mark.parametrize("streamed", [False, True])
def test_training_resumes_exactly(tmp_path, stored, real_jets, monkeypatch, streamed):
    """Interrupts after every second save: within epochs, at their ends, and after the last one."""
    training = Training(3, 120, kept_draws=2, patience=1, ensemble_size=1)

    def train_model():
        return jetgauge.train(
            stored[not streamed], real_jets[:50], training=training, hardware=FP32
        )

    expected, save, saved_steps = train_model(), resume.Checkpoint.save, []

    def save_and_interrupt(checkpoint, state):
        save(checkpoint, state)
        saved_steps.append(state["progress"]["step"])
        if len(saved_steps) % 2 == 0 or (not saved_steps[-1] and saved_steps.count(0) == 1):
            raise KeyboardInterrupt

    monkeypatch.setenv("JETGAUGE_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(resume.Checkpoint, "save", save_and_interrupt)
    model = None
    while model is None and len(saved_steps) < 30:
        try:
            with resume.use_checkpoints(tmp_path / "resume", "key"):
                model = train_model()
        except KeyboardInterrupt:
            pass
    assert len([step for step in saved_steps if step]) == 4 * len(expected.curves)
    assert torch.equal(model.statistics, expected.statistics)
    pairs = zip(model.network.parameters(), expected.network.parameters(), strict=True)
    assert all(torch.equal(*pair) for pair in pairs)
    assert [row["loss"] for row in model.curves] == [row["loss"] for row in expected.curves]


@pytest.mark.slow
def test_final_sigma_pred_of_the_curve_matches_prediction(real_jets, monkeypatch):
    monkeypatch.setattr("jetgauge.training.loop.WIDTH_PAIRS", (200, 200))
    jets, validation = real_jets[:512], real_jets[512:1024]
    model = jetgauge.train(
        jets, validation, training=Training(1, 32, ensemble_size=1), hardware=FP32
    )
    predicted = jetgauge.predict(model, validation, draws=100, hardware=FP32).sigma_posterior.mean()
    assert model.curves[-1]["sigma_pred"] == pytest.approx(predicted, rel=0.15)
