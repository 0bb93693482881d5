"""Which jobs a change reruns, from dry runs in a copy of the project."""

import ast
import json
import os
import re
import shutil
import sys
from fnmatch import fnmatch
from importlib import metadata

import numpy as np
import pytest
from projects import append_text, copy_project, replace_text, run_project
from studies import REPOSITORY, SMALL, run_workflow, write_samples

from jetgauge import JetgaugeError
from jetgauge.io.files import compute_checksum
from jetgauge.pipeline.fingerprints import Fingerprint
from jetgauge.pipeline.stages import PACKAGE_DIRECTORY, STAGES

SAMPLES = {
    "own": "pythia.npz",
    "bundled": {"bundled": "herwig"},
    "fresh": {"generator": "pythia", "jets": 1000, "settings": ["include = cards/main.cmnd"]},
    "other": {"generator": "herwig", "jets": 1000, "executable": "bin/Herwig", "pdf": "MySet"},
}
CONFIG = SMALL | {
    "samples": SAMPLES,
    "taggers": ["bpn_lite", "Mine"],
    "tagger_options": {"Mine": {"network": "mine.py:Mine"}},
}
FILES = {
    "mine.py": "import jetgauge\n\nclass Mine(jetgauge.Tagger):\n    width = 8  # of its layers\n",
    "cards/main.cmnd": "include = tune one.cmnd\n",
    "cards/tune one.cmnd": "TimeShower:alphaSvalue = 0.118\n",
    "bin/Herwig": '#!/bin/sh\ncat "$0.version"\n',
    "bin/Herwig.version": "Herwig 7.3.0\n",
    "pdfs/MySet/MySet_0000.dat": "1 2 3\n",
}
LIBRARY = "project/src/jetgauge"
STATEMENT = "\nUNUSED = 1\n"
TRAININGS, TABLES = ["models/*"], ["tables/*"]
FIGURES = ["figures/*", "report*"]


def append(path, text=STATEMENT):
    return lambda directory: append_text(directory / path, text)


def replace(path, pattern, replacement):
    return lambda directory: replace_text(directory / path, pattern, replacement)


def reinstall_project(directory):
    """The same code with new dates, in another directory."""
    shutil.copytree(directory / "project", directory / "elsewhere", copy_function=shutil.copyfile)


def write_older_input(directory):
    write_samples(directory, ["pythia"], jets=802)
    os.utime(directory / "pythia.npz", (0, 0))


def upgrade(distribution):
    def write_metadata(directory):
        path = directory / f"project/src/{distribution}-99.dist-info/METADATA"
        path.parent.mkdir()
        path.write_text(f"Name: {distribution}\nVersion: 99\n")

    return write_metadata


# Changes to the files or the config, and patterns of the outputs whose own fingerprint changes.
CASES = {
    "nothing that a result depends on": (
        [
            replace(f"{LIBRARY}/training/loop.py", r'\A"""', '# A remark.\n"""Reworded. '),
            replace(f"{LIBRARY}/__init__.py", '__version__ = "', r"\g<0>9"),
            replace("mine.py", "of its layers", "in units"),
            append(f"{LIBRARY}/cli/models.py"),
            append("project/workflow/scripts/training.py", "# A remark.\n"),
            append("project/workflow/rules/training.smk", "# A remark.\n"),
            lambda directory: (directory / "pythia.npz").touch(),
            lambda directory: (directory / "bin/Herwig").unlink(),
            lambda directory: shutil.rmtree(directory / ".snakemake"),
            reinstall_project,
        ],
        [],
    ),
    "threads": ({"hardware": {"threads": 2}}, ["report*"]),  # which shows the config
    "figures": (
        [
            append(f"{LIBRARY}/studies/uncertainty/figures/rocs.py"),
            append(f"{LIBRARY}/plotting/style.py"),
            upgrade("matplotlib"),
        ],
        FIGURES,
    ),
    "tables": (
        [
            append(f"{LIBRARY}/studies/uncertainty/tables/parabolas.py"),
            append(f"{LIBRARY}/results/performance.py"),
            append("project/workflow/rules/uncertainty_tables.smk"),
        ],
        TABLES + FIGURES,
    ),
    "training loop": ([append(f"{LIBRARY}/training/loop.py")], TRAININGS),
    "training rule": (
        [append("project/workflow/rules/training.smk")],
        TRAININGS + TABLES + FIGURES,
    ),
    "torch version": ([upgrade("torch")], TRAININGS),
    "scoring": ([append(f"{LIBRARY}/studies/scoring.py")], ["scores/*"]),
    "custom tagger": ([replace("mine.py", "8", "9")], ["models/Mine/*"]),
    "older input": ([write_older_input], ["jets/own.h5"]),
    "epochs": ({"training": SMALL["training"] | {"epochs": 3}}, TRAININGS),
    "draws": ({"prediction": {"draws": 2}}, ["scores/*"]),
    "generator settings": (
        {
            "samples": SAMPLES
            | {"fresh": SAMPLES["fresh"] | {"settings": ["PartonLevel:MPI = off"]}}
        },
        ["generated/fresh/setup"],
    ),
    "generator version": ([replace("bin/Herwig.version", "3.0", "3.1")], ["generated/other/setup"]),
    "Pythia version": ([upgrade("pythia8mc")], ["generated/*/setup"]),
    "included card": ([replace("cards/tune one.cmnd", "118", "13")], ["generated/fresh/setup"]),
    "PDF grid": ([append("pdfs/MySet/MySet_0000.dat", "4\n")], ["generated/other/setup"]),
}
QUICK_CASES = (
    "nothing that a result depends on",
    "tables",
    "training loop",
    "older input",
    "draws",
)


