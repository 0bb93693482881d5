"""What an observable shows of the difference between two samples of one class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

BIN_COUNT = 20
MIN_SIGNIFICANCE = 3  # of a shift, below which a fraction of it has no finite error


@dataclass(frozen=True, eq=False)
class ClassJets:
    """The (J,) arrays of one class in one sample. `score` is NaN outside the test jets."""

    key: np.ndarray  # equal for jets that fluctuate together, also in the other sample
    weight: np.ndarray
    score: np.ndarray
    values: np.ndarray  # (observables, J)

    @cached_property
    def is_test(self) -> np.ndarray:
        return ~np.isnan(self.score)


def _find_edges(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The inner edges of equally filled bins, which include their upper edge. None is empty."""
    levels, magnitude = np.arange(1, BIN_COUNT) / BIN_COUNT, np.abs(weight)
    edges = np.unique(np.quantile(values, levels, weights=magnitude, method="inverted_cdf"))
    # A count that is nearly always at its maximum still needs a bin for the other jets.
    used = values[magnitude > 0]
    return np.unique(np.minimum(edges, used[used < used.max()].max(initial=-np.inf)))


def _sum_bins(bins: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(observables, BIN_COUNT) sums of (J,) `weight`, from (observables, J) `bins`."""
    return np.array([np.bincount(row, weight, BIN_COUNT) for row in bins])


def _divide(numerator: np.ndarray, denominator: np.ndarray, default: float = 0) -> np.ndarray:
    out = np.full_like(numerator, default)
    return np.divide(numerator, denominator, out=out, where=denominator > 0)


def _compute_ranks(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The weighted mid-rank of each of the (J,) `values`."""
    inverse = np.unique(values, return_inverse=True)[1]
    sums = np.bincount(inverse, weight)
    return (np.cumsum(sums) - sums / 2)[inverse]


class _Comparison:
    """The binning of two samples, which stays fixed under resampling."""

    def __init__(self, nominal: ClassJets, other: ClassJets, threshold: float) -> None:
        self.samples, test = (nominal, other), nominal.is_test
        pooled_weight = np.concatenate([x.weight / x.weight.sum() for x in self.samples])
        pooled_edges = [_find_edges(x, pooled_weight) for x in np.c_[nominal.values, other.values]]
        # Reweighting needs nominal test jets in every bin.
        test_edges = [_find_edges(row[test], nominal.weight[test]) for row in nominal.values]
        self.bins = [
            np.array(list(map(np.searchsorted, pooled_edges, x.values))) for x in self.samples
        ]
        self.test_bins = [
            np.array(list(map(np.searchsorted, test_edges, x.values[:, x.is_test])))
            for x in self.samples
        ]
        self.passes = [x.score[x.is_test] >= threshold for x in self.samples]
        rows = np.vstack([nominal.score[test], nominal.values[:, test]])
        self.ranks = np.array([_compute_ranks(row, nominal.weight[test]) for row in rows])
        self.is_constant = np.ptp(rows, axis=1) == 0

    def measure(self, weights: list[np.ndarray]) -> np.ndarray:
        """The (4, observables) separation, correlation, shift, and removed shift."""
        p, q = (_sum_bins(x, w / w.sum()) for x, w in zip(self.bins, weights, strict=True))
        separation = _divide((p - q) ** 2, p + q).sum(axis=1) / 2

        tests = [w[x.is_test] for x, w in zip(self.samples, weights, strict=True)]
        nominal, other = (w / w.sum() for w in tests)
        centred = self.ranks - (self.ranks @ nominal)[:, None]
        variances = np.where(self.is_constant, 0, centred**2 @ nominal)
        covariances = centred[1:] @ (centred[0] * nominal)
        correlation = _divide(covariances, np.sqrt(np.abs(variances[1:] * variances[0])))

        efficiency, bins = nominal @ self.passes[0], self.test_bins[0]
        passing = _sum_bins(bins, nominal * self.passes[0])
        bin_efficiencies = _divide(passing, _sum_bins(bins, nominal), efficiency)
        reweighted = (_sum_bins(self.test_bins[1], other) * bin_efficiencies).sum(axis=1)
        shift = np.full_like(reweighted, other @ self.passes[1] - efficiency)
        return np.array([separation, correlation, shift, reweighted - efficiency])


def compare_samples(
    nominal: ClassJets, other: ClassJets, threshold: float, replica_count: int = 100, seed: int = 0
) -> dict[str, np.ndarray]:
    """(observables,) values and bootstrap errors, for a cut that keeps score >= `threshold`.

    `separation` is half the integral of (p - q)^2 / (p + q), from 0 for equal distributions to 1
    for disjoint ones, less its bias from finite samples. `score_correlation` is Spearman's, in
    `nominal`. `efficiency_shift` is from `nominal` to `other`, and `removed_shift` is the part
    of it that appears when `nominal` is reweighted to `other` in the observable.
    """
    comparison, rng = _Comparison(nominal, other, threshold), np.random.default_rng(seed)
    keys, key_indices = np.unique(np.r_[nominal.key, other.key], return_inverse=True)

    def measure_replica() -> np.ndarray:
        factors = np.split(rng.exponential(size=len(keys))[key_indices], [len(nominal.key)])
        return comparison.measure([nominal.weight * factors[0], other.weight * factors[1]])

    values = comparison.measure([nominal.weight, other.weight])
    replicas = np.array([measure_replica() for _ in range(replica_count)])
    errors = replicas.std(axis=0, ddof=1)
    values[0] -= replicas[:, 0].mean(axis=0) - values[0]
    columns: dict[str, np.ndarray] = {}
    names = ("separation", "score_correlation", "efficiency_shift", "removed_shift")
    for name, value, error in zip(names, values, errors, strict=True):
        columns |= {name: value, f"{name}_err": error}
    shift = np.where(np.abs(values[2]) > MIN_SIGNIFICANCE * errors[2], values[2], np.nan)
    fraction = values[3] / shift
    residuals = replicas[:, 3] - fraction * replicas[:, 2]
    fraction_error = residuals.std(axis=0, ddof=1) / np.abs(shift)
    return columns | {"removed_fraction": fraction, "removed_fraction_err": fraction_error}
