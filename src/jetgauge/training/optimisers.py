"""The optimisers by name."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from jetgauge.settings import Training
from jetgauge.taggers.base import Tagger


class FunctionalAdam:
    """PyTorch's fused Adam or AdamW update on the CPU, without the class `Optimizer`.

    That class imports the compiler, which adds 1.5 s to each of a study's many trainings.
    """

    def __init__(self, param_groups: list[dict[str, Any]], decoupled: bool) -> None:
        self.param_groups, self.decoupled = [{"lr": 1e-3} | x for x in param_groups], decoupled
        parameters = [parameter for group in param_groups for parameter in group["params"]]
        # Each parameter's first moment, second moment and step count.
        self.state = {
            x: (torch.zeros_like(x), torch.zeros_like(x), torch.zeros(())) for x in parameters
        }

    def zero_grad(self) -> None:
        for parameter in self.state:
            parameter.grad = None

    def step(self) -> None:
        for group in self.param_groups:
            self._update_group(group)

    @torch.no_grad()
    def _update_group(self, group: dict[str, Any]) -> None:
        rows = [(x, x.grad, *self.state[x]) for x in group["params"] if x.grad is not None]
        parameters, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
        adam(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            decoupled_weight_decay=self.decoupled,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"state": [tensor for state in self.state.values() for tensor in state]}

    def load_state_dict(self, saved: dict[str, list[Tensor]]) -> None:
        for tensor, value in zip(self.state_dict()["state"], saved["state"], strict=True):
            tensor.copy_(value)


class Group(NamedTuple):
    """What distinguishes an optimiser's groups of parameters."""

    has_weight_decay: bool = True
    is_new_layer: bool = False


def assign_groups(network: nn.Module) -> dict[Tensor, Group]:
    if not isinstance(network, Tagger):
        return {}
    return {
        x: Group(network.has_weight_decay(name, x), name.startswith(network.new_layers))
        for name, x in network.named_parameters()
    }


def build_optimiser(
    parameters: Iterable[nn.Parameter],
    settings: Training,
    group_of: Mapping[Tensor, Group] | None = None,
    lion_betas: tuple[float, float] = Tagger.lion_betas,
) -> Any:
    """Before each step, the loop sets each group's `lr` to its `rate_factor` times the rate."""
    parameters, members = list(parameters), defaultdict(list)
    for parameter in parameters:
        members[(group_of or {}).get(parameter, Group())].append(parameter)
    groups: list[dict[str, Any]] = [
        {
            "params": tensors,
            "weight_decay": settings.weight_decay if group.has_weight_decay else 0.0,
            "rate_factor": settings.new_layer_rate_factor if group.is_new_layer else 1.0,
        }
        for group, tensors in members.items()
    ]
    if settings.optimiser in ("adamw", "adam"):
        decoupled = settings.optimiser == "adamw"
        if parameters[0].is_cpu:
            return FunctionalAdam(groups, decoupled)
        return torch.optim.Adam(groups, decoupled_weight_decay=decoupled, fused=True)
    from pytorch_optimizer import Lion, Ranger  # Slow to import, and most trainings need neither.

    if settings.optimiser == "lion":
        return Lion(groups, betas=lion_betas)
    # RAdam inside Lookahead, as ParT was trained: without gradient centralisation.
    return Ranger(groups, use_gc=False)
