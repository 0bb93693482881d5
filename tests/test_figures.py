"""Figure specs and jobs, and the tables that figures return."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import validate_call
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from jetgauge.config.schema import parse_config
from jetgauge.io.errors import JetgaugeError
from jetgauge.plotting.drawing import COLUMNS, NOT_CONVERGED, Drawing
from jetgauge.plotting.style import Style
from jetgauge.plotting.writing import save_figure
from jetgauge.report.figures import list_figure_jobs, list_figure_names, write_figure
from jetgauge.results.scores import Scores
from jetgauge.studies.interpolation.plan import InterpolationPlan
from jetgauge.studies.limit.plan import LimitPlan
from jetgauge.studies.plan import Plan
from jetgauge.studies.uncertainty import figures as uncertainty_figures
from jetgauge.studies.uncertainty.figures.predictions import (
    plot_predictive_distributions,
    plot_uncertainty_vs_score,
)
from jetgauge.studies.uncertainty.figures.rocs import plot_roc_matrix

JET_COUNT = 4000
LABEL = np.arange(JET_COUNT) % 2
STYLE = Style({"c": "C"}, "top", "QCD")
SAMPLES = {name: {"bundled": name} for name in ("pythia", "herwig", "sherpa")}
FULL_CONFIG = {
    "taggers": ["bpn_lite", "pfn"],
    "samples": SAMPLES | {"toy": {"generator": "shower", "jets": 2000}},
    "training_sizes": {100: 2, 200: 2, 400: 2, 800: 2},
    "uncertainties": {"nominal_sample": "pythia", "groups": {"generator": "herwig"}},
    "interpolation": {
        "pairs": [["herwig", "pythia"], ["pythia", "herwig"]],
        "methods": ["joint", "mixed", "conditional"],
        "calibration": "sherpa",
    },
    "data_fit": {"closure_sample": "sherpa"},
    "limit": {"sample": "pythia", "others": ["herwig"], "signal": "top"},
}
WIDTH_FIGURES = {
    "predictive_distributions",
    "uncertainty_vs_score",
    "reweighted_predictions",
    "interpolation_uncertainty",
}


def list_jobs(**keys):
    config = parse_config({"name": "s", "samples": SAMPLES, "splits": {"train": 1000}} | keys)
    plan = Plan(config)
    limit_plan = LimitPlan(plan, config.limit) if config.limit else None
    return list_figure_jobs(plan, InterpolationPlan(plan), limit_plan)


def create_scores(converged=True):
    """Three seeds of one tagger, trained and tested on the sample c."""
    seeds = []
    for seed in range(3):
        mu = expit(np.random.default_rng(seed).normal(size=JET_COUNT) + 1.6 * (LABEL - 0.5))
        key = ("bpn_lite", "single", "c", "c", np.nan, seed, "test", converged)
        sigma = (0.2 + 0.1 * seed) * mu * (1 - mu)
        seeds.append(Scores(*key, np.arange(JET_COUNT), LABEL, np.ones(JET_COUNT), mu, sigma))
    return seeds


def get_mark(table, panel, mark):
    """(kind, series, numbers), with -1 for a missing number."""
    rows = table[(table["panel"] == panel) & (table["mark"] == mark)]
    numbers = rows.loc[:, "x":].dropna(axis=1, how="all").fillna(-1).to_dict("list")
    return rows["kind"].iloc[0], rows["series"].iloc[0], numbers


@pytest.fixture
def module_directory(tmp_path, monkeypatch):
    """A directory whose modules are part of the uncertainty study's figures package."""
    package = uncertainty_figures
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    yield tmp_path
    sys.modules.pop(f"{package.__name__}.added", None)


def read_documented_figure():
    page = (Path(__file__).parents[1] / "docs/development.md").read_text(encoding="utf-8")
    return re.search(r"### Add a figure.*?```python\n(.*?)```", page, re.DOTALL)[1]


