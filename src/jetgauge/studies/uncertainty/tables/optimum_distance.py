"""Each tagger's distance from the exact optimum, for samples that store their likelihood ratio."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.roc import compute_mean_auc_difference, compute_roc
from jetgauge.io.errors import JetgaugeError
from jetgauge.io.tables import write_csv
from jetgauge.jets.splits import select_stored_split
from jetgauge.jets.store import read_jet_columns, read_jet_fields
from jetgauge.results.scores import Scores, filter_scores, read_scores
from jetgauge.settings import Splits


def write_tables(
    scores: list[str],
    stores: list[str],
    table: str,
    samples: list[str],
    column: str,
    splits: Splits,
) -> None:
    """`stores` belong to `samples`, and hold the exact log-likelihood ratio as the jet `column`."""
    all_scores, rows = read_scores(scores), []
    for sample, store in zip(samples, stores, strict=True):
        values = read_jet_columns(store, column).get(column)
        if values is None or np.isnan(values).any():
            raise JetgaugeError(f"{store}: not every jet has a value in the column {column}")
        log_ratio = pd.Series(values).groupby(read_jet_fields(store)["id"]).first()
        full_size, groups = select_stored_split(store, splits, "train").sum(), defaultdict(list)
        for s in filter_scores(all_scores, test=sample):
            groups[s.tagger, int(s.scan_values.get("training_size", full_size))].append(s)
        for (tagger, size), seeds in groups.items():
            row = measure_distance(seeds, log_ratio.loc[seeds[0].id].to_numpy())
            if row["auc_optimal"] < 0.5:
                raise JetgaugeError(
                    f"{store}: {column} has an AUC of {row['auc_optimal']:.3f}; it must be "
                    "ln p(jet | signal) - ln p(jet | background)"
                )
            rows.append({"tagger": tagger, "train": sample, "training_size": size} | row)
    write_csv(pd.DataFrame(rows), table)


def measure_distance(seeds: Sequence[Scores], log_ratio: np.ndarray) -> dict[str, Any]:
    """Compare the mean over `seeds` with the (J,) exact `log_ratio` of the same test jets."""
    optimum = compute_roc(seeds[0].label, log_ratio, seeds[0].weight)
    curves = [compute_roc(s.label, s.mu, s.weight) for s in seeds]
    gap, gap_error = compute_mean_auc_difference([optimum], curves)
    return {
        "seeds": len(seeds),
        "auc": optimum.auc - gap,
        "auc_optimal": optimum.auc,
        "auc_gap": gap,
        "auc_gap_err": gap_error,
        "auc_gap_spread": pd.Series([curve.auc for curve in curves]).std(),
        "rej50": np.mean([curve.compute_rejection(0.5).value for curve in curves]),
        "rej50_optimal": optimum.compute_rejection(0.5).value,
    }
