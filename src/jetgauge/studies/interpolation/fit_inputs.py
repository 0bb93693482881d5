"""Jobs that apply networks to all jets of the samples and regions of the fit to data."""

import numpy as np
import pandas as pd

from jetgauge.evaluation.joint import concatenate_outputs
from jetgauge.io.columns import write_columns
from jetgauge.io.errors import add_error_context
from jetgauge.jets.observables import observables
from jetgauge.jets.store import iterate_store
from jetgauge.results.joint_outputs import write_outputs
from jetgauge.results.observables import OBSERVABLES
from jetgauge.settings import Hardware, Prediction
from jetgauge.training.joint import compute_joint_outputs, get_fit_reference
from jetgauge.training.model import load_model
from jetgauge.training.prediction import predict


def apply_joint_model(
    model: str,
    stores: list[str],
    reference: str,
    outputs: list[str],
    network: str,
    hardware: Hardware,
) -> None:
    """`outputs` has a file for each of the `stores`."""
    joint_model = load_model(model, network)
    write_outputs(reference, get_fit_reference(joint_model), {})
    for store, path in zip(stores, outputs, strict=True):
        parts, tables = [], []
        for jets in iterate_store(store):
            with add_error_context(f"{model} on {store}"):
                parts.append(compute_joint_outputs(joint_model, jets, hardware))
            tables.append(observables(jets)[list(OBSERVABLES)].assign(label=jets.label))
        table = pd.concat(tables)
        write_outputs(path, concatenate_outputs(parts), {x: table[x].to_numpy() for x in table})


def score_regions(
    model: str,
    stores: list[str],
    scores: list[str],
    network: str,
    prediction: Prediction,
    hardware: Hardware,
) -> None:
    """Write a tagger's scores of all jets of each region, which has no labels and no splits."""
    tagger = load_model(model, network)
    for store, path in zip(stores, scores, strict=True):
        ids, mu = [], []
        for jets in iterate_store(store):
            with add_error_context(f"{model} on {store}"):
                table = predict(tagger, jets.relabel(-1), draws=prediction.draws, hardware=hardware)
            ids.append(jets.id)
            mu.append(table["mu"].to_numpy())
        write_columns(path, "scores", {"id": np.concatenate(ids), "mu": np.hstack(mu)[None]}, {})
