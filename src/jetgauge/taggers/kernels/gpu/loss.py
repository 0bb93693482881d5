"""The weighted cross-entropy and its gradient in one launch.

The reference is `training.objectives.compute_cross_entropy`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit(do_not_specialize=["jet_count"])
def _cross_entropy_kernel(
    logits: tl.tensor,
    labels: tl.tensor,
    weights: tl.tensor,
    total_loss: tl.tensor,
    logit_grad: tl.tensor,
    jet_count: tl.tensor,
    JETS: tl.constexpr,
) -> None:
    jets = tl.arange(0, JETS)
    mask = jets < jet_count
    is_signal = tl.load(labels + jets, mask, 0.0) > 0
    weight = tl.load(weights + jets, mask, 0.0) / jet_count
    sign = tl.where(is_signal, -1.0, 1.0)
    margin = sign * tl.load(logits + jets, mask, 0.0)
    losses = weight * (tl.maximum(margin, 0.0) + tl.log(1 + tl.exp(-tl.abs(margin))))
    signal = tl.sum(tl.where(is_signal, losses, 0.0))
    background = tl.sum(tl.where(is_signal, 0.0, losses))
    tl.atomic_add(total_loss, tl.abs(signal) + tl.abs(background), sem="relaxed")
    sign = tl.where(tl.where(is_signal, signal, background) < 0, -sign, sign)
    tl.store(logit_grad + jets, sign * weight * tl.sigmoid(margin), mask)


def accumulate_cross_entropy(
    logits: Tensor, labels: Tensor, weights: Tensor, total_loss: Tensor
) -> Tensor:
    """Add the batch's mean loss to the scalar `total_loss`. Returns the (J,) logits' gradient."""
    logit_grad = logits.new_empty(len(logits), dtype=torch.float32)
    _cross_entropy_kernel[(1,)](
        *(logits.contiguous(), labels, weights, total_loss, logit_grad),
        *(len(logits), triton.next_power_of_2(len(logits))),
    )
    return logit_grad
