"""Files in each published layout are recognised from their columns, and give the known jets."""

import re

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
from raw_inputs import assert_same_jets, get_convert_error, require_shared_file
from test_column_mapping import (
    COUNTS,
    EXPECTED,
    IS_REAL,
    JETS_PER_EVENT,
    LABEL,
    PADDED,
    POLAR,
    VECTORS,
    create_event_columns,
    get_ragged,
    write_parquet,
)

import jetgauge
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.inputs import Input

WITHOUT_IDS = jetgauge.from_padded(POLAR[..., :3], LABEL)
JET_ETA, JET_PT = np.linspace(0.3, 0.7, len(LABEL)), np.linspace(200, 300, len(LABEL))


def write_datasets(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def test_weaver_parquet_gives_the_jets(tmp_path):
    columns = {
        f"part_{name[2:]}": x for name, x in get_ragged(("px", "py", "pz", "energy")).items()
    }
    write_parquet(tmp_path / "a", columns | {"part_pid": get_ragged()["c_pdg_id"], "label": LABEL})
    assert_same_jets(jetgauge.read_jets(tmp_path / "a"), EXPECTED)
    write_parquet(tmp_path / "b", columns | {"jet_label": LABEL})
    with pytest.raises(JetgaugeError, match="jet_label has the classes"):
        jetgauge.read_jets(tmp_path / "b")


def test_atlas_file_gives_the_jets_in_gev(tmp_path):
    columns = {"pt": 1e3 * PADDED["pt"], "E": 1e3 * PADDED["energy"]}
    columns |= {key: PADDED[key] for key in ("eta", "phi")}
    path = write_datasets(
        tmp_path / "a.h5",
        **{f"fjet_clus_{name}": values for name, values in columns.items()},
        labels=LABEL,
        training_weights=JET_ETA,
        EventInfo_mcEventWeights=np.ones((len(LABEL), 27)),
        EventInfo_mcEventNumber=np.arange(len(LABEL)) // 2,
        fjet_m=1e3 * JET_PT,
        fjet_Tau3_wta=JET_ETA,
    )
    jets = jetgauge.read_jets(Input(path, jet_columns=("Tau3_wta",)))
    assert_same_jets(jets, WITHOUT_IDS.scale_weights(JET_ETA))
    np.testing.assert_allclose(
        [jets.jet_columns[x] for x in ("mass", "Tau3_wta")], [JET_PT, JET_ETA]
    )
    assert len(set(jets.split_id)) == len(LABEL) // 2


def test_aspen_file_gives_unlabelled_puppi_jets(tmp_path):
    pdg_id = np.where(PADDED["pdg_id"] == 22, 2, PADDED["pdg_id"])
    candidates = np.dstack([2 * VECTORS, *[PADDED["d0"]] * 5, pdg_id, 0.5 * IS_REAL])
    event_info = np.column_stack([LABEL, LABEL, np.arange(len(LABEL))])
    datasets = {"jet_kinematics": np.ones((len(LABEL), 4)), "event_info": event_info}
    jets = jetgauge.read_jets(write_datasets(tmp_path / "a.h5", PFCands=candidates, **datasets))
    assert_same_jets(jets, EXPECTED.relabel(-1))
    np.testing.assert_array_equal(jets.jet_columns["event_number"], np.arange(len(LABEL)))


def test_jetnet_file_gives_absolute_momenta_and_the_class_of_its_name(tmp_path):
    relative = [POLAR[..., 1] - JET_ETA[:, None], POLAR[..., 2], POLAR[..., 0] / JET_PT[:, None]]
    path = write_datasets(
        tmp_path / "t150.hdf5",
        particle_features=np.dstack([*relative, IS_REAL]),
        jet_features=np.column_stack([JET_PT, JET_ETA, JET_PT, COUNTS]),
    )
    source = Input(path, signal_classes=["top"], background_classes=["g", "q"])
    assert_same_jets(jetgauge.read_jets(source), WITHOUT_IDS.relabel(1))


def test_salt_file_gives_tracks_and_named_classes(tmp_path):
    tracks = np.zeros(
        IS_REAL.shape, [(x, float) for x in ("deta", "dphi", "qOverP")] + [("valid", bool)]
    )
    tracks["deta"], tracks["dphi"] = POLAR[..., 1] - JET_ETA[:, None], POLAR[..., 2]
    momentum = np.where(IS_REAL, 1e3 * POLAR[..., 0] * np.cosh(POLAR[..., 1]), np.nan)
    tracks["qOverP"], tracks["valid"] = -1 / momentum, IS_REAL
    jets = np.rec.fromarrays([1e3 * JET_PT, JET_ETA, 1 - LABEL], names="pt,eta,flavour_label")
    path = write_datasets(tmp_path / "a.h5", jets=jets, tracks=tracks)
    with h5py.File(path, "r+") as file:
        file["jets"].attrs["flavour_label"] = ["bjets", "ujets"]
    actual = jetgauge.read_jets(Input(path, signal_classes=["bjets"], background_classes=["ujets"]))
    expected = np.dstack([POLAR[..., :3], -211 * IS_REAL])
    assert_same_jets(actual, jetgauge.from_padded(expected, LABEL))


def test_lhc_olympics_events_give_their_leading_jets(tmp_path):
    events = np.zeros((len(LABEL), 700, 3))
    events[:, 0], events[:, 5:17] = [0.5, 0.5, 0.1], POLAR[..., :3]
    frame = pd.DataFrame(np.column_stack([events.reshape(len(LABEL), -1), LABEL]))
    frame.to_hdf(tmp_path / "a.h5", key="df")
    assert_same_jets(jetgauge.read_jets(tmp_path / "a.h5"), WITHOUT_IDS)


@pytest.mark.parametrize(
    ("candidates", "index_name", "jet_scale"),
    [("PFCands", "pFCandsIdx", 0.5), ("PFCands", "pFCandsIdx", 1), ("PFCand", "pfCandIdx", 1)],
)
def test_cms_candidates_are_weighted_only_in_puppi_jets(
    tmp_path, capfd, candidates, index_name, jet_scale
):
    columns, _, _ = create_event_columns("table")
    branches = {f"{candidates}_{x}": columns[f"c_{x}"] for x in ("pt", "eta", "phi", "mass")}
    branches[f"{candidates}_pdgId"] = columns["c_pdg_id"]
    branches[f"{candidates}_puppiWeight"] = 0 * columns["c_pt"] + 0.5
    jet_pt = ak.unflatten(
        jet_scale * jetgauge.observables(EXPECTED)["pt"].to_numpy(), JETS_PER_EVENT
    )
    for jet in ("Jet", "FatJet"):
        branches |= {f"{jet}_pt": 2 * jet_pt, f"{jet}_rawFactor": 0 * jet_pt + 0.5}
        branches |= {
            f"{jet}{candidates}_jetIdx": columns["j"],
            f"{jet}{candidates}_{index_name}": columns["i"],
        }
    branches["Jet_partonFlavour"] = ak.unflatten(np.where(LABEL, -2, 21), JETS_PER_EVENT)
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("Events", branches)
    assert "collections Jet, FatJet" in get_convert_error(capfd, tmp_path / "a.root")
    sides = {"signal_classes": ["quark"], "background_classes": ["gluon"]}
    jets = jetgauge.read_jets(Input(tmp_path / "a.root", jet_collection="jet", **sides))
    assert_same_jets(jets, jetgauge.from_padded(POLAR * [jet_scale, 1, 1, 1], LABEL))


def test_delphes_references_resolve_across_collections(tmp_path):
    """uproot cannot write a TRefArray, so Parquet stands in for the container."""
    columns, _, _ = create_event_columns("references")
    pdg_id, branches = columns["c_pdg_id"], {"Jet.Constituents": columns["refs"]}
    masks = {"EFlowPhoton": pdg_id == 22, "EFlowNeutralHadron": pdg_id == 130}
    masks["EFlowTrack"] = (pdg_id != 22) & (pdg_id != 130)
    for name, mask in masks.items():
        leaves = {"Eta": "c_eta", "Phi": "c_phi", "fUniqueID": "uid"}
        leaves |= {"PT": "c_pt", "PID": "c_pdg_id"} if name == "EFlowTrack" else {"ET": "c_pt"}
        branches |= {f"{name}.{leaf}": columns[key][mask] for leaf, key in leaves.items()}
    branches["Jet.PT"] = ak.unflatten(JET_PT, JETS_PER_EVENT)
    write_parquet(tmp_path / "a", branches)
    expected = np.dstack([PADDED[key] for key in ("pt", "eta", "phi", "pdg_id")])
    jets = jetgauge.read_jets(Input(tmp_path / "a", label=1))
    assert_same_jets(jets, jetgauge.from_padded(expected, LABEL).relabel(1))
    write_parquet(tmp_path / "a", branches | {"Jet.Constituents": columns["refs"] + 1})
    with pytest.raises(JetgaugeError, match="do not resolve"):
        jetgauge.read_jets(tmp_path / "a")


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": POLAR[IS_REAL], "counts": COUNTS, "y": LABEL},
        {"p4": VECTORS[IS_REAL], "pid": POLAR[IS_REAL, 3], "counts": COUNTS, "y": LABEL},
        {"X": POLAR, "y": np.eye(2)[LABEL]},
        {"X": np.where(IS_REAL[..., None], POLAR, 7), "mask": IS_REAL, "y": LABEL},
        {key: PADDED[key] for key in ("pt", "eta", "phi", "mass", "pdg_id")} | {"y": LABEL},
    ],
    ids=" ".join,
)
def test_plain_arrays_give_the_jets(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    assert_same_jets(jetgauge.read_jets(tmp_path / "a.npz"), EXPECTED)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.dstack([POLAR[..., :3], PADDED["mass"]])}, "fourth column holds masses"),
        ({"X": np.dstack([POLAR[..., :3], POLAR[..., 3] % 3])}, "are type codes"),
        ({"X": np.fromiter(POLAR, object)}, "Pad ragged arrays"),
        ({"X": POLAR, "mask": ~IS_REAL}, "cannot tell what mask marks"),
        ({"X": POLAR, "y": np.full((len(LABEL), 2), 0.5)}, "not one-hot"),
        ({"X": POLAR, "weight": 2.0}, "cannot tell whether 'weight' is the event weight"),
        ({"X": POLAR, "y": 2 * LABEL - 1}, "jet 0 has label -1"),
    ],
    ids=range(7),
)
def test_ambiguous_arrays_are_rejected(tmp_path, capfd, arrays, message):
    np.savez(tmp_path / "a.npz", **{"y": LABEL} | arrays)
    assert message in get_convert_error(capfd, tmp_path / "a.npz")


