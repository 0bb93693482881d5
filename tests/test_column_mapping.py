"""Every container and every arrangement of rows gives the same jets through a column mapping."""

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import uproot
import yaml
from raw_inputs import MASS, assert_same_jets, create_padded_jets, get_convert_error

import jetgauge
from jetgauge.cli import main
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.columns import reading
from jetgauge.jets.inputs import Input
from jetgauge.jets.mapping import load_mapping
from jetgauge.jets.momenta import convert_to_polar

POLAR, VECTORS, LABEL = create_padded_jets()
IS_REAL = POLAR[..., 0] > 0
COUNTS = IS_REAL.sum(axis=1)
PT, RAPIDITY, PHI, PDG_ID = np.moveaxis(POLAR, 2, 0)
PADDED = dict(zip(("px", "py", "pz", "energy"), np.moveaxis(VECTORS, 2, 0), strict=True))
PADDED |= {"pt": PT, "rapidity": RAPIDITY, "phi": PHI, "pdg_id": PDG_ID, "d0": PT / 100}
PADDED["eta"] = np.arcsinh(PADDED["pz"] / np.where(IS_REAL, PT, 1))
PADDED["mass"] = np.vectorize(lambda x: MASS.get(abs(x), 0.0))(PDG_ID)
KEYS = ("pt", "eta", "phi", "mass", "pdg_id", "d0")
PARTICLES = {key: f"c_{key}" for key in KEYS}
JETS_PER_EVENT = np.array([3, 0, 1, 2, 4] * 4)
EVENT_NUMBER = np.arange(len(JETS_PER_EVENT)) + 2**40
EXPECTED = jetgauge.from_padded(POLAR, LABEL)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_JETS", 17)
    monkeypatch.setattr(reading, "CHUNK_EVENTS", 7)


def get_ragged(keys=KEYS):
    return {f"c_{key}": ak.unflatten(PADDED[key][IS_REAL], COUNTS) for key in keys}


def get_padded(keys=KEYS, fill=0):
    return {f"c_{key}": np.where(IS_REAL, PADDED[key], fill) for key in keys}


def write_tree(path, columns):
    with uproot.recreate(path) as file:
        file.mktree("dir/jets", columns)


def write_rntuple(path, columns):
    with uproot.recreate(path) as file:
        file.mkrntuple("jets", columns)


def write_parquet(path, columns):
    pq.write_table(ak.to_arrow_table(ak.Array(columns)), path, row_group_size=11)


def write_hdf5(path, columns):
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            if isinstance(values, ak.Array):
                rows = np.fromiter(map(np.asarray, values), object)
                file.create_dataset(f"a/b/{name}", data=rows, dtype=h5py.vlen_dtype(float))
            else:
                file[f"a/b/{name}"] = values


def write_npz(path, columns):
    with path.open("wb") as file:
        np.savez_compressed(file, **columns)


def read_mapped(path, particles=PARTICLES, jets=None, **options):
    mapping = {"particles": particles, "jets": {"label": "truth"} | (jets or {})} | options
    return jetgauge.read_jets(Input(path, column_mapping=mapping))


def assert_expected_jets(jets):
    assert_same_jets(jets, EXPECTED)
    np.testing.assert_allclose(jets.particle_columns["d0"], jets.pt / 100, rtol=1e-6)


@pytest.mark.parametrize(
    ("write", "form"),
    [
        *((x, "ragged") for x in (write_tree, write_rntuple, write_parquet, write_hdf5)),
        *((x, "padded") for x in (write_tree, write_parquet, write_hdf5, write_npz)),
        *((x, form) for x in (write_parquet, write_npz) for form in ("masked", "counted")),
        *((x, "flat") for x in (write_hdf5, write_npz)),
    ],
)
def test_containers_and_particle_forms_give_same_jets(tmp_path, write, form):
    columns = {
        "ragged": get_ragged(),
        "padded": get_padded(),
        "masked": get_padded(fill=np.nan) | {"valid": IS_REAL},
        "counted": get_padded(fill=-999),
        "flat": {f"c_{key}": PADDED[key][IS_REAL] for key in KEYS},
    }[form]
    write(tmp_path / "file", columns | {"truth": LABEL, "n": COUNTS, "m": 1.0 * COUNTS})
    particles = PARTICLES | ({"mask": "valid"} if form == "masked" else {})
    counts = {"particle_count": "n"} if form in ("counted", "flat") else {}
    jets = read_mapped(tmp_path / "file", particles, {"mass": "m"} | counts)
    assert_expected_jets(jets)
    np.testing.assert_array_equal(jets.jet_columns["mass"], COUNTS)


