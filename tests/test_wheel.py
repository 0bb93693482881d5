"""The built wheel in a new environment, outside the clone: `make test-wheel`."""

import base64
import io
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from studies import REPOSITORY, SMALL, run_workflow

from jetgauge.jets.bundled import BUNDLED

pytestmark = pytest.mark.wheel

SHELL_METACHARACTERS = "$(touch hacked); `x` 'a\"b & {c}"
TITLE = "=<script>alert(1)</script> & $x"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The path of the `jetgauge` executable, and a function that reinstalls the wheel."""
    root = tmp_path_factory.mktemp("environment")
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", root, REPOSITORY]
    subprocess.run(build, check=True)
    subprocess.run([sys.executable, "-m", "venv", root / "venv"], check=True)
    install = [root / "venv/bin/pip", "install", "--quiet", "--prefer-binary", "--no-compile"]
    install += ["--constraint", REPOSITORY / "envs/requirements.txt", *root.glob("*.whl")]
    subprocess.run(install, check=True)
    reinstall = [*install, "--force-reinstall", "--no-deps"]
    return root / "venv/bin/jetgauge", lambda: subprocess.run(reinstall, check=True)


@pytest.fixture
def directory(tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "my study").mkdir()
    return tmp_path / "my study"


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_study_writes_report_and_stays_current_after_reinstallation(installed, directory):
    jetgauge, reinstall = installed
    with np.load(BUNDLED["pythia"]) as archive:
        np.savez(
            directory / f"{SHELL_METACHARACTERS}.npz", X=archive["X"][:800], y=archive["y"][:800]
        )
    samples = {
        "custom": {"files": f"{SHELL_METACHARACTERS}.npz", "title": TITLE},
        "other": {"bundled": "herwig"},
    }
    config, command = SMALL | {"samples": samples}, [jetgauge, "run"]
    run_workflow(directory, config, "--cores", "all", command=command)
    results = directory / "results/small"
    assert not list(directory.rglob("hacked"))

    page = ReportParser(results / "report.html")
    assert TITLE in page.text and "script" not in dict(page.tags)
    links = [
        attrs.get("src") or attrs["href"] for _, attrs in page.tags if {"src", "href"} & set(attrs)
    ]
    assert all(link.startswith(("data:", "#")) for link in links)
    figures = {attrs["id"] for tag, attrs in page.tags if tag == "figure"}
    assert figures == {path.stem for path in results.glob("figures/*.pdf")} > {"roc_matrix"}
    files = {attrs["download"]: attrs["href"] for _, attrs in page.tags if "download" in attrs}
    for name in figures:
        table = pd.read_csv(io.BytesIO(base64.b64decode(files[f"{name}.csv"].split(",")[1])))
        assert len(table) and not table.astype(str).stack().str.startswith("=").any()
    best = pd.read_csv(results / "tables/leaderboard.csv").iloc[0]
    title = {"bpn_lite": "BPN-Lite"}.get(best["tagger"], best["tagger"])
    reported_auc = re.search(rf"{re.escape(title)}(0\.\d+) ±", page.text)[1]
    assert float(reported_auc) == pytest.approx(best["auc"], abs=best["auc_err"] / 4)

    model = results / "models/bpn_lite/custom/seed0/model.pt"
    subprocess.run([jetgauge, "export", model, "-o", directory / "m.onnx", "--draws=3"], check=True)
    assert (directory / "m.onnx.json").exists()
    reinstall()
    assert "Nothing to be done" in run_workflow(directory, config, command=command)


def test_demo_and_examples_plan_in_empty_directory(installed, directory):
    def run_jetgauge(*arguments):
        result = subprocess.run([installed[0], *arguments], cwd=directory, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    assert "results/demo/report.html" in run_jetgauge("run", "--cores", "all", "--dry-run")
    run_jetgauge("init")
    cluster_options = ["--profile", "profiles/slurm", "--configfile", "config/top.yaml"]
    assert "gpu=1" in run_jetgauge("run", "--dry-run", *cluster_options)


@pytest.mark.parametrize("name", ["a b", "../up", "a/b", "x;rm", "$(id)", "{seed}", "-n", "a'b"])
def test_sample_name_with_shell_or_path_characters_is_rejected(installed, directory, name):
    config = SMALL | {"samples": {name: {"bundled": "pythia"}}}
    output = run_workflow(directory, config, command=[installed[0], "run"], succeeds=False)
    assert "must start with a letter" in output and not (directory / "results").exists()
