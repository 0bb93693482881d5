"""The leaderboard and the working points of a tagger that has an ensemble."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from jetgauge.io.tables import read_table, write_csv
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.style import Style
from jetgauge.results.scores import Scores
from jetgauge.settings import WorkingPoints
from jetgauge.studies.uncertainty.figures.leaderboard import plot_performance_vs_resilience
from jetgauge.studies.uncertainty.tables.leaderboard import build_leaderboard
from jetgauge.studies.uncertainty.tables.working_points import build_working_point_table

IDS = np.arange(2000, dtype=np.uint64)
LABEL = np.arange(2000) % 2
# A sample without particles.
COLUMNS = {"label": LABEL, "pt": 400.0 + IDS / 10, "rapidity": np.nan, "n_pf": np.nan}
SAMPLES = dict.fromkeys("ab", pd.DataFrame(COLUMNS, pd.Index(IDS, name="id")))


def create_scores(test, separation, split="test"):
    rng = np.random.default_rng(len(split) + ord(test))
    replicas = expit(rng.normal(size=2000) + (separation + np.r_[-0.2, 0, 0.2][:, None]) * LABEL)
    key = ("net", "single", "a", test, np.nan, 0, split, None)
    mu = replicas.mean(axis=0)
    return Scores(*key, IDS, LABEL, np.ones(2000), mu, np.nan * mu, replicas=replicas)


def test_leaderboard_has_the_errors_from_training(tmp_path):
    ensemble = [create_scores("a", 1.5), create_scores("b", 1)]
    single = [replace(x, tagger="column", mu=x.replicas[0], replicas=None) for x in ensemble]
    write_csv(build_leaderboard(ensemble + single, SAMPLES), tmp_path / "table.csv")
    table = read_table(tmp_path / "table.csv")
    net, column = (row for _, row in table.iterrows())
    own, other = (np.array([roc_auc_score(LABEL, mu) for mu in x.replicas]) for x in ensemble)
    assert net.members == 3 and net.auc_training_err == pytest.approx(own.std(ddof=1))
    assert net.auc_loss_training_err == pytest.approx((other / own).std(ddof=1))
    assert column.auc_gap_err > net.auc_training_err
    assert column[["members", "auc_training_err", "auc_loss_training_err"]].isna().all()

    style = Style({"a": "A", "b": "B"}, "top", "QCD", {"net": "Net", "column": "Column"})
    marks = plot_performance_vs_resilience.function(Drawing(), style, table).set_index("series")
    assert marks.y_high["Net"] - marks.y["Net"] == pytest.approx(net.auc_training_err)


def test_working_points_have_the_errors_from_training():
    test = create_scores("a", 1.5)
    scores = [create_scores("a", 1.5, "validation"), test]
    table = build_working_point_table(scores, SAMPLES, WorkingPoints((0.5,)))
    assert table.variable.tolist() == ["all", "pt", "pt", "pt"] and table.seed.isna().all()
    efficiencies = (test.replicas[:, LABEL == 1] >= table.threshold[0]).mean(axis=1)
    assert table.signal_eff_training_err[0] == pytest.approx(efficiencies.std(ddof=1))
