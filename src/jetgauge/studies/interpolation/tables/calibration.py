"""The calibration curve of every model on every test sample, with one row for each score bin."""

from collections.abc import Sequence

import pandas as pd

from jetgauge.evaluation.calibration import compute_calibration_curve
from jetgauge.io.tables import write_csv
from jetgauge.results.derived_scores import add_mixed_endpoints
from jetgauge.results.scores import KEY_COLUMNS, Scores, read_scores


def write_tables(scores: list[str], external: list[str], table: str, pairs: list[str]) -> None:
    """`pairs` names the interpolated sample pairs, and `external` lists imported score files."""
    all_scores = add_mixed_endpoints(read_scores(scores), pairs) + read_scores(external)
    write_csv(build_calibration_table([s for s in all_scores if s.is_probability]), table)


def build_calibration_table(scores: Sequence[Scores]) -> pd.DataFrame:
    rows = [
        s.key | row for s in scores for row in compute_calibration_curve(s.label, s.mu, s.weight)
    ]
    return pd.DataFrame(rows, columns=None if rows else KEY_COLUMNS)
