"""The report's rounding, answers, checks, inputs and files."""

import base64
import html
import io
import math
import re
import shutil
import subprocess
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from budget_toys import compute_budget, draw_jets
from hepdata_validator.full_submission_validator import FullSubmissionValidator
from matplotlib.figure import Figure

from jetgauge.config.schema import parse_config
from jetgauge.io.tables import write_csv
from jetgauge.jets.build import build_jets_without_particles
from jetgauge.jets.store import write_store
from jetgauge.report.blocks import Table
from jetgauge.report.context import Context, StudyDescription, describe_study
from jetgauge.report.figure_files import FigureDescription
from jetgauge.report.hepdata import build_submission
from jetgauge.report.latex import DOCUMENT_NAME, build_latex_files
from jetgauge.report.page import write_report
from jetgauge.report.questions import data, headroom, performance
from jetgauge.report.rounding import format_cell
from jetgauge.results.latex import escape_latex
from jetgauge.settings import Splits
from jetgauge.studies.interpolation.plan import InterpolationPlan
from jetgauge.studies.plan import Plan
from jetgauge.studies.uncertainty.tables.cut_flow import build_cut_flow

TITLE = "[<script>] & $x$ 1% −σ 中\\end{tabular}"
CONFIG = {
    "name": "s",
    "samples": {"nominal": {"bundled": "pythia", "title": TITLE}, "other": {"bundled": "herwig"}},
    "classes": {"signal": "top", "background": ["W", "<QCD>"]},
    "taggers": ["toy"],
    "tagger_options": {"toy": {"network": "pfn", "title": "My toy"}},
}


def create_study(config=CONFIG):
    return StudyDescription(**describe_study(InterpolationPlan(Plan(parse_config(config))), None))


def create_context(tables, **changes):
    return Context(replace(create_study(), fit_nominal_sample="nominal", **changes), tables)


def list_statuses(question, context):
    return [(check.topic, check.status) for check in question.iterate_checks(context)]


@pytest.fixture(scope="module")
def tables():
    """Those that every study has."""
    row = {"tagger": "toy", "method": "single", "train": "nominal", "auc": 0.88, "auc_err": 0.01}
    row |= {"rej50": 29.5, "rej50_low": 24.5, "rej50_high": 36.2, "widths_converged": math.nan}
    row |= {"jets": 1000, "out_of_range_jets": 0}
    steps = {"sample": "nominal", "step": "train", "events": math.nan, "jets": 1600}
    steps |= {"signal_jets": 800, "effective_signal_jets": 700.0}
    samples = {"sample": "nominal", "split_by": "jet", "matched_with": None}
    return {
        "performance_summary": pd.DataFrame([row | {"test": x} for x in ("other", "nominal")]),
        "cut_flow": pd.DataFrame([steps | {"effective_background_jets": 650.0}]),
        "samples": pd.DataFrame([samples]),
    }


def create_budget(directory, unscored=()):
    """No background jet passes above 500 GeV, and there is no jet above 600 GeV."""
    rng = np.random.default_rng(0)
    samples = {"nominal": draw_jets(rng, 20_000), "other": draw_jets(rng, 20_000, separation=1.2)}
    for rows in samples.values():
        rows["pt"] = np.where(rows.label == 0, 400 + (rows.pt - 400) / 2, rows.pt)
        rows.loc[:199, ["pt", "label", "score"]] = np.c_[rows.pt[:200] / 10 + 500, [[0, -9]] * 200]
    parts = compute_budget(
        directory, samples, pt_edges=(400, 500, 600, 700), unscored=unscored, reweight_spectra=()
    )
    budget, entries = (rows.reset_index() for rows in parts)
    cuts = pd.DataFrame([{"tagger": "toy", "pt_low": math.nan, "signal_eff": 0.5}])
    entries = entries.assign(note=None)
    return {"uncertainty": budget, "uncertainty_entries": entries, "cut_performance": cuts}


@pytest.fixture(scope="module")
def budget(tmp_path_factory):
    return create_budget(tmp_path_factory.mktemp("budget"))


def select_total(budget):
    selection = "pt_low.isna() and quantity == 'rejection' and uncertainty_source == 'total'"
    return budget["uncertainty"].query(selection).iloc[0]


