"""The solvable shower: its likelihood, against closed forms and a reference implementation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from raw_inputs import assert_same_jets, run_workflow
from scipy import stats
from scipy.special import expit

import jetgauge
from jetgauge.cli import main
from jetgauge.config.schema import parse_config
from jetgauge.generators import shards, shower
from jetgauge.generators.request import Request
from jetgauge.generators.shower_settings import ShowerSettings
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.build import build_jets
from jetgauge.jets.inputs import Cuts
from jetgauge.jets.store import read_provenance

OTHER_SETTINGS = ShowerSettings(0.38, 5.2, 1.0, 2.5, Cuts(0.8, (200, 900), 2.5))


@pytest.fixture(scope="module")
def jets():
    return shower.generate_jets(60_000, seed=1)


def compute_reference_log_likelihood(pt, rapidity, phi, label, settings):
    """The formula of the manual, term by term, for one jet."""
    order = np.argsort(-pt)
    t, rapidity, phi = np.log(pt.max() / pt[order]), rapidity[order], phi[order]
    theta = np.hypot(rapidity[:, None] - rapidity, np.angle(np.exp(1j * (phi[:, None] - phi))))
    x = settings.depth + np.log(theta / settings.cuts.radius + np.eye(len(t)))
    cone = np.array([settings.depth, *(x[n, :n].min() for n in range(1, len(t)))])
    color = np.full(len(t), settings.gluon_color_factor)
    color[0] = settings.quark_color_factor if label else settings.gluon_color_factor
    total = -(settings.alpha * color / np.pi * np.maximum(cone - t, 0) ** 2).sum()
    for n in range(1, len(t)):
        emitters = [i for i in range(n) if t[n] < x[n, i] < cone[i]]
        total += np.log(
            sum(settings.alpha * color[i] / (np.pi * theta[n, i]) ** 2 for i in emitters)
        )
    return total


def compute_reference_log_likelihoods(jets, settings):
    columns = (np.split(x, jets.offsets[1:-1]) for x in (jets.pt, jets.rapidity, jets.phi))
    return np.array(
        [
            [compute_reference_log_likelihood(*particles, label, settings) for label in (0, 1)]
            for particles in zip(*columns, strict=True)
        ]
    )


def assert_mean(values, expected):
    assert values.mean() == pytest.approx(expected, abs=4 * stats.sem(values))


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("", ShowerSettings()),
        (
            "--alpha 0.38 --depth 5.2 --quark-color-factor 1 --gluon-color-factor 2.5 "
            "--radius 0.8 --pt 200 900 --max-rapidity 2.5",
            OTHER_SETTINGS,
        ),
    ],
)
def test_stored_ratio_matches_reference_on_stored_particles(tmp_path, options, settings):
    store, table = str(tmp_path / "jets.h5"), str(tmp_path / "jets.csv")
    assert not main(["generate-shower", "-o", store, "--jet-count", "200", *options.split()])
    assert not main(["observables", store, "-o", table])
    jets, table = jetgauge.read_jets(store), pd.read_csv(table)
    expected = compute_reference_log_likelihoods(jets, settings)
    np.testing.assert_allclose(shower.compute_log_likelihoods(jets, settings), expected, atol=1e-8)
    np.testing.assert_allclose(table["log_likelihood_ratio"], np.diff(expected)[:, 0], atol=1e-4)
    assert table["label"].sum() == 100 and table["pt"].between(*settings.cuts.pt).all()
    assert read_provenance(store)["generator"]["alpha"] == settings.alpha


@pytest.mark.parametrize("label", [0, 1])
def test_likelihood_integrates_to_1_and_to_generated_multiplicities(label):
    """Importance sampling from a proposal that shares no code with the shower."""
    settings = ShowerSettings(alpha=0.25, depth=1.5, cuts=Cuts(radius=1.0))
    generated = shower.generate_jets(100_000, 2, settings)
    counts, rng, size = generated.counts[generated.label == label], np.random.default_rng(0), 40_000
    integrals, variances = [], []
    for count in range(1, 9):
        # Each particle lies at a log-uniform angle from a random harder one.
        t = np.sort(rng.uniform(0, 1.5, (size, count)) * (np.arange(count) > 0), axis=1)
        position = np.zeros((size, count), complex)
        density = np.full(size, np.prod(np.arange(1, count) / 1.5))
        for n in range(1, count):
            step = np.exp(rng.uniform(t[:, n] - 1.5, 0) + 2j * np.pi * rng.random(size))
            position[:, n] = position[np.arange(size), rng.integers(n, size=size)] + step
            theta = np.abs(position[:, [n]] - position[:, :n])
            is_reachable = (theta < 1) & (np.log(theta) > t[:, [n]] - 1.5)
            density *= (is_reachable / theta**2).mean(axis=1) / (2 * np.pi * (1.5 - t[:, n]))
        particles = (x.ravel() for x in (np.exp(-t), position.real, position.imag))
        proposals = build_jets(np.full(size, count), *particles, None, np.zeros(size))
        weight = np.exp(shower.compute_log_likelihoods(proposals, settings)[:, label]) / density
        integrals.append(weight.mean())
        variances.append(weight.var() / size)
        error = np.sqrt(variances[-1] + integrals[-1] / len(counts))
        assert (counts == count).mean() == pytest.approx(integrals[-1], abs=4 * error + 2e-5)
    total_error = np.sqrt(sum(variances))
    assert total_error < 0.003 and sum(integrals) == pytest.approx(1, abs=4 * total_error)


def test_ratio_is_calibrated(jets):
    probability = expit(jets.jet_columns["log_likelihood_ratio"])
    bins = pd.DataFrame(
        {"residual": jets.label - probability, "variance": probability * (1 - probability)}
    ).groupby(pd.qcut(probability, 20, duplicates="drop"))
    sums = bins.sum()
    assert stats.chi2.sf((sums["residual"] ** 2 / sums["variance"]).sum(), len(sums)) > 1e-3


@pytest.mark.parametrize("target", [ShowerSettings(alpha=0.28), ShowerSettings(depth=5.95)])
def test_ratio_of_settings_reweights_one_to_other(jets, target):
    weight = np.exp(shower.compute_settings_log_ratio(jets, target, ShowerSettings()))
    expected = shower.generate_jets(60_000, 3, target)
    for label in (0, 1):
        is_class, expected_counts = jets.label == label, expected.counts[expected.label == label]
        assert_mean(weight[is_class], 1)
        shift = jets.counts[is_class] - expected_counts.mean()
        error = np.hypot(stats.sem(weight[is_class] * shift), stats.sem(expected_counts))
        assert abs((weight[is_class] * shift).mean()) < 4 * error < 2 * shift.mean()


def test_jet_momentum_is_uniform_in_both_classes(jets):
    for _, table in jetgauge.observables(jets[:20_000]).groupby("label"):
        for name, limits in {
            "pt": (500, 50),
            "rapidity": (-1.7, 3.4),
            "phi": (0, 2 * np.pi),
        }.items():
            assert stats.kstest(table[name], "uniform", limits).pvalue > 1e-3


def test_seed_determines_jets_whatever_their_count_and_chunks(jets, monkeypatch):
    monkeypatch.setattr(shower, "CHUNK_JETS", 7)
    assert_same_jets(shower.generate_jets(50, seed=1), jets[:50], 0, ignore=())
    assert not np.isin(shower.generate_jets(50, seed=2).id, jets.id).any()


def test_impossible_jet_has_likelihood_0(jets):
    stretched = replace(jets[:100], rapidity=100 * jets[:100].rapidity)
    assert (shower.compute_log_likelihoods(stretched)[stretched.counts > 20] == -np.inf).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--jet-count 0", "--jet-count must be between"),
        ("--jet-count 9 --seed -1", "--seed must be at least 0"),
        ("--jet-count 9 --alpha nan", "alpha must be above 0"),
        ("--jet-count 9 --radius 1.5", "radius must be at most 1"),
        ("--jet-count 9 --pt 500 inf", "pt must lie within"),
        ("--jet-count 1000000 --alpha 2 --depth 12", "reaches 2000 particles"),
    ],
)
def test_command_rejects_invalid_options(tmp_path, capsys, options, message):
    assert main(["generate-shower", "-o", str(tmp_path / "jets.h5"), *options.split()]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"settings": "alfa = 0.2"}, "one of alpha, depth"),
        ({"settings": "alpha = 0,2"}, "alpha must be a number"),
        ({"delphes_card": "CMS"}, "delphes_card does not apply"),
        ({"process": "top_qcd"}, "needs the generator pythia"),
    ],
)
def test_config_rejects_invalid_keys(keys, message):
    with pytest.raises(JetgaugeError, match=message):
        parse_config({"name": "a", "samples": {"a": {"generator": "shower", "jets": 10} | keys}})


def test_shard_uses_settings_and_label(tmp_path):
    request = Request("shower", settings=("alpha = 0.2",), cuts=Cuts(0.8))
    shards.prepare_generator(request, tmp_path / "setup")
    shards.generate_shard(request, tmp_path / "setup", 0, 5, 20, tmp_path / "jets.h5")
    jets = jetgauge.read_jets(tmp_path / "jets.h5")
    expected = compute_reference_log_likelihoods(jets, ShowerSettings(0.2, cuts=Cuts(0.8)))
    np.testing.assert_allclose(jets.jet_columns["log_likelihood_ratio"], np.diff(expected)[:, 0])
    assert jets.label.tolist() == [0] * 20


@pytest.mark.slow
def test_workflow_makes_one_shard_for_each_class(tmp_path):
    sample = {"generator": "shower", "jets": 30_000, "settings": ["depth = 5"]}
    run_workflow(tmp_path, {"samples": {"a": sample}}, "--", "jets")
    jets = jetgauge.read_jets(tmp_path / "results/test/jets/a.h5")
    assert len(list(tmp_path.glob("results/test/generated/a/*/*.h5"))) == 2
    assert np.bincount(jets.label).tolist() == [15_000] * 2 and (jets.weight == 1).all()
    expected = np.diff(shower.compute_log_likelihoods(jets, ShowerSettings(depth=5)))[:, 0]
    np.testing.assert_allclose(jets.jet_columns["log_likelihood_ratio"], expected)
