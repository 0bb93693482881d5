"""The fit to data and the scale factors in a study, run as a user runs it."""

import correctionlib
import numpy as np
import pytest
from studies import run_workflow

import jetgauge
from jetgauge.config.schema import parse_config
from jetgauge.io.tables import read_table
from jetgauge.jets.store import write_store
from jetgauge.studies.interpolation.plan import InterpolationPlan
from jetgauge.studies.plan import Plan

FRACTIONS = {"forward": 0.75, "central": 0.3}
CONFIG = {
    "name": "fit",
    "samples": {name: f"{name}.h5" for name in ("pythia", "herwig", "sherpa", *FRACTIONS)},
    "splits": {"shares": [4, 1, 3], "train": 2200},
    "taggers": ["pfn", "count"],
    "preset": "small",
    "tagger_options": {"count": {"score_column": "minus_count"}},
    "seeds": 1,
    "training": {"epochs": 5, "batch_size": 64, "ensemble_size": 1},
    "working_points": {"efficiencies": [0.7], "pt_bins": 2},
    "interpolation": {"pairs": ["herwig", "pythia"], "r": [0.5], "calibration": "sherpa"},
    "data_fit": {"regions": list(FRACTIONS), "closure_sample": "sherpa"},
}


def write_samples(directory):
    """The regions are Herwig jets. Returns those jets with their labels."""
    for name in ("sherpa", "pythia", "herwig"):
        jets = jetgauge.read_jets(jetgauge.bundled(name))
        jets = jets.add_jet_columns(minus_count=-jets.counts.astype(float))
        write_store(directory / f"{name}.h5", [jets[:4800]], {})
    for index, (name, fraction) in enumerate(FRACTIONS.items()):
        part = jets[4800 + index :: 2]
        counts = enumerate(round(2000 * x) for x in (1 - fraction, fraction))
        rows = np.concatenate([np.flatnonzero(part.label == x)[:count] for x, count in counts])
        write_store(directory / f"{name}.h5", [part[rows].relabel(-1)], {})
    return jets[4800:]


def plan_interpolation(**changes):
    samples = {name: {"bundled": "pythia"} for name in CONFIG["samples"]}
    config = CONFIG | {"samples": samples, "taggers": ["pfn"], "tagger_options": {}} | changes
    return InterpolationPlan(Plan(parse_config(config)))


def test_regions_and_the_closure_sample_stay_out_of_the_joint_model():
    study = plan_interpolation()
    assert study.fit.samples == ["herwig", "pythia"] and study.fit.nominal_sample == "pythia"
    assert study.plan.samples == ["pythia", "herwig", "sherpa"]
    assert [design.method for design in study.default_designs] == ["joint"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"regions": ["forward"], "samples": ["herwig", "forward"]}, "has no labels"),
        ({"regions": ["herwig"]}, "has no labels"),
        ({"closure_sample": "herwig"}, "needs 2 to 10 samples, not 1"),
        ({"closure_sample": "herwig", "samples": ["herwig", "sherpa"]}, "must not be one of"),
        ({"closure_sample": "sherpa", "nominal_sample": "sherpa"}, "must be one of the joint"),
        ({"nominal_sample": "pythia"}, "needs regions, a closure_sample, or both"),
    ],
)
def test_inconsistent_roles_are_rejected(settings, message):
    with pytest.raises(jetgauge.JetgaugeError, match=message):
        plan_interpolation(data_fit=settings)


@pytest.mark.slow
def test_a_study_fits_its_regions_and_writes_scale_factors(tmp_path):
    data = write_samples(tmp_path)
    run_workflow(tmp_path, CONFIG, "--", "data_vs_simulation", "scale_factors")
    results = tmp_path / "results/fit"
    assert not [x for name in FRACTIONS for x in results.glob(f"models/*/*{name}*")]

    fit = read_table(results / "tables/data_fit.csv")
    assert list(fit["left_out"].dropna().unique()) == ["herwig", "pythia"]
    fit = fit[fit["left_out"].isna() & (fit["dataset"] == "data")].set_index("region")
    for name, truth in {"signal_fraction": [*FRACTIONS.values()], "r_background": 0}.items():
        assert (abs(fit[name] - truth) < 3 * fit[f"{name}_err"]).all()

    table = read_table(results / "tables/scale_factors.csv")
    assert table["true_efficiency"].notna().equals(table["dataset"] == "closure")
    rows = table[(table["dataset"] == "data") & (table["tagger"] == "count")]
    assert set(rows["method"]) == {"joint", "matrix", "topics"}
    for row in rows[rows["pt_low"].isna()].itertuples():
        scores = -data.counts[data.label == (row.jet_class == "signal")]
        error = row.efficiency_total_err if row.method == "topics" else row.efficiency_err
        assert abs(row.efficiency - np.mean(scores >= row.threshold)) < 3 * error

    corrections = correctionlib.CorrectionSet.from_file(str(results / "tables/scale_factors.json"))
    assert set(corrections) == {"pfn", "count", "pfn/closure", "count/closure"}
    for row in table[(table["method"] == "joint") & table["pt_low"].notna()].itertuples():
        correction = corrections[row.tagger + "/closure" * (row.dataset == "closure")]
        for variation, sign in {"nominal": 0, "up": 1, "down": -1}.items():
            expected = max(row.scale_factor + sign * row.scale_factor_total_err, 0)
            value = correction.evaluate(variation, row.jet_class, "0.7", row.pt_low + 0.001)
            assert value == pytest.approx(expected, rel=1e-12)

    weights = read_table(results / "data_fit/weights/pythia.csv").set_index("id")
    jets = jetgauge.read_jets(tmp_path / "pythia.h5")
    gluons, expected = jets[jets.label == 0], data.counts[data.label == 0].mean()
    weighted = np.average(gluons.counts, weights=weights["weight_factor"][gluons.id])
    assert abs(weighted - expected) < abs(gluons.counts.mean() - expected) / 2
