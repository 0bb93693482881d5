"""Performance of weakly supervised taggers, from true labels and estimated from two mixtures."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jetgauge.evaluation.mixtures import unmix_weights
from jetgauge.evaluation.weights import compute_effective_size
from jetgauge.results.performance import build_performance_table, write_with_summary
from jetgauge.results.resampling import bootstrap_metrics, compute_rejection
from jetgauge.results.scores import Scores, read_scores
from jetgauge.settings import Fractions


def write_tables(
    scores: list[str], mixtures: list[str], table: str, summary: str, fractions: Fractions
) -> None:
    """`scores` lists the score files of labelled samples, and `mixtures` those of the mixtures."""
    labelled = build_performance_table(read_scores(scores))
    unmixed = build_unmixed_table(read_scores(mixtures), fractions)
    write_with_summary(pd.concat([labelled, unmixed]), table, summary)


def build_unmixed_table(scores: Sequence[Scores], fractions: Fractions) -> pd.DataFrame:
    """Estimate performance from two mixtures. The errors include those of `fractions`."""
    table = pd.DataFrame([s.key for s in scores])
    for name, values in bootstrap_metrics(scores, fractions).items():
        value, error = values[0], values[1:].std(axis=0, ddof=1)
        if name.startswith("pass"):
            for suffix, shift in (("", 0), ("_low", error), ("_high", -error)):
                efficiency = np.maximum(value, 0) + shift
                table[name.replace("pass", "rej") + suffix] = compute_rejection(efficiency)
        else:
            table[name], table[f"{name}_err"] = value, error
    class_weights = unmix_weights(scores[0].label, scores[0].weight, fractions.values)
    background_size, signal_size = map(compute_effective_size, class_weights)
    table = table.assign(
        auc_low=(table["auc"] - table["auc_err"]).clip(lower=0),
        auc_high=(table["auc"] + table["auc_err"]).clip(upper=1),
        effective_jets=signal_size + background_size,
        effective_signal_jets=signal_size,
        effective_background_jets=background_size,
    )
    return table.assign(
        widths_converged=[s.widths_converged for s in scores], jets=len(scores[0].id)
    )
