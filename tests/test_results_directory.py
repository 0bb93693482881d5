"""Following a study while it runs, and using a copy of its results without its inputs."""

import os
import re
import shutil
import time
from datetime import datetime

import h5py
import nbformat
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from studies import REPOSITORY, SMALL, run_workflow, write_samples

import jetgauge
from jetgauge import JetgaugeError
from jetgauge.cli import main
from jetgauge.config.schema import parse_config
from jetgauge.io.yaml_files import read_yaml
from jetgauge.pipeline.job_logs import open_log
from jetgauge.pipeline.locks import acquire_lock
from jetgauge.pipeline.provenance import read_json
from jetgauge.pipeline.status import describe_status
from jetgauge.pipeline.verification import list_records
from jetgauge.training.epochs import record_epochs

CONFIG = SMALL | {"samples": {"pythia": "pythia.npz"}, "taggers": "pfn", "preset": "small"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_samples(directory, ["pythia"])
    run_workflow(directory, CONFIG, "--", "spectra", "results/small/tables/performance.csv")
    return directory


@pytest.fixture
def copy(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(study / "results/small", tmp_path / "taken home")


def test_copy_gives_tables_scores_and_models(copy):
    study = jetgauge.load_study(copy)
    scores = study.get_scores("pfn", "pythia", "pythia")
    auc = roc_auc_score(scores["label"], scores["mu"], sample_weight=scores["weight"])
    assert study.get_table("performance")["auc"].item() == pytest.approx(auc)
    with h5py.File(copy / "jets/pythia.h5"):  # as a notebook leaves it open
        jets = jetgauge.read_jets(copy / "jets/pythia.h5")
    jets = jets[pd.Index(jets.id).get_indexer(scores.index)]
    assert np.array_equal(scores["n_pf"], jets.counts) and "sigma" not in scores
    mu = jetgauge.predict(study.get_model("pfn", "pythia"), jets)["mu"]
    np.testing.assert_allclose(mu, scores["mu"], atol=1e-2)  # bf16 on some machines
    with pytest.raises(JetgaugeError, match=r"tables has: performance\.csv"):
        study.get_table("perfomance")
    resolved = read_json(copy / "resolved_config.json")
    assert resolved["config"]["splits"]["seed"] == 0
    assert resolved["versions"]["numpy"] == np.__version__
    assert "load_study" in dir(jetgauge)


def test_example_notebook_draws_the_scores(copy, tmp_path, monkeypatch):
    notebook = nbformat.read(REPOSITORY / "examples/study.ipynb", as_version=4)
    nbformat.validate(notebook)
    for name in ("results", "examples"):
        (tmp_path / name).mkdir()
    (tmp_path / "results/demo").symlink_to(copy)
    monkeypatch.chdir(tmp_path / "examples")
    variables = {}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            exec(cell.source, variables)
    counts = [patch.get_data().values.sum() for patch in variables["left"].patches]
    np.testing.assert_allclose(counts, variables["jets"].groupby("label")["weight"].sum())
    assert (tmp_path / "examples/scores.pdf").stat().st_size > 5000


def test_verify_names_changed_missing_and_added_files(copy, capsys):
    assert main(["verify", str(copy)]) == 0
    (copy / "tables/performance.csv").write_text("auc\n1\n")
    (copy / "tables/extra.csv").touch()
    (copy / "jets/pythia.h5").unlink()
    assert main(["verify", str(copy)]) == 1
    assert re.findall(r"home/(\S+): (.*)", capsys.readouterr().err) == [
        ("jets/pythia.h5", "is missing"),
        ("tables/performance.csv", "has changed"),
        ("tables/extra.csv", "has no record"),
    ]


def test_plot_restyles_a_copy_and_keeps_its_numbers(copy, tmp_path, capsys):
    path, style = copy / "figures/spectra.csv", tmp_path / "style.yaml"
    numbers, picture = pd.read_csv(path), path.with_suffix(".png").read_bytes()
    path.unlink()
    style.write_text(
        r"figures: {style: ATLAS, experiment_label: 'ATLAS $\bad{x}$', show_footnotes: no}"
    )
    assert main(["plot", str(copy), "--configfile", str(style)]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(path), numbers)
    assert path.with_suffix(".png").read_bytes() != picture
    assert main(["verify", str(copy)]) == 0
    assert main(["plot", str(copy), "spectrum"]) == 1
    assert "has no figure 'spectrum'; it has spectra" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"figures": {"colors": {"pythia": "blu"}}}, "'blu' for pythia is not"),
        ({"figures": {"colors": {"phytia": "red"}}}, "'phytia' is not one of"),
        ({"figures": {"rc_params": {"text.usetex": True}}}, "text.usetex is not"),
        ({"figures": {"rc_params": {"font.size": "big"}}}, "font.size"),
        ({"observables": ["n_pf", "tau43"]}, "'tau43' is neither a jet column"),
        ({"classes": {"signal": [{"mathtext": r"$\tpo$"}]}}, "is not valid mathtext"),
        ({"working_points": {"pt_bins": 10**7}}, "at most 100 bins"),
        ({"interpolation": {"reweighting": {"folds": 10**5}}}, "from 2 to 20"),
    ],
)
def test_invalid_settings_are_named(changes, message):
    with pytest.raises(JetgaugeError, match=message):
        parse_config(CONFIG | {"samples": {"pythia": {"bundled": "pythia"}}} | changes)


