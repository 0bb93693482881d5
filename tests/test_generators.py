"""The generators. Those marked `generators` need Herwig and Sherpa: `make test-generators`."""

import os
import re
import sys
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version as get_package_version
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import yaml
from raw_inputs import DATA, REPOSITORY, assert_same_jets, read_text, run_workflow

import jetgauge
from jetgauge.config.sources import Sample
from jetgauge.generators import herwig, pdfs, programs, pythia, shards, sherpa
from jetgauge.generators.request import (
    BUNDLED_SEED,
    GENERATORS,
    MAX_SEED,
    SHOWER_WEIGHTS,
    Request,
    compute_shard_seed,
)
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import concatenate_jets
from jetgauge.jets.events import CutFlow, select_leading_jets
from jetgauge.jets.inputs import Cuts
from jetgauge.jets.momenta import convert_to_cartesian
from jetgauge.jets.store import read_provenance

STABLE_PDG_IDS = {11, 12, 13, 14, 16, 22, 130, 211, 321, 2112, 2212}
FAST_SETTINGS = ("PartonLevel:MPI = off",)
BUNDLED_PYTHIA_VERSION = "8.317"  # the version that generated the bundled sample
FIRST_BUNDLED_SEEDS = {"pythia": 890611147, "herwig": 173139475, "sherpa": 352958556}


def generate_jets(directory, request, label=1, seed=1, count=10):
    shards.prepare_generator(request, directory / "setup")
    shards.generate_shard(request, directory / "setup", label, seed, count, directory / "jets.h5")
    return jetgauge.read_jets(directory / "jets.h5"), read_provenance(directory / "jets.h5")


def test_seeds_are_distinct():
    seeds = [
        compute_shard_seed(sample, seed, label, shard)
        for sample, seed in (("a", 0), ("a", 1), ("b", 0))
        for label in (0, 1)
        for shard in range(10_000)
    ]
    assert len(set(seeds)) == len(seeds) and min(seeds) >= 1 and max(seeds) <= MAX_SEED


