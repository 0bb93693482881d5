import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jetgauge
from jetgauge.cli import main
from jetgauge.jets.store import write_store

SCORES_CSV = "label,mu,weight\n1,0.9,2\n0,0.25,1\n1,0.4,1.5\n0,0.5,1\n0,0.125,0.5\n"


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


def test_commands_from_a_file_to_metrics_match_the_library(pythia, real_jets, tmp_path, capsys):
    arrays, store, model, scores = map(tmp_path.joinpath, ("a.npz", "a.h5", "new/m.pt", "s.csv"))
    weight = np.linspace(1, 2, 600)
    np.savez(arrays, X=pythia[0], y=pythia[1], weight=weight)
    assert run_command("convert", arrays, "-o", store) == 0

    assert run_command("observables", store, "-o", tmp_path / "o.csv") == 0
    expected = jetgauge.observables(real_jets).assign(weight=weight)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "o.csv"), expected, check_dtype=False)

    options = ["--epochs", 1, "--seed", 5, "--threads", 1, "--kept-draws", 3, "--device", "cpu"]
    options += ["--ensemble-size", 2]
    assert run_command("train", store, "-o", model, *options) == 0
    assert run_command("predict", model, arrays, "-o", scores, "--draws", 3, "--device", "cpu") == 0
    training, cpu = (
        jetgauge.Training(1, kept_draws=3, ensemble_size=2),
        jetgauge.Hardware("cpu", threads=1),
    )
    reference = jetgauge.train(
        real_jets.scale_weights(weight), training=training, seed=5, hardware=cpu
    )
    expected = jetgauge.predict(reference, real_jets, draws=3, hardware=cpu)
    pt = jetgauge.observables(real_jets).pt
    expected = expected.assign(pt=pt, weight=weight)
    pd.testing.assert_frame_equal(pd.read_csv(scores)[list(expected)], expected, check_dtype=False)

    capsys.readouterr()
    assert run_command("evaluate", scores) == 0
    metrics = jetgauge.evaluate(expected.label, expected.mu, weight)
    finite = {name: value if np.isfinite(value) else None for name, value in metrics.items()}
    assert json.loads(capsys.readouterr().out) == pytest.approx(finite)


def test_train_takes_settings_of_the_config(real_jets, tmp_path, capsys):
    write_store(store := tmp_path / "jets.h5", [real_jets[:64]], {})
    command = ["train", store, "-o", tmp_path / "m.pt", "--tagger=pfn", "--ensemble-size=1"]
    command += ["--epochs=1", "--threads=1", "--set", "training.learning_rate=2e-3", "--set"]
    assert run_command(*command, "architecture.jet_layers=[8, 4]") == 0
    model = jetgauge.load_model(tmp_path / "m.pt")
    assert model.provenance["training"]["learning_rate"] == 0.002
    assert model.network.out.in_features == 4
    assert run_command(*command, "splits.train=20", "--set", "min_pt=2") == 0
    model = jetgauge.load_model(tmp_path / "m.pt")
    assert (model.provenance["jets"], model.min_pt) == (20, 2)
    for setting, message in (
        ("training.rate=1", "rate: unknown key"),
        ("training.optimiser=sgd2", "optimiser: Input should be"),
        ("hardware.steps=fast", "hardware.steps: Input should be"),
        ("architecture.depth=1", "pfn has no setting 'depth'"),
    ):
        assert run_command(*command, setting) == 1
        assert message in capsys.readouterr().err


def test_bundled_model_outperforms_multiplicity_on_unseen_jets(real_jets, tmp_path):
    write_store(store := tmp_path / "jets.h5", [real_jets], {})
    scores = tmp_path / "scores.csv"
    assert run_command("predict", "bundled:quark_gluon", store, "-o", scores, "--draws", 8) == 0
    table = pd.read_csv(scores)
    multiplicity_auc = jetgauge.evaluate(table.label, 1 / real_jets.counts)["auc"]
    assert jetgauge.evaluate(table.label, table.mu)["auc"] > multiplicity_auc + 0.03
    assert abs(table.mu.mean() - table.label.mean()) < 0.04
    assert 0.005 < table.sigma.mean() < 0.05 and table.out_of_range.mean() < 0.01
    assert jetgauge.bundled("quark_gluon").stat().st_size < 2e6  # four networks


