"""Inputs that could be read as plausible but wrong jets give the right jets or an error."""

import os

import numpy as np
import pytest
from raw_inputs import (
    assert_same_jets,
    compute_momentum,
    create_padded_jets,
    get_convert_error,
    write_jetclass,
    write_top_tagging,
)

import jetgauge
from jetgauge.config.schema import parse_config
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.inputs import Input

POLAR, VECTORS, LABEL = create_padded_jets()
WEIGHT = np.linspace(-1, 3, len(LABEL))
WRITERS = {
    "a.npz": lambda path, **columns: np.savez(path, X=POLAR, y=LABEL, **columns),
    "a.h5": lambda path, **columns: write_top_tagging(path, VECTORS, LABEL, **columns),
    "a.root": lambda path, **columns: write_jetclass(
        path, POLAR, VECTORS, np.where(LABEL, "Tbqq", "QCD"), **columns
    ),
}


@pytest.mark.parametrize("file_name", WRITERS)
@pytest.mark.parametrize(
    "columns",
    [
        *({name: WEIGHT} for name in ("w", "MC_Weight", "genWeight", "mcEventWeight")),
        {"pileup_weight": 2 * WEIGHT, "weight": WEIGHT},
    ],
    ids=" ".join,
)
def test_event_weight_is_used_in_every_format(tmp_path, file_name, columns):
    WRITERS[file_name](tmp_path / file_name, **columns)
    np.testing.assert_array_equal(jetgauge.read_jets(tmp_path / file_name).weight, WEIGHT)


@pytest.mark.parametrize("file_name", WRITERS)
@pytest.mark.parametrize("names", [["pileup_weight"], ["mc_weight", "event_weight"]], ids=" ".join)
def test_ambiguous_weight_is_rejected_in_every_format(tmp_path, capfd, file_name, names):
    WRITERS[file_name](tmp_path / file_name, **dict.fromkeys(names, WEIGHT))
    line = get_convert_error(capfd, tmp_path / file_name)
    assert "is the event weight" in line and all(name in line for name in names)


def test_unused_arrays_are_named_and_particle_weights_are_not_event_weights(tmp_path, caplog):
    WRITERS["a.npz"](tmp_path / "a.npz", d0=POLAR[..., 1], puppi_weight=POLAR[..., 1])
    assert (jetgauge.read_jets(tmp_path / "a.npz").weight == 1).all()
    assert "not using the arrays d0, puppi_weight" in caplog.text


@pytest.mark.parametrize("rapidity", [-4.5, 0, 3.5, 7])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 0, 1, 2]])
def test_column_order_is_detected_at_any_rapidity(tmp_path, rapidity, order):
    polar = POLAR[..., :3] + [0, rapidity, 0]
    np.save(tmp_path / "a.npy", compute_momentum(*np.moveaxis(polar, 2, 0))[..., order])
    jets = jetgauge.read_jets(Input(tmp_path / "a.npy", label=1))
    assert_same_jets(jets, jetgauge.from_padded(polar, np.ones(len(polar))), 1e-6)


def test_masked_particles_are_padding():
    is_padding = POLAR[..., :1] == 0
    masked = np.ma.masked_array(np.where(is_padding, 22, POLAR), is_padding.repeat(4, axis=2))
    assert_same_jets(jetgauge.from_padded(masked, LABEL), jetgauge.from_padded(POLAR, LABEL), 0, ())
    with pytest.raises(JetgaugeError, match="y is masked for 20 jets"):
        jetgauge.from_padded(POLAR, np.ma.masked_equal(LABEL, 0))


def test_copied_particles_and_jets_are_rejected(tmp_path, capfd):
    particles = np.pad(POLAR, ((0, 0), (0, 1), (0, 0)))
    particles[[3, 11], -1] = particles[[3, 11], 0]
    np.savez(tmp_path / "a.npz", X=particles, y=LABEL)
    assert "jet 3 holds the same particle twice" in get_convert_error(capfd, tmp_path / "a.npz")
    np.savez(tmp_path / "b.npz", X=POLAR[[0, 1, 0]], y=LABEL[:3])
    with pytest.raises(JetgaugeError, match="1 jets appear more than once"):
        jetgauge.read_jets(tmp_path / "b.npz")


def test_binned_particles_may_coincide(tmp_path):
    rng = np.random.default_rng(0)
    particles = rng.integers(1, 6, (40, 30, 3)) * [10, 0.1, 0.1]
    assert len(np.unique(particles[0], axis=0)) < 30
    np.savez(tmp_path / "a.npz", X=particles, y=LABEL)
    assert (jetgauge.read_jets(tmp_path / "a.npz").counts == 30).all()


def test_jetclass_2_classes_give_the_labels(tmp_path, capfd):
    jet_label = np.where(LABEL, [0, 0, 160, 160] * 10, [161, 161, 187, 187] * 10)
    path = write_jetclass(tmp_path / "a.root", POLAR, VECTORS, [""] * 40, jet_label=jet_label)
    np.testing.assert_array_equal(jetgauge.read_jets(path).label, LABEL)
    assert "jet_label" in get_convert_error(capfd, path, "--label", 1)


def parse_sample(sample):
    return parse_config({"name": "test", "samples": {"a": sample}}).samples["a"]


def test_pipe_is_named_as_the_cause(tmp_path, capfd):
    os.mkfifo(tmp_path / "jets")
    assert "is a pipe" in get_convert_error(capfd, tmp_path / "jets")
    with pytest.raises(JetgaugeError, match="is a pipe"):
        parse_sample(str(tmp_path / "jets"))


def test_globbed_labels_pair_by_name_and_listed_ones_by_position(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels").mkdir()
    expected = {f"run{run}.npy": f"labels/run{run}_labels.npy" for run in range(1, 13)}
    for name in (*expected, *expected.values()):
        (tmp_path / name).touch()

    def get_pairs(files, labels):
        return {x.path: x.labels for x in parse_sample({"files": files, "labels": labels}).inputs}

    assert get_pairs("run*.npy", "labels/run*_labels.npy") == expected
    assert get_pairs(list(expected), ["labels/*"]) == expected
    assert get_pairs(["run?.npy", "run??.npy"], ["labels/run?_*", "labels/run??_*"]) == expected
    labels = ["labels/run7_labels.npy", "labels/run3_labels.npy"]
    assert list(get_pairs(["run1.npy", "run2.npy"], labels).values()) == labels
    (tmp_path / "labels/run5_labels.npy").rename("labels/run13_labels.npy")
    with pytest.raises(JetgaugeError, match=r"no name among labels matches run5\.npy"):
        get_pairs("run*.npy", "labels/*")
