"""Combining the members of the joint ensemble into one model."""

from jetgauge.studies.interpolation.methods.joint import read_cells
from jetgauge.studies.training import TrainingSpec
from jetgauge.training.ensembles import combine_members
from jetgauge.training.joint import add_reference
from jetgauge.training.model import load_model
from jetgauge.training.objectives import Classification


def train_model(
    stores: list[str],
    members: list[str],
    model: str,
    spec: TrainingSpec,
    path: str,
    reweight_spectra: list[str],
) -> None:
    jets = read_cells(stores, path, spec, "train", reweight_spectra)
    models = [load_model(member, spec.tagger) for member in members]
    ensemble = combine_members(
        models, Classification(jets), spec.training, spec.seed, spec.hardware
    )
    add_reference(ensemble, jets, spec.hardware).save(model)