@pytest.mark.parametrize("write", [write_parquet, write_rntuple])
def test_lists_of_records_are_read_by_field(tmp_path, write):
    records = ak.zip({name[2:]: values for name, values in get_ragged().items()})
    write(tmp_path / "file", {"c": records, "truth": LABEL})
    assert_expected_jets(read_mapped(tmp_path / "file", {key: f"c.{key}" for key in KEYS}))


@pytest.mark.parametrize("layout", ["table", "fixed"])
def test_frames_with_numbered_columns_are_read_at_any_key(tmp_path, layout):
    columns = {f"{name}{i + 1}": x[:, i] for name, x in get_padded().items() for i in range(12)}
    frame = pd.DataFrame(columns | {"truth": LABEL})
    for key, rows in {"sets/train": frame, "sets/test": frame[:4]}.items():
        rows.to_hdf(tmp_path / "a.h5", key=key, format=layout)
    particles = {key: f"c_{key}{{}}" for key in KEYS}
    assert_expected_jets(read_mapped(tmp_path / "a.h5", particles, object_path="/sets/train"))
    with pytest.raises(JetgaugeError, match="holds jets under sets/test, sets/train"):
        read_mapped(tmp_path / "a.h5", particles)


@pytest.mark.parametrize(
    "keys",
    [
        ("px", "py", "pz", "energy"),
        *(("pt", angle, "phi", x) for angle in ("eta", "rapidity") for x in ("mass", "energy")),
    ],
    ids=" ".join,
)
@pytest.mark.parametrize(("unit", "scale"), [("GeV", 1), ("mev", 1000)])
def test_coordinates_and_units_give_same_momenta(tmp_path, keys, unit, scale):
    is_angle = {key: key in ("eta", "rapidity", "phi") for key in keys}
    columns = {key: PADDED[key] * (1 if is_angle[key] else scale) for key in keys}
    write_npz(tmp_path / "file", columns | {"id": PDG_ID, "truth": LABEL, "m": scale * COUNTS})
    particles = {key: key for key in keys} | {"pdg_id": "id"}
    jets = read_mapped(tmp_path / "file", particles, {"mass": "m"}, momentum_unit=unit)
    assert_same_jets(jets, EXPECTED)
    masses = np.array([MASS[x] for x in (11, 13, 211, 130, 22)])[jets.kind]
    np.testing.assert_allclose(jets.particle_columns["mass"], masses, atol=1e-5)
    np.testing.assert_allclose(jets.jet_columns["mass"], COUNTS)


def test_polar_coordinates_match_the_c_library():
    rng = np.random.default_rng(0)
    px, py, pz = rng.normal(size=(3, 100_000)) * 10 ** rng.uniform(-3, 3, (3, 100_000))
    px[:10], py[10:20], py[20:30], pz[30:40] = 0, 0, -px[20:30], 0
    pt = np.hypot(px, py)
    actual = convert_to_polar(np.column_stack([px, py, pz, 0.999 * np.hypot(pt, pz)]))
    expected = [pt, np.arcsinh(pz / pt), np.arctan2(py, px) % (2 * np.pi)]
    np.testing.assert_allclose(actual, expected, rtol=1e-15, atol=1e-15)


def test_missing_values_are_padding_or_errors(tmp_path):
    columns = {name: ak.pad_none(values, 12) for name, values in get_ragged().items()}
    write_parquet(tmp_path / "file", columns | {"truth": LABEL})
    assert_expected_jets(read_mapped(tmp_path / "file"))
    write_parquet(tmp_path / "file", columns | {"truth": ak.mask(LABEL, np.arange(40) != 20)})
    with pytest.raises(JetgaugeError, match="jet 20 has label nan"):
        read_mapped(tmp_path / "file")