def create_fit(p_value=0.4, true_efficiency=0.55):
    fit = {"verdict": "a verdict", "dataset": "closure", "left_out": None, "region": "other@0.7"}
    fit |= {"samples": "nominal other", "p_value": p_value, "signal_fraction": 0.69}
    fit |= {"signal_fraction_total_err": 0.05, "true_signal_fraction": 0.7}
    fit |= {"r_signal": 0.42, "r_signal_err": 0.05, "r_background": 0.2, "r_background_err": 0.04}
    row = {"dataset": "closure", "tagger": "toy", "target_signal_efficiency": 0.5}
    row |= {"pt_low": math.nan, "pt_high": math.nan, "method": "joint", "jet_class": "signal"}
    row |= {"nominal_efficiency": 0.5, "nominal_efficiency_err": 0.01, "efficiency": 0.56}
    row |= {"efficiency_err": 0.01, "efficiency_total_err": 0.06, "scale_factor": 1.12}
    row |= {"true_efficiency": true_efficiency, "true_efficiency_err": 0.01}
    errors = {"stat": 0.03, "training": 0.04, "model": 0.12, "total": 0.13}
    row |= {f"scale_factor_{name}_err": error for name, error in errors.items()}
    background = {"jet_class": "background", "scale_factor": math.nan, "efficiency": 0.09}
    factors = [row, row | background | {"true_efficiency": 0.1}, row | {"method": "matrix"}]
    factors[-1]["scale_factor"] = 1.45
    return {"data_fit": pd.DataFrame([fit]), "scale_factors": pd.DataFrame(factors)}


def create_extrapolation(test_passed=True):
    columns = ["row_type", "training_size", "size_factor", "value", "low", "high", "measured_value"]
    rows = [
        ("measured", 500, 0.5, 0.86, *[math.nan] * 3),
        ("measured", 1000, 1, 0.88123, *[math.nan] * 3),
        ("test", 1000, 1, 0.879, 0.87, 0.888, 0.88123),
        ("prediction", 2000, 2, 0.885, 0.88, 0.89, math.nan),
        ("prediction", 10_000, 10, 0.8931, 0.8862, 0.8997, math.nan),
    ]
    keys = {"tagger": "toy", "train": "nominal", "quantity": "auc", "test_passed": test_passed}
    return {"scaling_extrapolation": pd.DataFrame(rows, columns=columns).assign(**keys)}


def create_limit(optimal_auc, is_bound):
    row = {"constituents": 128, "auc_err": 0.003, "auc_gap_err": 0.002, "is_bound": is_bound}
    rows = [
        row | {"tagger": "optimal", "study": "optimum", "auc": optimal_auc, "auc_gap": 0},
        row | {"tagger": "toy", "study": "taggers", "auc": optimal_auc - 0.03, "auc_gap": 0.03},
    ]
    return {"limit_summary": pd.DataFrame(rows)}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        # The first two are the examples of the Particle Data Group's introduction.
        ({"v": 0.827, "v_err": 0.119}, "0.83 ± 0.12"),
        ({"v": 0.827, "v_err": 0.367}, "0.8 ± 0.4"),
        ({"v": -1234.5, "v_err": 310.0}, "−1230 ± 310"),
        ({"v": 0.5, "v_err": math.nan}, "0.5"),
        ({"v": 0.5, "v_err": 0.0}, "0.5"),
        ({"v": 29.54, "v_low": 24.7, "v_high": 36.15}, "30 (25 to 36)"),
        ({"v": 900.0, "v_low": 480.0, "v_high": math.inf}, "900 (500 to ∞)"),
        ({"v": math.inf, "v_low": 812.3, "v_high": math.inf}, "> 810"),
        ({"v": math.nan, "v_err": 1.0}, ""),
        ({"v": 12000}, "12,000"),
        ({"v": False}, "no"),
    ],
)
def test_cell_is_rounded_to_its_error(row, expected):
    assert format_cell(row, "v") == expected


def test_budget_answer_quotes_the_total_uncertainty(tables, budget):
    context = create_context(tables | budget)
    answer = performance.build_answer(context)
    assert answer.sentence.startswith("At 50% top efficiency, My toy has a W + <QCD> rejection")
    value, error = map(float, re.search(r"of (\S+) ± (\S+) on", answer.sentence).groups())
    total = select_total(budget)
    assert value == round(total.nominal_value)
    assert error == round(total.nominal_value * total.relative_uncertainty)
    assert "“other”" in answer.details and not answer.config
    assert list_statuses(performance, context)[:2] == [
        ("other budgets", "failed"),
        ("budget", "passed"),
    ]


def test_budget_table_shows_bounds_and_empty_bins(tables, budget):
    table = next(performance.iterate_tables(create_context(tables | budget)))
    values = dict(zip(table.headings, table.rows[0], strict=True))
    assert values["rejection, 500 to 600 GeV"].startswith("> ")
    assert values["rejection, 600 to 700 GeV"] == "too few jets"


