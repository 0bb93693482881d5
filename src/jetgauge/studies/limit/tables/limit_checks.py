"""The null, closure and real-tagger tests, which decide whether an optimum applies to real jets."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from jetgauge.evaluation.roc import compute_auc_difference
from jetgauge.evaluation.summary import compute_discrimination
from jetgauge.io.tables import write_csv
from jetgauge.results.likelihoods import RATIO, Likelihoods
from jetgauge.results.scores import Scores
from jetgauge.studies.limit.tables.common import (
    compute_scores_roc,
    iterate_scores,
    read_likelihoods,
)

NULL_MARGIN = 0.05  # in AUC. This much spurious separation raises an AUC of 0.9 by about 0.001.
CLOSURE_MARGIN = 0.1  # as a fraction of 1 - AUC
SIGMA_THRESHOLD = 2  # the distance from the margin, in standard errors, that decides a verdict
PASSES, FAILS, UNDECIDED = "passes", "fails", "undecided"
REAL_TAGGER_TEST = "real_tagger_test"
SYNTHETIC_ONLY_SCOPE = (
    "the optimum holds for the synthetic jets only, and says nothing about real ones"
)
REAL_JETS_SCOPE = (
    "the optimum is an estimate for real jets too, as far as the surrogate describes them"
)


def write_tables(
    truth: str,
    nulls: list[str],
    claims: list[str],
    on_truth: list[str],
    on_real: str,
    real_scores: list[str],
    table: str,
) -> None:
    """All inputs but `real_scores` are likelihood files; the three `build_*_table` say which."""
    true_likelihoods = Likelihoods.read(truth)
    null_table = build_null_table(read_likelihoods(nulls))
    closure_table = build_closure_table(
        true_likelihoods, read_likelihoods(claims), read_likelihoods(on_truth)
    )
    real_table = build_real_tagger_table(
        true_likelihoods.compute_scores(),
        Likelihoods.read(on_real).compute_scores(RATIO),
        iterate_scores(real_scores),
    )
    checks = pd.concat([null_table, closure_table, real_table]).astype(
        {"label": "Int64", "training_size": "Int64"}
    )
    write_csv(checks.merge(build_scope_table(checks)[["constituents", "scope"]]), table)


def build_null_table(nulls: Sequence[Likelihoods]) -> pd.DataFrame:
    """Test the optimum of surrogates trained on two halves of one class against an AUC of 0.5."""
    rows = []
    for null in nulls:
        key = {"check": "null_test", "label": null.header["halves_of"]}
        key["training_size"] = null.header["training_size"]
        for count, scores in null.compute_scores().items():
            row = key | {"constituents": count, "decisive": True} | _compute_metrics(scores)
            row["verdict"] = decide_verdict(row["auc"] - 0.5, row["auc_err"], NULL_MARGIN)
            rows.append(row)
    return pd.DataFrame(rows)


def build_closure_table(
    truth: Likelihoods, claims: Sequence[Likelihoods], on_truth: Sequence[Likelihoods]
) -> pd.DataFrame:
    """Compare second surrogates with the known optimum of the first, `truth`.

    `claims[i]` holds surrogate i's likelihoods of jets sampled from itself, and `on_truth[i]` its
    likelihoods of the jets of `truth`. Only the last surrogate is decisive.
    """
    optima = truth.compute_scores()
    true_metrics = {count: _compute_metrics(scores, "true_") for count, scores in optima.items()}
    rows = []
    for claim, likelihoods_on_truth in zip(claims, on_truth, strict=True):
        key = {"check": "closure_test", "training_size": claim.header["training_size"]}
        scores_on_truth = likelihoods_on_truth.compute_scores()
        for count, scores in claim.compute_scores().items():
            row = key | {"constituents": count, "decisive": claim is claims[-1]}
            row |= _compute_metrics(scores) | true_metrics[count]
            row |= _compute_metrics(scores_on_truth[count], "reached_")
            bias = abs(row["auc"] - row["true_auc"]), np.hypot(row["auc_err"], row["true_auc_err"])
            shortfall = compute_auc_difference(
                compute_scores_roc(optima[count]),
                compute_scores_roc(scores_on_truth[count], paired_with=optima[count]),
            )
            # Both must pass: the bias also vanishes if spurious and missed separation cancel.
            margin = CLOSURE_MARGIN * (1 - row["true_auc"])
            row["verdict"] = get_worst_verdict(
                decide_verdict(deviation, error, margin) for deviation, error in (bias, shortfall)
            )
            rows.append(row)
    return pd.DataFrame(rows)


def build_real_tagger_table(
    optima: Mapping[int, Scores], ratios: Mapping[int, Scores], tagger_scores: Iterable[Scores]
) -> pd.DataFrame:
    """Compare the claimed optimum for each constituent count with the best AUC on real jets.

    `ratios` holds the likelihood ratio on real jets, and `tagger_scores` are of whole real jets.
    The test passes only if nothing exceeds the optimum, however slightly.
    """
    candidates = [*ratios.items(), *((max(optima), scores) for scores in tagger_scores)]
    reached = pd.DataFrame(
        {"constituents": count, "tagger": scores.tagger} | _compute_metrics(scores, "reached_")
        for count, scores in candidates
    )
    best = reached.loc[reached.groupby("constituents")["reached_auc"].idxmax()]
    claimed = pd.DataFrame(
        {"check": REAL_TAGGER_TEST, "constituents": count, "decisive": True}
        | _compute_metrics(scores)
        for count, scores in optima.items()
    )
    table = claimed.merge(best)
    excess = table["reached_auc"] - table["auc"]
    threshold = SIGMA_THRESHOLD * np.hypot(table["auc_err"], table["reached_auc_err"])
    verdicts = np.select([excess <= 0, excess > threshold], [PASSES, FAILS], UNDECIDED)
    return table.assign(verdict=verdicts)


def build_scope_table(checks: pd.DataFrame) -> pd.DataFrame:
    """Return, for each constituent count, the larger null AUC and the scope of the optimum."""
    rows = []
    for count, group in checks[checks["decisive"]].groupby("constituents"):
        null = group[group["check"] == "null_test"].sort_values("auc").iloc[-1]
        row = {"constituents": count, "null_auc": null["auc"], "null_auc_err": null["auc_err"]}
        clauses = []
        for check, verdicts in group.groupby("check", sort=False)["verdict"]:
            verdict = row[str(check)] = get_worst_verdict(verdicts)
            if check != REAL_TAGGER_TEST:
                clauses.append(
                    f"{check} {'is ' * (verdict == UNDECIDED)}{verdict}".replace("_", " ")
                )
        summary = f"The {' and the '.join(clauses)}"
        if row.get(REAL_TAGGER_TEST, PASSES) != PASSES:
            test = group[group["check"] == REAL_TAGGER_TEST].iloc[0]
            summary += (
                f". On real jets a tagger reaches an AUC of {test['reached_auc']:.3f}, above the "
                f"optimum's {test['auc']:.3f}, which is therefore no bound"
            )
        is_bound = bool((group["verdict"] == PASSES).all())
        conclusion = REAL_JETS_SCOPE if is_bound else SYNTHETIC_ONLY_SCOPE
        rows.append(row | {"is_bound": is_bound, "scope": f"{summary}: {conclusion}."})
    return pd.DataFrame(rows)


def decide_verdict(deviation: float, error: float, margin: float) -> str:
    if deviation + SIGMA_THRESHOLD * error <= margin:
        return PASSES
    return FAILS if deviation - SIGMA_THRESHOLD * error > margin else UNDECIDED


def get_worst_verdict(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=[FAILS, UNDECIDED, PASSES].index)


def _compute_metrics(scores: Scores, prefix: str = "") -> dict[str, float]:
    metrics = compute_discrimination(scores.label, scores.mu, scores.weight)
    return {prefix + name: value for name, value in metrics.items() if "rej30" not in name}
