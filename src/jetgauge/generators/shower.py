"""The solvable shower: a toy whose likelihood is exact on the final particles.

With t = ln(pT_hardest / pT) and x = L + ln(theta / R), particle i emits at the rate
(2 alpha C_i / pi) dt dx, for t_i < t < x < x_i and a uniform azimuth. The hardest particle's cone
x_i is L, and any other's is x of the distance to its nearest harder particle. All of that can be
read off the final particles, so

    ln p = sum_n ln sum_{i < n, t_n < x_in < x_i} alpha C_i / (pi theta_in)^2
           - sum_i (alpha C_i / pi) max(x_i - t_i, 0)^2.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from jetgauge import __version__
from jetgauge.generators.shower_settings import ShowerSettings
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.build import build_jets
from jetgauge.jets.compilation import compile_kernel
from jetgauge.jets.container import Jets, concatenate_jets
from jetgauge.jets.kinematics import compute_jet_momentum, wrap_angle

RATIO_COLUMN = "log_likelihood_ratio"
MAX_PARTICLES = 2_000  # in a jet
BUFFER_PARTICLES = 500_000  # in a chunk
CHUNK_JETS = 20_000
DEFAULT_SETTINGS = ShowerSettings()


def describe_shower(settings: ShowerSettings) -> dict[str, Any]:
    return {"name": "shower", "version": f"jetgauge {__version__}", **asdict(settings)}


def generate_jets(jet_count: int, seed: int, settings: ShowerSettings = DEFAULT_SETTINGS) -> Jets:
    """Return quark and gluon jets in turn, with the jet column `log_likelihood_ratio`."""
    return concatenate_jets(iterate_jets(jet_count, seed, settings))


def iterate_jets(
    jet_count: int, seed: int, settings: ShowerSettings, labels: Sequence[int] = (1, 0)
) -> Iterator[Jets]:
    """Yield chunks of jets that take `labels` in turn. A larger `jet_count` only appends jets."""
    rng, cuts, start = np.random.default_rng(seed), settings.cuts, 0
    ranges = float(cuts.pt[0]), float(cuts.pt[1]), float(cuts.max_rapidity)
    while start < jet_count:
        indices = np.arange(start, min(start + CHUNK_JETS, jet_count))
        label = np.array(labels, np.int8)[indices % len(labels)]
        counts, particles = _generate_chunk(rng, label, _get_parameters(settings), ranges)
        if counts[-1] == MAX_PARTICLES:
            raise JetgaugeError(
                f"with alpha = {settings.alpha:g} and depth = {settings.depth:g} a jet reaches "
                f"{MAX_PARTICLES} particles; lower them, or the color factors"
            )
        pt, rapidity, phi = particles[:, : counts.sum()]
        jets = build_jets(counts, pt, rapidity, phi, None, label[: len(counts)])
        gluon, quark = compute_log_likelihoods(jets, settings).T
        yield jets.add_jet_columns(**{RATIO_COLUMN: quark - gluon})
        start += len(jets)


def compute_log_likelihoods(jets: Jets, settings: ShowerSettings = DEFAULT_SETTINGS) -> np.ndarray:
    """Return (J, 2) ln p(jet | label), which is -inf for a jet that `settings` cannot produce.

    It is a density in t, y and phi of all particles but the hardest.
    """
    if not jets.has_particles:
        raise JetgaugeError("the jets have no particles, which the shower's likelihood needs")
    arrays = (jets.offsets, jets.pt, jets.rapidity, jets.phi)
    return _compute_log_likelihoods(*arrays, _get_parameters(settings))


def compute_settings_log_ratio(
    jets: Jets, numerator: ShowerSettings, denominator: ShowerSettings
) -> np.ndarray:
    """Return (J,) ln p(jet | its label) of `numerator` minus that of `denominator`.

    Its exponential reweights jets of `denominator` to `numerator`, if the pT and rapidity ranges
    and the radius are the same, and the depth of `numerator` is not larger.
    """
    if not jets.has_labels:
        raise JetgaugeError("the jets have no labels, which the ratio of two settings needs")
    first, second = (
        compute_log_likelihoods(jets, settings)[np.arange(len(jets)), jets.label]
        for settings in (numerator, denominator)
    )
    return first - second


def _get_parameters(settings: ShowerSettings) -> tuple[float, ...]:
    """Return alpha C_A / pi, alpha C_F / pi, L and R."""
    factors = (settings.gluon_color_factor, settings.quark_color_factor)
    rates = (settings.alpha * factor / math.pi for factor in factors)
    return (*rates, float(settings.depth), float(settings.cuts.radius))


@compile_kernel
def _generate_chunk(
    rng: np.random.Generator, label: np.ndarray, parameters: tuple, ranges: tuple
) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts and the (3, P) pT, y and phi of as many jets of `label` as fit."""
    min_pt, max_pt, max_rapidity = ranges
    counts, particles = np.zeros(len(label), np.int64), np.empty((3, BUFFER_PARTICLES))
    cone, next_t, start = np.empty(MAX_PARTICLES), np.empty(MAX_PARTICLES), 0
    for jet in range(len(label)):
        pt, rapidity, phi = particles[0, start:], particles[1, start:], particles[2, start:]
        count = _generate_cascade(rng, label[jet], parameters, pt, rapidity, phi, cone, next_t)
        # The jet's own momentum is drawn, so that it says nothing about the label.
        axis = compute_jet_momentum(pt[:count], rapidity[:count], phi[:count])
        scale = (min_pt + (max_pt - min_pt) * rng.random()) / axis[0]
        boost = max_rapidity * (2 * rng.random() - 1) - axis[1]
        rotation = 2 * math.pi * rng.random()
        for i in range(count):
            pt[i] *= scale
            rapidity[i] += boost
            phi[i] = (phi[i] + rotation) % (2 * math.pi)
        counts[jet], start = count, start + count
        if count == MAX_PARTICLES or start + MAX_PARTICLES > BUFFER_PARTICLES:
            return counts[: jet + 1], particles
    return counts, particles