@pytest.mark.parametrize("name", GENERATORS)
def test_default_seed_avoids_seeds_of_bundled_jets(name):
    def list_seeds(seed):
        return [compute_shard_seed(name, seed, x % 2, x // 2) for x in range(20_000)]

    assert list_seeds(BUNDLED_SEED)[0] == FIRST_BUNDLED_SEEDS[name]
    assert not set(list_seeds(0)) & set(list_seeds(BUNDLED_SEED))


def test_seed_determines_jets(tmp_path):
    request = Request("pythia", settings=FAST_SETTINGS)
    jets, provenance = generate_jets(tmp_path, request, count=14)
    assert_same_jets(generate_jets(tmp_path, request, count=5)[0], jets[:5], 0, ignore=())
    assert not set(generate_jets(tmp_path, request, seed=2, count=5)[0].id) & set(jets.id)
    table = jetgauge.observables(jets)
    assert table["pt"].between(500, 550).all() and (table["rapidity"].abs() < 1.71).all()
    assert (provenance["seed"], min(provenance["cut_flow"].values()), len(jets)) == (1, 14, 14)
    assert provenance["generator"]["version"] == "Pythia 8.319"
    assert provenance["generator"]["pdf"] == "NNPDF2.3 QCD+QED LO alpha_s(M_Z) = 0.130"
    assert FAST_SETTINGS[0] in provenance["generator"]["cards"]["quark"]


def regenerate_bundled_jets(directory, label, count):
    """Return the first `count` jets that config/bundled.yaml gives now, and the bundled sample."""
    config = yaml.safe_load((REPOSITORY / "config/bundled.yaml").read_text())
    request = Sample(**config["samples"]["pythia"]).request
    seed = compute_shard_seed("pythia", BUNDLED_SEED, label, 0)
    generated, _ = generate_jets(directory, request, label, seed, count)
    return generated, jetgauge.read_jets(jetgauge.bundled("pythia"))


@pytest.mark.skipif(
    not get_package_version("pythia8mc").startswith(BUNDLED_PYTHIA_VERSION),
    reason=f"only Pythia {BUNDLED_PYTHIA_VERSION} reproduces the bundled jets from their seeds",
)
@pytest.mark.parametrize("label", [0, 1])
def test_bundled_pythia_jets_match_their_config(tmp_path, label):
    generated, bundled = regenerate_bundled_jets(tmp_path, label, count=5)
    assert_same_jets(bundled[np.searchsorted(bundled.id, generated.id)], generated, 1e-6, ignore=())


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.slow
def test_bundled_pythia_jets_have_mean_observables_of_their_config(tmp_path, label):
    actual, expected = (
        jetgauge.observables(jets[jets.label == label])[["pt", "n_pf", "w_pf", "ptd", "c02"]]
        for jets in regenerate_bundled_jets(tmp_path, label, count=200)
    )
    pulls = (actual.mean() - expected.mean()) / np.hypot(actual.sem(), expected.sem())
    assert pulls.abs().max() < 4, pulls


@pytest.mark.parametrize(("channel", "partons"), [("quark", {1, 2, 3}), ("gluon", {21})])
def test_hard_partons_match_channel(channel, partons):
    request = Request("pythia", settings=("PartonLevel:all = off",))
    generator, _hooks = pythia.initialize_pythia(request, channel, 1)
    final_ids = set()
    for _ in range(500):
        assert generator.next() and generator.process[6].pT() >= 325
        final_ids |= {particle.idAbs() for particle in generator.process if particle.isFinal()}
    assert final_ids == partons | {12, 14, 16}


def test_pythia_final_state_is_stable_and_conserves_momentum():
    events = next(pythia.generate_events(Request("pythia"), None, "gluon", 1))
    assert set(np.abs(events.pdg_id)) == STABLE_PDG_IDS
    totals = np.add.reduceat(events.momenta, np.cumsum(events.counts) - events.counts)
    np.testing.assert_allclose(totals, [[0, 0, 0, 14_000]] * len(totals), atol=0.01)


@pytest.mark.slow
def test_early_veto_counts_vetoed_events():
    """The fraction of events that give a jet is the same with and without the veto."""
    efficiencies = []
    for settings, batches in (((), 3), (("Next:numberCount = 0",), 10)):
        cut_flow, request = CutFlow(), Request("pythia", settings=settings, min_parton_pt=450)
        events = islice(pythia.generate_events(request, None, "gluon", 1), batches)
        list(select_leading_jets(events, request.jet_cuts, 0, cut_flow))
        assert (cut_flow["events"] > 200 * batches) == (not settings)
        efficiencies.append(cut_flow["|y| < 1.7"] / cut_flow["events"])
    assert efficiencies[0] == pytest.approx(efficiencies[1], abs=0.04) and efficiencies[0] < 0.25


def test_top_jets_contain_all_decay_products(tmp_path):
    request = Request("pythia", "top_qcd", FAST_SETTINGS)
    masses = []
    for label in (0, 1):
        jets, _ = generate_jets(tmp_path, request, label, count=30)
        terms = jets.pt * np.exp([jets.rapidity, -jets.rapidity, 1j * jets.phi])
        plus, minus, transverse = np.abs(np.add.reduceat(terms, jets.offsets[:-1], axis=1))
        masses.append(np.sqrt(plus * minus - transverse**2))
    assert np.median(masses[0]) < 100 and 165 < np.median(masses[1]) < 185
    assert np.quantile(masses[1], 0.1) > 140
    # Without radiation between the decays, the three quarks add up to the top.
    request = Request("pythia", "top_qcd", (*FAST_SETTINGS, "PartonLevel:FSRinResonances = off"))
    top = next(pythia.generate_events(request, None, "top", 1)).decays.sum(axis=2)
    mass = np.sqrt(top[..., 3] ** 2 - (top[..., :3] ** 2).sum(axis=2))
    assert np.median(mass) == pytest.approx(173, abs=0.5)


@pytest.mark.parametrize(
    ("signal", "mass", "resonance_count"), [("w", 80.4, 2), ("z", 91.2, 2), ("higgs", 125, 1)]
)
def test_boson_jets_have_boson_mass(signal, mass, resonance_count):
    def compute_mass(momenta):
        return np.sqrt(momenta**2 @ [-1, -1, -1, 1])

    request = Request("pythia", f"{signal}_qcd", FAST_SETTINGS, min_parton_pt=500)
    events = next(pythia.generate_events(request, None, signal, 1))
    assert events.decays.shape == (100, resonance_count, 2, 4)
    assert np.median(compute_mass(events.decays.sum(axis=2))) == pytest.approx(mass, abs=0.6)
    (jets,) = select_leading_jets([events], request.jet_cuts, 1, CutFlow())
    momenta = convert_to_cartesian(jets.pt, jets.rapidity, jets.phi, jets.particle_columns["mass"])
    jet_masses = compute_mass(np.add.reduceat(momenta, jets.offsets[:-1]))
    assert len(jets) > 40 and np.median(jet_masses) == pytest.approx(mass, rel=0.05)


def test_shower_weights_are_written_on_request(tmp_path):
    request = Request("pythia", settings=FAST_SETTINGS, weight_columns=("fsr_up_weight",))
    jets, _ = generate_jets(tmp_path, request, count=5)
    for name in SHOWER_WEIGHTS:
        assert len(set(jets.jet_columns[name])) == 5 and jets.jet_columns[name].min() > 0
    with pytest.raises(JetgaugeError, match="weight_column 'fsr_up' is not among"):
        shards.prepare_generator(replace(request, weight_columns=("fsr_up",)), tmp_path / "setup")


@pytest.mark.slow
def test_shower_weights_keep_cross_section_and_shift_multiplicity():
    """The early veto is active, so weights left over from vetoed events would show here."""
    request = Request("pythia", min_parton_pt=480, weight_columns=tuple(SHOWER_WEIGHTS))
    events = list(islice(pythia.generate_events(request, None, "gluon", 1), 15))
    jets = concatenate_jets(select_leading_jets(events, request.jet_cuts, 0, CutFlow()))
    shifts = {}
    for name in SHOWER_WEIGHTS:
        weight = jets.jet_columns[name]
        assert weight.mean() == pytest.approx(1, abs=0.05 + 4 * weight.std() / len(weight) ** 0.5)
        shifts[name] = np.average(jets.counts, weights=weight) - jets.counts.mean()
    # A larger scale is a smaller coupling.
    assert shifts["fsr_up_weight"] < -1 and shifts["fsr_down_weight"] > 1, shifts


def test_weights_are_stored(tmp_path):
    jets, _ = generate_jets(
        tmp_path, Request("pythia", settings=(*FAST_SETTINGS, "PhaseSpace:bias2Selection = on"))
    )
    # Events are drawn with (pT / 10 GeV)^4, which their weights undo.
    parton_pt = 10 * jets.weight**-0.25
    assert len(set(parton_pt)) == len(jets) and parton_pt.min() > 325 and np.median(parton_pt) < 600


def test_provenance_records_active_pdf(tmp_path, monkeypatch):
    def generate_with_pdf(**options):
        jets, provenance = generate_jets(tmp_path, Request("pythia", **options), count=1)
        return jets.id[0], provenance["generator"]["pdf"]

    assert generate_with_pdf(settings=(*FAST_SETTINGS, "Tune:pp = 5"))[1].startswith("CTEQ6L1")
    pdfs.write_bundled_set(tmp_path / "My PDFs", "Mine")
    with pytest.raises(JetgaugeError, match="the PDF Mine is not installed"):
        generate_with_pdf(pdf="Mine")
    monkeypatch.setenv("LHAPDF_DATA_PATH", str(tmp_path / "My PDFs"))
    names = ("Mine", pdfs.BUNDLED_SET, "NNPDF31_lo_as_0130")
    ids, recorded = zip(
        *(generate_with_pdf(pdf=name, settings=FAST_SETTINGS) for name in names), strict=True
    )
    assert recorded == names and ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("TimeShower:alphaSvalu = 0.12", "does not accept"),
        ("TimeShower:alphaSvalue = 0.5", "does not accept"),
        ("TimeShower:alphaSvalue = 0,12", "does not accept"),
        ("PartonLevel:MPI = onn", "on or off"),
        ("111:mayDecay = of", "on or off"),
        ("23:onMode = onn", "on or off"),
        ("TimeShower:pTmin = 1,5", "reads the value as 1.0"),
        ("TimeShower:alphaSorder = 1.7", "reads the value as 1"),
        ("TimeShower:pTmin = 1 SpaceShower:pTmin = 1", "one KEY = VALUE"),
        ("-TimeShower:pTmin = 1", "one KEY = VALUE"),
        ("PartonLevel:MPI = off; 23:mWidth = 5", r"'23:mWidth = 5' has no effect.* 2\.5"),
        ("WeakBosonAndParton:all = off\nBeams:eCM = 100", "could not start"),
    ],
)
def test_invalid_pythia_settings_are_rejected(tmp_path, line, message):
    with pytest.raises(JetgaugeError, match=message):
        shards.prepare_generator(Request("pythia", settings=(line,)), tmp_path)