def create_event_columns(form):
    """Return the columns of events, and the mapping's further particle keys and jet keys."""
    nested = {name: ak.unflatten(x, JETS_PER_EVENT) for name, x in get_ragged().items()}
    columns = {name: ak.flatten(x, axis=2) for name, x in nested.items()}
    jet_index = ak.broadcast_arrays(ak.local_index(nested["c_pt"], axis=1), nested["c_pt"])[0]
    jet_index, index = ak.flatten(jet_index, axis=2), ak.local_index(columns["c_pt"])
    reversed_columns = {name: x[:, ::-1] for name, x in columns.items()}
    if form == "nested":
        return nested, {}, {}
    if form == "counts":
        return columns | {"n": ak.num(nested["c_pt"], axis=2)}, {}, {"particle_count": "n"}
    if form == "jet_index":
        return reversed_columns | {"j": jet_index[:, ::-1]}, {"jet_index": "j"}, {}
    if form == "table":
        table = {"j": jet_index, "i": index[:, ::-1]}
        return reversed_columns | table, {"jet_index": "j", "index": "i"}, {}
    references = ak.unflatten(ak.flatten(7 * index + 3), COUNTS)
    ids = {"uid": 7 * index[:, ::-1] + 3, "refs": ak.unflatten(references, JETS_PER_EVENT)}
    return reversed_columns | ids, {"unique_id": "uid"}, {"constituents": "refs"}


@pytest.mark.parametrize("form", ["nested", "counts", "jet_index", "table", "references"])
@pytest.mark.parametrize("is_numbered", [True, False])
def test_event_rows_give_same_jets_with_one_split_id_each(tmp_path, form, is_numbered):
    columns, particles, jet_keys = create_event_columns(form)
    columns |= {"truth": ak.unflatten(LABEL, JETS_PER_EVENT), "genWeight": 1.0 + np.arange(20)}
    write_parquet(tmp_path / "file", columns | ({"evt": EVENT_NUMBER} if is_numbered else {}))
    jets = read_mapped(tmp_path / "file", PARTICLES | particles, jet_keys)
    event_index = np.repeat(np.arange(20), JETS_PER_EVENT)
    assert_same_jets(jets, EXPECTED.scale_weights(1 + event_index))
    np.testing.assert_array_equal(pd.factorize(jets.split_id)[0], pd.factorize(event_index)[0])
    if is_numbered:
        np.testing.assert_array_equal(jets.jet_columns["event_number"], EVENT_NUMBER[event_index])


@pytest.mark.parametrize(
    ("form", "column"), [("table", "i"), ("table", "j"), ("references", "refs"), ("counts", "n")]
)
def test_unresolved_references_are_rejected(tmp_path, form, column):
    columns, particles, jet_keys = create_event_columns(form)
    columns |= {column: columns[column] + 1, "truth": ak.unflatten(LABEL, JETS_PER_EVENT)}
    write_parquet(tmp_path / "file", columns)
    with pytest.raises(JetgaugeError, match=r"does not resolve|at most the stored particles"):
        read_mapped(tmp_path / "file", PARTICLES | particles, jet_keys)


def test_classes_are_selected_by_name_or_number_and_survive_a_store(tmp_path):
    truth = np.resize([6, 24, 1, 21, 5], len(LABEL))
    write_npz(tmp_path / "file", get_padded() | {"truth": truth})
    mapping = {"particles": PARTICLES, "jets": {"label": "truth"}}
    mapping["label_values"] = {"top": [6], "w": [24], "qcd": [1, 21]}

    def create_input(signal=(), background=(), **options):
        sides = {"signal_classes": signal, "background_classes": background}
        return Input(tmp_path / "file", column_mapping=mapping, **sides, **options)

    jetgauge.convert([create_input(["Top"], ["qcd", 24])], tmp_path / "a.h5")
    jets = jetgauge.read_jets(tmp_path / "a.h5")
    assert_same_jets(jets, EXPECTED.relabel(truth == 6)[truth != 5])
    names = np.array(list(jets.classes))[jets.class_index]
    assert names[:4].tolist() == ["Top", "24", "qcd", "qcd"]
    subset = Input(tmp_path / "a.h5", signal_classes=["qcd"], background_classes=["top"])
    assert jetgauge.read_jets(subset).label[:3].tolist() == [0, 1, 1]
    for source, message in (
        (create_input(), "has the classes top, w, qcd; select them"),
        (create_input(["z"], ["qcd"]), "has no class 'z'"),
        (create_input(["z"], ["qcd"], allows_titles=True), "has no class 'z'"),
        (create_input(["21"], ["qcd"]), "share truth = 21"),
        (create_input(label=1), "several classes"),
    ):
        with pytest.raises(JetgaugeError, match=message):
            jetgauge.read_jets(source)


