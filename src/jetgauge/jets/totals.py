"""The kinematics of the sum of each jet's particles, without a compiled kernel."""

import numpy as np

from jetgauge.jets.container import Jets


def compute_total_kinematics(jets: Jets) -> dict[str, np.ndarray]:
    """The (J,) `pt`, `energy` and `mass` of the summed four-momenta."""
    transverse_mass = np.hypot(jets.pt, jets.get_particle_column("mass"))
    components = [transverse_mass * np.exp(sign * jets.rapidity) for sign in (1, -1)]
    components += [jets.pt * np.cos(jets.phi), jets.pt * np.sin(jets.phi)]
    plus, minus, px, py = map(jets.sum_particles, components)
    mass = np.sqrt(np.maximum(plus * minus - px**2 - py**2, 0))
    return {"pt": np.hypot(px, py), "energy": (plus + minus) / 2, "mass": mass}
