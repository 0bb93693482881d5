"""Training one joint network, from which the tagger at every r follows."""

from jetgauge.config.interpolation_paths import InterpolationPath
from jetgauge.io.errors import add_error_context
from jetgauge.jets.splits import open_split
from jetgauge.jets.streaming import AnyJets
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec, save_training
from jetgauge.training.joint import add_reference, label_cells


def read_cells(
    stores: list[str], path: str, spec: TrainingSpec, split: str, reweight_spectra: list[str]
) -> AnyJets:
    """`stores` has the samples of the interpolation `path`."""
    jets = (open_split(store, spec.splits, split) for store in stores)
    samples = dict(zip(InterpolationPath.parse(path).samples, jets, strict=True))
    with add_error_context(f"the {split} split"):
        return label_cells(samples, reweight_spectra)


def train_model(
    stores: list[str],
    model: str,
    curves: str,
    spec: TrainingSpec,
    path: str,
    reweight_spectra: list[str],
) -> None:
    jets, validation = (
        read_cells(stores, path, spec, x, reweight_spectra) for x in LEARNING_SPLITS
    )
    trained = add_reference(spec.train(jets, validation), jets, spec.hardware)
    save_training(trained, stores, model, curves)