def test_particle_without_type_flag_counts_as_hadron(tmp_path, caplog):
    columns = {
        f"part_{name[2:]}": x for name, x in get_ragged(("px", "py", "pz", "energy")).items()
    }
    zeros = 0 * columns["part_px"]
    flags = ("Electron", "Muon", "ChargedHadron", "NeutralHadron", "Photon")
    write_parquet(
        tmp_path / "a", columns | {f"part_is{x}": zeros for x in flags} | {"part_charge": zeros}
    )
    assert (jetgauge.read_jets(tmp_path / "a").kind == 3).all() and "no type" in caplog.text


def test_reference_inputs_give_their_independently_computed_values():
    readme = require_shared_file("inputs/README.md")
    pattern = r"^\| `(\S+)` .*\|[^|]*? (\d+) / ([\d.]+) / ([\d.]+) / (\d+)([^|]*)\|$"
    rows = re.findall(pattern, readme.read_text(), re.MULTILINE)
    rows = [row for row in rows if not row[0].startswith(("duplicate", "ids_012"))]
    assert len(rows) > 15
    for name, *expected, _ in rows:
        label = 1 if name.endswith("hepmc") or name == "pfnano.root" else None
        table = jetgauge.observables(jetgauge.read_jets(Input(readme.with_name(name), label)))
        actual = [len(table), table["pt"].mean(), table["n_pf"].mean(), table["label"].sum()]
        np.testing.assert_allclose(actual, np.array(expected, float), atol=1e-3, err_msg=name)
