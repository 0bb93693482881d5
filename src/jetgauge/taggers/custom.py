"""Custom taggers, specified as `module:Class` or `directory/file.py:Class`."""

import re
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.settings import SettingError


def is_custom_tagger(name: str) -> bool:
    return ":" in name


def get_class_name(name: str) -> str:
    return name.rpartition(":")[2]


def _parse_module(name: str) -> tuple[str, str]:
    """The directory to search first, and the module name."""
    module = name.rpartition(":")[0]
    path = Path(module).expanduser()
    directory, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), module)
    if not (re.fullmatch(r"[\w-]+(\.\w+)*", module) and get_class_name(name).isidentifier()):
        raise SettingError(f"tagger {name!r} must be module:Class or file.py:Class")
    return str(directory.resolve()), module


def find_module_file(name: str) -> str | None:
    """The module's path, without executing it. None for `__main__`, which may have no file."""
    directory, module = _parse_module(name)
    if module == "__main__":
        return None
    top_level, *submodules = module.split(".")
    spec = PathFinder.find_spec(top_level, [directory])
    if not (spec and spec.origin) and ".py:" not in name:
        spec = find_spec(top_level) or spec
    for submodule in submodules:
        spec = spec and PathFinder.find_spec(submodule, list(spec.submodule_search_locations or ()))
    if not (spec and spec.origin and spec.has_location):
        raise SettingError(f"{name}: found no module {module} in {directory} or on sys.path")
    return spec.origin


def import_class(name: str) -> Any:
    """Execute the module of the custom tagger `name`, and return its `Tagger` subclass."""
    from jetgauge.taggers.base import Tagger

    directory, module = _parse_module(name)
    path, class_name = find_module_file(name), get_class_name(name)
    if directory not in sys.path:
        sys.path.insert(0, directory)  # as for a script, so that it can import sibling modules
    with add_error_context(name, ImportError, SyntaxError):
        imported = import_module(module)
        if path and not Path(path).samefile(getattr(imported, "__file__", None) or directory):
            raise JetgaugeError(f"module name {module!r} is already in use; rename {path}")
        tagger_class = getattr(imported, class_name, None)
        if not (isinstance(tagger_class, type) and issubclass(tagger_class, Tagger)):
            raise JetgaugeError(f"{module} has no subclass of jetgauge.Tagger named {class_name!r}")
    return tagger_class
