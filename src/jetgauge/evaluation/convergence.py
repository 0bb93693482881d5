"""The convergence test for the posterior widths of a Bayesian network.

At an optimum of Eq. 8, the gradients of the data term and the KL term with respect to the log
variances cancel: the first narrows the widths, and the second widens them. The *width balance* is
the data gradient over the negated KL gradient, each summed over all weights. It is near 0 at the
small initial widths, and 1 at convergence. A test on the change of the widths would pass for any
run, because the final learning rate is near zero.
"""

from collections.abc import Sequence

TOLERANCE = 0.1
FINAL_EPOCH_FRACTION = 0.2  # the final decay phase of the learning-rate schedule


def compute_final_balance(balance_by_epoch: Sequence[float]) -> float:
    """The mean width balance over the last `FINAL_EPOCH_FRACTION` of the epochs."""
    final = balance_by_epoch[-max(1, round(FINAL_EPOCH_FRACTION * len(balance_by_epoch))) :]
    return sum(final) / len(final)


def has_converged(balance: float) -> bool:
    return abs(balance - 1) <= TOLERANCE
