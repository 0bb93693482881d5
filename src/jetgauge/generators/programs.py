"""Running a generator executable as a subprocess, and reading its events from a pipe."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from jetgauge.generators import pdfs
from jetgauge.generators.pipes import create_event_pipe, set_parent_death_signal
from jetgauge.io.errors import JetgaugeError

if TYPE_CHECKING:
    from jetgauge.jets.events import Events

EVENT_FILE = "events.hepmc"
LOCAL_PDF_DIRECTORY = "pdfs"  # relative to the program's working directory
MAX_EVENTS = "1000000000"  # effectively unlimited; the reader terminates the program


class Program:
    def __init__(self, name: str, executable: str | None, package: str | None = None) -> None:
        """Locate `executable`. The default is the one from `make generators`, then the PATH."""
        installed_path = Path(sys.prefix, "generators", package or name.lower(), "bin", name)
        default = installed_path if installed_path.exists() else name
        command = Path(executable).expanduser() if executable else default
        if not (resolved_path := shutil.which(command)):
            remedy = "put it on the PATH" if package else "give its path as executable"
            raise JetgaugeError(f"found no program {command}; run `make generators`, or {remedy}")
        self.name, self.path = name, Path(resolved_path).absolute()

    def has_pdf(self, name: str) -> bool:
        default_directory = self.path.resolve().parents[1] / "share" / "LHAPDF"
        return (
            pdfs.find_installed_grid(name, [*pdfs.get_lhapdf_directories(), default_directory])
            is not None
        )

    def provide_pdf(self, name: str, run_directory: Path) -> None:
        if not self.has_pdf(name):
            if name != pdfs.BUNDLED_SET:
                raise pdfs.create_missing_pdf_error(name)
            pdfs.write_bundled_set(run_directory / LOCAL_PDF_DIRECTORY)

    def get_version(self, run_directory: Path) -> str:
        return self.run(["--version"], run_directory).strip().splitlines()[0]

    def run(self, arguments: Sequence[str], run_directory: Path) -> str:
        """Run to completion in `run_directory`, and return the combined stdout and stderr."""
        with self._start_process(arguments, run_directory) as (process, output):
            if process.wait():
                raise self._create_exit_error(process, output)
            return _read_output(output)

    def stream_events(
        self, arguments: Sequence[str], setup_directory: Path, weight_columns: Sequence[str]
    ) -> Iterator[Events]:
        """Run in a copy of `setup_directory`, with EVENT_FILE redirected to a pipe."""
        from jetgauge.jets.formats.hepmc import read_events  # It loads FastJet and numba.

        # Unlike a named pipe, this one reaches EOF if the program exits before opening the file.
        stream, write_fd = create_event_pipe()
        with tempfile.TemporaryDirectory() as temporary_directory, stream:
            run_directory = shutil.copytree(setup_directory, Path(temporary_directory, "run"))
            (run_directory / EVENT_FILE).symlink_to(f"/dev/fd/{write_fd}")
            with self._start_process(arguments, run_directory, write_fd) as (process, output):
                os.close(write_fd)
                try:
                    yield from read_events(stream, trusted=True, requested_columns=weight_columns)
                except JetgaugeError:
                    if stream.peek(1):
                        raise  # The program is still writing, so its events are invalid.
                process.wait()
                raise self._create_exit_error(process, output)

    @contextmanager
    def _start_process(
        self, arguments: Sequence[str], run_directory: Path, *inherited_fds: int
    ) -> Iterator[tuple[subprocess.Popen, IO[bytes]]]:
        """On exit, kill the process and copy its output to stdout."""
        search_path = ":".join([LOCAL_PDF_DIRECTORY, *map(str, pdfs.get_lhapdf_directories())])
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                [self.path, *arguments],
                cwd=run_directory,
                env=os.environ | {"LHAPDF_DATA_PATH": search_path},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=inherited_fds,
                preexec_fn=set_parent_death_signal,
            )
            try:
                yield process, output
            finally:
                process.kill()
                process.wait()
                print(_read_output(output))

    def _create_exit_error(self, process: subprocess.Popen, output: IO[bytes]) -> JetgaugeError:
        lines = [line.strip() for line in _read_output(output).splitlines() if line.strip()]
        error_lines = [line for line in lines if re.search(r"(?i)error|exception|fatal", line)]
        cause = (error_lines or lines or ["no output"])[-1]
        if cause.startswith("** ERROR"):  # Delphes explains it in the lines that follow.
            cause = "; ".join(lines[lines.index(cause) :])
        return JetgaugeError(f"{self.name} stopped with status {process.returncode}: {cause:.300}")


def _read_output(output: IO[bytes]) -> str:
    output.seek(0)
    text = output.read().decode(errors="replace")
    return re.sub(r"\x1b\[[?\d;]*[A-Za-z]", "", text)  # Strip ANSI escape sequences.
