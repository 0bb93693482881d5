"""One run at a time in a study's directory. The lock of a killed run expires by itself.

A run holds a file, and touches it as long as it lives. File locks would be simpler, but shared
file systems often lack them, or keep them for each machine alone.
"""

import atexit
import os
import platform
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from jetgauge.io.errors import JetgaugeError

HEARTBEAT_SECONDS = 30
TIMEOUT_SECONDS = 300  # without a heartbeat, after which a run on another machine counts as dead


def _is_alive(lock_file: Path, now: float) -> bool:
    host, pid, start_time = lock_file.name.rsplit("_", 2)
    try:
        if host != platform.node():
            return now - lock_file.stat().st_mtime < TIMEOUT_SECONDS
        process = psutil.Process(int(pid))
        # Process ids are reused. Start times shift slightly when the clock is set.
        is_same = abs(process.create_time() - int(start_time)) < 10
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess, FileNotFoundError:
        return False


def is_locked(root: str) -> bool:
    return any(_is_alive(path, time.time()) for path in Path(root, "locks").glob("*_*_*"))


def _send_heartbeats(lock_file: Path) -> None:
    while True:
        time.sleep(HEARTBEAT_SECONDS)
        with suppress(OSError):
            lock_file.touch()


def acquire_lock(root: str) -> None:
    """Lock the study in `root` until this process ends."""
    name = f"{platform.node()}_{os.getpid()}_{psutil.Process().create_time():.0f}"
    lock_file = Path(root, "locks", name)
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock_file.touch()
    atexit.register(lock_file.unlink, missing_ok=True)
    now = lock_file.stat().st_mtime  # by the file system's clock, which dated the other files
    for other in set(lock_file.parent.glob("*_*_*")) - {lock_file}:
        if _is_alive(other, now):
            host, pid, _ = other.name.rsplit("_", 2)
            raise JetgaugeError(
                f"{root} is locked by process {pid} on {host}; if that run is dead, use --unlock"
            )
        other.unlink(missing_ok=True)
    threading.Thread(target=_send_heartbeats, args=(lock_file,), daemon=True).start()


def remove_locks(root: str) -> None:
    shutil.rmtree(Path(root, "locks"), ignore_errors=True)
