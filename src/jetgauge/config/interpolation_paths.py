"""Interpolation paths between samples, and their names in directories and tables."""

from dataclasses import dataclass
from typing import Self

COMBINED = "combined"  # the test set with equal fractions of all samples
MIXTURES = "mixtures"  # calibration data without labels


@dataclass(frozen=True)
class InterpolationPath:
    """A path from `source` at r = 0 to the `targets`, each at an exponent of 1.

    With `start`, the path begins at r = `start` between `source` and the first target, and its
    single exponent interpolates from there to the second target.
    """

    source: str
    targets: tuple[str, ...]
    start: float | None = None

    @property
    def name(self) -> str:
        """For example herwig+pythia, herwig+pythia@0.5+sherpa or herwig+pythia+sherpa."""
        first = self.targets[0] + ("" if self.start is None else f"@{self.start:g}")
        return "+".join([self.source, first, *self.targets[1:]])

    @classmethod
    def parse(cls, name: str) -> Self:
        source, first, *rest = name.split("+")
        first, _, start = first.partition("@")
        return cls(source, (first, *rest), float(start) if start else None)

    @property
    def samples(self) -> tuple[str, ...]:
        return (self.source, *self.targets)

    @property
    def links(self) -> list[InterpolationPath]:
        """The pairs of samples whose density ratios the path requires."""
        return [InterpolationPath(self.source, (target,)) for target in self.targets]

    def extend_to(self, start: float, calibration: str) -> InterpolationPath:
        """The path from r = `start` of this pair to the sample `calibration` (Eq. 13)."""
        if start in (0, 1):
            return InterpolationPath(self.samples[int(start)], (calibration,))
        return InterpolationPath(self.source, (self.targets[0], calibration), start)
