"""A tagger whose score is made independent of the sample, by an adversary (arXiv:1611.01046)."""

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.jets.streaming import AnyJets
from jetgauge.taggers.base import Tagger
from jetgauge.training.loop import use_seed
from jetgauge.training.objectives import Classification, compute_cross_entropy, compute_discriminant

HIDDEN_WIDTH = 32
ADVERSARY_STEPS = 3  # per step of the tagger, so that the adversary stays near its optimum
ADVERSARY_LEARNING_RATE = 1e-2


class Decorrelation(Classification):
    """Cross-entropy, minus `strength` times the loss of an adversary.

    The adversary reads a jet's score and class, and predicts its (J,) `origin`, 0 or 1. Given
    the class, it can only use differences between the samples within a class.
    """

    def __init__(self, jets: AnyJets, origin: np.ndarray, strength: float, seed: int) -> None:
        super().__init__(jets)
        self.origin, self.strength, self.seed = origin, strength, seed
        with use_seed(seed):
            self.adversary = nn.Sequential(
                nn.Linear(2, HIDDEN_WIDTH),
                nn.Tanh(),
                nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
                nn.Tanh(),
                nn.Linear(HIDDEN_WIDTH, 1),
            )
        self.optimiser = torch.optim.Adam(self.adversary.parameters(), ADVERSARY_LEARNING_RATE)
        self.stateful = [self.adversary, self.optimiser]

    def select_subset(self, mask: np.ndarray) -> Classification:
        jets = self.jets.select_subset(mask)
        return Decorrelation(jets, self.origin[mask], self.strength, self.seed)

    def compute_loss(self, network: Tagger, indices: np.ndarray) -> Tensor:
        batch, weight = self.jets[indices], self.weight[indices]
        outputs = network(network.prepare(batch))
        logits = compute_discriminant(outputs, self.jets.classes)
        # Standardised, so that rescaling the score does not change the adversary's loss.
        standardised = (logits - logits.mean()) / (logits.std() + 1e-6)
        adversary_inputs = torch.stack(
            [standardised, network.as_tensor(2.0 * batch.label - 1)], dim=1
        )
        self.adversary.to(adversary_inputs)

        def compute_adversary_loss(inputs: Tensor) -> Tensor:
            return compute_cross_entropy(self.adversary(inputs)[:, 0], self.origin[indices], weight)

        for _ in range(ADVERSARY_STEPS if torch.is_grad_enabled() else 0):
            self.optimiser.zero_grad()
            compute_adversary_loss(adversary_inputs.detach()).backward()
            self.optimiser.step()
        mutual_information = np.log(2) - compute_adversary_loss(adversary_inputs)  # an estimate
        return (
            self.compute_logit_loss(outputs, indices, weight) + self.strength * mutual_information
        )
