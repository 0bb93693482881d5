"""Set-up for a process that runs only jetgauge: a command or a job."""

import atexit
import gc
import os
import signal
import sys
import threading
import time
import warnings

LAUNCHER_VARIABLE = "JETGAUGE_LAUNCHER_PID"
NUMBA_OPTIONAL_MODULES = ("awkward", "vector", "scipy.linalg")


def configure_gc() -> None:
    """Importing torch and numba creates a million long-lived objects. Do not keep scanning them."""
    gc.set_threshold(200_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    # Triton's bindings report each object that is still alive at exit as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def initialize_numba() -> None:
    """Start numba without its optional modules, which take 1.3 s to load and serve no kernel.

    A custom tagger's own kernels may need them, so its process must not call this.
    """
    from numba.core.registry import cpu_target

    hidden = [name for name in NUMBA_OPTIONAL_MODULES if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None fails an import.
    try:
        with warnings.catch_warnings(action="ignore"):  # Numba reports each missing extension.
            cpu_target.target_context.refresh()
    finally:
        for name in hidden:
            del sys.modules[name]


def register_launcher() -> None:
    """Name this process as the one that the jobs which it starts must not outlive."""
    os.environ[LAUNCHER_VARIABLE] = str(os.getpid())


def exit_with_launcher() -> None:
    """Kill this process when its launcher ends, so that a killed run leaves no job behind."""
    launcher_pid = int(os.environ[LAUNCHER_VARIABLE])

    def poll_launcher() -> None:
        while True:
            try:
                os.kill(launcher_pid, 0)  # Signal 0 only tests that the process exists.
            except OSError:
                signal.raise_signal(signal.SIGKILL)
            time.sleep(1)

    threading.Thread(target=poll_launcher, daemon=True).start()