def test_panels_record_the_numbers_that_they_draw():
    drawing = Drawing()
    top, bottom = drawing.add_grid(2, 1, sharex=True).flat
    top.draw_seed_curves("A", [1, 2], [[10, 20], [30, 60]], "red", linestyle="--")
    top.draw_points("B", [1, 2], [3, 4], [[1, np.nan], [2, np.nan]], color=(0, 0, 1), capsize=2)
    top.draw_horizontal_line("C", 7, "blue")
    top.draw_band("D", [1, 2, 3], [0, 1, 2], [4, np.inf, 6], "red")
    top.record_texts(xlabel="mass")
    bottom.draw_histogram_with_band("A", np.array([0, 1, 3]), [[5, 6], [4, 5], [7, 8]], "red")
    bottom.draw_horizontal_bars(["E"], np.array([1]), [9], [2], 0.5, "green")
    bottom.draw_colour_mapped_points("F", [1, 2], [3, 4], [0.5, 0.25])
    bottom.set(xlabel="mass", title="lower")
    table = drawing.build_table()

    assert list(table) == COLUMNS and set(table["x_label"]) == {"mass"}
    assert list(table["title"].unique()) == ["", "lower"]
    assert list(table["colour"].unique()) == ["#ff0000", "#0000ff", "#008000", ""]
    assert get_mark(table, 1, 1) == ("curve", "A", {"x": [1, 2], "y": [20, 40]})
    band = {"x": [1, 2], "y_low": [10, 20], "y_high": [30, 60]}
    assert get_mark(table, 1, 2) == ("band", "A", band)
    points = {"x": [1, 2], "y": [3, 4], "y_low": [2, -1], "y_high": [5, -1]}
    assert get_mark(table, 1, 3) == ("points", "B", points)
    assert get_mark(table, 1, 4) == ("level", "C", {"y": [7]})
    assert get_mark(table, 1, 5)[2] == {"x": [1, 3], "y_low": [0, 2], "y_high": [4, 6]}
    bins = {"x_low": [0, 1], "x_high": [1, 3]}
    assert get_mark(table, 2, 1) == ("histogram", "A", bins | {"y": [5, 6]})
    assert get_mark(table, 2, 2) == ("band", "A", bins | {"y_low": [4, 5], "y_high": [7, 8]})
    bar = {"x_low": [0], "x_high": [9], "y_low": [0.75], "y_high": [1.25]}
    assert get_mark(table, 2, 3) == ("band", "E", bar)
    assert get_mark(table, 2, 4)[2] == {"x": [9], "x_low": [7], "x_high": [11], "y": [1]}
    assert get_mark(table, 2, 5)[2] == {"x": [1, 2], "y": [3, 4], "value": [0.5, 0.25]}
    assert top.axes.lines[0].get_xydata().tolist() == [[1, 20], [2, 40]]
    assert bottom.axes.patches[0].get_data().values.tolist() == [5, 6]


def test_contour_of_paraboloid_is_recorded_as_ellipse():
    drawing, x, y = Drawing(), np.linspace(-2, 2, 81), np.linspace(-1, 1, 61)
    panel, values = drawing.add_panel(3, 3), x**2 + 4 * y[:, None] ** 2
    panel.draw_contour("ellipse", (x, y), values, 1, "red")
    panel.draw_contour("above the maximum", (x, y), values, 100, "red")
    table = drawing.build_table()
    assert set(table["series"]) == {"ellipse"} and len(table) > 100
    assert np.hypot(table["x"], 2 * table["y"]).to_numpy() == pytest.approx(1, abs=2e-3)


def test_roc_table_matches_counted_rejections():
    seeds = create_scores()
    table = plot_roc_matrix.function(Drawing(), STYLE, seeds)
    auc = np.mean([roc_auc_score(LABEL, scores.mu) for scores in seeds])
    assert set(table["series"]) == {f"C ({auc:.3f})"}
    texts = table[["title", "x_label", "y_label"]].drop_duplicates().to_numpy().tolist()
    assert texts == [["tested on C", "top efficiency", "QCD rejection"]]
    for efficiency in (0.3, 0.5, 0.8):
        cuts = [(s.mu, np.quantile(s.mu[LABEL == 1], 1 - efficiency)) for s in seeds]
        expected = [1 / np.mean(mu[LABEL == 0] > threshold) for mu, threshold in cuts]
        rows = table[np.isclose(table["x"], efficiency)].set_index("kind")
        actual = rows.loc["curve", "y"], rows.loc["band", "y_low"], rows.loc["band", "y_high"]
        assert actual == pytest.approx((np.mean(expected), min(expected), max(expected)), rel=0.02)


def test_distribution_table_matches_numpy_histograms():
    seeds = create_scores()
    table = plot_predictive_distributions.function(Drawing(), STYLE, seeds)
    expected = np.array(
        [np.histogram(s.mu[LABEL == 0], 20, (0, 1), density=True)[0] for s in seeds]
    )
    rows = table[(table["panel"] == 1) & (table["series"] == "trained on C, QCD")]
    assert rows["y"].dropna().to_numpy() == pytest.approx(expected.mean(axis=0))
    assert rows["y_high"].dropna().to_numpy() == pytest.approx(expected.max(axis=0))
    assert get_mark(table, 3, 1)[2]["y"] == list(seeds[0].sigma_posterior[:2000])
    parabola = table[(table["panel"] == 3) & (table["kind"] == "curve")]
    assert list(parabola["y"]) == pytest.approx(list(0.2 * parabola["x"] * (1 - parabola["x"])))


@pytest.mark.parametrize("figure", [plot_predictive_distributions, plot_uncertainty_vs_score])
@pytest.mark.parametrize("converged", [True, False])
def test_width_figures_warn_about_unconverged_widths(figure, converged):
    drawing = Drawing()
    figure.function(drawing, STYLE, create_scores(converged))
    assert (NOT_CONVERGED in drawing.figure.get_supxlabel()) != converged


