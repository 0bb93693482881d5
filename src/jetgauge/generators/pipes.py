"""The event pipe of a generator subprocess, and its termination with the parent process."""

import ctypes
import fcntl
import io
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any, override

PIPE_CAPACITY = 2**20  # bytes, the Linux limit for unprivileged users
READ_INTERVAL = 0.02  # seconds; no generator fills the pipe in this time
PR_SET_PDEATHSIG = 1


class _ThrottledReader(io.FileIO):
    """Sleeps after a short read, since a blocked reader would wake up for every line written."""

    @override
    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer) or 0
        if 0 < size < min(len(buffer), PIPE_CAPACITY // 2):
            time.sleep(READ_INTERVAL)
        return size


def create_event_pipe() -> tuple[io.BufferedReader, int]:
    """Return the stream to read from and the file descriptor to write to."""
    read_fd, write_fd = os.pipe()
    if sys.platform == "linux":
        with suppress(PermissionError):  # Over the user's pipe quota, keep the default size.
            fcntl.fcntl(write_fd, fcntl.F_SETPIPE_SZ, PIPE_CAPACITY)
    return io.BufferedReader(_ThrottledReader(read_fd), PIPE_CAPACITY), write_fd


def set_parent_death_signal() -> None:
    """Have the kernel kill this child when its parent exits, even by SIGKILL. Call after fork."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
