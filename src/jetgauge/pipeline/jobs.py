"""What every script of the workflow does around its library function."""

import logging
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import validate_call

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import remove_partial_files
from jetgauge.pipeline import provenance
from jetgauge.pipeline.custom_code import track_custom_tagger
from jetgauge.pipeline.digests import compute_digest
from jetgauge.pipeline.fingerprints import Fingerprint, get_receipt_path, get_tagger
from jetgauge.pipeline.gpus import acquire_gpu, list_local_gpus
from jetgauge.pipeline.job_logs import open_log
from jetgauge.pipeline.process import configure_gc, exit_with_launcher, initialize_numba
from jetgauge.pipeline.stages import PACKAGE_DIRECTORY
from jetgauge.taggers.custom import is_custom_tagger
from jetgauge.training.epochs import record_epochs
from jetgauge.training.resume import use_checkpoints

type JobFunction = Callable[..., None]


def import_study_module(family: str, name: str) -> ModuleType:
    """The module `name` in the `family`, methods or tables, of the one study that has it."""
    studies = [path.parts[-3] for path in PACKAGE_DIRECTORY.glob(f"studies/*/{family}/{name}.py")]
    if len(studies) != 1:
        raise JetgaugeError(f"{len(studies)} modules match studies/*/{family}/{name}.py, not 1")
    return import_module(f"jetgauge.studies.{studies[0]}.{family}.{name}")


@contextmanager
def open_job(snakemake: Any) -> Iterator[Callable[[JobFunction], None]]:
    """Send all output to the rule's log, select the job's device, and yield `run`.

    `run(function)` passes it the rule's named inputs, outputs and params, and the settings in its
    fingerprint, as keywords. The function's annotations turn dicts back into dataclasses.
    """
    configure_gc()
    exit_with_launcher()
    terminal = sys.stderr
    with (
        open_log(snakemake.log[0], snakemake.rule) as log_file,
        redirect_stdout(log_file),
        redirect_stderr(log_file),
    ):
        logging.basicConfig(format="%(asctime)s %(message)s", force=True)
        logging.getLogger("jetgauge").setLevel(logging.INFO)
        try:
            with _select_device(snakemake.resources):
                yield lambda function: _run_function(snakemake, function)
        except (JetgaugeError, OSError) as error:
            print(f"jetgauge: {error}", file=terminal)
            with suppress(OSError):  # The disk may be full.
                print(f"jetgauge: {error}")
            sys.exit(1)
        except BaseException as error:
            traceback.print_exc()
            print(f"jetgauge: {traceback.format_exception_only(error)[0].strip()}")
            raise


@contextmanager
def _select_device(resources: Any) -> Iterator[None]:
    """Let the job see the GPU that it was given, and no other."""
    with ExitStack() as stack:
        if not resources.get("uses_gpu"):
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        else:
            if (slot_count := resources.get("gpu_slots")) and (gpus := list_local_gpus()):
                os.environ["CUDA_VISIBLE_DEVICES"] = stack.enter_context(
                    acquire_gpu(gpus, slot_count)
                )
            from jetgauge.training.hardware import require_gpu  # It imports torch.

            require_gpu()
        yield


def _run_function(snakemake: Any, function: JobFunction) -> None:
    """Resume what an earlier attempt at the same job has saved, and record the outputs."""
    arguments = {**snakemake.input, **snakemake.output, **snakemake.params}
    if "fingerprint" not in arguments:  # a download, which its checksum identifies
        validate_call(function)(**arguments)
        return
    start_time, outputs = time.time(), list(snakemake.output)
    fingerprint = Fingerprint.read(arguments.pop("fingerprint"))
    settings, workflow_directory = fingerprint.content["settings"], Path(snakemake.scriptdir).parent
    fingerprint.verify(workflow_directory)
    tagger = get_tagger(settings)
    if "numba" in sys.modules and not is_custom_tagger(tagger or ""):
        initialize_numba()
    input_paths = [path for path in snakemake.input if Path(path) != fingerprint.path]
    inputs = provenance.compute_input_checksums([*input_paths, *fingerprint.content["files"]])
    for path in outputs:
        provenance.get_record_path(path).unlink(missing_ok=True)

    root = Path(*fingerprint.path.parts[:2])
    checkpoint_directory = root / "resume" / compute_digest(outputs)
    # "changes" only triggers the rerun, and differs between an attempt and its resumption.
    key = [fingerprint.content | {"changes": None}, inputs, snakemake.resources.get("uses_gpu")]
    with (
        use_checkpoints(checkpoint_directory, compute_digest(key)),
        track_custom_tagger(tagger, checkpoint_directory) as dependencies,
        record_epochs(snakemake.output.get("curves")) as rates,
    ):
        validate_call(function)(**arguments, **settings)
        fingerprint.verify(workflow_directory)
        name = f"{function.__module__}.{function.__name__}"
        measurements = {"seconds": round(time.time() - start_time, 2)}
        measurements |= {"jets_per_second": round(statistics.median(rates))} if rates else {}
        checksums = provenance.write_records(
            outputs, name, fingerprint.content, inputs, dependencies, measurements
        )
        results = {path: inputs[path] for path in input_paths if Path(path).is_relative_to(root)}
        fingerprint.write_receipt(results | checksums, dependencies)
    records = map(provenance.get_record_path, outputs)
    for path in (*outputs, *records, get_receipt_path(fingerprint.path)):
        remove_partial_files(path, modified_before=start_time)
