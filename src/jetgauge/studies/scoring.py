"""The job that scores samples with trained models."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from jetgauge.io.columns import write_columns
from jetgauge.io.errors import add_error_context
from jetgauge.jets.container import Jets
from jetgauge.jets.splits import read_split
from jetgauge.settings import Hardware, Prediction, Splits
from jetgauge.training.model import Model, load_model
from jetgauge.training.prediction import compute_scan


@dataclass(frozen=True)
class ScoreTask:
    header: dict[str, Any]  # of the score file: the model, the split and the `points` in r
    splits: Splits


def score_samples(
    models: list[str],
    stores: list[str],
    scores: list[str],
    tasks: list[ScoreTask],
    network: str,
    prediction: Prediction,
    hardware: Hardware,
) -> None:
    """The four lists have an entry for each score file. One job saves their start-up time."""
    load_cached_model = cache(load_model)
    for model_path, store, path, task in zip(models, stores, scores, tasks, strict=True):
        model = load_cached_model(model_path, network)
        jets = read_split(store, task.splits, task.header["split"])
        with add_error_context(f"{model_path} on {store}"):
            columns = _predict_points(model, jets, task.header["points"], prediction, hardware)
        metadata = {
            "widths_converged": model.widths_converged,
            "draws": prediction.draws,
            "parameters": model.parameters,
            "model": model.provenance,
        }
        write_columns(path, "scores", columns, task.header | metadata)


def _predict_points(
    model: Model,
    jets: Jets,
    points: list[dict[str, float]],
    prediction: Prediction,
    hardware: Hardware,
) -> dict[str, np.ndarray]:
    """The (J,) fields of the jets, (points, J) scores, and (points, M, J) replicas."""
    takes_r = model.samples or model.network.inputs.conditions
    exponents = [list(point.values()) if takes_r else None for point in points]
    tables = compute_scan(model, jets, prediction.draws, exponents, hardware)
    columns = {name: getattr(jets, name) for name in ("id", "label", "weight")}
    if "out_of_range" in tables[0]:
        columns["out_of_range"] = tables[0]["out_of_range"]
    names = [name for name in ("mu", "sigma_posterior", "sigma", "replicas") if name in tables[0]]
    return columns | {name: np.stack([table[name] for table in tables]) for name in names}
