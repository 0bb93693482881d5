"""Training with r as an input, on jets weighted by w^r (Eqs. 12 and 13 of the resilience paper)."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import pandas as pd

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.evaluation.geometric_weights import GeometricWeights
from jetgauge.io.columns import read_columns
from jetgauge.jets.splits import open_split
from jetgauge.jets.streaming import AnyJets
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec, save_training
from jetgauge.training.conditional import ConditionalClassification


def _read_log_ratio(jets: AnyJets, paths: Sequence[str]) -> np.ndarray:
    """The jets' (J,) stored log w, from one link's files for label 0 and label 1."""
    log_ratio = np.empty(len(jets))
    for label, path in enumerate(paths):
        columns, _ = read_columns(path, "weights")
        is_source, in_class = columns["origin"] == 0, jets.label == label
        by_id = pd.Series(columns["log_ratio"][is_source], columns["id"][is_source])
        log_ratio[in_class] = by_id.loc[jets.id[in_class]]
    return log_ratio


def train_model(
    store: str, weights: list[str], model: str, curves: str, spec: TrainingSpec, path: str
) -> None:
    """`weights` holds two files for each target of the interpolation `path`."""
    start, objectives = InterpolationPath.parse(path).start, []
    for split in LEARNING_SPLITS:
        jets = open_split(store, spec.splits, split)
        ratios = [_read_log_ratio(jets, files) for files in batched(weights, 2, strict=True)]
        if start is None:
            geometric_weights = GeometricWeights.from_log_ratios(*ratios)
        else:
            geometric_weights = GeometricWeights.from_onward_path(ratios[0], start, ratios[1])
        objectives.append(ConditionalClassification(jets, geometric_weights))
    save_training(spec.train(*objectives), [store], model, curves, route=path)
