"""The named columns that a network reads beside the standard features."""

import numpy as np
import torch
from torch import Tensor, nn

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import INTERNAL_COLUMNS, Jets
from jetgauge.jets.features import select_leading_particles
from jetgauge.settings import ExtraFeatures

MAD_TO_STD = 1.4826  # the ratio of a Gaussian's standard deviation to its median absolute deviation


def read_extra_columns(jets: Jets, names: ExtraFeatures) -> tuple[list, list]:
    """The (P,) particle columns and the (J,) jet columns in `names`, checked to be finite."""
    if reserved := [name for name in names.jets if name in INTERNAL_COLUMNS]:
        raise JetgaugeError(f"extra_features: the jet column {reserved[0]!r} is not a feature")
    if "mass" in names.particles and "mass" not in jets.particle_columns:
        # `get_particle_column` would substitute zeros.
        raise JetgaugeError("extra_features has the particle column 'mass', and the jets have none")
    particle_columns = [jets.get_particle_column(name) for name in names.particles]
    jet_columns = [jets.get_jet_column(name) for name in names.jets]
    for level, columns in (("particle", particle_columns), ("jet", jet_columns)):
        for name, values in zip(getattr(names, f"{level}s"), columns, strict=True):
            if not (is_finite := np.isfinite(values)).all():
                row = is_finite.argmin()
                jet = row if level == "jet" else np.searchsorted(jets.offsets, row, "right") - 1
                raise JetgaugeError(
                    f"the {level} column {name!r} of extra_features must be finite, "
                    f"but is {values[row]} in the jet with id {jets.id[jet]}"
                )
    return particle_columns, jet_columns


class ExtraFeatureEncoder(nn.Module):
    """Maps each of the E columns to asinh((x - centre) / scale).

    The median, the median deviation and asinh keep heavy tails and sentinels such as -999 from
    compressing the bulk of a column.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, names: ExtraFeatures, max_particles: int) -> None:
        super().__init__()
        self.names, self.max_particles = names, max_particles
        if names.count:  # Otherwise the state_dict stays that of a network without this module.
            self.register_buffer("centre", torch.zeros(names.count))
            self.register_buffer("scale", torch.ones(names.count))

    def fit(self, jets: Jets) -> None:
        particle_columns, jet_columns = read_extra_columns(jets, self.names)
        indices, _ = select_leading_particles(jets, self.max_particles)
        for index, column in enumerate([*(x[indices] for x in particle_columns), *jet_columns]):
            values = column.astype(np.float64)
            centre = float(np.median(values))
            # Without the zeros: most of a column may be one value, as d0 is for neutral particles.
            deviations = np.abs(values[values != centre] - centre)
            self.centre[index] = centre
            self.scale[index] = MAD_TO_STD * np.median(deviations) if len(deviations) else 1

    def forward(self, jets: Jets) -> Tensor | None:
        """(P, E) features of the leading particles, or None if E is 0. Jet columns are repeated."""
        if not self.names.count:
            return None
        particle_columns, jet_columns = read_extra_columns(jets, self.names)
        indices, jet_of = select_leading_particles(jets, self.max_particles)
        columns = [*(x[indices] for x in particle_columns), *(x[jet_of] for x in jet_columns)]
        values = torch.as_tensor(np.stack(columns, axis=1, dtype=np.float64))
        standardised = (values.to(self.centre.device) - self.centre) / self.scale
        return standardised.asinh().to(self.centre)
