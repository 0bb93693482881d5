"""Training one member of the joint ensemble, on which the fit to data rests."""

from jetgauge.studies.interpolation.methods.joint import read_cells
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec, save_training


def train_model(
    stores: list[str],
    model: str,
    curves: str,
    spec: TrainingSpec,
    path: str,
    reweight_spectra: list[str],
    index: int,
) -> None:
    jets, validation = (
        read_cells(stores, path, spec, x, reweight_spectra) for x in LEARNING_SPLITS
    )
    save_training(spec.train_member(jets, validation, index), stores, model, curves)
