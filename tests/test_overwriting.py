"""No command and no rule replaces an input, or a file that jetgauge did not write."""

from pathlib import Path

import numpy as np
import pytest
from raw_inputs import create_padded_jets, run_workflow, write_top_tagging

import jetgauge
from jetgauge.cli import main
from jetgauge.io.errors import JetgaugeError

POLAR, VECTORS, LABEL = create_padded_jets()
MODEL = str(Path(__file__).parent / "data/v1/pfn.pt")  # It has no range, so it takes toy jets.
COMMANDS = {
    "convert": ["convert", "more.npz"],
    "observables": ["observables", "more.npz"],
    "train": ["train", "more.npz", "--epochs=1", "--ensemble-size=1", "--threads=1"],
    "predict": ["predict", MODEL, "more.npz", "--draws=2", "--threads=1"],
    "export": ["export", "bundled:quark_gluon", "--mean-weights"],
}


@pytest.fixture(autouse=True)
def raw_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("more.npz", X=POLAR, y=LABEL)
    np.savez("raw.npz", p4=VECTORS, y=LABEL)
    write_top_tagging("raw.h5", VECTORS, LABEL)
    (tmp_path / "raw.csv").write_text("label,mu\n1,0.5\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_command_replaces_only_its_own_format(tmp_path, capsys, command):
    names = ["raw.npz", "raw.h5", "raw.csv"]
    if command != "convert":
        jetgauge.convert(["raw.npz"], "store.h5")
        names.append("store.h5")
    for name in names:
        content = (tmp_path / name).read_bytes()
        assert main([*COMMANDS[command], "-o", name]) == 1
        assert f"{name} exists and is not a jetgauge" in capsys.readouterr().err
        assert (tmp_path / name).read_bytes() == content
    (tmp_path / "output").touch()  # as `mktemp` does
    assert [main([*COMMANDS[command], "-o", "output"]) for _ in range(2)] == [0, 0]


def test_library_keeps_raw_files_and_inputs(tmp_path):
    with pytest.raises(JetgaugeError, match=r"raw\.npz exists and is not a jetgauge jet store"):
        jetgauge.convert(["more.npz"], "raw.npz")
    jetgauge.convert(["more.npz"], "store.h5")
    (tmp_path / "link.h5").symlink_to("store.h5")
    with pytest.raises(JetgaugeError, match="would overwrite an input"):
        jetgauge.convert(["store.h5"], "link.h5", min_pt=20)


def test_output_follows_a_symlink(tmp_path):
    (tmp_path / "link.h5").symlink_to("scratch/store.h5")
    assert main([*COMMANDS["convert"], "-o", "link.h5"]) == 0
    assert (tmp_path / "link.h5").is_symlink()
    assert len(jetgauge.read_jets("scratch/store.h5")) == len(LABEL)


@pytest.mark.parametrize("path", ["{}/results/test/jets/a.h5", "link.h5", "scratch/a.h5"])
def test_workflow_rejects_its_own_output_as_an_input(tmp_path, path):
    for directory in ("results/test", "scratch"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "results/test/jets").symlink_to(tmp_path / "scratch")
    (tmp_path / "link.h5").symlink_to("results/test/jets/a.h5")
    content = (tmp_path / "raw.h5").rename("scratch/a.h5").read_bytes()
    config = {"samples": {"a": "more.npz", "b": path.format(tmp_path)}}
    output = run_workflow(tmp_path, config, "results/test/jets/a.h5", succeeds=False)
    assert "is this study's output results/test/jets/a.h5" in output
    assert (tmp_path / "scratch/a.h5").read_bytes() == content
