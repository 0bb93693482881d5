"""Training on equal parts of two samples, against an adversary that predicts the sample."""

from jetgauge.studies.interpolation.methods.mixed import read_mixed_split
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec, save_training
from jetgauge.training.adversarial import Decorrelation


def train_model(
    stores: list[str], model: str, curves: str, spec: TrainingSpec, strength: float
) -> None:
    (jets, origin), (validation, _) = (
        read_mixed_split(stores, split, 0.5, spec) for split in LEARNING_SPLITS
    )
    objective = Decorrelation(jets, origin, strength, spec.seed)
    save_training(spec.train(objective, validation), stores, model, curves, strength=strength)
