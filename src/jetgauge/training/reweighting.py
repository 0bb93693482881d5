"""Learned density ratios between two samples (Eq. 11), for one class at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
from scipy.optimize import minimize

from jetgauge.evaluation.weights import balance_classes
from jetgauge.jets.container import Jets
from jetgauge.jets.domain import check_same_particle_ids
from jetgauge.jets.splits import assign_folds
from jetgauge.jets.streaming import AnyJets, iterate_chunks, join_jets
from jetgauge.settings import Hardware
from jetgauge.training.model import Model
from jetgauge.training.prediction import draw_logits

MAX_SLOPE = 2  # of the logit calibration, which diverges for samples that do not overlap


def label_source_and_target[T: (Jets, AnyJets)](source: T, target: T) -> T:
    """Concatenate `source` as label 0 and `target` as label 1. Training balances their weights."""
    check_same_particle_ids(source, target)
    return join_jets([source.relabel(0), target.relabel(1)])


def compute_mean_logits(model: Model, jets: AnyJets, draws: int, hardware: Hardware) -> np.ndarray:
    """(J,) logits averaged over draws. Averaging their exponentials would inflate the weights."""
    batches = chain.from_iterable(
        draw_logits(model, chunk, draws, hardware=hardware) for chunk in iterate_chunks(jets)
    )
    return np.concatenate([np.empty(0), *(logits.mean(axis=0) for logits in batches)])


@dataclass(frozen=True)
class Reweighter:
    """A classifier for each fold, trained on the other folds. Its logit is log w."""

    models: list[Model]
    seed: int
    ceiling: float  # the upper bound of log w
    slope: float = 1.0
    intercept: float = 0.0

    def compute_logits(
        self, jets: AnyJets, draws: int, hardware: Hardware = Hardware()
    ) -> np.ndarray:
        """(J,) logits, each from the classifier that did not train on the jet."""
        fold, logits = assign_folds(jets.split_id, len(self.models), self.seed), np.empty(len(jets))
        for index, model in enumerate(self.models):
            logits[fold == index] = compute_mean_logits(
                model, jets.select_subset(fold == index), draws, hardware
            )
        return logits

    def compute_log_ratio(self, logits: np.ndarray) -> np.ndarray:
        """(J,) log p_target / p_source."""
        return np.minimum(self.slope * logits + self.intercept, self.ceiling)

    def calibrate(self, validation: AnyJets, logits: np.ndarray) -> Self:
        """A copy with `slope` and `intercept` fitted to the (J,) `logits` of `validation`.

        An overfitted classifier has overconfident logits, so its weights overcorrect the source.
        """
        logits = np.minimum(logits, self.ceiling)
        weight = balance_classes(validation.label, validation.weight) / len(validation)
        sign = 1.0 - 2.0 * validation.label

        def compute_loss(parameters: np.ndarray) -> float:
            slope, intercept = parameters
            return (weight * np.logaddexp(0, sign * (slope * logits + intercept))).sum()

        slope, intercept = minimize(compute_loss, [1, 0], bounds=[(0, MAX_SLOPE), (-10, 10)]).x
        return replace(self, slope=float(slope), intercept=float(intercept))


def train_reweighter(
    jets: AnyJets, train: Callable[[AnyJets, int], Model], folds: int, seed: int
) -> Reweighter:
    """Cross-fit on `jets` from `label_source_and_target`. `train(jets, seed)` fits one fold."""
    fold = assign_folds(jets.split_id, folds, seed)
    seeds = np.random.SeedSequence(seed).generate_state(folds).tolist()
    models = [train(jets.select_subset(fold != index), seeds[index]) for index in range(folds)]
    # A network's extrapolation to an outlier jet is unconstrained, and could dominate the weights.
    # Clipping w at sqrt(source size) prevents that, with a bias that vanishes for large samples.
    return Reweighter(models, seed, ceiling=0.5 * float(np.log((jets.label == 0).sum())))
