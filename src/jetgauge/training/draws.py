"""The draws that a model predicts with, each with its own normalisation statistics.

In training, batch normalisation receives one draw of the weights and cancels that draw's effect on
a channel's mean and variance. Statistics averaged over draws do not, so predicting with them
runs a network that was never trained: widths come out too large, and scores miscalibrated.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.settings import Training
from jetgauge.taggers.base import Tagger
from jetgauge.taggers.bayesian import Posterior
from jetgauge.training.batching import create_batches
from jetgauge.training.loop import find_batch_norms, use_batch_statistics, use_seed
from jetgauge.training.objectives import Classification

REFERENCE_JETS = (512, 4096)  # within this range, the count costs about a tenth of the training


def iterate_weight_draws(posterior: Posterior, seed: int) -> Iterator[list[Tensor]]:
    """Draw 0, 1, 2, ... Stored models rely on this stream, which NumPy keeps stable."""
    stream = np.random.RandomState(divmod(seed, 2**32))
    mean, log_variance = (moment.detach() for moment in posterior.get_moments())
    while True:
        noise = torch.from_numpy(stream.standard_normal(len(mean))).to(mean)
        yield posterior.sample_weights(mean, log_variance, noise)


def count_member_draws(draws: int, member_count: int) -> int:
    """An ensemble's members share the `draws`. Each makes at least two, which give its width."""
    return min(draws, max(2, -(-draws // member_count)))


def compute_drawn_logits(
    network: Tagger, objective: Classification, indices: np.ndarray
) -> tuple[np.ndarray, Tensor]:
    """The weights and logits of a batch as in training, with one draw but without dropout."""
    use_batch_statistics(network)
    weight, inputs = objective.get_weights_and_inputs(network, indices)
    posterior = Posterior(network)
    draw = posterior.sample_weights(*posterior.get_moments()) if posterior else []
    with posterior.use_weights(draw):
        return weight, network(*inputs)


def _list_statistics(network: nn.Module) -> list[tuple[nn.Module, str]]:
    return [
        (norm, name)
        for norm in find_batch_norms(network)
        for name in ("running_mean", "running_var")
    ]


def share_statistics(network: nn.Module) -> Tensor:
    """Make all of the network's statistics views of one vector, so that one copy sets them."""
    buffers = _list_statistics(network)
    parts = [getattr(*buffer) for buffer in buffers]
    vector = torch.cat(parts) if parts else torch.empty(0)
    for buffer, part in zip(buffers, vector.split([len(part) for part in parts]), strict=False):
        setattr(*buffer, part.data)  # Autograd must not count an update of one as one of all.
    return vector


@torch.no_grad()
def measure_statistics(
    network: Tagger, objective: Classification, settings: Training, seed: int
) -> Tensor:
    """(kept draws, S) statistics on training jets. The network keeps those of its mean weights."""
    posterior, vector = Posterior(network), share_statistics(network)
    draws = (
        list(islice(iterate_weight_draws(posterior, seed), settings.kept_draws))
        if posterior
        else []
    )
    budget_jets = settings.epochs * len(objective) // (3 * len(draws) + 1)
    jet_count = min(len(objective), int(np.clip(budget_jets, *REFERENCE_JETS)))
    draws.append([layer.mean.detach() for layer in posterior.layers])
    norms, measured = find_batch_norms(network), vector.repeat(len(draws), 1)
    momenta = [norm.momentum for norm in norms]
    use_batch_statistics(network)
    with use_seed(seed):
        batches = create_batches(objective, settings.batch_size, jet_count) if norms else []
        for batch_index, indices in enumerate(batches):
            for norm in norms:
                norm.momentum = 1 / (batch_index + 1)  # a cumulative average
            # The same jets for every draw, so that their noise does not count as a width.
            _, inputs = objective.get_weights_and_inputs(network, indices)
            for weights, draw_statistics in zip(draws, measured, strict=True):
                vector.copy_(draw_statistics)
                with posterior.use_weights(weights):
                    network(*inputs)
                draw_statistics.copy_(vector)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    network.eval()
    return (measured[:-1] if posterior else measured).cpu().clone()
