"""Sweeps: their expansion, and the selection of a point on validation jets."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from studies import SMALL, run_workflow, write_samples

from jetgauge import JetgaugeError
from jetgauge.config.schema import parse_config
from jetgauge.io.columns import write_columns
from jetgauge.studies.uncertainty.tables.leaderboard import write_tables

SWEEP = {"training.learning_rate": [0.001, 0.003], "architecture.jet_layers": [[8], [8, 4]]}


def parse_sweep(sweep=SWEEP, **keys):
    options = {"pfn": {"training": {"epochs": 7}, "sweep": sweep}}
    config = {"name": "s", "samples": {"a": {"bundled": "pythia"}}, "tagger_options": options}
    return parse_config(config | {"taggers": ["pfn", "bpn_lite"]} | keys)


def test_sweep_gives_one_tagger_for_each_point():
    config = parse_sweep()
    points = ["pfn-0.001-8", "pfn-0.001-8_4", "pfn-0.003-8", "pfn-0.003-8_4"]
    assert config.taggers == [*points, "bpn_lite"] and list(config.sweep_points) == points
    tagger = config.tagger_configs["pfn-0.003-8_4"]
    assert (tagger.network, tagger.architecture["jet_layers"]) == ("pfn", [8, 4])
    assert (tagger.training.learning_rate, tagger.training.epochs) == (0.003, 7)
    assert tagger.title == "PFN, learning_rate 0.003, jet_layers [8, 4]"
    assert parse_sweep(taggers="pfn-0.003-8_4").tagger_configs == {"pfn-0.003-8_4": tagger}


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"learning_rate": [1]}, "must be training.KEY or architecture.KEY"),
        ({"training.rate": [1]}, "rate: unknown key"),
        ({"training.epochs": [2, 0]}, "pfn-0.*epochs must be at least 1"),
        ({"training.epochs": [2, 2]}, "duplicate tagger name 'pfn-2'"),
        ({"training.epochs": [True]}, "not booleans"),
        ({"training.epochs": []}, "at least 1 item"),
        ({key: [*range(1000)] for key in SWEEP}, "1,000,000 points, and the limit is 100"),
    ],
)
def test_invalid_sweep_is_named(sweep, message):
    with pytest.raises(JetgaugeError, match=message):
        parse_sweep(sweep)


def test_limit_study_needs_one_point_of_a_sweep():
    with pytest.raises(JetgaugeError, match=r"one of its points, such as pfn-0\.001-8"):
        parse_sweep(limit={"sample": "a", "taggers": "pfn"})


def test_point_is_selected_on_validation_jets_even_if_another_wins_on_test_jets(tmp_path):
    rng, label, paths = (
        np.random.default_rng(0),
        np.arange(1000) % 2,
        {"validation": [], "test": []},
    )
    jets = {"id": np.arange(1000, dtype=np.uint64), "label": label, "weight": np.ones(1000)}
    separations = {"lucky": (1, 3), "chosen": (2, 1.5), "poor": (0.5, 2)}
    for tagger, values in separations.items():
        for split, separation in zip(paths, values, strict=True):
            header = {"tagger": tagger, "method": "single", "train": "a", "test": "a", "seed": 0}
            header |= {"split": split, "points": [{}], "widths_converged": None}
            mu = expit(rng.normal(separation * label))[None]
            paths[split].append(path := tmp_path / f"{tagger}.{split}.h5")
            write_columns(path, "scores", jets | {"mu": mu, "sigma_posterior": 0 * mu}, header)
    columns = jets | {"split": 0 * label, "n_pf": np.full(1000, np.nan)}
    write_columns(tmp_path / "a.h5", "observables", columns, {"sample": "a", "splits": ["test"]})
    points = {name: {"sweep": "s", "training.epochs": i} for i, name in enumerate(separations)}
    output = tmp_path / "leaderboard.csv"
    write_tables(paths["test"], paths["validation"], [tmp_path / "a.h5"], output, {}, points, {})
    table = pd.read_csv(output)
    assert table["tagger"].tolist() == ["chosen", "lucky", "poor"]
    assert table["selected"].tolist() == [True, False, False]
    assert table["training.epochs"].tolist() == [1, 0, 2] and table["auc"].idxmin() == 0


@pytest.mark.slow
def test_sweep_trains_on_one_sample_and_explains_its_taggers(tmp_path):
    write_samples(tmp_path)
    options = {"pfn": {"sweep": {"training.learning_rate": [1e-7, 0.01]}}}
    config = SMALL | {"taggers": "pfn", "preset": "small", "tagger_options": options}
    config["observables"] = ["n_pf", "mass", "tau21"]
    targets = ["leaderboard", "tagger_curves", "feature_importance", "observable_ranking"]
    run_workflow(tmp_path, config, *targets, "performance_vs_resilience")
    results = tmp_path / "results/small"
    assert {path.name for path in results.glob("models/*/*")} == {"pythia"}
    leaderboard = pd.read_csv(results / "tables/leaderboard.csv")
    assert leaderboard.loc[leaderboard["selected"].eq(True), "tagger"].tolist() == ["pfn-0.01"]
    assert (leaderboard["jets_per_second"] > 0).sum() == 2
    assert pd.read_csv(results / "figures/tagger_curves.csv")["series"].nunique() == 2
    assert len(pd.read_csv(results / "tables/feature_importance.csv")) == 2 * 7
    assert len(pd.read_csv(results / "tables/observable_ranking.csv")) == 2 * 2 * 3
