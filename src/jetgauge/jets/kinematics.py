"""The jet axis, and angles relative to it."""

import math

import numpy as np

from jetgauge.jets.compilation import compile_kernel


@compile_kernel
def wrap_angle(angle: float) -> float:
    """Wrap `angle` into [-pi, pi]."""
    return angle - 2 * math.pi * np.rint(angle / (2 * math.pi))


@compile_kernel
def compute_jet_momentum(
    pt: np.ndarray, rapidity: np.ndarray, phi: np.ndarray
) -> tuple[float, float, float, float]:
    """Return pT, rapidity, phi in [0, 2 pi) and energy of one jet's summed massless particles."""
    px = py = plus = minus = 0.0  # plus and minus are E + pz and E - pz
    for i in range(len(pt)):
        px += pt[i] * math.cos(phi[i])
        py += pt[i] * math.sin(phi[i])
        boost = math.exp(rapidity[i])
        plus += pt[i] * boost
        minus += pt[i] / boost
    azimuth = math.atan2(py, px) % (2 * math.pi)
    return math.hypot(px, py), 0.5 * math.log(plus / minus), azimuth, 0.5 * (plus + minus)
