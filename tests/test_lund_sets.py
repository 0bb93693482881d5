"""Lund sets: its choice of emitters, and its distance from the solvable shower's optimum."""

import numpy as np
import pytest
import torch
from optimum import measure_gap

import jetgauge
from jetgauge.generators.shower_settings import ShowerSettings
from jetgauge.jets.features import compute_particle_features
from jetgauge.taggers import lund_sets
from jetgauge.taggers.kernels.emitters import find_emitters


def test_emitter_whose_cone_holds_particle_precedes_nearer_one():
    """The cones are 0.3 and 0.02. The last particle is 0.07 and 0.05 from their particles."""
    geometry = np.array([[0, 0, 4], [0.3, 0, 3], [0.32, 0, 2], [0.37, 0, 1]])
    emitters, log_angle, log_cone = find_emitters(np.array([0, 4]), geometry, 3)
    assert emitters.tolist() == [[-1, -1, -1], [0, -1, -1], [0, 1, -1], [0, 1, 2]]
    np.testing.assert_allclose(np.exp(log_angle[3]), [0.37, 0.07, 0.05], rtol=1e-4)
    np.testing.assert_allclose(np.exp(log_cone), [1, 0.3, 0.02, 0.05], rtol=1e-4)


@pytest.mark.parametrize("is_binned", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_kernel_matches_reference_implementation(pythia, is_binned, dtype):
    particles, label = pythia[0][:100].copy(), pythia[1][:100]
    for jet in range(6):
        particles[jet, jet + 1 :] = 0
    if is_binned:  # Many distances and pT values then tie.
        particles[..., 0], particles[..., 1:3] = (
            np.ceil(particles[..., 0]),
            particles[..., 1:3].round(1),
        )
    features, offsets = compute_particle_features(
        jetgauge.from_padded(particles, label), 100, False
    )
    geometry, counts = np.ascontiguousarray(features[:, lund_sets.GEOMETRY]), np.diff(offsets)
    jet_of = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    expected = lund_sets.find_emitters(
        torch.tensor(geometry).to(dtype), torch.tensor(counts), jet_of, 5
    )
    for actual_values, expected_values in zip(
        find_emitters(offsets, geometry, 5), expected, strict=True
    ):
        np.testing.assert_allclose(actual_values, expected_values, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_auc_approaches_optimum():
    result = measure_gap("lund_sets", ShowerSettings(), 20_000, 10_000, epochs=4)
    assert -3 * result["gap_err"] < result["gap"] < 0.01
