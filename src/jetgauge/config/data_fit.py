"""The config of the fit to data."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, model_validator

from jetgauge.config.base import Section, distinct, one_or_more
from jetgauge.settings import MAX_REGIONS

SampleNames = Annotated[list[str], one_or_more, distinct]


class DataFit(Section):
    regions: Annotated[SampleNames, Field(max_length=MAX_REGIONS)] = []
    closure_sample: str | None = None
    # The signal fractions of the regions into which the closure sample is divided.
    closure_fractions: Annotated[
        list[Annotated[float, Field(ge=0.05, le=0.95)]],
        one_or_more,
        distinct,
        Field(min_length=1, max_length=MAX_REGIONS),
    ] = [0.7, 0.3]
    samples: Annotated[SampleNames, Field(min_length=2)] | None = None  # of the joint model
    nominal_sample: str | None = None  # the denominator of the scale factors

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.model_fields_set and not self.is_enabled:
            raise ValueError("needs regions, a closure_sample, or both")
        if self.closure_sample in self.regions:
            raise ValueError(f"closure_sample {self.closure_sample!r} must not be one of regions")
        return self

    @property
    def is_enabled(self) -> bool:
        return bool(self.regions or self.closure_sample)

    def iterate_sample_references(self) -> Iterator[tuple[str, str | None]]:
        yield from (("regions", name) for name in self.regions)
        yield from (("samples", name) for name in self.samples or ())
        yield "closure_sample", self.closure_sample
        yield "nominal_sample", self.nominal_sample
