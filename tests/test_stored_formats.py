"""Files of format version 1 open with the values that the first release reads from them.

tests/data/v1/create_fixtures.py wrote the files with the code of commit 5a968ca, on Python 3.11
with that commit's pinned requirements (PyTorch 2.13, CPU, float32). The models have reduced
architectures, except `bpn_lite`, and three epochs on bundled Pythia jets. The stores hold 40
bundled Sherpa jets. The same code then read each file back, and recorded the values and its
predictions in expected.npz and expected.json.

Stored values must be identical. Predictions have a tolerance for float32 rounding, which differs
between CPUs.
"""

import json
import lzma
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import jetgauge
from jetgauge.jets.splits import read_split
from jetgauge.jets.store import read_provenance
from jetgauge.results.likelihoods import Likelihoods
from jetgauge.results.scores import read_scores
from jetgauge.settings import Splits
from jetgauge.training.generative import load_surrogate

DATA_DIRECTORY = Path(__file__).parent / "data/v1"
METADATA = json.loads((DATA_DIRECTORY / "expected.json").read_text())
MODEL_NAMES = [name for name, values in METADATA.items() if "architecture" in values]
CUSTOM_TAGGER = f"{Path(__file__).parents[1]}/examples/own_tagger/gated.py:GatedSum"
HARDWARE = jetgauge.Hardware("cpu", "fp32", threads=1)


def read_expected_arrays(name):
    with np.load(DATA_DIRECTORY / "expected.npz") as archive:
        keys = [key for key in archive.files if key.startswith(f"{name}/")]
        assert keys, f"expected.npz has no arrays of {name}"
        return {key.removeprefix(f"{name}/"): archive[key] for key in keys}


def assert_same_metadata(actual, expected):
    """Compare as JSON, in which tuples equal lists."""
    np.testing.assert_equal(json.loads(json.dumps(actual)), expected)


@pytest.fixture(scope="module")
def hdf5_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("v1")
    for path in DATA_DIRECTORY.glob("*.h5.xz"):
        (directory / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    return directory


@pytest.fixture(scope="module")
def jets(hdf5_directory):
    return jetgauge.read_jets(hdf5_directory / "jets.h5")


@pytest.mark.parametrize("name", ["jets", "binned_jets"])
def test_store_has_same_jets_grid_and_splits(name, hdf5_directory):
    """`jets` is split by id. `binned_jets` has a grid and an official split."""
    path, expected = hdf5_directory / f"{name}.h5", read_expected_arrays(name)
    for split in ("train", "validation", "test"):
        # Release 0.1.0 used the largest balanced subset, which a split of that size still is.
        expected_ids = expected.pop(f"{split}_id")
        splits = Splits(seed=3, shares=(2, 1, 1), **{split: len(expected_ids)})
        np.testing.assert_array_equal(read_split(path, splits, split).id, expected_ids, strict=True)
        assert set(expected_ids) <= set(read_split(path, splits.drop_sizes(), split).id)
    jets = jetgauge.read_jets(path)
    for field, values in expected.items():
        np.testing.assert_array_equal(getattr(jets, field), values, field, strict=True)
    metadata = {"grid": jets.grid and asdict(jets.grid), "provenance": read_provenance(path)}
    assert_same_metadata(metadata, METADATA[name])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_has_same_metadata_and_predictions(name, jets):
    tagger = CUSTOM_TAGGER if name == "custom" else None
    model = jetgauge.load_model(DATA_DIRECTORY / f"{name}.pt", tagger)
    metadata = {field: getattr(model, field) for field in METADATA[name]}
    metadata["fractions"] = model.fractions and asdict(model.fractions)
    assert_same_metadata(metadata, METADATA[name])

    r = 0.25 if name == "conditional" else None
    table = jetgauge.predict(model, jets, draws=4, r=r, hardware=HARDWARE)
    expected = read_expected_arrays(name)
    expected = {key.replace("sigma", "sigma_posterior"): x for key, x in expected.items()}
    assert list(table) == [*expected, "id"]
    assert expected["mu"].std() > 1e-3  # A constant score would not test the hidden layers.
    for column, values in expected.items():
        np.testing.assert_allclose(table[column], values, rtol=0, atol=1e-5, err_msg=column)


def test_scores_have_same_values_at_each_r(hdf5_directory):
    rows = read_scores([hdf5_directory / "scores.h5"])
    assert all(row.sigma is None for row in rows)
    for row, expected in zip(rows, METADATA["scores"], strict=True):
        expected = {field: x for field, x in expected.items() if field != "jets_per_second"}
        assert_same_metadata({field: getattr(row, field) for field in expected}, expected)
    for field, values in read_expected_arrays("scores").items():
        actual = np.stack([getattr(row, field.replace("sigma", "sigma_posterior")) for row in rows])
        np.testing.assert_array_equal(actual, values, field, strict=True)


@pytest.mark.parametrize("name", ["surrogate", "separate_surrogate"])
def test_surrogate_has_same_metadata_and_log_likelihoods(name, jets):
    pair = load_surrogate(DATA_DIRECTORY / f"{name}.pt", HARDWARE)
    metadata = {"grid": asdict(pair.grid), "settings": asdict(pair.settings)}
    assert metadata["settings"].pop("model") == "tokenised"  # Version 1 has no other.
    assert_same_metadata(metadata | {"provenance": pair.provenance}, METADATA[name])
    actual = [pair.compute_log_likelihood(jets, label, [1, 5]) for label in (0, 1)]
    np.testing.assert_allclose(actual, read_expected_arrays(name)["log_likelihood"], rtol=2e-6)


def test_likelihoods_have_same_values_and_header(hdf5_directory):
    likelihoods = Likelihoods.read(hdf5_directory / "likelihoods.h5")
    assert_same_metadata(likelihoods.header, METADATA["likelihoods"])
    for field, values in read_expected_arrays("likelihoods").items():
        np.testing.assert_array_equal(getattr(likelihoods, field), values, field, strict=True)
