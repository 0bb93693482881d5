"""Fidelity of synthetic jets: tagging across real and synthetic jets, and a two-sample test."""

import pandas as pd

from jetgauge.io.tables import read_table, write_csv
from jetgauge.results.likelihoods import OPTIMAL, RATIO
from jetgauge.results.performance import measure_performance
from jetgauge.results.scores import KEY_COLUMNS, read_scores
from jetgauge.studies.limit.tables.common import read_whole_jet_scores


def write_tables(truth: str, on_real: str, scores: list[str], classifier: str, table: str) -> None:
    """Write the performance of the likelihood ratio and of `scores`, then the two-sample test.

    `truth` and `on_real` are the surrogate's likelihood files for synthetic and for real jets, and
    `classifier` is the two-sample test's table.
    """
    all_scores = [
        *read_whole_jet_scores([truth], OPTIMAL),
        *read_whole_jet_scores([on_real], RATIO),
        *read_scores(scores),
    ]
    tagging_rows = pd.DataFrame(
        {"check": "classes"} | {name: s.key[name] for name in KEY_COLUMNS} | measure_performance(s)
        for s in all_scores
    )
    two_sample_rows = read_table(classifier).assign(check="real_or_synthetic")
    write_csv(pd.concat([tagging_rows, two_sample_rows]).astype({"label": "Int64"}), table)
