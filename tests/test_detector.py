"""The Delphes stage. The tests marked `generators` need Delphes: `make test-generators`."""

import io
import subprocess
from itertools import islice

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
import yaml
from raw_inputs import REPOSITORY, assert_same_jets, compute_momentum, format_hepmc3, run_workflow

import jetgauge
from jetgauge.config.schema import parse_config
from jetgauge.generators import delphes, delphes_cards, pythia
from jetgauge.generators.request import Request
from jetgauge.generators.vetoes import VetoHooks
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.events import Events
from jetgauge.jets.formats.hepmc import START_MARKERS, read_events
from jetgauge.jets.inputs import Cuts, Input
from jetgauge.jets.momenta import convert_to_cartesian
from jetgauge.jets.splits import read_split_keys
from jetgauge.jets.store import read_provenance
from jetgauge.pipeline.generator_inputs import describe_delphes
from jetgauge.studies.plan import Plan
from jetgauge.studies.sources import Sources

# Its only effect is to halve every momentum. It has no TreeWriter, and sources a second file.
HALVING_CARD = """
set ExecutionPath {Scale FastJetFinder}
set MaxEvents 1
source {sub dir/scale.tcl}
module FastJetFinder FastJetFinder {set InputArray Scale/particles}
"""
SCALE_MODULE = """
module EnergyScale Scale {
  set InputArray Delphes/stableParticles
  set OutputArray particles
  set ScaleFormula {0.5}
}
"""


def write_halving_card(directory):
    """Return a card whose path would run as code if it were pasted into Tcl or a shell."""
    card = directory / "[error a] $(b) {" / "card [error c].tcl"
    (card.parent / "sub dir").mkdir(parents=True)
    (card.parent / "sub dir/scale.tcl").write_text(SCALE_MODULE)
    card.write_text(HALVING_CARD)
    return card


def create_events(event_count, seed=0):
    """Each has a jet of about 1040 GeV, of a pion, a photon and a neutron, and a neutrino."""
    rng = np.random.default_rng(seed)
    particles = list(zip((700, 240, 100, 80), (211, 22, 2112, 12), strict=True))
    return [
        [
            (*compute_momentum(pt + rng.normal(), *rng.normal(0.5, 0.05, 2)), x)
            for pt, x in particles
        ]
        for _ in range(event_count)
    ]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"generator": "pythia", "jets": 100, "delphes_card": "my/card.tcl"}, "neither a file"),
        ({"generator": "pythia", "jets": 100, "delphes_card": ""}, "neither a file"),
        ({"bundled": "pythia", "delphes_card": "CMS"}, "delphes_card does not go with bundled"),
        ({"signal": __file__, "background": __file__, "seed": 1}, "except with delphes_card"),
    ],
)
def test_invalid_detector_keys_are_rejected(sample, message):
    with pytest.raises(JetgaugeError, match=message):
        parse_config({"name": "a", "samples": {"a": sample}})


def test_fingerprint_covers_card_and_its_sourced_files(tmp_path):
    card = tmp_path / "my card.tcl"
    card.write_text("source tracker.tcl\n")
    (tmp_path / "tracker.tcl").write_text("set Bz 2\n")
    assert describe_delphes(str(card))[1] == [card, tmp_path / "tracker.tcl"]


def test_detector_turns_off_early_veto():
    assert VetoHooks(Request("pythia"), "gluon").active
    assert not VetoHooks(Request("pythia", delphes_card="CMS"), "gluon").active


def test_input_of_delphes_holds_visible_particles():
    rows = np.array(create_events(2)).reshape(8, 5)
    events = Events(np.array([3, 0, 5]), rows[:, :4], rows[:, 4].astype(int), np.ones(3))
    text = delphes.format_hepmc3([events])
    (actual,) = read_events(io.BytesIO(START_MARKERS[1] + b"\n" + text))
    assert actual.counts.tolist() == [3, 0, 3] and actual.pdg_id.tolist() == [211, 22, 2112] * 2
    np.testing.assert_allclose(actual.momenta, rows[rows[:, 4] != 12, :4], rtol=1e-8)


