"""Linear layers with Gaussian weights, their draws and their KL divergence (Eq. 8)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

INITIAL_LOG_VARIANCE = -9.0
LOG_VARIANCE_RANGE = (-20.0, 11.0)


class Linear(nn.Module):
    """A linear layer, or a 1x1 convolution. If `bayesian`, each weight is a Gaussian.

    The layer uses `mean` as its weight, except inside `Posterior.use_weights`. The bias is always
    deterministic.
    """

    def __init__(self, inputs: int, outputs: int, bayesian: bool, bias: bool = False) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.randn(outputs, inputs) / inputs**0.5)
        log_variance = torch.full_like(self.mean, INITIAL_LOG_VARIANCE)
        self.log_variance = nn.Parameter(log_variance) if bayesian else None
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.sampled_weight: Tensor | None = None

    @property
    def weight(self) -> Tensor:
        return self.mean if self.sampled_weight is None else self.sampled_weight

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)


class Posterior:
    """The W Gaussian weights of `network` as one vector. It is falsy if W is 0."""

    def __init__(self, network: nn.Module) -> None:
        linear_layers = (layer for layer in network.modules() if isinstance(layer, Linear))
        self.layers = [layer for layer in linear_layers if layer.log_variance is not None]

    def __bool__(self) -> bool:
        return bool(self.layers)

    def get_moments(self) -> tuple[Tensor, Tensor]:
        """The (W,) means, and the (W,) log variances clamped to LOG_VARIANCE_RANGE."""
        mean, log_variance = (
            torch.cat([getattr(layer, name).flatten() for layer in self.layers])
            for name in ("mean", "log_variance")
        )
        return mean, log_variance.clamp(*LOG_VARIANCE_RANGE)

    def stack_parameters(self) -> tuple[nn.Parameter, set[Tensor]]:
        """One (2, W) parameter of means and log variances, and the parameters that now view it."""
        rows = [
            [getattr(layer, name) for layer in self.layers] for name in ("mean", "log_variance")
        ]
        stacked = torch.stack([nn.utils.parameters_to_vector(row) for row in rows]).detach()
        for vector, row in zip(stacked, rows, strict=True):
            nn.utils.vector_to_parameters(vector, row)
        return nn.Parameter(stacked), {*rows[0], *rows[1]}

    def sample_weights(
        self, mean: Tensor, log_variance: Tensor, noise: Tensor | None = None
    ) -> list[Tensor]:
        """Sample one weight tensor per layer, from (W,) standard normal `noise`."""
        noise = torch.randn_like(mean) if noise is None else noise
        return self.split_by_layer(torch.addcmul(mean, (log_variance / 2).exp(), noise))

    def split_by_layer(self, vector: Tensor) -> list[Tensor]:
        """Views of a (W,) `vector`, in the shapes of the layers' weights."""
        parts = vector.split([layer.mean.numel() for layer in self.layers])
        return [part.view_as(layer.mean) for part, layer in zip(parts, self.layers, strict=True)]

    @contextmanager
    def use_weights(self, weights: Sequence[Tensor]) -> Iterator[None]:
        """A context in which the layers use `weights`, one tensor per layer, and not `mean`."""
        for layer, weight in zip(self.layers, weights, strict=True):
            vars(layer)["sampled_weight"] = weight  # bypasses the slow Module.__setattr__
        try:
            yield
        finally:
            for layer in self.layers:
                vars(layer)["sampled_weight"] = None


def compute_kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL from independent Gaussians to the unit Gaussian prior, summed over the weights."""
    return (mean @ mean + (log_variance.exp() - log_variance).sum() - len(mean)) / 2