def test_csv_escapes_formulas_but_not_negative_numbers(tmp_path):
    def draw(drawing):
        panel = drawing.add_panel(2, 2)
        panel.draw_horizontal_line("=1+1", -7, "red")
        panel.set(title="@title", xlabel="+x", ylabel="-y")
        return drawing.build_table()

    save_figure(draw, tmp_path / "f.pdf", tmp_path / "f.png", tmp_path / "f.csv")
    row = (tmp_path / "f.csv").read_text().splitlines()[1]
    assert row == "1,'@title,'+x,'-y,1,level,'=1+1,#ff0000,,,,-7,,,"


def test_failed_rendering_writes_no_file(tmp_path):
    def draw(drawing):
        drawing.add_panel(2, 2).set(title=r"$\unknown$")
        return drawing.build_table()

    with pytest.raises(ValueError, match="unknown"):
        save_figure(draw, tmp_path / "f.pdf", tmp_path / "f.png", tmp_path / "f.csv")
    assert list(tmp_path.iterdir()) == []


def test_decorated_function_in_new_module_is_listed_and_drawn(module_directory):
    (module_directory / "added.py").write_text(read_documented_figure())
    assert list_figure_names()[-1] == "brier_scores"
    job = list_jobs()["brier_scores"]
    assert (job.study, job.is_default) == ("uncertainty", True)
    assert job.inputs == {"table": "results/s/tables/performance_summary.csv"}

    table = module_directory / "summary.csv"
    rows = {"tagger": ["bpn_lite", "pfn"], "auc": [0.9, 0.8], "brier": [0.1, 0.2]}
    pd.DataFrame(rows).assign(method="single", train="herwig").to_csv(table, index=False)
    pdf, png, csv = (module_directory / f"figure.{suffix}" for suffix in ("pdf", "png", "csv"))
    validate_call(write_figure)(str(pdf), str(png), str(csv), table=str(table), **job.settings)
    assert pdf.read_bytes().startswith(b"%PDF") and png.read_bytes().startswith(b"\x89PNG")
    assert get_mark(pd.read_csv(csv), 1, 1) == ("points", "Herwig", {"x": [0.9], "y": [0.1]})


def test_duplicate_figure_name_is_rejected(module_directory):
    source = read_documented_figure().replace('"brier_scores"', '"roc_matrix"')
    (module_directory / "added.py").write_text(source)
    with pytest.raises(JetgaugeError, match=r"duplicate figure name 'roc_matrix' in .*added"):
        list_figure_names()


def test_imported_figure_is_listed_once(module_directory):
    source = f"from {plot_roc_matrix.function.__module__} import plot_roc_matrix"
    (module_directory / "added.py").write_text(source)
    assert import_module(f"{uncertainty_figures.__name__}.added").plot_roc_matrix
    assert list_figure_names().count("roc_matrix") == 1


def test_full_config_allows_every_figure_with_caption_and_json_settings():
    jobs = list_jobs(**FULL_CONFIG)
    assert [key for key in jobs if "/" not in key] == list_figure_names()
    assert [key for key, job in jobs.items() if len(job.caption) < 30] == []
    assert all(json.loads(json.dumps(job.settings)) == job.settings for job in jobs.values())
    optional = {job.name for job in jobs.values() if not job.is_default}
    assert optional == {
        *("weak_calibration", "several_samples", "adversarial_cost"),
        *("observable_ranking", "feature_importance", "tagger_curves"),
    }


def test_variants_after_the_first_get_a_directory():
    jobs = list_jobs(**FULL_CONFIG)
    variants = {key: job.settings["arguments"] for key, job in jobs.items()}
    assert variants["calibration"] == {"pair": "herwig+pythia", "test": "sherpa"}
    assert variants["pythia+herwig/calibration"] == {"pair": "pythia+herwig", "test": "sherpa"}
    assert variants["herwig+sherpa/reweighting_closure"] == {"link": "herwig+sherpa"}


def test_limit_figures_use_all_taggers_and_their_own_class_titles():
    jobs = list_jobs(**FULL_CONFIG)
    limit, other = jobs["limit_roc"].settings, jobs["calibration"].settings
    assert (limit["classes"]["signal"], other["classes"]["signal"]) == ("top", "quark")
    assert "pfn" in limit["tagger_titles"] and "tagger" not in limit
    assert other["tagger"] == "bpn_lite"


def test_deterministic_tagger_has_no_width_figures():
    jobs = list_jobs(**FULL_CONFIG | {"taggers": ["pfn"]})
    assert set(list_figure_names()) - set(jobs) == WIDTH_FIGURES


def test_single_sample_allows_only_uncertainty_figures():
    jobs = list_jobs(samples={"pythia": SAMPLES["pythia"]})
    assert {job.study for job in jobs.values()} == {"uncertainty"}
    assert not {"training_size", "performance_vs_resilience"} & set(jobs)
    assert [name for name, job in jobs.items() if not job.is_default] == [
        *("cut_efficiencies", "mass_sculpting", "feature_importance", "tagger_roc", "tagger_curves")
    ]


def test_listing_figures_imports_no_slow_library():
    code = "import sys, jetgauge.report.figures as f; f.list_figure_names(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    slow = {"torch", "numba", "matplotlib", "mplhep", "seaborn", "scipy.ndimage", "scipy.stats"}
    assert slow.isdisjoint(modules)
