"""`jetgauge predict`: its output formats, its row indices, and its checks of a whole file."""

import json
from dataclasses import replace

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
from onnx_networks import compute_expected_mu, write_network

from jetgauge.cli import main
from jetgauge.jets import store
from jetgauge.jets.columns import reading

NETWORK = ["model.onnx", "--preprocess-file", "preprocess.json", "--signal-outputs", "q"]
NETWORK += ["--background-outputs", "g"]


@pytest.fixture(autouse=True)
def use_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_network(tmp_path)


def predict_in_chunks(model, jets, chunk_size, monkeypatch):
    monkeypatch.setattr(store, "CHUNK_JETS", chunk_size)
    model.save("model.pt")
    store.write_store("jets.h5", [jets], {})
    return main(["predict", "model.pt", "jets.h5", "-o", "out.csv", "--draws=2", "--threads=1"])


def test_short_last_chunk_outside_the_range_is_only_flagged(trained, real_jets, monkeypatch):
    jets = real_jets[:101]
    factors = np.where(np.arange(101) == 100, 5, 1)
    jets = replace(jets, pt=jets.pt * np.repeat(factors, jets.counts))
    assert predict_in_chunks(trained, jets, 50, monkeypatch) == 0
    np.testing.assert_array_equal(pd.read_csv("out.csv").out_of_range, factors > 1)


@pytest.mark.parametrize(("outside_count", "status"), [(30, 0), (60, 1)])
def test_first_chunk_outside_the_range_decides_nothing(
    outside_count, status, trained, real_jets, monkeypatch, capsys
):
    jets = real_jets[:100]
    factors = np.where(np.arange(100) < outside_count, 5, 1)
    jets = replace(jets, pt=jets.pt * np.repeat(factors, jets.counts))
    assert predict_in_chunks(trained, jets, 20, monkeypatch) == status
    assert ("60 of 100 jets are outside" in capsys.readouterr().err) == bool(status)


def test_swapped_labels_are_found_in_a_file_sorted_by_label(
    trained, real_jets, monkeypatch, capsys
):
    classes = [real_jets[real_jets.label == label][:100] for label in (0, 1)]
    jets = store.concatenate_jets([classes[0].relabel(1), classes[1].relabel(0)])
    assert predict_in_chunks(trained, jets, 100, monkeypatch) == 1
    assert "labels of these jets are swapped" in capsys.readouterr().err


def read_output(path):
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return pd.DataFrame({name: values[:] for name, values in file.items()})
    if path.endswith(".root"):
        with uproot.open(path) as file:
            assert file["scores"].classname == "TTree"
            return pd.DataFrame(file["scores"].arrays(library="np"))
    return (pd.read_parquet if path.endswith(".parquet") else pd.read_csv)(path)


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.h5", "out.root"])
def test_output_identifies_the_input_rows(output, real_jets, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(reading, "CHUNK_JETS", 25)
    jets, truth, events = real_jets[:60], np.arange(60) % 3, 2**60 + np.arange(60)
    columns = {x: ak.unflatten(getattr(jets, x), jets.counts) for x in ("pt", "rapidity", "phi")}
    ak.to_parquet(ak.Array(columns | {"truth": truth, "evt": events}), "jets.parquet")
    mapping = {
        "particles": {x: x for x in columns},
        "jets": {"label": "truth", "event_number": "evt"},
    }
    mapping["label_values"] = {"a": [0], "b": [1], "c": [2]}
    (tmp_path / "mapping.yaml").write_text(json.dumps(mapping))
    arguments = ["predict", NETWORK[0], "jets.parquet", *NETWORK[1:], "-o", output]
    arguments += ["--column-mapping=mapping.yaml", "--signal-classes=c", "--background-classes=a"]
    assert main(arguments) == 0
    assert main(arguments) == 0  # It replaces its own output.
    table = read_output(output)
    assert list(table) == ["label", "mu", "pt", "event_number", "row_index", "id"]
    np.testing.assert_array_equal(table.row_index, np.flatnonzero(truth != 1))
    np.testing.assert_array_equal(table.event_number, events[truth != 1], strict=True)
    np.testing.assert_allclose(table.mu, compute_expected_mu(jets)[truth != 1], atol=1e-6)
    assert main(["evaluate", output]) == 0
    assert json.loads(capsys.readouterr().out)["effective_jets"] == pytest.approx(40)


@pytest.mark.parametrize("output", ["mine.parquet", "mine.h5", "mine.root"])
def test_foreign_file_is_not_replaced(output, capsys):
    columns = {"label": np.arange(3), "mu": np.ones(3)}
    pd.DataFrame(columns).to_parquet("mine.parquet")
    with h5py.File("mine.h5", "w") as hdf5_file, uproot.recreate("mine.root") as root_file:
        hdf5_file.update(columns)
        root_file.mktree("scores", columns)
    assert main(["predict", NETWORK[0], "bundled:pythia", *NETWORK[1:], "-o", output]) == 1
    assert "is not a jetgauge table of scores" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("model.onnx", [], "needs --preprocess-file"),
        ("model.onnx", [*NETWORK[1:], "--replicas"], "--replicas does not apply"),
        ("bundled:quark_gluon", ["--signal-outputs=q"], "--signal-outputs does not apply"),
        ("bundled:quark_gluon", NETWORK[1:], "not a self-contained ONNX network"),
        ("model.onnx", [*NETWORK[1:], "-o", "preprocess.json"], "would overwrite an input"),
    ],
)
def test_option_that_does_not_fit_the_model_is_rejected(model, options, message, capsys):
    assert main(["predict", model, "bundled:pythia", "-o", "out.csv", *options]) == 1
    assert message in capsys.readouterr().err
