"""ONNX Runtime against `predict`, with inputs computed from the JSON description alone."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from particle import pdgid
from test_contract import EXAMPLE_TAGGER

import jetgauge
from jetgauge.cli import main
from jetgauge.evaluation.geometric_weights import GeometricWeights
from jetgauge.settings import Fractions
from jetgauge.taggers import TAGGERS
from jetgauge.taggers.external.onnx_tagger import OnnxTagger
from jetgauge.taggers.external.outputs import OutputSelection
from jetgauge.training.conditional import ConditionalClassification

FP32 = jetgauge.Hardware("cpu", "fp32")
FAST_TAGGERS = ("bpn_lite", "deepsets_attention")
SHORT_TRAINING = jetgauge.Training(epochs=2, batch_size=32, kept_draws=3, ensemble_size=1)


@pytest.fixture(scope="module")
def padded(pythia):
    """Real jets of every size from 1 to 100 particles and some larger, not sorted by pT."""
    particles = pythia[0][np.argsort((pythia[0][..., 0] > 0).sum(axis=1))]
    counts = (particles[..., 0] > 0).sum(axis=1)
    assert counts[-1] > 100
    jets = particles[np.searchsorted(counts, np.arange(1, 104).clip(max=counts[-1]))].copy()
    for size, jet in enumerate(jets, 1):
        jet[np.argsort(-jet[:, 0])[size:]] = 0
    assert set((jets[..., 0] > 0).sum(axis=1)) >= set(range(1, 101))
    return jets.astype(float)


def compute_features(jet, preprocessing):
    pt, y, phi, pdg_id = jet[jet[:, 0] > 0].T
    px, py, pz, energy = (
        np.sum(pt * f) for f in (np.cos(phi), np.sin(phi), np.sinh(y), np.cosh(y))
    )
    namespace = {name: getattr(np, name) for name in ("log", "sqrt", "cosh", "round", "pi")}
    namespace |= {"pT": pt, "y": y, "phi": phi, "pdg_id": pdg_id, "E_jet": energy}
    namespace |= {"pT_jet": np.hypot(px, py), "y_jet": np.arctanh(pz / energy)}
    namespace |= {"phi_jet": np.arctan2(py, px), "charge": np.array([*map(pdgid.charge, pdg_id)])}
    for feature in preprocessing["features"]:
        namespace[feature["name"]] = eval(feature["formula"], namespace)
    columns = np.stack(
        [namespace[feature["name"]] for feature in preprocessing["features"]], axis=1
    )
    return columns[np.argsort(-pt)[: preprocessing["max_particles"]]]


def run_onnx(path, padded, batch_size=8, **extra_inputs):
    description = json.loads(path.with_suffix(".onnx.json").read_text())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, outputs = onnxruntime.InferenceSession(path, options), []
    for start in range(0, len(padded), batch_size):
        batch_jets = padded[start : start + batch_size]
        jets = [compute_features(jet, description["preprocessing"]) for jet in batch_jets]
        mask = np.arange(max(map(len, jets))) < np.array([[len(jet)] for jet in jets])
        features = np.full((*mask.shape, jets[0].shape[1]), 0.01)  # close to real particles
        features[mask] = np.concatenate(jets)
        inputs = {"features": features, "mask": mask}
        inputs |= {name: [value] * len(jets) for name, value in extra_inputs.items()}
        outputs.append(
            session.run(None, {name: np.float32(value) for name, value in inputs.items()})
        )
    return dict(zip(description["outputs"], np.hstack(outputs), strict=True))


def convert_to_jets(padded):
    return jetgauge.from_padded(padded, np.arange(len(padded)) % 2)


@pytest.mark.parametrize("batch_size", [1, 8])
def test_bayesian_export_matches_mu_and_sigma(trained, padded, tmp_path, batch_size):
    trained.save(tmp_path / "m.pt")
    arguments = ["export", str(tmp_path / "m.pt"), "-o", str(tmp_path / "m.onnx"), "--draws=8"]
    assert main(arguments) == 0
    actual = run_onnx(tmp_path / "m.onnx", padded, batch_size)
    expected = jetgauge.predict(trained, convert_to_jets(padded), draws=8, hardware=FP32)
    assert np.ptp(expected["mu"]) > 0.5
    for name in ("mu", "sigma_posterior"):
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, rtol=0)


def test_export_of_mean_weights_matches_the_network(trained, padded, tmp_path):
    jetgauge.export_onnx(trained, tmp_path / "m.onnx", draws=None)
    with torch.no_grad():
        expected = trained.network(trained.network.prepare(convert_to_jets(padded))).sigmoid()
    actual = run_onnx(tmp_path / "m.onnx", padded)
    assert list(actual) == ["mu"]
    np.testing.assert_allclose(actual["mu"], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("tagger", ["particlenet_lite", "particlenet", "bpn"])
def test_particlenet_variants_without_particle_ids_match(tagger, pythia, padded, tmp_path):
    jets = jetgauge.from_padded(pythia[0][:64, :, :3], pythia[1][:64])
    model = jetgauge.train(jets, tagger=tagger, training=SHORT_TRAINING, hardware=FP32)
    jetgauge.export_onnx(model, tmp_path / "m.onnx", draws=2)
    expected = jetgauge.predict(model, convert_to_jets(padded[::3]), draws=2, hardware=FP32)
    actual = run_onnx(tmp_path / "m.onnx", padded[::3], batch_size=2)
    np.testing.assert_allclose(actual["mu"], expected["mu"], atol=1e-4, rtol=0)


def test_conditional_model_with_mixture_fractions_matches(real_jets, padded, tmp_path):
    objective = ConditionalClassification(
        real_jets, GeometricWeights.from_log_ratios(real_jets.counts / -20)
    )
    model = jetgauge.train(objective, training=SHORT_TRAINING, hardware=FP32)
    model = replace(model, fractions=Fractions((0.8, 0.1), (0.01, 0.01)))
    jetgauge.export_onnx(model, tmp_path / "m.onnx", draws=3)
    expected = [
        jetgauge.predict(model, convert_to_jets(padded), draws=3, r=r, hardware=FP32).mu
        for r in (0, 1)
    ]
    assert np.abs(expected[0] - expected[1]).max() > 1e-3
    np.testing.assert_allclose(
        run_onnx(tmp_path / "m.onnx", padded, r=[1])["mu"], expected[1], atol=1e-4
    )


def predict_through_weaver_interface(model, jets, directory, **options):
    paths = directory / "m.onnx", directory / "preprocess.json"
    jetgauge.export_onnx(model, paths[0], 2, preprocess_file=paths[1], **options)
    return OnnxTagger(*paths, OutputSelection(), thread_count=1).compute_scores(jets)


def create_towers(padded):
    """Merge the particles into towers of 0.1 x 0.1, in float32 as files hold them."""
    towers = np.zeros((len(padded), padded.shape[1], 3), np.float32)
    for jet, output in zip(padded, towers, strict=True):
        jet = jet[jet[:, 0] > 0]
        cells, index = np.unique(np.round(jet[:, 1:3] * 10), axis=0, return_inverse=True)
        output[: len(cells)] = np.c_[np.bincount(index, jet[:, 0]), cells / 10]
    return np.concatenate([towers, 22 * (towers[..., :1] > 0)], axis=2)


def test_ties_between_towers_break_alike_in_both_interfaces(trained, padded, tmp_path):
    towers = create_towers(padded[20:])
    expected = jetgauge.predict(trained, convert_to_jets(towers), draws=2, hardware=FP32)
    actual = predict_through_weaver_interface(trained, convert_to_jets(towers), tmp_path)
    for name in ("mu", "sigma_posterior"):
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, rtol=0)
    jetgauge.export_onnx(trained, tmp_path / "m.onnx", draws=2)
    np.testing.assert_allclose(run_onnx(tmp_path / "m.onnx", towers)["mu"], expected.mu, atol=1e-4)


@pytest.mark.parametrize(
    "tagger",
    [
        pytest.param(name, marks=[] if name in FAST_TAGGERS else pytest.mark.slow)
        for name in (*TAGGERS, EXAMPLE_TAGGER)
        if name != "baseline_transformer"
    ],
)
def test_every_tagger_matches_through_weaver_interface(tagger, real_jets, padded, tmp_path):
    """With massive particles, a pT threshold, extra features and r, in an ensemble."""
    rng = np.random.default_rng(0)

    def add_columns(jets):
        columns = {"mass": np.where(jets.charge, 0.14, 0), "d0": rng.normal(size=len(jets.pt))}
        jets = replace(jets, particle_columns={k: np.float32(x) for k, x in columns.items()})
        return jets.add_jet_columns(mass=rng.uniform(10, 90, len(jets)))

    jets = add_columns(real_jets[:96].apply_pt_cut(1))
    objective = ConditionalClassification(jets, GeometricWeights.from_log_ratios(jets.counts / -20))
    model = jetgauge.train(
        objective,
        tagger=tagger,
        preset="small",
        training=replace(SHORT_TRAINING, ensemble_size=2, max_particles=20),
        extra_features=jetgauge.ExtraFeatures(["d0"], ["mass"]),
        hardware=FP32,
    )
    assert model.min_pt == 1
    test_jets = add_columns(convert_to_jets(padded[::3]))
    expected = jetgauge.predict(model, test_jets.scale_weights(0), draws=2, r=0.7, hardware=FP32)
    actual = predict_through_weaver_interface(model, test_jets, tmp_path, r=0.7)
    assert np.ptp(expected.mu) > 1e-3
    for name in ("mu", "sigma"):
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, rtol=0)


@pytest.mark.slow
def test_joint_model_without_particle_ids_is_exported_at_one_r(pythia, tmp_path):
    for name, rows in (("a", slice(150)), ("b", slice(150, 300))):
        np.savez(tmp_path / f"{name}.npz", X=pythia[0][rows, :, :3], y=pythia[1][rows])
    arguments = [f"--sample={name}={tmp_path / name}.npz" for name in "ab"]
    arguments += ["--tagger=pfn", "--preset=small", "--epochs=2", "--ensemble-size=2"]
    assert main(["train", *arguments, "--threads=1", "-o", str(tmp_path / "m.pt")]) == 0
    export = ["export", str(tmp_path / "m.pt"), "-o", str(tmp_path / "m.onnx")]
    assert main(export) == 1
    assert main([*export, "--r=0.3"]) == 0
    jets, model = jetgauge.read_jets(tmp_path / "a.npz"), jetgauge.load_model(tmp_path / "m.pt")
    tagger = OnnxTagger(tmp_path / "m.onnx", tmp_path / "m.preprocess.json", OutputSelection(), 1)
    expected = jetgauge.predict(model, jets, r=0.3, hardware=FP32).mu
    np.testing.assert_allclose(tagger.compute_scores(jets)["mu"], expected, atol=1e-4, rtol=0)


class MeanOfParticles(jetgauge.ParticleTagger):
    def __init__(self, inputs):
        super().__init__(inputs)
        self.layer = torch.nn.Linear(13, 1)

    def forward(self, batch, r=None):
        return batch.sum(self.layer(batch.features))[:, 0] / len(batch.features)


@pytest.mark.parametrize(
    ("tagger", "reason"),
    [
        ("baseline_transformer", "it prepares its own inputs"),
        (f"{__file__}:MeanOfParticles", "its trace does not hold"),
    ],
)
def test_unsupported_tagger_is_rejected_with_the_reason(tagger, reason, real_jets, tmp_path):
    model = jetgauge.train(real_jets[:64], tagger=tagger, preset="small", training=SHORT_TRAINING)
    with pytest.raises(jetgauge.JetgaugeError, match=f"cannot be exported: {reason}"):
        jetgauge.export_onnx(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_too_many_draws_are_rejected(trained, tmp_path):
    with pytest.raises(jetgauge.JetgaugeError, match="1 to 8 draws, not 80"):
        jetgauge.export_onnx(trained, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
