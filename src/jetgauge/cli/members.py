"""Training an ensemble's members in parallel processes, so that each resumes by itself."""

import logging
import signal
import threading
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import psutil
from tqdm import tqdm

from jetgauge.io.errors import JetgaugeError
from jetgauge.pipeline.process import configure_gc, exit_with_launcher, register_launcher
from jetgauge.settings import Hardware
from jetgauge.taggers import PresetName, get_preset
from jetgauge.taggers.custom import is_custom_tagger
from jetgauge.training.ensembles import MemberTask
from jetgauge.training.hardware import configure_cpu, select_device
from jetgauge.training.model import Model, load_model
from jetgauge.training.resume import use_checkpoints

log = logging.getLogger(__name__)

PROCESS_MB = 1000  # of a worker without its jets
BYTES_PER_PARTICLE = 50  # of the sample, for the copies of one half that a worker needs


def plan_workers(
    tagger: str, preset: PresetName, member_count: int, particle_count: int, hardware: Hardware
) -> tuple[int, int]:
    """The number of worker processes, and the number of threads of each."""
    thread_count = configure_cpu(hardware.threads)
    # The files that a custom tagger reads are tracked in this process only.
    if is_custom_tagger(tagger) or select_device(hardware.device) != "cpu":
        return 1, thread_count
    worker_bytes = 1e6 * (PROCESS_MB + get_preset(tagger, preset).memory_mb)
    worker_bytes += BYTES_PER_PARTICLE * particle_count
    memory_limit = int(psutil.virtual_memory().available / worker_bytes)
    worker_count = max(1, min(member_count, thread_count, memory_limit))
    return worker_count, thread_count // worker_count


def run_member_tasks(
    tasks: Iterable[MemberTask], tagger: str, directory: Path, key: str, worker_count: int
) -> list[Model]:
    """Members that an earlier call finished under the same `directory` and `key` are reused."""
    run_task = partial(_run_task, directory, key)
    if worker_count == 1:
        return [load_model(run_task(item), tagger) for item in enumerate(tasks)]
    register_launcher()
    with ProcessPoolExecutor(worker_count, get_context("spawn"), _initialize_worker) as executor:
        try:
            paths = list(executor.map(run_task, enumerate(tasks), buffersize=worker_count))
        except BrokenExecutor as error:
            raise JetgaugeError(
                "the process of an ensemble member was killed; if memory ran out, lower --threads"
            ) from error
        except BaseException:
            executor.terminate_workers()
            raise
    return [load_model(path, tagger) for path in paths]


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the main process ends the workers.
    tqdm.set_lock(threading.RLock())  # A terminated worker would leak the default semaphore.
    configure_gc()
    exit_with_launcher()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("jetgauge").setLevel(logging.INFO)


def _run_task(directory: Path, key: str, item: tuple[int, MemberTask]) -> Path:
    index, task = item
    path = directory / f"{key}.member{index}.pt"
    if path.exists():
        log.info("ensemble member %d is already trained", index)
        return path
    with use_checkpoints(directory / f"member{index}", key):
        task().save(path)
    return path
