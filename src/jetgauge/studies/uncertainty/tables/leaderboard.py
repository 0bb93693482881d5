"""The comparison of all taggers, trained on one sample and tested on every sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.ensembles import compute_training_errors
from jetgauge.evaluation.roc import Roc, compute_mean_auc_difference, compute_roc
from jetgauge.evaluation.summary import compute_discrimination
from jetgauge.io.tables import read_table, write_csv
from jetgauge.results.budgets import find_pareto_front, rank_taggers
from jetgauge.results.derived_scores import compute_multiplicity_scores
from jetgauge.results.observables import read_observables
from jetgauge.results.performance import aggregate_seeds, build_performance_table, filter_rows
from jetgauge.results.scores import Scores, filter_scores, read_scores, tabulate_scores
from jetgauge.studies.uncertainty.tables.selection import read_speed, select_taggers

PERFORMANCE_COLUMNS = [  # measured on the test split of the training sample
    *("tagger", "train", "seeds", "auc", "auc_err", "auc_spread"),
    *("rej50", "rej50_low", "rej50_high", "rej50_spread", "rej30", "rej30_low", "rej30_high"),
    *("ece", "ece_err", "ece_floor", "effective_jets"),
]
ENSEMBLE_COLUMNS = ["members", "auc_training_err", "rej50_training_err", "rej30_training_err"]
AUC_LOSS_COLUMNS = ["auc_loss", "auc_loss_err", "auc_loss_spread", "auc_loss_on"]
OPTIMUM_COLUMNS = ["share_of_optimum", "share_of_optimum_spread", "optimum_scope"]


def write_tables(
    scores: list[str],
    validation: list[str],
    observables: list[str],
    table: str,
    pretrained: dict[str, str],
    sweep_points: dict[str, dict[str, Any]],
    records: dict[str, list[str]],
    limit: str | None = None,
    budget: str | None = None,
) -> None:
    """`pretrained` maps a tagger to its pretraining sample, and `records` to its provenance files.

    `limit` is the path of limit.csv, and `budget` that of uncertainty.csv, whose first working
    point then ranks the rows.
    """
    limit_rows = filter_rows(read_table(limit), study="taggers") if limit else None
    selection = select_taggers(read_scores(validation), sweep_points)
    rejected = (
        selection[selection["selected"].eq(False).fillna(False)] if sweep_points else selection[:0]
    )
    order = list(rejected.sort_values("validation_auc", ascending=False, kind="stable").index)
    samples = read_observables(observables)
    leaderboard = build_leaderboard(read_scores(scores), samples, limit_rows, order)
    speeds = {tagger: read_speed(paths) for tagger, paths in records.items()}
    leaderboard["jets_per_second"] = leaderboard["tagger"].map(speeds)
    leaderboard["pretrained_on"] = leaderboard["tagger"].map(pretrained)
    if budget:
        rows = read_table(budget)
        rows = rows[~rows["tagger"].isin(order)]
        ranks = rank_taggers(rows, rows["target_signal_efficiency"].iloc[0])
        leaderboard = leaderboard.join(ranks, on="tagger")
        leaderboard = leaderboard.sort_values(["pareto_rank", "rejection"], ascending=[True, False])
    write_csv(leaderboard.join(selection, on="tagger"), table)


def build_leaderboard(
    scores: Sequence[Scores],
    samples: Mapping[str, pd.DataFrame],
    limit_rows: pd.DataFrame | None = None,
    rejected: Sequence[str] = (),
) -> pd.DataFrame:
    """Return one row for each tagger and one for a multiplicity cut, by descending AUC.

    All `scores` have the same training sample, and are a tagger's ensemble or else its seeds.
    `samples` holds each sample's observables, and `limit_rows` the limit study's row for each
    tagger and seed. The `rejected` points of sweeps come last, in their order, and do not compete.
    """
    train = scores[0].train
    other_samples = [name for name in samples if name != train]
    has_particles = all(jets["n_pf"].notna().all() for jets in samples.values())
    baseline = compute_multiplicity_scores(samples, train) if has_particles else []
    cut_rows = tabulate_scores(baseline, lambda s: compute_discrimination(s.label, s.mu, s.weight))
    performance = pd.concat([build_performance_table(scores), cut_rows])
    summary = aggregate_seeds(filter_rows(performance, test=train))[PERFORMANCE_COLUMNS]
    summary = summary.sort_values("auc", ascending=False, kind="stable")
    summary = summary.iloc[
        np.argsort(pd.Index(rejected).get_indexer(summary["tagger"]), kind="stable")
    ]
    own_scores = {s.tagger: s for s in filter_scores([*scores, *baseline], test=train)}
    rows = [
        row | _measure_ensemble(own_scores[row["tagger"]]) for row in summary.to_dict("records")
    ]
    summary = pd.DataFrame(rows, columns=[*PERFORMANCE_COLUMNS, *ENSEMBLE_COLUMNS])
    summary = _add_auc_gaps(summary, filter_scores([*scores, *baseline], test=train))
    rows = summary.to_dict("records")
    for row in rows:
        tagger = row["tagger"]
        row |= _compute_auc_loss(filter_rows(performance, tagger=tagger), train, other_samples)
        for other in filter_scores(scores, tagger=tagger, test=row.get("auc_loss_on"))[:1]:
            row["auc_loss_training_err"] = _compute_loss_training_error(own_scores[tagger], other)
        if limit_rows is not None and len(tagger_rows := filter_rows(limit_rows, tagger=tagger)):
            fraction = tagger_rows["share_of_optimum"]
            values = (fraction.mean(skipna=False), fraction.std(), tagger_rows["scope"].iloc[0])
            row |= dict(zip(OPTIMUM_COLUMNS, values, strict=True))
        if seed_scores := filter_scores(scores, tagger=tagger, test=train):
            row["parameters"] = seed_scores[0].parameters
    columns = [*PERFORMANCE_COLUMNS, *ENSEMBLE_COLUMNS, "auc_gap", "auc_gap_err"]
    columns += [f"auc_{name}_test" for name in other_samples]
    columns += [*AUC_LOSS_COLUMNS, "auc_loss_training_err", "pareto", *OPTIMUM_COLUMNS]
    table = pd.DataFrame(rows, columns=[*columns, "parameters"])
    table = table.astype(dict.fromkeys(["seeds", "members", "parameters"], "Int64"))
    complete = table[~table["tagger"].isin(rejected)].dropna(subset="auc_loss")
    on_front = find_pareto_front(complete["auc"].to_numpy(), complete["auc_loss"].abs().to_numpy())
    table["pareto"] = pd.Series(on_front, complete.index, object)
    return table


def _measure_ensemble(scores: Scores) -> dict[str, Any]:
    """The columns of an ensemble, which has members and errors from training in place of seeds."""
    if scores.replicas is None:
        return {}
    errors = compute_training_errors(scores.label, scores.replicas, scores.weight)
    return {"seeds": None, "members": len(scores.replicas)} | errors


def _compute_loss_training_error(own: Scores, other: Scores) -> float:
    """The spread of the relative loss of AUC, which one training changes on both samples."""
    if own.replicas is None or other.replicas is None:
        return np.nan
    own_auc, other_auc = (
        np.array([compute_roc(s.label, mu, s.weight).auc for mu in replicas])
        for s, replicas in ((own, own.replicas), (other, other.replicas))
    )
    return float(np.std(other_auc / own_auc, ddof=1))


def _add_auc_gaps(summary: pd.DataFrame, scores: Sequence[Scores]) -> pd.DataFrame:
    """Add each AUC's distance below the first row's, with an error paired over the test jets."""

    def compute_ordered_roc(s: Scores) -> Roc:
        order = np.argsort(s.id, kind="stable")
        return compute_roc(s.label[order], s.mu[order], s.weight[order])

    def list_curves(tagger: str) -> list[Roc]:
        return [compute_ordered_roc(s) for s in filter_scores(scores, tagger=tagger)]

    best = list_curves(summary["tagger"].iloc[0])
    jet_variance = np.square(
        [compute_mean_auc_difference(best, list_curves(name))[1] for name in summary["tagger"]]
    )
    seed_variance = summary["auc_spread"] ** 2 / summary["seeds"].astype(float)
    training_variance = (
        (summary["auc_training_err"] ** 2).fillna(seed_variance).fillna(0).to_numpy()
    )
    errors = np.sqrt(jet_variance + training_variance + training_variance[0])
    gaps = summary["auc"].iloc[0] - summary["auc"]
    return summary.assign(auc_gap=gaps, auc_gap_err=[0, *errors[1:]])


def _compute_auc_loss(
    performance: pd.DataFrame, train: str, other_samples: Sequence[str]
) -> dict[str, Any]:
    """Return one tagger's AUC on each other sample, and its relative loss of largest magnitude."""
    auc, error = (
        performance.pivot(index="seed", columns="test", values=name) for name in ("auc", "auc_err")
    )
    row = {f"auc_{name}_test": auc[name].mean() for name in other_samples if name in auc}
    if not other_samples or len(row) < len(other_samples):
        return row  # A maximum over fewer samples would underestimate the loss.
    ratios = auc[list(other_samples)].div(auc[train], axis=0)
    worst_sample = (1 - ratios.mean()).abs().idxmax()
    relative_error = np.hypot(*(error.mean() / auc.mean())[[train, worst_sample]])
    ratio = ratios[worst_sample]
    values = (1 - ratio.mean(), ratio.mean() * relative_error, ratio.std(), worst_sample)
    return row | dict(zip(AUC_LOSS_COLUMNS, values, strict=True))
