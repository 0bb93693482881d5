"""The fit of each model's predictive width to a parabola in its score, σ ∝ μ (1 − μ)."""

from collections.abc import Sequence

import pandas as pd

from jetgauge.evaluation.widths import fit_parabola
from jetgauge.io.tables import write_csv
from jetgauge.results.scores import Scores, read_scores, tabulate_scores


def write_tables(scores: list[str], table: str) -> None:
    write_csv(build_parabola_table(read_scores(scores)), table)


def build_parabola_table(scores: Sequence[Scores]) -> pd.DataFrame:
    return tabulate_scores(
        scores,
        lambda s: (
            fit_parabola(s.mu, s.sigma_posterior, s.weight)
            | {"widths_converged": s.widths_converged}
        ),
    )