def test_pythia_applies_every_setting_whatever_its_position():
    settings = (
        "TimeShower:alphaSvalue = 0.118; SpaceShower:alphaSvalue = 0.12 ! Not; a:setting",
        "Tune:ee = 3",
        "Tune:pp = 21; PartonLevel:MPI = off",
    )
    generator, hooks = pythia.initialize_pythia(Request("pythia", settings=settings), "gluon", 1)
    couplings = [generator.parm(f"{name}Shower:alphaSvalue") for name in ("Time", "Space")]
    assert couplings == [0.118, 0.12] and generator.mode("Tune:ee") == 3
    assert generator.parm("SpaceShower:pT0Ref") == 1.56  # the value of tune 21, ATLAS A14
    assert not generator.flag("PartonLevel:MPI") and not hooks.active


def test_overridden_pythia_setting_is_rejected(tmp_path):
    (tmp_path / "tune.cmnd").write_text("Tune:pp = 5\n")
    settings = (
        *FAST_SETTINGS,
        "SpaceShower:alphaSvalue = 0.118",
        f"include = {tmp_path}/tune.cmnd",
    )
    with pytest.raises(JetgaugeError, match=r"0\.118' has no effect: the value is 0\.137"):
        pythia.initialize_pythia(Request("pythia", settings=settings), "gluon", 1)
    request = Request("pythia", settings=(*FAST_SETTINGS, "PDF:pSet = 8"), pdf=pdfs.BUNDLED_SET)
    with pytest.raises(JetgaugeError, match="'PDF:pSet = 8' has no effect"):
        pythia.initialize_pythia(request, "gluon", 1)


