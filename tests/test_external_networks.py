"""weaver's variables, ONNX networks and state dicts, against weaver and closed forms."""

import json
import pickle
import zipfile
from dataclasses import replace

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from onnx_networks import compute_expected_mu, write_network

import jetgauge
from jetgauge.cli import main
from jetgauge.config.taggers import resolve_single_tagger
from jetgauge.taggers import build_tagger, resolve_architecture
from jetgauge.taggers.base import Inputs
from jetgauge.taggers.external.onnx_tagger import OnnxTagger
from jetgauge.taggers.external.outputs import OutputSelection
from jetgauge.taggers.external.preprocessing import Preprocessing
from jetgauge.taggers.external.published import identify_state_dict
from jetgauge.training.loop import use_batch_statistics
from jetgauge.training.published import PublishedTagger
from jetgauge.training.transfer import transfer_network

QUARK_OUTPUTS = OutputSelection(["q"], ["g"])
FEATURES = [["part_pt_log", 1.7, 0.7], ["part_e_log", 2.0, 0.7], ["part_logptrel", -4.7, 0.7]]
FEATURES += [["part_logerel", -4.7, 0.7], ["part_deltaR", 0.2, 4.0], ["part_charge"]]
FEATURES += [
    [f"part_is{x}"] for x in ("ChargedHadron", "NeutralHadron", "Photon", "Electron", "Muon")
]
FEATURES += [["part_deta"], ["part_dphi"]]
FORMULAS = {
    "part_mask": "ak.ones_like(part_px)",
    "part_pt_log": "np.log(np.hypot(part_px, part_py))",
    "part_e_log": "np.log(part_energy)",
    "part_logptrel": "part_pt_log - np.log(jet_pt)",
    "part_logerel": "np.log(part_energy / jet_energy)",
    "part_deltaR": "np.hypot(part_deta, part_dphi)",
}


@pytest.fixture(scope="module")
def weaver_run(real_jets, tmp_path_factory):
    """A Parquet file with massive particles, weaver's preprocess.json, and weaver's inputs."""
    dataset = pytest.importorskip("weaver.utils.dataset")
    import vector

    directory = tmp_path_factory.mktemp("weaver")
    order = np.argsort(real_jets.counts)
    jets = real_jets[order[np.r_[0:4, 100:600:100, -1]]]
    assert jets.counts.min() < 16
    columns = {"pt": jets.pt, "eta": jets.rapidity, "phi": jets.phi, "mass": 0.5 + 0 * jets.pt}
    p4 = vector.zip({name: ak.unflatten(x, jets.counts) for name, x in columns.items()})
    axis = vector.zip({x: ak.sum(getattr(p4, x), axis=1) for x in ("px", "py", "pz", "energy")})
    table = {f"part_{name}": getattr(p4, name) for name in ("px", "py", "pz", "energy")}
    table |= {"part_deta": (p4.eta - axis.eta) * np.sign(axis.eta), "part_dphi": p4.deltaphi(axis)}
    table |= {"jet_pt": axis.pt, "jet_energy": axis.energy, "label": jets.label}
    types = ("Electron", "Muon", "ChargedHadron", "NeutralHadron", "Photon")
    flags = {f"part_is{name}": jets.kind == index for index, name in enumerate(types)}
    for name, values in (flags | {"part_charge": jets.charge}).items():
        table[name] = ak.unflatten(values.astype(np.float32), jets.counts)
    ak.to_parquet(ak.Array(table), directory / "jets.parquet")
    groups = {"pf_points": FEATURES[-2:], "pf_features": FEATURES, "pf_mask": [["part_mask"]]}
    groups["pf_vectors"] = [[f"part_{name}"] for name in ("px", "py", "pz", "energy")]
    config = {
        "new_variables": FORMULAS | {"is_q": "label", "is_g": "1 - label"},
        "preprocess": {"method": "manual"},
        "inputs": {
            name: {"length": 128, "pad_mode": "constant" if "mask" in name else "wrap", "vars": x}
            for name, x in groups.items()
        },
        "labels": {"type": "simple", "value": ["is_q", "is_g"]},
    }
    (directory / "data.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    options = {"fetch_by_files": True, "fetch_step": 1, "async_load": False, "for_training": False}
    files = {"_": [str(directory / "jets.parquet")]}
    data = dataset.SimpleIterDataset(files, str(directory / "data.yaml"), **options)
    data.config.export_json(directory / "preprocess.json")
    return directory, next(iter(torch.utils.data.DataLoader(data, batch_size=100)))[0]


def test_inputs_equal_those_of_weaver(weaver_run):
    directory, expected = weaver_run
    jets = jetgauge.read_jets(directory / "jets.parquet")
    actual = Preprocessing.read(directory / "preprocess.json").build_inputs(jets)
    assert set(actual) == set(expected)
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-6, atol=2e-6, err_msg=name)


