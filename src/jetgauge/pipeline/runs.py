"""The state of one start of Snakemake: its lock, its fingerprints and its resources."""

import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from jetgauge.io.errors import JetgaugeError
from jetgauge.pipeline.fingerprints import FingerprintWriter, InputFunction
from jetgauge.pipeline.locks import acquire_lock, remove_locks
from jetgauge.pipeline.process import register_launcher
from jetgauge.pipeline.stages import Stage


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the workflow with one line, where Snakemake would print a traceback."""
    try:
        yield
    except JetgaugeError as error:
        sys.exit(f"jetgauge: {error}")


class WorkflowRun:
    def __init__(self, workflow: Any, config: Mapping[str, Any], root: str) -> None:
        """`workflow` and `config` are Snakemake's objects, and `root` is results/NAME."""
        self.workflow, self.root, self.has_lock = workflow, root, False
        directory = Path(workflow.basedir, "workflow")
        self.writer = FingerprintWriter(
            root, config, directory, workflow.is_main_process, self._get_substitute
        )
        register_launcher()
        if "--unlock" in sys.argv:
            remove_locks(root)

    @property
    def executes_jobs(self) -> bool:
        """False for a dry run, a graph or a summary. It is not known while the rules are parsed."""
        return self.workflow.executor_plugin is not None and not self.workflow.dryrun

    @cached_property
    def _new_file(self) -> IO[bytes]:
        return tempfile.NamedTemporaryFile(prefix="changed-fingerprint-")

    def _get_substitute(self) -> str | None:
        """A run that executes nothing must not change the fingerprints that another run uses."""
        return None if self.executes_jobs else self._new_file.name

    def declare_fingerprint(self, name: str, stage: Stage, /, **settings: Any) -> InputFunction:
        """As `FingerprintWriter.declare`. The study is locked before its first job is planned."""
        update_fingerprint = self.writer.declare(name, stage, **settings)

        def get_fingerprint(wildcards: Any) -> str:
            with exit_on_error():
                if self.workflow.is_main_process and self.executes_jobs and not self.has_lock:
                    acquire_lock(self.root)
                    self.has_lock = True
                return update_fingerprint(wildcards)

        return get_fingerprint
