"""The train/test matrix of the resilience paper's Fig. 5, as CSV and as LaTeX."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jetgauge.io.files import write_atomically
from jetgauge.io.tables import write_csv
from jetgauge.results.latex import LATEX_PACKAGES, escape_latex
from jetgauge.results.performance import aggregate_seeds, build_performance_table
from jetgauge.results.scores import read_scores


def write_tables(
    scores: list[str], csv: str, latex: str, quantity: str, titles: dict[str, str]
) -> None:
    """`quantity` is auc or rej50. `titles` maps each sample to its title, in matrix order."""
    summary = aggregate_seeds(build_performance_table(read_scores(scores)))
    write_csv(build_matrix(summary, quantity, list(titles)), csv)
    with write_atomically(latex) as partial_path:
        partial_path.write_text(format_latex_matrix(summary, quantity, titles), encoding="utf-8")


def build_matrix(summary: pd.DataFrame, quantity: str, samples: Sequence[str]) -> pd.DataFrame:
    """Pivot one tagger's single-sample rows: test samples as rows, training samples as columns."""
    table = summary.pivot(index="test", columns="train", values=quantity)
    return table.loc[list(samples), list(samples)].rename_axis("test \\ train").reset_index()


def format_latex_matrix(summary: pd.DataFrame, quantity: str, titles: Mapping[str, str]) -> str:
    """Return the matrix with two errors in each cell: statistical, then the spread over seeds."""
    rows = summary.set_index(["test", "train"])
    heading = {"auc": "AUC", "rej50": r"$1/\epsilon_b$ at $\epsilon_s = 0.5$"}[quantity]
    lines = [
        "% Mean over seeds, statistical error (68%), spread over seeds.",
        f"% Needs {LATEX_PACKAGES}",
        rf"\begin{{tabular}}{{l{'c' * len(titles)}}}",
        r"\toprule",
        rf"{heading} & \multicolumn{{{len(titles)}}}{{c}}{{trained on}} \\",
        " & ".join(["tested on", *map(escape_latex, titles.values())]) + r" \\",
        r"\midrule",
    ]
    for test, title in titles.items():
        cells = (_format_latex_cell(rows.loc[test, train], quantity) for train in titles)
        lines.append(" & ".join([f"{{{escape_latex(title)}}}", *cells]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _format_latex_cell(row: pd.Series, quantity: str) -> str:
    value, spread = row[quantity], row[f"{quantity}_spread"]
    if quantity == "auc":
        # With three decimals, the error of an AUC near 1 would be printed as 0.
        digits = next((count for count in range(3, 9) if row["auc_err"] >= 10**-count / 2), 3)
        text = rf"{value:.{digits}f} \pm {row['auc_err']:.{digits}f}"
    else:
        low, high, digits = row[f"{quantity}_low"], row[f"{quantity}_high"], 1
        if np.isinf(value):
            return f"$> {low:.1f}$"
        upper_error = f"{high - value:.1f}" if np.isfinite(high) else r"\infty"
        text = f"{value:.1f}^{{+{upper_error}}}_{{-{value - low:.1f}}}"
    return f"${text}$" if np.isnan(spread) else rf"${text} \pm {spread:.{digits}f}$"
