"""Derived samples, and the named weights that they use."""

from dataclasses import replace

import numpy as np
import pytest
from raw_inputs import assert_same_jets, compute_momentum, format_hepmc3

import jetgauge
from jetgauge.config.schema import parse_config
from jetgauge.generators.request import SHOWER_WEIGHTS
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.build import build_jets_without_particles
from jetgauge.jets.container import ParticleType, concatenate_jets
from jetgauge.jets.inputs import Input, Variation
from jetgauge.jets.transforms import apply_variation
from jetgauge.studies.plan import Plan
from jetgauge.studies.sources import Sources

EVERYTHING = Variation(1.1, 0.05, 0.01, 0.1, 0.5, track_loss=0.1, fake_track_rate=0.1)


def create_sources(**samples):
    return Sources(Plan(parse_config({"name": "a", "samples": samples})))


def test_track_loss_removes_its_fraction_of_charged_particles_only(real_jets):
    varied = apply_variation(real_jets, Variation(track_loss=0.2))
    before, after = (np.bincount(jets.charge != 0) for jets in (real_jets, varied))
    assert after[0] == before[0]
    assert 1 - after[1] / before[1] == pytest.approx(0.2, abs=4 * (0.16 / before[1]) ** 0.5)


def test_fake_tracks_copy_pt_and_distance_of_real_tracks(real_jets):
    indexed = replace(real_jets, particle_columns={"index": np.arange(len(real_jets.pt))})
    varied = apply_variation(indexed, Variation(fake_track_rate=0.2))
    source = varied.particle_columns["index"].astype(int)
    is_fake = varied.rapidity != real_jets.rapidity[source]
    assert_same_jets(varied.select_particles(~is_fake), real_jets, 0, ignore=())
    track_count = np.count_nonzero(real_jets.charge)
    assert is_fake.sum() == pytest.approx(0.2 * track_count, abs=4 * (0.16 * track_count) ** 0.5)
    assert (varied.kind[is_fake] == ParticleType.CHARGED_HADRON).all()
    np.testing.assert_array_equal(varied.pt, real_jets.pt[source])

    axis = jetgauge.observables(real_jets).loc[np.repeat(np.arange(len(varied)), varied.counts)]
    fake, real = (
        (rapidity - axis["rapidity"] + 1j * np.angle(np.exp(1j * (phi - axis["phi"]))))[is_fake]
        for rapidity, phi in (
            (varied.rapidity, varied.phi),
            (real_jets.rapidity[source], real_jets.phi[source]),
        )
    )
    np.testing.assert_allclose(np.abs(fake), np.abs(real), atol=0.005)
    assert abs(np.exp(1j * np.angle(fake / real)).mean()) < 4 / len(fake) ** 0.5


def test_variation_is_independent_of_chunks_and_order_but_not_of_seed(real_jets):
    expected = apply_variation(real_jets, EVERYTHING)
    chunks = [apply_variation(real_jets[i : i + 77], EVERYTHING) for i in range(0, 600, 77)]
    assert_same_jets(concatenate_jets(chunks), expected, 0, ignore=())
    assert_same_jets(apply_variation(real_jets[::-1], EVERYTHING)[::-1], expected, 0, ignore=())
    other = apply_variation(real_jets, replace(EVERYTHING, seed=1))
    assert not np.isin(other.pt, expected.pt).any()


def test_threshold_drops_emptied_jets_with_their_columns(real_jets):
    jets = real_jets.add_jet_columns(row=np.arange(len(real_jets)))
    varied = apply_variation(jets, Variation(min_pt=100))
    assert 0 < len(varied) < len(jets)
    assert_same_jets(varied, jets.apply_pt_cut(100), 0, ignore=())
    np.testing.assert_array_equal(jets.id[varied.jet_columns["row"]], varied.id)
    assert not len(apply_variation(jets, Variation(min_pt=1000)))


@pytest.mark.parametrize(("varied_class", "label"), [("signal", 1), ("background", 0)])
def test_varied_class_leaves_other_class_nominal(real_jets, varied_class, label):
    jets = real_jets.add_jet_columns(fsr=np.full(len(real_jets), 3.0))
    variation = replace(EVERYTHING, weight_column="fsr")
    varied = apply_variation(jets, replace(variation, varied_class=varied_class))
    is_varied = jets.label == label
    assert_same_jets(varied[~is_varied], jets[~is_varied], 0, ignore=())
    assert_same_jets(varied[is_varied], apply_variation(jets, variation)[is_varied], 0, ignore=())


def test_kinematic_jet_columns_follow_the_particles(real_jets):
    """A tagger that reads the stored mass would otherwise miss a part of the variation."""

    def compute_mass(jets):
        px, py = jets.pt * np.cos(jets.phi), jets.pt * np.sin(jets.phi)
        pz, energy = jets.pt * np.sinh(jets.rapidity), jets.pt * np.cosh(jets.rapidity)
        sums = np.add.reduceat([px, py, pz, energy], jets.offsets[:-1], axis=1)
        return np.sqrt([-1, -1, -1, 1] @ sums**2)

    names = ("mass", "pt", "energy", "jet_pt", "score")
    massless = replace(real_jets, particle_columns={})
    single = massless.select_particles(np.isin(np.arange(len(massless.pt)), massless.offsets))
    for jets in (massless, single):
        jets = jets.add_jet_columns(**dict.fromkeys(names, np.full(len(jets), 50.0)))
        scaled = apply_variation(jets, Variation(momentum_scale=0.98, varied_class="signal"))
        for name in names:
            expected = np.where(jets.label & (name != "score"), 49, 50)
            np.testing.assert_allclose(scaled.jet_columns[name], expected, rtol=1e-8)
    varied = apply_variation(massless.add_jet_columns(mass=2 * compute_mass(massless)), EVERYTHING)
    np.testing.assert_allclose(varied.jet_columns["mass"], 2 * compute_mass(varied), rtol=1e-6)


