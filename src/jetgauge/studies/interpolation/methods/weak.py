"""Training on two mixtures with known signal fractions, in place of labels."""

from copy import replace

from jetgauge.jets.splits import open_split
from jetgauge.settings import Fractions
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec, save_training


def train_model(
    store: str, model: str, curves: str, spec: TrainingSpec, fractions: Fractions
) -> None:
    data = [open_split(store, spec.splits.drop_sizes(), split) for split in LEARNING_SPLITS]
    save_training(replace(spec.train(*data), fractions=fractions), [store], model, curves)