def build_weaver_network(name, class_count=10):
    """With the published sizes, and statistics and weights that differ from their initial ones."""
    from weaver.nn.model.ParticleNet import ParticleNet
    from weaver.nn.model.ParticleTransformer import ParticleTransformer

    torch.manual_seed(0)
    if name == "particlenet":
        blocks = [(16, (width,) * 3) for width in (64, 128, 256)]
        network = ParticleNet(13, class_count, blocks, [(256, 0.1)], use_fusion=False)
    else:
        network = ParticleTransformer(13, class_count, use_pre_activation_pair=False)
    for values in network.state_dict().values():
        if values.ndim == 1:
            values += 0.3 * torch.rand_like(values)
        elif values.ndim > 1:
            values *= 1.5
    return network.eval()


def save_state_dict(network, path):
    torch.save({f"mod.{key}": x for key, x in network.state_dict().items()}, path)
    return path


@pytest.mark.parametrize("name", ["particlenet", pytest.param("part", marks=pytest.mark.slow)])
def test_state_dict_scores_as_in_weaver(name, weaver_run, tmp_path):
    (directory, inputs), network = weaver_run, build_weaver_network(name)
    path = save_state_dict(network, tmp_path / "weights.pt")
    names = ["pf_points", "pf_features"] if name == "particlenet" else ["pf_features", "pf_vectors"]
    with torch.no_grad():
        logits = network.double()(*(inputs[x].double() for x in names), mask=inputs["pf_mask"])
    expected = (logits[:, [6, 7]].logsumexp(dim=1) - logits[:, 0]).sigmoid()
    arguments = [str(path), str(directory / "jets.parquet"), "-o", str(tmp_path / "out.csv")]
    outputs = ["--signal-outputs", "Wqq", "label_Zqq", "--background-outputs", "QCD"]
    assert main(["predict", *arguments, *outputs, "--threads=1"]) == 0
    assert expected.std() > 1e-3
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").mu, expected, atol=2e-5)


@pytest.mark.parametrize("name", ["particlenet_jetclass", "part_jetclass"])
def test_transfer_keeps_the_function_under_the_statistics_of_new_jets(name, real_jets):
    pytest.importorskip("weaver")
    jets = real_jets[:48]
    torch.manual_seed(0)
    network = build_tagger(name, Inputs(30, True), resolve_architecture(name, "small"))
    batch = network.eval().prepare(jets)
    expected = network(batch)
    transfer_network(network, jets, None)
    torch.testing.assert_close(network(batch), expected, atol=1e-4, rtol=0)
    use_batch_statistics(network)
    torch.testing.assert_close(network(batch), expected, atol=1e-4, rtol=0)
    transfer_network(network.eval(), jets, "net.fc.0" if name == "part_jetclass" else "head.3")
    assert jetgauge.evaluate(jets.label, network(batch).sigmoid().detach())["auc"] > 0.7


@pytest.mark.slow
def test_fine_tuning_starts_from_all_layers_but_the_last(real_jets, tmp_path):
    pytest.importorskip("weaver")
    network = build_weaver_network("particlenet")
    path = save_state_dict(network, tmp_path / "weights.pt")
    tagger = resolve_single_tagger("particlenet", preset="small", fine_tune={"file": str(path)})
    assert (tagger.network, tagger.architecture["variables"]) == ("particlenet_jetclass", "kinpid")
    training = replace(tagger.training, epochs=1, learning_rate=1e-12, ensemble_size=1)
    options = {"training": training, "fine_tune": path}
    model = jetgauge.train(real_jets[:16], tagger=tagger.network, **options)
    assert model.provenance["fine_tuned_from"]["fresh"] == ["head.3.weight", "head.3.bias"]
    torch.testing.assert_close(model.network.head[0].weight, network.fc[0][0].weight)
    with pytest.raises(jetgauge.JetgaugeError, match="fine-tune the tagger particlenet_jetclass"):
        jetgauge.train(real_jets[:16], tagger="bpn_lite", **options)
    save_state_dict(build_weaver_network("particlenet", class_count=2), path)
    with pytest.raises(jetgauge.JetgaugeError, match="does not have JetClass's 10 outputs"):
        PublishedTagger(path, OutputSelection(["Tbqq"]), jetgauge.Hardware("cpu", threads=1))


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_state_dict_with_code_is_rejected_without_running_it(tmp_path):
    content = {"mod.bn_fts.weight": torch.ones(7), "mod.hook": CreatesFile(tmp_path / "marker")}
    torch.save(content, path := tmp_path / "weights.pt")
    assert identify_state_dict(path).variables == "kin"
    with pytest.raises(jetgauge.JetgaugeError, match="not a whole"):
        PublishedTagger(path, OutputSelection(["Tbqq"]), jetgauge.Hardware("cpu", threads=1))
    assert not (tmp_path / "marker").exists()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps({"mod.bn_fts.weight": 7}))
    assert identify_state_dict(path) is None


