"""The option --set of `jetgauge train`: the config's keys that decide a training."""

import argparse
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from jetgauge.settings import SettingError

SECTIONS = ("training", "architecture", "hardware", "splits", "extra_features")
SCALAR_KEYS = ("min_pt", "reweight_spectra", "preset")


def parse_override(text: str) -> tuple[str, Any]:
    import yaml

    keys = "|".join([*(rf"{section}\.\w+" for section in SECTIONS), *SCALAR_KEYS])
    if not (match := re.fullmatch(rf"({keys})=(.{{1,200}})", text)):
        choices = ", ".join([*(f"{section}.KEY" for section in SECTIONS), *SCALAR_KEYS])
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE with one of {choices}, not {text!r}")
    key, value = match.groups()
    with suppress(ValueError):
        return key, json.loads(value)  # YAML would read 1e-3 as a string.
    try:
        return key, yaml.safe_load(value)
    except (yaml.YAMLError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{value!r} is not a YAML value") from error


def apply_overrides(values: dict[str, Any], overrides: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """`values`, which have the config's layout, with each (dotted key, value) set."""
    for key, value in overrides:
        section, _, name = key.partition(".")
        values = values | {section: values.get(section, {}) | {name: value} if name else value}
    return values


def validate_value(key: str, value: Any) -> Any:
    """Parse `value` as the config's top-level `key`."""
    from pydantic import TypeAdapter, ValidationError

    from jetgauge.config.base import describe_validation_error
    from jetgauge.config.schema import Config

    try:
        return TypeAdapter(Config.model_fields[key].rebuild_annotation()).validate_python(value)
    except ValidationError as error:
        details = error.errors()[0]
        message = describe_validation_error({**details, "loc": (key, *details["loc"])})
        raise SettingError(message) from None
