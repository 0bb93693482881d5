"""Checkpoints, from which an interrupted training resumes."""

import logging
import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any

from jetgauge.io.errors import JetgaugeError
from jetgauge.training.archives import read_checkpoint, write_checkpoint

log = logging.getLogger(__name__)

DEFAULT_INTERVAL_SECONDS = 60.0  # between saves; JETGAUGE_CHECKPOINT_SECONDS overrides it
_paths: ContextVar[Iterator[Path] | None] = ContextVar("checkpoints", default=None)


class Checkpoint:
    """The last saved state of one training. With `path` None, nothing is saved or loaded."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        interval = float(os.environ.get("JETGAUGE_CHECKPOINT_SECONDS", DEFAULT_INTERVAL_SECONDS))
        self.interval = interval if path else math.inf
        self.start_time = self.last_save_time = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        """The state with its tensors on the CPU, or None if the file is missing or unreadable."""
        if self.path is None or not self.path.exists():
            return None
        try:
            state = read_checkpoint(self.path)
        except (JetgaugeError, OSError):
            log.warning("checkpoint %s cannot be read; restarting the training", self.path)
            return None
        log.info("resuming from %s", self.path)
        self.start_time = -math.inf
        return state

    def is_due(self) -> bool:
        return time.monotonic() - self.last_save_time >= self.interval

    def is_worth_keeping(self) -> bool:
        """Whether to save the final state: the training resumed, or lasted at least one interval.

        A later failure of the same job then does not repeat it.
        """
        return self.path is not None and time.monotonic() - self.start_time >= self.interval

    def save(self, state: dict[str, Any]) -> None:
        if self.path is None:
            return
        try:
            write_checkpoint(state, self.path)
        except (JetgaugeError, OSError) as error:
            log.warning("continuing without the checkpoint %s: %s", self.path, error)
        self.last_save_time = time.monotonic()


def get_next_checkpoint() -> Checkpoint:
    """The checkpoint of the next training inside `use_checkpoints`, identified by call order."""
    paths = _paths.get()
    return Checkpoint(next(paths) if paths else None)


@contextmanager
def use_checkpoints(directory: Path, key: str) -> Iterator[None]:
    """Save the checkpoints of the block's trainings in `directory`, and delete it on success.

    `key` must identify every input of the trainings. Checkpoints of another key are never read.
    """
    token = _paths.set(directory / f"{key}.{index}.pt" for index in count())
    try:
        yield
    finally:
        _paths.reset(token)
    shutil.rmtree(directory, ignore_errors=True)
