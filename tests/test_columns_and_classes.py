"""Extra features, more than two classes, and jets without labels or particles."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from test_contract import ALL_TAGGERS, EXAMPLE_TAGGER, FP32, predict_scores
from toys import Toy, rms

import jetgauge
from jetgauge import ExtraFeatures, JetgaugeError, default_training
from jetgauge.cli import main
from jetgauge.config.schema import parse_config
from jetgauge.evaluation.geometric_weights import GeometricWeights
from jetgauge.jets.container import concatenate_jets
from jetgauge.jets.features import compute_particle_features
from jetgauge.studies.plan import Plan
from jetgauge.training.adversarial import Decorrelation
from jetgauge.training.conditional import ConditionalClassification

EXTRA = ExtraFeatures(["d0"], ["mass"])
CLASSES = {"w": 0, "top": 1, "qcd": 0}
TOYS = Toy(2, 2.4), Toy(2, 3.0), Toy(2, 3.6)


def sample_classes(sizes, seed):
    """The signal lies between the two backgrounds."""
    jets = concatenate_jets(
        toy.sample(size, label, seed + index)
        for index, (toy, size, label) in enumerate(zip(TOYS, sizes, CLASSES.values(), strict=True))
    )
    class_index = np.repeat(np.arange(3, dtype=np.int16), sizes)
    return replace(jets, classes=CLASSES).add_jet_columns(class_index=class_index)


def add_columns(jets, seed, d0_shift=0.0, mass_shift=0.0):
    """Columns far from unit scale, with sentinels. The shifts are in standard deviations."""
    rng = np.random.default_rng(seed)
    d0 = 1e-4 * rng.normal(d0_shift * np.repeat(jets.label, jets.counts))
    d0[rng.random(len(d0)) < 0.01] = -999
    mass = 1e5 + 1e3 * rng.normal(mass_shift * jets.label)
    return replace(jets, particle_columns={"d0": d0}).add_jet_columns(mass=mass)


def train_model(name, jets, epochs=1, **options):
    changes = {"epochs": epochs, "batch_size": 32, "kept_draws": 2, "learning_rate": 5e-3}
    training = default_training(name, "small", ensemble_size=1, **changes)
    return jetgauge.train(
        jets, tagger=name, preset="small", training=training, hardware=FP32, **options
    )


@pytest.fixture(scope="module")
def jets():
    return add_columns(sample_classes([16, 32, 16], 0), 0)


@pytest.mark.parametrize("name", ALL_TAGGERS)
def test_every_tagger_takes_three_classes_and_reads_each_column(name, jets, tmp_path):
    if name == "baseline_transformer":
        with pytest.raises(JetgaugeError, match="cannot take extra_features: its only inputs"):
            train_model(name, jets, extra_features=EXTRA)
    extra = ExtraFeatures() if name == "baseline_transformer" else EXTRA
    model = train_model(name, jets, validation=jets, extra_features=extra)
    assert model.network.inputs.output_count == (1 if name == EXAMPLE_TAGGER else 3)
    model.save(tmp_path / "model.pt")
    loaded, jets = jetgauge.load_model(tmp_path / "model.pt", name), jets[::8]
    expected = predict_scores(model, jets)
    np.testing.assert_allclose(predict_scores(loaded, jets, batch_size=3), expected, atol=1e-9)
    np.testing.assert_array_equal(loaded.training_jets, model.training_jets, strict=True)
    for changed in (
        replace(jets, particle_columns={"d0": jets.particle_columns["d0"] + 1e-4}),
        jets.add_jet_columns(mass=jets.jet_columns["mass"] + 1e3),
    ):
        assert (predict_scores(model, changed) != expected).all() == bool(extra.count)


@pytest.mark.parametrize("name", ["pfn", "particlenet_lite"])
def test_auc_approaches_the_optimum_of_the_columns(name):
    def sample_jets(seed):
        jets = TOYS[0].sample(4000, 0, seed).relabel(np.arange(4000) % 2)
        return add_columns(jets, seed, d0_shift=0.7, mass_shift=1.2)

    model, test = train_model(name, sample_jets(0), 3, extra_features=EXTRA), sample_jets(1)
    d0, mass = test.particle_columns["d0"] / 1e-4, (test.jet_columns["mass"] - 1e5) / 1e3
    d0_term = np.add.reduceat(np.where(d0 < -100, 0, 0.7 * (d0 - 0.35)), test.offsets[:-1])
    optimum = 1 / (1 + np.exp(-d0_term - 1.2 * (mass - 0.6)))
    auc, optimal_auc = (
        jetgauge.evaluate(test.label, mu)["auc"] for mu in (predict_scores(model, test), optimum)
    )
    assert auc == pytest.approx(optimal_auc, abs=0.025)  # The mass alone gives 0.80.


def test_mu_of_three_classes_is_the_exact_signal_probability():
    """The sides get equal weights, and the backgrounds keep their ratio of 1 to 4."""
    model = train_model("pfn", sample_classes([600, 1000, 2400], 0), epochs=4, reweight_spectra=[])
    test = sample_classes([100, 500, 400], 10)
    w, top, qcd = (np.exp(toy.log_density(test)) for toy in TOYS)
    mu = predict_scores(model, test)
    assert rms(mu - top / (top + 0.2 * w + 0.8 * qcd)) < 0.08
    assert rms(mu - top / (top + w + qcd)) > 0.15


def test_adversarial_and_conditional_objectives_take_classes_and_columns(jets):
    weights = GeometricWeights.from_log_ratios(0.1 * jets.counts)
    for objective in (
        Decorrelation(jets, np.arange(len(jets)) % 2, 1.0, 0),
        ConditionalClassification(jets, weights),
    ):
        model = train_model("bpn_lite", objective, extra_features=EXTRA)
        r = 0.5 if objective.conditions else None
        assert model.network.inputs.output_count == 3
        assert len(np.unique(predict_scores(model, jets, r=r))) == len(jets)


def test_captured_steps_fall_back_to_eager_steps(jets):
    training = default_training("particlenet_lite", epochs=1, batch_size=32, ensemble_size=1)
    options = {"tagger": "particlenet_lite", "training": training, "extra_features": EXTRA}
    models = (
        jetgauge.train(jets, hardware=replace(FP32, steps=steps), **options)
        for steps in ("eager", "captured")
    )
    np.testing.assert_array_equal(*(predict_scores(model, jets) for model in models))


def test_export_gives_mu_of_three_classes(jets, tmp_path):
    model = train_model("bpn_lite", jets)
    jetgauge.export_onnx(model, tmp_path / "model.onnx", draws=2)
    features = compute_particle_features(jets[:1], 100, False)[0].astype(np.float32)[None]
    inputs = {"features": features, "mask": np.ones(features.shape[:2], np.float32)}
    (mu,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["mu"], inputs)
    np.testing.assert_allclose(mu, predict_scores(model, jets[:1]), atol=1e-5)


@pytest.mark.parametrize("name", ["pfn", "particlenet_lite"])
def test_fine_tuning_does_not_apply_weights_to_another_column(name, jets, tmp_path):
    parent = train_model(name, jets, extra_features=ExtraFeatures(["d0"]))
    parent.save(tmp_path / "parent.pt")
    options = {"extra_features": ExtraFeatures(jets=["mass"]), "fine_tune": tmp_path / "parent.pt"}
    tuned = train_model(name, jets.relabel(jets.label), **options)
    assert tuned.network.extra_features.centre.item() == pytest.approx(1e5, rel=0.01)
    assert len(tuned.training_jets) == 2 * len(jets)


def test_missing_or_non_finite_columns_are_rejected(jets):
    model = train_model("pfn", jets, extra_features=EXTRA)
    with pytest.raises(JetgaugeError, match="no particle column 'd0'"):
        predict_scores(model, replace(jets, particle_columns={}))
    d0 = jets.particle_columns["d0"].copy()
    d0[jets.offsets[5]] = np.nan
    with pytest.raises(JetgaugeError, match=f"'d0'.* is nan in the jet with id {jets.id[5]}"):
        train_model("pfn", replace(jets, particle_columns={"d0": d0}), extra_features=EXTRA)
    for extra, message in (
        (ExtraFeatures(jets="class_index"), "'class_index' is not a feature"),
        (ExtraFeatures("mass"), "'mass', and the jets have none"),
    ):
        with pytest.raises(JetgaugeError, match=message):
            train_model("pfn", jets, extra_features=extra)


class SumWithoutColumns(jetgauge.ParticleTagger):
    def __init__(self, inputs):
        super().__init__(inputs)
        self.embed = jetgauge.taggers.bayesian.Linear(13, 1, bayesian=False)

    def forward(self, batch, r=None):
        return batch.sum(self.embed(batch.features))[:, 0]


def test_custom_tagger_that_ignores_extra_features_is_rejected(jets):
    with pytest.raises(JetgaugeError, match="ignores extra_features"):
        train_model(f"{__file__}:SumWithoutColumns", jets, extra_features=EXTRA)


def test_config_passes_extra_features_to_taggers_and_reweighters():
    raw = {"name": "x", "samples": {"a": {"bundled": "pythia"}}, "extra_features": {"jets": "mass"}}
    plan = Plan(parse_config(raw))
    for spec in (plan.get_spec("bpn_lite", 0), plan.get_reweighter_spec(0)):
        assert spec["extra_features"] == {"particles": [], "jets": ["mass"]}
    with pytest.raises(JetgaugeError, match="baseline_transformer cannot take extra_features"):
        parse_config(raw | {"taggers": ["baseline_transformer"]})


def test_commands_read_the_extra_features_of_a_file(pythia, tmp_path):
    particles, label = pythia[0][:200], pythia[1][:200]
    paths = [str(tmp_path / name) for name in ("jets.npz", "model.pt", "scores.csv")]
    np.savez(paths[0], X=particles, y=label, d0=(particles[..., 0] > 0) * (1.0 + label[:, None]))
    options = ["--tagger=pfn", "--preset=small", "--epochs=30", "--ensemble-size=1", "--threads=1"]
    assert main(["train", paths[0], "-o", paths[1], *options, "--extra-particle-features=d0"]) == 0
    assert main(["predict", paths[1], paths[0], "-o", paths[2], "--threads=1"]) == 0
    assert jetgauge.evaluate(label, pd.read_csv(paths[2])["mu"])["auc"] > 0.99


def test_jets_without_labels_or_particles(jets):
    model, unlabelled = train_model("pfn", jets), jets.relabel(-1)
    table = jetgauge.predict(model, unlabelled, hardware=FP32)
    assert table.equals(jetgauge.predict(model, jets, hardware=FP32).drop(columns="label"))
    with pytest.raises(JetgaugeError, match="training needs labels, and 64 of the 64 jets"):
        train_model("pfn", unlabelled)
    fields = {name: getattr(jets, name)[:0] for name in ("pt", "rapidity", "phi", "kind", "charge")}
    empty = replace(jets, offsets=0 * jets.offsets, particle_columns={}, **fields)
    with pytest.raises(JetgaugeError, match="training needs particles"):
        train_model("pfn", empty)
    with pytest.raises(JetgaugeError, match="scores particles, and these jets have none"):
        jetgauge.predict(model, empty)
