"""The numba decorator of all kernels, with a cache that is never stale and safe to share."""

import fcntl
import hashlib
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core import event
from platformdirs import user_cache_dir

numba_config: Any = numba.config  # Its attributes are created at run time.


@cache
def get_cache_directory() -> Path:
    """A directory below NUMBA_CACHE_DIR or the user's cache, keyed by the kernels and the CPU.

    Numba detects an edit to a kernel's own file, but not to a kernel that it calls.
    """
    cpu = llvmlite.binding.get_host_cpu_name() + llvmlite.binding.get_host_cpu_features().flatten()
    # Numba shares nothing between installations, so they need not wait for the same lock.
    digest = hashlib.sha256(f"{numba.__version__} {cpu} {__file__}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        if b"compile_kernel" in (source := path.read_bytes()):
            digest.update(source)
    return Path(numba_config.CACHE_DIR or user_cache_dir("jetgauge"), digest.hexdigest()[:16])


def compile_kernel(function: Callable[..., Any] | None = None, *, parallel: bool = False) -> Any:
    """`numba.njit`, cached in `get_cache_directory`. Other code's cache stays where it is."""
    if function is None:
        return partial(compile_kernel, parallel=parallel)
    directory, previous_directory = get_cache_directory(), numba_config.CACHE_DIR
    numba_config.CACHE_DIR = str(directory)
    try:
        return numba.njit(function, cache=True, parallel=parallel)
    finally:
        numba_config.CACHE_DIR = previous_directory


class _CacheLock(event.Listener, threading.local):
    """Extends numba's reentrant compiler lock to all processes that share the cache.

    Two processes that compile different signatures at once can write the same cache file. With
    the lock, the first process compiles a kernel and the others load it.
    """

    def __init__(self) -> None:
        self.depth, self.stack = 0, ExitStack()

    def on_start(self, event: Any) -> None:
        self.depth += 1
        if self.depth == 1:
            with suppress(OSError):  # The file system may be read-only, or have no locks.
                get_cache_directory().mkdir(parents=True, exist_ok=True)
                file = self.stack.enter_context((get_cache_directory() / "lock").open("a"))
                fcntl.flock(file, fcntl.LOCK_EX)

    def on_end(self, event: Any) -> None:
        self.depth -= 1
        if self.depth <= 0:
            self.depth = 0
            self.stack.close()


event.register("numba:compiler_lock", _CacheLock())
