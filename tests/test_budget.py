"""The uncertainty budget: its arithmetic, its errors, its pairing and its config."""

import numpy as np
import pandas as pd
import pytest
from budget_toys import SEPARATION, compute_budget, compute_true_rejection, draw_jets
from studies import run_workflow

from jetgauge import JetgaugeError
from jetgauge.config.schema import parse_config
from jetgauge.evaluation.budget import Shift, combine_shifts, compute_shift
from jetgauge.evaluation.roc import compute_roc
from jetgauge.evaluation.working_points import BLOCK_COUNT, Estimate, find_working_point
from jetgauge.jets.pairing import find_partners
from jetgauge.results.budgets import rank_taggers
from jetgauge.studies.plan import Plan
from jetgauge.studies.sources import Sources
from jetgauge.studies.uncertainty.file_checks import check_variation_files
from jetgauge.studies.uncertainty.plan import BudgetPlan

QUANTITIES = ("rejection", "signal_efficiency", "background_efficiency")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_atlas_recipe_gives_its_published_total():
    """The rejections are L-GATr-slim's on the ATLAS top tagging data (arXiv:2608.02735)."""

    def compare(*rejections, reference=292.041):
        estimates = [Estimate(x, 1000, np.zeros(BLOCK_COUNT)) for x in (reference, *rejections)]
        return [compute_shift(estimate, estimates[0]) for estimate in estimates[1:]]

    scales = [(292.293, 291.707), (344.713, 224.176), (283.367, 295.469), (287.713, 310.784)]
    groups = {
        0.23326: [compare(236.473, 226.218), compare(274.511), compare(291.294)],
        0.08550: [compare(282.249, 293.425), compare(279.015, 269.073), compare(292.170)],
        0.28564: [compare(48.6234, reference=68.0656)],
        0.21443: [compare(225.401, reference=195.305), compare(198.807, reference=233.645)],
        0.24291: [compare(*pair) for pair in scales],
    }
    groups[0.49829] = [term for terms in groups.values() for term in terms]
    for expected, terms in groups.items():
        assert combine_shifts(terms).value == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("convention", "doubled_index", "expected"),
    [("atlas", None, 3), ("atlas", 4, 7 / 3), ("atlas", 0, 6), ("interpolated", None, 6)],
)
def test_working_point_convention(convention, doubled_index, expected):
    score = np.array([0.9, 0.8, 0.6, 0.3, 0.85, 0.7, 0.5, 0.4, 0.2, 0.1])
    weight = 1.0 + (np.arange(10) == doubled_index)
    point = find_working_point(compute_roc(np.arange(10) < 4, score, weight), 0.5, convention)
    assert 1 / point.background_efficiency == pytest.approx(expected)


@pytest.mark.parametrize("convention", ["interpolated", "atlas"])
def test_budget_matches_brute_force_in_each_bin(tmp_path, rng, convention):
    nominal = draw_jets(rng, 6000).round({"score": 1})
    samples = {"nominal": nominal, "other": draw_jets(rng, 6000, 1.2).round({"score": 1})}
    options = {"convention": convention, "reweight_spectra": ()}
    budget, _ = compute_budget(tmp_path, samples, pt_edges=(400, 450, 600), **options)

    def measure(rows, threshold=None):
        cuts = np.unique(rows.score)[::-1]
        signal, background = (
            (rows.score[rows.label == x].to_numpy()[:, None] >= cuts).mean(0) for x in (1, 0)
        )
        index = np.argmax(signal > 0.5 if convention == "atlas" else signal >= 0.5)
        efficiency = (
            background[index] if convention == "atlas" else np.interp(0.5, signal, background)
        )
        threshold = cuts[index] if threshold is None else threshold
        passes = (rows.score >= threshold).groupby(rows.label).mean()
        return np.array([1 / efficiency, passes[1], passes[0]]), threshold

    for index, (low, high) in enumerate([(0, np.inf), (400, 450), (450, 600)]):
        nominal, other = (x[(x.pt >= low) & (x.pt < high)] for x in samples.values())
        values, threshold = measure(nominal)
        rows = pd.DataFrame(budget.loc[(name, "other")].iloc[index] for name in QUANTITIES)
        np.testing.assert_allclose(rows.nominal_value, values)
        expected = np.abs(measure(other, threshold)[0] / values - 1)
        np.testing.assert_allclose(rows.relative_uncertainty, expected)