def test_bundled_names_ignore_case_and_reject_paths(tmp_path, capsys):
    assert run_command("convert", "Bundled:Sherpa", "-o", tmp_path / "jets.h5") == 0
    jets = jetgauge.read_jets(tmp_path / "jets.h5")
    assert np.bincount(jets.label).tolist() == [6000, 6000] and (jets.weight < 0).any()
    with pytest.raises(SystemExit):
        run_command("convert", "bundled:../cli", "-o", tmp_path / "jets.h5")
    assert "the names are herwig, pythia, sherpa" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SCORES_CSV.replace("\n", "\r\n"),
        SCORES_CSV.replace(",", ";").replace(".", ","),
        SCORES_CSV.replace(",", "\t").upper(),
        SCORES_CSV.replace(",", "  "),
        SCORES_CSV.replace(",", " , ").replace("weight", "Weights"),
        SCORES_CSV.replace("weight", "MC_Weight"),
        SCORES_CSV.replace("\n0,0.25", '\n# from, "a\n0,0.25'),
        SCORES_CSV.replace("\n", '\n"#7",', 5).replace("label", "name,label"),
        SCORES_CSV.replace("weight", "weight,note").replace("0.9,2", '0.9,2,"two\nlines"'),
        "Scores by label and mu, 2027\n\n" + SCORES_CSV.replace("\n0,0.5", "\n,,\n\n0,0.5"),
        "# " + SCORES_CSV.replace("\n1,", "\nTrue,").replace("\n0,", "\nFalse,"),
        SCORES_CSV.replace("\n0,0.5", "\nlabel,mu,weight\n0,0.5").replace("\n", ",\n"),
    ],
)
def test_evaluate_reads_csv_dialects(text, tmp_path, capsys):
    (tmp_path / "scores.csv").write_text(text, encoding="utf-8", newline="")
    assert run_command("evaluate", tmp_path / "scores.csv") == 0
    # Of the 3.5 x 2.5 weighted pairs, only (0.4, 0.5) is in the wrong order.
    assert json.loads(capsys.readouterr().out)["auc"] == pytest.approx(1 - 1.5 / 8.75)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("label,mu\n", "no rows"),
        (SCORES_CSV.replace("0.4", ""), "line 4: mu is ''"),
        (SCORES_CSV.replace("0.4", "nan"), "mu nan"),
        (SCORES_CSV.replace("0.4", "0,4"), "line 4 has 4 fields"),
        (SCORES_CSV.replace(",", ";").replace("1.5", "1,500"), "decimal point"),
        (SCORES_CSV.replace("weight", "pileup_weight"), "whether 'pileup_weight' is the event"),
        (SCORES_CSV.replace("weight", "note").replace("0.9,2", '0.9,"2'), "line 2 opens a quote"),
        (SCORES_CSV.replace("weight", "MU"), "two columns named mu"),
        (SCORES_CSV.replace("\n0,", "\n1,"), "both classes"),
    ],
)
def test_evaluate_reports_invalid_scores_in_one_line(text, message, tmp_path, capsys):
    (tmp_path / "scores.csv").write_text(text)
    assert run_command("evaluate", tmp_path / "scores.csv") == 1
    output, error = capsys.readouterr()
    assert not output and error.count("\n") == 1 and "scores.csv" in error and message in error


@pytest.mark.parametrize("command", ["convert", "observables", "train"])
def test_failed_command_preserves_existing_output_and_input(command, pythia, tmp_path, capsys):
    particles = pythia[0].copy()
    np.savez(tmp_path / "bad.npz", X=particles[:100], y=pythia[1][:100])
    options = ["-o", tmp_path / "out", *["--epochs=1", "--threads=1"] * (command == "train")]
    assert run_command(command, tmp_path / "bad.npz", *options) == 0
    earlier = (tmp_path / "out").read_bytes()
    particles[500, 0, 0] = -1
    np.savez(tmp_path / "bad.npz", X=particles, y=pythia[1])
    assert run_command(command, tmp_path / "bad.npz", *options) == 1
    assert "bad.npz: jet 500 has a particle with pT -1" in capsys.readouterr().err
    assert run_command(command, tmp_path / "bad.npz", "-o", tmp_path / "bad.npz") == 1
    assert "overwrite an input" in capsys.readouterr().err
    assert (tmp_path / "out").read_bytes() == earlier
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.npz", "out"]


def test_invalid_options_are_reported_with_their_values(tmp_path, capsys):
    assert run_command("convert", "bundled:pythia", "-o", tmp_path) == 1
    assert f"--output {tmp_path} is a directory" in capsys.readouterr().err
    assert run_command("convert", "a.npy", "b.npy", "--labels", "y.npy", "-o", tmp_path / "a") == 1
    assert "--labels y.npy requires exactly one input file, got 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("modules", "blocked_packages"),
    [
        ("cli, jetgauge.studies.plan", "torch numba pandas snakemake"),
        (
            "studies.uncertainty.tables.performance, jetgauge.report.figures, "
            "jetgauge.studies.interpolation.figures.closure",
            "torch numba snakemake",
        ),
        (
            "training.classifier, jetgauge.training.prediction, jetgauge.jets.splits",
            "particle pydantic matplotlib snakemake yaml",
        ),
    ],
)
def test_layers_load_without_the_packages_of_other_layers(modules, blocked_packages):
    block = f"import sys; sys.modules.update(dict.fromkeys({blocked_packages.split()}))"
    code = f"{block}; import jetgauge.{modules}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
