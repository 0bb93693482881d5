"""Arithmetic on the outputs of a joint network, which has a softmax over (sample, class) cells.

The cells have equal weights in training, so its (..., S, 2) log probabilities z are the densities
log p(x | sample, label) up to a common term. `exponents` has one entry for each of the S samples,
with a sum of 1; the user's r omits the first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jetgauge.io.errors import JetgaugeError

SIDES = ("background", "signal")  # by label
MAX_SAMPLES = 10  # of a model
MAX_LOG_WEIGHT = 5.0  # A network's extrapolation to one outlier jet could dominate the weights.


def name_cells(samples: Sequence[str]) -> dict[str, int]:
    """The named classes of a joint network. The index of a cell is 2 * sample index + label."""
    if not 2 <= len(samples) <= MAX_SAMPLES:
        raise JetgaugeError(f"a joint model needs 2 to {MAX_SAMPLES} samples, not {len(samples)}")
    return {f"{name}/{side}": label for name in samples for label, side in enumerate(SIDES)}


def list_cell_samples(classes: Mapping[str, int]) -> list[str]:
    """The inverse of `name_cells`. It is empty for any other `classes`."""
    samples = [name.rpartition("/")[0] for name in classes][::2]
    is_joint = 2 <= len(samples) <= MAX_SAMPLES and list(name_cells(samples)) == list(classes)
    return samples if is_joint else []


def complete_exponents(r: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.array([1 - sum(r), *r])


@dataclass(frozen=True)
class JointOutputs:
    """J jets with the outputs of K networks, none of which trained on the jet."""

    z: np.ndarray  # (K, J, S, 2)
    weight: np.ndarray  # (J,)
    pt: np.ndarray  # (J,)
    cell: np.ndarray  # (J,) 2 * sample index + label, or -1 for data
    id: np.ndarray  # (J,)

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def sample_count(self) -> int:
        return self.z.shape[2]

    @property
    def mean_z(self) -> np.ndarray:
        return self.z.mean(axis=0, dtype=np.float64)

    def select_jets(self, selection: np.ndarray) -> Self:
        columns = {name: x[selection] for name, x in vars(self).items() if name != "z"}
        return replace(self, z=self.z[:, selection], **columns)

    def drop_sample(self, index: int) -> Self:
        """Without the outputs for sample `index`. Its jets remain, as data."""
        sample = self.cell // 2
        cell = np.where(sample == index, -1, self.cell - 2 * (sample > index))
        return replace(self, z=np.delete(self.z, index, axis=2), cell=cell)


def concatenate_outputs(parts: Sequence[JointOutputs]) -> JointOutputs:
    return JointOutputs(
        **{
            name: np.concatenate([getattr(part, name) for part in parts], axis=int(name == "z"))
            for name in vars(parts[0])
        }
    )


def compute_logit_offset(reference: JointOutputs, exponents: np.ndarray) -> float:
    """c(r), from the integral of each class's interpolated density. It is 0 at each sample."""
    # Column 0 is the interpolation, and the others are the samples themselves.
    columns = np.column_stack([exponents, np.eye(len(exponents))])
    log_densities = np.einsum("kjsc,sn->kjnc", reference.z, columns)
    integrals = np.einsum("kjnc,j->nc", np.exp(log_densities), reference.weight)
    background, signal = np.log(integrals[0]) - exponents @ np.log(integrals[1:])
    return float(background - signal)


def compute_geometric_logits(z: np.ndarray, exponents: np.ndarray, offset: float) -> np.ndarray:
    """The best logit for the densities prod p_s^r_s (Eq. 12 of the resilience paper)."""
    return (z[..., 1] - z[..., 0]) @ exponents + offset


def compute_mixture_logits(z: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """The best logit for the densities sum r_s p_s (Eq. 10)."""
    from scipy.special import logsumexp  # Slow to import, and the workflow imports this module.

    log_densities = logsumexp(z, axis=-2, b=np.maximum(fractions, 0)[:, None])
    return log_densities[..., 1] - log_densities[..., 0]


def compute_weight_factors(z: np.ndarray, cell: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """(..., J) unnormalised weights from each jet's own cell to the interpolation (Eq. 11).

    `z` is (..., J, S, 2), and `exponents` is (2, S), with a row for each label.
    """
    sample, label = np.divmod(cell, 2)
    powers = exponents[label] - np.eye(exponents.shape[1])[sample]  # (J, S)
    log_factors = (np.where(label[:, None], z[..., 1], z[..., 0]) * powers).sum(axis=-1)
    return np.exp(log_factors.clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT))
