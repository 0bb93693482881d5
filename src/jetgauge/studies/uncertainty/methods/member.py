"""Training one member of a sample's ensemble."""

from jetgauge.io.errors import add_error_context
from jetgauge.jets.splits import open_split
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec, save_training


def train_model(store: str, model: str, curves: str, spec: TrainingSpec, index: int) -> None:
    jets, validation = (open_split(store, spec.splits, split) for split in LEARNING_SPLITS)
    with add_error_context(store):
        save_training(spec.train_member(jets, validation, index), [store], model, curves)
