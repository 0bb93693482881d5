"""Combining the trained members of a sample's ensemble into one model."""

from jetgauge.jets.splits import open_split
from jetgauge.studies.training import TrainingSpec
from jetgauge.training.ensembles import combine_members
from jetgauge.training.model import load_model
from jetgauge.training.objectives import Classification


def train_model(store: str, members: list[str], model: str, spec: TrainingSpec) -> None:
    objective = Classification(open_split(store, spec.splits, "train"))
    models = [load_model(path, spec.tagger) for path in members]
    combine_members(models, objective, spec.training, spec.seed, spec.hardware).save(model)