@pytest.mark.generators
def test_card_transforms_every_event_and_keeps_numbers_and_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(delphes, "BATCHES_PER_RUN", 2)
    events = create_events(230)
    events[5] = events[5][3:]  # Only its neutrino is left.
    weights = [(1 + i, 1000 + i) for i in range(230)]
    (tmp_path / "events").write_text(format_hepmc3(events, "MEV", ["Default", "up"], weights))
    card = str(write_halving_card(tmp_path))
    delphes.simulate_file(Input(tmp_path / "events", label=1), card, 0, tmp_path / "jets.h5")
    actual = jetgauge.read_jets(tmp_path / "jets.h5")
    expected = jetgauge.read_jets(Input(tmp_path / "events", label=1, cuts=Cuts(pt=(1000, 1100))))
    assert len(actual) == 229
    np.testing.assert_allclose(actual.pt, expected.pt / 2, rtol=1e-6)
    assert_same_jets(actual, expected, 1e-6, ignore=("id", "pt"))
    for name in ("event_number", "split_id", "up"):
        np.testing.assert_array_equal(actual.jet_columns[name], expected.jet_columns[name])


@pytest.mark.generators
def test_seed_determines_detector_response():
    (events,) = read_events(io.BytesIO(format_hepmc3(create_events(20)).encode()))
    first, again, other = (next(delphes.simulate_detector([events], "CMS", x)) for x in (0, 0, 1))
    np.testing.assert_array_equal(first.momenta, again.momenta)
    assert not np.isin(other.momenta[:, 0], first.momenta[:, 0]).any()


@pytest.mark.generators
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("set ExecutionPath {}", "no module named FastJetFinder"),
        ("modul Merger A {}", 'invalid command name "modul"'),
        (None, "none of Delphes's cards: .*ATLAS.*CMS"),
    ],
)
def test_invalid_card_is_reported_with_cause(tmp_path, text, message):
    card = "CMSS" if text is None else str(tmp_path / "card.tcl")
    (tmp_path / "card.tcl").write_text(text or "")
    with pytest.raises(JetgaugeError, match=f"^delphes_card {card}: .*{message}"):
        delphes.describe_detector(card)


@pytest.mark.generators
def test_file_without_events_is_rejected(tmp_path):
    with pytest.raises(JetgaugeError, match="is a table of jets, but delphes_card needs HepMC"):
        delphes.simulate_file(Input(jetgauge.bundled("pythia")), "CMS", 0, tmp_path / "jets.h5")
    assert not list(tmp_path.iterdir())


@pytest.mark.generators
def test_hepmc_sample_shares_splits_with_particle_level_and_follows_its_card(tmp_path):
    files = {}
    for seed, side in enumerate(("signal", "background")):
        files[side] = f"{side}.hepmc"
        (tmp_path / files[side]).write_text(format_hepmc3(create_events(40, seed)))
    (tmp_path / "card.tcl").write_text(HALVING_CARD.replace("{sub dir/scale.tcl}", "scale.tcl"))
    files["cuts"] = {"pt": [200, 2000]}
    config = {"samples": {"truth": files, "detector": files | {"delphes_card": "card.tcl"}}}
    stores = [tmp_path / f"results/test/jets/{name}.h5" for name in config["samples"]]
    for scale in (0.5, 0.25):
        (tmp_path / "scale.tcl").write_text(SCALE_MODULE.replace("0.5", str(scale)))
        run_workflow(tmp_path, config, "--", "jets")
        truth, detector = map(jetgauge.read_jets, stores)
        np.testing.assert_allclose(detector.pt, scale * truth.pt, rtol=1e-6)
    np.testing.assert_array_equal(*(read_split_keys(store)["split_id"] for store in stores))


