"""Fitting a joint network's output layer to convergence, after its training.

The samples' taggers differ along directions in which the last hidden layer has little variance.
Gradient descent hardly moves there, so it leaves the taggers at r = 0 and r = 1 too much alike.
"""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor, nn

from jetgauge.taggers.base import Tagger
from jetgauge.taggers.bayesian import Linear
from jetgauge.training.batching import create_batches
from jetgauge.training.draws import compute_drawn_logits
from jetgauge.training.loop import use_seed
from jetgauge.training.objectives import Classification

PRIOR_VARIANCE = 12  # of the change of a logit
MAX_HIDDEN_VALUES = 30_000_000  # jets times width, which stay in memory


def fit_correction(
    hidden: np.ndarray, logits: np.ndarray, class_index: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (K, C) weights and (K,) biases that best correct (J, K) `logits` from (J, C) `hidden`.

    They minimise the summed cross-entropy with a Gaussian prior.
    """
    centre, scale = hidden.mean(axis=0), np.sqrt(hidden.var(axis=0).sum()) or 1.0
    inputs = np.column_stack([(hidden - centre) / scale, np.ones(len(hidden))])
    # In this basis the Hessian is near the identity, so that L-BFGS needs few iterations.
    variances, basis = np.linalg.eigh(inputs.T @ inputs)
    basis /= np.sqrt(variances.clip(0) / logits.shape[1] + 1 / PRIOR_VARIANCE)
    targets = np.eye(logits.shape[1])[class_index] * weight[:, None]

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        change = basis @ parameters.reshape(len(basis), -1)
        log_p = log_softmax(logits + inputs @ change, axis=1)
        loss = np.square(change).sum() / (2 * PRIOR_VARIANCE) - (targets * log_p).sum()
        gradient = change / PRIOR_VARIANCE + inputs.T @ (np.exp(log_p) * weight[:, None] - targets)
        return loss, (basis.T @ gradient).ravel()

    result = minimize(
        compute_loss, np.zeros(len(basis) * logits.shape[1]), jac=True, method="L-BFGS-B"
    )
    change = basis @ result.x.reshape(len(basis), -1)
    return change[:-1].T / scale, change[-1] - centre @ change[:-1] / scale


@torch.no_grad()
def refit_output_layer(
    network: Tagger, objective: Classification, batch_size: int, seed: int
) -> None:
    """Fit the linear layer that returns the logits, on all jets of `objective`.

    The network stays as it is if it has no such layer, or if the jets exceed MAX_HIDDEN_VALUES.
    """
    last_call: dict[str, Any] = {}

    def record_call(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        last_call.update(layer=layer, hidden=inputs[0], output=output)

    with use_seed(seed), ExitStack() as stack:
        for module in network.modules():
            if isinstance(module, nn.Linear | Linear) and module.bias is not None:
                stack.enter_context(module.register_forward_hook(record_call))
        if getattr(network, "allows_triton", False):  # Those kernels call no module.
            vars(network)["allows_triton"] = False
            stack.callback(vars(network).update, allows_triton=True)
        batches, parts = create_batches(objective, batch_size), []
        for indices in batches:
            _, logits = compute_drawn_logits(network, objective, indices)
            if not last_call or not torch.equal(last_call["output"].to(logits), logits):
                return
            if len(objective) * last_call["hidden"].shape[1] > MAX_HIDDEN_VALUES:
                return
            parts.append([x.double().numpy(force=True) for x in (last_call["hidden"], logits)])
    hidden, all_logits = map(np.concatenate, zip(*parts, strict=True))
    indices, layer = np.concatenate(batches), last_call["layer"]
    changes = fit_correction(
        hidden, all_logits, objective.class_index[indices], objective.weight[indices]
    )
    for parameter, change in zip((layer.weight, layer.bias), changes, strict=True):
        parameter += torch.as_tensor(change).to(parameter)
