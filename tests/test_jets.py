"""The container, the store, splits, observables and features."""

import math
from dataclasses import replace

import h5py
import numpy as np
import pytest

import jetgauge
from jetgauge.jets import store
from jetgauge.jets.container import JET_FIELDS, PARTICLE_FIELDS, ParticleType
from jetgauge.jets.features import compute_particle_features
from jetgauge.jets.formats.energyflow import to_padded
from jetgauge.jets.hashing import compute_splitmix64, hash_to_uniform
from jetgauge.jets.particles import identify_particles
from jetgauge.jets.splits import SPLITS, assign_splits, read_split, select_split
from jetgauge.jets.store import write_store
from jetgauge.settings import Splits
from jetgauge.studies.samples import write_arrays


def assert_same_jets(actual, expected):
    for name in ("offsets", *PARTICLE_FIELDS, *JET_FIELDS):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), err_msg=name)


def compute_four_vectors(rows):
    pt, rapidity, phi = rows[:, :3].astype(float).T
    return pt * np.array([np.cosh(rapidity), np.cos(phi), np.sin(phi), np.sinh(rapidity)])


def compute_axis(rows):
    energy, px, py, pz = compute_four_vectors(rows).sum(axis=1)
    return math.hypot(px, py), math.atanh(pz / energy), math.atan2(py, px) % math.tau, energy


def compute_distance(first, second):
    return math.hypot(first[1] - second[1], math.remainder(first[2] - second[2], math.tau))


def test_observables_match_a_brute_force_loop(pythia):
    particles, label = pythia[0][:40].astype(float), pythia[1][:40]
    particles[0, 1:] = 0  # one particle
    particles[1, :, 2] = (particles[1, :, 2] - particles[1, 0, 2]) % math.tau  # across phi = 0
    table = jetgauge.observables(jetgauge.from_padded(particles, label))
    assert table.pop("id").is_unique
    assert list(table) == ["label", "pt", "rapidity", "phi", "n_pf", "w_pf", "ptd", "c02"]
    for padded, jet_label, row in zip(particles, label, table.to_numpy(), strict=True):
        jet = padded[padded[:, 0] > 0]
        axis, pt_sum = compute_axis(jet), sum(p[0] for p in jet)
        girth = sum(p[0] * compute_distance(p, axis) for p in jet) / pt_sum
        ptd = math.sqrt(sum(p[0] ** 2 for p in jet)) / pt_sum
        c02 = sum(p[0] * q[0] * compute_distance(p, q) ** 0.2 for p in jet for q in jet) / pt_sum**2
        expected = [jet_label, *axis[:3], len(jet), girth, ptd, c02]
        np.testing.assert_allclose(row, expected, rtol=1e-9, atol=1e-12)


def test_features_follow_eq_7_for_the_hardest_particles():
    jet = np.array([[2, 0.4, 6.2, 22], [1, 0.6, 0.2, 130], [30, 0.5, 0.1, 11], [9, 0.3, 0, -211]])
    jets = jetgauge.from_padded(jet[None], [1])
    features, offsets = compute_particle_features(jets, max_particles=3, particle_ids=True)
    pt, rapidity, phi, energy = compute_axis(jet)
    ids = {11: [1, 0, 0, 0, 0, -1], -211: [0, 0, 1, 0, 0, -1], 22: [0, 0, 0, 0, 1, 0]}
    assert list(offsets) == [0, 3]
    for row, p in zip(features, jet[[2, 3, 0]], strict=True):
        angles = [p[1] - rapidity, math.remainder(p[2] - phi, math.tau)]
        particle_energy = p[0] * math.cosh(p[1])
        logs = np.log([p[0], p[0] / pt, particle_energy, particle_energy / energy])
        np.testing.assert_allclose(row, [*angles, math.hypot(*angles), *logs, *ids[p[3]]])


def test_types_and_charges_cover_strange_hadrons():
    particle_type, charge = identify_particles(
        np.array([3112, -3112, 310, 3122, -13, 11, 2212, 22], float)
    )
    assert list(charge) == [-1, 1, 0, 0, 1, -1, 1, 0]
    hadrons = [ParticleType.CHARGED_HADRON] * 2 + [ParticleType.NEUTRAL_HADRON] * 2
    assert list(particle_type) == [
        *hadrons,
        ParticleType.MUON,
        ParticleType.ELECTRON,
        ParticleType.CHARGED_HADRON,
        ParticleType.PHOTON,
    ]


@pytest.mark.parametrize("pdg_id", [12, 21, 1, 0, 0.3, np.nan])
def test_unsupported_pdg_ids_are_rejected(pdg_id):
    with pytest.raises(jetgauge.JetgaugeError, match="id"):
        identify_particles(np.array([211, pdg_id]))


