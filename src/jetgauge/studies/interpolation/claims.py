"""The claims of the resilience paper, arXiv:2212.10493, as expectations on a study's evidence."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise, permutations, product

from jetgauge.config.interpolation_paths import COMBINED
from jetgauge.results.observables import OBSERVABLES
from jetgauge.studies.estimates import Estimate, combine_estimates
from jetgauge.studies.interpolation.evidence import GENERATORS, HERWIG, PYTHIA, SHERPA, Evidence
from jetgauge.studies.verdicts import (
    Claim,
    Expectation,
    Expectations,
    MissingEvidenceError,
    expect_close,
    expect_greater,
)

# Equivalence margins. The paper's trainings differ by 0.003 to 0.029 in AUC on one sample.
EQUAL_AUC_MARGIN, CLOSE_AUC_MARGIN = 0.005, 0.01
BEST_R_MARGINS = {"auc": 0.002, "ece": 0.005, "sigma_parabola": 0.005}  # from the best r's value
MEAN_MARGIN, REJECTION_MARGIN = 0.05, 0.1  # relative
ECE_MARGIN = 0.02
MIN_R_SQUARED = 0.5
METHODS = ("mixed", "conditional")


def estimate_auc(evidence: Evidence, train: str, test: str) -> Estimate:
    return evidence.get_single_result(train, test).estimate_metric("auc")


def estimate_scan(evidence: Evidence, method: str, test: str, metric: str) -> dict[float, Estimate]:
    """Estimate `metric` at each r from Herwig to Pythia."""
    scan = evidence.get_scan(method, test)
    return {r: result.estimate_metric(metric) for r, result in scan.items()}


def estimate_herwig_auc_loss(evidence: Evidence, name: str) -> Estimate:
    """Estimate the AUC of the observable `name` in Pythia minus that in Herwig."""
    pythia, herwig = (evidence.estimate_observable(role, name, "auc") for role in (PYTHIA, HERWIG))
    return pythia - herwig


def estimate_change_to_sherpa(evidence: Evidence, source: str, metric: str) -> Estimate:
    """Estimate the change of `metric` on Sherpa from r = 0 (`source`) to r = 1 (Sherpa)."""
    scan = evidence.get_scan("conditional", SHERPA, source, SHERPA)
    return scan[1].estimate_metric(metric) - scan[0].estimate_metric(metric)


def expect_descending(estimates: Iterable[Estimate]) -> Expectations:
    return [expect_greater(*pair) for pair in pairwise(estimates)]


def expect_equal_means(evidence: Evidence, name: str, column: str) -> Expectations:
    pythia_mean = evidence.estimate_observable(PYTHIA, name, column)
    for role in (SHERPA, HERWIG):
        ratio = evidence.estimate_observable(role, name, column) / pythia_mean
        yield expect_close(ratio, 1, MEAN_MARGIN)


def expect_largest_distance_in_pythia(evidence: Evidence) -> Expectations:
    for name, role in product(OBSERVABLES, (SHERPA, HERWIG)):
        ratio = evidence.estimate_distance(PYTHIA, name) / evidence.estimate_distance(role, name)
        yield Expectation(ratio, low=1)


def expect_multiplicity_best(evidence: Evidence) -> Expectations:
    for role, name in product(GENERATORS, OBSERVABLES[1:]):
        multiplicity_auc = evidence.estimate_observable(role, "n_pf", "auc")
        yield expect_greater(multiplicity_auc, evidence.estimate_observable(role, name, "auc"))


def expect_paper_value(evidence: Evidence, metric: str) -> Expectations:
    estimate = evidence.get_single_result(PYTHIA, PYTHIA).estimate_metric(metric)
    margin = EQUAL_AUC_MARGIN if metric == "auc" else REJECTION_MARGIN * estimate.paper_value
    yield expect_close(estimate, estimate.paper_value, margin)


def expect_in_domain_training_best(evidence: Evidence) -> Expectations:
    for test, train in permutations(GENERATORS, 2):
        in_domain_auc = estimate_auc(evidence, test, test)
        yield expect_greater(in_domain_auc, estimate_auc(evidence, train, test))


def expect_larger_range_over_test_samples(evidence: Evidence) -> Expectations:
    """Each range is the maximum minus the minimum of this study's values."""

    def estimate_range(estimates: Iterable[Estimate], description: str) -> Estimate:
        minimum, *_, maximum = sorted(estimates, key=lambda estimate: estimate.value)
        return (maximum - minimum).replace_description(description)

    matrix = {
        test: [estimate_auc(evidence, train, test) for train in GENERATORS] for test in GENERATORS
    }
    row_means = (combine_estimates("", row, [1 / 3] * 3) for row in matrix.values())
    test_range = estimate_range(row_means, "range of AUC over test samples")
    for test, row in matrix.items():
        yield expect_greater(test_range, estimate_range(row, f"that over trainings on {test}"))