def test_incomplete_budget_gives_no_total_anywhere(tables, tmp_path):
    context = create_context(tables | create_budget(tmp_path, unscored=["other"]))
    answer = performance.build_answer(context)
    assert "(statistics only)" in answer.sentence and "a value for other" in answer.details
    assert list_statuses(performance, context)[0] == ("budget", "failed")
    assert b"symerror" not in build_submission(context)


@pytest.mark.parametrize(
    ("auc", "gap_error", "expected"),
    [(0.88, 0.01, "passed"), (0.88, 0.02, "undecided"), (0.82, 0.01, "failed")],
)
def test_tagger_is_checked_against_the_multiplicity(tables, auc, gap_error, expected):
    rows = pd.DataFrame({"tagger": ["toy", "(multiplicity)"], "auc": [auc, 0.85]})
    rows = rows.assign(auc_gap=rows.auc.max() - rows.auc, auc_gap_err=gap_error)
    context = create_context(tables | {"leaderboard": rows})
    assert list_statuses(performance, context) == [("tagger", "passed"), ("tagger", expected)]


def test_baseline_check_is_of_the_tagger_in_the_answer(tables):
    rows = pd.DataFrame({"tagger": ["best", "(multiplicity)", "toy"], "auc": [0.9, 0.85, 0.2]})
    rows = rows.assign(auc_gap=0.9 - rows.auc, auc_gap_err=0.01)
    context = create_context(tables | {"leaderboard": rows}, taggers=["toy", "best"])
    assert list_statuses(performance, context)[-1] == ("tagger", "failed")


@pytest.mark.parametrize("epochs", [{}, {"toy": 10}])
def test_only_a_trained_tagger_has_a_training_sample_and_a_note_on_training(tables, budget, epochs):
    context = create_context(tables | budget, epochs=epochs)
    *_, table = performance.iterate_tables(context)
    assert ("trained on" in table.headings) == bool(epochs)
    assert ("no error from training" in performance.build_answer(context).details) == bool(epochs)


def test_sweep_is_answered_by_its_selected_point():
    leaderboard = pd.DataFrame({"tagger": ["a", "b", "c"], "selected": [False, True, None]})
    leaderboard.insert(1, "train", "nominal")
    leaderboard.insert(1, "optimum_scope", None)
    leaderboard.insert(1, "auc_loss_on", None)
    leaderboard["training.epochs"] = [5, 10, None]
    context = create_context({"leaderboard": leaderboard}, taggers=["a", "b", "c"])
    assert context.select_tagger(leaderboard) == "b"
    table = next(performance.iterate_tables(context))
    assert table.headings[-1] == "training.epochs" and table.rows[1] == ["b", "yes", "10"]


def test_only_marked_titles_have_their_formulas_converted():
    classes = {"signal": [{"mathtext": r"$t\bar{t}$ 5%"}, "$W$"], "background": "QCD"}
    title = create_study(CONFIG | {"classes": classes}).class_titles["signal"]
    assert title == "tt\u0305 5% + $W$"
    assert escape_latex(title) == r"t$\bar{\mbox{t}}$ 5\% + \$W\$"


def test_jets_out_of_range_fail_their_check(tables):
    rows = tables["performance_summary"].assign(out_of_range_jets=[50, 0])
    (check,) = performance.iterate_checks(create_context({"performance_summary": rows}))
    assert check.status == "failed" and "Up to 5% lie far outside it: of Other" in check.finding


def test_data_answer_quotes_total_errors_and_omits_missing_scale_factors():
    context = create_context(create_fit())
    answer = data.build_answer(context)
    assert "keep 56 ± 6% of top and 9 ± 6% of W + <QCD> jets" in answer.sentence
    assert "the scale factor is 1.12 ± 0.13 for top jets." in answer.details
    assert list_statuses(data, context) == [("fit of closure", "passed"), ("closure", "passed")]
    *_, table = data.iterate_tables(context)
    assert table.rows[0][-3:] == ["1.12 ± 0.13", "0.12", "1.45 ± 0.13"]


def test_failed_fit_gives_no_prediction():
    context = create_context(create_fit(p_value=1e-4, true_efficiency=0.8))
    answer = data.build_answer(context)
    assert "no prediction" in answer.sentence and "±" not in answer.sentence + answer.details
    assert list_statuses(data, context) == [("fit of closure", "failed"), ("closure", "failed")]
    assert all("FAILS" in table.caption for table in data.iterate_tables(context))
    assert b"FAILS" in build_submission(context)


