"""A study whose taggers are a score column, a score file and an ONNX network."""

import numpy as np
import pandas as pd
import pytest
from onnx_networks import compute_expected_mu, write_network
from sklearn.metrics import roc_auc_score
from studies import run_workflow

import jetgauge
from jetgauge.config.schema import parse_config
from jetgauge.io.tables import read_table, write_csv
from jetgauge.jets.store import read_store, write_store
from jetgauge.results.scores import read_scores
from jetgauge.settings import Splits
from jetgauge.studies.external import ExternalPlan
from jetgauge.studies.interpolation.tables.calibration import build_calibration_table
from jetgauge.studies.uncertainty.external_scores import ExternalTask, copy_score_columns

SAMPLES = {
    "nominal": {"bundled": "pythia"},
    "weighted": {"base_sample": "nominal", "weight_column": "w"},
    "scaled": {"base_sample": "nominal", "momentum_scale": 0.98},
    "both": {"base_sample": "scaled", "weight_column": "w"},
}


def create_plan(**options):
    config = {"name": "x", "samples": SAMPLES, "taggers": ["t"], "tagger_options": {"t": options}}
    return ExternalPlan(parse_config(config))


@pytest.mark.parametrize("options", [{"score_column": "gn2"}, {"scores": {"nominal": __file__}}])
def test_only_variations_of_weights_inherit_scores(options):
    plan = create_plan(**options)
    reasons = {sample: plan.explain_missing_scores("t", sample) for sample in SAMPLES}
    assert reasons["nominal"] is reasons["weighted"] is None
    assert "scaled" in reasons["scaled"] and "both" in reasons["both"]
    assert len(plan.list_scores(list(SAMPLES))) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"onnx_file": "model.onnx"}, "preprocess_file is required with onnx_file"),
        ({"score_column": "a", "scores": {"nominal": "model.onnx"}}, "needs one of"),
        ({"score_column": "a", "signal_outputs": "q"}, "signal_outputs is not allowed"),
        ({"score_column": "a", "network": "pfn"}, "network is not allowed"),
        ({"scores": {"scaled": "model.onnx"}}, "no file for the sample nominal"),
        ({"onnx_file": "model.onnx", "preprocess_file": "model.onnx"}, "model.onnx: not JSON"),
        ({"onnx_file": "model.onnx", "preprocess_file": "preprocess.json"}, "name the signal"),
    ],
)
def test_invalid_source_is_rejected_before_any_job(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_network(tmp_path)
    with pytest.raises(jetgauge.JetgaugeError, match=message):
        create_plan(**options)


@pytest.mark.parametrize(
    ("column", "message"), [("gn2", "for 1 jets.* jet 7"), ("x", "no jet column")]
)
def test_missing_or_nan_score_column_writes_no_file(column, message, real_jets, tmp_path):
    values = np.where(np.arange(20) == 7, np.nan, 0.5)
    write_store(tmp_path / "a.h5", [real_jets[:20].add_jet_columns(gn2=values)], {})
    task = ExternalTask({"tagger": "t", "test": "a", "split": "all"}, Splits())
    with pytest.raises(jetgauge.JetgaugeError, match=message):
        copy_score_columns([tmp_path / "a.h5"], [tmp_path / "out.h5"], [task], column)
    assert not (tmp_path / "out.h5").exists()


def test_calibration_table_without_probabilities_is_read_as_empty(tmp_path):
    write_csv(build_calibration_table([]), tmp_path / "calibration.csv")
    assert read_table(tmp_path / "calibration.csv").empty


def test_study_scores_external_taggers_without_torch(pythia, tmp_path):
    particles, label = (x[:400] for x in pythia)
    counts = (particles[..., 0] > 0).sum(axis=1)
    np.savez(tmp_path / "jets.npz", X=particles, y=label, logit=40.0 - counts)
    write_network(tmp_path)
    (tmp_path / "torch.py").write_text("raise ImportError('torch was imported')")
    network = {"onnx_file": "model.onnx", "preprocess_file": "preprocess.json"}
    config = {
        "name": "x",
        "samples": {"nominal": "jets.npz", "scaled": {"base_sample": "nominal", "min_pt": 2}},
        "reweight_spectra": [],
        "taggers": ["column", "net"],
        "tagger_options": {
            "column": {"score_column": "logit"},
            "net": network | {"signal_outputs": "q", "background_outputs": "label_g"},
        },
    }
    results = tmp_path / "results/x"
    paths = [f"results/x/scores/{x}/nominal/seed0/nominal.all.h5" for x in ("column", "net")]
    env = {"PYTHONPATH": f"{tmp_path}:{jetgauge.__path__[0]}/.."}
    run_workflow(tmp_path, config, "results/x/tables/performance.csv", *paths, env=env)

    jets = read_store(results / "jets/nominal.h5")
    jets = jets[np.argsort(jets.id)]
    column, net = read_scores(tmp_path / path for path in paths)
    np.testing.assert_array_equal(column.mu, 40 - jets.counts)
    np.testing.assert_allclose(net.mu, compute_expected_mu(jets), atol=1e-6)
    table = pd.read_csv(results / "tables/performance.csv", index_col=["tagger", "test"])
    assert list(table.index) == [("column", "nominal"), ("net", "nominal"), ("net", "scaled")]
    assert table.filter(like="sigma").isna().all(axis=None)
    assert table.ece.isna().tolist() == [True, False, False]
    (test_scores,) = read_scores([results / "scores/column/nominal/seed0/nominal.test.h5"])
    assert table.auc.iloc[0] == pytest.approx(roc_auc_score(test_scores.label, test_scores.mu))
    assert table.auc.iloc[1] != table.auc.iloc[2]