def compute_fat_jets(batches, seed, directory):
    """Return the (E, 3) pT, eta and mass of the leading R = 0.8 jet that Delphes itself finds."""
    text = delphes.format_hepmc3(batches)
    # The modules after FatJetFinder would draw random numbers, which changes the next event.
    (directory / "card.tcl").write_text(
        delphes_cards.find_card("CMS").read_text()
        + "set ExecutionPath [lrange $ExecutionPath 0 26]\n"
        + "add ExecutionPath Writer\n"
        + "module TreeWriter Writer {add Branch FatJetFinder/jets FatJet Jet}\n"
        + f"set RandomSeed {delphes.compute_run_seed(text, seed)}\n"
    )
    command = [delphes_cards.find_program().path, "./card.tcl", "jets.root"]
    subprocess.run(command, input=text, cwd=directory, check=True, capture_output=True)
    with uproot.open(directory / "jets.root") as file:
        leaves = [file["Delphes"][f"FatJet.{x}"].array() for x in ("PT", "Eta", "Mass")]
    return np.column_stack([ak.fill_none(ak.firsts(values), 0).to_numpy() for values in leaves])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("detector")
    config = yaml.safe_load((REPOSITORY / "config/detector.yaml").read_text())
    config["samples"]["nominal"] |= {"jets": 600, "min_parton_pt": 480, "shard_jets": 300}
    config |= {"name": "test", "training": {"epochs": 10, "ensemble_size": 2, "batch_size": 32}}
    config["splits"] = {"shares": [3, 1, 6]}
    # Of so few jets, these weights leave fewer than 5 effective ones, and so an empty entry.
    del config["samples"]["fsr_down"]
    config["uncertainties"]["groups"]["shower_scales"][1].remove("fsr_down")
    run_workflow(directory, config, "--", "results/test/tables/uncertainty.csv")
    return directory / "results/test", Sources(Plan(parse_config(config)))


@pytest.mark.generators
def test_config_goes_from_pythia_through_delphes_to_budget(study):
    table = pd.read_csv(study[0] / "tables/uncertainty.csv")
    rows = table.query("quantity == 'signal_efficiency' and target_signal_efficiency == 0.5")
    budget = rows[rows["pt_low"].isna()].set_index("uncertainty_source")["relative_uncertainty"]
    groups = budget[["constituents", "tracks", "shower_scales"]]
    assert (groups >= 0).all() and groups["shower_scales"] > 0
    assert budget["systematic"] == pytest.approx(np.linalg.norm(groups), rel=1e-3)
    assert budget["total"] > budget["systematic"]
    rejection = table.query("quantity == 'rejection' and target_signal_efficiency == 0.5")
    assert rejection[rejection["pt_low"].isna()]["nominal_value"].min() > 4  # 2 for random scores


@pytest.mark.generators
@pytest.mark.parametrize(("label", "channel"), [(0, "qcd"), (1, "top")])
def test_stored_constituents_sum_to_jets_of_delphes(study, tmp_path, label, channel):
    results, sources = study
    seed = sources.get_shard_seed("nominal", channel, "0")
    events = pythia.generate_events(sources.requests["nominal"], None, channel, seed)
    fat_jets = compute_fat_jets(list(islice(events, delphes.BATCHES_PER_RUN)), seed, tmp_path)
    jets = jetgauge.read_jets(results / "jets/nominal.h5")
    jets = jets[jets.label == label][:100]
    momenta = convert_to_cartesian(jets.pt, jets.rapidity, jets.phi, jets.particle_columns["mass"])
    px, py, pz, energy = np.add.reduceat(momenta, jets.offsets[:-1]).T
    pt = np.hypot(px, py)
    actual = np.column_stack([pt, np.arcsinh(pz / pt), np.sqrt(energy**2 - pt**2 - pz**2)])
    event_index = np.abs(actual[:, None] - fat_jets).sum(axis=2).argmin(axis=1)
    assert (np.diff(event_index) > 0).all()
    print("largest differences:", np.abs(actual - fat_jets[event_index]).max(axis=0))
    np.testing.assert_allclose(actual, fat_jets[event_index], rtol=1e-5, atol=1e-5)
    detector = read_provenance(results / "jets/nominal.h5")["generator"]["detector"]
    assert "3.5.1" in detector["version"] and detector["card"] == "delphes_card_CMS.tcl"