@pytest.mark.slow
def test_inefficient_cuts_raise_with_cut_flow(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MAX_EVENTS_PER_JET", 100)
    with pytest.raises(JetgaugeError, match="events: 100, leading jet above 500 GeV: 0"):
        generate_jets(tmp_path, Request("pythia", settings=FAST_SETTINGS, min_parton_pt=20))
    with pytest.raises(JetgaugeError, match=r"events: \d{5}, leading jet above 500 GeV: \d,"):
        generate_jets(tmp_path, Request("pythia", min_parton_pt=20))
    assert not (tmp_path / "jets.h5").exists()


@pytest.mark.slow
def test_raising_jet_count_generates_only_new_shards(tmp_path):
    def run_jets_target(jets):
        sample = {
            "generator": "pythia",
            "jets": jets,
            "shard_jets": 20,
            "settings": list(FAST_SETTINGS),
            "cuts": {"pt": [500, 900]},
        }
        run_workflow(tmp_path, {"samples": {"a": sample}, "min_pt": 1}, "--", "jets")
        written = (tmp_path / "results/test/generated").rglob("*")
        mtimes = {path: path.stat().st_mtime_ns for path in written if path.is_file()}
        return jetgauge.read_jets(tmp_path / "results/test/jets/a.h5"), mtimes

    (smaller, mtimes_before), (larger, mtimes_after) = run_jets_target(30), run_jets_target(50)
    assert np.bincount(smaller.label).tolist() == [15, 15]
    assert np.bincount(larger.label).tolist() == [25, 25]
    assert set(smaller.id) < set(larger.id) and larger.pt.min() >= 1
    assert mtimes_before.items() < mtimes_after.items()
    assert [path.name for path in mtimes_after.keys() - mtimes_before] == ["1.h5"] * 2
    provenance = read_provenance(tmp_path / "results/test/jets/a.h5")
    assert len({shard["seed"] for shard in provenance["files"]}) == 4
    assert min(provenance["cut_flow"]["quark"].values()) == 40


def create_mock_herwig(directory, body):
    """Return a Request for a mock Herwig that runs `body`, with three events in `text`."""
    path = directory / "bin" / "generator"
    path.parent.mkdir()
    (directory / "text").write_text(read_text(DATA / "herwig.hepmc.xz"))
    path.write_text(
        f"#!{sys.executable}\nimport os, sys\n"
        "if sys.argv[1] != 'run': print('Mock 1'); sys.exit()\n"
        f"open({str(directory / 'pid')!r}, 'w').write(str(os.getpid()))\n"
        f"text = open({str(directory / 'text')!r}).read()\n{body}\n"
    )
    path.chmod(0o755)
    return Request("herwig", executable=str(path), cuts=Cuts(pt=(20, 5000), max_rapidity=5))


def test_generator_process_ends_with_its_shard(tmp_path):
    request = create_mock_herwig(
        tmp_path, f"out = open({programs.EVENT_FILE!r}, 'w')\nwhile True: out.write(text)"
    )
    jets, provenance = generate_jets(tmp_path, request, count=7)
    assert len(jets) == provenance["cut_flow"]["events"] == 7
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("sys.exit('Error: no licence')", "status 1: Error: no licence"),
        ("open('events.hepmc', 'w').write(text)", "status 0"),
        ("open('events.hepmc', 'w').write(text[:300000]); os.kill(os.getpid(), 9)", "status -9"),
    ],
)
def test_generator_exit_is_reported_with_status(tmp_path, body, message):
    with pytest.raises(JetgaugeError, match=f"^{tmp_path}/jets.h5: Herwig stopped with {message}"):
        generate_jets(tmp_path, create_mock_herwig(tmp_path, body))
    assert not list(tmp_path.glob("*jets.h5"))


