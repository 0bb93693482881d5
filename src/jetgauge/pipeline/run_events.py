"""What the workflow does when a run starts, and when it fails."""

import json
import sys
from importlib import metadata
from pathlib import Path

from jetgauge.config.schema import Config
from jetgauge.io.files import write_atomically
from jetgauge.pipeline.job_logs import describe_failure, list_unfinished_jobs


def write_resolved_config(config: Config, root: str) -> None:
    """The config with every default filled in, and the versions of the installed packages."""
    # Of two copies on sys.path, the first is imported.
    versions = {x.name: x.version for x in reversed([*metadata.distributions()]) if x.name}
    content = {
        "config": config.model_dump(mode="json", warnings=False),
        "versions": {"python": sys.version.split()[0], **dict(sorted(versions.items()))},
    }
    with write_atomically(Path(root, "resolved_config.json")) as partial_path:
        partial_path.write_text(json.dumps(content, indent=1))


def print_failures(root: str, start_time: float) -> None:
    """List the jobs that have failed since the timestamp `start_time`."""
    jobs = [job for job in list_unfinished_jobs(root) if job.modified >= start_time]
    if jobs:
        print(
            "jetgauge: these jobs failed:",
            *map(describe_failure, jobs),
            sep="\n  ",
            file=sys.stderr,
        )
