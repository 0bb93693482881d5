"""The job that scores a view of the jets with trained taggers."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from jetgauge.io.columns import write_columns
from jetgauge.io.errors import add_error_context
from jetgauge.jets.container import JET_FIELDS
from jetgauge.jets.streaming import iterate_chunks
from jetgauge.settings import Hardware, Prediction
from jetgauge.studies.limit.views import View, read_grid
from jetgauge.training.model import load_model
from jetgauge.training.prediction import predict


@dataclass(frozen=True)
class BinnedScoreTask:
    header: dict[str, Any]  # of the score file
    view: View


def score_binned(
    models: list[str],
    stores: list[str],
    scores: list[str],
    tasks: list[BinnedScoreTask],
    grid: str,
    network: str,
    prediction: Prediction,
    hardware: Hardware,
) -> None:
    """The four lists have an entry for each score file. One job saves their start-up time."""
    for model_path, store, path, task in zip(models, stores, scores, tasks, strict=True):
        model = load_model(model_path, network)
        jets = task.view.open_split(store, read_grid(grid), "test")
        with add_error_context(f"{model_path} on {store}"):
            table = pd.concat(
                predict(model, chunk, draws=prediction.draws, hardware=hardware)
                for chunk in iterate_chunks(jets)
            )
        columns = {name: getattr(jets, name) for name in JET_FIELDS}
        columns |= {name: table[name].to_numpy()[None] for name in ("mu", "sigma_posterior")}
        metadata = {"widths_converged": model.widths_converged, "draws": prediction.draws}
        write_columns(path, "scores", columns, task.header | metadata | {"model": model.provenance})
