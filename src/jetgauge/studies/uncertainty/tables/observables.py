"""How well each high-level observable separates the classes in each sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.distances import compute_wasserstein_distance
from jetgauge.evaluation.summary import compute_discrimination
from jetgauge.evaluation.weights import compute_mean_and_error
from jetgauge.io.tables import write_csv
from jetgauge.results.observables import (
    OBSERVABLES,
    find_signal_direction,
    get_metric_arrays,
    read_observables,
)

REPLICA_COUNT = 30


def write_tables(
    observables: list[str], wasserstein: str, performance: str, names: list[str]
) -> None:
    """The paper's observables precede the other `names`, since its claims read them here."""
    samples, names = read_observables(observables), list(dict.fromkeys([*OBSERVABLES, *names]))
    write_csv(build_wasserstein_table(samples, names), wasserstein)
    write_csv(build_observable_table(samples, names), performance)


def build_wasserstein_table(
    samples: Mapping[str, pd.DataFrame], names: Sequence[str] = OBSERVABLES
) -> pd.DataFrame:
    """Return the resilience paper's Table 1 in each observable's units, with bootstrap errors."""
    rng = np.random.default_rng(0)
    rows = []
    for sample, jets in samples.items():
        row: dict[str, Any] = {"sample": sample}
        for name in names:
            label, values, weight = get_metric_arrays(jets, name)
            factors = (rng.exponential(size=len(weight)) for _ in range(REPLICA_COUNT))
            replicas = [compute_wasserstein_distance(label, values, weight * f) for f in factors]
            row[name] = compute_wasserstein_distance(label, values, weight)
            row[f"{name}_err"] = float(np.std(replicas, ddof=1))
        rows.append(row)
    return pd.DataFrame(rows)


def build_observable_table(
    samples: Mapping[str, pd.DataFrame], names: Sequence[str] = OBSERVABLES
) -> pd.DataFrame:
    """Evaluate a cut on each observable as a tagger, on all jets and on the test split."""
    rows = []
    for sample, jets in samples.items():
        for name in names:
            direction = find_signal_direction(jets, name)
            for split, split_jets in (("all", jets), ("test", jets[jets["split"] == "test"])):
                label, values, weight = get_metric_arrays(split_jets, name)
                row: dict[str, Any] = {"sample": sample, "observable": name, "split": split}
                row |= compute_discrimination(label, direction * values, weight)
                for class_label, class_name in enumerate(("background", "signal")):
                    class_mask = label == class_label
                    mean, error = compute_mean_and_error(values[class_mask], weight[class_mask])
                    row |= {f"{class_name}_mean": mean, f"{class_name}_mean_err": error}
                rows.append(row)
    return pd.DataFrame(rows)