def test_weight_column_keeps_spectrum_factors(real_jets):
    factor = np.linspace(1, 2, len(real_jets))
    jets = real_jets.scale_weights(factor).add_jet_columns(
        spectrum_factor=factor, unmatched_weight=real_jets.weight, fsr=np.full(len(factor), 3.0)
    )
    varied = apply_variation(jets, Variation(weight_column="fsr", varied_class="signal"))
    expected = np.where(jets.label, 3.0, 1.0)
    np.testing.assert_array_equal(varied.jet_columns["unmatched_weight"], expected)
    np.testing.assert_array_equal(varied.weight, expected * factor)


def test_variation_that_cannot_apply_is_rejected(real_jets):
    columns = {"pt": np.array([500.0, 600.0]), "up": np.array([2, 3.0]), "nan": np.full(2, np.nan)}
    scores = build_jets_without_particles(columns, np.array([0, 1]), None, 0)
    assert apply_variation(scores, Variation(weight_column="up")).weight.tolist() == [2, 3]
    untyped = replace(real_jets, kind=np.full_like(real_jets.kind, ParticleType.UNKNOWN))
    for jets, variation, message in [
        (scores, Variation(momentum_scale=0.98), "has no particles"),
        (scores, Variation(weight_column="nan"), "weight_column 'nan' holds nan"),
        (scores, Variation(weight_column="upp"), "no jet column 'upp'"),
        (untyped, Variation(track_loss=0.1), "no particle ids or charges"),
        (real_jets.relabel(-1), Variation(varied_class="signal"), "has no labels"),
    ]:
        with pytest.raises(JetgaugeError, match=message):
            apply_variation(jets, variation)


def test_chained_smearings_add_in_quadrature(real_jets):
    step = {"momentum_resolution": 0.001}
    sources = create_sources(
        a={"bundled": "pythia"}, b={"base_sample": "a"} | step, c={"base_sample": "b"} | step
    )
    jets = replace(real_jets, particle_columns={"pt": real_jets.pt})
    for name in "bc":
        jets = apply_variation(jets, sources.get_variation(name))
    width = np.log(jets.pt / jets.particle_columns["pt"]).std()
    assert width == pytest.approx(0.001 * 2**0.5, rel=0.03)


def test_generator_is_asked_for_weights_of_derived_samples():
    nominal = {"generator": "pythia", "jets": 100}
    assert create_sources(a=nominal).requests["a"].weight_columns == ()
    sources = create_sources(a=nominal, b={"base_sample": "a", "weight_column": "fsr_up_weight"})
    assert sources.requests["a"].weight_columns == tuple(sorted(SHOWER_WEIGHTS))
    with pytest.raises(JetgaugeError, match=r"'fsr_up' is not among .* fsr_up_weight"):
        create_sources(a=nominal, b={"base_sample": "a", "weight_column": "fsr_up"})


def test_only_variation_may_list_one_class():
    samples = {"a": {"bundled": "pythia"}, "b": {"signal": __file__}}
    with pytest.raises(JetgaugeError, match=r"samples\.b: background is required with signal"):
        create_sources(**samples)
    config = {"name": "a", "samples": samples}
    config["uncertainties"] = {"nominal_sample": "a", "groups": {"model": ["b"]}}
    assert [x.label for x in Sources(Plan(parse_config(config))).inputs["b"]] == [1]


def write_weighted_events(path, names):
    """The second of three events fails the cuts. Weight i of event e is 1000 e + i."""
    events = [[(*compute_momentum(pt, 0, 1), 22)] for pt in (510, 100, 520)]
    weights = 1000 * np.arange(3)[:, None] + np.arange(len(names))
    path.write_text(format_hepmc3(events, names=names, weights=weights.tolist()))


def test_hepmc_named_weights_become_jet_columns(tmp_path):
    write_weighted_events(tmp_path / "events", ["Default", "muR=0.5/muF=1", "=1+1", "id"])
    jetgauge.convert([Input(tmp_path / "events", label=1)], tmp_path / "jets.h5")
    jets = jetgauge.read_jets(tmp_path / "jets.h5")
    for index, name in enumerate(["Default", "muR=0.5_muF=1", "weight_=1+1", "weight_id"]):
        assert jets.jet_columns[name].tolist() == [index, 2000 + index]
    varied = apply_variation(jets, Variation(weight_column="muR=0.5/muF=1"))
    assert varied.weight.tolist() == [1, 2001]


def test_hepmc_with_many_weights_keeps_only_requested_ones(tmp_path):
    write_weighted_events(tmp_path / "events", ["Default", *(f"pdf/{i}" for i in range(1, 300))])
    jets = jetgauge.read_jets(Input(tmp_path / "events", label=1, jet_columns=("pdf/7",)))
    assert [name for name in jets.jet_columns if name.startswith("pdf")] == ["pdf_7"]
    assert jets.jet_columns["pdf_7"].tolist() == [7, 2007]
