"""The code blocks of the manual's task pages, run in their order on small input files.

A YAML block starts with `# FILE`, which writes that file, or with `# add to FILE`, which merges
into it. `SMALL_SIZES` then overrides the sizes of a study. The default test validates each config
and parses each command, and the slow test also runs the commands and the Python blocks.
"""

import gzip
import re
import shlex
import shutil
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import torch
import uproot
import yaml
from manual_pages import list_code_blocks
from onnx_networks import write_network
from raw_inputs import format_hepmc3
from studies import REPOSITORY, RUN

import jetgauge
from jetgauge.cli import _build_parser, main
from jetgauge.config.schema import parse_config
from jetgauge.jets.bundled import BUNDLED

# The pages of one tuple run in one directory. test_budget_manual.py runs uncertainty.md.
PAGE_GROUPS = [
    ("running", "outputs"),
    *((name,) for name in ("samples", "generators", "taggers", "own-tagger", "data-fit", "limit")),
]
SMALL_SIZES = yaml.safe_load("""
    seeds: 1
    training: {epochs: 2, batch_size: 32, max_particles: 10, kept_draws: 4, ensemble_size: 1}
    prediction: {draws: 4}
    working_points: {pt_bins: 1}
    splits: {train: 600}
    limit:
      surrogate: {width: 16, epochs: 1, max_particles: 5}
      synthetic: {train: 600, validation: 200, test: 400}
      training_sizes: []
      constituents: []
""")
OPTIONAL_SECTIONS = ("splits", "limit")  # These are overridden only if the config has them.
GENERATED_JET_COUNT = 20
SMALL_TRAINING_SIZES = dict.fromkeys((60, 120, 240, 480), 2)  # jets: epochs
# These are dry runs: test_slurm.py and test_workflow.py run them.
DRY_RUN_ARGUMENTS = {"--profile", "adversarial"}
# Each file's generator and range of bundled jets. No two files share a jet.
NPZ_FILES = {
    "nominal/jets_0.npz": ("pythia", 0, 1000),
    "nominal/jets_1.npz": ("pythia", 1000, 2000),
    "variation/jets_0.npz": ("herwig", 0, 2000),
    "third/jets_0.npz": ("sherpa", 0, 2000),
    "data/forward.npz": ("sherpa", 2000, 2500),
    "data/central.npz": ("sherpa", 2500, 3000),
    "jets.npz": ("pythia", 3000, 3040),
    **{f"small/{name}.npz": (name, 4000, 4300) for name in BUNDLED},
}


def write_ntuple(path, jets, truth):
    """Write the branches that the manual's column mappings name, in MeV."""
    particles = {"clus_pt": 1000 * jets.pt, "clus_eta": jets.rapidity, "clus_phi": jets.phi}
    particles |= {"clus_E": 1000 * jets.pt * np.cosh(jets.rapidity), "trk_d0": 0 * jets.pt}
    particles["clus_id"] = np.full(len(jets.pt), 211)
    branches = {name: ak.unflatten(values, jets.counts) for name, values in particles.items()}
    branches |= {"truth": truth, "evt": np.arange(len(jets)), "mc_weight": jets.weight}
    branches |= {"fjet_m": 1000.0 * jets.counts, "GN2_score": 1 / jets.counts}
    with uproot.recreate(path) as file:
        file.mktree("Events", branches)


def write_events(path, seed):
    """Write events with one jet of three photons, whose pT is between 200 and 300 GeV."""
    rng = np.random.default_rng(seed)
    pt, (rapidity, phi) = rng.uniform(70, 95, (60, 3)), rng.uniform(-0.1, 0.1, (2, 60, 3))
    momenta = pt[..., None] * np.stack(
        [np.cos(phi), np.sin(phi), np.sinh(rapidity), np.cosh(rapidity)], axis=-1
    )
    events = [[(*momentum, 22) for momentum in event] for event in momenta.tolist()]
    path.write_bytes(gzip.compress(format_hepmc3(events).encode()))


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """Every input file that a task page names. Those that no command reads are empty."""
    directory = tmp_path_factory.mktemp("manual")
    arrays = {}
    for name, path in BUNDLED.items():
        with np.load(path) as archive:
            arrays[name] = {key: archive[key] for key in ("X", "y")}
    for path, (name, start, stop) in NPZ_FILES.items():
        (directory / path).parent.mkdir(exist_ok=True)
        np.savez(directory / path, **{key: x[start:stop] for key, x in arrays[name].items()})
    jets = jetgauge.read_jets(directory / "nominal/jets_0.npz")
    write_ntuple(directory / "jets.root", jets, np.resize([6, 24, 21], len(jets)))
    write_ntuple(directory / "nominal/jets_0.root", jets, np.where(jets.label, 2, 21))
    (directory / "events").mkdir()
    for seed, name in enumerate(("quark", "gluon")):
        write_events(directory / f"events/{name}_0.hepmc.gz", seed)
    write_network(directory)
    shutil.copy(REPOSITORY / "examples/own_tagger/gated.py", directory)
    names = [f"results_{jets}_{model}.npz" for jets in ("top", "qcd") for model in ("top", "qcd")]
    for name in (*names, "model.pt", "theirs_nominal.csv"):
        (directory / name).touch()
    return directory