def test_identical_samples_give_exactly_zero(tmp_path, rng):
    nominal = draw_jets(rng, 4000).assign(weight=rng.lognormal(size=4000))
    nominal["pt"] += 30 * nominal.label * rng.random(4000)  # The classes need matching.
    samples = {"nominal": nominal, "copy": nominal.sample(frac=1, random_state=0)}
    budget, entries = compute_budget(tmp_path, samples, pt_edges=(400, 500, 700))
    systematic = budget.xs("systematic", level=1)
    assert (systematic[["relative_uncertainty", "relative_uncertainty_err"]] == 0).all(axis=None)
    assert entries.is_paired.all()
    total, statistics = (
        budget.xs(x, level=1).relative_uncertainty for x in ("total", "statistics")
    )
    np.testing.assert_allclose(total, statistics)


def test_paired_error_is_that_of_the_migrating_jets(tmp_path, rng):
    nominal = draw_jets(rng, 40_000)
    samples = {"nominal": nominal, "up": nominal.assign(score=nominal.score + 0.05)}
    samples["other"] = draw_jets(rng, 40_000)
    budget, _ = compute_budget(tmp_path, samples)
    rows = budget.loc["background_efficiency"]
    scores, threshold = nominal.score[nominal.label == 0], rows.nominal_threshold.iloc[0]
    passing, migrating = (
        (scores >= threshold).sum(),
        scores.between(threshold - 0.05, threshold).sum(),
    )
    error = np.sqrt(migrating * (1 + migrating / passing)) / passing
    assert rows.relative_uncertainty_err["up"] == pytest.approx(error, rel=0.1)
    assert rows.relative_uncertainty_err["other"] == pytest.approx(np.sqrt(2 / passing), rel=0.15)
    assert rows.effective_jet_count["up"] == pytest.approx(passing)
    assert rows.is_noise[["up", "other", "systematic"]].tolist() == [False, True, False]
    assert rows.relative_uncertainty_without_noise["systematic"] == rows.relative_uncertainty["up"]


def test_noise_floor_is_the_rms_without_any_effect():
    rng = np.random.default_rng(1)  # The budget's own factors have the seed 0.
    influences = rng.normal(size=(3, BLOCK_COUNT)) * 1e-4
    influences[1] += influences[0]
    values = influences @ rng.normal(size=(BLOCK_COUNT, 4000))
    expected = np.sqrt(np.mean(np.abs(values[:2]).max(axis=0) ** 2 + values[2] ** 2))
    first, second, third = (Shift(0.0, influence) for influence in influences)
    floor = combine_shifts([[first, second], [third]]).noise_floor
    assert floor == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    "true_terms",
    [[[0]] * 5, [[0, 0]] * 3, [[4, -4]] * 3, [[1]] * 8, [[5], *[[0]] * 8], [[5, 1], [-8]]],
)
def test_error_of_a_sum_covers_68_percent(true_terms):
    """The true shifts are in units of their independent errors."""
    rng, error, is_covered = np.random.default_rng(1), 1e-3, []
    expected = error * np.linalg.norm([np.abs(term).max() for term in true_terms])
    for _ in range(500):
        influences = iter(error * np.eye(9))
        actual = combine_shifts(
            [[Shift(error * rng.normal(x), next(influences)) for x in term] for term in true_terms]
        )
        is_covered.append(abs(actual.value - expected) <= actual.error)
    assert np.mean(is_covered) == pytest.approx(0.68, abs=0.07)


def test_error_of_a_sum_keeps_the_correlation_of_its_terms():
    influence = np.full(BLOCK_COUNT, 1e-3 / BLOCK_COUNT**0.5)
    same, opposite = (
        combine_shifts([[Shift(0.1, influence)], [Shift(x, influence)]]) for x in (0.1, -0.1)
    )
    assert same.error == pytest.approx(2**0.5 * 1e-3, rel=0.05) and opposite.error < 2e-5


