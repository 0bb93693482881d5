"""A job's log, which keeps every attempt until one succeeds, and the state that it shows.

Snakemake deletes a log before each attempt. An unfinished job therefore writes to a hidden file,
and its log is a symlink to that.
"""

import os
import platform
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TextIO

import psutil

from jetgauge.io.files import PathLike

SUFFIX = ".unfinished"
TAIL_BYTES = 100_000  # of a log, from which its state is read
_HEADER = re.compile(r"(?m)^=== rule \S+, started \S+ by process (\d+) on (.*)$")
_EPOCH = re.compile(r"(?m)^(\d\S+ \S+) epoch (\d+) of (\d+)")
_CAUSE = re.compile(r"(?m)^jetgauge: (.*)$")


@dataclass(frozen=True)
class UnfinishedJob:
    log: Path
    modified: float  # the log's timestamp
    has_ended: bool  # False if its process lives, or is on another host
    cause: str | None  # of its failure; a killed job has none
    progress: str  # the epoch of a training, and the estimated time to its end


def _link_hidden_file(log_path: Path) -> Path:
    hidden_path = log_path.with_name(f".{log_path.name}{SUFFIX}")
    log_path.unlink(missing_ok=True)
    log_path.symlink_to(hidden_path.name)
    return hidden_path


@contextmanager
def open_log(path: PathLike, rule: str) -> Iterator[TextIO]:
    with (hidden_path := _link_hidden_file(Path(path))).open("a", buffering=1) as file:
        start = datetime.now().isoformat(timespec="seconds")
        print(
            f"=== rule {rule}, started {start} by process {os.getpid()} on {platform.node()}",
            file=file,
        )
        yield file
    hidden_path.replace(path)


def record_failure(path: PathLike, cause: str) -> None:
    """Append a `cause` that the job could not write itself, such as its time limit."""
    with suppress(OSError), _link_hidden_file(Path(path)).open("a") as file:
        print(f"jetgauge: {cause}", file=file)


def list_unfinished_jobs(root: PathLike) -> list[UnfinishedJob]:
    """The jobs of the study in `root` whose last attempt is running, has failed or was killed."""
    jobs = []
    for path in sorted(Path(root, "logs").rglob(f".*{SUFFIX}")):
        try:
            jobs.append(_read_job(path))
        except FileNotFoundError:  # It has just finished.
            continue
    return jobs


def _read_job(path: Path) -> UnfinishedJob:
    status = path.stat()
    with path.open("rb") as file:
        file.seek(max(status.st_size - TAIL_BYTES, 0))
        text, has_ended = file.read().decode(errors="replace"), False
    if headers := list(_HEADER.finditer(text)):
        text, (pid, host) = text[headers[-1].end() :], headers[-1].groups()
        has_ended = host == platform.node() and not psutil.pid_exists(int(pid))
    cause = next(iter(_CAUSE.findall(text)), None)
    log = path.with_name(path.name[1:].removesuffix(SUFFIX))
    progress = _describe_progress(text)
    return UnfinishedJob(log, status.st_mtime, has_ended or bool(cause), cause, progress)


def _describe_progress(text: str) -> str:
    rows = _EPOCH.findall(text)
    if not rows:
        return ""
    _, epoch, epoch_count = rows[-1]
    progress = f"epoch {epoch} of {epoch_count}"
    if len(rows) < 2 or int(rows[-2][1]) != int(epoch) - 1:
        return progress
    previous, last = (datetime.fromisoformat(row[0]).timestamp() for row in rows[-2:])
    seconds = last + (last - previous) * (int(epoch_count) - int(epoch)) - time.time()
    return f"{progress}, about {max(seconds / 60, 1):.0f} min left"


def describe_failure(job: UnfinishedJob) -> str:
    return f"{job.log}: {job.cause or 'it was killed or interrupted'}"
