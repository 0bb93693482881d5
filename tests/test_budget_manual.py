"""The files and commands of docs/uncertainty.md, run as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from manual_pages import list_code_blocks
from onnx_networks import compute_expected_mu, write_network
from studies import REPOSITORY

import jetgauge
from jetgauge.jets.bundled import BUNDLED

JET_COUNT = 3000


def list_blocks(language):
    return [text for info, text in list_code_blocks("uncertainty") if info == language]


def write_ntuple(path, generator, first_event):
    """Return the jets, and their varied weights."""
    jets = jetgauge.read_jets(BUNDLED[generator])[:JET_COUNT]
    varied_weight = np.exp(0.01 * (jets.counts - 40))
    columns = {"clus_pt": 1000 * jets.pt, "clus_eta": jets.rapidity, "clus_phi": jets.phi}
    branches = {name: ak.unflatten(values, jets.counts) for name, values in columns.items()}
    branches |= {"truth": np.where(jets.label, 2, 21), "evt": first_event + np.arange(JET_COUNT)}
    branches |= {"mc_weight": jets.weight, "fsr_up_weight": varied_weight}
    path.parent.mkdir()
    with uproot.recreate(path) as file:
        file.mktree("Events", branches)
    return jets, varied_weight


@pytest.mark.slow
def test_manual_goes_from_ntuple_and_onnx_file_to_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jets, varied_weight = write_ntuple(tmp_path / "nominal/jets_0.root", "pythia", 0)
    write_ntuple(tmp_path / "herwig/jets_0.root", "herwig", JET_COUNT)
    write_network(tmp_path)
    for name, text in zip(("mapping.yaml", "study.yaml"), list_blocks("yaml"), strict=True):
        (tmp_path / name).write_text(text)
    (tmp_path / "torch.py").write_text("raise ImportError('torch was imported')")
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{REPOSITORY / 'src'}"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    inspection, run = (
        subprocess.run(["bash", "-c", block], env=env, capture_output=True, text=True)
        for block in list_blocks("bash")
    )
    assert "clus_pt" in inspection.stdout
    assert run.returncode == 0, run.stderr[-3000:]

    budget = pd.read_csv("results/mine/tables/uncertainty.csv")
    assert set(budget.uncertainty_source) == {
        "cluster",
        "shower",
        "systematic",
        "statistics",
        "total",
    }
    entries = pd.read_csv("results/mine/tables/uncertainty_entries.csv")
    assert entries.is_paired.eq(entries["sample"] != "herwig").all()
    selection = "pt_low.isna() and target_signal_efficiency == 0.5 and quantity == 'rejection'"
    row = entries.query(f"{selection} and sample == 'fsr_up'").iloc[0]
    stored = jetgauge.read_jets("results/mine/jets/nominal.h5")
    mu, is_signal = compute_expected_mu(jets), jets.label == 1
    for value, weight in ((row.reference_value, 1), (row.varied_value, varied_weight)):
        weight = weight * stored.weight
        threshold = np.quantile(
            mu[is_signal], 0.5, weights=weight[is_signal], method="inverted_cdf"
        )
        efficiency = np.average(mu[~is_signal] >= threshold, weights=weight[~is_signal])
        assert value == pytest.approx(1 / efficiency, rel=0.005)
    total = budget.query(f"{selection} and uncertainty_source == 'total'").relative_uncertainty
    page = Path("results/mine/report.html").read_text(encoding="utf-8")
    reported_percent = re.search(r"a total uncertainty of ([\d.]+)", page)[1]
    assert float(reported_percent) == pytest.approx(100 * total.item(), abs=0.5)

    namespace = {}
    exec(list_blocks("python")[0], namespace)
    assert namespace["cut"].select_jets([0, 1], [510, 540], [40, 55]).tolist() == [False, True]
