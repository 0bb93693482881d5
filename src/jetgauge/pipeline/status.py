"""The progress of a study: its finished, running, failed and remaining jobs."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from jetgauge.pipeline.job_logs import describe_failure, list_unfinished_jobs
from jetgauge.pipeline.locks import is_locked

COLLECTING_RULES = ("all", "total")  # rows of Snakemake's job statistics that are no jobs


def describe_status(root: str, dry_run_output: str) -> Iterator[str]:
    """Yield the lines of the report. Snakemake's dry run lists the jobs that remain."""
    is_running, jobs = is_locked(root), list_unfinished_jobs(root)
    logs = (path for path in Path(root, "logs").rglob("*.log") if not path.is_symlink())
    finished = Counter(path.relative_to(root).parts[1].removesuffix(".log") for path in logs)
    remaining = dict(re.findall(r"(?m)^(\w+) +(\d+)$", dry_run_output))
    remaining = {rule: count for rule, count in remaining.items() if rule not in COLLECTING_RULES}
    running = [job for job in jobs if is_running and not job.has_ended]
    # If no job remains, the failed ones have left the config.
    failed = [job for job in jobs if job not in running and remaining]

    yield f"{root}: {'a run is in progress' if is_running else 'no run is in progress'}"
    yield f"done: {finished.total()}"
    yield from (f"  {stage}: {count}" for stage, count in sorted(finished.items()))
    yield f"running: {len(running)}"
    for job in running:
        idle_minutes = (time.time() - job.modified) / 60
        yield f"  {job.log}: {job.progress or f'last wrote {idle_minutes:.0f} min ago'}"
    yield f"failed: {len(failed)}"
    yield from (f"  {describe_failure(job)}" for job in failed)
    yield f"to do, with the running and failed ones: {sum(map(int, remaining.values()))}"
    yield from (f"  {rule}: {count}" for rule, count in remaining.items())