def test_missing_executable_or_pdf_is_reported(tmp_path):
    with pytest.raises(JetgaugeError, match="make generators"):
        shards.prepare_generator(Request("sherpa", executable=str(tmp_path / "Sherpa")), tmp_path)
    # The placeholder set of this name must never be accepted as the real one.
    request = Request(
        "herwig", pdf="CT14lo", executable=create_mock_herwig(tmp_path, "").executable
    )
    with pytest.raises(JetgaugeError, match="CT14lo is not installed"):
        shards.prepare_generator(request, tmp_path / "setup")


def test_sherpa_setting_overrides_default():
    lines = sherpa.build_card(
        Request("sherpa", settings=("BEAM_ENERGY_1=6500",)), "quark"
    ).splitlines()
    assert [line.strip() for line in lines if "BEAM_ENERGY_1" in line] == ["BEAM_ENERGY_1 6500;"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ((), ["OVERRIDE_PDF_INFO 1;", "ALPHAS(MZ) 0.118;", "ORDER_ALPHAS 2;"]),
        (("ALPHAS(MZ) 0.125",), ["OVERRIDE_PDF_INFO 1;", "ALPHAS(MZ) 0.125;", "ORDER_ALPHAS 2;"]),
        (("OVERRIDE_PDF_INFO 0",), ["OVERRIDE_PDF_INFO 0;"]),
        (("USE_PDF_ALPHAS=1",), ["USE_PDF_ALPHAS 1;"]),
    ],
)
def test_sherpa_card_fixes_coupling_unless_pdf_coupling_is_selected(settings, expected):
    card = sherpa.build_card(Request("sherpa", settings=settings, pdf="CT14lo"), "quark")
    assert re.findall(r"\S*(?:ALPHAS|OVERRIDE).*", card) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("ALPHAS(MZ) 0.125", "USE_PDF_ALPHAS 1"), "has no effect"),
        (("CSS_FS_AS_FAC=2 CSS_IS_AS_FAC=2",), "one KEY VALUE"),
        (("CSS_FS_AS_FAC 2; CSS_IS_AS_FAC 2",), "one KEY VALUE"),
    ],
)
def test_ineffective_sherpa_settings_are_rejected(settings, message):
    with pytest.raises(JetgaugeError, match=message):
        sherpa.build_card(Request("sherpa", settings=settings), "quark")


