"""Toy jets whose density is known in closed form."""

from dataclasses import dataclass

import numpy as np

from jetgauge.jets.build import build_jets

LOG_PT_STD = 0.5


@dataclass(frozen=True)
class Toy:
    """1 + Poisson(rate) particles with normal log pT of mean `centre`, and uninformative angles."""

    rate: float
    centre: float

    def sample(self, size, label, seed):
        rng = np.random.default_rng(seed)
        counts = 1 + rng.poisson(self.rate, size)
        pt = np.exp(rng.normal(self.centre, LOG_PT_STD, counts.sum()))
        rapidity, phi = rng.normal(0, 0.1, (2, counts.sum()))
        return build_jets(counts, pt, rapidity, phi, None, np.full(size, label))

    def log_density(self, jets):
        """The log density of each jet, up to terms that do not depend on `rate` and `centre`."""
        squares = np.add.reduceat((np.log(jets.pt) - self.centre) ** 2, jets.offsets[:-1])
        return (jets.counts - 1) * np.log(self.rate) - self.rate - squares / (2 * LOG_PT_STD**2)

    def from_log_ratios(self, other, r):
        """The normalised geometric interpolation p^(1 - r) q^r, which is also a `Toy`."""
        overlap = np.exp(-r * (1 - r) * (self.centre - other.centre) ** 2 / (2 * LOG_PT_STD**2))
        rate = self.rate ** (1 - r) * other.rate**r * overlap
        return Toy(rate, (1 - r) * self.centre + r * other.centre)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))
