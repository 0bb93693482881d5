"""The joint model, on toys whose interpolations are known in closed form."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from joint_toys import get_mean, sample_simulation
from scipy.special import expit
from studies import REPOSITORY
from toys import Toy, rms

import jetgauge
from jetgauge.cli import main
from jetgauge.evaluation import joint
from jetgauge.jets.container import concatenate_jets
from jetgauge.jets.spectra import compute_spectrum_variables
from jetgauge.jets.store import write_store
from jetgauge.training.joint import compute_joint_outputs, label_cells
from jetgauge.training.objectives import Classification
from jetgauge.training.output_layer import fit_correction
from jetgauge.training.prediction import draw_cell_outputs
from jetgauge.training.steps import Steps

TOYS = {"first": (Toy(9, 2), Toy(4, 2)), "second": (Toy(6, 2.3), Toy(4, 1.8))}  # by label
SMALL = {"tagger": "pfn", "architecture": {"particle_layers": [16, 16], "jet_layers": [32]}}


def sample_jets(toys, sizes, seed):
    sizes = np.broadcast_to(sizes, 2)
    return concatenate_jets(toys[x].sample(sizes[x], x, 2 * seed + x) for x in (0, 1))


def interpolate_toys(r):
    return [a.from_log_ratios(b, r) for a, b in zip(*TOYS.values(), strict=True)]


@pytest.fixture(scope="module")
def samples():
    return {name: sample_jets(toys, 3000, seed) for seed, (name, toys) in enumerate(TOYS.items())}


@pytest.fixture(scope="module")
def model_path(samples, tmp_path_factory):
    training = jetgauge.Training(epochs=12, batch_size=256, learning_rate=0.02, ensemble_size=2)
    path = tmp_path_factory.mktemp("joint") / "model.pt"
    jetgauge.train_joint(samples, reweight_spectra=(), training=training, **SMALL).save(path)
    return path


def test_the_offset_normalises_the_interpolated_classes():
    reference, x = sample_simulation(np.random.default_rng(0), 20_000, 3, is_exact=True)
    exponents = joint.complete_exponents(r := [0.5, 0.4])
    offset = joint.compute_logit_offset(reference, exponents)
    background, signal = (np.square(x - get_mean(label, r)).sum(axis=1) / 2 for label in (0, 1))
    logits = joint.compute_geometric_logits(reference.z[0], exponents, offset)
    assert abs(offset) > 0.05 and np.abs(logits - (background - signal)).max() < 0.005


def test_correction_recovers_a_direction_of_small_variance():
    rng = np.random.default_rng(0)
    hidden = 3 + rng.normal(size=(40_000, 1)) + 0.2 * rng.normal(size=(40_000, 2))
    expected = np.outer(hidden[:, 0] - hidden[:, 1], [1, -1, -1, 1]) + np.array([0.3, 0, 0, -0.3])
    class_index = (expected + rng.gumbel(size=expected.shape)).argmax(axis=1)
    weights, bias = fit_correction(hidden, 0 * expected, class_index, np.ones(len(hidden)))
    assert rms(hidden @ weights.T + bias - expected) < 0.1 * rms(expected)


@pytest.mark.parametrize("tagger", ["bpn_lite", "pfn", "part"])
def test_refit_gives_an_untrained_network_a_usable_output_layer(samples, tagger):
    jets = label_cells({name: x[::5] for name, x in samples.items()}, ())
    changes = {"epochs": 1, "learning_rate": 1e-9, "ensemble_size": 1, "kept_draws": 2}
    training = jetgauge.default_training(tagger, "small", **changes)
    model = jetgauge.train(
        jets, tagger=tagger, preset="small", training=training, reweight_spectra=()
    )
    z = np.concatenate([*draw_cell_outputs(model, jets, 1, jetgauge.Hardware("cpu"))], axis=1)
    assert z[0, np.arange(len(jets)), *np.divmod(jets.class_index, 2)].mean() > -0.9 * np.log(4)


@pytest.mark.parametrize(("epochs", "expected"), [(10, 0.1), (100, 1), (300, 1)])
def test_only_a_short_joint_training_has_a_reduced_kl_term(samples, epochs, expected):
    jets, network = label_cells(samples, ()), torch.nn.Linear(1, 1)
    for part, weight in ((jets, expected), (samples["first"], 1)):
        steps = Steps(network, Classification(part), jetgauge.Training(epochs=epochs))
        assert len(part) / steps.kl_divisor == pytest.approx(weight)


@pytest.mark.parametrize("r", [0, 0.5, 1])
def test_one_model_gives_the_optimum_at_each_r(model_path, r):
    toys = interpolate_toys(r)
    jets, model = sample_jets(toys, 1000, 5), jetgauge.load_model(model_path)
    table = jetgauge.predict(model, jets, r=r)
    optimum = expit(toys[1].log_density(jets) - toys[0].log_density(jets))
    assert rms(table["mu"] - optimum) < 0.05 and 0 < rms(table["sigma"]) < 0.05
    assert rms(jetgauge.predict(model, jets, r=float(r < 0.5))["mu"] - optimum) > 0.1


def test_a_mixture_has_its_own_optimum(model_path):
    jets = concatenate_jets(sample_jets(toys, 500, 6) for toys in TOYS.values())
    background, signal = (
        0.7 * np.exp(a.log_density(jets)) + 0.3 * np.exp(b.log_density(jets))
        for a, b in zip(*TOYS.values(), strict=True)
    )
    model, optimum = jetgauge.load_model(model_path), signal / (signal + background)
    errors = [rms(jetgauge.predict(model, jets, r=0.3, mixture=x)["mu"] - optimum) for x in (1, 0)]
    assert errors[0] < 0.05 < errors[1]


def test_weights_carry_a_sample_to_r(model_path):
    jets = sample_jets(TOYS["first"], 4000, 7)
    table = jetgauge.reweight(jetgauge.load_model(model_path), jets, "first", 0.5)
    for label, toy in enumerate(interpolate_toys(0.5)):
        factor = table["weight_factor"][jets.label == label]
        assert factor.mean() == pytest.approx(1, abs=0.05)
        multiplicity = np.average(jets.counts[jets.label == label], weights=factor)
        assert multiplicity == pytest.approx(1 + toy.rate, abs=0.2)


def test_a_training_jet_is_scored_by_the_member_that_did_not_train_on_it(model_path, samples):
    model, jets = jetgauge.load_model(model_path), label_cells(samples, ())
    np.testing.assert_allclose(compute_joint_outputs(model, jets).z, model.reference.z, atol=1e-4)
    for index, member in enumerate(model.members):
        is_scored = model.member_choices[0] == index
        assert len(jets) - is_scored.sum() - member.provenance["jets"] in (0, 200)


def test_the_pt_of_data_omits_the_particles_below_the_models_threshold(model_path, samples):
    model, jets = jetgauge.load_model(model_path), samples["first"][:200]
    model.provenance["min_pt"] = float(np.quantile(jets.pt, 0.1))
    expected = compute_spectrum_variables(jets.apply_pt_cut(model.min_pt), ["pt"])["pt"]
    np.testing.assert_allclose(compute_joint_outputs(model, jets).pt, expected)


def test_all_cells_get_one_spectrum_and_weight(samples):
    pt = compute_spectrum_variables(jets := label_cells(samples), ["pt"])["pt"]
    sums, moments = (np.bincount(jets.class_index, jets.weight * x) for x in (1, np.log(pt)))
    assert np.ptp(sums) < 1e-6 and np.ptp(moments / sums) < 0.03


def test_fit_data_finds_the_fraction_and_r(model_path, tmp_path, capsys):
    toys = interpolate_toys(1)[0], interpolate_toys(0.4)[1]
    paths, fractions = [tmp_path / "depleted.h5", tmp_path / "enriched.h5"], []
    for seed, (path, sizes) in enumerate(zip(paths, [(1400, 600), (200, 2800)], strict=True), 8):
        jets = sample_jets(toys, sizes, seed)
        # The toys' classes have different spectra, and a fit needs simulation wherever data lie.
        pt = compute_spectrum_variables(jets, ["pt"])["pt"]
        jets = jets[(pt > 25) & (pt < 70)]
        write_store(path, [jets.relabel(-1)], {})
        fractions.append(jets.label.mean())
    assert main(["fit-data", *map(str, [model_path, *paths])]) == 0
    output = capsys.readouterr().out
    assert "passes its goodness test" in output.splitlines()[0]
    summary = json.loads(output)
    for name, truth in {"signal_fraction": fractions, "r_signal": 0.4, "r_background": 1}.items():
        error = np.array(summary[f"{name}_err"])
        assert (abs(np.subtract(summary[name], truth)) < 3 * error).all() and error.max() < 0.3


def test_commands_train_a_custom_tagger_with_one_logit(samples, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(REPOSITORY / "examples/own_tagger")
    monkeypatch.chdir(tmp_path)
    for name, jets in samples.items():
        write_store(f"{name}.h5", [jets[::10]], {})
    tagger, options = "--tagger=gated:GatedSum", ["--epochs=2", "--ensemble-size=1", "-o", "m.pt"]
    files = [f"--sample={name}={name}.h5" for name in samples]
    assert main(["train", *files, tagger, *options]) == 0
    predict = ["predict", "m.pt", "first.h5", tagger, "-o", "scores.csv"]
    assert main([*predict, "--r=0", "--reweight-from=first"]) == 0
    assert np.allclose(pd.read_csv("scores.csv")["weight_factor"], 1)
    for arguments, message in [
        (predict, "needs an r for second, and r = 0 is first"),
        ([*predict, "--r=0", "--reweight-from=third"], "not one of the model's samples"),
        (["fit-data", "m.pt", "first.h5", tagger], "a fit needs an ensemble"),
        (["fit-data", "bundled:quark_gluon", "first.h5"], "not a joint model"),
        (["train", files[0], *options], "needs 2 to 10 samples, not 1"),
        (["train", files[0], files[0], *options], "repeats a name"),
        (["train", "first.h5", *files, *options], "either one file"),
    ]:
        assert main(arguments) == 1 and message in capsys.readouterr().err
