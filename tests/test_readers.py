"""Arrays of four-vectors, the top-tagging table and JetClass, against the same jets as an .npz."""

import os
import pickle
import subprocess
import sys
import tarfile

import h5py
import numpy as np
import pandas as pd
import pytest
from raw_inputs import (
    assert_same_jets,
    create_padded_jets,
    get_convert_error,
    require_shared_file,
    write_jetclass,
    write_top_tagging,
)

import jetgauge
from jetgauge.cli import main
from jetgauge.jets.columns import reading
from jetgauge.jets.inputs import Input
from jetgauge.jets.store import read_provenance

POLAR, VECTORS, LABEL = create_padded_jets()
IDS = POLAR[..., 3]
CLASSES = np.where(LABEL, "Tbqq", "QCD")
FLOAT32_TOLERANCE = 1e-4  # float32 rounding of a soft, heavy particle's rapidity


def build_expected_jets(ids=True, **options):
    return jetgauge.from_padded(POLAR if ids else POLAR[..., :3], LABEL, **options)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_JETS", 17)


@pytest.mark.parametrize(
    ("array", "ids"),
    [
        (VECTORS, False),
        (VECTORS[..., [3, 0, 1, 2]], False),
        (VECTORS.transpose(0, 2, 1).copy(), False),
        (np.asfortranarray(VECTORS), False),
        (VECTORS.astype(">f8"), False),
        (np.dstack([VECTORS, IDS]), True),
        (np.dstack([VECTORS[..., [3, 0, 1, 2]], IDS]).transpose(0, 2, 1), True),
    ],
)
def test_npy_layouts_give_same_jets(tmp_path, array, ids):
    np.save(tmp_path / "p4.npy", array)
    np.save(tmp_path / "y.npy", LABEL[:, None].astype(bool))
    jets = jetgauge.read_jets(Input(tmp_path / "p4.npy", labels=tmp_path / "y.npy"))
    assert_same_jets(jets, build_expected_jets(ids))


@pytest.mark.parametrize("particles", [{"P4": VECTORS}, {"X": POLAR[..., :3]}])
def test_npz_supplies_ids_and_weights(tmp_path, particles):
    weight = np.linspace(-1, 3, len(LABEL))
    np.savez_compressed(tmp_path / "a.npz", **particles, pid=IDS, labels=LABEL, weights=weight)
    assert_same_jets(jetgauge.read_jets(tmp_path / "a.npz"), build_expected_jets(weight=weight))


def test_public_top_jets_match_their_four_vectors():
    vectors, labels = (
        require_shared_file("public/top/tl_pf_vectors.npy"),
        require_shared_file("public/top/tl_labels.npy"),
    )
    jets = jetgauge.read_jets(Input(vectors, labels=labels))
    table, array = jetgauge.observables(jets), np.load(vectors).astype(float)
    assert (len(jets), jets.label.sum(), jets.has_particle_ids) == (2000, 940, False)
    np.testing.assert_array_equal(table["n_pf"], (array[:, 3] > 0).sum(axis=1))
    np.testing.assert_allclose(table["pt"], np.hypot(*array[:, :2].sum(axis=2).T))


@pytest.mark.parametrize("layout", ["table", "fixed"])
def test_top_tagging_layouts_give_same_jets(tmp_path, layout):
    path = write_top_tagging(tmp_path / "val.h5", VECTORS, LABEL, layout)
    assert_same_jets(jetgauge.read_jets(path), build_expected_jets(ids=False), FLOAT32_TOLERANCE)


def test_top_tagging_reader_does_not_unpickle(tmp_path, capfd):
    class PicklePayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    path = write_top_tagging(tmp_path / "val.h5", VECTORS, LABEL)
    with h5py.File(path, "r+") as file:
        file["table/table"].attrs["values_block_0_kind"] = np.bytes_(
            pickle.dumps(PicklePayload(), 0)
        )
    get_convert_error(capfd, path)
    assert not (tmp_path / "executed").exists()


def test_jetclass_file_gives_same_jets(tmp_path):
    path = write_jetclass(tmp_path / "a.root", POLAR, VECTORS, CLASSES)
    assert_same_jets(
        jetgauge.read_jets(path.rename(tmp_path / "a:b")), build_expected_jets(), FLOAT32_TOLERANCE
    )