def test_fit_at_a_bound_and_failed_closure_reach_the_published_files():
    tables = create_fit()
    tables["data_fit"]["verdict"] = "it passes; a parameter stopped at its limit"
    assert "no prediction" in data.build_answer(create_context(tables)).sentence
    assert b"FAILS" in build_submission(create_context(tables))
    context = create_context(create_fit(true_efficiency=0.8))
    assert "closure test FAILS" in data.build_answer(context).details
    assert all("closure test FAILS" in table.caption for table in data.iterate_tables(context))


def test_fit_without_scale_factors_answers_with_the_fraction():
    answer = data.build_answer(create_context({"data_fit": create_fit()["data_fit"]}))
    assert answer.sentence == "On Other as pseudo-data, the top fraction is 0.69 ± 0.05."


@pytest.mark.parametrize("test_passed", [True, False])
def test_extrapolation_is_quoted_only_if_its_test_passes(test_passed):
    context = create_context(create_extrapolation(test_passed))
    answer, (table,) = headroom.build_answer(context), headroom.iterate_tables(context)
    assert ("0.881 to 0.893 (95% interval: 0.886 to 0.900)" in answer.sentence) == test_passed
    assert ("0.893" in f"{answer}{table}") == test_passed
    assert list_statuses(headroom, context) == [
        ("extrapolation", "passed" if test_passed else "failed")
    ]


@pytest.mark.parametrize(
    ("optimal_auc", "is_bound", "expected"),
    [(0.9, True, True), (0.9, False, False), (0.87, True, False)],  # The tagger reaches 0.88.
)
def test_optimum_is_quoted_only_if_it_is_a_bound(tables, optimal_auc, is_bound, expected):
    tables = tables | create_limit(optimal_auc, is_bound)
    alone = headroom.build_answer(create_context(tables, limit_sample="nominal"))
    assert ("no bound" not in alone.details) == (not alone.config) == expected
    context = create_context(tables | create_extrapolation(), limit_sample="nominal")
    assert ("optimal AUC" in headroom.build_answer(context).details) == expected


def test_exact_optimum_is_compared_with_the_largest_training():
    rows = pd.DataFrame({"training_size": [8000, 500, 9000], "auc_gap": [0.0181, 0.06, 0.03]})
    rows["train"] = ["other", "other", "nominal"]
    rows = rows.assign(tagger="toy", auc_gap_err=0.0012, auc_optimal=0.91834)
    answer = headroom.build_answer(create_context({"optimum_distance": rows}))
    assert "is 0.0181 ± 0.0012 below" in answer.sentence and "AUC of 0.9183." in answer.details


