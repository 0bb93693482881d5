"""The commands that set up and run the workflow."""

import argparse
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jetgauge.cli.arguments import Arguments, add_command
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.yaml_files import read_yaml
from jetgauge.pipeline.installation import WORKFLOW_DIRECTORY, copy_examples

if TYPE_CHECKING:
    import pandas as pd

    from jetgauge.config.schema import Config

log = logging.getLogger(__name__)

SNAKEMAKE_COMMAND = [sys.executable, "-m", "snakemake", "-s", str(WORKFLOW_DIRECTORY / "Snakefile")]


def initialize_directory(args: Arguments) -> None:
    """Copy the example configs and the cluster profile into the current directory."""
    log.info("\n".join(map(str, copy_examples(Path()))) or "all example files already exist")


def run_workflow(snakemake_arguments: Sequence[str]) -> None:
    """Run the workflow in the current directory. All arguments go to Snakemake.

    Without --configfile, it reads config/config.yaml here, or runs the demo if there is none.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", default=[])
    # Snakemake would hang on nested aliases before the workflow could reject them.
    for path in filter(os.path.isfile, parser.parse_known_args(snakemake_arguments)[0].configfile):
        read_yaml(path)
    os.execv(sys.executable, [*SNAKEMAKE_COMMAND, *snakemake_arguments])


def load_config(path: Path | None) -> tuple[Path, Config]:
    """Without a `path`, the config that `run` would read."""
    from jetgauge.config.schema import parse_config

    default_path = Path("config", "config.yaml")
    path = path or (default_path if default_path.exists() else WORKFLOW_DIRECTORY / default_path)
    raw = read_yaml(path)
    with add_error_context(path):
        if not isinstance(raw, dict):
            raise JetgaugeError("must be a mapping of keys to values")
        return path, parse_config(raw)


def run_dry(config_path: Path, *options: str) -> str:
    """The output of Snakemake's dry run."""
    command = [*SNAKEMAKE_COMMAND, "--configfile", str(config_path), "--dry-run", "--cores", "1"]
    dry_run = subprocess.run([*command, *options], capture_output=True, text=True)
    if dry_run.returncode:
        raise JetgaugeError(f"the workflow cannot be planned:\n{dry_run.stderr.strip()}")
    return dry_run.stdout + dry_run.stderr


def print_status(args: Arguments) -> None:
    """Show a study's finished, running, failed and remaining jobs."""
    from jetgauge.pipeline.status import describe_status

    path, config = load_config(args.configfile)
    print(*describe_status(f"results/{config.name}", run_dry(path, "--quiet", "rules")), sep="\n")


def estimate_jobs(
    configfile: Path | None, targets: Sequence[str] = (), profile: Path | None = None
) -> pd.DataFrame:
    """`pipeline.estimates.tabulate_jobs` for a run from the start."""
    from jetgauge.pipeline.estimates import tabulate_jobs

    path, config = load_config(configfile)
    options = ["--profile", str(profile)] if profile else []
    return tabulate_jobs(run_dry(path, *options, "--forceall", "--", *targets), config)


def print_estimate(args: Arguments) -> None:
    """Estimate a study's hours, memory and disk by stage, without running it."""
    from jetgauge.pipeline.estimates import format_stages

    print(format_stages(estimate_jobs(args.configfile, args.targets, args.profile)))


def add_commands(commands: Any) -> None:
    add_command(commands, "run", run_workflow)
    add_command(commands, "init", initialize_directory)
    config_help = "the study's config (default: that of run)"
    add_command(commands, "status", print_status)("--configfile", config_help, type=Path)
    add_arg = add_command(commands, "estimate", print_estimate)
    add_arg("--configfile", config_help, type=Path)
    add_arg("--profile", "a cluster's profile, which decides the jobs that get a GPU", type=Path)
    add_arg("targets", "the workflow's targets (default: all)", nargs="*", metavar="TARGET")
