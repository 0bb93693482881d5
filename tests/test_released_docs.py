"""The programs, commands and configs in the documentation of release 0.1.0 still run.

tests/data/v1/docs holds them unchanged from commit 5a968ca. `snippets/PAGE-N` is the Nth fenced
block of a page. The commands are quoted here. Only the input files are smaller than in the docs.
"""

import gzip
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import jetgauge
from jetgauge.cli import main
from jetgauge.config.schema import parse_config
from jetgauge.jets.bundled import BUNDLED
from jetgauge.taggers.bayesian import Linear

RELEASE_DIRECTORY = Path(__file__).parent / "data/v1"
DOCS_DIRECTORY = RELEASE_DIRECTORY / "docs"
SNIPPET_DIRECTORY = DOCS_DIRECTORY / "snippets"
JETGAUGE_COMMAND = [sys.executable, "-c", "from jetgauge.cli import main; exit(main())"]
# The config to which a snippet's keys are added, if it has no `name`.
BASE_CONFIG = {
    "name": "mine",
    "samples": dict.fromkeys(("pythia", "herwig", "nominal", "alternative", "third"), "jets.npz"),
    "splits": {"train": 100},
    "seeds": 1,
}
REQUIRED_KEYS = {"limit-3": {"limit": {"sample": "nominal"}}}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A directory with the released example tagger, which is unloaded after the test."""
    shutil.copytree(DOCS_DIRECTORY / "examples/own_tagger", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("PYTHONPATH", str(Path(jetgauge.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "gated", None)  # records the entry, to restore it afterwards
    del sys.modules["gated"]


def write_jets(path, sample="pythia", jet_count=200, particle_count=8):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with np.load(BUNDLED[sample]) as archive:
        particles, labels = archive["X"][:jet_count], archive["y"][:jet_count]
    order = np.argsort(-particles[..., :1], axis=1)[:, :particle_count]
    np.savez(path, X=np.take_along_axis(particles, order, axis=1), y=labels)
    return path


def run_snippet(name, **variables):
    return runpy.run_path(str(SNIPPET_DIRECTORY / f"{name}.py"), variables)


def run_command(line):
    assert main(shlex.split(line.removeprefix("jetgauge "))) == 0


def test_python_program_trains_predicts_and_evaluates(monkeypatch):
    # The program tests on the jets after the first 8,000.
    path = write_jets("pythia.npz", jet_count=8200, particle_count=2)
    monkeypatch.setattr(jetgauge, "bundled", {"pythia": path}.get)
    variables = run_snippet("commands-1")
    assert len(variables["model"].curves) == 5
    columns = ["label", "mu", "sigma", "sigma_posterior", "out_of_range", "id"]
    assert list(variables["scores"]) == columns
    assert len(variables["scores"]) == 200


def test_commands_train_predict_evaluate_and_export(monkeypatch, capsys):
    paths = {name: write_jets(f"{name}.npz", name) for name in ("pythia", "sherpa")}
    monkeypatch.setattr(jetgauge, "bundled", paths.get)
    run_command("jetgauge train bundled:pythia -o model.pt --epochs 5")
    run_command("jetgauge predict model.pt bundled:sherpa -o scores.csv")
    capsys.readouterr()
    run_command("jetgauge evaluate scores.csv")
    assert {"auc", "rej50", "rej30", "ece", "brier"} < json.loads(capsys.readouterr().out).keys()

    write_jets("nominal/jets_0.npz")
    run_command("jetgauge observables nominal/jets_0.npz -o check.csv")
    columns = ["label", "pt", "rapidity", "phi", "n_pf", "w_pf", "ptd", "c02", "id"]
    assert list(pd.read_csv("check.csv")) == columns

    os.renames("model.pt", "results/demo/models/bpn_lite/pythia/seed0/model.pt")
    run_command("jetgauge export results/demo/models/bpn_lite/pythia/seed0/model.pt -o tagger.onnx")
    features = np.random.default_rng(0).normal(size=(3, 8, 13)).astype(np.float32)
    variables = run_snippet("export-1", features=features, mask=np.ones((3, 8), np.float32))
    assert variables["mu"].shape == variables["sigma"].shape == (3,)
    assert Path("tagger.onnx.json").exists()


def test_commands_train_and_predict_with_custom_tagger():
    write_jets("jets.npz", jet_count=40)
    write_jets("other.npz", "herwig")
    run_command("jetgauge train jets.npz --tagger gated:GatedSum -o model.pt")
    run_command("jetgauge predict model.pt other.npz --tagger gated:GatedSum -o scores.csv")
    assert len(pd.read_csv("scores.csv")) == 200


@pytest.mark.slow
def test_command_fine_tunes_omnilearn():
    jets = jetgauge.read_jets(write_jets("jets.npz", jet_count=6, particle_count=2))
    training = jetgauge.default_training("omnilearn", "paper", epochs=1, ensemble_size=1)
    jetgauge.train(jets, tagger="omnilearn", training=training).save("pretrained.pt")
    run_command("jetgauge train jets.npz --tagger omnilearn --fine-tune pretrained.pt -o model.pt")
    assert "fine_tuned_from" in jetgauge.load_model("model.pt").provenance


def test_command_and_program_convert_hepmc_events():
    lines = ["HepMC::Version 3.02.05", "HepMC::Asciiv3-START_EVENT_LISTING"]
    for number, pt in enumerate((250, 520, 280)):
        lines += [f"E {number} 0 1", "U GEV MM", f"P 1 0 22 {pt} 0 0 {pt} 0 1"]
    lines.append("HepMC::Asciiv3-END_EVENT_LISTING\n")
    Path("quark.hepmc.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    run_command("jetgauge convert quark.hepmc.gz --label 1 --radius 0.4 --pt 200 300 -o quark.h5")
    assert jetgauge.read_jets("quark.h5").pt == pytest.approx([250, 280])
    Path("quark.h5").unlink()
    variables = run_snippet("samples-2")
    assert variables["jets"].pt == pytest.approx([250, 280])
    assert variables["provenance"]["files"][0]["jets"] == 2


def test_program_samples_from_surrogate(capsys):
    path = Path("results/demo/limit/surrogates/samples/pythia/model.pt")
    path.parent.mkdir(parents=True)
    shutil.copy(RELEASE_DIRECTORY / "surrogate.pt", path)
    run_snippet("limit-2")
    assert sum(int(line.split()[0]) for line in capsys.readouterr().out.splitlines()) == 2000


class PaddedTagger(jetgauge.ParticleTagger):
    """Uses every documented member of `Inputs` and `Particles`, and a Bayesian layer."""

    def __init__(self, inputs: jetgauge.Inputs, bayesian=False):
        super().__init__(inputs)
        assert (inputs.max_particles, inputs.particle_ids, inputs.conditions) == (100, True, 0)
        self.embed = torch.nn.Linear(13, 4)
        self.encoder = lambda tokens, mask: tokens * mask[..., None]
        self.condition = jetgauge.Conditioning(inputs, 4)
        self.head = Linear(4, 1, bayesian, bias=True)

    def forward(self, batch: jetgauge.Particles, r=None):
        shapes = [tuple(rows.shape) for rows in (batch.features, batch.types, batch.momenta)]
        assert shapes == [(len(batch.jet_of), columns) for columns in (13, 6, 4)]
        assert batch.momenta.dtype == torch.float64
        variables = run_snippet("own-tagger-2", self=self, batch=batch)
        sums = batch.sum(self.condition(variables["rows"], batch, r))
        torch.testing.assert_close(variables["jets"], sums / batch.counts[:, None])
        return self.head(variables["jets"])[:, 0]


class MultiplicityTagger(jetgauge.Tagger):
    """Has a custom batch, and preprocessing in a buffer."""

    def __init__(self, inputs):
        super().__init__(inputs)
        self.head = torch.nn.Linear(1, 1)
        self.register_buffer("mean_count", torch.zeros(()))

    def adapt(self, jets):
        self.mean_count.fill_(jets.counts.mean())

    def prepare(self, jets):
        return torch.tensor(jets.counts)[:, None] / self.mean_count

    def forward(self, batch, r=None):
        return self.head(batch)[:, 0]


@pytest.mark.parametrize(
    ("class_name", "architecture"),
    [("PaddedTagger", {"bayesian": True}), ("MultiplicityTagger", {})],
)
def test_documented_tagger_interface(class_name, architecture, real_jets):
    tagger, jets = f"{__name__}:{class_name}", real_jets[:64]
    hardware = jetgauge.Hardware(device="cpu", threads=1, precision="fp32")
    options = {"training": jetgauge.Training(epochs=1, kept_draws=3), "hardware": hardware}
    model = jetgauge.train(jets, tagger=tagger, architecture=architecture, **options)
    model.save("model.pt")
    scores, reloaded_scores = (
        jetgauge.predict(candidate, jets, draws=3, hardware=hardware)
        for candidate in (model, jetgauge.load_model("model.pt", tagger))
    )
    pd.testing.assert_frame_equal(reloaded_scores, scores)
    assert (scores["sigma"] > 0).all()
    assert (scores["sigma_posterior"] > 0).all() == bool(architecture)


@pytest.mark.slow
def test_new_file_in_taggers_package_adds_tagger(tmp_path, monkeypatch):
    package = shutil.copytree(Path(jetgauge.__file__).parent, tmp_path / "src/jetgauge")
    imports, class_definition = Path("gated.py").read_text().split("\n\n\n")
    entry = (SNIPPET_DIRECTORY / "own-tagger-3.py").read_text()
    parts = [imports, "from jetgauge.taggers import Entry, Preset", entry, class_definition]
    (package / "taggers/gated.py").write_text("\n".join(parts))
    Path("gated.py").unlink()
    write_jets("jets.npz", jet_count=40)
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    arguments = "train jets.npz --tagger gated --preset small --threads 1 -o model.pt"
    subprocess.run([*JETGAUGE_COMMAND, *arguments.split()], check=True)
    content = torch.load("model.pt", weights_only=True)
    assert (content["tagger"], content["architecture"]) == ("gated", {"width": 32})
    assert len(content["curves"]) == 10


@pytest.fixture
def snippet_inputs(working_directory, pythia):
    """Create every input file that a config snippet names."""
    source = Path("jets.npz")
    np.savez(source, X=pythia[0][:4], y=pythia[1][:4])
    for name in (
        *("jets/nominal_0.npz", "jets/alternative_0.npz", "jets/third_0.npz"),
        *("nominal/0.npz", "variation/0.npz", "data/z_plus_jet_0.npz", "data/dijet_0.npz"),
        *("events/quark_0.hepmc.gz", "events/gluon_0.hepmc.gz"),
        *(f"results_{jets}_{model}.npz" for jets in ("top", "qcd") for model in ("top", "qcd")),
        *("pretrained.pt", "theirs_pythia.csv", "theirs_herwig.csv"),
    ):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(source, name)  # Validation and dry runs do not parse the files.


def merge_configs(first, second):
    """Merge sections recursively, and concatenate the lists of `taggers`."""
    merged = first | second
    for key in first.keys() & second.keys():
        if isinstance(first[key], dict) and isinstance(second[key], dict):
            merged[key] = merge_configs(first[key], second[key])
        elif key == "taggers":
            merged[key] = list(dict.fromkeys(first[key] + second[key]))
    return merged


def read_snippet_config(*names):
    config = {}
    for name in names:
        snippet = yaml.safe_load((SNIPPET_DIRECTORY / f"{name}.yaml").read_text())
        config = merge_configs(merge_configs(config, REQUIRED_KEYS.get(name, {})), snippet)
    return config if "name" in config else merge_configs(BASE_CONFIG, config)


@pytest.mark.parametrize("path", sorted(SNIPPET_DIRECTORY.glob("*.yaml")), ids=lambda p: p.stem)
def test_config_snippet_is_valid(path, snippet_inputs):
    parse_config(read_snippet_config(path.stem))


@pytest.mark.parametrize("path", sorted(DOCS_DIRECTORY.glob("config/*")), ids=lambda p: p.stem)
def test_config_file_is_valid(path):
    parse_config(yaml.safe_load(path.read_text()), [path])


def plan_workflow(arguments):
    """Return the output of a dry run."""
    command = [*JETGAUGE_COMMAND, "run", *shlex.split(arguments), "--dry-run"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, (result.stdout + result.stderr)[-3000:]
    return result.stdout + result.stderr


FIGURE_TARGETS = """
    roc_pythia_herwig observables observable_correlations observable_roc roc_matrix
    predictive_distributions score_slices uncertainty_vs_score reweighted_predictions
    interpolation_performance interpolation_combined interpolation_uncertainty calibration
    continuous_calibration training_curves reweighting_closure limit_roc limit_training_size
    limit_constituents limit_closure limit_fidelity limit_shortfall
