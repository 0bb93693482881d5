"""No copy or variation of a test jet is trained on, however the samples are given."""

from dataclasses import replace

import numpy as np
import pytest
from studies import SMALL, run_workflow, write_samples

import jetgauge
from jetgauge.config.schema import parse_config
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.formats.energyflow import to_padded
from jetgauge.jets.inputs import Input, Variation
from jetgauge.jets.matching import find_split_ids
from jetgauge.jets.near_duplicates import find_near_duplicates
from jetgauge.jets.signatures import compute_signatures
from jetgauge.jets.splits import SPLITS, assign_splits, read_split, read_split_keys
from jetgauge.jets.store import read_provenance
from jetgauge.jets.transforms import apply_variation
from jetgauge.settings import Splits
from jetgauge.studies.checkpoints import check_checkpoint
from jetgauge.studies.plan import Plan
from jetgauge.studies.samples import derive_sample
from jetgauge.studies.sources import Sources

JET_COUNT = 1200


@pytest.fixture(scope="module")
def all_jets():
    return jetgauge.read_jets(jetgauge.bundled("pythia"))


@pytest.fixture
def original(all_jets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return to_padded(all_jets[:JET_COUNT]), all_jets.label[:JET_COUNT]


def distort(particles, seed=0, scale=1.0, smearing=0.0, shift=0.0, loss=0.0, gain=0.0):
    rng = np.random.default_rng(seed)
    copy = particles.astype(float)
    copy[..., 0] *= scale * (1 + smearing * rng.normal(size=copy.shape[:2]))
    copy[..., 1:3] += shift * rng.normal(size=(*copy.shape[:2], 2))
    added = copy * (rng.random((*copy.shape[:2], 1)) < gain)
    added[..., :3] = added[..., :3] * [0.7, 1, 1] + [0, 0.1, 0.1] * rng.normal(
        size=added[..., :3].shape
    )
    copy[:, 1:, 0] *= rng.random(copy[:, 1:, 0].shape) >= loss
    copy[:, 0, 0] *= (rng.random(len(copy)) >= loss) | ~copy[:, 1:, 0].any(axis=1)
    return np.hstack([copy, added])


def store_sample(name, references=(), split=None, **arrays):
    """Convert `arrays`, as one file or, with (J,) `split`, as one file for each split."""
    masks = {None: slice(None)} if split is None else {x: split == i for i, x in enumerate(SPLITS)}
    for key, mask in masks.items():
        np.savez(f"{name}_{key}.npz", **{column: x[mask] for column, x in arrays.items()})
    inputs = [Input(f"{name}_{key}.npz", split=key) for key in masks]
    jetgauge.convert(inputs, f"{name}.h5", references={x: f"{x}.h5" for x in references})


def read_splits(name):
    keys = read_split_keys(f"{name}.h5")
    by_id = assign_splits(keys["split_id"], Splits())
    return np.where(keys["fixed_split"] >= 0, keys["fixed_split"], by_id)


@pytest.mark.parametrize(
    "distortion",
    [
        {"scale": 1.015, "loss": 0.02},
        {"scale": 0.95, "shift": 0.01, "loss": 0.1},
        {"scale": 1.05, "shift": 0.01, "gain": 0.1},
        {"smearing": 0.05},
    ],
    ids=str,
)
def test_shuffled_variation_inherits_ids_and_splits(original, distortion):
    particles, label = original
    order = np.random.default_rng(1).permutation(JET_COUNT)
    store_sample("a", X=particles, y=label)
    store_sample("b", ["a"], X=distort(particles, **distortion)[order], y=label[order])
    is_paired = jetgauge.read_jets("b.h5").id == jetgauge.read_jets("a.h5").id[order]
    assert is_paired.mean() > 0.985
    np.testing.assert_array_equal(read_splits("b")[is_paired], read_splits("a")[order][is_paired])
    assert read_provenance("b.h5")["matches"]["samples"] == {"a": is_paired.sum()}


def test_independent_jets_do_not_match_even_on_one_axis(all_jets):
    signatures = compute_signatures(all_jets)
    signatures[..., 1:] -= signatures[:, :1, 1:]
    assert (find_near_duplicates(signatures[:6000], signatures[6000:])[0] >= 0).mean() < 0.001


def test_search_stops_if_it_cannot_find_planted_copies(all_jets, monkeypatch):
    monkeypatch.setattr("jetgauge.jets.near_duplicates.MAX_ROUNDS", 1)
    with pytest.raises(JetgaugeError, match="cannot decide"):
        find_near_duplicates(compute_signatures(all_jets[:500]))


def test_copy_inherits_a_fixed_split_and_conflicting_splits_are_rejected(original):
    particles, label = original
    split = np.repeat([0, 1, 2], JET_COUNT // 3)
    store_sample("a", split=split, X=particles, y=label)
    store_sample("b", ["a"], X=particles, y=label)
    np.testing.assert_array_equal(read_splits("b"), split)
    store_sample("c", ["a"], split=split, X=distort(particles, scale=1.02), y=label)
    with pytest.raises(JetgaugeError, match="800 jets are copies of jets of the sample a"):
        store_sample("d", ["a"], split=split[::-1], X=particles, y=label)


def test_jets_of_one_event_share_a_split_in_every_sample(original):
    particles, label = original
    event = np.arange(JET_COUNT) // 2
    store_sample("a", X=particles, y=label, event=event)
    store_sample("b", ["a"], X=distort(particles, shift=0.2), y=label, event=event)
    store_sample("c", ["a"], X=particles, y=label)
    for name in "abc":
        np.testing.assert_array_equal(read_splits(name), np.repeat(read_splits("a")[::2], 2))
    store_sample("d", X=particles, y=label)
    with pytest.raises(JetgaugeError, match="list this sample first"):
        store_sample("e", ["d"], X=particles, y=label, event=event)


def test_event_numbers_carry_a_fixed_split_to_unrecognisable_variations(original):
    particles, label = original
    split, event = np.repeat([0, 1, 2], JET_COUNT // 3), np.arange(JET_COUNT)
    store_sample("a", split=split, X=particles, y=label, event=event)
    store_sample("b", ["a"], X=distort(particles, shift=0.025), y=label, event=event)
    assert read_provenance("b.h5")["matches"]["samples"]["a"] < 0.9 * JET_COUNT
    np.testing.assert_array_equal(read_splits("b"), split)


def test_copies_within_a_sample_share_a_split(original):
    particles, label = original
    both = {
        "X": np.vstack([distort(particles, scale=x) for x in (1, 1.03)]),
        "y": np.tile(label, 2),
    }
    store_sample("a", **both)
    for keys in (read_splits("a"), find_split_ids(jetgauge.read_jets("a_None.npz"))):
        assert np.equal(*keys.reshape(2, -1)).mean() > 0.995
    with pytest.raises(JetgaugeError, match="have a copy in another of its train"):
        store_sample("b", split=np.repeat([0, 1, 2], 2 * JET_COUNT // 3), **both)


def test_derived_sample_keeps_ids_and_fixed_splits(original):
    particles, label = original
    store_sample("a", split=np.repeat([0, 1, 2], JET_COUNT // 3), X=particles, y=label)
    derive_sample("a.h5", "b.h5", "a", Variation(momentum_scale=0.98))
    base, derived = (read_split(f"{name}.h5", Splits(), "test") for name in "ab")
    np.testing.assert_array_equal(derived.id, base.id)
    np.testing.assert_allclose(derived.pt, 0.98 * base.pt)


def test_variations_have_their_stated_sizes_in_any_chunks(all_jets):
    jets = all_jets[:JET_COUNT].add_jet_columns(fsr=np.linspace(0, 2, JET_COUNT))
    jets = replace(jets, particle_columns={"pt": jets.pt, "phi": jets.phi})
    variation = Variation(1.1, 0.05, 0.01, 0.2, weight_column="fsr")
    varied = apply_variation(jets, variation)
    log_ratio = np.log(varied.pt / varied.particle_columns["pt"])
    shift = varied.phi - varied.particle_columns["phi"]
    actual = [log_ratio.mean(), log_ratio.std(), shift.std(), 1 - len(varied.pt) / len(jets.pt)]
    np.testing.assert_allclose(actual, [np.log(1.1), 0.05, 0.01, 0.2], rtol=0.03)
    np.testing.assert_array_equal(varied.weight, jets.jet_columns["fsr"])
    np.testing.assert_array_equal(apply_variation(jets[100:], variation).pt, varied[100:].pt)


def test_samples_with_a_fixed_split_take_precedence(original):
    path = str(jetgauge.bundled("pythia"))
    samples = {
        "plain": path,
        "scaled": {"base_sample": "plain", "momentum_scale": 1.01},
        "demo": {"bundled": "pythia"},
        "fixed": dict.fromkeys(SPLITS, path),
    }
    sources = Sources(Plan(parse_config({"name": "a", "samples": samples})))
    references = {name: sources.list_references(name) for name in sources.inputs}
    assert references == {"plain": ["fixed", "demo"], "demo": ["fixed"], "fixed": []}
    samples["scaled"]["base_sample"] = "scaled"
    with pytest.raises(JetgaugeError, match="derived from itself"):
        Sources(Plan(parse_config({"name": "a", "samples": samples})))


@pytest.mark.parametrize("has_signatures", [True, False])
def test_checkpoint_that_saw_test_jets_is_rejected(original, has_signatures):
    particles, label = original
    store_sample("a", X=particles, y=label)
    options = {"tagger": "pfn", "preset": "small", "hardware": jetgauge.Hardware(threads=1)}
    training_sets = {
        "clean": read_split("a.h5", Splits(), "train"),
        "leaky": jetgauge.read_jets("a.h5"),
    }
    for name, jets in training_sets.items():
        model = jetgauge.train(jets, training=jetgauge.Training(epochs=1), **options)
        if not has_signatures:
            model.training_jets = None
        model.save(f"{name}.pt")
    check_checkpoint("clean.pt", ["a.h5"], ["a"], Splits(), "marker")
    with pytest.raises(JetgaugeError, match=r"leaky\.pt was trained on test jets of the sample a"):
        check_checkpoint("leaky.pt", ["a.h5"], ["a"], Splits(), "marker")


def test_ensemble_alone_waits_for_the_check_of_its_checkpoint(tmp_path):
    write_samples(tmp_path, ["pythia"])
    options = {"bpn_lite": {"fine_tune": {"file": str(jetgauge.bundled("quark_gluon"))}}}
    config = SMALL | {"samples": {"pythia": "pythia.npz"}, "tagger_options": options}
    config["training"] = {"ensemble_size": 2}
    target = "results/small/models/bpn_lite/pythia/ensemble/member0/model.pt"
    assert "check_checkpoint" in run_workflow(tmp_path, config, target, "--dry-run")
