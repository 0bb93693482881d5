"""The parabola fit of the predictive width as a function of the predictive mean (Eq. 9)."""

import numpy as np

from jetgauge.evaluation.weights import compute_mean_and_error


def fit_parabola_amplitude(mu: np.ndarray, sigma: np.ndarray, weight: np.ndarray) -> float:
    """The least-squares a in sigma = a mu (1 - mu). It compares widths at equal mu."""
    basis = mu * (1 - mu)
    return float((weight * basis * sigma).sum() / (weight * basis**2).sum())


def fit_parabola(mu: np.ndarray, sigma: np.ndarray, weight: np.ndarray) -> dict[str, float]:
    """The amplitude with its error, the RMS of the residuals, and R squared."""
    basis = mu * (1 - mu)
    amplitude = fit_parabola_amplitude(mu, sigma, weight)
    residual = sigma - amplitude * basis
    error = np.sqrt(((weight * basis * residual) ** 2).sum()) / (weight * basis**2).sum()
    residual_variance = compute_mean_and_error(residual**2, weight)[0]
    mean_sigma = compute_mean_and_error(sigma, weight)[0]
    variance = compute_mean_and_error((sigma - mean_sigma) ** 2, weight)[0]
    return {
        "amplitude": amplitude,
        "amplitude_err": float(error),
        "residual_rms": float(np.sqrt(max(residual_variance, 0))),
        "r_squared": 1 - residual_variance / variance if variance else np.nan,
    }