@pytest.mark.parametrize("sample_count", [1, 2])
@pytest.mark.parametrize("options", [{"network": "pfn"}, {"score_column": "gn2"}])
def test_suggested_lines_make_a_valid_config_that_asks_all_questions(
    tables, sample_count, options, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("varied", "other", "data"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "jets.root").touch()
    samples = dict([*CONFIG["samples"].items()][:sample_count])
    config = CONFIG | {"samples": samples, "tagger_options": {"toy": options}}
    context = Context(create_study(config), tables)
    for question in (performance, data, headroom):
        lines = question.build_answer(context).config
        samples = samples | lines.get("samples", {})
        config |= lines | {"samples": samples}
    plan = InterpolationPlan(Plan(parse_config(config)))
    assert plan.fit and plan.plan.config.uncertainties and len(plan.plan.smaller) == 4


def test_cut_flow_sums_events_and_counts_effective_jets(tmp_path):
    label, weight = np.arange(400) % 2, np.tile([1.0, 2, 3, 2], 100)
    jets = build_jets_without_particles({"pt": 500.0 + np.arange(400)}, label, weight, 0)
    shard = {"channel": "top", "cut_flow": {"events": 300, "above 500 GeV": 100}}
    files = [shard, {"provenance": {"files": [shard]}}, shard | {"channel": "qcd"}]
    write_store(tmp_path / "a.h5", [jets], {"files": files, "emptied_jets": 7})
    rows = build_cut_flow({"a": str(tmp_path / "a.h5")}, {"a": Splits(train=100)})
    assert rows.events.dropna().tolist() == [600, 200, 300, 100]
    rows = rows.set_index("step")
    assert rows.jets[["read", "stored", "train"]].tolist() == [407, 400, 100]
    # The background has the weights 1 and 3: (100 * 4)² / (100 * 10).
    assert rows.effective_background_jets["stored"] == 160
    assert rows.effective_signal_jets["stored"] == 200


def test_hepdata_submission_is_valid_and_adds_up_to_the_total(tables, budget, tmp_path):
    assert build_submission(create_context(tables)) is None
    content = build_submission(create_context(tables | budget | create_fit()))
    (tmp_path / "hepdata.zip").write_bytes(content)
    validator = FullSubmissionValidator(temp_directory=str(tmp_path))
    assert validator.validate(archive=str(tmp_path / "hepdata.zip")), validator.get_messages()

    def read_values(name):
        table = yaml.safe_load(zipfile.ZipFile(io.BytesIO(content)).read(f"{name}.yaml"))
        return {x["header"]["name"]: x["values"] for x in table["dependent_variables"]}

    (rejection,) = read_values("uncertainty_budget")["W + <QCD> rejection"]
    total = select_total(budget)
    assert rejection["value"] == pytest.approx(total.nominal_value, rel=0.005)
    error = math.hypot(*(part["symerror"] for part in rejection["errors"]))
    assert error == pytest.approx(total.nominal_value * total.relative_uncertainty, rel=0.01)
    _, bound, empty = read_values("uncertainty_budget_in_pt_bins")["W + <QCD> rejection"]
    assert bound["value"].startswith("> ") and empty == {"value": "-"}
    (factor,) = read_values("closure_scale_factors")["top scale factor"]
    assert [factor["value"], *(x["symerror"] for x in factor["errors"])] == [1.12, 0.03, 0.04, 0.12]


def test_latex_escapes_special_characters():
    assert escape_latex("a_b & $1%\n\n−中\\input{x}") == (
        r"a\_b \& \$1\% \ensuremath{-}[U+4E2D]\textbackslash{}input\{x\}"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_character(tmp_path):
    texts = ["".join(map(chr, range(start, start + 8))) for start in range(0, 0x2400, 8)]
    parts = [texts[start : start + 64] for start in range(0, len(texts), 64)]
    tables = [
        Table(
            TITLE,
            TITLE,
            [TITLE],
            [[TITLE], ["*t\u0305"], *([x] for x in part)],
            [True],
            f"t_{index}.5",
        )
        for index, part in enumerate(parts)
    ]
    for name, text in build_latex_files(tables).items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode"]
    result = subprocess.run([*command, DOCUMENT_NAME], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stdout[-2000:].decode(errors="replace")


def test_page_is_self_contained_and_keeps_names_as_text(tables, budget, tmp_path):
    root, tables = tmp_path / "my results", tables | budget | create_fit()
    png, csv = (root / f"figures/a+b/calibration.{suffix}" for suffix in ("png", "csv"))
    png.parent.mkdir(parents=True)
    Figure(figsize=(2, 1)).savefig(png, dpi=200)
    csv.write_text("x\n1\n")
    for name, rows in tables.items():
        write_csv(rows, root / f"tables/{name}.csv")
    figure = FigureDescription("a+b/calibration", "calibration", "interpolation", "A < B.", "c.csv")
    write_report(
        [str(root / f"tables/{name}.csv") for name in tables],
        *([str(png)], [str(csv)], str(root / "report.html"), str(root / "report_files")),
        *(create_context({}).study, [figure], "k: <v>"),
    )

    page = (root / "report.html").read_text(encoding="utf-8")
    assert not re.search("<(script|QCD|v)>", page) and TITLE in html.unescape(page)
    sections = re.findall(r'<section id="(\w+)"', page)
    assert sections[:5] == ["answers", "checks", "inputs", "uncertainty", "interpolation"]
    for link in re.findall(r'(?:src|href)="([^"]*)"', page):
        assert link.startswith("data:") or link.removeprefix("#") in sections
    assert f"jetgauge plot '{root}' calibration" in html.unescape(page)
    assert 'width="240" height="120"' in page
    files = [png, csv, *root.glob("tables/*"), *root.glob("report_files/*")]
    assert {"hepdata.zip", "budget_toy_0.5.tex"} < {path.name for path in files}
    assert all(base64.b64encode(path.read_bytes()).decode() in page for path in files)
    lines = yaml.safe_load(html.unescape(re.search("<pre>(.*?)</pre>", page, re.DOTALL)[1]))
    assert lines["splits"] == {"train": 1600} and len(lines["training_sizes"]) == 4
    chart = base64.b64decode(re.findall('svg\\+xml;base64,([^"]*)', page)[1]).decode()
    assert "$x$" in chart and "&lt;QCD&gt;" in chart
