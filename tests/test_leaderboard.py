"""The leaderboard, the import of external scores, and the custom-tagger example."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import jetgauge
from jetgauge import JetgaugeError
from jetgauge.jets.bundled import BUNDLED
from jetgauge.jets.splits import read_split
from jetgauge.jets.store import write_store
from jetgauge.results.budgets import find_pareto_front
from jetgauge.results.derived_scores import MULTIPLICITY
from jetgauge.results.scores import Scores, read_scores
from jetgauge.settings import Splits
from jetgauge.studies.uncertainty.external_scores import ExternalTask, import_scores
from jetgauge.studies.uncertainty.tables.jet_ids import write_tables
from jetgauge.studies.uncertainty.tables.leaderboard import build_leaderboard

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples/own_tagger"
HEADER = {"tagger": "external", "method": "single", "train": "a", "test": "a", "seed": 0}
HEADER |= {"split": "test", "points": [{}]}


def create_scores(tagger, test, seed, label, mu):
    key = (tagger, "single", "a", test, np.nan, seed, "test", None)
    return Scores(*key, np.arange(len(mu)), label, np.ones(len(mu)), mu, 0 * mu)


def create_observables(label, multiplicity):
    """Return the observables in reverse order of id, so that they are not aligned with scores."""
    jets = pd.DataFrame({"label": label, "weight": 1.0, "n_pf": multiplicity})[::-1]
    return pd.concat(jets.assign(split=split) for split in ("train", "test"))


def test_auc_gap_error_matches_spread_between_test_sets():
    rng, label, rows = np.random.default_rng(0), np.arange(600) % 2, []
    for _ in range(60):
        logit = rng.normal(1.5 * label)
        scores = [create_scores("best", "a", 0, label, 1 / (1 + np.exp(-logit)))]
        samples = {"a": create_observables(label, rng.normal(logit, 0.5))}
        rows.append(build_leaderboard(scores, samples).iloc[1])
    table = pd.DataFrame(rows)
    assert table.auc_gap_err.mean() == pytest.approx(table.auc_gap.std(), rel=0.2)
    assert table.auc_gap_err.mean() < table.auc_err.mean() / 1.5


def test_pareto_front_matches_brute_force():
    rng = np.random.default_rng(0)
    for _ in range(50):
        points = rng.integers(0, 4, (6, 2))
        is_dominated = [
            any(b >= benefit and c <= cost and (b, c) != (benefit, cost) for b, c in points)
            for benefit, cost in points
        ]
        assert find_pareto_front(*points.T).tolist() == [not x for x in is_dominated]


def test_leaderboard_matches_scikit_learn():
    rng, label = np.random.default_rng(0), np.arange(4000) % 2
    separations = {"strong": [2, 1, 1.8], "steady": [1, 1, 1.2], "poor": [0.8, 0.2, 0.8]}
    scores, auc = [], {}
    for tagger, sample_separations in (separations | {"partial": [3, 3]}).items():
        for test, separation in zip("abc", sample_separations, strict=False):
            for seed in (0, 1):
                mu = 1 / (1 + np.exp(-rng.normal(separation * label)))
                auc[tagger, test, seed] = roc_auc_score(label, mu)
                scores.append(create_scores(tagger, test, seed, label, mu))
    jets = create_observables(label, rng.poisson(40 - label))
    limit_rows = pd.DataFrame({"tagger": "strong", "share_of_optimum": [0.5, 0.7], "scope": "toys"})
    table = build_leaderboard(scores, dict.fromkeys("abc", jets), limit_rows).set_index("tagger")

    assert list(table.index) == ["partial", "strong", "steady", "poor", MULTIPLICITY]
    for tagger, worst_sample in (("strong", "b"), ("steady", "c"), ("poor", "b")):
        losses = [1 - auc[tagger, worst_sample, seed] / auc[tagger, "a", seed] for seed in (0, 1)]
        row = table.loc[tagger]
        assert row.auc == pytest.approx((auc[tagger, "a", 0] + auc[tagger, "a", 1]) / 2)
        assert (row.auc_loss, row.auc_loss_on) == (pytest.approx(np.mean(losses)), worst_sample)
        assert row.auc_loss_spread == pytest.approx(np.std(losses, ddof=1))
    assert table.pareto[1:].tolist() == [True, True, False, True]
    assert table.loc["partial", ["auc_loss", "pareto", "auc_c_test"]].isna().all()
    assert table.auc[MULTIPLICITY] == pytest.approx(roc_auc_score(jets.label, -jets.n_pf))
    assert table.share_of_optimum.dropna().to_dict() == {"strong": pytest.approx(0.6)}


@pytest.fixture
def score_rows(real_jets, tmp_path):
    """Write a store, and return its jet_ids table with the score 1 / multiplicity."""
    write_store(tmp_path / "a.h5", [real_jets], {})
    write_tables(tmp_path / "a.h5", tmp_path / "ids.csv", Splits())
    return pd.read_csv(tmp_path / "ids.csv").assign(mu=1 / real_jets.counts)


def import_rows(rows, directory, **options):
    rows.to_csv(directory / "external.csv", index=False, **options)
    task = ExternalTask(HEADER, Splits())
    import_scores(str(directory / "external.csv"), directory / "a.h5", directory / "out.h5", task)
    return read_scores([directory / "out.h5"])[0]


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        (lambda rows: rows.sample(frac=1, random_state=0), {}),
        (lambda rows: rows[rows.split == "test"][["mu", "id"]], {}),
        (lambda rows: pd.concat([rows, rows]), {}),
        (lambda rows: rows.assign(id=rows.id.to_numpy().view(np.int64)), {}),
        (lambda rows: rows.rename(columns=str.upper), {"sep": ";", "decimal": ","}),
    ],
)
def test_external_scores_are_matched_by_id(score_rows, tmp_path, transform, options):
    scores = import_rows(transform(score_rows), tmp_path, **options)
    jets = read_split(tmp_path / "a.h5", Splits(), "test")
    for actual, expected in zip(
        (scores.id, scores.label, scores.mu), (jets.id, jets.label, 1 / jets.counts), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (
            lambda rows: rows.drop(rows.index[rows.split == "test"][:3]),
            "3 of the .* jets .* missing",
        ),
        (lambda rows: rows.astype({"id": float}), "line 2: id is .* not a whole number"),
        (lambda rows: rows.assign(mu=rows.mu - 1), "not a probability"),
        (lambda rows: rows.assign(mu=np.nan), "line 2: mu is ''"),
        (lambda rows: rows.assign(label=1 - rows.label), "labels differ"),
        (lambda rows: pd.concat([rows, rows.assign(mu=0.5)]), "two different rows"),
        (lambda rows: rows.drop(columns="id"), "no header with the columns id and mu"),
    ],
)
def test_invalid_external_scores_raise_error_and_write_no_file(
    score_rows, tmp_path, transform, message
):
    with pytest.raises(JetgaugeError, match=rf"external\.csv: .*{message}"):
        import_rows(transform(score_rows), tmp_path)
    assert not (tmp_path / "out.h5").exists()


@pytest.mark.slow
def test_example_runs_with_fine_tuning_and_external_scores(tmp_path):
    shutil.copytree(EXAMPLE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    for name in config["samples"]:
        jets = jetgauge.read_jets(BUNDLED[name])
        pd.DataFrame({"id": jets.id, "mu": 1 / jets.counts}).to_csv(tmp_path / f"{name}.csv")
    config["taggers"] += ["tuned", "counted"]
    config["training"] = {"ensemble_size": 1}
    config["tagger_options"] |= {
        "tuned": {"fine_tune": {"tagger": "gated", "sample": "herwig"}, "training": {"epochs": 2}},
        "counted": {
            "title": "_$1/{n}",
            "trained_on": "pythia",
            "scores": {name: f"{name}.csv" for name in config["samples"]},
        },
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    targets = ["leaderboard", "performance_vs_resilience", "tagger_roc"]
    command = [Path(sys.executable).with_name("jetgauge"), "run", *targets, "--cores", "1"]
    process = subprocess.run(
        [*command, "--configfile", "config.yaml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-3000:]

    table = pd.read_csv(tmp_path / "results/own/tables/leaderboard.csv", index_col="tagger")
    assert (table.auc[["gated", "pfn", "tuned"]] > table.auc[MULTIPLICITY] + 0.005).all()
    metrics = table.loc[["counted", MULTIPLICITY], ["auc", "rej50", "auc_loss"]]
    np.testing.assert_allclose(*metrics.to_numpy())
    assert table.pretrained_on.dropna().to_dict() == {"tuned": "herwig"}
    assert table.parameters["gated"] == 14 * 48 + 2 * 49 * 48 + 2 * 49
    losses = {
        name: pd.read_csv(tmp_path / f"results/own/models/{name}/pythia/seed0/curves.csv").loss[0]
        for name in ("gated", "tuned")
    }
    assert losses["tuned"] < losses["gated"] - 0.05
    assert (tmp_path / "results/own/figures/performance_vs_resilience.pdf").exists()
