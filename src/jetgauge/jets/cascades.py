"""Jets as the continuous surrogate describes them: cascades that start at the hardest particle."""

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets, ParticleType, compute_offsets

# The (ParticleType, charge) of each category.
CATEGORIES = np.array(
    [
        *(
            (particle_type, charge)
            for particle_type in (ParticleType.ELECTRON, ParticleType.MUON)
            for charge in (-1, 1)
        ),
        (ParticleType.CHARGED_HADRON, -1),
        (ParticleType.CHARGED_HADRON, 1),
        (ParticleType.NEUTRAL_HADRON, 0),
        (ParticleType.PHOTON, 0),
    ],
    np.int8,
)


def assign_categories(jets: Jets) -> np.ndarray:
    """Return (P,) indices into CATEGORIES. Only the sign of a charge counts, and 0 is positive."""
    is_charged = jets.kind <= ParticleType.CHARGED_HADRON
    index = np.where(is_charged, 2 * jets.kind + (jets.charge >= 0), jets.kind + 3)
    return index.astype(np.int64)


def standardise_jets(jets: Jets, max_particles: int) -> Jets:
    """Keep the `max_particles` hardest particles, with the hardest at rapidity = phi = 0.

    Their pT is scaled to the scalar sum of the whole jet, which the surrogate draws first. So a
    tagger on these jets has the same information as the likelihood of `max_particles` particles.
    Particle columns are dropped, and so are masses.
    """
    if jets.grid:
        raise JetgaugeError(
            "these jets are binned, and have no continuous density; "
            "set limit.surrogate.model to tokenised"
        )
    starts, counts = jets.offsets[:-1], np.minimum(jets.counts, max_particles)
    offsets, first = compute_offsets(counts), np.repeat(starts, counts)
    kept = first + np.arange(offsets[-1]) - np.repeat(offsets[:-1], counts)
    scale = jets.sum_particles(jets.pt) / np.add.reduceat(jets.pt[kept], offsets[:-1])
    phi = jets.phi[kept] - jets.phi[first]
    particle_type, charge = CATEGORIES[assign_categories(jets)[kept]].T
    is_known = jets.kind[kept] != ParticleType.UNKNOWN
    return Jets(
        offsets,
        jets.pt[kept] * np.repeat(scale, counts),
        jets.rapidity[kept] - jets.rapidity[first],
        phi - 2 * np.pi * np.rint(phi / (2 * np.pi)),
        np.where(is_known, particle_type, jets.kind[kept]),
        charge * is_known,
        *(jets.label, jets.weight, jets.id),
        jet_columns=jets.jet_columns,
        classes=jets.classes,
    )
