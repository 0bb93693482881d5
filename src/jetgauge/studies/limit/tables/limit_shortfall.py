"""The AUC shortfall of a tagger trained on another generator, split by its cause."""

from collections.abc import Iterable, Sequence

import pandas as pd

from jetgauge.evaluation.roc import compute_auc_difference
from jetgauge.io.tables import read_table, write_csv
from jetgauge.results.likelihoods import OPTIMAL, RATIO
from jetgauge.results.scores import Scores, read_scores
from jetgauge.studies.limit.tables.common import (
    compute_scores_roc,
    iterate_scores,
    read_whole_jet_scores,
)
from jetgauge.studies.limit.tables.limit_checks import build_scope_table


def write_tables(
    truth: str,
    ratios: list[str],
    in_domain: list[str],
    out_of_domain: list[str],
    checks: str,
    table: str,
) -> None:
    """`truth` and `ratios` are likelihood files, and `checks` is the path of limit_checks.csv.

    `in_domain` lists the score files of taggers trained on the test generator, and
    `out_of_domain` those of the others.
    """
    (optimum,) = read_whole_jet_scores([truth], OPTIMAL)
    shortfalls = build_shortfall_table(
        optimum,
        read_whole_jet_scores(ratios, RATIO),
        read_scores(in_domain),
        iterate_scores(out_of_domain),
    )
    whole_jet_scope = build_scope_table(read_table(checks)).iloc[-1]
    write_csv(shortfalls.assign(**whole_jet_scope[["null_auc", "scope"]]), table)


def build_shortfall_table(
    optimum: Scores,
    ratios: Sequence[Scores],
    in_domain: Sequence[Scores],
    out_of_domain: Iterable[Scores],
) -> pd.DataFrame:
    """Split the shortfall of each `out_of_domain` tagger into `from_generator` + `from_tagger`.

    `in_domain` holds the same taggers and seeds trained on the test generator. `ratios` holds the
    other generators' likelihood ratios, which are the best taggers that their jets could train.
    """
    optimal_roc, rows = compute_scores_roc(optimum), []
    ratio_rocs = {s.train: compute_scores_roc(s, paired_with=optimum) for s in ratios}
    in_domain_by_model = {(s.tagger, s.seed): s for s in in_domain}
    for scores in out_of_domain:
        roc = compute_scores_roc(scores, optimum)
        in_domain_roc = compute_scores_roc(in_domain_by_model[scores.tagger, scores.seed], optimum)
        row = {name: getattr(scores, name) for name in ("tagger", "train", "test", "seed")}
        row |= {"auc": roc.auc, "auc_optimal": optimal_roc.auc}
        for name, roc_pair in {
            "shortfall": (optimal_roc, roc),
            "from_generator": (in_domain_roc, roc),
            "from_tagger": (optimal_roc, in_domain_roc),
            "ideal_from_generator": (optimal_roc, ratio_rocs[scores.train]),
        }.items():
            row[name], row[f"{name}_err"] = compute_auc_difference(*roc_pair)
        rows.append(row)
    return pd.DataFrame(rows)
