"""Weighted means, fractions and histograms, with their statistical errors."""

import numpy as np

from jetgauge.io.errors import JetgaugeError

TAIL_PROBABILITY = 0.15865525393145707  # on each side: intervals cover 68.3%, like the errors


def balance_classes(label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(J,) weights, rescaled to a mean of 1 and to equal sums for both classes."""
    label = label.astype(np.intp)
    totals = np.bincount(label, weight, minlength=2)
    for value, total in enumerate(totals):
        if not (label == value).any():
            raise JetgaugeError(f"no jet has label {value}; both classes are needed")
        if total <= 0:
            raise JetgaugeError(f"the weights of the jets with label {value} sum to {total:g}")
    return weight * (len(label) / 2 / totals)[label]


def compute_effective_size(weight: np.ndarray) -> float:
    """Kish's effective sample size: the number of unweighted jets with the same precision."""
    return float(weight.sum() ** 2 / (weight**2).sum())


def compute_sandwich_fraction(weight: np.ndarray, kurtosis: float) -> float:
    """The fraction of a variance to take from the sandwich estimate, sum((w * deviation)^2).

    That estimate has about n / `kurtosis` degrees of freedom, where n is the effective size of the
    squared weights. The estimate from Kish's size has the remainder, as one degree of freedom.
    """
    degrees_of_freedom = compute_effective_size((weight / np.abs(weight).max()) ** 2) / kurtosis
    return degrees_of_freedom / (degrees_of_freedom + 1)


def _estimate_weight_excess(squares: np.ndarray, magnitude: np.ndarray) -> float:
    """The factor, at least 1, by which the weights of the jets with large `squares` are larger.

    It compares mean logarithms, which heavy tails do not disturb, less one standard error.
    """
    squares, log_weight = squares[magnitude > 0], np.log(magnitude[magnitude > 0])
    shift = np.average(log_weight, weights=squares) - log_weight.mean()
    error = log_weight.std() / np.sqrt(compute_effective_size(squares / squares.max()))
    max_shift = np.log(magnitude.max() / np.average(magnitude, weights=magnitude))
    return float(np.exp(max(min(shift - error, max_shift), 0)))


def compute_mean_variance(deviation: np.ndarray, weight: np.ndarray) -> float:
    """The variance of a weighted mean, from each value's (J,) `deviation` from that mean.

    The sandwich estimate is far too small in most samples with heavy-tailed weights, because the
    few large weights rarely meet a large deviation. It is therefore shrunk towards the estimate
    from Kish's size, which pairs every weight with every deviation. Equal weights make them equal.
    """
    weight = np.asarray(weight, float) / weight.sum()
    probability, squares = np.abs(weight) / np.abs(weight).sum(), np.square(deviation)
    if not (second_moment := (probability * squares).sum()) > 0:
        return float(second_moment)
    kurtosis = (probability * (squares / second_moment) ** 2).sum()
    fraction = compute_sandwich_fraction(weight, kurtosis)
    sandwich, kish = (weight**2 * squares).sum(), second_moment * (weight**2).sum()
    kish *= _estimate_weight_excess(np.asarray(squares), probability)
    # Bessel's correction, relative to equal weights: a dominant jet pulls the mean to its value.
    correction = (1 - 1 / np.count_nonzero(weight)) / max(1 - (probability**2).sum(), 1e-12)
    return float((fraction * sandwich + (1 - fraction) * kish) * correction)


def compute_mean_and_error(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The weighted mean and its standard error. Both are NaN if sum(weight) <= 0 (an empty bin)."""
    total = weight.sum()
    if total <= 0:
        return np.nan, np.nan
    mean = (weight * values).sum() / total
    return float(mean), float(np.sqrt(compute_mean_variance(values - mean, weight)))


def _compute_beta_interval(fraction: float, trials: float, offset: float) -> tuple[float, float]:
    """Beta quantiles, with `offset` added to the count on the outer side of each end."""
    from scipy.special import betaincinv  # Slow to import, and most jobs never need it.

    passed = min(max(fraction, 0), 1) * trials
    failed = trials - passed
    low, high = 0.0, 1.0
    if passed > 0:
        low = betaincinv(passed + 1 - offset, failed + offset, TAIL_PROBABILITY)
    if failed > 0:
        high = betaincinv(passed + offset, failed + 1 - offset, 1 - TAIL_PROBABILITY)
    return float(low), float(high)


def compute_binomial_interval(fraction: float, trials: float) -> tuple[float, float]:
    """The Clopper-Pearson interval of a fraction of `trials`, which need not be an integer."""
    return _compute_beta_interval(fraction, trials, offset=1)


def compute_jeffreys_interval(fraction: float, trials: float) -> tuple[float, float]:
    """An interval that covers 68% on average, where Clopper-Pearson's covers at least 68%.

    A `fraction` of 0 or 1 gives the Clopper-Pearson bound.
    """
    if not 0 < fraction < 1:
        return compute_binomial_interval(fraction, trials)
    low, high = _compute_beta_interval(fraction, trials, offset=0.5)
    return min(low, fraction), max(high, fraction)


def compute_rare_count(fraction: float, variance: float) -> float:
    """The Poisson count with the relative error of `fraction`, or of its complement if smaller."""
    if variance < 1e-28:  # a rounding error
        return 0.0
    return max(min(fraction, 1 - fraction), 0) ** 2 / variance


def compute_unobserved_error(fraction: float, variance: float, trials: float) -> float:
    """The error of a `fraction` of `trials` from outcomes too rare to appear in its `variance`.

    It is the Clopper-Pearson bound if `variance` is 0, and falls exponentially with the effective
    count of the rarer outcome. So it vanishes wherever the variance is reliable.
    """
    count = compute_rare_count(fraction, variance)
    return float((1 - TAIL_PROBABILITY ** (1 / trials)) * np.exp(-count))


def compute_effective_trials(passes: np.ndarray, weight: np.ndarray) -> float:
    """The number of unweighted trials that would give the weighted fraction the same error."""
    fraction, error = compute_mean_and_error(passes, weight)
    if 0 < fraction < 1 and error > 0:
        return fraction * (1 - fraction) / error**2
    return compute_effective_size(weight)


def compute_fraction_and_error(passes: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The weighted fraction in [0, 1], and its distance to the farther end of its interval.

    Both are NaN if sum(weight) <= 0 (an empty bin).
    """
    if weight.sum() <= 0:
        return np.nan, np.nan
    fraction = float(np.clip(np.average(passes, weights=weight), 0, 1))
    low, high = compute_jeffreys_interval(fraction, compute_effective_trials(passes, weight))
    return fraction, max(fraction - low, high - fraction)


def compute_density(
    values: np.ndarray, weight: np.ndarray, edges: np.ndarray, total: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A histogram and its errors, divided by the bin widths and `total` (default: sum(weight))."""
    scale = np.diff(edges) * (weight.sum() if total is None else total)
    sums, squares = (np.histogram(values, edges, weights=weight**power)[0] for power in (1, 2))
    return sums / scale, np.sqrt(np.maximum(squares, 0)) / scale