def expect_widths_ordered_by_training(evidence: Evidence) -> Expectations:
    for test in GENERATORS:
        results = (evidence.get_single_result(train, test) for train in (SHERPA, PYTHIA, HERWIG))
        yield from expect_descending(result.estimate_metric("sigma_parabola") for result in results)


def expect_methods_equal(evidence: Evidence) -> Expectations:
    for test in GENERATORS:
        mixed, conditional = (estimate_scan(evidence, method, test, "auc") for method in METHODS)
        for r in mixed:
            yield expect_close(conditional[r] - mixed[r], 0, EQUAL_AUC_MARGIN)


def expect_endpoints_equal_single(evidence: Evidence) -> Expectations:
    for r, role in enumerate((HERWIG, PYTHIA)):
        endpoint_auc = evidence.get_scan("conditional", role)[r].estimate_metric("auc")
        yield expect_close(endpoint_auc - estimate_auc(evidence, role, role), 0, EQUAL_AUC_MARGIN)


def expect_best_r(
    evidence: Evidence, best_r: float, method: str, test: str, metric: str
) -> Expectations:
    """`best_r` is better than each other endpoint, and no r is better by more than the margin."""
    scan = estimate_scan(evidence, method, test, metric)
    if best_r not in scan:
        raise MissingEvidenceError(f"r = {best_r} is not in the {method} scan {list(scan)}")
    for r in (r for r in scan if r != best_r):
        larger, smaller = (scan[best_r], scan[r]) if metric == "auc" else (scan[r], scan[best_r])
        yield expect_greater(larger, smaller, margin=0 if r in (0, 1) else -BEST_R_MARGINS[metric])


def expect_close_to_sherpa_training(evidence: Evidence) -> Expectations:
    recommended = evidence.get_scan("conditional", SHERPA)[evidence.get_recommended_r()]
    gap = estimate_auc(evidence, SHERPA, SHERPA) - recommended.estimate_metric("auc")
    yield Expectation(gap, high=CLOSE_AUC_MARGIN)


def expect_change_below_seed_spread(evidence: Evidence) -> Expectations:
    scan = estimate_scan(evidence, "conditional", SHERPA, "auc")
    if scan[1].seed_count > 1:
        seed_spread = float(scan[1].seed_values.std(ddof=1))
        yield from (expect_close(scan[r] - scan[1], 0, seed_spread) for r in scan if 0.5 <= r < 1)


def expect_calibrated(evidence: Evidence, train: str, test: str) -> Expectation:
    miscalibration = evidence.get_single_result(train, test).estimate_miscalibration()
    return Expectation(miscalibration, high=ECE_MARGIN)


def expect_decorrelation_loss(evidence: Evidence) -> Expectations:
    scan = evidence.get_scan("adversarial", SHERPA)
    if len(scan) > 1:
        weakest, strongest = (scan[key].estimate_metric("auc") for key in (min(scan), max(scan)))
        yield expect_greater(weakest, strongest, margin=CLOSE_AUC_MARGIN)


