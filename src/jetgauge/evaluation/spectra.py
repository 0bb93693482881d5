"""Factors on the weights of jets that give them the spectrum of other jets."""

import numpy as np

from jetgauge.evaluation.weights import compute_effective_size
from jetgauge.io.errors import JetgaugeError
from jetgauge.settings import MAX_SPECTRUM_VARIABLES

MIN_RELATIVE_SPREAD = 1e-3  # A variable with less is a constant with rounding errors.
MAX_BIN_COUNT = 400
# Kolmogorov's 5% critical value. Spectra that differ by less stay as they are, since factors
# would then only add noise.
AGREEMENT_DISTANCE = 1.358
MIN_BIN_JETS = 10  # effective jets; a bin with fewer represents only that part of its target
MIN_OVERLAP = 0.2  # of the target's weight
MIN_MATCHED_JETS = 100  # effective jets, below which matching must keep MIN_OVERLAP of them


def match_to_target(
    values: np.ndarray, weight: np.ndarray, target_values: np.ndarray, target_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (J,) and (T,) factors that equalise the spectra of (J, D) and (T, D) values.

    The target's factors are 1, except where too few of the other jets lie. The factors keep the
    sum of `weight`. All are 1 if the spectra agree within their statistical errors.
    """
    sides = (values, weight), (target_values, target_weight)
    if values.shape[1] > MAX_SPECTRUM_VARIABLES:
        raise JetgaugeError(
            f"at most {MAX_SPECTRUM_VARIABLES} variables can be matched, not {values.shape[1]}"
        )
    if not (np.isfinite(values).all() and np.isfinite(target_values).all()):
        raise JetgaugeError("the variables of a spectrum must be finite")
    if _do_spectra_agree(*sides):
        return np.ones(len(weight)), np.ones(len(target_weight))
    ranges = np.array([(x[w != 0].min(axis=0), x[w != 0].max(axis=0)) for x, w in sides])
    low, high = ranges[:, 0].max(axis=0), ranges[:, 1].min(axis=0)
    masks = [((x >= low) & (x <= high)).all(axis=1) & (w != 0) for x, w in sides]
    factors = np.zeros(len(weight)), np.zeros(len(target_weight))
    if all(mask.any() for mask in masks):
        shared = ((x[mask], w[mask]) for (x, w), mask in zip(sides, masks, strict=True))
        factors[0][masks[0]], factors[1][masks[1]] = _match_bins(*shared)
    overlap = (factors[1] * target_weight).sum() / target_weight.sum()
    if overlap >= MIN_OVERLAP:
        size, matched_size = map(compute_effective_size, (weight, weight * factors[0]))
        if matched_size >= min(MIN_MATCHED_JETS, MIN_OVERLAP * size):
            return factors[0] * weight.sum() / (factors[0] * weight).sum(), factors[1]
    spans = (" and ".join(f"{a:.4g} to {b:.4g}" for a, b in span.T) for span in ranges[::-1])
    raise JetgaugeError(
        "the spectra barely overlap, so they cannot be matched: they span {} against {}".format(
            *spans
        )
    )


def match_classes(
    label: np.ndarray, variables: dict[str, np.ndarray], weight: np.ndarray
) -> np.ndarray:
    """The (J,) factors that give the background the signal's spectrum in the (J,) `variables`."""
    factors, is_signal, is_background = np.ones(len(label)), label == 1, label == 0
    if not variables or min(weight[is_signal].sum(), weight[is_background].sum()) <= 0:
        return factors
    values = np.stack(list(variables.values()), axis=1).astype(float)
    try:
        factors[is_background], factors[is_signal] = match_to_target(
            values[is_background], weight[is_background], values[is_signal], weight[is_signal]
        )
    except JetgaugeError as error:
        raise JetgaugeError(
            f"{', '.join(variables)} of signal and background: {error}; select both classes in "
            "one range, or leave the variable out of reweight_spectra"
        ) from None
    return factors


def _do_spectra_agree(*sides: tuple[np.ndarray, np.ndarray]) -> bool:
    """A Kolmogorov-Smirnov test of each variable, with the effective numbers of jets."""
    (values, weight), (target_values, target_weight) = sides
    error = np.sqrt(sum(1 / compute_effective_size(w) for _, w in sides))
    signed = np.concatenate([weight / weight.sum(), -target_weight / target_weight.sum()])
    for column in np.concatenate([values, target_values]).T:
        if np.ptp(column) < MIN_RELATIVE_SPREAD * np.abs(column).max():
            continue
        rank = np.unique(column, return_inverse=True)[1]
        if np.abs(np.bincount(rank, signed).cumsum()).max() > AGREEMENT_DISTANCE * error:
            return False
    return True


def _match_bins(*sides: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The factors of both sides, from a histogram whose bins hold equal parts of the target."""
    (values, weight), (target_values, target_weight) = sides
    # With √N / 2 bins, both the noise of the factors and the slope within a bin fall as N grows.
    size = min(compute_effective_size(np.abs(target_weight)), len(weight))
    axis_length = int(np.ceil(min(np.sqrt(size) / 2, MAX_BIN_COUNT) ** (1 / values.shape[1])))
    quantiles = np.arange(1, axis_length) / axis_length
    edges = np.quantile(
        target_values, quantiles, axis=0, weights=np.abs(target_weight), method="inverted_cdf"
    )
    shape = [axis_length] * values.shape[1]
    bins, target_bins = (
        np.ravel_multi_index([*map(np.searchsorted, edges.T, x.T)], shape) for x, _ in sides
    )
    sums, squares = (np.bincount(bins, weight**power, np.prod(shape)) for power in (1, 2))
    target_sums = np.bincount(target_bins, target_weight, np.prod(shape))
    is_filled = (sums > 0) & (target_sums > 0)
    sums, squares = (np.where(is_filled, x, 1) for x in (sums, squares))
    coverage = is_filled * np.minimum(sums**2 / squares / MIN_BIN_JETS, 1)
    return (coverage * target_sums / sums)[bins], coverage[target_bins]