@pytest.mark.parametrize("write", [write_npz, write_parquet, write_hdf5])
def test_labels_may_be_strings(tmp_path, write):
    truth = np.where(LABEL, "q", "gluon").astype("S" if write is write_hdf5 else "U")
    write(tmp_path / "file", get_padded() | {"truth": truth})
    mapping = {"particles": PARTICLES, "jets": {"label": "truth"}}
    mapping["label_values"] = {"quark": "q", "gluon": "gluon"}
    sides = {"signal_classes": ["quark"], "background_classes": ["gluon"]}
    assert_expected_jets(
        jetgauge.read_jets(Input(tmp_path / "file", column_mapping=mapping, **sides))
    )


def test_sample_may_lack_labels_or_particles(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    score = np.linspace(0, 1, len(LABEL))
    write_parquet("a", get_ragged() | {"truth": LABEL, "jpt": 1e3 * COUNTS, "gn2": score})
    mappings = {
        "data": {"particles": PARTICLES},
        "scores": {"momentum_unit": "MeV", "jets": {"pt": "jpt", "label": "truth", "gn2": "gn2"}},
    }
    for name, mapping in mappings.items():
        (tmp_path / "m.yaml").write_text(yaml.safe_dump(mapping))
        assert main(["convert", "a", "--column-mapping", "m.yaml", "-o", f"{name}.h5"]) == 0
        for _ in range(2):
            assert main(["observables", f"{name}.h5", "-o", f"{name}.csv"]) == 0
        assert main(["train", f"{name}.h5", "-o", "model.pt"]) == 1
    assert pd.read_csv("data.csv").columns[0] == "pt"
    expected = pd.DataFrame({"label": LABEL, "pt": 1.0 * COUNTS, "gn2": score})
    actual = pd.read_csv("scores.csv").dropna(axis=1)
    assert actual.pop("id").is_unique
    pd.testing.assert_frame_equal(actual, expected)


def test_soft_jets_in_mev_need_a_unit(tmp_path, capfd):
    columns = get_padded()
    write_npz(tmp_path / "file", columns | {"c_pt": 100 * columns["c_pt"], "truth": LABEL})
    with pytest.raises(JetgaugeError, match="cannot tell the unit"):
        read_mapped(tmp_path / "file")
    assert main(["inspect", str(tmp_path / "file")]) == 0
    assert "momentum_unit: MeV" in capfd.readouterr().out


def test_constant_event_number_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_JETS", 100)
    write_npz(tmp_path / "file", get_padded() | {"truth": LABEL, "event": 0 * LABEL})
    jets = read_mapped(tmp_path / "file")
    np.testing.assert_array_equal(jets.split_id, jets.id)


def test_unmapped_weights_are_used_or_asked_about(tmp_path):
    weights = np.arange(3.0 * len(LABEL)).reshape(-1, 3)
    write_parquet(tmp_path / "file", get_ragged() | {"truth": LABEL, "mcEventWeights": weights})
    with pytest.raises(JetgaugeError, match="whether 'mcEventWeights' is the event weight"):
        read_mapped(tmp_path / "file")
    jets = read_mapped(tmp_path / "file", jets={"weight": "mcEventWeights[1]"})
    np.testing.assert_array_equal(jets.weight, weights[:, 1])
    assert (read_mapped(tmp_path / "file", jets={"weight": 1}).weight == 1).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("particles: {pt: a, eta: b}", "particles must have either"),
        (
            "particles: {pt: c_pt, eta: c_eta, phi: c_phii}",
            "no column c_phii; a similar one is c_phi",
        ),
        ("particles: {pt: c_pt, eta: c_eta, phi: truth}", "a row of truth has the shape ()"),
        ("jets: {pt: truth}\njets: {pt: truth}", "line 2 repeats the key jets"),
        ("jets: {pt: truth}\nmomentum_unit: TeV", "must be GeV or MeV"),
        ("jets: {pt: truth}\nunits: MeV", "unknown key 'units'"),
        ("jets: {pt: truth, '=A1': truth}", "only letters"),
        ("jets: {pt: truth, label: }", "jets.label must be a column or a number, not empty"),
        ("jets: {pt: \"__import__('os').getpid()\"}", "has no column"),
        ("jets: &a {pt: *a}", "an alias of itself"),
        ("jets: {pt: 5}", "must name columns"),
        ("particles: {pt: c_pt, eta: c_eta, phi: c_phi}\njets: {label: c_pt}", "same number of"),
        ("- pt", "must have keys and values"),
    ],
)
def test_invalid_mappings_are_rejected(tmp_path, text, message):
    write_tree(tmp_path / "file", get_ragged() | {"truth": LABEL})
    (tmp_path / "m.yaml").write_text(text)
    with pytest.raises(JetgaugeError) as error:
        jetgauge.read_jets(Input(tmp_path / "file", column_mapping=tmp_path / "m.yaml"))
    assert message in str(error.value) and str(tmp_path) in str(error.value)


