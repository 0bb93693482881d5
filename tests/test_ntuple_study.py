"""An ntuple with three classes and an extra feature reaches the report from a config alone."""

import awkward as ak
import numpy as np
import pandas as pd
from raw_inputs import create_padded_jets, run_workflow, write_jetclass

import jetgauge

JET_COUNT = 1200


def test_three_classes_and_d0_are_trained_on_and_reported(tmp_path):
    """Only d0 tells the classes apart, and the second sample is a scaled copy of the first."""
    polar, vectors, _ = create_padded_jets(JET_COUNT, width=20)
    classes = np.resize(["Tbqq", "QCD", "Hbb", "Tbl"], JET_COUNT)
    counts = (polar[..., 0] > 0).sum(axis=1)
    mean = np.repeat(np.select([classes == "Tbqq", classes == "Hbb"], [1, -1]), counts)
    d0 = ak.unflatten(np.random.default_rng(1).normal(mean), counts)
    for name, scale in (("nominal", 1), ("scaled", 1.02)):
        write_jetclass(tmp_path / f"{name}.root", polar, scale * vectors, classes, part_d0val=d0)
    config = {
        "samples": {"nominal": "nominal.root", "scaled": "scaled.root"},
        "classes": {"signal": "top", "background": ["QCD", "Hbb"]},
        "extra_features": {"particles": ["d0"]},
        "taggers": ["pfn"],
        "preset": "small",
        "seeds": 1,
        "training": {"epochs": 10, "batch_size": 32, "ensemble_size": 1},
    }
    root = tmp_path / "results/test"
    tables = [f"results/test/tables/{name}.csv" for name in ("performance", "samples")]
    run_workflow(tmp_path, config, "--", *tables)

    model = jetgauge.load_model(root / "models/pfn/nominal/seed0/model.pt")
    assert model.network.inputs.output_count == 3
    assert pd.read_csv(root / "tables/performance.csv")["auc"].min() > 0.85
    samples = pd.read_csv(root / "tables/samples.csv")
    is_matchable = (counts >= 4)[classes != "Tbl"]
    assert samples["jets"].tolist() == [900, 900]
    assert 0.9 * is_matchable.sum() < samples["matched_jets"][1] <= is_matchable.sum()
