"""Training on part of one sample, for the scan of the training size."""

from jetgauge.io.errors import add_error_context
from jetgauge.jets.splits import open_split, select_per_class
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec, save_training


def train_model(store: str, model: str, curves: str, spec: TrainingSpec) -> None:
    jets, validation = (open_split(store, spec.splits, split) for split in LEARNING_SPLITS)
    # Many short epochs would otherwise spend their time on the full validation split.
    mask = select_per_class(validation.id, validation.label, max(1, len(jets) // 8), 0, "rank")
    with add_error_context(store):
        save_training(spec.train(jets, validation.select_subset(mask)), [store], model, curves)