# The keys are the column `id` of claims.csv. Each lambda's `e` is the Evidence.
CLAIMS = {
    "gluon_multiplicity": Claim(
        "Fig. 2",
        "Gluon jets have most particles in Pythia, then in Sherpa, and fewest in Herwig.",
        lambda e: expect_descending(
            e.estimate_observable(role, "n_pf", "background_mean") for role in GENERATORS
        ),
    ),
    "quark_multiplicity": Claim(
        "Fig. 2",
        "The generators agree on the quarks' multiplicity.",
        partial(expect_equal_means, name="n_pf", column="signal_mean"),
    ),
    "gluon_girth": Claim(
        "Fig. 2",
        "The generators agree on the gluons' girth.",
        partial(expect_equal_means, name="w_pf", column="background_mean"),
    ),
    "pythia_separates_best": Claim(
        "Table 1",
        "Every observable separates the classes most in Pythia.",
        expect_largest_distance_in_pythia,
    ),
    "multiplicity_leads": Claim(
        "Fig. 4", "Multiplicity is the most powerful observable.", expect_multiplicity_best
    ),
    "observables_degrade": Claim(
        "Fig. 4",
        "Multiplicity and pTD tag worse in Herwig than in Pythia.",
        lambda e: [
            Expectation(estimate_herwig_auc_loss(e, name), low=0) for name in ("n_pf", "ptd")
        ],
    ),
    "observables_hold": Claim(
        "Fig. 4",
        "Girth and C_0.2 tag as well in Herwig as in Pythia.",
        lambda e: [
            expect_close(estimate_herwig_auc_loss(e, name), 0, CLOSE_AUC_MARGIN)
            for name in ("w_pf", "c02")
        ],
    ),
    "headline_auc": Claim(
        "Fig. 5",
        "BPN-Lite has an AUC of 0.900 on Pythia.",
        partial(expect_paper_value, metric="auc"),
        Evidence.check_training_size,
    ),
    "headline_rejection": Claim(
        "Fig. 5",
        "BPN-Lite has a rejection of 33.8 on Pythia.",
        partial(expect_paper_value, metric="rej50"),
        Evidence.check_training_size,
    ),
    "beats_multiplicity": Claim(
        "Figs. 4, 5",
        "The network beats multiplicity alone.",
        lambda e: [
            expect_greater(estimate_auc(e, PYTHIA, PYTHIA), e.estimate_multiplicity_auc(PYTHIA))
        ],
    ),
    "order_of_difficulty": Claim(
        "Fig. 5",
        "Pythia is easiest to tag, then Sherpa, and Herwig hardest.",
        lambda e: expect_descending(estimate_auc(e, role, role) for role in GENERATORS),
    ),
    "own_tagger_is_best": Claim(
        "Fig. 5", "Each sample is tagged best by its own tagger.", expect_in_domain_training_best
    ),
    "test_matters_more": Claim(
        "Fig. 5",
        "The test generator matters more than the training one.",
        expect_larger_range_over_test_samples,
    ),
    "parabola": Claim(
        "Eq. 9, Fig. 6",
        "The predictive width follows a parabola in the score.",
        lambda e: [
            Expectation(
                e.get_single_result(role, role).estimate_parabola_r_squared(), low=MIN_R_SQUARED
            )
            for role in e.roles
        ],
        lambda e: e.check_convergence("single"),
    ),
    "confident_gluons": Claim(
        "Fig. 6",
        "More gluons are identified with confidence in Pythia than in Herwig.",
        lambda e: expect_descending(
            e.get_single_result(role, role).estimate_confident_gluon_fraction()
            for role in (PYTHIA, HERWIG)
        ),
    ),
    "confident_multiplicity": Claim(
        "Fig. 7",
        "Such gluons need more particles in Herwig than in Pythia.",
        lambda e: expect_descending(
            e.get_single_result(role, role).estimate_confident_gluon_multiplicity()
            for role in (HERWIG, PYTHIA)
        ),
    ),
    "widths_follow_the_training": Claim(
        "Fig. 8",
        "On any sample, training on Sherpa gives the largest width, and on Herwig the smallest.",
        expect_widths_ordered_by_training,
        lambda e: e.check_convergence("single"),
    ),
    "reaches_the_ends": Claim(
        "Figs. 9, 10",
        "At r = 0 and 1 the conditional tagger matches training on Herwig and on Pythia.",
        expect_endpoints_equal_single,
    ),
    "methods_agree": Claim("Fig. 10", "Mixing and reweighting agree.", expect_methods_equal),
    **{
        f"{method}_performance": Claim(
            "Fig. 10",
            f"For {method} training, r = 1 performs best on Sherpa.",
            partial(expect_best_r, best_r=1, method=method, test=SHERPA, metric="auc"),
        )
        for method in METHODS
    },
    "close_to_sherpa": Claim(
        "Fig. 10",
        "The best r comes very close to training on Sherpa.",
        expect_close_to_sherpa_training,
    ),
    "choice_is_below_the_scatter": Claim(
        "Fig. 10",
        "From r = 0.5 to 1 the AUC on Sherpa changes less than between trainings.",
        expect_change_below_seed_spread,
    ),
    **{
        f"combined_{name}": Claim(
            f"Fig. 11, Sec. {section}",
            f"On the combined sample, r = {r} performs best.",
            partial(expect_best_r, best_r=r, method="conditional", test=COMBINED, metric="auc"),
        )
        for name, r, section in (("herwig", 0, 4), ("halfway", 0.5, 5))
    },
    "smallest_width": Claim(
        "Fig. 12",
        "On Sherpa, r = 0 gives the smallest width.",
        partial(
            expect_best_r, best_r=0, method="conditional", test=SHERPA, metric="sigma_parabola"
        ),
        lambda e: e.check_convergence("conditional"),
    ),
    "consistent_is_calibrated": Claim(
        "Fig. 13",
        "A tagger is calibrated on its own generator.",
        lambda e: [expect_calibrated(e, role, role) for role in e.roles],
    ),
    "herwig_is_calibrated": Claim(
        "Fig. 13",
        "Training on Herwig is calibrated on Sherpa.",
        lambda e: [expect_calibrated(e, HERWIG, SHERPA)],
    ),
    "pythia_is_overconfident": Claim(
        "Fig. 13",
        "Training on Pythia gives Sherpa jets scores above their quark fraction.",
        lambda e: [
            Expectation(e.get_single_result(PYTHIA, SHERPA).estimate_overconfidence(), low=0)
        ],
    ),
    "best_calibration": Claim(
        "Fig. 13",
        "On Sherpa, r = 0 is calibrated best.",
        partial(expect_best_r, best_r=0, method="conditional", test=SHERPA, metric="ece"),
    ),
    "onward_from_pythia": Claim(
        "Fig. 14",
        "From Pythia towards Sherpa the performance hardly changes.",
        lambda e: [expect_close(estimate_change_to_sherpa(e, PYTHIA, "auc"), 0, EQUAL_AUC_MARGIN)],
    ),
    "onward_from_herwig": Claim(
        "Fig. 14",
        "From Herwig towards Sherpa the performance improves.",
        lambda e: [Expectation(estimate_change_to_sherpa(e, HERWIG, "auc"), low=0)],
    ),
    "onward_calibration": Claim(
        "Fig. 14",
        "From Herwig towards Sherpa the calibration is stable.",
        lambda e: [expect_close(estimate_change_to_sherpa(e, HERWIG, "ece"), 0, ECE_MARGIN)],
    ),
    "decorrelation_hurts": Claim(
        "Secs. 4, 5",
        "Decorrelating Herwig and Pythia costs much performance.",
        expect_decorrelation_loss,
    ),
}
