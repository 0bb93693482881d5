"""The column mapping: which columns of a file hold what. The config imports this module."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from jetgauge.io.errors import add_error_context
from jetgauge.io.files import PathLike
from jetgauge.io.weight_columns import simplify_name
from jetgauge.settings import SettingError, Settings

MAX_COLUMNS, MAX_CLASSES, MAX_RADIUS = 200, 1000, 2.0
GEV_PER_UNIT = {"gev": 1.0, "mev": 1e-3}
MAX_USUAL_PT = 5_000.0  # GeV: a typical jet or hardest particle above this suggests MeV
CARTESIAN_KEYS = ("px", "py", "pz", "energy")
# In the order of ParticleType.
FLAG_KEYS = ("is_electron", "is_muon", "is_charged_hadron", "is_neutral_hadron", "is_photon")
# A polar momentum has one key of each group. The values are the jet keys that it needs.
POLAR_KEYS: tuple[dict[str, tuple[str, ...]], ...] = (
    {"pt": (), "pt_fraction": ("pt",), "q_over_p": ()},
    {"eta": (), "rapidity": (), "delta_eta": ("eta",)},
    {"phi": (), "delta_phi": ()},
)
PARTICLE_KEYS = (
    *CARTESIAN_KEYS,
    *(key for group in POLAR_KEYS for key in group),
    *("mass", "momentum_weight", "pdg_id", "charge", *FLAG_KEYS),
    *("mask", "jet_index", "index", "unique_id"),
)
JET_KEYS = ("label", "weight", "particle_count", "constituents")  # not kept as columns
JET_COLUMN_KEYS = ("event_number", "pt", "eta", "phi", "mass", "energy")
RESERVED_JET_NAMES = ("id", "split", "split_id", "fixed_split", "class_index")
ALIASES = {"e": "energy", "m": "mass", "pid": "pdg_id", "event": "event_number"}
# A column, a constant, or one of those for each of several particle collections.
type ColumnSpec = str | float | list[str | float]


@dataclass(frozen=True)
class ColumnMapping(Settings):
    particles: dict[str, ColumnSpec] = field(default_factory=dict)
    jets: dict[str, ColumnSpec] = field(default_factory=dict)
    object_path: str | None = None  # the tree, group or frame, if the file has several
    momentum_unit: str | None = None  # None: GeV, if the values are plausible
    label_values: dict[str, list[int | str]] = field(default_factory=dict)  # by class name
    pdg_id_values: dict[int, int] = field(default_factory=dict)  # the PDG id of each type code
    cluster_radius: float | None = None  # A row is an event, whose leading anti-kT jet is taken.

    def __post_init__(self) -> None:
        if self.momentum_unit is not None and self.momentum_unit.lower() not in GEV_PER_UNIT:
            raise SettingError(f"momentum_unit must be GeV or MeV, not {self.momentum_unit!r}")
        if self.cluster_radius is not None and not 0 < self.cluster_radius <= MAX_RADIUS:
            raise SettingError(
                f"cluster_radius must be above 0 and at most {MAX_RADIUS}, "
                f"not {self.cluster_radius}"
            )
        if len(self.particles) + len(self.jets) > MAX_COLUMNS:
            raise SettingError(f"particles and jets have more than {MAX_COLUMNS} columns")
        if len(self.label_values) > MAX_CLASSES:
            raise SettingError(f"label_values has more than {MAX_CLASSES} classes")
        if self.label_values and "label" not in self.jets:
            raise SettingError("label_values needs jets.label")
        if reserved := [name for name in RESERVED_JET_NAMES if name in self.jets]:
            raise SettingError(f"jets.{reserved[0]} is reserved; choose another name")
        if self.particles:
            self._check_particles()
        elif "pt" not in self.jets:
            raise SettingError("give particles, or jets.pt for a sample without particles")

    @property
    def is_cartesian(self) -> bool:
        return "px" in self.particles

    @property
    def gev_per_unit(self) -> float:
        return GEV_PER_UNIT[(self.momentum_unit or "GeV").lower()]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of a mapping file."""
        return {key: value for key, value in asdict(self).items() if value}

    def _check_particles(self) -> None:
        keys = self.particles.keys()
        polar = [[key for key in group if key in keys] for group in POLAR_KEYS]
        if self.is_cartesian:
            is_valid = keys >= set(CARTESIAN_KEYS) and not any(polar) and "mass" not in keys
        else:
            is_valid = all(len(x) == 1 for x in polar) and not keys >= {"mass", "energy"}
        if not is_valid:
            raise SettingError(
                "particles must have either px, py, pz and energy, or pt, eta or rapidity, phi, "
                f"and optionally mass or energy; it has {', '.join(keys)}"
            )
        flags = [key for key in FLAG_KEYS if key in keys]
        requirements = dict.fromkeys(flags, (*FLAG_KEYS, "charge")) | {"index": ("jet_index",)}
        for key in keys:
            missing = [f"particles.{x}" for x in requirements.get(key, ()) if x not in keys]
            jet_keys = [x for group in POLAR_KEYS for x in group.get(key, ())]
            missing += [f"jets.{x}" for x in jet_keys if x not in self.jets]
            if missing:
                raise SettingError(f"particles.{key} needs {missing[0]}")
        if ("unique_id" in keys) != ("constituents" in self.jets):
            raise SettingError("particles.unique_id and jets.constituents need each other")


