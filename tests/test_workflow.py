"""A small study through Snakemake, in a directory whose name has a space."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from studies import run_workflow, write_samples

import jetgauge
from jetgauge.io.columns import read_columns
from jetgauge.jets.bundled import BUNDLED
from jetgauge.jets.splits import SPLITS, assign_splits, read_split
from jetgauge.report.figures import list_figure_names
from jetgauge.settings import Splits
from jetgauge.studies.interpolation.claims import CLAIMS

SAMPLES = {"py-8.3": "pythia", "NA": "herwig", "data_like": "sherpa"}
FIRST, SECOND, CALIBRATION = "NA", "py-8.3", "data_like"
PAIR = f"{FIRST}+{SECOND}"
CONFIG = {
    "name": "small",
    "samples": {name: {"files": f"{name}.npz"} for name in SAMPLES}
    | {SECOND: {"files": f"{SECOND}.npz", "title": r"$\bad{x} & 100%"}},
    "splits": {"shares": [2, 1, 1], "train": 500},
    "seeds": 1,
    "training": {"epochs": 2, "batch_size": 32, "kept_draws": 3, "ensemble_size": 1},
    "prediction": {"draws": 3},
    "hardware": {"device": "cpu"},
    "interpolation": {"pairs": [[FIRST, SECOND]], "r": [0.5]}
    | {"methods": ["joint", "mixed", "conditional"]},
    "training_sizes": {100: 3},
}
# The changes that ask for every design, which takes twice as many jobs.
COMPLETE = {
    "interpolation": {"pairs": [[FIRST, SECOND]], "r": [0.5], "calibration": CALIBRATION}
    | {"strengths": [10]},
    "claims": {"pythia": SECOND, "herwig": FIRST, "sherpa": CALIBRATION},
}
TARGETS = ["all", "weak", "several", "adversarial", "full_report"]


def run_study(directory, *arguments, succeeds=True, **changes):
    return run_workflow(directory, CONFIG | changes, "--cores", "2", *arguments, succeeds=succeeds)


def count_planned_jobs(directory, *arguments, **changes):
    output = run_study(directory, *arguments, "--dry-run", **changes)
    return {rule: int(count) for rule, count in re.findall(r"(?m)^(\w+) +(\d+)$", output)}


def filter_trainings(jobs):
    prefixes = ("train_", "learn_weights", "run_closure_test")
    return {rule: count for rule, count in jobs.items() if rule.startswith(prefixes)}


def read_table(directory, name):
    path = directory / f"results/small/tables/{name}.csv"
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def create_study(tmp_path_factory, *targets, **changes):
    directory = tmp_path_factory.mktemp("a study")
    for name, bundled in SAMPLES.items():
        with np.load(BUNDLED[bundled]) as archive:
            weight = np.random.default_rng(0).gamma(8, size=1200) * len(name)
            arrays = {key: archive[key][:1200] for key in ("X", "y")}
            np.savez(directory / f"{name}.npz", **arrays, weight=weight)
    run_study(directory, *targets, **changes)
    return directory


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return create_study(tmp_path_factory)


@pytest.fixture(scope="module")
def complete_study(tmp_path_factory):
    return create_study(tmp_path_factory, *TARGETS, **COMPLETE)


def test_report_shows_the_default_figures_and_the_demo_config_is_not_inherited(study):
    assert [path.name for path in (study / "results").iterdir()] == ["small"]
    page = (study / "results/small/report.html").read_text()
    names = {path.stem for path in study.glob("results/small/figures/*.pdf")}
    assert {"roc_matrix", "interpolation_methods"} < names
    assert all(f'<figure id="{name}">' in page for name in names)


@pytest.mark.slow
def test_every_figure_is_drawn(complete_study):
    page = (complete_study / "results/small/full_report.html").read_text()
    assert "Recommended r without labels" in page
    # These need sections of the config that have their own tests.
    skipped = ("limit_", "data_vs_simulation", "scale_factors", "rejection_vs_uncertainty")
    skipped += ("uncertainty_budget", "uncertainty_entries")
    skipped += ("scaling_extrapolation", "optimum_distance")
    for name in (name for name in list_figure_names() if not name.startswith(skipped)):
        assert f'<figure id="{name}">' in page
        assert (
            (complete_study / f"results/small/figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        )
        assert (complete_study / f"results/small/figures/{name}.png").stat().st_size > 10_000
    assert set(read_table(complete_study, "performance")["test"]) == {*SAMPLES, "combined"}
    assert "Nothing to be done" in run_study(complete_study, *TARGETS, **COMPLETE)


def test_performance_table_follows_from_the_model_and_the_input_file(study):
    model = jetgauge.load_model(study / f"results/small/models/bpn_lite/{FIRST}/seed0/model.pt")
    stored, _ = read_columns(
        study / f"results/small/scores/bpn_lite/{FIRST}/seed0/{SECOND}.test.h5", "scores"
    )
    jets = jetgauge.read_jets(study / f"{SECOND}.npz")
    jets = jets[np.isin(jets.id, stored["id"])]
    mu = jetgauge.predict(model, jets, draws=3, hardware=jetgauge.Hardware("cpu")).mu
    rows = read_table(study, "performance").query("test == @SECOND")
    expected = pytest.approx(roc_auc_score(jets.label, mu, sample_weight=jets.weight), abs=2e-4)
    assert rows.query("method == 'single' and train == @FIRST")["auc"].item() == expected
    assert rows.query("method == 'mixed' and r == 0")["auc"].item() == expected
    assert read_table(study, "auc_matrix").set_index("test \\ train").loc[SECOND, FIRST] == expected
    assert (
        r"\$\textbackslash{}bad\{x\} \& 100\%"
        in (study / "results/small/tables/auc_matrix.tex").read_text()
    )


@pytest.mark.slow
def test_default_designs_exclude_those_of_the_optional_targets(complete_study):
    rows = read_table(complete_study, "training_curves")[["method", "train"]].drop_duplicates()
    onward_paths = [f"{start}+{CALIBRATION}" for start in (FIRST, f"{PAIR}@0.5", SECOND)]
    assert rows.to_numpy().tolist() == [
        *(["single", name] for name in SAMPLES),
        ["joint", PAIR],
        ["mixed", PAIR],
        *(["conditional", path] for path in (PAIR, *onward_paths)),
    ]


def test_combined_sample_weights_all_samples_equally(study):
    rows = read_table(study, "performance").query(
        "method == 'conditional' and train == @PAIR and r == 1"
    )
    brier = rows.set_index("test")["brier"]
    assert brier["combined"] == pytest.approx(brier[list(SAMPLES)].mean())


@pytest.mark.slow
def test_every_r_has_the_same_training_size(complete_study):
    paths = complete_study.glob("results/small/models/bpn_lite/**/model.pt")
    paths = [path for path in paths if not {"smaller", "joint"} & {*path.parts}]
    models = (jetgauge.load_model(path) for path in paths if "weak" not in path.parts)
    sizes = {model.provenance["jets"] for model in models}
    assert len(paths) == 14 and sizes == {500}


def test_training_sizes_set_the_jet_count_and_the_epochs(study):
    path = study / f"results/small/models/bpn_lite/smaller/{SECOND}/jets100/seed0/model.pt"
    model, rows = jetgauge.load_model(path), read_table(study, "training_size")
    assert (model.provenance["jets"], len(model.curves)) == (100, 3)
    assert rows[["training_size", "epochs"]].to_numpy().tolist() == [[100, 3], [500, 2]]
    full_size_auc = read_table(study, "auc_matrix").set_index("test \\ train").loc[SECOND, SECOND]
    assert rows["auc"].iloc[1] == full_size_auc


@pytest.mark.slow
def test_claims_use_the_sample_assigned_to_each_generator(complete_study):
    rows = read_table(complete_study, "claims").set_index("id")
    # The first omitted claim needs two seeds, and the second two values of `strengths`.
    assert set(CLAIMS) - set(rows.index) == {"choice_is_below_the_scatter", "decorrelation_hurts"}
    auc = read_table(complete_study, "auc_matrix").set_index("test \\ train").loc[SECOND, SECOND]
    headline = rows.loc["headline_auc"]
    assert headline["value"] == pytest.approx(auc) and headline["paper_value"] == 0.9
    assert headline[["verdict", "jets", "jets_needed"]].tolist() == ["undecided", 500, 400_000]
    observables = read_table(complete_study, "observable_performance").query("split == 'test'")
    gain = auc - observables.query("sample == @SECOND and observable == 'n_pf'")["auc"].item()
    assert rows.loc["beats_multiplicity", "value"] == pytest.approx(gain)
    assert rows.loc["smallest_width", "verdict"] == "undecided"
    assert "not converged" in rows.loc["smallest_width", "note"]


def test_working_point_is_fixed_on_validation_jets(study):
    directory = study / f"results/small/scores/bpn_lite/{FIRST}/seed0"
    rows = read_table(study, "working_points").query("train == @FIRST and target == 0.5")
    threshold = rows["threshold"].iloc[0]

    def compute_efficiency(name, label):
        scores, _ = read_columns(directory / name, "scores")
        jet_mask = scores["label"] == label
        is_selected = scores["mu"][0, jet_mask] >= threshold
        return np.average(is_selected, weights=scores["weight"][jet_mask])

    assert compute_efficiency(f"{FIRST}.validation.h5", 1) == pytest.approx(0.5, abs=0.02)
    shift = compute_efficiency(f"{SECOND}.test.h5", 0) - compute_efficiency(f"{FIRST}.test.h5", 0)
    shifted_rows = rows.query("test == @SECOND")
    inclusive_row = shifted_rows.query("variable == 'all'")
    assert inclusive_row["background_shift"].item() == pytest.approx(shift)
    assert shifted_rows.groupby("variable")["signal_jets"].sum().nunique() == 1


@pytest.mark.slow
def test_unconverged_widths_are_flagged_and_not_recommended(complete_study):
    for name in ("performance", "performance_summary", "parabola_fits", "weak", "several"):
        assert set(read_table(complete_study, name)["widths_converged"]) == {False}
    for name in ("recommendation", "weak_recommendation"):
        rows = read_table(complete_study, name).set_index("objective")
        assert rows.loc["width", "r_best"].isna().all()
        assert rows.loc["width", "verdict"].str.contains("not converged").all()
        assert rows.loc["auc", "r_best"].isin([0, 0.5, 1]).all()


def test_second_run_does_nothing_and_one_figure_is_one_job(study):
    assert "Nothing to be done" in run_study(study)
    (study / "results/small/figures/roc_matrix.pdf").unlink()
    assert "1 of 1 steps" in run_study(study, "roc_matrix")
    assert (study / "results/small/figures/roc_matrix.pdf").exists()


def test_additional_r_or_seed_trains_only_the_new_models(study):
    jobs = count_planned_jobs(study, interpolation=CONFIG["interpolation"] | {"r": [0.3, 0.5]})
    assert filter_trainings(jobs) == {"train_mixed": 1}
    trainings_per_seed = filter_trainings(count_planned_jobs(study, "--forceall"))
    assert trainings_per_seed["train_single"] == 3
    assert filter_trainings(count_planned_jobs(study, seeds=2)) == trainings_per_seed


@pytest.mark.slow
def test_draws_and_threads_retrain_nothing(complete_study):
    changes = {"prediction": {"draws": 2}, "hardware": {"device": "cpu", "threads": 2}}
    jobs = count_planned_jobs(complete_study, **COMPLETE, **changes)
    assert jobs["score_model"] and jobs["score_thresholds"] and jobs["score_selection"]
    assert not filter_trainings(jobs)


@pytest.mark.slow
def test_no_test_jet_enters_a_training_a_reweighting_or_the_choice_of_r(complete_study, tmp_path):
    """Corrupt the test jets but keep their ids. Only the reported metrics may change."""
    rng = np.random.default_rng(0)
    for name in SAMPLES:
        arrays = dict(np.load(complete_study / f"{name}.npz"))
        ids = jetgauge.read_jets(complete_study / f"{name}.npz").id
        is_test = assign_splits(ids, Splits(shares=(2, 1, 1))) == SPLITS.index("test")
        arrays["X"][is_test, :, 2] += rng.normal(0, 0.2, arrays["X"][is_test, :, 2].shape)
        arrays["X"][is_test, :, 3] = 22
        arrays["y"][is_test] = rng.permutation(arrays["y"][is_test])
        arrays["weight"][is_test] *= rng.uniform(1, 9, is_test.sum())
        np.savez(tmp_path / f"{name}.npz", **arrays)
    models = [
        str(path.relative_to(complete_study))
        for path in complete_study.glob("results/small/**/*.pt")
    ]
    assert len(models) == 16 + 20
    tables = ["recommendation", "weak_recommendation"]
    run_study(
        tmp_path, *models, *(f"results/small/tables/{name}.csv" for name in tables), **COMPLETE
    )

    roots = (complete_study, tmp_path)
    for path in models:
        clean, corrupted = (torch.load(root / path, weights_only=True) for root in roots)
        assert torch.equal(clean["statistics"], corrupted["statistics"]), path
        weights = clean["weights"].values(), corrupted["weights"].values()
        assert all(map(torch.equal, *weights, strict=True)), path
    for name in tables:
        clean, corrupted = (read_table(root, name).query("objective != 'width'") for root in roots)
        columns = ["r_best", "r_compatible", "significant"]
        pd.testing.assert_frame_equal(clean[columns], corrupted[columns])
        assert (clean["value"] != corrupted["value"]).all()


def test_mixtures_from_files_need_no_labels(study, tmp_path):
    with np.load(BUNDLED["sherpa"]) as archive:
        np.savez(tmp_path / "enriched.npz", X=archive["X"][:300])
        np.savez(tmp_path / "depleted.npz", X=archive["X"][300:500])
    for name in (FIRST, SECOND):
        shutil.copy(study / f"{name}.npz", tmp_path)
    weak = {"enriched": "enriched.npz", "depleted": "depleted.npz"}
    weak["fractions"] = {"values": [0.7, 0.3], "errors": [0.01, 0.01]}
    changes = {
        "samples": {name: f"{name}.npz" for name in (FIRST, SECOND)},
        "interpolation": {"pairs": [FIRST, SECOND], "weak": weak},
    }
    assert count_planned_jobs(tmp_path, "weak", **changes)["train_weak"] == 1
    run_study(tmp_path, "results/small/jets/mixtures.h5", **changes)
    labels = jetgauge.read_jets(tmp_path / "results/small/jets/mixtures.h5").label
    assert list(labels) == [1] * 300 + [0] * 200


@pytest.mark.slow
def test_reweighter_fails_with_the_cause_if_samples_do_not_overlap(study, tmp_path):
    arrays = dict(np.load(study / f"{FIRST}.npz"))
    for name, scale in zip(SAMPLES, (20, 1, 2), strict=True):
        np.savez(tmp_path / f"{name}.npz", X=arrays["X"] * [scale, 1, 1, 1], y=arrays["y"])
    target = f"results/small/reweighters/{PAIR}/seed0/label0/weights.h5"
    output = run_study(
        tmp_path, target, succeeds=False, training=CONFIG["training"] | {"epochs": 8}
    )
    assert re.search(r"jetgauge: reweighting NA\+py-8.3, label 0: .*(overlap|has no jets)", output)
    assert not list((tmp_path / target).parent.glob("*"))


def test_ensemble_table_follows_from_the_library(tmp_path):
    write_samples(tmp_path, ["herwig"], jets=1200)
    training = CONFIG["training"] | {"ensemble_size": 3}
    config = CONFIG | {"samples": {FIRST: "herwig.npz"}, "taggers": "pfn", "training": training}
    config |= {"interpolation": {}}
    run_workflow(tmp_path, config, "results/small/tables/ensemble_performance.csv")
    store, splits = tmp_path / f"results/small/jets/{FIRST}.h5", Splits(0, (2, 1, 1), 500)
    jets, validation, test = (read_split(store, splits, split) for split in SPLITS)
    options = {"tagger": "pfn", "training": jetgauge.default_training("pfn", **training)}
    hardware = jetgauge.Hardware("cpu", threads=1)
    model = jetgauge.train(jets, validation, hardware=hardware, **options)
    table = jetgauge.predict(model, test, hardware=hardware, replicas=True)
    auc, *replica_aucs = (
        roc_auc_score(test.label, table[name], sample_weight=test.weight)
        for name in table.filter(like="mu")
    )
    row = read_table(tmp_path, "ensemble_performance").iloc[0]
    assert row["members"] == 3 and row["auc"] == pytest.approx(auc)
    assert row["auc_training_err"] == pytest.approx(np.std(replica_aucs, ddof=1))


def test_unknown_key_stops_the_run_before_any_job(study):
    output = run_study(study, succeeds=False, name="typo", training={"epoch": 3})
    assert "training.epoch: unknown key" in output and "Traceback" not in output
    assert not (study / "results/typo").exists()
