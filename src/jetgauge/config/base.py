"""The base class, types and validators that all sections of the config share."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator

NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_.\-]{0,59}"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _check_name(name: str) -> str:
    # Names become directory names, wildcards and table cells.
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            f"{name!r} must start with a letter, and have at most 60 letters, digits, _ . or -"
        )
    return name


def _check_distinct[T: Collection[Hashable]](values: T) -> T:
    if duplicates := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"duplicate value {duplicates[0]!r}")
    return values


def find_case_collision(names: Iterable[str]) -> tuple[str, str] | None:
    """The first two `names` that are equal ignoring case, as they are on some file systems."""
    seen: dict[str, str] = {}
    for name in names:
        if name.lower() in seen:
            return seen[name.lower()], name
        seen[name.lower()] = name
    return None


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


class MathText(str):
    """A title that was given as {mathtext: TEXT}. Figures typeset its formulas."""


def _parse_title(value: Any, validate: Callable[[Any], str]) -> str:
    if not isinstance(value, dict):
        return validate(value)
    if list(value) != ["mathtext"]:
        raise ValueError("must be a text, or {mathtext: TEXT}")
    from matplotlib.mathtext import MathTextParser  # Most configs never load matplotlib.

    text = validate(value["mathtext"])
    try:
        MathTextParser("path").parse(text)
    except ValueError as error:
        raise ValueError(f"{text!r} is not valid mathtext: {str(error).splitlines()[-1]}") from None
    return MathText(text)


def describe_validation_error(error: Mapping[str, Any]) -> str:
    """Format one entry of `ValidationError.errors()` as "dotted.key: message"."""
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        message = "unknown key"
    elif error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        message = "this key is required"
    else:
        message = f"{error['msg']}, not {error['input']!r:.60}"
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    return f"{key}: {message}" if key else message


Name = Annotated[str, AfterValidator(_check_name)]
Title = Annotated[str, Field(min_length=1, max_length=60), WrapValidator(_parse_title)]
distinct = AfterValidator(_check_distinct)
one_or_more = BeforeValidator(_wrap_scalar)
