"""Substructure observables that need a reclustering of the jet, or triples of its particles."""

import math

import numpy as np

from jetgauge.jets.compilation import compile_kernel
from jetgauge.jets.kinematics import wrap_angle

# Iterated soft drop with beta = -1 and no cut on the angle: z > z_cut R / dR.
SOFT_DROP_Z_CUT, SOFT_DROP_RADIUS = 0.007, 0.4


@compile_kernel
def _compute_squared_angle(rows: np.ndarray, first: int, second: int) -> float:
    """Between two of the `rows`, which start with pT, rapidity and phi."""
    delta_rapidity = rows[first, 1] - rows[second, 1]
    delta_phi = wrap_angle(rows[first, 2] - rows[second, 2])
    return delta_rapidity * delta_rapidity + delta_phi * delta_phi


@compile_kernel
def _merge_nodes(nodes: np.ndarray, first: int, second: int, merged: int) -> None:
    """Add two four-momenta. A row is pT, rapidity, phi and the transverse mass."""
    px = py = plus = minus = 0.0  # plus and minus are E + pz and E - pz
    for child in (first, second):
        px += nodes[child, 0] * math.cos(nodes[child, 2])
        py += nodes[child, 0] * math.sin(nodes[child, 2])
        plus += nodes[child, 3] * math.exp(nodes[child, 1])
        minus += nodes[child, 3] * math.exp(-nodes[child, 1])
    nodes[merged, 0], nodes[merged, 1] = math.hypot(px, py), math.log(plus / minus) / 2
    nodes[merged, 2], nodes[merged, 3] = math.atan2(py, px), math.sqrt(plus * minus)


@compile_kernel
def _cluster_particles(particles: np.ndarray, is_kt: np.int64) -> tuple[np.ndarray, np.ndarray]:
    """Merge (N, 3) massless particles into one, by the kT or else the Cambridge/Aachen distance.

    Returns the (2 N - 1, 4) rows of the particles and then of each merger, and the (2 N - 1, 2)
    nodes that each merger joins.
    """
    count = len(particles)
    nodes, children = np.empty((2 * count - 1, 4)), np.empty((2 * count - 1, 2), np.int64)
    # Each slot holds an unmerged node. Only distances[i, j] with j < i are used.
    distances, node_of, slot_count = np.empty((count, count)), np.empty(count, np.int64), 0
    for node in range(2 * count - 1):
        if node < count:
            slot, slot_count = node, node + 1
            for column in range(4):
                nodes[node, column] = particles[node, column % 3]
        else:
            freed_slot, slot = 1, 0
            for i in range(slot_count):
                for j in range(i):
                    if distances[i, j] < distances[freed_slot, slot]:
                        freed_slot, slot = i, j
            children[node, 0], children[node, 1] = node_of[slot], node_of[freed_slot]
            _merge_nodes(nodes, children[node, 0], children[node, 1], node)
            slot_count -= 1
            node_of[freed_slot] = node_of[slot_count]
            for i in range(slot_count):
                distances[max(i, freed_slot), min(i, freed_slot)] = distances[slot_count, i]
        node_of[slot] = node
        for i in range(slot_count):
            scale = min(nodes[node, 0], nodes[node_of[i], 0]) if is_kt else 1.0
            distance = scale * scale * _compute_squared_angle(nodes, node, node_of[i])
            distances[max(i, slot), min(i, slot)] = distance
    return nodes, children


@compile_kernel
def compute_subjettiness(offsets: np.ndarray, all_particles: np.ndarray) -> np.ndarray:
    """(3, J) tau_1 to tau_3 about exclusive kT axes, with beta = 1 and without normalisation."""
    result, axes = np.zeros((3, len(offsets) - 1)), np.empty(4, np.int64)
    for jet in range(len(offsets) - 1):
        count = offsets[jet + 1] - offsets[jet]
        particles = all_particles[offsets[jet] : offsets[jet + 1]]
        nodes, children = _cluster_particles(particles, np.int64(1))
        axes[0] = len(nodes) - 1
        for index in range(min(3, count - 1)):
            for particle in range(count):
                nearest = np.inf
                for i in range(index + 1):
                    nearest = min(nearest, _compute_squared_angle(nodes, particle, axes[i]))
                result[index, jet] += nodes[particle, 0] * math.sqrt(nearest)
            for i in range(index + 1):  # Undo the latest merger.
                if axes[i] == len(nodes) - 1 - index:
                    axes[index + 1] = children[axes[i], 1]
                    axes[i] = children[axes[i], 0]
    return result


@compile_kernel
def count_soft_drop_emissions(offsets: np.ndarray, all_particles: np.ndarray) -> np.ndarray:
    """(J,) counts of the splittings that pass, along the harder Cambridge/Aachen branch."""
    counts = np.zeros(len(offsets) - 1, np.int64)
    for jet in range(len(offsets) - 1):
        particles = all_particles[offsets[jet] : offsets[jet + 1]]
        nodes, children = _cluster_particles(particles, np.int64(0))
        node = len(nodes) - 1
        while node >= len(particles):
            first, second = children[node, 0], children[node, 1]
            fraction = min(nodes[first, 0], nodes[second, 0]) / (nodes[first, 0] + nodes[second, 0])
            angle = math.sqrt(_compute_squared_angle(nodes, first, second))
            counts[jet] += fraction * angle > SOFT_DROP_Z_CUT * SOFT_DROP_RADIUS
            node = second if nodes[second, 0] > nodes[first, 0] else first
    return counts


@compile_kernel
def compute_d2(offsets: np.ndarray, all_particles: np.ndarray) -> np.ndarray:
    """(J,) e_3 / e_2^3 with beta = 1. It is 0 for a jet of one or two particles."""
    result = np.zeros(len(offsets) - 1)
    for jet in range(len(offsets) - 1):
        particles = all_particles[offsets[jet] : offsets[jet + 1]]
        angles = np.empty((len(particles), len(particles)))
        pt_sum = e2 = e3 = 0.0
        for i in range(len(particles)):
            pt_sum += particles[i, 0]
            for j in range(i):
                angles[i, j] = math.sqrt(_compute_squared_angle(particles, i, j))
                pair_term = particles[i, 0] * particles[j, 0] * angles[i, j]
                e2 += pair_term
                for k in range(j):
                    e3 += pair_term * particles[k, 0] * angles[i, k] * angles[j, k]
        result[jet] = e3 * (pt_sum / e2) ** 3.0 if e2 else 0.0
    return result
