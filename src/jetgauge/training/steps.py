"""One step of a training: the loss and the KL term, their gradients, and the optimiser."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.settings import Training
from jetgauge.taggers.base import Tagger
from jetgauge.taggers.bayesian import LOG_VARIANCE_RANGE, Posterior, compute_kl_divergence
from jetgauge.training.objectives import Classification, compute_discriminant
from jetgauge.training.optimisers import assign_groups, build_optimiser


class Steps:
    """Runs an epoch's steps.

    `sums` accumulates the loss, KL / N, and the data's and the prior's gradient terms in the log
    variances, whose ratio is the width balance.
    """

    check_interval = 1  # steps between the loop's reads of `sums`, which synchronise with a GPU
    state_layout = "tensors"  # of the optimiser's state; only a checkpoint with the same one loads

    def __init__(self, network: nn.Module, objective: Any, settings: Training) -> None:
        self.network, self.objective, self.posterior = network, objective, Posterior(network)
        is_classifier = isinstance(objective, Classification)
        self.kl_weight = objective.get_kl_weight(settings.epochs) if is_classifier else 1.0
        self.sums = next(network.parameters()).new_zeros(4)
        self.optimiser = self._build_optimiser(settings)

    @property
    def kl_divisor(self) -> float:
        return len(self.objective) / self.kl_weight

    def _build_optimiser(self, settings: Training) -> torch.optim.Optimizer:
        parameters = list(self.network.parameters())
        if self.posterior:
            # One tensor instead of two per layer reduces each step's Python overhead.
            self.gaussians, joined = self.posterior.stack_parameters()
            others = [parameter for parameter in parameters if parameter not in joined]
            parameters = [self.gaussians, *others]
        lion_betas = getattr(self.network, "lion_betas", Tagger.lion_betas)
        return build_optimiser(parameters, settings, assign_groups(self.network), lion_betas)

    def schedule_epoch(self, batches: list[np.ndarray], learning_rates: list[float]) -> None:
        self.batches, self.learning_rates = batches, learning_rates

    def run_step(self, step: int) -> None:
        self._set_learning_rate(step)
        indices = self.batches[step]
        self._compute_gradients(lambda: self.objective.compute_loss(self.network, indices))
        self.optimiser.step()

    def collect_sums(self) -> list[float]:
        """The sums since the last call."""
        sums = self.sums.tolist()
        self.sums.zero_()
        return sums

    def compute_losses(self, objective: Any, batches: list[np.ndarray]) -> list[float]:
        """The mean loss of each batch of `objective`, with one draw of the weights for each."""
        posterior, losses = self.posterior, []
        for indices in batches:
            weights = posterior.sample_weights(*posterior.get_moments()) if posterior else []
            with posterior.use_weights(weights):
                losses.append(objective.compute_loss(self.network, indices).item())
        return losses

    def compute_score_differences(
        self, objective: Any, batches: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each jet's absolute difference between the scores of two draws, and its weight."""
        moments, differences, weights = self.posterior.get_moments(), [], []
        for indices in batches:
            weight, inputs = objective.get_weights_and_inputs(self.network, indices)
            scores = []
            for _ in range(2):
                with self.posterior.use_weights(self.posterior.sample_weights(*moments)):
                    logits = compute_discriminant(self.network(*inputs), objective.jets.classes)
                scores.append(logits.sigmoid())
            differences.append((scores[0] - scores[1]).abs().numpy(force=True))
            weights.append(weight)
        return np.concatenate(differences), np.concatenate(weights)

    def _set_learning_rate(self, step: int) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = group["rate_factor"] * self.learning_rates[step]

    def _compute_gradients(self, compute_loss: Callable[[], Tensor]) -> None:
        self.optimiser.zero_grad()
        if self.posterior:
            self._compute_bayesian_gradients(compute_loss)
        else:
            loss = compute_loss()
            loss.backward()
            self.sums[0] += loss.detach()

    @torch.no_grad()
    def _compute_bayesian_gradients(self, compute_loss: Callable[[], Tensor]) -> None:
        """Autograd ends at the drawn weights. The rest of Eq. 8 is much faster in closed form."""
        posterior, divisor = self.posterior, self.kl_divisor
        mean, log_variance = self.gaussians[0], self.gaussians[1].clamp(*LOG_VARIANCE_RANGE)
        variance = log_variance.exp()
        offset = variance.sqrt().mul_(torch.randn_like(mean))
        weights = (mean + offset).requires_grad_()
        with torch.enable_grad(), posterior.use_weights(posterior.split_by_layer(weights)):
            loss = compute_loss()
            loss.backward()
        assert weights.grad is not None
        # In log variance: the data's gradient, and minus the KL term's (`evaluation.convergence`).
        data_term = offset.mul_(weights.grad).div_(2)
        prior_term = (1 - variance).div_(2 * divisor)
        self.gaussians.grad = torch.stack(
            [weights.grad.add_(mean, alpha=1 / divisor), data_term - prior_term]
        )
        kl = compute_kl_divergence(mean, log_variance) / divisor
        self.sums += torch.stack([loss, kl, data_term.sum(), prior_term.sum()])
