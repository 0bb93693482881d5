"""What all training methods share: the settings of a training, and saving its result."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from jetgauge.io.tables import write_csv
from jetgauge.jets.store import read_provenance
from jetgauge.jets.streaming import AnyJets
from jetgauge.settings import ExtraFeatures, Hardware, Splits, Training
from jetgauge.training.classifier import train_network
from jetgauge.training.ensembles import create_member_task
from jetgauge.training.model import Model
from jetgauge.training.objectives import Classification

LEARNING_SPLITS = ("train", "validation")


@dataclass(frozen=True)
class TrainingSpec:
    """Everything but the data that determines a training."""

    tagger: str  # the network: a registered name, or a module:Class
    seed: int
    splits: Splits
    training: Training
    hardware: Hardware
    architecture: dict[str, Any] | None = None
    extra_features: ExtraFeatures = ExtraFeatures()
    fine_tune: str | None = None

    def train(
        self, jets: AnyJets | Classification, validation: AnyJets | Classification | None = None
    ) -> Model:
        """Train a single network."""
        return self._record_splits(train_network(jets, validation, **self._get_options()))

    def train_member(self, jets: AnyJets, validation: AnyJets, index: int) -> Model:
        task = create_member_task(Classification(jets), validation, index, **self._get_options())
        return self._record_splits(task())

    def _get_options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "splits"}

    def _record_splits(self, model: Model) -> Model:
        model.provenance["splits"] = asdict(self.splits)
        return model


def save_training(
    model: Model, stores: Sequence[str], model_path: str, curves_path: str, **metadata: Any
) -> None:
    """Save the model and its curves. Its provenance gains `metadata` and that of the `stores`."""
    model.provenance |= metadata | {"samples": [read_provenance(store) for store in stores]}
    model.save(model_path)
    write_csv(pd.DataFrame(model.curves), curves_path)
