"""The modules, files and packages that a custom tagger uses, observed while a job runs it."""

import inspect
import json
import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType
from typing import Any

from jetgauge.io.files import write_atomically
from jetgauge.pipeline.digests import get_version, make_relative, stamp_files
from jetgauge.pipeline.stages import PACKAGE_DIRECTORY
from jetgauge.taggers.custom import find_module_file, is_custom_tagger

PACKAGE_PREFIX = "package:"  # of a dependency that is an installed package, and not a path
MONITORING_TOOL = 4  # an id of `sys.monitoring` that Python does not reserve
VOLATILE_DIRECTORIES = ("/proc/", "/sys/", "/dev/")
LIBRARY_DIRECTORIES = tuple(
    f"{path}/"
    for path in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)
type Stamps = dict[str, str | None]

_map_packages = cache(metadata.packages_distributions)


def stamp_dependency(name: str) -> str | None:
    if not name.startswith(PACKAGE_PREFIX):
        return stamp_files([name])[name]
    distributions = _map_packages().get(name.removeprefix(PACKAGE_PREFIX), ())
    return ", ".join(f"{each} {get_version(each)}" for each in sorted(set(distributions))) or None


def find_changed_dependencies(stamps: Mapping[str, str | None]) -> Stamps:
    """The current stamps of the dependencies that differ from `stamps`."""
    return {name: now for name, old in stamps.items() if (now := stamp_dependency(name)) != old}


class _Tracker:
    """Audit events show what Python code opens, and call events what it passes to C code."""

    def __init__(self, module_file: Path, state_file: Path) -> None:
        self.module_file, self.state_file = module_file, state_file
        self.stamps: Stamps = {}
        self.seen: set[str] = set()  # including the files that the tagger writes
        self.is_active = True

    def is_custom_file(self, filename: str) -> bool:
        if filename.startswith(LIBRARY_DIRECTORIES):  # The tagger itself may be installed.
            package = f"{self.module_file.parent}/"
            is_in_package = package not in LIBRARY_DIRECTORIES and filename.startswith(package)
            return filename == str(self.module_file) or (
                is_in_package and package.startswith(LIBRARY_DIRECTORIES)
            )
        return not filename.startswith(("<", f"{PACKAGE_DIRECTORY}/"))

    def is_called_by_tagger(self, *, through_import: bool) -> bool:
        """Whether the innermost frame outside the libraries is custom code."""
        frame = inspect.currentframe()
        while frame and frame.f_code.co_filename == __file__:
            frame = frame.f_back
        while frame:
            filename = frame.f_code.co_filename
            is_import = filename.startswith("<frozen importlib")
            if filename.startswith(f"{PACKAGE_DIRECTORY}/") or (is_import and not through_import):
                return False
            if self.is_custom_file(filename):
                return frame.f_globals.get("__name__") != "__main__"  # the job's script
            frame = frame.f_back
        return False

    def add_dependency(self, name: str) -> None:
        if name not in self.seen:
            self.seen.add(name)
            self.stamps[name] = stamp_dependency(name)
            self.save_stamps()

    def add_path(self, path: Any, *, is_written: bool = False) -> None:
        name = str(make_relative(os.fsdecode(path)))
        if is_written:
            self.seen.add(name)
            self.stamps.pop(name, None)
        elif not name.startswith(VOLATILE_DIRECTORIES):
            self.add_dependency(name)

    def save_stamps(self) -> None:
        with write_atomically(self.state_file) as partial_file:
            partial_file.write_text(json.dumps(self.stamps))

    def monitor_calls(self, code: CodeType) -> None:
        sys.monitoring.set_local_events(MONITORING_TOOL, code, sys.monitoring.events.CALL)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.monitor_calls(constant)

    def handle_call(self, code: CodeType, offset: int, function: Any, argument: Any) -> None:
        if isinstance(argument, str | Path) and Path(argument).is_file():
            self.add_path(argument)

    def handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.is_active:
            return
        if event == "exec" and isinstance(code := arguments[0], CodeType):
            if self.is_custom_file(code.co_filename) and Path(code.co_filename).is_file():
                self.add_path(code.co_filename)
                self.monitor_calls(code)
        elif event == "import" and self.is_called_by_tagger(through_import=True):
            package, extension_file = arguments[0].partition(".")[0], arguments[1]
            if extension_file and self.is_custom_file(extension_file):
                self.add_path(extension_file)
            elif package not in sys.stdlib_module_names and package != "jetgauge":
                self.add_dependency(PACKAGE_PREFIX + package)
        elif event in ("open", "os.listdir", "os.scandir"):
            is_path = isinstance(arguments[0], str | bytes | os.PathLike)
            if is_path and self.is_called_by_tagger(through_import=False):
                is_written = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
                self.add_path(arguments[0], is_written=is_written)


@contextmanager
def track_custom_tagger(tagger: str | None, checkpoint_directory: Path) -> Iterator[Stamps]:
    """Yield the stamps of what `tagger` uses, which fill as the block runs.

    Checkpoints that an earlier attempt saved under other stamps are deleted first.
    """
    module_file = tagger and is_custom_tagger(tagger) and find_module_file(tagger)
    if not module_file:
        yield {}
        return
    tracker = _Tracker(Path(module_file), checkpoint_directory / "dependencies.json")
    if tracker.state_file.exists():
        stamps = json.loads(tracker.state_file.read_bytes())
        if find_changed_dependencies(stamps):
            shutil.rmtree(checkpoint_directory)
        else:  # A resumed training may never repeat the step that read a file.
            tracker.stamps, tracker.seen = stamps, set(stamps)
    sys.monitoring.use_tool_id(MONITORING_TOOL, "jetgauge")
    sys.monitoring.register_callback(
        MONITORING_TOOL, sys.monitoring.events.CALL, tracker.handle_call
    )
    sys.addaudithook(tracker.handle_audit_event)
    try:
        yield tracker.stamps
    finally:
        tracker.is_active = False  # An audit hook cannot be removed.
        sys.monitoring.free_tool_id(MONITORING_TOOL)
