"""The further observables, their ranking, and permutation importance."""

from dataclasses import replace
from itertools import combinations

import fastjet
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.special import ndtr

import jetgauge
from jetgauge import JetgaugeError
from jetgauge.evaluation.differences import ClassJets, compare_samples
from jetgauge.generators import shower
from jetgauge.generators.shower_settings import ShowerSettings
from jetgauge.jets.bundled import BUNDLED
from jetgauge.jets.observable_names import FURTHER_OBSERVABLES, OBSERVABLES, TYPE_COUNTS
from jetgauge.jets.permutations import list_quantities, permute_quantity
from jetgauge.results.scores import Scores
from jetgauge.settings import ExtraFeatures
from jetgauge.studies.importance import measure_importance
from jetgauge.studies.uncertainty.tables.observable_ranking import rank_observables

SHAPES = [*OBSERVABLES, "mass", "tau21", "d2", "lha", "thrust", "n_sd"]


def compute_with_fastjet(jet):
    """The observables of one jet, from FastJet's clustering and from their definitions."""
    particles = [fastjet.PtYPhiM(*row) for row in zip(jet.pt, jet.rapidity, jet.phi, strict=True)]
    kt, cambridge = (
        fastjet.ClusterSequence(particles, fastjet.JetDefinition(algorithm, 10))
        for algorithm in (fastjet.kt_algorithm, fastjet.cambridge_algorithm)
    )
    tau = [
        sum(x.pt() * min(map(x.delta_R, kt.exclusive_jets(count))) for x in particles)
        for count in (1, 2, 3)
    ]
    axis = branch = cambridge.inclusive_jets()[0]
    n_sd = 0
    while branch.has_pieces():
        soft, branch = sorted(branch.pieces(), key=lambda x: x.pt())
        n_sd += soft.pt() / (soft.pt() + branch.pt()) > 0.007 * 0.4 / soft.delta_R(branch)
    z, angles = (
        jet.pt / jet.pt.sum(),
        np.array([[x.delta_R(y) for x in particles] for y in particles]),
    )
    e2, e3 = (
        sum(
            z[[*group]].prod() * np.prod([angles[pair] for pair in combinations(group, 2)])
            for group in combinations(range(len(z)), size)
        )
        for size in (2, 3)
    )
    radii = np.array([x.delta_R(axis) for x in particles])
    shapes = {"lha": z @ radii**0.5, "thrust": z @ radii**2, "d2": e3 / e2**3, "n_sd": n_sd}
    return shapes | {"mass": axis.m(), "tau21": tau[1] / tau[0], "tau32": tau[2] / tau[1]}


def test_substructure_matches_fastjet(real_jets):
    jets = real_jets[real_jets.counts < 35][:15]
    jets = replace(
        jets, phi=(jets.phi - np.repeat(jets.phi[jets.offsets[:-1]], jets.counts)) % (2 * np.pi)
    )
    expected = pd.DataFrame(compute_with_fastjet(jets[i : i + 1]) for i in range(len(jets)))
    actual = jetgauge.observables(jets, list(expected))[list(expected)]
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-7)


def test_counts_match_the_pdg_ids(pythia, real_jets):
    table, ids = jetgauge.observables(real_jets, FURTHER_OBSERVABLES), np.abs(pythia[0][..., 3])
    for name, codes in {"n_photon": [22], "n_muon": [13], "n_neutral": [22, 130, 2112]}.items():
        np.testing.assert_array_equal(table[name], np.isin(ids, codes).sum(axis=1))
    np.testing.assert_array_equal(table[list(TYPE_COUNTS)].sum(axis=1), table["n_pf"])
    np.testing.assert_array_equal(table["id"], real_jets.id)


def test_jets_of_one_to_three_particles_have_finite_observables(real_jets):
    rank = np.arange(len(real_jets.pt)) - np.repeat(real_jets.offsets[:-1], real_jets.counts)
    for count in (1, 2, 3):
        table = jetgauge.observables(real_jets.select_particles(rank < count), FURTHER_OBSERVABLES)
        assert np.isfinite(table).all(axis=None) and (table["tau32"] == 0).all()


def test_missing_column_or_particle_ids_are_named(real_jets):
    with pytest.raises(JetgaugeError, match="no jet column 'gn2'"):
        jetgauge.observables(real_jets, ["gn2"])
    with pytest.raises(JetgaugeError, match="n_charged needs particle ids"):
        jetgauge.observables(replace(real_jets, kind=real_jets.kind * 0 - 1), ["n_charged"])


def rank_tables(nominal, other, names):
    """Each table has the `score` of its jets, all of which are test jets."""
    samples = {"a": nominal.set_index("id"), "b": other.set_index("id")}
    scores = [
        Scores(*("t", "single", "a", name, np.nan, 0, split, None), *arrays, 0 * arrays[-1])
        for name, split in (("a", "validation"), ("a", "test"), ("b", "test"))
        for arrays in [
            [samples[name].reset_index()[x].to_numpy() for x in ("id", "label", "weight", "score")]
        ]
    ]
    return rank_observables(scores, samples, names, "a", 0.5)


@pytest.fixture(scope="module")
def pythia_table():
    table = jetgauge.observables(jetgauge.read_jets(BUNDLED["pythia"]), SHAPES)
    ranks = table[["n_pf", "w_pf", "n_sd"]].rank(pct=True)
    return table.assign(weight=1.0, score=1 - ranks.mean(axis=1))


