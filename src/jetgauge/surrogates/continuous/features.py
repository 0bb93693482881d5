"""The features of each particle, which depend only on that particle and on the harder ones."""

import math

import numpy as np

from jetgauge.jets.compilation import compile_kernel

MIN_ANGLE = 1e-6  # Particles of a detector may coincide.
HARDEST_CONE = 0.5  # the hardest particle's input in place of each angle
FEATURE_COUNT = 11
T_FEATURE, CONE_FEATURE = 0, 1  # indices of (t - 3) / 2 and (ln cone + 3) / 2


@compile_kernel
def describe_particles(
    particles: np.ndarray, indices: np.ndarray, starts: np.ndarray, cones: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Describe the N `indices` into the (4, P) `particles`: t, rapidity, phi and exp(-t).

    `starts` holds the index of each one's hardest particle, which is at the origin. `cones` holds
    the (P,) ln distances to the nearest harder particle, and is filled in at `indices`.

    Returns:
        The (N, FEATURE_COUNT) features.
        The (N,) index of the nearest harder particle.
        The (2, N) complex unit vector towards that particle, and pT-weighted centroid so far.
    """
    t, rapidity, phi, z = particles[0], particles[1], particles[2], particles[3]
    features = np.empty((len(indices), FEATURE_COUNT), np.float32)
    nearest, vectors = np.empty_like(indices), np.zeros((2, len(indices)), np.complex128)
    for row in range(len(indices)):
        n, start = indices[row], starts[row]
        parent, distance = n, math.inf  # squared
        total, moment, squares = z[n], z[n] * complex(rapidity[n], phi[n]), 0.0
        for i in range(start, n):
            candidate = (rapidity[n] - rapidity[i]) ** 2 + (phi[n] - phi[i]) ** 2
            if candidate < distance:
                parent, distance = i, candidate
            total += z[i]
            moment += complex(z[i] * rapidity[i], z[i] * phi[i])
            squares += z[i] * (rapidity[i] ** 2 + phi[i] ** 2)
        position, centroid = complex(rapidity[n], phi[n]), moment / total
        radius = rapidity[n] ** 2 + phi[n] ** 2
        variance = (squares + z[n] * radius) / total - centroid.real**2 - centroid.imag**2
        offset = position - centroid
        axis_distance = offset.real**2 + offset.imag**2
        if n == start:
            distance = radius = axis_distance = variance = HARDEST_CONE**2
        cones[n] = _compute_log_angle(distance)
        nearest[row], vectors[1, row] = parent, centroid
        if n > start and distance > MIN_ANGLE**2:
            vectors[0, row] = (complex(rapidity[parent], phi[parent]) - position) / distance**0.5
        # The constants shift and scale each feature to about [-1, 1].
        features[row, 0] = (t[n] - 3) / 2
        features[row, 1] = (cones[n] + 3) / 2
        features[row, 2] = (_compute_log_angle(radius) + 3) / 2
        features[row, 3] = (_compute_log_angle(axis_distance) + 3) / 2
        features[row, 4] = (_compute_log_angle(variance) + 3) / 2  # ln (mass / pT) so far
        features[row, 5] = (t[parent] - 2) / 2
        features[row, 6] = (cones[n] - cones[parent]) / 2
        features[row, 7] = math.log(n - start + 1) - 2.5
        features[row, 8] = 2 * math.log(total) - 2
        features[row, 9] = n == start
        features[row, 10] = parent == start
    return features, nearest, vectors


@compile_kernel
def _compute_log_angle(squared_angle: float) -> float:
    return 0.5 * math.log(max(squared_angle, MIN_ANGLE**2))