def test_nested_and_recursive_aliases_are_rejected(tmp_path):
    path, lines = tmp_path / "config.yaml", ["x0: &a0 {k: 1}"]
    for level in range(1, 9):
        values = ", ".join(f"k{index}: *a{level - 1}" for index in range(9))
        lines.append(f"x{level}: &a{level} {{{values}}}")
    for text, message in (
        ("\n".join(lines), "1,000,000 values"),
        ("a: &a [*a]", "alias of itself"),
    ):
        path.write_text(text)
        with pytest.raises(JetgaugeError, match=rf"config\.yaml: line .*{message}"):
            read_yaml(path)


def test_failures_are_listed_and_a_retry_appends_to_the_log(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pythia.npz").write_text("no jets")
    output = run_workflow(tmp_path, CONFIG, "--retries", "1", "--", "jets", succeeds=False)
    failure = r"\n  results/small/logs/jets/pythia\.log: pythia\.npz: "
    assert re.search(f"these jobs failed:{failure}.*\n$", output)
    assert (tmp_path / "results/small/logs/jets/pythia.log").read_text().count("=== rule") == 2
    assert main(["status", "--configfile", "study.yaml"]) == 0
    status = capsys.readouterr().out
    assert re.search(f"running: 0\nfailed: 1{failure}", status) and "  train_single: 1" in status


def test_status_estimates_the_end_of_a_training(tmp_path):
    (tmp_path / "logs/models").mkdir(parents=True)
    acquire_lock(str(tmp_path))
    with open_log(tmp_path / "logs/models/a.log", "train_single") as log:
        for epoch, age in ((3, 180), (4, 60)):
            timestamp = datetime.fromtimestamp(time.time() - age)
            print(f"{timestamp:%F %T},000 epoch {epoch} of 10, loss 0.5", file=log)
        assert "a.log: epoch 4 of 10, about 11 min left" in "".join(describe_status(tmp_path, ""))
    assert list(describe_status(tmp_path, ""))[1:4] == ["done: 1", "  models: 1", "running: 0"]


def test_curves_are_written_after_each_epoch(real_jets, tmp_path, monkeypatch):
    path, epoch_counts = tmp_path / "curves.csv", []
    replace_file = os.replace

    def count_epochs(source, target):
        replace_file(source, target)
        epoch_counts.append(len(pd.read_csv(path)))

    monkeypatch.setattr(os, "replace", count_epochs)
    training = jetgauge.Training(epochs=3, ensemble_size=1)
    with record_epochs(path) as rates:
        model = jetgauge.train(real_jets[:64], tagger="pfn", preset="small", training=training)
    assert epoch_counts == [1, 2, 3] and len(rates) == 3
    pd.testing.assert_frame_equal(pd.read_csv(path), pd.DataFrame(model.curves))


@pytest.mark.slow
def test_repeat_gives_the_same_checksums(study, tmp_path):
    write_samples(tmp_path, ["pythia"])
    run_workflow(tmp_path, CONFIG, "--", "spectra", "results/small/tables/performance.csv")
    first, second = (
        {
            x.relative_to(root): read_json(record)["sha256"]
            for x, record in list_records(root).items()
        }
        for root in (study / "results/small", tmp_path / "results/small")
    )
    assert first == second and {".pt", ".h5", ".csv", ".pdf"} <= {x.suffix for x in first}