@pytest.mark.parametrize("name", ["n_pf", "w_pf", "ptd", "tau21", "n_sd"])
def test_observable_in_which_two_samples_differ_ranks_first(pythia_table, name):
    """The other sample has independent jets, selected by their rank in one observable."""
    nominal, other = pythia_table[:6000], pythia_table[6000:]
    probability = other.groupby("label")[name].rank(pct=True) ** 2
    table = rank_tables(nominal, other[np.random.default_rng(0).random(6000) < probability], SHAPES)
    assert table.loc[table["separation_rank"] == 1, "observable"].tolist() == [name] * 2
    rows = table[table["observable"] == name].dropna()
    assert (
        len(rows) and (abs(rows["removed_fraction"] - 1) < 3 * rows["removed_fraction_err"]).all()
    )


def test_observable_with_a_missing_value_is_rejected(pythia_table):
    other = pythia_table[6000:].assign(mass=lambda x: x["mass"].mask(x.index == 6000))
    with pytest.raises(JetgaugeError, match="mass is NaN for 1 of 6000 jets of b"):
        rank_tables(pythia_table[:6000], other, SHAPES)


@pytest.mark.slow
def test_exact_ratio_of_two_showers_ranks_first_and_then_multiplicity():
    settings, tables = [ShowerSettings(), ShowerSettings(alpha=0.38)], []
    for seed, setting in enumerate(settings):
        jets = shower.generate_jets(10_000, seed, setting)
        jets = jets.add_jet_columns(exact=shower.compute_settings_log_ratio(jets, *settings))
        score = np.diff(shower.compute_log_likelihoods(jets))[:, 0]
        tables.append(jetgauge.observables(jets, SHAPES).assign(weight=1.0, score=score))
    table = rank_tables(*tables, [*SHAPES, "exact"])
    for _, rows in table.groupby("class"):
        assert rows["observable"][:2].tolist() == ["exact", "n_pf"]


@pytest.mark.slow
def test_errors_of_a_comparison_cover_closed_forms():
    """x is shifted by 0.5 and y by 0.3, the score is x + y, and the weights are log-normal."""
    rng, size, shifts = np.random.default_rng(0), 2000, np.array([0.5, 0.3])

    def simulate(index):
        values = rng.normal(index * shifts[:, None], size=(2, size))
        weight = rng.lognormal(0, 0.5, size)
        return ClassJets(index * size + np.arange(size), weight, values.sum(axis=0), values)

    def integrate_separation(shift):
        p, q = stats.norm.pdf, stats.norm(shift).pdf
        return quad(lambda x: (p(x) - q(x)) ** 2 / (p(x) + q(x)) / 2, -8, 8)[0]

    removed, shift = ndtr(shifts / 2**0.5) - 0.5, ndtr(shifts.sum() / 2**0.5) - 0.5
    expected = {
        "separation": [*map(integrate_separation, shifts)],
        "score_correlation": 6 / np.pi * np.arcsin(2**-1.5),
        "efficiency_shift": shift,
        "removed_shift": removed,
        "removed_fraction": removed / shift,
    }
    results = [compare_samples(simulate(0), simulate(1), 0, 50, seed) for seed in range(200)]
    for name, truth in expected.items():
        coverage = np.mean([abs(x[name] - truth) < x[f"{name}_err"] for x in results], axis=0)
        assert ((coverage > 0.58) & (coverage < 0.8)).all(), (name, coverage)


def describe_quantities(jets):
    table = jetgauge.observables(jets)
    hardest = jets.offsets[:-1]
    return {
        "jet_pt": np.add.reduceat(jets.pt, hardest),
        "pt_fraction": table["ptd"],
        "particle_type": jets.kind,
        "charge_sign": jets.charge,
        "delta_r": table["w_pf"],
        "jets.vertices": jets.jet_columns["vertices"],
    }


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("jet_pt", {"jet_pt"}),
        ("jet_rapidity", set()),
        ("pt_fraction", {"pt_fraction", "delta_r"}),
        ("delta_r", {"delta_r"}),
        ("particle_type", {"particle_type", "charge_sign"}),
        ("charge_sign", {"charge_sign"}),
        ("jets.vertices", {"jets.vertices"}),
    ],
)
def test_permutation_changes_only_its_quantity(real_jets, name, expected):
    jets = real_jets.add_jet_columns(vertices=np.arange(len(real_jets)))
    before = describe_quantities(jets)
    after = describe_quantities(permute_quantity(jets, name, np.random.default_rng(0)))
    assert {key for key in before if not np.allclose(before[key], after[key])} == expected


def test_importance_matches_closed_form_within_its_error(real_jets):
    """The score is the sum of two unit Gaussians, whose class means differ by 1.2 and by 0.4."""
    rng, names, pulls = np.random.default_rng(0), ["jets.strong", "jets.weak"], []
    jets = real_jets.select_particles(real_jets.pt > 10).relabel(np.arange(600) % 2)
    separations = {"strong": 1.2, "weak": 0.4}
    # A shuffled column's mean differs between two jets by -d, 0 or d, at the odds 1 : 2 : 1.
    expected = [
        ndtr(1.6 / 2) - np.average(ndtr((1.6 - d + d * np.r_[-1, 0, 1]) / 2), weights=[1, 2, 1])
        for d in separations.values()
    ]

    def compute_scores(jets):
        return (jets.jet_columns["strong"] + jets.jet_columns["weak"])[None]

    for seed in range(30):
        sample = jets.add_jet_columns(
            **{x: rng.normal(d * jets.label) for x, d in separations.items()}
        )
        table = measure_importance(compute_scores, sample, names, seed).set_index("feature")
        pulls.append((table["auc_loss"][names] - expected) / table["auc_loss_err"][names])
    assert abs(np.mean(pulls)) < 0.4 and 0.75 < np.std(pulls) < 1.25
    unused = measure_importance(compute_scores, sample, list_quantities(True, ExtraFeatures()))
    assert len(unused) == 7 and (unused["auc_loss"].abs() < 1e-12).all()
