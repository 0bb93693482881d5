"""Parsing Pythia's settings, applying them, and reading them back.

Pythia's own parser drops whatever follows the first value of a line, and reads any unknown flag
value as "off". A tune, an included file or the initialisation can then overwrite a setting.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pythia8mc

from jetgauge.io.errors import JetgaugeError

# In the order in which they must be applied, since Tune:pp also sets Tune:ee.
TUNE_KEYS = ("tune:preferlhapdf", "tune:pp", "tune:ee")
FLAG_VALUES = ("on", "off", "true", "false", "yes", "no", "1", "0")
# The accessors of ParticleData, by their lower-case names in a card.
PARTICLE_PROPERTIES = {
    name.lower(): name
    for name in ("m0", "mWidth", "mMin", "mMax", "tau0", "mayDecay", "isResonance", "isVisible")
}
SETTING_TYPES = ("Flag", "Mode", "Parm", "Word", "FVec", "MVec", "PVec", "WVec")


class Setting(NamedTuple):
    line: str
    key: str  # in lower case
    value: str


def parse_settings(lines: Iterable[str]) -> list[Setting]:
    """Split `lines` at newlines and semicolons outside braces, and remove comments."""
    text = re.sub(r"(?m)(?:^|(?<=[\s;]))[!#].*", "", "\n".join(lines))
    settings = []
    for statement in re.findall(r"(?:\{[^{}]*\}|[^;\n])+", text):
        if not (line := " ".join(statement.split())):
            continue
        match = re.fullmatch(r"([^\W_][^\s=]*)[\s=]+(.*)", line)
        if not match or re.search(r"[\s,]\w+:\w", re.sub(r"\{.*\}", "", match[2])):
            raise JetgaugeError(f"a setting for Pythia is one KEY = VALUE, not {line!r}")
        settings.append(Setting(line, match[1].lower().replace("::", ":"), match[2]))
    return settings


def apply_setting(pythia: pythia8mc.Pythia, setting: Setting) -> object:
    """Apply `setting` and return the stored value. Raises if that is not the requested value."""
    if not pythia.readString(setting.line):
        raise JetgaugeError(f"Pythia does not accept the setting {setting.line!r}")
    stored, text = read_setting(pythia, setting.key), setting.value.partition(" ")[0].lower()
    if isinstance(stored, bool) or setting.key.endswith(":onmode"):
        # The modes 2 and 3 open a decay for only the particle or the antiparticle.
        if text not in (FLAG_VALUES if stored is not None else (*FLAG_VALUES, "2", "3")):
            raise JetgaugeError(f"{setting.line!r}: the value must be on or off")
    elif isinstance(stored, int | float) and _parse_number(text) != stored:
        raise JetgaugeError(f"{setting.line!r}: Pythia reads the value as {stored}")
    return stored


def read_setting(pythia: pythia8mc.Pythia, key: str) -> object:
    """Return the current value of `key`, or None for a command such as 23:onIfAny."""
    pdg_id, _, name = key.partition(":")
    if pdg_id.isdigit() and name in PARTICLE_PROPERTIES:
        return getattr(pythia.particleData, PARTICLE_PROPERTIES[name])(int(pdg_id))
    for setting_type in SETTING_TYPES:
        if getattr(pythia.settings, f"is{setting_type}")(key):
            return getattr(pythia.settings, setting_type.lower())(key)
    return None


def check_settings(pythia: pythia8mc.Pythia, values: Mapping[Setting, object]) -> None:
    """Raise unless each setting still has its value in `values`."""
    for setting, expected in values.items():
        if (actual := read_setting(pythia, setting.key)) != expected:
            raise JetgaugeError(
                f"{setting.line!r} has no effect: the value is {actual} after Pythia's "
                "initialisation; remove it, or the setting that overrides it"
            )


def _parse_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
