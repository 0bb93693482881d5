"""What a generator's events depend on beside its settings: its version and its files."""

import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from jetgauge.generators import delphes_cards
from jetgauge.generators.pdfs import get_lhapdf_directories
from jetgauge.generators.programs import Program
from jetgauge.io.errors import JetgaugeError

MAX_CARD_BYTES = 100_000  # A larger file is data, and is not searched for further paths.
VERSION_TIMEOUT = 60  # seconds


@cache
def describe_generator(
    generator: str, executable: str | None, pdf: str | None, lines: tuple[str, ...]
) -> tuple[dict[str, str | None], list[Path]]:
    """The generator's version, and the files that its `pdf` and its settings `lines` name."""
    versions: dict[str, str | None] = {}  # Pythia is one of the stage's libraries.
    directories, pdf_directories = [Path()], get_lhapdf_directories()
    if generator in ("herwig", "sherpa"):
        program = _find_program(generator.title(), executable)
        versions[generator] = _read_version(program) if program else None
        if program:
            prefix = program.resolve().parents[1]
            directories.append(prefix / "share" / generator.title())
            pdf_directories.append(prefix / "share" / "LHAPDF")
    files = _find_card_files([*lines, pdf or ""], directories, pdf_directories)
    return versions, files


@cache
def describe_delphes(card: str) -> tuple[dict[str, str | None], list[Path]]:
    """Delphes's version, which covers its own cards, and a user's `card` with its files."""
    version = None
    with suppress(JetgaugeError):  # The job that needs the program reports it.
        version = delphes_cards.get_version()
    lines = [] if delphes_cards.get_installed_name(card) else [f"source {Path(card).expanduser()}"]
    return {"delphes": version}, _find_card_files(lines, [Path()], [])


def _find_program(name: str, executable: str | None) -> Path | None:
    try:
        return Program(name, executable).path
    except JetgaugeError:
        return None  # The job that needs the program reports it.


@cache
def _read_version(program: Path) -> str | None:
    with tempfile.TemporaryDirectory() as directory:
        try:
            return subprocess.run(
                [program, "--version"],
                cwd=directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=VERSION_TIMEOUT,
                check=True,
            ).stdout.strip()
        except OSError, subprocess.SubprocessError:
            return None


def _iterate_candidates(line: str) -> Iterator[str]:
    """Each word of a line, and each of its ends, since a path may contain spaces."""
    separators = r"""[\s=:;,"']+"""
    yield from filter(None, re.split(separators, line))
    yield from (line[match.end() :].rstrip(" ;\"'") for match in re.finditer(separators, line))


def _find_card_files(
    lines: Iterable[str], directories: list[Path], pdf_directories: list[Path]
) -> list[Path]:
    """The files and PDF sets that `lines` name, directly or in a file that they include."""
    files: dict[Path, Path] = {}  # by resolved path, so that cards may include each other
    pending = [(line, Path()) for line in lines]
    while pending:
        line, card_directory = pending.pop()
        for name in _iterate_candidates(line):
            set_name = name.partition("/")[0]
            for directory in pdf_directories:
                for filename in (f"{set_name}.info", f"{set_name}_0000.dat"):
                    if (path := directory / set_name / filename).is_file():
                        files[path] = path
            for path in (directory / name for directory in (card_directory, *directories)):
                if path.is_file() and path.resolve() not in files:
                    files[path.resolve()] = path
                    if path.stat().st_size <= MAX_CARD_BYTES:
                        text = path.read_text(errors="replace")
                        pending += [(included, path.parent) for included in text.splitlines()]
    return sorted(files.values())
