"""The limit study: its verdicts, its plan, and a minimal run through the workflow."""

from copy import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from raw_inputs import REPOSITORY, run_workflow
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import jetgauge
from jetgauge.config.schema import parse_config
from jetgauge.evaluation.roc import compute_auc_difference, compute_roc
from jetgauge.jets.splits import read_split
from jetgauge.results.likelihoods import Likelihoods
from jetgauge.settings import Splits
from jetgauge.studies.limit.plan import LimitPlan
from jetgauge.studies.limit.tables.limit_checks import (
    build_closure_table,
    build_null_table,
    build_real_tagger_table,
    build_scope_table,
)
from jetgauge.studies.plan import Plan
from jetgauge.training.generative import load_surrogate

CONFIG = {
    "samples": {"pythia": {"bundled": "pythia"}, "fake": {"surrogate": "pythia", "jets": 900}},
    "splits": {"train": 400, "validation": 100, "test": 100},
    "seeds": 1,
    "preset": "small",
    "training": {"epochs": 1, "ensemble_size": 1},
    "prediction": {"draws": 2},
    "limit": {
        "sample": "pythia",
        "others": "herwig",
        "samples": {"herwig": {"bundled": "herwig"}},
        "signal": "$top",
        "surrogate": {"layers": 1, "width": 16, "epochs": 3, "max_particles": 6},
        "synthetic": {"train": 600, "validation": 100, "test": 400, "shard_jets": 400},
        "constituents": 2,
        "training_sizes": [],
    },
}


def build_likelihoods(auc, jet_count=40_000, seed=0, halves_of=None):
    """The likelihoods under two unit Gaussians, separated so that their exact ratio has `auc`."""
    label, shift = np.arange(jet_count) % 2, 2**0.5 * norm.ppf(auc)
    x = np.random.default_rng(seed).normal(shift * label)
    header = {"train": "", "test": "", "split": "test", "constituents": [128]}
    header |= {"training_size": 10, "halves_of": halves_of}
    likelihoods = np.stack([norm.logpdf(x), norm.logpdf(x, shift)])[:, None]
    return Likelihoods(np.arange(jet_count), label, np.ones(jet_count), likelihoods, header)


@pytest.mark.parametrize(
    ("null_auc", "claimed_auc", "jet_count", "expected"),
    [
        (0.52, 0.9, 40_000, "passes and the closure test passes: the optimum is an estimate"),
        (0.60, 0.9, 40_000, "null test fails and the closure test passes: the optimum holds for"),
        (0.52, 0.93, 40_000, "closure test fails: the optimum holds for the synthetic jets only"),
        (0.52, 0.87, 40_000, "closure test fails"),
        (0.52, 0.9, 200, "is undecided and the closure test is undecided: the optimum holds for"),
    ],
)
def test_scope_follows_from_the_null_and_closure_verdicts(
    null_auc, claimed_auc, jet_count, expected
):
    nulls = [
        build_likelihoods(auc, jet_count, seed=label, halves_of=label)
        for label, auc in enumerate((0.51, null_auc))
    ]
    truth = build_likelihoods(0.9, jet_count, seed=2)
    claims = [build_likelihoods(auc, jet_count, seed=3) for auc in (0.99, claimed_auc)]
    checks = pd.concat(
        [build_null_table(nulls), build_closure_table(truth, claims, [truth, truth])]
    )
    (row,) = build_scope_table(checks).itertuples()
    assert expected in row.scope
    assert row.null_auc == pytest.approx(null_auc, abs=3 * row.null_auc_err)


