"""Captured steps of a network that uses the Triton kernels, in as few launches as possible.

A step of a small network is bound by the number of its kernels. So all parameters are one vector,
and the loss, the draw of the weights and the KL term take one kernel each.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.settings import Training
from jetgauge.taggers.kernels.gpu.loss import accumulate_cross_entropy
from jetgauge.taggers.kernels.gpu.posterior import complete_gradients, draw_weights
from jetgauge.training.captured import CAPTURABLE_OPTIMISERS, CapturedSteps, can_capture
from jetgauge.training.device_batches import CapturedBatches, DeviceBatch, DeviceJets
from jetgauge.training.objectives import compute_cross_entropy, compute_discriminant
from jetgauge.training.optimisers import Group, assign_groups, build_optimiser

ADAM_CHUNK_COUNT = 32  # Fused Adam gives a small tensor one thread block, and launches 36 at once.


def _accumulate_loss(logits: Tensor, batch: DeviceBatch, total_loss: Tensor) -> Tensor:
    """Add the batch's loss to the scalar `total_loss`. Returns the gradient of the `logits`."""
    if logits.ndim == 1:
        return accumulate_cross_entropy(logits, batch.label, batch.weight, total_loss)
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        loss = compute_cross_entropy(logits, batch.label, batch.weight)
    total_loss += loss.detach()
    return torch.autograd.grad(loss, logits)[0]


class FusedSteps(CapturedSteps):
    state_layout = "vector"

    def __init__(self, network: Any, objective: Any, settings: Training) -> None:
        super().__init__(network, objective, settings)
        self.validation_jets: DeviceJets | None = None
        self.evaluations: dict[str, CapturedBatches] = {}

    def _build_optimiser(self, settings: Training) -> torch.optim.Optimizer:
        """Over one vector of means, log variances and other parameters. It acts elementwise."""
        layers = self.posterior.layers
        gaussians = [getattr(layer, name) for name in ("mean", "log_variance") for layer in layers]
        is_gaussian = set(gaussians)
        others = [tensor for tensor in self.network.parameters() if tensor not in is_gaussian]
        # Odd sizes go last, so that the other tensors stay aligned for vector loads.
        undecayed = {
            x for x, group in assign_groups(self.network).items() if not group.has_weight_decay
        }
        self.others = sorted(others, key=lambda x: (x in undecayed, x.numel() % 4 != 0))
        vector = nn.utils.parameters_to_vector([*gaussians, *self.others]).detach()
        nn.utils.vector_to_parameters(vector, [*gaussians, *self.others])
        gaussian_count = sum(tensor.numel() for tensor in gaussians)
        self.gaussian_values = vector[:gaussian_count].view(2, gaussian_count // 2)
        self.gradient = torch.zeros_like(vector)
        is_adam = settings.optimiser in CAPTURABLE_OPTIMISERS
        chunk_size = 4 * -(-len(vector) // (4 * (ADAM_CHUNK_COUNT if is_adam else 1)))
        decayed_count = len(vector) - sum(tensor.numel() for tensor in undecayed)
        starts = sorted({*range(0, len(vector), chunk_size), decayed_count} - {len(vector)})
        chunks = [nn.Parameter(chunk) for chunk in vector.tensor_split(starts[1:])]
        for chunk, gradient in zip(chunks, self.gradient.tensor_split(starts[1:]), strict=True):
            chunk.grad = gradient
        groups: dict[Tensor, Group] = {
            x: Group(start < decayed_count) for x, start in zip(chunks, starts, strict=True)
        }
        optimiser = build_optimiser(chunks, settings, groups)
        # For one tensor, the batched operators use too few thread blocks.
        for group in () if is_adam else optimiser.param_groups:
            group["foreach"] = False
        return optimiser

    def _draw_weights(self) -> tuple[list[Tensor], Tensor | None]:
        """Each Gaussian layer's weights, and the (W,) noise that gave them."""
        if not self.posterior:
            return [], None
        noise = torch.randn_like(self.gaussian_values[0])
        return self.posterior.split_by_layer(draw_weights(self.gaussian_values, noise)), noise

    def _compute_batch_gradients(self, inputs: tuple, batch: DeviceBatch) -> None:
        weights, noise = self._draw_weights()
        weights = [weight.detach().requires_grad_() for weight in weights]
        with self.posterior.use_weights(weights):
            logits = self.network(*inputs)
        logit_grad = _accumulate_loss(logits, batch, self.sums[0])
        gradients = torch.autograd.grad(logits, [*weights, *self.others], logit_grad)
        parts = [gradient.flatten() for gradient in gradients]
        if noise is not None:
            parts.insert(len(weights), noise)  # a placeholder for the log variances' gradient
        torch.cat(parts, out=self.gradient)
        if noise is not None:
            complete_gradients(
                self.gaussian_values, noise, self.gradient, self.sums, self.kl_divisor
            )

    def compute_losses(self, objective: Any, batches: list[np.ndarray]) -> list[float]:
        if not can_capture(self.network, objective):
            return super().compute_losses(objective, batches)
        return self._evaluate(self._compute_batch_loss, objective, batches).tolist()

    def compute_score_differences(
        self, objective: Any, batches: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        if not can_capture(self.network, objective):
            return super().compute_score_differences(objective, batches)
        results = self._evaluate(self._compute_batch_differences, objective, batches)
        differences, weights = results.double().numpy(force=True).transpose(1, 0, 2)
        sizes = np.array([[len(batch)] for batch in batches])
        is_real = np.arange(weights.shape[1]) < sizes
        return differences[is_real], (weights * sizes / weights.shape[1])[is_real]

    def _evaluate(
        self, function: Callable[..., Tensor], objective: Any, batches: list[np.ndarray]
    ) -> Tensor:
        """The stacked results of `function` on each of the `batches`."""
        if self.validation_jets is None or self.validation_jets.objective is not objective:
            self.validation_jets, self.evaluations = DeviceJets(self.network, objective), {}
        if (name := function.__name__) not in self.evaluations:
            self.evaluations[name] = CapturedBatches(self.validation_jets)
        captured = self.evaluations[name]
        captured.schedule(batches)
        return torch.stack([captured.run(function, index).clone() for index in range(len(batches))])

    def _compute_drawn_logits(self, inputs: tuple) -> Tensor:
        with self.posterior.use_weights(self._draw_weights()[0]):
            return self.network(*inputs)

    def _compute_batch_loss(self, inputs: tuple, batch: DeviceBatch) -> Tensor:
        loss = self.sums.new_zeros(())
        _accumulate_loss(self._compute_drawn_logits(inputs), batch, loss)
        return loss

    def _compute_batch_differences(self, inputs: tuple, batch: DeviceBatch) -> Tensor:
        logits = [self._compute_drawn_logits(inputs) for _ in range(2)]
        classes = self.objective.jets.classes
        first, second = (compute_discriminant(x, classes).sigmoid() for x in logits)
        return torch.stack([(first - second).abs(), batch.weight])
