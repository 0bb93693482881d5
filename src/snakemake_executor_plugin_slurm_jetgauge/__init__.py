"""The executor `slurm-jetgauge`: Snakemake's SLURM executor with another status check.

The check in version 2.8.0 forgets every job after a failed poll, and waits for ever for a job that
was preempted without a requeue, or that SLURM no longer lists.
"""

import shlex
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import snakemake_executor_plugin_slurm as slurm
from snakemake_executor_plugin_slurm import job_status_query
from snakemake_interface_common.exceptions import WorkflowError

common_settings = slurm.common_settings

QUERY_TIMEOUT_SECONDS = 60
UNLISTED = "no longer listed"
FAILED_STATES = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "TIMEOUT")
# SLURM may be about to requeue or to list the job, so these are final only in consecutive polls.
UNCERTAIN_STATES = ("PREEMPTED", "NODE_FAIL", UNLISTED)


@dataclass
class ExecutorSettings(slurm.ExecutorSettings):
    status_command: str | None = field(
        default=None, metadata={"help": "Not used: squeue is asked first, and then sacct."}
    )
    status_timeout: int = field(
        default=3600,
        metadata={"help": "Seconds without a successful poll after which a job counts as failed."},
    )


def query_states(command: str) -> dict[str, str]:
    """Each job's state by its id, from lines such as `12|CANCELLED by 0`."""
    try:
        result = subprocess.run(
            shlex.split(command), capture_output=True, text=True, timeout=QUERY_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(error) from error
    if result.returncode:
        raise OSError(result.stderr.strip() or f"exit status {result.returncode}")
    rows = (line.replace("|", " ").split() for line in result.stdout.splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1}


class Executor(slurm.Executor):
    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """Report the jobs that have ended, and yield the others."""
        if not active_jobs:
            return
        try:
            states = self._poll_states([job.external_jobid for job in active_jobs])
        except OSError as error:
            self.logger.warning(f"squeue failed, and will be repeated: {error}")
            timeout = self.workflow.executor_settings.status_timeout
            for job in active_jobs:
                if (
                    time.monotonic() - job.aux.setdefault("failing_since", time.monotonic())
                    < timeout
                ):
                    yield job
                else:
                    with suppress(WorkflowError):  # SLURM may not answer this either.
                        self.cancel_jobs([job])
                    self._report_failure(job, f"had no status for {timeout} s; squeue: {error}")
            return
        for job in active_jobs:
            job.aux.pop("failing_since", None)
            state, previous_state = states.get(job.external_jobid, UNLISTED), job.aux.get("state")
            job.aux["state"] = state
            is_confirmed = state in UNCERTAIN_STATES and state == previous_state
            if state == "COMPLETED" or (is_confirmed and state == UNLISTED):
                self._report_success(job)  # Snakemake still fails a job whose outputs are missing.
            elif state in FAILED_STATES or is_confirmed:
                self._report_failure(job, f"ended as {state}")
            else:
                yield job

    def _poll_states(self, job_ids: list[str]) -> dict[str, str]:
        """squeue drops a job minutes after its end. sacct keeps it, if there is a database."""
        array_option = " --array" * any("_" in job_id for job_id in job_ids)
        states = query_states(
            job_status_query.query_job_status_squeue(self.run_uuid) + array_option
        )
        if states.keys() >= set(job_ids):
            return states
        try:
            return query_states(job_status_query.query_job_status_sacct(self.run_uuid)) | states
        except OSError:
            return states

    def _report_success(self, job: Any) -> None:
        if (
            job.aux["state"] != UNLISTED
            and not self.workflow.executor_settings.keep_successful_logs
        ):
            job.aux["slurm_logfile"].unlink(missing_ok=True)
        self.report_job_success(job)

    def _report_failure(self, job: Any, reason: str) -> None:
        # Imported here, since every start of Snakemake imports every plugin.
        from jetgauge.pipeline.job_logs import record_failure

        cause = f"SLURM job {job.external_jobid} {reason}"
        for log in job.job.log:
            record_failure(log, cause)
        self.report_job_error(job, msg=f"{cause}. ", aux_logs=[str(job.aux["slurm_logfile"])])