@pytest.mark.parametrize(
    ("tagger_auc", "verdict"), [(0.89, "passes"), (0.903, "undecided"), (0.92, "fails")]
)
def test_optimum_that_a_real_tagger_exceeds_is_no_bound(tagger_auc, verdict):
    truth, ratios = build_likelihoods(0.9), build_likelihoods(0.88).compute_scores("ratio")
    tagger = build_likelihoods(tagger_auc).compute_whole_jet_scores("pfn")
    checks = [
        build_null_table([build_likelihoods(0.51, halves_of=0)]),
        build_closure_table(truth, [truth], [truth]),
        build_real_tagger_table(truth.compute_scores(), ratios, [tagger]),
    ]
    (row,) = build_scope_table(pd.concat(checks)).itertuples()
    assert (row.null_test, row.closure_test, row.real_tagger_test) == ("passes", "passes", verdict)
    assert row.is_bound == (verdict == "passes") == ("no bound" not in row.scope)
    assert row.is_bound == ("an estimate for real jets" in row.scope)


@pytest.mark.parametrize(
    ("keys", "model", "tagger"),
    [
        ({}, "continuous", "lund_sets"),
        ({"surrogate": {"width": 30}}, "continuous", "lund_sets"),
        ({"surrogate": {"model": "tokenised"}}, "tokenised", "baseline_transformer"),
        ({"surrogate": {"layers": 4, "width": 128}}, "tokenised", "baseline_transformer"),
        ({"radius": 0.8}, "tokenised", "baseline_transformer"),
    ],
)
def test_surrogate_is_continuous_unless_a_key_needs_the_tokenised_one(keys, model, tagger):
    limit = parse_config({"name": "a"} | CONFIG | {"limit": {"sample": "pythia"} | keys}).limit
    assert (limit.surrogate.model, limit.taggers) == (model, [tagger])


def test_closure_fails_if_the_claimed_auc_is_correct_but_not_reached():
    truth, claim = build_likelihoods(0.9), build_likelihoods(0.9, seed=1)
    noise = np.random.default_rng(2).normal(size=truth.log_likelihood.shape)
    reached = replace(truth, log_likelihood=truth.log_likelihood + 0.7 * noise)
    (row,) = build_closure_table(truth, [claim], [reached]).itertuples()
    assert abs(row.auc - row.true_auc) < 0.005 and row.verdict == "fails"


def test_error_of_auc_difference_matches_repeated_experiments():
    rng, label, results = np.random.default_rng(0), np.arange(600) % 2, []
    for _ in range(400):
        optimal, weight = rng.normal(1.5 * label), rng.uniform(0.5, 2, len(label))
        noisy = optimal + rng.normal(0, 0.5, len(label))
        curves = (compute_roc(label, score, weight) for score in (optimal, noisy))
        results.append(compute_auc_difference(*curves))
    gaps, errors = np.array(results).T
    assert gaps.mean() == pytest.approx(norm.cdf(1.5 / 2**0.5) - norm.cdf(1.5 / 2.5**0.5), abs=2e-3)
    assert errors.mean() == pytest.approx(gaps.std(), rel=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sample": "data"}, "'data' is not one of"),
        ({"sample": "fake"}, "'fake' is synthetic"),
        ({"others": ["pythia"]}, "is the sample itself"),
        ({"samples": {"Pythia": {"bundled": "herwig"}}}, "a name is taken"),
        ({"closure_sizes": [1000]}, "closure_sizes: must be at most"),
        ({"surrogate": {"width": 30, "heads": 4}}, "width must be a multiple of heads"),
        ({"surrogate": {"model": "continuous", "layers": 2}}, "surrogate.layers needs surrogate.m"),
        ({"surrogate": {"model": "cells"}}, "limit.surrogate.model"),
        ({"surrogate": {"epochs": 0}}, "epochs must be at least 1"),
        ({"surrogate": {"top_k": 5000}}, "limit.surrogate.top_k: unknown key"),
        ({"synthetic": {"train": 10**8, "shard_jets": 100}}, "raise shard_jets"),
    ],
)
def test_invalid_limit_section_is_rejected(change, message):
    with pytest.raises(jetgauge.JetgaugeError, match=message):
        parse_config({"name": "a"} | CONFIG | {"limit": CONFIG["limit"] | change})


