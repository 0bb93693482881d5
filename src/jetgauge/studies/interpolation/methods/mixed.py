"""Training on a mixture of two samples (Eq. 10 of the resilience paper)."""

from dataclasses import replace

import numpy as np

from jetgauge.evaluation.weights import balance_classes
from jetgauge.io.errors import add_error_context
from jetgauge.jets.domain import check_same_particle_ids
from jetgauge.jets.splits import open_split, select_per_class
from jetgauge.jets.streaming import AnyJets, join_jets
from jetgauge.studies.training import LEARNING_SPLITS, TrainingSpec, save_training


def mix_samples(first: AnyJets, second: AnyJets, r: float, seed: int) -> tuple[AnyJets, np.ndarray]:
    """A fraction r of each class from `second`, and the rest from `first`.

    Returns as many jets of each class as both samples have, and their (J,) origin, 0 or 1.
    """
    check_same_particle_ids(first, second)
    class_sizes = np.minimum(*(np.bincount(jets.label, minlength=2) for jets in (first, second)))
    second_counts = np.rint(r * class_sizes).astype(int)
    parts = []
    for jets, count in ((first, class_sizes - second_counts), (second, second_counts)):
        # Generators scale their weights differently, so each class gets a mean weight of 1.
        weight = balance_classes(jets.label, jets.weight) * 2 * np.bincount(jets.label)[jets.label]
        mask = select_per_class(jets.id, jets.label, count, seed, "mix")
        parts.append(replace(jets.select_subset(mask), weight=weight[mask] / len(jets)))
    return join_jets(parts), np.repeat([0, 1], [len(part) for part in parts])


def read_mixed_split(
    stores: list[str], split: str, r: float, spec: TrainingSpec
) -> tuple[AnyJets, np.ndarray]:
    first, second = (open_split(store, spec.splits, split) for store in stores)
    with add_error_context(" and ".join(stores)):
        return mix_samples(first, second, r, spec.seed)


def train_model(stores: list[str], model: str, curves: str, spec: TrainingSpec, r: float) -> None:
    data = [read_mixed_split(stores, split, r, spec)[0] for split in LEARNING_SPLITS]
    save_training(spec.train(*data), stores, model, curves, r=r)
