"""Running a function on each batch of an epoch as one CUDA graph, with the jets on the device.

All batches have the same shapes: particles are padded to a capacity, and jets with empty ones. On
a CPU the function runs without a graph.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from jetgauge.jets.features import get_feature_names
from jetgauge.jets.streaming import iterate_chunks
from jetgauge.taggers.feature_table import compute_feature_table
from jetgauge.taggers.kernels.replay import GraphReplay
from jetgauge.training.objectives import Classification

CAPACITY_MULTIPLE = 512  # so that a later epoch seldom needs a new graph
FIELD_ALIGNMENT = 16  # bytes; Triton compiles another kernel for an unaligned pointer


def _count_table_columns(network: Any) -> int:
    return len(get_feature_names(network.inputs.particle_ids)) + network.inputs.extra_features.count


def count_table_bytes(network: Any, objective: Classification) -> int:
    """The size of the features in `DeviceJets`."""
    particle_count = int(np.minimum(objective.jets.counts, network.inputs.max_particles).sum())
    return (
        particle_count * _count_table_columns(network) * next(network.parameters()).element_size()
    )


class DeviceJets:
    """An objective's jets on the network's device, followed by one empty jet."""

    def __init__(self, network: Any, objective: Classification) -> None:
        self.network, self.objective = network, objective
        jets, inputs = objective.jets, network.inputs
        counts = np.append(np.minimum(jets.counts, inputs.max_particles), 0)
        targets = jets.label if inputs.output_count == 1 else objective.class_index
        self.label = network.as_tensor(np.append(targets, 0))
        self.counts = torch.as_tensor(counts, dtype=torch.int64, device=self.label.device)
        self.starts = self.counts.cumsum(0) - self.counts
        width, first_row = _count_table_columns(network), 0
        self.features = self.label.new_empty(int(counts.sum()), width)
        for chunk in iterate_chunks(jets):
            values, _ = compute_feature_table(network, chunk)
            self.features[first_row : first_row + len(values)] = values
            first_row += len(values)


class DeviceBatch(NamedTuple):
    """The static tensors that hold the current batch of J jets."""

    starts: Tensor  # (J,) rows of `DeviceJets.features`
    offsets: Tensor  # (J + 1,)
    label: Tensor  # (J,) class indices, for a network with several outputs
    weight: Tensor  # (J,) scaled so that a mean over all J is the mean over the real jets
    r: Tensor  # (J, conditions)
    learning_rate: Tensor  # ()


BatchFunction = Callable[[tuple, DeviceBatch], Any]  # The tuple holds the network's arguments.


class CapturedBatches:
    """The batches of an epoch, and the graph of the one function that runs on them."""

    def __init__(self, jets: DeviceJets) -> None:
        self.jets = jets
        self.current_row = jets.counts.new_empty(0, dtype=torch.uint8)
        self.capacities: list[int] = []
        self.replay = GraphReplay(jets.counts.device)

    def schedule(
        self, batches: list[np.ndarray], learning_rates: list[float] | None = None
    ) -> None:
        """Send the `batches` of indices to the device, as one row of bytes for each."""
        jets, objective, network = self.jets, self.jets.objective, self.jets.network
        sizes, flat = np.array([len(batch) for batch in batches]), np.concatenate(batches)
        is_real = np.arange(sizes.max() + 1) < sizes[:, None]  # The last jet takes the padding.
        indices, weight = np.full(is_real.shape, len(objective)), np.zeros(is_real.shape)
        r = np.zeros((*is_real.shape, objective.conditions))
        indices[is_real], (weight[is_real], r[is_real]) = flat, objective.get_weights_and_r(flat)
        weight *= is_real.shape[1] / sizes[:, None]
        device_indices = torch.as_tensor(indices, device=jets.counts.device)
        counts = jets.counts[device_indices]
        self._set_rows(
            jets.starts[device_indices],
            torch.nn.functional.pad(counts.cumsum(1, dtype=torch.int32), (1, 0)),
            jets.label[device_indices],
            *map(network.as_tensor, (weight, r)),
            counts.new_tensor(learning_rates or [0.0] * len(batches), dtype=torch.float32),
        )
        row_counts = [int(rows.sum(1).max()) for rows in network.count_rows(counts)]
        if not self.capacities or np.greater(row_counts, self.capacities).any():
            capacities = np.maximum(row_counts, self.capacities or 0)
            self.capacities = (capacities - capacities % -CAPACITY_MULTIPLE).tolist()
            self.replay.discard_graph()

    def _set_rows(self, *fields: Tensor) -> None:
        """Join the fields of a `DeviceBatch`, so that one copy selects a batch."""
        byte_counts = [field[0].nbytes for field in fields]
        ends = np.cumsum([count - count % -FIELD_ALIGNMENT for count in byte_counts]).tolist()
        spans = [slice(x, x + n) for x, n in zip([0, *ends], byte_counts, strict=False)]
        self.rows = self.current_row.new_zeros(len(fields[0]), ends[-1])
        for field, span in zip(fields, spans, strict=True):
            if field.numel():
                self.rows[:, span] = field.reshape(len(field), -1).view(torch.uint8)
        if len(self.current_row) == 0 or self.batch.starts.shape != fields[0].shape[1:]:
            self.current_row = self.rows[0].clone()
            views = (
                self.current_row[span].view(field.dtype).view(field.shape[1:])
                for field, span in zip(fields, spans, strict=True)
            )
            self.batch: DeviceBatch = DeviceBatch(*views)
            self.replay.discard_graph()

    def run(self, function: BatchFunction, index: int) -> Any:
        """The result of `function` for batch `index`, on the terms of `GraphReplay.run`."""
        self.current_row.copy_(self.rows[index])
        return self.replay.run(partial(self._call_function, function))

    def _call_function(self, function: BatchFunction) -> Any:
        jets, batch = self.jets, self.batch
        prepared = jets.network.prepare_padded(
            jets.features, batch.starts, batch.offsets, self.capacities
        )
        return function((prepared, batch.r if jets.objective.conditions else None), batch)
