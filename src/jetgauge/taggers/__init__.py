"""The registry of taggers. It does not import torch, so that the config can validate a name.

A module in this package registers taggers by assigning `TAGGERS`, a dict of `Entry` by name. That
assignment and those above it are executed without the rest of the module, so the only imported
names that they may use are `Entry` and `Preset`.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from jetgauge.io.errors import add_error_context
from jetgauge.settings import ExtraFeatures, SettingError, Training
from jetgauge.taggers.custom import find_module_file, get_class_name, import_class, is_custom_tagger

if TYPE_CHECKING:
    from jetgauge.taggers.base import Inputs, Tagger

PresetName = Literal["paper", "small"]
FINE_TUNING_RATE_FACTOR = 0.1  # a factor on the preset's learning rate
_MAX_SIZE = 16_384  # the upper bound of an integer in a built-in tagger's architecture


@dataclass(frozen=True)
class Preset:
    architecture: dict[str, Any] = field(default_factory=dict)  # constructor arguments
    training: dict[str, Any] = field(default_factory=dict)  # overrides of `Training` defaults
    cost: float = 1.0  # approximate time per jet, relative to bpn_lite
    memory_mb: int = 0  # peak memory of a training step, or 0 if negligible
    fine_tuning: dict[str, Any] = field(default_factory=dict)  # overrides of `training`


@dataclass(frozen=True)
class Entry:
    class_name: str
    title: str  # the label in figures
    paper: Preset
    small: Preset  # Its architecture lists only the differences from `paper`.
    requires: str | None = None  # the pip requirement that provides the network
    reads_extra_features: bool = True  # False if its only inputs are binned momenta


def _read_entries(path: Path) -> dict[str, Entry]:
    """The `TAGGERS` of the module at `path`, without importing it."""
    source = path.read_text(encoding="utf-8")
    if "\nTAGGERS = " not in source:
        return {}
    namespace: dict[str, Any] = {"Entry": Entry, "Preset": Preset}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign) and "TAGGERS" not in namespace:
            exec(compile(ast.Module([node], []), path, "exec"), namespace)
    return namespace["TAGGERS"]


_ENTRIES_BY_MODULE = {
    path.stem: _read_entries(path) for path in sorted(Path(__file__).parent.glob("[!_]*.py"))
}
TAGGERS = {name: entries[name] for entries in _ENTRIES_BY_MODULE.values() for name in entries}


def check_tagger(name: str) -> None:
    """Raise SettingError if the tagger `name` is unknown or not installed. Imports nothing."""
    if is_custom_tagger(name):
        find_module_file(name)
    elif name not in TAGGERS:
        raise SettingError(f"unknown tagger {name!r}; choose from {', '.join(TAGGERS)}")
    elif requirement := TAGGERS[name].requires:
        package = re.split(r"[^\w.-]", requirement)[0]
        if not any(metadata.distributions(name=package)):
            raise SettingError(f"{name} needs {package}; run: pip install '{requirement}'")


def check_extra_features(name: str, extra_features: ExtraFeatures) -> None:
    if extra_features.count and name in TAGGERS and not TAGGERS[name].reads_extra_features:
        raise SettingError(f"{name} cannot take extra_features: its only inputs are binned momenta")


def get_preset(name: str, preset: PresetName = "paper") -> Preset:
    """A custom tagger's preset is empty, so the defaults of its class and of `Training` apply."""
    if preset not in get_args(PresetName):
        raise SettingError(
            f"preset must be one of {', '.join(get_args(PresetName))}, not {preset!r}"
        )
    return getattr(TAGGERS[name], preset) if name in TAGGERS else Preset()


def resolve_architecture(
    name: str, preset: PresetName = "paper", changes: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The preset's architecture with `changes`, which are validated for built-in taggers."""
    defaults = get_preset(name).architecture | get_preset(name, preset).architecture
    for key, value in changes.items() if changes and name in TAGGERS else ():
        if key not in defaults:
            raise SettingError(f"{name} has no setting {key!r}; choose from {', '.join(defaults)}")
        if not _is_valid(value, defaults[key]):
            raise SettingError(f"{key} cannot be {value!r}; the preset has {defaults[key]!r}")
    return defaults | dict(changes or {})


def _is_valid(value: Any, default: Any) -> bool:
    """`value` needs the type of `default`. An int must be in [1, _MAX_SIZE], a float in [0, 1]."""
    if isinstance(default, list):
        return type(value) is list and bool(value) and all(_is_valid(x, default[0]) for x in value)
    if type(default) is float:
        return type(value) in (int, float) and 0 <= value <= 1
    return type(value) is type(default) and (type(value) is not int or 0 < value <= _MAX_SIZE)


def default_training(
    name: str, preset: PresetName = "paper", *, fine_tuning: bool = False, **changes: Any
) -> Training:
    """The preset's training settings with `changes`. `fine_tuning` lowers the learning rate."""
    defaults = dict(get_preset(name, preset).training)
    if fine_tuning:
        defaults["learning_rate"] = Training(**defaults).learning_rate * FINE_TUNING_RATE_FACTOR
        defaults |= get_preset(name, preset).fine_tuning
    return Training(**defaults | changes)


def locate_tagger_class(name: str) -> tuple[str, str]:
    """The module name (for a custom tagger, the file path) and the class name of tagger `name`."""
    if is_custom_tagger(name):
        return find_module_file(name) or "__main__", get_class_name(name)
    module = next(module for module, entries in _ENTRIES_BY_MODULE.items() if name in entries)
    return f"{__name__}.{module}", TAGGERS[name].class_name


def build_tagger(name: str, inputs: "Inputs", architecture: dict[str, Any]) -> "Tagger":
    """A `module:Class` name executes that module, so `name` must come from the user."""
    check_tagger(name)
    check_extra_features(name, inputs.extra_features)
    if is_custom_tagger(name):
        tagger_class = import_class(name)
    else:
        module, class_name = locate_tagger_class(name)
        tagger_class = getattr(import_module(module), class_name)
    with add_error_context(f"{name} with {architecture}", TypeError, ValueError, AssertionError):
        return tagger_class(inputs, **architecture)
