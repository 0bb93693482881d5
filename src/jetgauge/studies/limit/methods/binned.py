"""Training a tagger on jets as the surrogate describes them."""

from jetgauge.io.errors import add_error_context
from jetgauge.studies.limit.views import View, read_grid
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec, save_training


def train_model(
    store: str, grid: str, model: str, curves: str, view: View, spec: TrainingSpec
) -> None:
    data = [view.open_split(store, read_grid(grid), split) for split in LEARNING_SPLITS]
    with add_error_context(store):
        save_training(spec.train(*data), [store], model, curves)
