"""The config of the uncertainty budget."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from jetgauge.config.base import Name, Section

SUMMARY_SOURCES = ("systematic", "statistics", "training", "total")
MAX_GROUPS = 20
MAX_TERMS = 50  # in a group, and comparisons in an envelope


class Comparison(Section):
    """One variation against its reference."""

    sample: str
    reference_sample: str | None = None  # None: the nominal sample

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, str | dict | cls):
            raise ValueError(
                f"must be a sample's name, or a mapping with sample, not {value!r:.60}"
            )
        return {"sample": value} if isinstance(value, str) else value


def _require_entries(value: Any) -> Any:
    if value is None or value == []:
        raise ValueError("is empty; name at least one variation")
    return value if isinstance(value, list) else [value]


Envelope = Annotated[
    list[Comparison], BeforeValidator(_require_entries), Field(max_length=MAX_TERMS)
]
Group = Annotated[list[Envelope], BeforeValidator(_require_entries), Field(max_length=MAX_TERMS)]


class Uncertainties(Section):
    """A group's terms add in quadrature. Each term is the envelope of one or more comparisons."""

    nominal_sample: str
    groups: Annotated[dict[Name, Group], Field(min_length=1, max_length=MAX_GROUPS)]
    working_point_convention: Literal["interpolated", "atlas"] = "interpolated"

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if reserved := [name for name in self.groups if name.lower() in SUMMARY_SOURCES]:
            raise ValueError(f"groups: the name {reserved[0]!r} is reserved")
        groups_by_pair: dict[frozenset[str], str] = {}
        for group, comparison in self.iterate_comparisons():
            sample, reference = comparison.sample, self.get_reference(comparison)
            if sample == reference:
                raise ValueError(f"groups.{group}: {sample!r} is compared with itself")
            if (pair := frozenset((sample, reference))) in groups_by_pair:
                raise ValueError(
                    f"groups.{group}: {sample!r} against {reference!r} is already in the group "
                    f"{groups_by_pair[pair]}, and would count twice"
                )
            groups_by_pair[pair] = group
        return self

    def get_reference(self, comparison: Comparison) -> str:
        return comparison.reference_sample or self.nominal_sample

    def iterate_comparisons(self) -> Iterator[tuple[str, Comparison]]:
        for group, terms in self.groups.items():
            yield from ((group, comparison) for term in terms for comparison in term)

    def iterate_sample_references(self) -> Iterator[tuple[str, str]]:
        yield "nominal_sample", self.nominal_sample
        for group, comparison in self.iterate_comparisons():
            yield f"groups.{group}", comparison.sample
            yield f"groups.{group}", self.get_reference(comparison)

    @property
    def samples(self) -> list[str]:
        """The nominal sample, and then the others in order of first use."""
        return list(dict.fromkeys(name for _, name in self.iterate_sample_references()))
