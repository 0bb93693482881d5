"""The comparison of observables between real jets and synthetic jets.

`binned` names the real jets as the surrogate describes them, even if that has no bins.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jetgauge.evaluation.weights import compute_density, compute_mean_and_error
from jetgauge.io.tables import write_csv
from jetgauge.jets.observables import observables
from jetgauge.jets.splits import select_stored_split
from jetgauge.jets.streaming import WINDOW_JETS, open_jets
from jetgauge.results.observables import OBSERVABLES
from jetgauge.studies.limit.views import View, read_grid, represent_jets

BIN_COUNT = 30
COMPARED_OBSERVABLES = (*OBSERVABLES, "pt")


def write_tables(
    stores: list[str], grid: str, views: list[View], table: str, histograms: str
) -> None:
    """Compare the training splits, which are the largest. `stores` is [real, synthetic]."""
    real, synthetic = (
        open_jets(store, select_stored_split(store, view.splits, "train")).sample(WINDOW_JETS)
        for store, view in zip(stores, views, strict=True)
    )
    binned = represent_jets(read_grid(grid), real, views[0].particles)
    samples = {
        sample: observables(jets).assign(weight=jets.weight)
        for sample, jets in {"real": real, "binned": binned, "synthetic": synthetic}.items()
    }
    # Compare truncated multiplicities, since no surrogate can exceed the truncation.
    samples["real"]["n_pf"] = samples["binned"]["n_pf"]
    mean_table, histogram_table = build_fidelity_tables(samples)
    write_csv(mean_table, table)
    write_csv(histogram_table, histograms)


def build_fidelity_tables(samples: Mapping[str, pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return means and histograms. `samples` has the keys real, binned and synthetic."""
    means, histograms = [], []
    for name in COMPARED_OBSERVABLES:
        low, high = np.quantile(samples["binned"][name], [0.001, 0.999])
        edges = np.linspace(low, max(high, low + 1e-3), BIN_COUNT + 1)
        if name == "n_pf":  # Each bin covers the same number of integers.
            bin_width = np.ceil((high - low + 1) / BIN_COUNT)
            edges = np.arange(np.floor(low) - 0.5, high + bin_width, bin_width)
        for label in (1, 0):
            key: dict[str, Any] = {"observable": name, "label": label}
            row = dict(key)
            for sample, jets in samples.items():
                values, weight = jets.loc[jets["label"] == label, [name, "weight"]].to_numpy().T
                row[sample], row[f"{sample}_err"] = compute_mean_and_error(values, weight)
                density, error = compute_density(values, weight, edges)
                bins = {"low": edges[:-1], "high": edges[1:], "density": density, "error": error}
                histograms.append(pd.DataFrame(key | {"jets": sample} | bins))
            means.append(row)
    table = pd.DataFrame(means)
    for reference in ("real", "binned"):
        ratio = table["synthetic"] / table[reference]
        relative_errors = (table[f"{name}_err"] / table[name] for name in ("synthetic", reference))
        table[f"ratio_to_{reference}"] = ratio
        table[f"ratio_to_{reference}_err"] = ratio * np.hypot(*relative_errors)
    return table, pd.concat(histograms)