def test_sample_of_one_class_borrows_the_other(tmp_path, rng):
    nominal, other = draw_jets(rng, 20_000), draw_jets(rng, 20_000, 1.2)
    signal = other[other.label == 1]
    budget, _ = compute_budget(
        tmp_path, {"nominal": nominal, "signal": signal}, reweight_spectra=()
    )
    assert budget.relative_uncertainty["background_efficiency", "signal"] == 0
    background = nominal.score[nominal.label == 0]
    efficiencies = [
        (background >= x.median()).mean() for x in (nominal.score[nominal.label == 1], signal.score)
    ]
    expected = 1 - efficiencies[0] / efficiencies[1]
    assert budget.relative_uncertainty["rejection", "signal"] == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("is_symmetrized", [False, True])
def test_envelope_with_an_unscored_side_is_symmetrized_or_empty(tmp_path, rng, is_symmetrized):
    nominal = draw_jets(rng, 4000)
    samples = {"nominal": nominal, "up": nominal.assign(score=nominal.score + 0.1), "down": nominal}
    groups = {"scale": [[("up", "nominal"), ("down", "nominal")]]}
    options = {"unscored": ["down"], "symmetrized": (("down", "nominal"),) * is_symmetrized}
    budget, entries = (
        x.loc["signal_efficiency"] for x in compute_budget(tmp_path, samples, groups, **options)
    )
    signal = nominal.score[nominal.label == 1]
    passing = [(signal + x >= budget.nominal_threshold.iloc[0]).sum() for x in (0, 0.1)]
    expected = passing[1] / passing[0] - 1 if is_symmetrized else np.nan
    np.testing.assert_allclose(budget.relative_uncertainty[["scale", "systematic"]], expected)
    assert np.isnan(entries.relative_shift["down"])
    assert np.isfinite(budget.relative_uncertainty["total"]) == is_symmetrized
    assert set(budget.index[budget.is_symmetrized]) == (
        {"scale", "systematic", "total"} if is_symmetrized else set()
    )


def test_spectra_are_matched_only_between_independent_samples(tmp_path, rng):
    """The separation grows with pT, so that another spectrum alone would change the rejection."""

    def draw_sample(transform_pt):
        jets = draw_jets(rng, 60_000, 0)
        jets["pt"] = 400 + 200 * transform_pt(rng.random(len(jets)))
        return jets.assign(score=jets.score + jets.label * (jets.pt - 350) / 100)

    nominal = draw_sample(lambda x: x)
    samples = {
        "nominal": nominal,
        "soft": draw_sample(np.square),
        "narrow": draw_sample(lambda x: x / 2),
    }
    samples["weighted"] = nominal.assign(weight=(nominal.pt / 500) ** -4)
    matched, unmatched = (
        compute_budget(tmp_path, samples, reweight_spectra=names)[1].loc["rejection"]
        for names in (("pt",), ())
    )
    significance = (matched.relative_shift / matched.relative_shift_err).abs()
    assert (significance[["soft", "narrow"]] < 2.5).all() and (
        unmatched.relative_shift < -0.2
    ).all()
    assert matched.relative_shift["weighted"] == pytest.approx(unmatched.relative_shift["weighted"])


def test_paired_variation_keeps_the_nominal_spectrum_factors(tmp_path, rng):
    nominal = draw_jets(rng, 20_000)
    nominal["pt"] = 400 + 200 * rng.random(20_000) ** (2 - nominal.label)
    nominal["score"] += nominal.pt / 100
    scaled = nominal.assign(pt=1.05 * nominal.pt)
    samples = {"nominal": nominal[nominal.event >= 200], "scaled": scaled[scaled.event >= 200]}
    samples["larger"] = scaled
    _, entries = compute_budget(tmp_path, samples)
    assert entries.is_paired.all() and (entries.xs("scaled", level=1).relative_shift == 0).all()
    assert (entries.xs("larger", level=1).relative_shift.abs() < 0.02).all()


