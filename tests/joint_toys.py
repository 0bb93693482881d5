"""Two-dimensional normal "jets", whose geometric interpolations are normal too."""

import numpy as np
from scipy.special import log_softmax, ndtr

from jetgauge.evaluation.joint import JointOutputs, complete_exponents

# (sample, label, dimension). The third sample lies off the line through the first two.
MEANS = np.array(
    [[[-0.6, 0.0], [0.9, 0.0]], [[-1.1, 0.5], [0.7, 0.45]], [[-0.7, -0.6], [1.4, 0.3]]]
)


def get_mean(label, r):
    return complete_exponents(r) @ MEANS[: len(r) + 1, label]


def compute_true_efficiency(label, r, threshold):
    """Of the cut x[0] >= `threshold`."""
    return ndtr(get_mean(label, r)[0] - threshold)


def compute_outputs(x, pt, cell, rng, sample_count=2, is_exact=False):
    """Unless `is_exact`, two noisy networks that are underconfident and biased."""
    z = -0.5 * np.square(x[:, None, None] - MEANS[:sample_count]).sum(axis=-1)[None]
    if not is_exact:
        z = 0.8 * z + rng.normal(0, 0.1, (2, *z.shape[1:])) + 0.2 * np.arange(2)
    z = log_softmax(z, axis=(2, 3))
    return JointOutputs(z, np.ones(len(x)), pt, cell, np.arange(len(x), dtype=np.uint64))


def sample_simulation(rng, cell_size, sample_count=2, is_exact=False):
    """The outputs, and the (J, 2) jets. Their pT is flat from 500 to 1000."""
    cell = np.repeat(np.arange(2 * sample_count), cell_size)
    x = rng.normal(MEANS.reshape(-1, 2)[cell])
    pt = rng.uniform(500, 1000, len(x))
    return compute_outputs(x, pt, cell, rng, sample_count, is_exact), x


def sample_region(rng, size, fraction, means, slope=0.0, sample_count=2):
    """The outputs, jets and labels. `means` is by label. The fraction rises with pT by `slope`."""
    quantile = rng.uniform(size=size)
    label = (rng.uniform(size=size) < fraction + slope * (quantile - 0.5)).astype(int)
    x = rng.normal(np.array(means)[label])
    pt = 500 + 500 * quantile**1.5
    return compute_outputs(x, pt, np.full(size, -1), rng, sample_count), x, label
