"""Cuts that are flat in pT or decorrelated from the mass, and the measure of mass sculpting."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.special import expit

from jetgauge import JetgaugeError
from jetgauge.evaluation.sculpting import compute_jensen_shannon_divergence, measure_sculpting
from jetgauge.io.tables import write_csv
from jetgauge.results.cuts import read_cut, tabulate_cut
from jetgauge.results.scored_jets import compute_jet_mass
from jetgauge.studies.uncertainty.tables.cuts import fit_cuts


def draw_jets(seed, jet_count=60_000):
    """The score grows with pT and with the mass, in both classes."""
    rng = np.random.default_rng(seed)
    label, pt = rng.integers(2, size=jet_count), 300 + rng.exponential(200, jet_count)
    ratio = rng.beta(2 + 2 * label, 12)
    score = expit(rng.normal(1.5 * label) + 8 * ratio + 2 * np.log(pt / 1000))
    columns = {"label": label, "score": score, "pt": pt, "mass": pt * ratio}
    return pd.DataFrame(columns).assign(weight=rng.uniform(-0.1, 2, jet_count))


@pytest.fixture(scope="module")
def cuts():
    return fit_cuts(draw_jets(0), 0.5)


@pytest.fixture(scope="module")
def jets(cuts):
    """Independent jets, with a column for each cut."""
    rows = draw_jets(1)
    return rows.assign(**{x: cuts[x].select_jets(rows.score, rows.pt, rows.mass) for x in cuts})


def test_flat_cut_has_the_target_efficiency_at_every_pt(jets):
    signal = jets[jets.label == 1]
    efficiencies = signal.groupby(pd.qcut(signal.pt, 10))[["fixed", "flat"]].mean()
    assert np.ptp(efficiencies.fixed) > 0.5
    np.testing.assert_allclose(efficiencies.flat, 0.5, atol=0.04)


def test_decorrelated_cut_keeps_the_mass_spectrum(jets):
    signal, background = jets[jets.label == 1], jets[jets.label == 0]
    assert signal.decorrelated.mean() == pytest.approx(0.5, abs=0.015)
    fixed, decorrelated = (
        measure_sculpting(*(background[x].to_numpy() for x in ("mass", name, "weight")))
        for name in ("fixed", "decorrelated")
    )
    assert fixed["jsd"] > 100 * fixed["jsd_floor"] and fixed["p_value"] < 0.001
    assert decorrelated["jsd"] < 4 * decorrelated["jsd_floor"]


def test_cuts_are_independent_of_the_unit_of_the_weights():
    jets = draw_jets(0, 4000)
    expected, actual = (fit_cuts(jets.assign(weight=x * jets.weight), 0.5) for x in (1, 2.0**-45))
    for name, cut in actual.items():
        np.testing.assert_array_equal(cut.thresholds, expected[name].thresholds)


def test_saved_cuts_select_the_same_jets(cuts, jets, tmp_path):
    key = {"tagger": "t", "target_signal_efficiency": 0.5}
    path = tmp_path / "cuts.csv"
    write_csv(pd.concat(tabulate_cut(cuts[x]).assign(cut=x, **key) for x in cuts), path)
    for name in cuts:
        passes = read_cut(path, "t", name, 0.5).select_jets(jets.score, jets.pt, jets.mass)
        assert (passes == jets[name]).all()
    knots = pd.read_csv(path).query("cut == 'flat'")
    assert ((jets.score >= np.interp(jets.pt, knots.pt, knots.threshold)) == jets.flat).all()
    with pytest.raises(JetgaugeError, match=r"target_signal_efficiency must be one of \[0.5\]"):
        read_cut(path, "t", "flat", 0.8)
    with pytest.raises(JetgaugeError, match="mass is required"):
        cuts["decorrelated"].select_jets(jets.score, jets.pt)


def test_divergence_matches_closed_form_and_scipy():
    divergence = compute_jensen_shannon_divergence(np.array([1, 0]), np.array([0.5, 0.5]))
    assert divergence == pytest.approx(0.311278, abs=1e-6)
    first, second = np.random.default_rng(0).random((2, 20))
    expected = jensenshannon(first, second, 2) ** 2
    assert compute_jensen_shannon_divergence(first, second) == pytest.approx(expected)


def test_floor_is_the_divergence_of_random_cuts():
    rng = np.random.default_rng(0)
    mass, weight = rng.exponential(size=5000), rng.lognormal(0, 0.5, 5000)
    rows = pd.DataFrame(measure_sculpting(mass, rng.random(5000) < 0.1, weight) for _ in range(40))
    assert rows.jsd.mean() == pytest.approx(rows.jsd_floor.mean(), rel=0.15)
    assert 0.35 < rows.p_value.mean() < 0.65


def test_jet_mass_matches_summed_four_vectors(real_jets):
    jet = real_jets[:1]
    momenta = jet.pt * [
        np.cosh(jet.rapidity),
        np.cos(jet.phi),
        np.sin(jet.phi),
        np.sinh(jet.rapidity),
    ]
    expected = np.sqrt(momenta.sum(axis=1) ** 2 @ [1, -1, -1, -1])
    assert compute_jet_mass(real_jets)[0] == pytest.approx(expected)
