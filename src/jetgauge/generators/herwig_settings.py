"""Reading Herwig's settings back, since a file such as a tune overwrites those before it."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from jetgauge.generators.programs import Program
from jetgauge.io.errors import JetgaugeError

CHECK_CARD = "check.in"


def split_commands(settings: Iterable[str]) -> list[str]:
    """Return the lines of `settings`. Herwig would drop a command that follows a value."""
    commands = [line.strip() for lines in settings for line in lines.splitlines()]
    for command in commands:
        if re.match(r"[^#]*;\s*(set|newdef|insert|erase|do|read|cd|create)\s", command):
            raise JetgaugeError(f"a setting for Herwig is one command, not {command!r}")
    return commands


def check_settings(
    program: Program, defaults: Sequence[str], commands: Sequence[str], run_directory: Path
) -> None:
    """Raise if a `read` among `commands`, which start in the root, overwrites an earlier `set`."""
    lines, directory = list(defaults), "/"
    settings: list[tuple[str, str]] = []  # the interface's absolute path, and the command
    requires_check = False
    for command in commands:
        verb, argument, *_ = [*command.split(), "", ""]
        lines.append(command)
        requires_check |= verb == "read" and bool(settings)
        if verb == "cd":
            directory = posixpath.join(directory, argument)
        elif verb == "set":
            settings.append((posixpath.normpath(posixpath.join(directory, argument)), command))
            lines += ["pwd", f"get {argument}"]
    if not requires_check:
        return
    lines += [line for interface, _ in settings for line in ("pwd", f"get {interface}")]
    (run_directory / CHECK_CARD).write_text("\n".join(lines) + "\n")
    # The output of `pwd` marks the line before each value.
    output = program.run(["read", CHECK_CARD], run_directory)
    values = re.findall(r"(?m)^/(?:\S*/)?\n(?=(.*))", output)
    rows = zip(settings, values[: len(settings)], values[len(settings) :], strict=True)
    # The last setting of an interface counts.
    results = {interface: (command, *pair) for (interface, command), *pair in rows}
    for command, expected, actual in results.values():
        if actual != expected:
            raise JetgaugeError(
                f"{command!r} has no effect: a later `read` changes the value to {actual}; "
                "put the `read` first"
            )
