"""Test input files in the supported formats, built from known values, and helpers to run them."""

import gzip
import lzma
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
import yaml

from jetgauge.cli import main
from jetgauge.jets.container import JET_FIELDS, PARTICLE_FIELDS

REPOSITORY = Path(__file__).parents[1]
DATA = REPOSITORY / "tests" / "data"
MASS = {22: 0.0, 11: 0.000511, 13: 0.10566, 211: 0.13957, 130: 0.49761, 2212: 0.93827}
JETCLASS_TYPES = {
    211: "ChargedHadron",
    130: "NeutralHadron",
    22: "Photon",
    11: "Electron",
    13: "Muon",
}


def require_shared_file(path):
    shared_path = REPOSITORY.parent / "shared" / path
    if not shared_path.exists():
        pytest.skip(f"needs {path}, which is not part of the project")
    return shared_path


def read_text(path):
    opener = {".xz": lzma.open, ".gz": gzip.open}.get(path.suffix, open)
    with opener(path, "rt") as file:
        return file.read()


def compute_momentum(pt, rapidity, phi, mass=0.0):
    """Return px, py, pz and E along the last axis."""
    transverse_mass = np.hypot(pt, mass)
    longitudinal = transverse_mass * np.sinh(rapidity), transverse_mass * np.cosh(rapidity)
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), *longitudinal], axis=-1)


def create_padded_jets(jet_count=40, width=12, seed=0):
    """Return random jets as (J, width, 4) pT, rapidity, phi and id, as four-vectors, and labels."""
    rng = np.random.default_rng(seed)
    shape = (jet_count, width)
    pdg_id = rng.choice([22, 11, -11, 13, -13, 211, -211, 130], shape)
    polar = [1 + rng.exponential(40, shape), rng.normal(0.5, 0.2, shape), rng.normal(3, 0.2, shape)]
    particle_mask = (np.arange(width) < rng.integers(1, width + 1, (jet_count, 1)))[..., None]
    vectors = compute_momentum(*polar, np.vectorize(MASS.get)(np.abs(pdg_id)))
    return (
        np.dstack([*polar, pdg_id]) * particle_mask,
        vectors * particle_mask,
        np.arange(jet_count) % 2,
    )


def write_top_tagging(path, vectors, label, layout="table", **further_columns):
    order = {"E": 3, "PX": 0, "PY": 1, "PZ": 2}
    columns = {
        f"{name}_{slot}": vectors[:, slot, index].astype(np.float32)
        for slot in range(vectors.shape[1])
        for name, index in order.items()
    }
    columns |= {f"truth{name}": np.ones(len(label), np.float32) for name in order}
    frame = pd.DataFrame(columns | {"ttv": 1 - label, "is_signal_new": label} | further_columns)
    frame.to_hdf(path, key="table", format=layout, complib="blosc", complevel=5)
    return path


def write_jetclass(path, polar, vectors, classes, **further_branches):
    """`classes` names each jet's class, such as Tbqq or QCD."""
    particle_mask = polar[..., 0] > 0
    pdg_id = polar[..., 3][particle_mask]
    columns = dict(
        zip(("px", "py", "pz", "energy"), vectors[particle_mask].T.astype(np.float32), strict=True)
    )
    columns |= {
        f"is{name}": (abs(pdg_id) == key).astype(np.int32) for key, name in JETCLASS_TYPES.items()
    }
    sign = np.select([abs(pdg_id) == 211, np.isin(abs(pdg_id), (11, 13))], [1, -1])
    columns["charge"] = (sign * np.sign(pdg_id)).astype(np.float32)
    branches = {
        f"part_{name}": ak.unflatten(np.array(values), particle_mask.sum(1))
        for name, values in columns.items()
    }
    for name, dtype in {"QCD": np.float32, "Hbb": bool, "Tbqq": np.int32, "Tbl": np.int32}.items():
        branches[f"label_{name}"] = (np.asarray(classes) == name).astype(dtype)
    with uproot.recreate(path) as file:
        file.mktree("tree", branches | further_branches)
    return path


def format_hepmc3(events, unit="GEV", names=None, weights=None):
    """Format events, which are lists of (px, py, pz, E, id) or (px, py, pz, E, id, status)."""
    scale = {"GEV": 1, "MEV": 1000}[unit]
    lines = ["HepMC::Version 3.02.05", "HepMC::Asciiv3-START_EVENT_LISTING"]
    lines += ["W " + "\\|".join(names)] if names else []
    for number, particles in enumerate(events):
        lines += [f"E {number} 1 {len(particles) + 1}", f"U {unit} MM"]
        lines += ["W " + " ".join(map(str, weights[number]))] if weights else []
        lines += [f"P 1 0 2212 0 0 {7000 * scale} {7000 * scale} 0 4"]
        for index, particle in enumerate(particles):
            vector = " ".join(f"{value * scale:.17e}" for value in particle[:4])
            pdg_id, status = (*particle[4:], 1)[:2]
            lines.append(f"P {index + 2} 1 {pdg_id} {vector} 0 {status}")
    return "\n".join([*lines, "HepMC::Asciiv3-END_EVENT_LISTING", ""])


def assert_same_jets(actual, expected, tolerance=1e-9, ignore=("id",)):
    np.testing.assert_array_equal(actual.offsets, expected.offsets)
    for name in {*PARTICLE_FIELDS, *JET_FIELDS} - set(ignore):
        values = getattr(actual, name), getattr(expected, name)
        np.testing.assert_allclose(*values, rtol=tolerance, atol=tolerance, err_msg=name)


def get_convert_error(capfd, path, *options):
    """Assert that `jetgauge convert` fails with one line and no output file. Return that line."""
    output_directory = Path(path).parent / "out"
    assert (
        main(["convert", str(path), *map(str, options), "-o", str(output_directory / "jets.h5")])
        == 1
    )
    lines = capfd.readouterr().err.splitlines()
    assert len(lines) == 1 and str(path) in lines[0], lines
    assert not list(output_directory.iterdir())
    return lines[0]


def run_workflow(directory, config, *arguments, succeeds=True):
    """Run Snakemake in `directory` and return its output. `config` is a dict or a path."""
    if isinstance(config, dict):
        (directory / "config.yaml").write_text(yaml.safe_dump({"name": "test"} | config))
        config = "config.yaml"
    command = [sys.executable, "-m", "snakemake", "--snakefile", REPOSITORY / "Snakefile"]
    command += ["--configfile", config, "--cores", "1", *arguments]
    process = subprocess.run(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert (process.returncode == 0) == succeeds, process.stdout
    return process.stdout
