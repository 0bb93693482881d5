"""weaver's `preprocess.json`, and the padded input arrays that it describes."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import PathLike, check_seekable
from jetgauge.jets.container import Jets
from jetgauge.settings import ExtraFeatures
from jetgauge.taggers.external.variables import DISPLACEMENT_COLUMNS, FORMULAS, Variables

MAX_FILE_BYTES, MAX_LENGTH, MAX_NUMBER = 10**7, 10_000, 1e38
PAD_MODES = ("constant", "wrap")


@dataclass(frozen=True)
class Scaling:
    """An entry of `var_infos`: clip((x - median) * norm_factor), and then the padding."""

    median: float = 0
    norm_factor: float = 1
    lower_bound: float = -1e32
    upper_bound: float = 1e32
    replace_inf_value: float = 0
    pad: float = 0

    def apply(self, values: np.ndarray) -> np.ndarray:
        """As in weaver's training, an infinity is clipped, and NaN is replaced after the clip."""
        scaled = (values.astype(np.float64) - self.median) * self.norm_factor
        clipped = np.clip(scaled, self.lower_bound, self.upper_bound)
        return np.where(np.isnan(clipped), self.replace_inf_value, clipped).astype(np.float32)


@dataclass(frozen=True)
class InputGroup:
    """The V variables of one input of the network."""

    variables: dict[str, Scaling]
    length: int | None  # of the particle axis; 1 or None for variables of the jet
    pad_mode: str | None = None  # weaver does not write it

    @property
    def has_particles(self) -> bool:
        return (self.length or 0) > 1

    def build_array(self, variables: Variables, pad_mode: str, max_length: int) -> np.ndarray:
        """(J, V, min(length, max_length)) values, or (J, V) without a length."""
        if not self.has_particles:
            columns = [x.apply(variables.get_jet_values(n)) for n, x in self.variables.items()]
            return np.stack(columns, axis=1)[(..., None) if self.length else ...]
        jets, positions = variables.jets, np.arange(min(self.length or 0, max_length))
        indices = jets.offsets[:-1, None] + positions % jets.counts[:, None]
        is_padding = positions >= jets.counts[:, None]
        array = np.empty((len(jets), len(self.variables), len(positions)), np.float32)
        for index, (name, scaling) in enumerate(self.variables.items()):
            array[:, index] = scaling.apply(variables.get_particle_values(name))[indices]
            if (self.pad_mode or pad_mode) == "constant":
                array[:, index][is_padding] = scaling.pad
        return array


@dataclass(frozen=True)
class Preprocessing:
    groups: dict[str, InputGroup]  # by the name of the network's input
    output_names: tuple[str, ...]  # empty if the outputs have only their indices

    @classmethod
    def read(cls, path: PathLike) -> Self:
        check_seekable(path)
        with add_error_context(path, OSError):
            if Path(path).stat().st_size > MAX_FILE_BYTES:
                raise JetgaugeError(f"a preprocess.json has at most {MAX_FILE_BYTES} bytes")
            with add_error_context("not JSON", ValueError, RecursionError):
                content = json.loads(Path(path).read_bytes())
            input_names = _get_names(content, "input_names")
            groups = {}
            for name in input_names:
                with add_error_context(name):
                    groups[name] = _parse_group(name, _get_value(content, name, dict))
            # With custom labels, weaver writes their formulas instead of a list of classes.
            has_names = not isinstance(content.get("output_names", {}), dict)
            return cls(groups, tuple(_get_names(content, "output_names") if has_names else ()))

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = {"output_names": self.output_names}
        content["input_names"] = list(self.groups)
        for name, group in self.groups.items():
            content[name] = {
                "var_names": list(group.variables),
                "var_infos": {key: asdict(scaling) for key, scaling in group.variables.items()},
                "var_length": group.length,
            }
        return content

    def list_columns(self) -> ExtraFeatures:
        """The columns that the variables need, beside the particles' momenta and ids."""
        names: dict[bool, dict[str, None]] = {True: {}, False: {}}
        for group in self.groups.values():
            for name in group.variables:
                if name in DISPLACEMENT_COLUMNS or name not in FORMULAS:
                    names[group.has_particles][DISPLACEMENT_COLUMNS.get(name, name)] = None
        return ExtraFeatures(tuple(names[True]), tuple(names[False]))

    def build_inputs(
        self, jets: Jets, pad_mode: str = "wrap", max_length: int = MAX_LENGTH
    ) -> dict[str, np.ndarray]:
        """`pad_mode` applies to the groups that have none of their own."""
        variables = Variables(jets)
        return {
            name: group.build_array(variables, pad_mode, max_length)
            for name, group in self.groups.items()
        }


def _get_value(content: Any, key: str, expected_type: type) -> Any:
    if not isinstance(content, dict) or not isinstance(content.get(key), expected_type):
        json_type = "a list" if expected_type is list else "an object"
        raise JetgaugeError(f"needs {json_type} {key!r}, as weaver's preprocess.json has")
    return content[key]


def _get_names(content: Any, key: str) -> Sequence[str]:
    names = _get_value(content, key, list)
    if not names or not all(isinstance(x, str) for x in names) or len(set(names)) < len(names):
        raise JetgaugeError(f"{key} must list distinct names, not {names!r:.80}")
    return names


def _parse_group(name: str, content: dict[str, Any]) -> InputGroup:
    # CMSSW's files give a range of lengths instead.
    length = content.get("var_length", content.get("max_length", 0))
    if length is not None and not (type(length) is int and 0 < length <= MAX_LENGTH):
        raise JetgaugeError(f"var_length must be null or from 1 to {MAX_LENGTH}, not {length!r}")
    infos, variables = _get_value(content, "var_infos", dict), {}
    for variable in _get_names(content, "var_names"):
        with add_error_context(f"var_infos: {variable}"):
            variables[variable] = _parse_scaling(_get_value(infos, variable, dict))
    is_mask = name.endswith("mask") or all(key.endswith("_mask") for key in variables)
    pad_mode = content.get("pad_mode", "constant" if is_mask else None)
    if pad_mode not in (*PAD_MODES, None):
        raise JetgaugeError(f"pad_mode must be {' or '.join(PAD_MODES)}, not {pad_mode!r}")
    return InputGroup(variables, length, pad_mode)


def _parse_scaling(info: dict[str, Any]) -> Scaling:
    values: dict[str, Any] = {"median": None, "norm_factor": None}
    values |= {field.name: info[field.name] for field in fields(Scaling) if field.name in info}
    for key, value in values.items():
        is_number = type(value) in (int, float) and abs(value) <= math.inf
        if not is_number or (abs(value) > MAX_NUMBER and not key.endswith("_bound")):
            raise JetgaugeError(f"{key} must be a number, not {value!r:.40}")
    scaling = Scaling(**values)
    if scaling.lower_bound > scaling.upper_bound:
        raise JetgaugeError(f"lower_bound {scaling.lower_bound} is above upper_bound")
    # For a variable without a centre, weaver writes its scale but never applies it.
    is_raw = [info.get(x) for x in ("median", "lower_bound", "upper_bound")] == [0, -1e32, 1e32]
    return Scaling(pad=scaling.pad) if is_raw else scaling
