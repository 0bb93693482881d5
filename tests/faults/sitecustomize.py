"""Injected faults. Python runs this at start-up if its directory is on the PYTHONPATH."""

import os
import re
import signal
import sys
import time
from pathlib import Path

IS_JOB = any(".snakemake/scripts/" in argument for argument in sys.orig_argv)


def kill_during_write(event, arguments):
    """Each file in KILL_WRITING holds a pattern. Halve the first write that matches, and die."""
    is_rename = event == "os.rename"
    if not (is_rename or (event == "open" and arguments[1] == "w")):
        return
    for trigger in Path(os.environ["KILL_WRITING"]).iterdir():
        if re.search(trigger.read_text(), str(arguments[1 if is_rename else 0])):
            trigger.unlink()
            written = Path(arguments[0])
            written.touch()
            for path in filter(Path.is_file, [written, *written.rglob("*")]):
                os.truncate(path, path.stat().st_size // 2)
            os.killpg(0, signal.SIGKILL)


def record_resumption(event, arguments):
    if event == "open" and re.search(r"resume/\w+/\w+\.\d+\.pt$", str(arguments[0])):
        with Path(os.environ["RESUMED"]).open("a") as file:
            print(arguments[0], file=file)


def stall_after_checkpoints(event, arguments):
    """A training for which STALL has a file renames it, and hangs before its third checkpoint."""
    if event == "os.rename" and "/resume/" in str(arguments[1]):
        saved_paths.append(arguments[1])
        seed = sys.modules["__main__"].snakemake.wildcards.get("seed")
        trigger = Path(os.environ["STALL"], f"seed{seed}")
        if len(saved_paths) == 3 and trigger.exists():
            trigger.rename(f"{trigger}.job{os.environ['SLURM_JOB_ID']}")
            time.sleep(3600)


def accept_mock_gpu(event, arguments):
    """The job then runs on the CPU, after printing which GPU it sees."""
    if event == "import" and arguments[0] == "jetgauge.training.hardware" and not patched_modules:
        patched_modules.append(arguments[0])
        import jetgauge.training.hardware

        print("mock GPU", os.environ["CUDA_VISIBLE_DEVICES"])
        jetgauge.training.hardware.require_gpu = lambda: None


saved_paths, patched_modules = [], []
if "KILL_WRITING" in os.environ:
    sys.addaudithook(kill_during_write)
for variable, hook in {
    "RESUMED": record_resumption,
    "STALL": stall_after_checkpoints,
    "MOCK_GPU": accept_mock_gpu,
}.items():
    if IS_JOB and variable in os.environ:
        sys.addaudithook(hook)