@pytest.mark.parametrize("is_sorted", [False, True])
def test_row_numbers_pair_only_the_same_jets(rng, is_sorted):
    def create_table(pt):
        ids = rng.integers(2**63, size=len(pt), dtype=np.uint64)
        return pd.DataFrame({"id": ids, "split_id": ids, "label": 0, "pt": pt})

    first, second = (np.sort(x) if is_sorted else x for x in rng.uniform(400, 600, (2, 2000)))
    assert find_partners(create_table(second), create_table(first)) is None
    assert (find_partners(create_table(1.02 * first), create_table(first)) == range(2000)).all()


def test_bin_with_too_few_background_jets_gives_a_bound(tmp_path, rng):
    nominal = draw_jets(rng, 4000)
    nominal["score"] += 10 * nominal.label * (nominal.pt > 500)
    samples = {"nominal": nominal, "other": draw_jets(rng, 4000)}
    budget, _ = compute_budget(tmp_path, samples, pt_edges=(400, 500, 600, 700))
    rows = budget.loc["rejection", "total"].set_index("pt_low").loc[[400, 500, 600]]
    assert rows.is_lower_bound.tolist() == [False, True, False]
    assert rows.relative_uncertainty.isna().tolist() == [False, True, True]
    background_count = ((nominal.pt > 500) & (nominal.label == 0)).sum()
    assert rows.nominal_value[500] == pytest.approx(1 / (1 - 0.05 ** (1 / background_count)))
    assert np.isnan(rows.nominal_value[600]) and rows.effective_jet_count[500] == 0


def test_training_source_is_the_spread_of_the_replicas(tmp_path, rng):
    nominal, offsets = draw_jets(rng, 50_000), np.array([-0.15, -0.05, 0.05, 0.15])
    replicas = nominal.score.to_numpy() + offsets[:, None] * nominal.label.to_numpy()
    samples = {"nominal": nominal, "other": draw_jets(rng, 10_000)}
    values = compute_budget(tmp_path, samples, replicas=replicas)[0].relative_uncertainty[
        "rejection"
    ]
    efficiencies = compute_true_rejection(SEPARATION) / compute_true_rejection(SEPARATION + offsets)
    assert values["training"] == pytest.approx(np.std(efficiencies, ddof=1), rel=0.08)
    noisy = nominal.score.to_numpy() + rng.normal(0, 0.02, (12, len(nominal)))
    row = compute_budget(tmp_path, samples, replicas=noisy)[0].loc["rejection", "training"]
    assert row.is_noise and row.relative_uncertainty == pytest.approx(row.noise_floor, rel=0.5)
    parts = values[["systematic", "statistics", "training"]]
    assert values["total"] == pytest.approx(np.linalg.norm(parts))
    assert "training" not in compute_budget(tmp_path, samples)[0].index.get_level_values(1)


def test_taggers_are_ranked_by_pareto_fronts():
    points = {"a": (100, 0.3), "b": (50, 0.1), "c": (80, 0.4), "d": (40, 0.5), "e": (900, np.nan)}
    rows = pd.DataFrame(
        {
            "tagger": name,
            "uncertainty_source": source,
            "nominal_value": x,
            "relative_uncertainty": y,
        }
        for name, (x, y) in points.items()
        for source in ("systematic", "statistics")
    ).assign(pt_low=np.nan, target_signal_efficiency=0.5, quantity="rejection")
    ranks = rank_taggers(rows.assign(is_lower_bound=False, relative_uncertainty_err=0), 0.5)
    assert ranks.pareto_rank.tolist() == [1, 1, 2, 3, pd.NA]


