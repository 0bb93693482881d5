"""Checks that a training has not diverged, and that a sample's labels agree with a model's."""

from collections.abc import Mapping

import numpy as np
import torch

from jetgauge.evaluation.roc import compute_roc
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets, JetTable
from jetgauge.taggers.base import Tagger
from jetgauge.training.batching import create_batches
from jetgauge.training.draws import compute_drawn_logits
from jetgauge.training.loop import use_seed
from jetgauge.training.objectives import Classification, compute_discriminant

PROBE_JETS, PROBE_BATCH_SIZE = 256, 64
MAX_WEIGHT_QUANTILE = 0.95  # so that no single jet decides the probe's loss
# Losses as multiples of a constant score's. A network that has barely trained may exceed both.
WORSE_LOSS, FAILED_LOSS, MIN_STEPS = 1.25, 3.0, 30
EXPLODED_LOSS, RECOVERED_LOSS = 10.0, 0.95  # of any epoch, and the final loss that excuses it
SWAP_MARGIN, SWAP_SIGNIFICANCE = 0.15, 5  # of an AUC from 0.5, absolute and in standard errors


@torch.no_grad()
def probe_training(network: Tagger, objective: Classification, seed: int) -> dict[str, float]:
    """The loss, the best constant score's loss and the unweighted AUC, on some training jets."""
    logit_parts, weight_parts = [], []
    with use_seed(seed):
        batches = create_batches(objective, PROBE_BATCH_SIZE, PROBE_JETS)
        for indices in batches:
            weight, logits = compute_drawn_logits(network, objective, indices)
            logit_parts.append(logits.double().cpu())
            weight_parts.append(np.abs(weight))
    indices, weight = np.concatenate(batches), np.concatenate(weight_parts)
    weight = np.minimum(weight, np.quantile(weight, MAX_WEIGHT_QUANTILE) or np.inf)
    logits, label = torch.cat(logit_parts), objective.jets.label[indices]
    constant = torch.zeros_like(logits)
    if logits.ndim == 2:
        totals = np.bincount(objective.class_index, np.abs(objective.weight), logits.shape[1])
        constant += torch.as_tensor(totals + 1e-9).log()
    loss, constant_loss = (
        objective.compute_logit_loss(x, indices, weight / weight.mean()).item()
        for x in (logits, constant)
    )
    auc = _compute_auc(label, compute_discriminant(logits, objective.jets.classes).numpy())[0]
    return {"loss": loss, "constant_loss": constant_loss, "auc": auc}


def check_not_diverged(probe: Mapping[str, float], losses: list[float], step_count: int) -> None:
    """`losses` are those of the epochs, and `probe` is the result of `probe_training`."""
    constant_loss, peak_loss = probe["constant_loss"], max([*losses, probe["loss"]])
    limit = FAILED_LOSS if step_count >= MIN_STEPS else np.inf
    if peak_loss > EXPLODED_LOSS * constant_loss:
        limit = RECOVERED_LOSS  # After an explosion, dead units can leave a constant score.
    elif step_count >= MIN_STEPS and losses and losses[-1] > WORSE_LOSS * constant_loss:
        limit = WORSE_LOSS
    if not probe["loss"] <= limit * constant_loss:
        raise JetgaugeError(
            f"the training diverged: its loss peaked at {peak_loss:.3g} and ends at "
            f"{probe['loss']:.3g}, and a constant score has {constant_loss:.3g}; "
            "lower the learning rate"
        )


def check_class_labels(jets: JetTable, classes: Mapping[str, int]) -> None:
    """Raise if a named class has one label in `jets` and the other in a model's `classes`."""
    for name, label in jets.classes.items():
        if classes.get(name, label) != label:
            raise JetgaugeError(
                f"the labels are swapped: the class {name!r} has label {label} in these jets, "
                f"and {classes[name]} in the model"
            )


def check_label_order(jets: Jets, mu: np.ndarray, training_auc: float) -> None:
    """Raise if a model that separates its training jets ranks the classes of `jets` inversely."""
    if not jets.has_labels or training_auc < 0.5 + SWAP_MARGIN:
        return
    auc, error = _compute_auc(jets.label, mu)
    if auc < 0.5 - max(SWAP_MARGIN, SWAP_SIGNIFICANCE * error):
        raise JetgaugeError(
            f"the labels of these jets are swapped against the model's: its AUC is {auc:.2f}; "
            "give label 1 to the class that had it in training, or score the jets without labels"
        )


def _compute_auc(label: np.ndarray, score: np.ndarray) -> tuple[float, float]:
    """The unweighted AUC, and its standard error for a score without information."""
    counts = np.bincount(label, minlength=2)
    if not counts.all():
        return 0.5, np.inf
    error = np.sqrt((len(label) + 1) / (12 * counts.prod()))
    return compute_roc(label, score, np.ones(len(label))).auc, float(error)