def score_jets(jets, directory, outputs=QUARK_OUTPUTS, **options):
    return OnnxTagger(*write_network(directory, **options), outputs, 1).compute_scores(jets)["mu"]


@pytest.mark.parametrize("batch", ["N", 1, 7])
def test_network_with_any_batch_axis_gives_the_closed_form(batch, real_jets, tmp_path):
    actual = score_jets(real_jets[:40], tmp_path, batch=batch)
    np.testing.assert_allclose(actual, compute_expected_mu(real_jets[:40]), atol=1e-6)


def test_network_without_a_mask_needs_its_pad_mode(real_jets, tmp_path):
    with pytest.raises(jetgauge.JetgaugeError, match='add "pad_mode"'):
        score_jets(real_jets[:40], tmp_path, is_masked=False)
    content = json.loads((path := tmp_path / "preprocess.json").read_text())
    content["pf_features"]["pad_mode"] = "constant"
    content["pf_features"]["var_infos"]["part_logptrel"]["pad"] = -0.1
    path.write_text(json.dumps(content))
    jets = real_jets[:40]
    mu = OnnxTagger(tmp_path / "model.onnx", path, QUARK_OUTPUTS, 1).compute_scores(jets)["mu"]
    odds = compute_expected_mu(jets) / (1 - compute_expected_mu(jets))
    odds *= np.exp(-0.1 * np.maximum(60 - jets.counts, 0) / 20)
    np.testing.assert_allclose(mu, odds / (1 + odds), atol=1e-6)


def test_unknown_variable_is_read_from_a_column(real_jets, tmp_path):
    jets, options = real_jets[:9], {"variables": ["part_w"], "median": 0, "norm_factor": 1}
    with pytest.raises(jetgauge.JetgaugeError, match=r"particles: \{part_w: COLUMN\}"):
        score_jets(jets, tmp_path, **options)
    jets = replace(jets, particle_columns={"part_w": np.full(len(jets.pt), 0.5, np.float32)})
    expected = 1 / (1 + np.exp(-np.minimum(jets.counts, 60) / 40))
    np.testing.assert_allclose(score_jets(jets, tmp_path, **options), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"has_softmax": False}, "not probabilities"),
        ({"variables": ["part_d0"]}, "needs the particle column 'd0'"),
        ({"variables": ["np.log(part_pt)"]}, "not one of weaver's standard particle variables"),
        ({"median": np.inf}, "median must be a number"),
        ({"median": "auto"}, "median must be a number"),
        ({"outputs": OutputSelection(["top"])}, "no output 'top'; it has label_g"),
        ({"outputs": OutputSelection(["q"], ["1"])}, "both signal and background"),
    ],
)
def test_invalid_network_is_rejected(options, message, real_jets, tmp_path):
    with pytest.raises(jetgauge.JetgaugeError, match=message):
        score_jets(real_jets[:20], tmp_path, **options)


@pytest.mark.parametrize(
    ("bounds", "expected"), [({}, 2), ({"lower_bound": -1e32, "upper_bound": 1e32}, 4)]
)
def test_norm_factor_is_ignored_only_with_weavers_unused_bounds(bounds, expected, tmp_path):
    info = {"median": 0, "norm_factor": 0.5} | bounds
    group = {"var_names": ["x"], "var_infos": {"x": info}, "var_length": 1}
    (tmp_path / "p.json").write_text(json.dumps({"input_names": ["a"], "a": group}))
    scaling = Preprocessing.read(tmp_path / "p.json").groups["a"].variables["x"]
    assert scaling.apply(np.array([4.0])) == expected


def test_description_of_another_network_is_rejected(tmp_path):
    (tmp_path / "other").mkdir()
    _, path = write_network(tmp_path / "other", ["part_deta", "part_dphi"])
    with pytest.raises(
        jetgauge.JetgaugeError, match=r"does not describe .*'pf_features' the shape"
    ):
        OnnxTagger(write_network(tmp_path)[0], path, QUARK_OUTPUTS)