@pytest.fixture(autouse=True)
def working_directory(input_directory, tmp_path, monkeypatch):
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "src"))
    paths = {name: Path(f"small/{name}.npz") for name in BUNDLED}
    paths["quark_gluon"] = jetgauge.bundled("quark_gluon")
    monkeypatch.setattr(jetgauge, "bundled", paths.get)


def merge_values(first, second):
    """Merge dicts recursively, and concatenate lists. An empty list or a scalar overrides."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: merge_values(first.get(key), value) for key, value in second.items()}
    if isinstance(first, list) and isinstance(second, list) and second:
        return first + [value for value in second if value not in first]
    return second


def write_yaml_block(text):
    is_addition, name = re.match(r"# (add to )?(\S+\.yaml)\n", text).groups()
    content = yaml.safe_load(text)
    if is_addition:
        content = merge_values(yaml.safe_load(Path(name).read_text()), content)
    if "samples" in content:
        parse_config(content)
        keys = (key for key in SMALL_SIZES if key in content or key not in OPTIONAL_SECTIONS)
        content = merge_values(content, {key: SMALL_SIZES[key] for key in keys})
        if "training_sizes" in content:
            content["training_sizes"] = SMALL_TRAINING_SIZES
        for sample in content["samples"].values():
            if isinstance(sample, dict) and "generator" in sample:
                sample["jets"] = GENERATED_JET_COUNT
    Path(name).write_text(yaml.safe_dump(content, sort_keys=False))


def list_commands(text):
    """Return the arguments of each `jetgauge` command, and the file that its stdout goes to."""
    commands = []
    for line in text.splitlines():
        command, _, stdout_path = line.partition(" > ")
        program, *arguments = shlex.split(command, comments=True)
        if program == "jetgauge":
            commands.append((arguments, stdout_path))
        elif program == "make":
            assert re.search(rf"(?m)^{arguments[0]}:", (REPOSITORY / "Makefile").read_text()), line
        else:
            assert (program, arguments[0]) == ("pip", "install"), line
    return commands


def run_command(arguments, stdout_path):
    """Run on one core. Only `jetgauge run` needs a subprocess, since it calls `execv`."""
    if arguments[0] == "run":
        options = shlex.split(shlex.join(arguments[1:]).replace("--cores all", "--cores 1"))
        options += ["--dry-run"] * bool(DRY_RUN_ARGUMENTS.intersection(options))
        result = subprocess.run([*RUN, *options], capture_output=True, text=True)
        assert result.returncode == 0, (result.stdout + result.stderr)[-3000:]
        return
    if arguments[0] in ("train", "predict", "fit-data"):
        arguments = [*arguments, "--threads", "1"]
    if stdout_path:
        with Path(stdout_path).open("w") as file, redirect_stdout(file):
            assert main(arguments) == 0, arguments
    else:
        assert main(arguments) == 0, arguments
    if "-o" in arguments:
        assert Path(arguments[arguments.index("-o") + 1]).stat().st_size


def write_published_state_dict():
    """Write random weights in the layout of the published ParticleNet_kin.pt."""
    from weaver.nn.model.ParticleNet import ParticleNet

    torch.manual_seed(0)
    blocks = [(16, (width,) * 3) for width in (64, 128, 256)]
    weights = ParticleNet(7, 10, blocks, [(256, 0.1)], use_fusion=False).state_dict()
    torch.save({f"mod.{key}": x for key, x in weights.items()}, "ParticleNet_kin.pt")


def write_external_scores():
    """Do the reader's step in own-tagger.md: score the jets that the target `jet_ids` lists."""
    table = pd.read_csv("results/mine/tables/jet_ids/nominal.csv")
    table["mu"] = 0.4 * table["label"] + np.random.default_rng(0).uniform(0, 0.6, len(table))
    table.to_csv("theirs_nominal.csv", index=False)


@pytest.mark.parametrize("page_names", PAGE_GROUPS, ids="+".join)
def test_configs_are_valid_and_commands_parse(page_names):
    for language, text in (block for name in page_names for block in list_code_blocks(name)):
        if language == "yaml":
            write_yaml_block(text)
        elif language == "bash":
            for arguments, _ in list_commands(text):
                if arguments[0] != "run":
                    _build_parser().parse_args(arguments)
        else:
            assert language == "python"


@pytest.mark.slow
@pytest.mark.parametrize("page_names", PAGE_GROUPS, ids="+".join)
def test_code_blocks_run(page_names):
    write_published_state_dict()
    for language, text in (block for name in page_names for block in list_code_blocks(name)):
        if language == "yaml":
            write_yaml_block(text)
        elif language == "python":
            exec(text, {})
        else:
            for arguments, stdout_path in list_commands(text):
                run_command(arguments, stdout_path)
                if "jet_ids" in arguments:
                    write_external_scores()