@pytest.mark.generators
@pytest.mark.parametrize(
    ("pdf", "settings", "expected"),
    [(pdfs.BUNDLED_SET, (), 0.118), (None, ("ALPHAS(MZ) 0.13",), 0.13)],
)
def test_real_sherpa_coupling_is_independent_of_pdf(tmp_path, pdf, settings, expected):
    """The bundled set's own coupling is 0.13, and the default set's is 0.118."""
    settings += ("MI_HANDLER None", "ERROR 0.2", "FINISH_OPTIMIZATION 0", "SCALES VAR{8315.18}")
    request = Request("sherpa", settings=settings, pdf=pdf)
    (tmp_path / "Run.dat").write_text(sherpa.build_card(request, "gluon"))
    program = programs.Program("Sherpa", None)
    program.provide_pdf(pdfs.BUNDLED_SET, tmp_path)
    program.run(sherpa.build_command(1, "1"), tmp_path)
    # An event's header has the coupling at the scale, which SCALES fixes at the Z mass.
    header = re.search(r"(?m)^E .*", (tmp_path / programs.EVENT_FILE).read_text())[0]
    assert float(header.split()[4]) == pytest.approx(expected, abs=1e-4)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("all three")
    samples = {
        name: {"generator": name, "jets": 120, "shard_jets": 30, "cuts": {"pt": [500, 900]}}
        for name in GENERATORS
    }
    config = {"samples": samples, "seeds": 1, "training": {"epochs": 2}, "prediction": {"draws": 2}}
    run_workflow(directory, config, "--", "results/test/tables/performance.csv")
    return directory / "results/test"


@pytest.mark.generators
@pytest.mark.parametrize(
    ("name", "version", "pdf"),
    [
        ("pythia", "8.319", "NNPDF2.3"),
        ("herwig", "7.3", "NNPDF23_lo"),
        ("sherpa", "2.2", "NNPDF30_nnlo"),
    ],
)
def test_real_generators_give_expected_multiplicities_and_provenance(study, name, version, pdf):
    table = jetgauge.observables(jetgauge.read_jets(study / f"jets/{name}.h5"))
    gluon, quark = table.groupby("label")["n_pf"].mean()
    assert len(table) == 120 and 22 < quark < 42 < gluon < 66
    provenance = read_provenance(study / f"jets/{name}.h5")["generator"]
    assert version in provenance["version"] and provenance["pdf"].startswith(pdf)
    performance = pd.read_csv(study / "tables/performance.csv")
    assert performance.query("train == @name")["auc"].between(0, 1).sum() == 3


