"""Validation of four-vectors, and conversion between their coordinates."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.compilation import compile_kernel

# Relative. Files round values, some to half precision, so a light particle may have E < |p|.
ENERGY_TOLERANCE = 0.01
# The Taylor series of arctan(t) / t in t^2, highest order first. It is exact for |t| < tan(pi / 8).
ARCTAN_COEFFICIENTS = np.array([(-1) ** k / (2 * k + 1) for k in reversed(range(20))])


@compile_kernel
def _compute_azimuths(px: np.ndarray, py: np.ndarray) -> np.ndarray:
    """Return (P,) atan2(py, px) in [0, 2 pi]. Unlike the C library's, this loop is vectorised."""
    phi = np.empty(len(px))
    for i in range(len(px)):
        x, y = abs(np.float64(px[i])), abs(np.float64(py[i]))
        low, high = (x, y) if x < y else (y, x)
        is_rotated = low > (math.sqrt(2) - 1) * high
        t = np.divide(low - high if is_rotated else low, low + high if is_rotated else high)
        series = 0.0
        for k in range(20):
            series = series * (t * t) + ARCTAN_COEFFICIENTS[k]
        angle: float = t * series + (math.pi / 4 if is_rotated else 0.0)
        angle = math.pi / 2 - angle if x < y else angle
        angle = math.pi - angle if px[i] < 0 else angle
        phi[i] = 2 * math.pi - angle if py[i] < 0 else angle
    return phi


@compile_kernel
def _compute_transverse(
    px: np.ndarray, py: np.ndarray, pz: np.ndarray, energy: np.ndarray
) -> tuple:
    """Return (P,) pT, exp(2 |rapidity|) and mass. The mass is NaN for an impossible momentum."""
    pt, rapidity, mass = np.empty(len(px)), np.empty(len(px)), np.empty(len(px), np.float32)
    for i in range(len(px)):
        x, y, z, t = np.float64(px[i]), np.float64(py[i]), np.float64(pz[i]), np.float64(energy[i])
        pt_squared = x * x + y * y
        momentum = math.sqrt(pt_squared + z * z)
        mass_squared: float = (t - z) * (t + z) - pt_squared
        mass_squared = mass_squared if mass_squared > 0 else 0.0
        pt[i] = math.sqrt(pt_squared)
        light_cone = abs(z) + (t if t > momentum else momentum)
        rapidity[i] = np.divide(light_cone * light_cone, pt_squared + mass_squared)
        is_valid = ((1 - ENERGY_TOLERANCE) * momentum <= t) & (t < math.inf)
        mass[i] = math.sqrt(mass_squared) if is_valid else math.nan
    return pt, rapidity, mass


def _convert_columns(*columns: np.ndarray) -> tuple:
    """Convert (P,) px, py, pz and E to pT, rapidity, phi and mass."""
    dtype = np.float32 if all(column.dtype == np.float32 for column in columns) else np.float64
    arrays = [np.ascontiguousarray(column, dtype).view() for column in columns]
    for array in arrays:
        array.flags.writeable = False  # Each combination of flags would be compiled anew.
    pt, rapidity, mass = _compute_transverse(*arrays)
    with np.errstate(divide="ignore"):
        np.log(rapidity, out=rapidity)
    rapidity *= np.copysign(np.float32(0.5), arrays[2])
    return pt, rapidity, _compute_azimuths(*arrays[:2]), mass


def convert_to_polar(momenta: np.ndarray) -> tuple[np.ndarray, ...]:
    """Convert (P, 4) px, py, pz and E to pT, rapidity and phi in [0, 2 pi)."""
    columns = np.asarray(momenta).T
    return tuple(
        x.reshape(columns.shape[1:]) for x in _convert_columns(*columns.reshape(4, -1))[:3]
    )


def convert_to_cartesian(
    pt: np.ndarray, rapidity: np.ndarray, phi: np.ndarray, mass: np.ndarray | None
) -> np.ndarray:
    """Return (P, 4) px, py, pz and E."""
    transverse_mass = pt if mass is None else np.hypot(pt, mass)
    longitudinal = transverse_mass * np.sinh(rapidity), transverse_mass * np.cosh(rapidity)
    return np.column_stack([pt * np.cos(phi), pt * np.sin(phi), *longitudinal])


def find_unphysical_momenta(momenta: np.ndarray) -> np.ndarray:
    """Return a (P,) mask of the rows of px, py, pz and E that are not finite or have E < |p|."""
    return np.isnan(_convert_columns(*momenta.T)[3])


def convert_valid_momenta(
    counts: np.ndarray, components: Sequence[np.ndarray], first_jet: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Convert (P,) px, py, pz and E to pT, rapidity, phi and mass. Raise for impossible ones."""
    pt, rapidity, phi, mass = _convert_columns(*components)
    if (is_invalid := np.isnan(mass)).any():
        description = describe_unphysical_momentum([x[is_invalid.argmax()] for x in components])
        raise JetgaugeError(f"jet {_find_jet(counts, is_invalid, first_jet)} has {description}")
    return pt, rapidity, phi, mass


def convert_polar_momenta(
    counts: np.ndarray,
    pt: np.ndarray,
    angle: np.ndarray,
    is_rapidity: bool,
    mass: np.ndarray | None,
    energy: np.ndarray | None,
    first_jet: int,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the (P,) rapidity and mass. `angle` is the rapidity or the pseudorapidity."""
    if mass is None and energy is None:
        return angle, None
    pt, angle = pt.astype(np.float64), angle.astype(np.float64)
    with np.errstate(all="ignore"):
        if mass is None:
            cosh = np.cosh(angle)
            squared_mass = (energy / cosh) ** 2 - pt**2
            is_invalid = ~(energy >= (1 - ENERGY_TOLERANCE) * pt * cosh)
            mass = np.sqrt(np.maximum(squared_mass, 0)) * (1 if is_rapidity else cosh)
        else:
            # Rounding gives light particles a slightly negative mass, by ROOT's convention.
            is_invalid = (
                mass < -pt * np.cosh(angle) * ENERGY_TOLERANCE**0.5
                if mass.min(initial=0) < 0
                else False
            )
            mass = np.maximum(mass, 0)
        # An invalid pT or angle has an error message of its own.
        is_invalid = (is_invalid | ~np.isfinite(mass)) & (pt > 0) & np.isfinite(pt + angle)
        if is_invalid.any():
            jet, quantity = (
                _find_jet(counts, is_invalid, first_jet),
                "mass" if energy is None else "energy",
            )
            raise JetgaugeError(
                f"jet {jet} has a particle of pT {pt[is_invalid][0]:g} with impossible {quantity}"
            )
        return angle if is_rapidity else np.arcsinh(
            np.sinh(angle) / np.sqrt(1 + (mass / pt) ** 2)
        ), mass


def _find_jet(counts: np.ndarray, particle_mask: np.ndarray, first_jet: int) -> int:
    return first_jet + int(np.searchsorted(np.cumsum(counts), particle_mask.argmax(), "right"))


def describe_unphysical_momentum(momentum: Iterable[float]) -> str:
    values = ", ".join(f"{value:g}" for value in momentum)
    return f"a particle with the impossible momentum (px, py, pz, E) = ({values})"
