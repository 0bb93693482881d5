"""Estimates of the quantities in the resilience paper's claims, with the paper's values.

Pythia, Herwig and Sherpa are roles here: the config maps each role to a sample.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
import pandas as pd

from jetgauge.config.interpolation_paths import COMBINED, InterpolationPath
from jetgauge.evaluation.summary import evaluate
from jetgauge.evaluation.weights import compute_fraction_and_error, compute_mean_and_error
from jetgauge.evaluation.widths import fit_parabola
from jetgauge.results.derived_scores import compute_multiplicity_scores
from jetgauge.results.performance import filter_rows
from jetgauge.results.resampling import bootstrap_metrics, compute_rejection
from jetgauge.results.scores import Scores, filter_scores, list_distinct
from jetgauge.studies.estimates import Estimate
from jetgauge.studies.verdicts import MissingEvidenceError, UnmetPrecondition, check_training_size

PYTHIA, SHERPA, HERWIG = GENERATORS = ("Pythia", "Sherpa", "Herwig")
PAPER_TRAINING_JETS = 400_000
PAPER_AUC = dict(  # Fig. 5, by (test, training)
    zip(
        product(GENERATORS, repeat=2),
        (0.900, 0.893, 0.886, 0.856, 0.863, 0.853, 0.804, 0.820, 0.833),
        strict=True,
    )
)
PAPER_REJECTION = {(PYTHIA, PYTHIA): 33.8}
PAPER_DISTANCES = {  # Table 1, in the order of GENERATORS. Only ratios are comparable with ours.
    "n_pf": (2050, 1711, 1326),
    "w_pf": (3207, 3149, 2910),
    "ptd": (4000, 3217, 3406),
    "c02": (1316, 1112, 1128),
}
TITLES = {"auc": "AUC", "rej50": "rejection at 50%", "ece": "ECE", "sigma_parabola": "width"}
CONFIDENT_GLUON_SCORE = 0.1  # the paper's upper bound on the score of a confidently tagged gluon


class TaggerResult:
    """The scores of all seeds for one training method, at one r and on one test sample."""

    def __init__(self, evidence: Evidence, description: str, scores: Sequence[Scores]) -> None:
        if not scores:
            raise MissingEvidenceError(f"no scores for {description}")
        self.evidence, self.description = evidence, description
        self.scores, self.jet_count = sorted(scores, key=lambda s: s.seed), len(scores[0].id)
        self.paper_values: dict[str, float] = {}

    def estimate_metric(self, metric: str) -> Estimate:
        """Estimate `metric`, paired with every other metric on the same test jets."""
        values = np.column_stack([self.evidence.compute_replicas(s)[metric] for s in self.scores])
        description = f"{TITLES[metric]} of {self.description}"
        estimate = Estimate.from_replicas(description, values, self.scores[0].test, self.jet_count)
        return replace(estimate, paper_value=self.paper_values.get(metric, np.nan))

    def estimate_miscalibration(self) -> Estimate:
        def compute_excess_ece(s: Scores) -> tuple[float, float]:
            metrics = evaluate(s.label, s.mu, s.weight)
            return metrics["ece"] - metrics["ece_floor"], metrics["ece_err"]

        return self._estimate_statistic("ECE above the noise floor", compute_excess_ece)

    def estimate_overconfidence(self) -> Estimate:
        return self._estimate_statistic(
            "mean score less the quark fraction",
            lambda s: compute_mean_and_error(s.mu - s.label, s.weight),
        )

    def estimate_parabola_r_squared(self) -> Estimate:
        """The error is from the spread of fits to 10 disjoint subsets of the jets."""

        def compute_r_squared(s: Scores) -> tuple[float, float]:
            fits = [
                fit_parabola(s.mu[i::10], s.sigma_posterior[i::10], s.weight[i::10])
                for i in range(10)
            ]
            spread = np.std([fit["r_squared"] for fit in fits], ddof=1)
            return fit_parabola(s.mu, s.sigma_posterior, s.weight)["r_squared"], spread / np.sqrt(
                10
            )

        return self._estimate_statistic("R squared of the parabola", compute_r_squared)

    def estimate_confident_gluon_fraction(self) -> Estimate:
        def compute_fraction(s: Scores) -> tuple[float, float]:
            passes = s.mu < CONFIDENT_GLUON_SCORE
            return compute_fraction_and_error(passes, s.weight * (s.label == 0))

        title = f"share of gluons below {CONFIDENT_GLUON_SCORE}"
        return self._estimate_statistic(title, compute_fraction)

    def estimate_confident_gluon_multiplicity(self) -> Estimate:
        def compute_mean_multiplicity(s: Scores) -> tuple[float, float]:
            multiplicity = self.evidence.observables[s.test].loc[s.id, "n_pf"].to_numpy()
            jet_mask = (s.label == 0) & (s.mu < CONFIDENT_GLUON_SCORE)
            return compute_mean_and_error(multiplicity, s.weight * jet_mask)

        title = f"multiplicity of the gluons below {CONFIDENT_GLUON_SCORE}"
        return self._estimate_statistic(title, compute_mean_multiplicity)

    def _estimate_statistic(
        self, title: str, compute_statistic: Callable[[Scores], tuple[float, float]]
    ) -> Estimate:
        """`compute_statistic` returns the value and the error for one seed."""
        values, errors = zip(*map(compute_statistic, self.scores), strict=True)
        description = f"{title} of {self.description}"
        return Estimate.from_errors(description, values, errors, self.jet_count)


@dataclass(eq=False)
class Evidence:
    """A study's results, indexed by role. A result that is absent raises MissingEvidenceError."""

    roles: Mapping[str, str]  # the sample name for each role
    scores: Sequence[Scores]
    observables: Mapping[str, pd.DataFrame]  # by sample name
    tables: Mapping[str, pd.DataFrame]  # by file stem
    _replica_cache: dict[tuple[str, int], dict[str, np.ndarray]] = field(default_factory=dict)

    def get_sample(self, role: str) -> str:
        if role != COMBINED and role not in self.roles:
            raise MissingEvidenceError(f"no sample has the role {role}")
        return self.roles.get(role, COMBINED)

    def get_path_name(self, source: str, target: str) -> str:
        return InterpolationPath(self.get_sample(source), (self.get_sample(target),)).name

    def get_single_result(self, train: str, test: str) -> TaggerResult:
        """Return the result on the role `test` of the tagger trained on the role `train` alone."""
        scores = filter_scores(
            self.scores, method="single", train=self.get_sample(train), test=self.get_sample(test)
        )
        result = TaggerResult(self, f"{train} on {test}", scores)
        result.paper_values["auc"] = PAPER_AUC[test, train]
        result.paper_values["rej50"] = PAPER_REJECTION.get((test, train), np.nan)
        return result

    def get_scan(
        self, method: str, test: str, source: str = HERWIG, target: str = PYTHIA
    ) -> dict[float, TaggerResult]:
        """Return the results by r, or by the adversary's strength if `method` is adversarial."""
        path_name, sample = self.get_path_name(source, target), self.get_sample(test)
        scores = filter_scores(self.scores, method=method, train=path_name, test=sample)
        if not scores:
            raise MissingEvidenceError(f"no {method} scores for {path_name} on {sample}")
        if test == COMBINED and set(self.observables) != set(map(self.get_sample, GENERATORS)):
            raise MissingEvidenceError(f"{COMBINED} has the samples {list(self.observables)}")
        if method == "adversarial":
            scores = [replace(s, r=s.scan_values["strength"]) for s in scores]
        prefix = f"{method} {source}-{target} at {'strength' if method == 'adversarial' else 'r ='}"
        return {
            r: TaggerResult(self, f"{prefix} {r:g} on {test}", filter_scores(scores, r=r))
            for r in sorted(list_distinct(scores, "r"))
        }

    def get_recommended_r(self) -> float:
        """Return the conditional tagger's best r for the AUC on Sherpa's validation jets."""
        if "recommendation" not in self.tables:
            raise MissingEvidenceError(f"recommendation is not among {list(self.tables)}")
        key = {"train": self.get_path_name(HERWIG, PYTHIA), "calibration": self.get_sample(SHERPA)}
        key |= {"tagger": self.scores[0].tagger, "method": "conditional", "objective": "auc"}
        rows = filter_rows(self.tables["recommendation"], **key)
        if rows.empty:
            raise MissingEvidenceError(f"the recommendation table has no row for {key}")
        return float(rows["r_best"].iloc[0])

    def compute_replicas(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return each metric as (1 + replicas,). The same jets always get the same replicas."""
        key = scores.test, id(scores.mu)  # A `mixed` endpoint shares `mu` with a `single` model.
        if key not in self._replica_cache:
            replicas = bootstrap_metrics([scores], None)
            metrics = {name: values[:, 0] for name, values in replicas.items()}
            self._replica_cache[key] = metrics | {"rej50": compute_rejection(metrics["pass50"])}
        return self._replica_cache[key]

    def estimate_multiplicity_auc(self, role: str) -> Estimate:
        """Estimate the multiplicity's AUC on the test split, paired with the networks' AUC."""
        sample = self.get_sample(role)
        jets = self.observables[sample].sort_index()
        (scores,) = compute_multiplicity_scores({sample: jets}, sample)
        _, value_index, tie_counts = np.unique(scores.mu, return_inverse=True, return_counts=True)
        ranks = (tie_counts.cumsum() - (tie_counts - 1) / 2)[value_index]  # averaged over ties
        scores = replace(scores, mu=ranks / (len(ranks) + 1))  # The metrics need mu in (0, 1).
        values = bootstrap_metrics([scores], None)["auc"]
        return Estimate.from_replicas(f"AUC of n_pf on {role}", values, sample, len(ranks))

    def estimate_observable(self, role: str, name: str, column: str) -> Estimate:
        """Estimate `column` (auc, signal_mean or background_mean) of the observable `name`."""
        table = self.tables["observable_performance"]
        row = filter_rows(table, sample=self.get_sample(role), observable=name, split="all")
        titles = {"auc": "AUC of", "signal_mean": "quarks' mean", "background_mean": "gluons' mean"}
        return self._estimate_from_row(f"{titles[column]} {name} in {role}", row, column, role)

    def estimate_distance(self, role: str, name: str) -> Estimate:
        """Estimate the Wasserstein distance between the classes in the observable `name`."""
        row = filter_rows(self.tables["wasserstein"], sample=self.get_sample(role))
        description = f"quark-gluon distance in {name} in {role}"
        estimate = self._estimate_from_row(description, row, name, role)
        return replace(estimate, paper_value=PAPER_DISTANCES[name][GENERATORS.index(role)])

    def _estimate_from_row(
        self, description: str, row: pd.DataFrame, column: str, role: str
    ) -> Estimate:
        jet_count = len(self.observables[self.get_sample(role)])
        return Estimate.from_errors(description, row[column], row[f"{column}_err"], jet_count)

    def check_training_size(self) -> UnmetPrecondition | None:
        jet_count = int((self.observables[self.get_sample(PYTHIA)]["split"] == "train").sum())
        return check_training_size(jet_count, PAPER_TRAINING_JETS)

    def check_convergence(self, method: str) -> UnmetPrecondition | None:
        if all(s.widths_converged for s in filter_scores(self.scores, method=method)):
            return None
        return UnmetPrecondition("the posterior widths have not converged")