def load_mapping(source: ColumnMapping | Mapping[str, Any] | PathLike) -> ColumnMapping:
    """Return the mapping of a YAML file, or of its parsed content."""
    if isinstance(source, ColumnMapping):
        return source
    if isinstance(source, Mapping):
        return _parse_mapping(source)
    from jetgauge.io.yaml_files import read_yaml  # A node that only trains may lack PyYAML.

    content = read_yaml(source)
    with add_error_context(source):
        return _parse_mapping(content)


def _parse_mapping(content: Any) -> ColumnMapping:
    names = [x.name for x in fields(ColumnMapping)]
    options = _parse_section(content, "a column mapping", names)
    if unknown := [key for key in options if key not in names]:
        raise SettingError(f"unknown key {unknown[0]!r}; choose from {', '.join(names)}")
    options = {key: value for key, value in options.items() if value is not None}
    for level, keys in (("particles", PARTICLE_KEYS), ("jets", JET_KEYS + JET_COLUMN_KEYS)):
        options[level] = _parse_section(options.get(level, {}), level, keys)
        for key, spec in options[level].items():
            if not re.fullmatch(r"[A-Za-z]\w{0,59}", key, re.ASCII):
                raise SettingError(f"{level}: {key!r} must have only letters, digits and _")
            _check_values(spec, f"{level}.{key}", "a column or a number", str, int, float)
    classes = _parse_section(options.get("label_values", {}), "label_values", ())
    options["label_values"] = {
        name: _check_values(values, f"label_values.{name}", "integers or strings", int, str)
        for name, values in classes.items()
    }
    codes = _parse_section(options.get("pdg_id_values", {}), "pdg_id_values", ())
    for code, pdg_id in codes.items():
        if not re.fullmatch(r"-?\d+", code) or type(pdg_id) is not int:
            raise SettingError(f"pdg_id_values must map integers, not {code!r} to {pdg_id!r:.60}")
    options["pdg_id_values"] = {int(code): pdg_id for code, pdg_id in codes.items()}
    scalar_types = {"object_path": (str,), "momentum_unit": (str,), "cluster_radius": (int, float)}
    for key, types in scalar_types.items():
        if key in options and type(options[key]) not in types:
            raise SettingError(f"{key} must be a {types[-1].__name__}")
    return ColumnMapping(**options)


def _parse_section(content: Any, name: str, known_keys: tuple[str, ...] | list[str]) -> dict:
    """Return `content` with each of `known_keys` in its standard spelling."""
    if not isinstance(content, Mapping):
        raise SettingError(f"{name} must have keys and values, but is {_describe_type(content)}")
    spellings = {simplify_name(key): key for key in known_keys}
    spellings |= {alias: key for alias, key in ALIASES.items() if key in known_keys}
    section: dict[str, Any] = {}
    for key, value in content.items():
        if (key := spellings.get(simplify_name(str(key)), str(key))) in section:
            raise SettingError(f"{name} repeats the key {key}")
        section[key] = value
    return section


def _check_values(value: Any, key: str, description: str, *types: type) -> list:
    """Return `value` as a list, whose items must have one of `types`."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    if invalid := [x for x in values or [None] if type(x) not in types]:
        raise SettingError(f"{key} must be {description}, not {_describe_type(invalid[0])}")
    return values


def _describe_type(value: Any) -> str:
    return "empty" if value is None else f"a {type(value).__name__}"