def test_jets_are_independent_of_dtype_order_and_padding(pythia, real_jets):
    particles, label = pythia
    padded_particles = np.pad(particles.astype(np.float64), ((0, 0), (7, 30), (0, 0)))
    shuffled = padded_particles[:, np.random.default_rng(0).permutation(padded_particles.shape[1])]
    assert_same_jets(jetgauge.from_padded(shuffled, label.astype(bool)), real_jets)


def test_npz_export_round_trips(real_jets, tmp_path):
    jets = real_jets.scale_weights(np.linspace(-1, 3, len(real_jets)))
    for variant in (jets, replace(jets, kind=np.full_like(jets.kind, -1), charge=0 * jets.charge)):
        write_store(tmp_path / "jets.h5", [variant], {})
        write_arrays(tmp_path / "jets.h5", tmp_path / "jets.npz")
        actual = jetgauge.read_jets(tmp_path / "jets.npz")
        assert_same_jets(actual, variant[np.argsort(variant.id)])
    with pytest.raises(jetgauge.JetgaugeError, match="no representative PDG id"):
        to_padded(replace(jets, charge=2 * jets.charge))


def test_pt_cut_removes_particles_and_keeps_jet_ids(pythia, real_jets):
    particles, label = pythia
    cut_particles = particles * (particles[:, :, :1] >= 100)
    nonempty = cut_particles.any(axis=(1, 2))
    actual, expected = (
        real_jets.apply_pt_cut(100),
        jetgauge.from_padded(cut_particles[nonempty], label[nonempty]),
    )
    assert 0 < len(actual) < len(real_jets)
    np.testing.assert_array_equal(actual.offsets, expected.offsets)
    np.testing.assert_array_equal(actual.pt, expected.pt)
    np.testing.assert_array_equal(actual.id, real_jets.id[nonempty])


def test_store_round_trips_in_chunks(real_jets, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "CHUNK_JETS", 70)
    path, jets = tmp_path / "jets.h5", real_jets.scale_weights(np.linspace(-1, 5, 600))
    assert store.write_store(path, [jets[:1], jets[1:1], jets[1:]], {"note": "x"}) == 600
    assert_same_jets(jetgauge.read_jets(path), jets)
    jet_mask = (np.arange(600) % 3 == 0) & (np.arange(600) > 200)
    assert_same_jets(store.read_store(path, jet_mask), jets[jet_mask])
    assert store.read_provenance(path) == {"note": "x"}


def test_store_with_newer_format_version_is_rejected(real_jets, tmp_path):
    store.write_store(tmp_path / "jets.h5", [real_jets], {})
    with h5py.File(tmp_path / "jets.h5", "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(jetgauge.JetgaugeError, match=r"jets\.h5.*upgrade"):
        jetgauge.read_jets(tmp_path / "jets.h5")


def test_hashes_are_splitmix64_and_uniform():
    # The first output of the reference SplitMix64 generator from the state 0.
    assert compute_splitmix64(np.zeros(1, np.uint64))[0] == 0xE220A8397B1DCDAF
    ids = np.arange(60_000, dtype=np.uint64)
    draws = [
        hash_to_uniform(ids, seed, purpose) for seed in (0, 1) for purpose in ("split", "fold")
    ]
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.02)
    np.testing.assert_allclose(
        np.bincount(assign_splits(ids, Splits())) / 10_000, [4, 1, 1], atol=0.04
    )


def test_splits_are_seeded_complete_disjoint_and_stable(real_jets):
    ids, label = real_jets.id, real_jets.label
    masks = np.array([select_split(ids, label, Splits(), split) for split in SPLITS])
    assert (masks.sum(axis=0) == 1).all()
    assert not np.array_equal(masks[0], select_split(ids, label, Splits(seed=1), "train"))
    smaller_mask = select_split(ids, label, Splits(train=100), "train")
    assert np.bincount(label[smaller_mask]).tolist() == [50, 50] and masks[0][smaller_mask].all()
    rare_label = (np.arange(len(ids)) % 11 == 0).astype(np.int8)
    rare_mask = select_split(ids, rare_label, Splits(train=200), "train")
    assert rare_mask.sum() == 200 and rare_label[rare_mask].sum() == rare_label[masks[0]].sum()
    for index, split in enumerate(SPLITS):  # removing half of the jets reassigns none
        subset_mask = select_split(ids[:300], label[:300], Splits(), split)
        assert not np.delete(masks, index, axis=0)[:, :300][:, subset_mask].any()


def test_split_is_independent_of_jet_order(real_jets, tmp_path):
    store.write_store(tmp_path / "a.h5", [real_jets], {})
    store.write_store(tmp_path / "b.h5", [real_jets[::-1]], {})
    assert_same_jets(*(read_split(tmp_path / name, Splits(), "test") for name in ("a.h5", "b.h5")))
    with pytest.raises(jetgauge.JetgaugeError, match=r"a\.h5: the train split needs 1000 jets"):
        read_split(tmp_path / "a.h5", Splits(train=1000), "train")
