"""Carrying a published network over to new jets, so that fine-tuning starts from what it knows.

Its batch normalisations hold the statistics of JetClass, padding included. Training replaces them
with those of the new batches, which would change every layer's output at the first step.
"""

from collections import defaultdict
from copy import deepcopy

import torch
from torch import Tensor, nn

from jetgauge.jets.container import Jets
from jetgauge.taggers.base import Tagger
from jetgauge.taggers.edgeconv import EdgeConv

TRANSFER_JETS, BATCH_JETS = 512, 16
RIDGE_PENALTY = 20.0  # on the weights of standardised features, beside the summed cross-entropy


@torch.no_grad()
def transfer_network(network: Tagger, jets: Jets, output_layer_name: str | None) -> None:
    """Adopt the statistics of `jets` without changing the function, and fit a new output layer."""
    reference = deepcopy(network).eval()
    reference.compute_dtype = next(network.parameters()).dtype
    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))  # (3, C) of 1, x and x squared
    features: list[Tensor] = []

    def add_moments(name: str, inputs: Tensor) -> None:
        rows = inputs.movedim(1, -1).flatten(0, -2)
        count = torch.full_like(rows[0], len(rows))
        sums[name] = sums[name] + torch.stack([count, rows.sum(0), rows.square().sum(0)]).double()

    for name, layer in reference.named_modules():
        if isinstance(layer, EdgeConv):
            layer.fusable = False  # The kernels call no hooks.
        elif isinstance(layer, nn.BatchNorm1d):
            layer.register_forward_pre_hook(lambda _, x, name=name: add_moments(name, x[0]))  # type: ignore[misc]
        elif name == output_layer_name:
            layer.register_forward_pre_hook(lambda _, x: features.append(x[0]))
    for start in range(0, len(jets), BATCH_JETS):
        reference(reference.prepare(jets[start : start + BATCH_JETS]))
    for name, (count, total, squares) in sums.items():
        mean = total / count
        _replace_statistics(network.get_submodule(name), mean, squares / count - mean**2)
    if output_layer_name:
        _fit_output_layer(network.get_submodule(output_layer_name), torch.cat(features), jets)


def _replace_statistics(norm: nn.Module, mean: Tensor, variance: Tensor) -> None:
    assert isinstance(norm, nn.BatchNorm1d) and norm.running_mean is not None
    assert norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    norm.bias.add_(scale * (mean - norm.running_mean))
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance.clamp(min=0))
    norm.weight.copy_(scale * (norm.running_var + norm.eps).sqrt())


def _fit_output_layer(layer: nn.Module, features: Tensor, jets: Jets) -> None:
    """A logistic regression on the (J, C) `features`, with equal weight in each class."""
    assert isinstance(layer, nn.Linear)
    features = features.double()
    centre, scale = features.mean(dim=0), features.std(dim=0) + 0.1 * features.std() + 1e-12
    is_binary = layer.out_features == 1
    targets = (
        torch.as_tensor(jets.label if is_binary else jets.class_index).to(features.device).long()
    )
    counts = targets.bincount(minlength=max(2, layer.out_features)).clamp(min=1)
    weight, bias = (
        torch.zeros_like(x, dtype=torch.float64).requires_grad_() for x in layer.parameters()
    )
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=50, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimiser.zero_grad()
        logits = nn.functional.linear((features - centre) / scale, weight, bias)
        logits = nn.functional.pad(logits, (int(is_binary), 0))
        loss = nn.functional.cross_entropy(logits, targets, 1 / counts.double())
        loss = loss + RIDGE_PENALTY / 2 * (
            weight.square().sum() + 1e-2 * bias.square().sum()
        ) / len(jets)
        loss.backward()
        return loss

    optimiser.step(compute_loss)
    layer.weight.copy_(weight / scale)
    layer.bias.copy_(bias - (weight / scale) @ centre)