@compile_kernel
def _generate_cascade(
    rng: np.random.Generator,
    label: int,
    parameters: tuple,
    z: np.ndarray,
    rapidity: np.ndarray,
    phi: np.ndarray,
    cone: np.ndarray,
    next_t: np.ndarray,
) -> int:
    """Fill the arrays with one jet whose hardest particle is at the origin. Returns its count."""
    gluon_rate, quark_rate, depth, radius = parameters
    leading_rate = quark_rate if label else gluon_rate
    z[0], rapidity[0], phi[0], cone[0] = 1.0, 0.0, 0.0, depth
    next_t[0] = _draw_next_emission(rng, 0.0, depth, leading_rate)
    for n in range(1, MAX_PARTICLES):
        emitter = 0
        for i in range(1, n):
            if next_t[i] < next_t[emitter]:
                emitter = i
        t = next_t[emitter]
        if t == math.inf:
            return n
        angle = radius * math.exp(t + (cone[emitter] - t) * rng.random() - depth)
        azimuth = 2 * math.pi * rng.random()
        z[n] = math.exp(-t)
        rapidity[n] = rapidity[emitter] + angle * math.cos(azimuth)
        phi[n] = phi[emitter] + angle * math.sin(azimuth)
        nearest = math.inf
        for i in range(n):
            nearest = min(nearest, (rapidity[n] - rapidity[i]) ** 2 + (phi[n] - phi[i]) ** 2)
        cone[n] = depth + 0.5 * math.log(nearest / radius**2)
        emitter_rate = gluon_rate if emitter else leading_rate
        next_t[emitter] = _draw_next_emission(rng, t, cone[emitter], emitter_rate)
        next_t[n] = _draw_next_emission(rng, t, cone[n], gluon_rate)
    return MAX_PARTICLES


@compile_kernel
def _draw_next_emission(rng: np.random.Generator, t: float, cone: float, rate: float) -> float:
    """Invert the Sudakov factor. The mean number of emissions after `t` is rate (cone - t)^2."""
    remainder = max(cone - t, 0.0) ** 2 + math.log(1 - rng.random()) / rate
    return cone - math.sqrt(remainder) if remainder > 0 else math.inf


@compile_kernel
def _compute_log_likelihoods(
    offsets: np.ndarray, pt: np.ndarray, rapidity: np.ndarray, phi: np.ndarray, parameters: tuple
) -> np.ndarray:
    gluon_rate, quark_rate, depth, radius = parameters
    result, squared_cone = np.empty((len(offsets) - 1, 2)), np.empty(len(pt))
    for jet in range(len(offsets) - 1):
        first = offsets[jet]
        squared_cone[first] = radius**2
        gluon, quark, sudakov = -gluon_rate * depth**2, -quark_rate * depth**2, 0.0
        for n in range(first + 1, offsets[jet + 1]):
            t = math.log(pt[first] / pt[n])
            squared_cutoff = radius**2 * math.exp(2 * (t - depth))
            nearest, leading, others = math.inf, 0.0, 0.0  # The sums are of 1 / theta^2.
            for i in range(first, n):
                squared_angle = (rapidity[n] - rapidity[i]) ** 2 + wrap_angle(phi[n] - phi[i]) ** 2
                nearest = min(nearest, squared_angle)
                if squared_cutoff < squared_angle < squared_cone[i]:
                    if i == first:
                        leading = 1 / squared_angle
                    else:
                        others += 1 / squared_angle
            squared_cone[n] = nearest
            gluon += math.log(gluon_rate * (leading + others) / math.pi)
            quark += math.log((quark_rate * leading + gluon_rate * others) / math.pi)
            if nearest > squared_cutoff:
                sudakov += gluon_rate * (0.5 * math.log(nearest / squared_cutoff)) ** 2
        result[jet, 0], result[jet, 1] = gluon - sudakov, quark - sudakov
    return result
