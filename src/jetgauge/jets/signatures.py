"""A jet's signature, its hardest particles, and the test of whether two are of the same jet.

Model files store signatures, so their layout must never change.
"""

import math

import numpy as np

from jetgauge.jets.compilation import compile_kernel
from jetgauge.jets.container import Jets

SIGNATURE_PARTICLES = 24
PADDING = -(2**15)
# Units of ln pT, rapidity and phi. Phi wraps around as an int16 does.
UNITS = (1e-3, 1e-3, 2 * math.pi / 2**16)

# A copy differs by about this much in each particle's ln pT and position, and may lack some.
LOG_PT_WIDTH, POSITION_WIDTH, LOSS_PROBABILITY = 0.05, 0.011, 0.15
UNMOVED_WIDTH = 0.0015  # Most variations move no particle, which is much stronger evidence.
# Another jet with the same axis has particles uniformly in ln pT and ln(distance to the axis).
LOG_PT_RANGE, LOG_DISTANCE_RANGE, CORE_RADIUS = 4.0, 3.0, 0.015


def create_empty_signatures(jet_count: int) -> np.ndarray:
    return np.full((jet_count, SIGNATURE_PARTICLES, 3), PADDING, np.int16)


def compute_signatures(jets: Jets) -> np.ndarray:
    """Return (J, SIGNATURE_PARTICLES, 3) int16 of ln pT, rapidity and phi, in UNITS."""
    signatures = create_empty_signatures(len(jets))
    _fill_signatures(signatures, jets.offsets, jets.pt, jets.rapidity, jets.phi)
    return signatures


@compile_kernel
def _fill_signatures(
    signatures: np.ndarray,
    offsets: np.ndarray,
    pt: np.ndarray,
    rapidity: np.ndarray,
    phi: np.ndarray,
) -> None:
    for jet in range(len(signatures)):
        for rank in range(min(SIGNATURE_PARTICLES, offsets[jet + 1] - offsets[jet])):
            i = offsets[jet] + rank
            signatures[jet, rank, 0] = max(round(math.log(pt[i]) / UNITS[0]), PADDING + 1)
            signatures[jet, rank, 1] = round(rapidity[i] / UNITS[1])
            signatures[jet, rank, 2] = np.int16(round(phi[i] / UNITS[2]))


@compile_kernel
def count_particles(signature: np.ndarray) -> int:
    count = SIGNATURE_PARTICLES
    while count and signature[count - 1, 0] == PADDING:
        count -= 1
    return count


@compile_kernel
def _compute_squared_distance(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    delta_rapidity = (first[i, 1] - second[j, 1]) * UNITS[1]
    return delta_rapidity**2 + (np.int16(first[i, 2] - second[j, 2]) * UNITS[2]) ** 2


@compile_kernel
def compute_evidence(first: np.ndarray, second: np.ndarray) -> float:
    """Return ln of the likelihood ratio of a copy against another jet with the same axis.

    A pair of particles counts less in the core, where any two jets have some that coincide.
    """
    first_count, second_count = count_particles(first), count_particles(second)
    window = 3 * LOG_PT_WIDTH / UNITS[0]
    # Below this, a particle's partner may have been truncated or cut away.
    lowest = max(first[first_count - 1, 0], second[second_count - 1, 0]) + window / 2
    unpaired_count = pair_count = used_bits = start = 0
    moved = unmoved = 0.0
    for i in range(first_count):
        while start < second_count and second[start, 0] > first[i, 0] + window:
            start += 1
        partner, best_chi2, best_distance = -1, 14.0, 0.0
        for j in range(start, second_count):
            if second[j, 0] < first[i, 0] - window:
                break
            distance = _compute_squared_distance(first, i, second, j)
            chi2 = ((first[i, 0] - second[j, 0]) * (UNITS[0] / LOG_PT_WIDTH)) ** 2
            chi2 += distance / POSITION_WIDTH**2
            if chi2 < best_chi2 and not used_bits >> j & 1:
                partner, best_chi2, best_distance = j, chi2, distance
        if partner < 0:
            unpaired_count += first[i, 0] > lowest
            if unpaired_count > 5 + pair_count:
                return -math.inf
            continue
        used_bits |= 1 << partner
        pair_count += 1
        # The nearest of the three hardest other particles stands for the axis, or for a prong.
        squared_radius = 1.0
        for k in range(min(3 + (i < 3), first_count)):
            if k != i:
                squared_radius = min(squared_radius, _compute_squared_distance(first, i, first, k))
        area = 2 * math.pi * (squared_radius + CORE_RADIUS**2) * LOG_DISTANCE_RANGE
        density = second_count / (LOG_PT_RANGE * area)
        peak = (1 - LOSS_PROBABILITY) / ((2 * math.pi) ** 1.5 * LOG_PT_WIDTH * POSITION_WIDTH**2)
        log_ratio = math.log(peak / density) - best_chi2 / 2
        moved += max(log_ratio, math.log(LOSS_PROBABILITY))
        log_ratio += best_distance * (POSITION_WIDTH**-2 - UNMOVED_WIDTH**-2) / 2
        log_ratio += 2 * math.log(POSITION_WIDTH / UNMOVED_WIDTH)
        unmoved += max(log_ratio, math.log(LOSS_PROBABILITY))
    for j in range(second_count):
        unpaired_count += second[j, 0] > lowest and not used_bits >> j & 1
    return max(moved, unmoved) + unpaired_count * math.log(LOSS_PROBABILITY)