def run_study(directory, config, *arguments):
    project = directory / ("elsewhere" if (directory / "elsewhere").exists() else "project")
    env = {"LHAPDF_DATA_PATH": str(directory / "pdfs")}
    return run_project(project, directory, config, *arguments, env=env)


def plan_jobs(directory, config, *arguments):
    """Each planned job's outputs, and whether it runs only because another job does."""
    output = run_study(directory, config, *arguments, "--dry-run")
    jobs = re.findall(r"(?m)^    output: (.*)\n(?:    .*\n)*?    reason: (.*)", output)
    return [
        (paths.replace("results/small/", "").split(", "), "updated by another job" in reason)
        for paths, reason in jobs
    ]


def select_outputs(jobs, patterns):
    return {path for paths, _ in jobs for path in paths if any(fnmatch(path, x) for x in patterns)}


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    """A study that Snakemake takes for complete, and its jobs. The result files are empty."""
    directory = tmp_path_factory.mktemp("finished")
    copy_project(directory / "project")
    write_samples(directory)
    for name, text in FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    (directory / "bin/Herwig").chmod(0o755)
    jobs = plan_jobs(directory, CONFIG)
    assert not (directory / "results").exists()  # A dry run writes nothing.
    for path in (directory / "results/small" / name for name in select_outputs(jobs, ["*"])):
        is_directory = path.name in ("setup", "report_files")
        (path if is_directory else path.parent).mkdir(parents=True, exist_ok=True)
        path.touch()
    run_study(directory, CONFIG, "--touch", "--forceall")
    shutil.copytree(directory, directory.with_name("snapshot"))
    return directory, jobs


@pytest.mark.parametrize(
    "case", [x if x in QUICK_CASES else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_change_reruns_its_stage_and_nothing_upstream(case, finished_study):
    (directory, all_jobs), (changes, patterns) = finished_study, CASES[case]
    shutil.rmtree(directory)
    shutil.copytree(directory.with_name("snapshot"), directory)
    for change in changes if isinstance(changes, list) else ():
        change(directory)
    jobs = plan_jobs(directory, CONFIG | (changes if isinstance(changes, dict) else {}))
    expected = select_outputs(all_jobs, patterns)
    assert len(expected) >= len(patterns) and select_outputs(jobs, ["*"]) >= expected
    # Tables and figures follow the whole config, and figures nearly all code.
    is_coarse = patterns not in ([], ["report*"], FIGURES)
    allowed = expected | select_outputs(all_jobs, (TABLES + FIGURES) * is_coarse)
    assert select_outputs([job for job in jobs if not job[1]], ["*"]) <= allowed


def test_record_describes_its_job_and_touch_accepts_a_change(tmp_path, monkeypatch):
    write_samples(tmp_path)
    target, store = "results/small/observables/pythia.h5", "results/small/jets/pythia.h5"
    run_workflow(tmp_path, SMALL, target)
    records = tmp_path / "results/small/provenance"
    record = json.loads((records / "observables/pythia.h5.json").read_text())
    assert record["job"] == "jetgauge.studies.samples.compute_observables"
    assert record["inputs"] == {store: compute_checksum(tmp_path / store)}
    assert record["sha256"] == compute_checksum(tmp_path / target)
    assert record["settings"]["splits"]["train"] == 300 and record["seed"] == 0
    assert record["versions"]["numpy"] == np.__version__ and record["hardware"]["device"] == "cpu"
    raw_inputs = json.loads((records / "jets/pythia.h5.json").read_text())["inputs"]
    assert raw_inputs == {"pythia.npz": compute_checksum(tmp_path / "pythia.npz")}

    monkeypatch.chdir(tmp_path)
    fingerprint = Fingerprint.read("results/small/fingerprints/jets/pythia.json")
    fingerprint.verify(REPOSITORY / "workflow")
    write_older_input(tmp_path)
    with pytest.raises(JetgaugeError, match=r"pythia\.npz changed during the run"):
        fingerprint.verify(REPOSITORY / "workflow")
    run_workflow(tmp_path, SMALL, target, "--touch")
    with pytest.raises(JetgaugeError, match="a later run has changed"):
        fingerprint.verify(REPOSITORY / "workflow")
    shutil.rmtree(tmp_path / ".snakemake")
    assert "Nothing to be done" in run_workflow(tmp_path, SMALL, target)


# These cannot change a result, or are covered as a tagger's own package.
UNLISTED_LIBRARIES = {"tqdm", "requests", "platformdirs", "pyyaml", "pydantic"}
UNLISTED_LIBRARIES |= {"weaver-core", "lgatr", "omnilearned", "pelican-lite"}


@pytest.fixture(scope="module")
def distributions():
    return metadata.packages_distributions()


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_stage_lists_everything_that_it_imports(stage, distributions):
    sources, imported = set(stage.list_sources()), set()
    for path in (path for path in sources if path.suffix == ".py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    files = {PACKAGE_DIRECTORY.parent / f"{name.replace('.', '/')}.py" for name in imported}
    assert not {file for file in files if file.exists()} - sources
    packages = {name.partition(".")[0] for name in imported} - {
        "jetgauge",
        *sys.stdlib_module_names,
    }
    libraries = {x.lower().replace("_", "-") for name in packages for x in distributions[name]}
    assert not libraries - {*stage.libraries, *UNLISTED_LIBRARIES}
    for pattern in stage.sources:
        assert list(PACKAGE_DIRECTORY.glob(pattern)), pattern
    for pattern in stage.workflow_files:
        assert list((REPOSITORY / "workflow").glob(pattern)), pattern