"""


@pytest.mark.parametrize(
    ("name", "targets", "expected_outputs"),
    [
        (
            "config",
            "all jets arrays jet_ids weak several adversarial report full_report limit_study "
            f"limit_variants {FIGURE_TARGETS}",
            "models/bpn_lite/pythia/seed0/model.pt limit/surrogates/samples/pythia/model.pt "
            "tables/jet_ids/pythia.csv full_report.html",
        ),
        ("bundled", "arrays", "arrays/sherpa.npz"),
        ("generators", "", "report.html"),
        ("headline", "all training_size", "tables/claims.csv"),
        ("study", "", "tables/claims.csv tables/recommendation.csv"),
        (
            "taggers",
            "leaderboard performance_vs_resilience tagger_roc limit_roc",
            "tables/leaderboard.csv",
        ),
        ("top_limit", "limit_study", "tables/limit.csv"),
        ("two_particles", "limit_constituents", "figures/limit_constituents.pdf"),
    ],
    ids=lambda value: value.partition(" ")[0],
)
@pytest.mark.slow
def test_config_file_plans_documented_targets(name, targets, expected_outputs):
    """paper.yaml is planned in test_downloads.py, and top.yaml in the next test."""
    path = shutil.copy(DOCS_DIRECTORY / f"config/{name}.yaml", ".")
    output = plan_workflow(f"{targets} --configfile {path} --cores all")
    study_name = yaml.safe_load(Path(path).read_text())["name"]
    assert not [p for p in expected_outputs.split() if f"results/{study_name}/{p}" not in output]


def test_slurm_profile_plans_with_resource_overrides():
    for directory in ("profiles", "config"):
        shutil.copytree(DOCS_DIRECTORY / directory, directory)
    output = plan_workflow(
        "--profile profiles/slurm --configfile config/top.yaml "
        "--set-resources train_single:runtime=120 train_single:gpu_model=a100"
    )
    resources = re.findall(r"(?s)rule train_single:.*?resources: ([^\n]*)", output)
    assert resources and all("runtime=120" in line and "a100" in line for line in resources)


@pytest.mark.parametrize(
    ("names", "targets"),
    [
        ("config-1 claims-1 limit-1 limit-3", "all roc_matrix limit_study"),
        ("own-samples-1", ""),
        ("samples-1 generators-1", "jets"),
        ("interpolation-1 taggers-1 taggers-2 own-tagger-1 own-tagger-4", "all weak jet_ids"),
    ],
)
def test_config_snippets_plan(names, targets, snippet_inputs):
    """Compatible snippets are merged, since a dry run takes seconds."""
    config = read_snippet_config(*names.split())
    Path("mine.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    assert "results/mine/jets/" in plan_workflow(f"{targets} --configfile mine.yaml --cores all")