def test_paper_config_plans_the_published_sizes_with_distinct_shard_seeds():
    raw = yaml.safe_load((REPOSITORY / "config/paper.yaml").read_text())
    config = parse_config(raw)
    limit = LimitPlan(Plan(config), config.limit)
    assert len(config.limit.taggers) == 9 and len(limit.seeds) == 5
    assert [size // 2 for size in config.limit.smaller_sizes] == [10**n for n in range(2, 7)]
    shards = [
        limit.describe_shard(limit.truth, *path.split(".")[0].split("/")[-2:])
        for path in limit.list_shards(limit.truth)
    ]
    assert len({shard["seed"] for shard in shards}) == len(shards)
    assert sum(shard["per_class"] for shard in shards if shard["split"] == "train") == 10**7
    assert limit.get_spec("lorentznet", limit.truth, 0)["training"]["max_particles"] == 128


@pytest.fixture(scope="module", params=["continuous", "tokenised"])
def study(tmp_path_factory, request):
    directory, limit = tmp_path_factory.mktemp("limit"), CONFIG["limit"]
    if request.param == "continuous":
        limit = limit | {"surrogate": {"width": 16, "epochs": 3, "max_particles": 6}}
    run_workflow(
        directory, CONFIG | {"limit": limit}, "--", "limit_study", "results/test/jets/fake.h5"
    )
    return directory / "results/test"


@pytest.mark.slow
def test_synthetic_samples_are_jet_stores_with_exact_likelihoods(study):
    pair = load_surrogate(study / "limit/surrogates/samples/pythia/model.pt")
    truth = jetgauge.read_jets(study / "jets/pythia@synthetic.h5")
    fake = jetgauge.read_jets(study / "jets/fake.h5")
    assert (len(truth), len(fake), fake.label.sum()) == (1100, 900, 450)
    assert not set(truth.id) & set(fake.id) and fake.grid == pair.grid and fake.counts.max() == 6
    assert len(read_split(study / "jets/pythia@synthetic.h5", Splits(), "test")) == 400
    stored = Likelihoods.read(study / "limit/drawn/fake.h5")
    np.testing.assert_array_equal(stored.id, fake.id)
    for label in (0, 1):
        expected = pair.compute_log_likelihood(fake, label)
        np.testing.assert_allclose(stored.log_likelihood[label], expected, atol=1e-4)


@pytest.mark.slow
def test_tables_follow_from_the_stored_likelihoods(study):
    def read_table(name):
        return pd.read_csv(study / f"tables/{name}.csv", keep_default_na=False, na_values=[""])

    limit = read_table("limit")
    stored = Likelihoods.read(study / "limit/drawn/pythia@synthetic.h5")
    assert limit[["study", "constituents"]].to_numpy().tolist() == [
        ["optimum", 6],
        ["optimum", 2],
        ["taggers", 6],
        ["constituents", 2],
    ]
    ratio = np.diff(stored.log_likelihood, axis=0).ravel()
    expected = roc_auc_score(stored.label[-400:], ratio[-400:])
    assert limit["auc"][0] == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(limit["auc"] + limit["auc_gap"], limit["auc"][[0, 1, 0, 1]])
    assert limit["scope"].str.contains("says nothing about real ones").all()
    checks = read_table("limit_checks").query("constituents == 6")
    assert checks["check"].iloc[-1] == "real_tagger_test" and not limit["is_bound"].any()
    assert checks["reached_auc"].iloc[-1] > read_table("limit_fidelity")["auc"][1] - 1e-6
    assert checks["training_size"][:3].tolist() == [200, 200, 400]
    assert limit["null_auc"][0] == checks["auc"][:2].max()
    (row,) = read_table("limit_shortfall").itertuples()
    assert row.from_tagger == pytest.approx(limit["auc_gap"][2])
    assert row.from_generator + row.from_tagger == pytest.approx(limit["auc"][0] - row.auc)
    assert len(read_table("limit_fidelity")) == 8 and len(read_table("limit_reweighting")) == 2
    assert len(list(study.glob("figures/limit_*.pdf"))) == 6