def test_other_jetclass_classes_are_skipped_unless_labelled(tmp_path, capfd, caplog):
    classes = np.where(np.arange(len(LABEL)) % 3, CLASSES, "Tbl")
    mixed = write_jetclass(tmp_path / "mixed.root", POLAR, VECTORS, classes)
    assert_same_jets(
        jetgauge.read_jets(mixed), build_expected_jets()[classes != "Tbl"], FLOAT32_TOLERANCE
    )
    assert "skipped 14 jets" in caplog.text
    caplog.set_level("ERROR")
    assert "several classes" in get_convert_error(capfd, mixed, "--label", 1)
    higgs = write_jetclass(tmp_path / "higgs.root", POLAR, VECTORS, ["Hbb"] * len(LABEL))
    assert "--label" in get_convert_error(capfd, higgs)
    assert_same_jets(
        jetgauge.read_jets(Input(higgs, label=1)),
        build_expected_jets().relabel(1),
        FLOAT32_TOLERANCE,
    )


def test_jetclass_archive_is_read_in_place(tmp_path, capfd):
    (tmp_path / "in").mkdir()
    path = tmp_path / "in" / "val.tar"
    with tarfile.open(path, "w") as archive:
        for name, rows in (("../TTBar_1.root", slice(20)), ("v/ZJets_1.root", slice(20, None))):
            archive.add(
                write_jetclass(tmp_path / "x", POLAR[rows], VECTORS[rows], CLASSES[rows]), name
            )
    paths_before = set(tmp_path.rglob("*"))
    assert_same_jets(jetgauge.read_jets(path), build_expected_jets(), FLOAT32_TOLERANCE)
    assert set(tmp_path.rglob("*")) == paths_before
    with tarfile.open(path) as archive:
        second_offset = archive.getmembers()[1].offset
    path.write_bytes(path.read_bytes()[:second_offset])
    assert "not a complete tar archive" in get_convert_error(capfd, path)


WRITERS = {
    "a.npz": lambda path: np.savez_compressed(path, p4=VECTORS, y=LABEL),
    "a.npy": lambda path: np.save(path, VECTORS),
    "a.h5": lambda path: write_top_tagging(path, VECTORS, LABEL),
    "a.root": lambda path: write_jetclass(path, POLAR, VECTORS, CLASSES),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("fraction", [0.002, 0.3, 0.8])
def test_truncated_files_are_rejected(tmp_path, capfd, name, fraction):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    line = get_convert_error(capfd, path, *["--label", 1] * (name == "a.npy"))
    assert "truncated" in line or "not a complete" in line


def corrupt_vectors(value, column):
    vectors = VECTORS.copy()
    vectors[23, 0, column] = value
    return vectors


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            {"p4": corrupt_vectors(np.nan, 0), "y": LABEL},
            (),
            "jet 23 has a particle with the impossible",
        ),
        (
            {"p4": corrupt_vectors(-5, 3), "y": LABEL},
            (),
            "jet 23 has a particle with the impossible",
        ),
        ({"p4": VECTORS * 1000, "y": LABEL}, (), "expected GeV, not MeV"),
        ({"p4": POLAR, "y": LABEL}, (), "neither px, py, pz, E nor E, px, py, pz"),
        ({"X": POLAR * [-1, 1, 1, 1], "y": LABEL}, (), "a particle with pT -"),
        ({"p4": VECTORS[0], "y": LABEL}, (), "has shape (12, 4)"),
        ({"p4": VECTORS, "y": LABEL[1:]}, (), "y has shape (39,) for 40 jets"),
        ({"p4": VECTORS, "y": LABEL, "pid": IDS[1:]}, (), "pid has shape (39, 12)"),
        ({"p4": VECTORS, "y": LABEL.astype(object)}, (), "not numbers"),
        ({"data": VECTORS}, (), "its columns (data) are of no known format"),
        ({"p4": VECTORS, "y": LABEL}, ("--label", 1), "has stored labels that differ from label 1"),
        ({"p4": VECTORS, "y": LABEL}, ("--pt", 100, 200), "takes no cuts"),
        ({"p4": VECTORS[[0, 1, 0]], "y": LABEL[:3]}, (), "1 jets appear more than once"),
    ],
)
def test_invalid_arrays_are_rejected(tmp_path, capfd, content, options, message):
    np.savez(tmp_path / "a.npz", **content)
    assert message in get_convert_error(capfd, tmp_path / "a.npz", *options)


