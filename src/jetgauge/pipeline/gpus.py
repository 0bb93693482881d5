"""Sharing a workstation's GPUs between jobs. On a cluster, the scheduler does that."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path


def list_local_gpus() -> list[str]:
    """The UUIDs of the GPUs that CUDA_VISIBLE_DEVICES allows, without importing torch.

    An index is that of `nvidia-smi`. It would name another GPU in a process that has another
    CUDA_DEVICE_ORDER or cgroup, whereas a UUID is the same everywhere.
    """
    listing = ""
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    uuids = dict(re.findall(r"(?m)^GPU (\d+):.*\(UUID: (GPU-[\w-]+)\)", listing))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(uuids.values())

    def resolve_name(name: str) -> str:
        """CUDA accepts a prefix of a UUID. A MIG instance or an unknown name is kept."""
        matches = [uuid for uuid in uuids.values() if uuid.startswith(name)]
        return uuids.get(name) or (matches[0] if len(matches) == 1 else name)

    # CUDA ignores all entries from the first invalid one on. SLURM sets NoDevFiles for no GPU.
    names = visible.replace(" ", "").split(",")
    valid_names = takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, names)
    return list(dict.fromkeys(map(resolve_name, valid_names)))


@contextmanager
def acquire_gpu(gpus: Sequence[str], slot_count: int) -> Iterator[str]:
    """Wait for one of `slot_count` slots, which cycle through `gpus`, and yield its GPU.

    All of a user's runs on the machine share the slots. A killed job's slot is free at once.
    """
    directory = Path(tempfile.gettempdir(), f"jetgauge-gpus-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    while True:
        for slot in range(slot_count):
            depth, index = divmod(slot, len(gpus))
            with (directory / f"{gpus[index].replace('/', '-')}.{depth}").open("a") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield gpus[index]
                return
        time.sleep(1)
