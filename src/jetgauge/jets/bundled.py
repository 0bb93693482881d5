"""The samples and the trained model that are bundled with jetgauge."""

from pathlib import Path

from jetgauge.io.errors import JetgaugeError

_DATA_DIRECTORY = Path(__file__).parents[1] / "data"
BUNDLED = {path.stem: path for path in sorted(_DATA_DIRECTORY.glob("*.npz"))}
_BUNDLED_FILES = BUNDLED | {path.stem: path for path in sorted(_DATA_DIRECTORY.glob("*.pt"))}


def bundled(name: str) -> Path:
    """Return the path of the bundled sample or model `name`."""
    if name.lower() not in _BUNDLED_FILES:
        raise JetgaugeError(f"{name!r} is not bundled; the names are {', '.join(_BUNDLED_FILES)}")
    return _BUNDLED_FILES[name.lower()]