@pytest.mark.generators
@pytest.mark.parametrize("module", [herwig, sherpa])
def test_real_generators_are_reproducible_and_have_same_stable_particles(study, module):
    name = module.__name__.rpartition(".")[2]
    shard = study / f"generated/{name}/quark/0.h5"
    setup, seed = study / f"generated/{name}/setup", read_provenance(shard)["seed"]
    with closing(module.generate_events(Request(name), setup, "quark", seed)) as events:
        assert set(np.abs(next(events).pdg_id)) == STABLE_PDG_IDS
    shards.generate_shard(
        Request(name, cuts=Cuts(pt=(500, 900))), setup, 1, seed, 5, study / "again.h5"
    )
    assert_same_jets(jetgauge.read_jets(study / "again.h5"), jetgauge.read_jets(shard)[:5], 0)


@pytest.mark.generators
def test_sherpa_integrates_once(study):
    logs = study / "logs/generated/sherpa"
    assert "Starting the calculation" in (logs / "setup.log").read_text()
    assert len(list(study.glob("generated/sherpa/setup/*/MPI_Cross_Sections.dat"))) == 2
    repeated = ["Starting the calculation" in log.read_text() for log in logs.glob("*/*.log")]
    assert repeated == [False] * 4


@pytest.mark.generators
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("herwig", ("read snippets/Tune-pT.in",)),
        ("sherpa", ("MI_HANDLER None", "ERROR 0.2", "FINISH_OPTIMIZATION 0")),
    ],
)
def test_real_generators_use_installed_pdf(tmp_path, monkeypatch, name, settings):
    """The same seed gives different jets when the installed set has a different grid."""
    pdfs.write_bundled_set(tmp_path / "sets", "Mine")
    other_grid = pdfs.get_pythia_data_directory("pdfdata") / pdfs.get_grid_filename(
        "NNPDF23_lo_as_0119_qed"
    )
    (tmp_path / "sets/Mine" / pdfs.get_grid_filename("Mine")).write_bytes(other_grid.read_bytes())
    monkeypatch.setenv("LHAPDF_DATA_PATH", str(tmp_path / "sets"))
    ids = []
    for pdf in ("Mine", pdfs.BUNDLED_SET):
        jets, provenance = generate_jets(
            tmp_path / pdf, Request(name, settings=settings, pdf=pdf), 0, count=2
        )
        assert provenance["generator"]["pdf"] == pdf
        ids += jets.id.tolist()
    assert len(set(ids)) == 4


def test_two_herwig_commands_in_one_line_are_rejected():
    with pytest.raises(JetgaugeError, match="one command"):
        herwig.build_card(Request("herwig", settings=("set A:B 1; set A:C 2",)), "quark", "CT14lo")


@pytest.mark.generators
def test_herwig_rejects_setting_that_later_tune_overwrites(tmp_path):
    tune, coupling = "read snippets/Tune-pT.in", "set AlphaQCDFSR:AlphaIn 0.118"
    unaffected = ("cd /Herwig/Shower", "set ShowerHandler:MPIHandler NULL")
    request = Request("herwig", settings=(*unaffected, coupling, tune))
    with pytest.raises(JetgaugeError, match=r"AlphaIn 0\.118' has no effect.* 0\.1074;"):
        shards.prepare_generator(request, tmp_path / "setup")
    request = Request("herwig", settings=(*unaffected, tune, coupling))
    shards.prepare_generator(request, tmp_path / "setup")
    assert (tmp_path / "setup/quark/herwig.run").exists()


@pytest.mark.generators
def test_herwig_rejects_invalid_setting(tmp_path):
    with pytest.raises(JetgaugeError, match=r"Herwig stopped .*Nonsense"):
        shards.prepare_generator(
            Request("herwig", settings=("set /Herwig/Nonsense:A 1",)), tmp_path
        )
