"""Jobs that learn the weights between two samples, for one class, and check them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jetgauge.evaluation.geometric_weights import check_weights, scale_weights
from jetgauge.evaluation.mixtures import unmix_weights
from jetgauge.evaluation.roc import compute_roc
from jetgauge.io.columns import read_columns, write_columns
from jetgauge.io.errors import add_error_context
from jetgauge.io.tables import write_csv
from jetgauge.jets.observables import observables
from jetgauge.jets.splits import SPLITS, open_split
from jetgauge.jets.streaming import AnyJets, iterate_chunks
from jetgauge.results.observables import OBSERVABLES
from jetgauge.settings import Fractions, Reweighting
from jetgauge.studies.training import TrainingSpec
from jetgauge.training.model import Model
from jetgauge.training.reweighting import (
    compute_mean_logits,
    label_source_and_target,
    train_reweighter,
)


@dataclass(frozen=True)
class Link:
    """One class, in a source and a target sample."""

    name: str
    label: int
    fractions: Fractions | None  # if the target is a pair of mixtures

    def read_jets(self, stores: list[str], spec: TrainingSpec, split: str) -> AnyJets:
        """The class's jets, with label 0 from the source and label 1 from the target."""
        source = open_split(stores[0], spec.splits, split)
        if self.fractions:
            target = open_split(stores[1], spec.splits.drop_sizes(), split)
            signed_weights = unmix_weights(target.label, target.weight, self.fractions.values)
            target = replace(target, weight=signed_weights[self.label])
        else:
            target = open_split(stores[1], spec.splits, split)
            target = target.select_subset(target.label == self.label)
        return label_source_and_target(source.select_subset(source.label == self.label), target)


def learn_weights(
    stores: list[str],
    weights: str,
    models: list[str],
    link: Link,
    spec: TrainingSpec,
    settings: Reweighting,
) -> None:
    def train_classifier(jets: AnyJets, seed: int) -> Model:
        return replace(spec, seed=seed).train(jets)

    with add_error_context(f"reweighting {link.name}, label {link.label}"):
        data = [link.read_jets(stores, spec, split) for split in SPLITS]
        reweighter = train_reweighter(data[0], train_classifier, settings.folds, spec.seed)
        draws = spec.training.kept_draws
        logits = [reweighter.compute_logits(jets, draws, spec.hardware) for jets in data]
        reweighter = reweighter.calibrate(data[1], logits[1])
        ratios = [reweighter.compute_log_ratio(split_logits) for split_logits in logits]
        is_source = data[0].label == 0
        check_weights(data[0].weight[is_source], ratios[0][is_source], settings)
    table = pd.concat(
        pd.concat(observables(chunk)[list(OBSERVABLES)] for chunk in iterate_chunks(jets)).assign(
            id=jets.id,
            origin=jets.label,
            split=split_index,
            weight=jets.weight,
            log_ratio=log_ratio,
        )
        for split_index, (jets, log_ratio) in enumerate(zip(data, ratios, strict=True))
    )
    header = {"link": link.name, "label": link.label, "seed": spec.seed, "splits": SPLITS}
    calibration = {name: getattr(reweighter, name) for name in ("slope", "intercept", "ceiling")}
    for model, path in zip(reweighter.models, models, strict=True):
        model.save(path)
    write_columns(weights, "weights", dict(table), header | calibration)


def run_closure_test(
    stores: list[str], weights: str, table: str, link: Link, spec: TrainingSpec
) -> None:
    """The AUC of a new classifier between the reweighted source and the target."""
    columns, _ = read_columns(weights, "weights")

    def read_reweighted(split: str) -> tuple[AnyJets, AnyJets, np.ndarray]:
        jets = link.read_jets(stores, spec, split)
        log_ratio = columns["log_ratio"][columns["split"] == SPLITS.index(split)]
        weight, is_source = jets.weight.copy(), jets.label == 0
        weight[is_source] = scale_weights(weight[is_source], log_ratio[is_source])
        return jets, replace(jets, weight=weight), log_ratio

    classifier = spec.train(read_reweighted("train")[1])
    before, after, log_ratio = read_reweighted("test")
    logits = compute_mean_logits(classifier, after, spec.training.kept_draws, spec.hardware)
    row = {"link": link.name, "label": link.label, "seed": spec.seed}
    for name, jets, score in (("before", before, log_ratio), ("after", after, logits)):
        curve = compute_roc(jets.label, score, jets.weight)
        row |= {f"auc_{name}": curve.auc, f"auc_{name}_err": curve.auc_error}
    write_csv(pd.DataFrame([row]), table)
