"""Closure of the reweighting from source to target, and its cost in effective sample size."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jetgauge.evaluation.weights import compute_mean_and_error
from jetgauge.io.tables import read_table, write_csv
from jetgauge.results.observables import OBSERVABLES
from jetgauge.results.weights import Weights, read_weights


def write_tables(
    weights: list[str], classifiers: list[str], table: str, sizes: str, r_grid: list[float]
) -> None:
    """`classifiers` lists the closure tests' tables. `sizes` gets a row for each r in `r_grid`."""
    all_weights = read_weights(weights)
    classifier_rows = pd.concat(map(read_table, classifiers))
    write_csv(classifier_rows.merge(build_closure_table(all_weights), validate="one_to_one"), table)
    write_csv(build_effective_size_table(all_weights, r_grid), sizes)


def build_closure_table(all_weights: Sequence[Weights]) -> pd.DataFrame:
    """Return each observable's mean before and after reweighting, and in the target."""
    rows = []
    for weights in all_weights:
        ratios = np.exp(weights.source["log_ratio"])
        row = weights.key | {
            "slope": weights.slope,
            "capped_jets": (weights.source["log_ratio"] >= weights.ceiling).sum(),
            "mean_weight": np.average(ratios, weights=weights.source["weight"]),
        }
        stages = {
            "before": weights.source,
            "after": weights.reweight_source(1),
            "target": weights.target,
        }
        for name in OBSERVABLES:
            for stage, jets in stages.items():
                values, weight = jets[name].to_numpy(), jets["weight"].to_numpy()
                mean, error = compute_mean_and_error(values, weight)
                row |= {f"{name}_{stage}": mean, f"{name}_{stage}_err": error}
        rows.append(row)
    return pd.DataFrame(rows)


def build_effective_size_table(
    all_weights: Sequence[Weights], r_grid: Sequence[float]
) -> pd.DataFrame:
    return pd.DataFrame(
        weights.key | {"r": r, "effective_share": weights.compute_effective_fraction(r)}
        for weights in all_weights
        for r in r_grid
    )