def plan_budget(directory, groups, **keys):
    columns = {"label": [0, 1], "pt": [500.0, 510.0], "gn2": [0.1, 0.9], "fsr": [1.0, 1.1]}
    for name, row_count in (("nominal", 2), ("rowless", 0)):
        pd.DataFrame(columns)[:row_count].to_parquet(directory / f"{name}.parquet")
    pd.DataFrame(columns).drop(columns="gn2").to_parquet(directory / "scoreless.parquet")
    (directory / "empty.parquet").touch()
    mapping = {"jets": {"label": "label", "pt": "pt"}}
    samples = {
        path.stem: {"files": str(path), "column_mapping": mapping}
        for path in sorted(directory.glob("*.parquet"))
    }
    samples["fsr_up"] = {"base_sample": "nominal", "weight_column": "fsr"}
    samples["fsr_down"] = {"base_sample": "nominal", "weight_column": "frs"}
    samples["scaled"] = {"base_sample": "nominal", "momentum_scale": 0.98}
    samples["smeared"] = {"base_sample": "nominal", "momentum_resolution": 0.02}
    samples["up"] = samples["nominal"]
    config = {"name": "x", "samples": samples, "taggers": ["gn2"]}
    config |= {"tagger_options": {"gn2": {"score_column": "gn2"}}}
    config |= {"uncertainties": {"nominal_sample": "nominal", "groups": groups}}
    plan = Plan(parse_config(config | keys))
    budget = BudgetPlan(plan, plan.config.uncertainties)
    check_variation_files(Sources(plan), budget.samples, budget.score_columns)
    return budget


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"shower": [["fsr_up", "fsr_dwon"]]}, "groups.shower: 'fsr_dwon' is not one of"),
        ({"shower": {"sample": "fsr_up", "reference_sample": "x"}}, "shower: 'x' is not one of"),
        ({"shower": {"sample": "fsr_up", "reference": "nominal"}}, "reference: unknown key"),
        ({"shower": []}, "groups.shower: is empty"),
        ({"shower": None}, "groups.shower: is empty"),
        ({"shower": ["fsr_up", []]}, "groups.shower.1: is empty"),
        ({"shower": [[["fsr_up"]]]}, "groups.shower.0.0: must be a sample's name"),
        ({"shower": "nominal"}, "'nominal' is compared with itself"),
        ({"a": "fsr_up", "b": "fsr_up"}, "'fsr_up' against 'nominal' is already in the group a"),
        ({"Total": "fsr_up"}, "'Total' is reserved"),
        ({"a": "empty"}, "samples.empty: .*the file is empty"),
        ({"a": "rowless"}, "samples.rowless: .*hold no jets"),
        ({"a": "scoreless"}, "samples.scoreless: score_column 'gn2' is not a jet column"),
        ({"a": "fsr_down"}, "samples.fsr_down: weight_column 'frs' is not a jet column"),
        ({"a": "scaled"}, "groups.a: gn2 has no scores on scaled"),
    ],
)
def test_invalid_variation_is_named_before_any_job(tmp_path, groups, message):
    with pytest.raises(JetgaugeError, match=message):
        plan_budget(tmp_path, groups)


def test_workflow_stops_at_a_misspelt_variation(tmp_path):
    config = plan_budget(tmp_path, {"shower": "fsr_up"}).plan.config.model_dump(
        mode="json", exclude_unset=True
    )
    config["uncertainties"]["groups"] = {"shower": "fsr_down"}
    output = run_workflow(tmp_path, config, succeeds=False)
    assert "samples.fsr_down: weight_column 'frs'" in output and "Traceback" not in output
    assert not list(tmp_path.glob("results/**/*.h5"))


@pytest.mark.parametrize(
    ("envelope", "expected"),
    [
        (["up", "scaled"], [("scaled", "nominal")]),
        (["up", "smeared"], []),
        (["fsr_up", "scaled"], []),
        (["up", "scaled", "fsr_up"], []),
        (["scaled", {"sample": "up", "reference_sample": "fsr_up"}], []),
    ],
)
def test_only_one_side_of_a_scale_variation_is_symmetrized(tmp_path, envelope, expected):
    budget = plan_budget(tmp_path, {"a": [envelope]}, taggers=["gn2", "pfn"])
    assert budget.build_spec()["symmetrized"] == expected


def test_variation_is_scored_but_not_trained_on(tmp_path):
    budget = plan_budget(tmp_path, {"a": ["fsr_up", "scaled"]}, taggers=["gn2", "pfn"])
    assert {"fsr_up", "scaled"}.isdisjoint(design.train for design in budget.plan.singles)
    assert [path.removeprefix("results/x/scores/") for path in budget.list_scores()] == [
        *(f"gn2/nominal/seed0/{name}.all.h5" for name in ("nominal", "fsr_up")),
        *(f"pfn/nominal/ensemble/{name}.test.h5" for name in ("nominal", "fsr_up", "scaled")),
    ]
