"""The classification objective."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.evaluation.joint import list_cell_samples
from jetgauge.evaluation.weights import balance_classes
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import UNLABELLED
from jetgauge.jets.streaming import AnyJets
from jetgauge.taggers.base import Tagger

# The whole KL term prunes the weights that tell a joint network's taggers apart, and a short
# training does not need it. With a tenth of it, 100 epochs on 12,000 jets overfit.
JOINT_FULL_KL_EPOCHS = 100


class Classification:
    """Weighted cross-entropy (Eq. 5), with equal total weights for signal and background.

    With more than two named classes it is that of a softmax, and the classes of each side keep
    their relative weights.
    """

    conditions = 0
    checks_domain = True  # whether classes that differ in a cut or in rounding are an error

    def __init__(self, jets: AnyJets) -> None:
        if unlabelled_count := int((jets.label == UNLABELLED).sum()):
            raise JetgaugeError(
                f"training needs labels, and {unlabelled_count} of the {len(jets)} jets have none"
            )
        if not jets.counts.all():
            raise JetgaugeError("training needs particles, and these jets have none")
        self.jets, self.class_index = jets, jets.class_index
        self.weight = balance_classes(jets.label, jets.weight)
        self.output_count = len(jets.classes) if len(jets.classes) > 2 else 1

    def __len__(self) -> int:
        return len(self.jets)

    @property
    def is_joint(self) -> bool:
        return bool(list_cell_samples(self.jets.classes))

    def get_kl_weight(self, epochs: int) -> float:
        return min(1.0, epochs / JOINT_FULL_KL_EPOCHS) if self.is_joint else 1.0

    def select_subset(self, mask: np.ndarray) -> "Classification":
        """The same objective on the jets of the (J,) `mask`."""
        subset = copy(self)  # which keeps a subclass's loss
        Classification.__init__(subset, self.jets.select_subset(mask))
        return subset

    def get_weights_and_r(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(J,) weights and (J, conditions) values of r, for one forward pass over `indices`."""
        return self.weight[indices], np.empty((len(indices), 0))

    def compute_loss(self, network: Tagger, indices: np.ndarray) -> Tensor:
        weight, inputs = self.get_weights_and_inputs(network, indices)
        return self.compute_logit_loss(network(*inputs), indices, weight)

    def compute_logit_loss(self, logits: Tensor, indices: np.ndarray, weight: np.ndarray) -> Tensor:
        targets = self.jets.label if logits.ndim == 1 else self.class_index
        return compute_cross_entropy(logits, targets[indices], weight)

    def get_weights_and_inputs(
        self, network: Tagger, indices: np.ndarray
    ) -> tuple[np.ndarray, tuple[Any, Tensor | None]]:
        weight, r = self.get_weights_and_r(indices)
        batch = network.prepare(self.jets[indices])
        return weight, (batch, network.as_tensor(r) if self.conditions else None)


def create_objective(jets: AnyJets | Classification) -> Classification:
    return jets if isinstance(jets, Classification) else Classification(jets)


def compute_discriminant(logits: Tensor, classes: Mapping[str, int]) -> Tensor:
    """(J,) log(S / B), from (J,) logits or from the (J, K) logits of the K `classes`."""
    if logits.ndim == 1:
        return logits
    # Indexing by a mask would synchronise with a GPU, which a CUDA graph cannot capture.
    columns = list(zip(logits.unbind(dim=1), classes.values(), strict=True))
    signal = torch.stack([column for column, label in columns if label == 1])
    background = torch.stack([column for column, label in columns if label != 1])
    return signal.logsumexp(dim=0) - background.logsumexp(dim=0)


def compute_cross_entropy(
    logits: Tensor, label: np.ndarray | Tensor, weight: np.ndarray | Tensor
) -> Tensor:
    """The weighted mean loss of (J,) logits, or of (J, K) logits with class indices as `label`.

    Negative weights keep their sign, so the loss is unbiased. The expected loss of a class cannot
    be negative, so a negative batch loss means that the network overfits single jets. The absolute
    value of each class's loss then reverses the gradient. With positive weights it has no effect.
    """
    if logits.ndim == 2:
        targets = torch.as_tensor(label).to(logits.device, torch.int64)
        one_hot = nn.functional.one_hot(targets, logits.shape[1])
        terms = torch.as_tensor(weight).to(logits)[:, None] * one_hot * logits.log_softmax(dim=1)
        return terms.sum(dim=0).abs().sum() / len(label)
    signal, weights = (torch.as_tensor(values).to(logits) for values in (label, weight))
    class_weights = torch.stack([1 - signal, signal]) * weights
    losses = nn.functional.softplus(logits * (1 - 2 * signal))
    return (class_weights @ losses).abs().sum() / len(label)