def test_mapping_keys_ignore_case_and_separators():
    typed = {"Particles": {"pT": "a", "Eta": "b", "PHI": "c", "E": "d", "pdgId": "e"}}
    assert list(load_mapping(typed).particles) == ["pt", "eta", "phi", "energy", "pdg_id"]


@pytest.mark.parametrize("write", [write_tree, write_rntuple, write_parquet, write_hdf5])
def test_inspect_prints_a_mapping_that_reads_an_unknown_file(tmp_path, capfd, write):
    write(tmp_path / "file", get_ragged() | {"truth": LABEL})
    assert "jetgauge inspect" in get_convert_error(capfd, tmp_path / "file")
    for _ in range(2):
        options = ["--column-mapping", str(tmp_path / "m.yaml")] * (tmp_path / "m.yaml").exists()
        assert main(["inspect", str(tmp_path / "file"), *options]) == 0
        (tmp_path / "m.yaml").write_text(output := capfd.readouterr().out)
        jets = jetgauge.read_jets(Input(tmp_path / "file", column_mapping=tmp_path / "m.yaml"))
        assert_same_jets(jets, EXPECTED)
    assert "c_d0" in output and "9 background (label 0), 8 signal (label 1)" in output


@pytest.mark.parametrize("write", [write_rntuple, write_parquet])
def test_truncated_containers_are_rejected(tmp_path, capfd, write):
    write(path := tmp_path / "file", get_ragged() | {"truth": LABEL})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "not a complete" in get_convert_error(capfd, path)


@pytest.mark.parametrize("key", ["mass", "energy"])
def test_clustering_converts_jet_columns_from_mev(tmp_path, key):
    """The proton has eta = 1, but its rapidity of 0.12 puts it inside the photon's jet."""
    pt, eta, mass = np.array([[100, 0.1]]), np.array([[0.0, 1.0]]), np.array([[0, 0.938]])
    values = {"mass": mass, "energy": np.hypot(pt * np.cosh(eta), mass)}[key]
    columns = {"z": pt / 200, "eta": eta, "phi": 0 * eta, "x": 1000 * values, "ht": [200_000.0]}
    np.savez(tmp_path / "events.npz", **columns)
    mapping = {
        "particles": {"pt_fraction": "z", "eta": "eta", "phi": "phi", key: "x"},
        "jets": {"pt": "ht"},
        "momentum_unit": "MeV",
        "cluster_radius": 0.4,
    }
    jets = jetgauge.read_jets(Input(tmp_path / "events.npz", label=1, column_mapping=mapping))
    np.testing.assert_allclose(jets.pt, pt[0])
