"""Each particle's likely emitters: the hardest particle, and the nearest harder ones.

A particle's cone is the distance to its nearest harder particle. By angular ordering it seldom
emits outside that cone, so a distance beyond it counts OUTSIDE_FACTOR times.
"""

import math

import numpy as np

from jetgauge.jets.compilation import compile_kernel

OUTSIDE_FACTOR = 3.0
MIN_ANGLE = 1e-4  # added in quadrature, since binned particles coincide
HARDEST_CONE = 1.0
# On a grid, a distance often equals a cone or another distance. Rounding must not decide those.
TIE_TOLERANCE = 1e-4


@compile_kernel
def find_emitters(
    offsets: np.ndarray, features: np.ndarray, emitter_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (P, K) emitter indices or -1, their (P, K) ln angles, and the (P,) ln cones.

    `features` is (P, 3): delta y, delta phi and ln pT. The first emitter is the hardest particle.
    """
    emitters = np.full((len(features), emitter_count), -1)
    angles, cones = np.ones((len(features), emitter_count)), np.empty(len(features))
    keys = np.empty(emitter_count)
    for jet in range(len(offsets) - 1):
        start = offsets[jet]
        order = start + np.argsort(-features[start : offsets[jet + 1], 2], kind="mergesort")
        for rank, n in enumerate(order):
            keys[:], cones[n] = math.inf, math.inf if rank else HARDEST_CONE**2
            for harder_rank in range(rank):
                i = order[harder_rank]
                angle = MIN_ANGLE**2 + (features[n, 0] - features[i, 0]) ** 2
                angle += (features[n, 1] - features[i, 1]) ** 2
                cones[n] = min(cones[n], angle)
                key = angle * (1 + TIE_TOLERANCE * harder_rank) if harder_rank else 0.0
                if angle > cones[i] * (1 + TIE_TOLERANCE):
                    key *= OUTSIDE_FACTOR**2
                slot = emitter_count - 1
                if key < keys[slot]:
                    while slot and key < keys[slot - 1]:
                        keys[slot], angles[n, slot] = keys[slot - 1], angles[n, slot - 1]
                        emitters[n, slot] = emitters[n, slot - 1]
                        slot -= 1
                    keys[slot], angles[n, slot], emitters[n, slot] = key, angle, i
    return emitters, 0.5 * np.log(angles), 0.5 * np.log(cones)
