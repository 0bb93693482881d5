"""Loss, AUC and rejection at larger training sizes, with a test of each extrapolation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.scaling import (
    CHANCE_VALUES,
    Interval,
    compute_falling_metrics,
    extrapolate_metric,
)
from jetgauge.io.tables import write_csv
from jetgauge.results.scores import read_scores

SIZE_FACTORS = np.array([2, 10, np.inf])
# From each falling metric to the quantity that the table reports.
TRANSFORMS: dict[str, Callable[[Any], Any]] = {
    "loss": lambda x: x,
    "auc": lambda x: 1 - x,
    "rej50": lambda x: 1 / x if x > 0 else np.inf,
}
COLUMNS = ["tagger", "train", "quantity", "row_type", "training_size", "size_factor"]
COLUMNS += ["value", "low", "high", "measured_value", "test_passed"]


def write_tables(scores: list[str], table: str, full_size: int) -> None:
    """`full_size` is the training size of the `scores` that are not part of the scan."""
    trainings = pd.DataFrame(
        {"tagger": s.tagger, "train": s.train}
        | {"training_size": s.scan_values.get("training_size", full_size)}
        | compute_falling_metrics(s.label, s.mu, s.weight)
        for path in scores
        for s in read_scores([path])
    )
    parts = [
        build_extrapolation(rows, quantity).assign(tagger=tagger, train=train)
        for (tagger, train), rows in trainings.groupby(["tagger", "train"], sort=False)
        for quantity in TRANSFORMS
    ]
    write_csv(pd.concat(parts)[COLUMNS], table)


def build_extrapolation(trainings: pd.DataFrame, quantity: str) -> pd.DataFrame:
    """`trainings` has a row for each training, with its size and the falling metric `quantity`."""
    sizes, values = trainings["training_size"].to_numpy(), trainings[quantity].to_numpy()
    means, largest = trainings.groupby("training_size")[quantity].mean(), sizes.max()
    transform, chance = TRANSFORMS[quantity], CHANCE_VALUES[quantity]

    def build_row(row_type: str, size: float, interval: Interval) -> dict[str, Any]:
        low, high = sorted(map(transform, interval[1:]))
        row = {"row_type": row_type, "training_size": size, "value": transform(interval.value)}
        return row | {"low": low, "high": high}

    rows = [
        {"row_type": "measured", "training_size": size, "value": transform(mean)}
        for size, mean in means.items()
    ]
    (test,) = extrapolate_metric(sizes[sizes < largest], values[sizes < largest], [largest], chance)
    rows.append(build_row("test", largest, test) | {"measured_value": transform(means[largest])})
    targets = largest * SIZE_FACTORS
    intervals = extrapolate_metric(sizes, values, targets, chance)
    for size, interval in zip(targets, intervals, strict=True):
        rows.append(build_row("prediction" if size < np.inf else "asymptote", size, interval))
    return pd.DataFrame(rows).assign(
        quantity=quantity,
        size_factor=lambda table: table["training_size"] / largest,
        test_passed=bool(test.low <= means[largest] <= test.high),
    )
