"""The config of the interpolated trainings."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from jetgauge.config.base import Section, distinct, one_or_more
from jetgauge.config.sources import expand_patterns
from jetgauge.settings import Fractions, Reweighting

Method = Literal["joint", "mixed", "conditional"]
MAX_GRID = 41
MAX_EXPONENT_POINTS = 2000


def _add_endpoints(values: list[float]) -> list[float]:
    return sorted({0.0, 1.0, *(round(value, 4) for value in values)})


Grid = Annotated[
    list[Annotated[float, Field(ge=0, le=1)]],
    one_or_more,
    Field(max_length=MAX_GRID),
    AfterValidator(_add_endpoints),
]
Files = Annotated[list[str], one_or_more, AfterValidator(expand_patterns)]


class Weak(Section):
    """Two mixtures: read from files, or else sampled from the calibration sample."""

    fractions: Fractions = Fractions((0.8, 0.2), (0.02, 0.02))
    enriched: Files = []
    depleted: Files = []

    @model_validator(mode="after")
    def _check_required_keys(self) -> Self:
        missing = [key for key in ("enriched", "depleted") if not getattr(self, key)]
        missing += {"fractions"} - self.model_fields_set
        if (self.enriched or self.depleted) and missing:
            raise ValueError(
                "mixtures from files need all of enriched, depleted and fractions; "
                f"missing: {', '.join(missing)}"
            )
        return self


class Interpolation(Section):
    pairs: Annotated[list[Annotated[tuple[str, str], distinct]], distinct] = []
    methods: Annotated[list[Method], one_or_more, distinct, Field(min_length=1)] = ["joint"]
    r: Grid = [step / 10 for step in range(11)]
    calibration: str | None = None
    onward: Grid = [0, 0.5, 1]
    reweighting: Reweighting = Reweighting()
    several: Annotated[list[str], distinct, Field(min_length=3)] | None = None
    weak: Weak = Weak()
    strengths: Annotated[
        list[Annotated[float, Field(ge=0, le=1e4)]], one_or_more, Field(min_length=1)
    ] = [0, 3, 10, 30, 100]

    @field_validator("pairs", mode="before")
    @classmethod
    def _wrap_single_pair(cls, value: object) -> object:
        is_pair = isinstance(value, list) and value and all(isinstance(x, str) for x in value)
        return [value] if is_pair else value

    @field_validator("strengths")
    @classmethod
    def _sort_strengths(cls, values: list[float]) -> list[float]:
        return sorted({float(f"{value:g}") for value in values})

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.model_fields_set and not self.pairs:
            keys = ", ".join(sorted(self.model_fields_set))
            raise ValueError(f"pairs must name at least one pair of samples (keys given: {keys})")
        if any(self.calibration in pair for pair in self.pairs):
            raise ValueError(
                f"calibration must be independent of pairs, which contains {self.calibration!r}"
            )
        dimensions = len(self.several) - 1 if self.several else 0
        point_count = math.comb(len(self.r) - 1 + dimensions, dimensions)
        if point_count > MAX_EXPONENT_POINTS:
            raise ValueError(
                f"several and r give {point_count} combinations, more than {MAX_EXPONENT_POINTS}"
            )
        return self

    def iterate_sample_references(self) -> Iterator[tuple[str, str | None]]:
        yield from (("pairs", name) for pair in self.pairs for name in pair)
        yield from (("several", name) for name in self.several or ())
        yield "calibration", self.calibration
