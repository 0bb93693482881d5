"""The network inputs of Eq. 7 of the resilience paper."""

import math

import numpy as np

from jetgauge.jets.compilation import compile_kernel
from jetgauge.jets.container import Jets, compute_offsets
from jetgauge.jets.kinematics import compute_jet_momentum, wrap_angle

KINEMATIC_FEATURES = (
    "delta_rapidity",
    "delta_phi",
    "delta_r",
    "log_pt",
    "log_pt_fraction",
    "log_energy",
    "log_energy_fraction",
)
ID_FEATURES = ("electron", "muon", "charged_hadron", "neutral_hadron", "photon", "charge")
_FIRST_ID_FEATURE = len(KINEMATIC_FEATURES)


def get_feature_names(particle_ids: bool) -> tuple[str, ...]:
    return KINEMATIC_FEATURES + ID_FEATURES if particle_ids else KINEMATIC_FEATURES


def select_leading_particles(jets: Jets, max_particles: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (P,) indices of each jet's hardest particles, and the (P,) index of their jet."""
    counts = np.minimum(jets.counts, max_particles)
    jet_of = np.repeat(np.arange(len(jets)), counts)
    return np.arange(len(jet_of)) + (jets.offsets - compute_offsets(counts))[jet_of], jet_of


def compute_particle_features(
    jets: Jets, max_particles: int, particle_ids: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (P, F) features of each jet's hardest particles, and their (J + 1,) offsets.

    The jet's axis, pT and energy are computed from all of its particles, including those beyond
    `max_particles`. Binned jets keep their binning axis, so the features retain all the information
    in their cells.
    """
    feature_offsets = compute_offsets(np.minimum(jets.counts, max_particles))
    features = np.zeros((feature_offsets[-1], len(get_feature_names(particle_ids))))
    particles = (jets.pt, jets.rapidity, jets.phi, jets.kind, jets.charge)
    _fill_features(features, feature_offsets, jets.grid is not None, jets.offsets, *particles)
    return features, feature_offsets


@compile_kernel
def _fill_features(
    features: np.ndarray,
    feature_offsets: np.ndarray,
    is_centred: bool,
    offsets: np.ndarray,
    pt: np.ndarray,
    rapidity: np.ndarray,
    phi: np.ndarray,
    particle_type: np.ndarray,
    charge: np.ndarray,
) -> None:
    for jet in range(len(offsets) - 1):
        span = slice(offsets[jet], offsets[jet + 1])
        jet_pt, jet_rapidity, jet_phi, jet_energy = compute_jet_momentum(
            pt[span], rapidity[span], phi[span]
        )
        if is_centred:
            jet_rapidity = jet_phi = 0.0
        log_jet_pt, log_jet_energy = math.log(jet_pt), math.log(jet_energy)
        for row in range(feature_offsets[jet], feature_offsets[jet + 1]):
            i = offsets[jet] + row - feature_offsets[jet]
            delta_rapidity, delta_phi = rapidity[i] - jet_rapidity, wrap_angle(phi[i] - jet_phi)
            log_pt = math.log(pt[i])
            log_energy = log_pt + math.log(math.cosh(rapidity[i]))
            features[row, 0] = delta_rapidity
            features[row, 1] = delta_phi
            features[row, 2] = math.sqrt(delta_rapidity**2 + delta_phi**2)
            features[row, 3] = log_pt
            features[row, 4] = log_pt - log_jet_pt
            features[row, 5] = log_energy
            features[row, 6] = log_energy - log_jet_energy
            if features.shape[1] > _FIRST_ID_FEATURE:
                features[row, _FIRST_ID_FEATURE + particle_type[i]] = 1
                features[row, -1] = charge[i]