def test_unknown_hdf5_layouts_are_rejected(tmp_path, capfd):
    pd.DataFrame({"PX_0": [1.0]}).to_hdf(tmp_path / "frame.h5", key="table")
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["jets"] = VECTORS
    assert "no column PY_0" in get_convert_error(capfd, tmp_path / "frame.h5")
    assert "no known format" in get_convert_error(capfd, tmp_path / "plain.h5")


def test_duplicate_files_and_jets_are_rejected(tmp_path, capfd):
    first, copy, overlap = (tmp_path / f"{name}.npz" for name in "abc")
    np.savez(first, p4=VECTORS, y=LABEL)
    copy.write_bytes(first.read_bytes())
    np.savez(overlap, p4=VECTORS[:5], y=LABEL[:5])
    assert f"{copy}: the same file as {first}" in get_convert_error(capfd, first, copy)
    assert f"{first} and {overlap}: 5 jets appear" in get_convert_error(capfd, first, overlap)


def test_store_keeps_provenance_of_input_stores(tmp_path):
    WRITERS["a.npz"](tmp_path / "a.npz")
    jetgauge.convert([tmp_path / "a.npz"], tmp_path / "a.h5", min_pt=2)
    jetgauge.convert([tmp_path / "a.h5"], tmp_path / "b.h5")
    assert read_provenance(tmp_path / "b.h5")["files"][0]["provenance"]["min_pt"] == 2


def test_model_requires_particle_ids_only_if_trained_with_them(tmp_path, capfd):
    names = ("without_ids.npz", "with_ids.npz", "m.pt", "s.csv")
    without_ids, with_ids, model, scores = (str(tmp_path / name) for name in names)
    np.savez(without_ids, p4=VECTORS, y=LABEL)
    np.savez(with_ids, p4=VECTORS, y=LABEL, pid=IDS)
    train_options = ["-o", model, "--epochs", "1", "--ensemble-size", "1", "--threads", "1"]
    predict_options = ["-o", scores, "--draws", "2", "--threads", "1"]
    assert main(["train", without_ids, *train_options]) == 0
    mu = []
    for path in (without_ids, with_ids):
        assert main(["predict", model, path, *predict_options]) == 0
        mu.append(pd.read_csv(scores)["mu"])
    np.testing.assert_array_equal(*mu)
    assert main(["train", with_ids, *train_options]) == 0
    capfd.readouterr()
    assert main(["predict", model, without_ids, *predict_options]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert without_ids in line and "particle ids" in line


@pytest.mark.parametrize(
    "arguments",
    [("convert", "--min-pt", "-1"), ("convert", "--min-pt", "nan"), ("train", "--validation", "1")],
)
def test_out_of_range_options_are_rejected(tmp_path, capfd, arguments):
    with pytest.raises(SystemExit, match="2"):
        main([*arguments, "a.npz", "-o", str(tmp_path / "out")])
    assert f"{arguments[1]}: must be at least 0" in capfd.readouterr().err


def test_closed_stdout_exits_silently_with_status_141(tmp_path):
    (tmp_path / "s.csv").write_text("label,mu\n0,0.2\n1,0.7\n0,0.6\n1,0.5\n")
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    code = "import sys, jetgauge.cli; sys.exit(jetgauge.cli.main())"
    command = [sys.executable, "-c", code, "evaluate", tmp_path / "s.csv"]
    process = subprocess.run(command, stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (process.returncode, process.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        ("import jetgauge.cli", "numpy"),
        ("import jetgauge.studies.sources", "numpy torch numba pandas awkward"),
        (
            "import jetgauge; jetgauge.read_jets('a.h5')",
            "awkward fastjet pyhepmc uproot particle hdf5plugin",
        ),
    ],
)
def test_heavy_libraries_load_only_where_needed(tmp_path, code, forbidden_modules):
    WRITERS["a.npz"](tmp_path / "a.npz")
    jetgauge.convert([tmp_path / "a.npz"], tmp_path / "a.h5")
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert "jetgauge" in loaded and not set(forbidden_modules.split()) & set(loaded)
