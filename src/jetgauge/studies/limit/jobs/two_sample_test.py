"""The job that trains a classifier between real and synthetic jets."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jetgauge.evaluation.summary import compute_discrimination
from jetgauge.evaluation.weights import balance_classes
from jetgauge.io.tables import write_csv
from jetgauge.jets.container import Jets
from jetgauge.settings import Prediction
from jetgauge.studies.limit.views import View, read_grid
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec
from jetgauge.training.objectives import Classification
from jetgauge.training.prediction import predict
from jetgauge.training.reweighting import label_source_and_target


class TwoSampleClassification(Classification):
    checks_domain = False  # A cut that only the real jets have is a difference to be measured.


def run_two_sample_test(
    stores: list[str],
    grid: str,
    table: str,
    views: list[View],
    spec: TrainingSpec,
    tagger: str,
    max_jets: int,
    prediction: Prediction,
) -> None:
    """A classifier between real and synthetic jets of both classes, and its AUC in each class."""

    def read_pair(split: str) -> tuple[Jets, np.ndarray]:
        real, synthetic = (
            view.open_split(store, read_grid(grid), split)
            for view, store in zip(views, stores, strict=True)
        )
        size = min(len(real), len(synthetic), max_jets)
        parts = [jets.sample(size) for jets in (real, synthetic)]
        parts = [replace(jets, weight=balance_classes(jets.label, jets.weight)) for jets in parts]
        return label_source_and_target(*parts), np.concatenate([jets.label for jets in parts])

    model = spec.train(*(TwoSampleClassification(read_pair(x)[0]) for x in LEARNING_SPLITS))
    jets, classes = read_pair("test")
    mu = predict(model, jets, draws=prediction.draws, hardware=spec.hardware)["mu"].to_numpy()
    rows = [
        {"tagger": tagger, "label": label, "seed": spec.seed}
        | compute_discrimination(jets.label[in_class], mu[in_class], jets.weight[in_class])
        for label, in_class in enumerate([classes == 0, classes == 1])
    ]
    write_csv(pd.DataFrame(rows), table)
