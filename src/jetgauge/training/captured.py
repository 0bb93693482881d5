"""Training steps that a GPU replays as one CUDA graph, without waiting for the host."""

from typing import Any

import numpy as np
import torch

from jetgauge.jets.streaming import StoredJets
from jetgauge.settings import Training
from jetgauge.training.device_batches import (
    CapturedBatches,
    DeviceBatch,
    DeviceJets,
    count_table_bytes,
)
from jetgauge.training.objectives import Classification, compute_cross_entropy
from jetgauge.training.steps import Steps

CAPTURABLE_OPTIMISERS = ("adamw", "adam")
MAX_GPU_MEMORY_FRACTION = 1 / 4  # for the features of one objective's jets


def can_capture(network: Any, objective: Any) -> bool:
    """Whether `CapturedBatches` can hold the jets of `objective`, and gives its loss."""
    # A subclass of the network or of the objective may compute what a padded batch would bypass.
    methods = ("compute_loss", "compute_logit_loss", "get_weights_and_inputs")
    if "prepare_padded" not in vars(type(network)) or any(
        getattr(type(objective), name, None) is not getattr(Classification, name)
        for name in methods
    ):
        return False
    if isinstance(objective.jets, StoredJets) and objective.jets.is_transformed:
        return False  # Its particle counts are unknown.
    if (device := next(network.parameters()).device).type != "cuda":
        return True
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    return count_table_bytes(network, objective) <= MAX_GPU_MEMORY_FRACTION * total_bytes


class CapturedSteps(Steps):
    """The operations of `Steps` on padded batches."""

    check_interval = 1000
    network: Any

    def __init__(self, network: Any, objective: Any, settings: Training) -> None:
        super().__init__(network, objective, settings)
        self.captures_optimiser = settings.optimiser in CAPTURABLE_OPTIMISERS
        self.captured = CapturedBatches(DeviceJets(network, objective))

    def schedule_epoch(self, batches: list[np.ndarray], learning_rates: list[float]) -> None:
        super().schedule_epoch(batches, learning_rates)
        self.captured.schedule(batches, learning_rates)
        for group in self.optimiser.param_groups if self.captures_optimiser else ():
            group.update(lr=self.captured.batch.learning_rate, capturable=self.sums.is_cuda)

    def run_step(self, step: int) -> None:
        self.captured.run(self._train_on_batch, step)
        if not self.captures_optimiser:
            self._set_learning_rate(step)
            self.optimiser.step()

    def _train_on_batch(self, inputs: tuple, batch: DeviceBatch) -> None:
        self._compute_batch_gradients(inputs, batch)
        if self.captures_optimiser:
            self.optimiser.step()

    def _compute_batch_gradients(self, inputs: tuple, batch: DeviceBatch) -> None:
        self._compute_gradients(
            lambda: compute_cross_entropy(self.network(*inputs), batch.label, batch.weight)
        )
