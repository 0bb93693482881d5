"""The commands that act on a study's results directory."""

import logging
import sys
from pathlib import Path
from typing import Any

from jetgauge.cli.arguments import Arguments, add_command
from jetgauge.io.errors import JetgaugeError, add_error_context

log = logging.getLogger(__name__)


def plot_figures(args: Arguments) -> None:
    """Redraw figures from a results directory alone."""
    from pydantic import ValidationError

    from jetgauge.config.base import describe_validation_error
    from jetgauge.config.figures import Figures
    from jetgauge.io.yaml_files import read_yaml
    from jetgauge.pipeline.redrawing import redraw_figures

    options = None
    if args.configfile:
        config = read_yaml(args.configfile)
        with add_error_context(args.configfile):
            if not isinstance(config, dict) or "figures" not in config:
                raise JetgaugeError("has no section figures")
            try:
                options = Figures.model_validate(config["figures"])
            except ValidationError as error:
                message = describe_validation_error(error.errors()[0])
                raise JetgaugeError(f"figures: {message}") from None
    for path in redraw_figures(args.directory, args.figures, options):
        log.info("%s", path)


def verify_results(args: Arguments) -> None:
    """Check every file of a results directory against its recorded checksum."""
    from jetgauge.pipeline.verification import find_mismatches, list_records

    mismatches = [f"{path}: {reason}" for path, reason in find_mismatches(args.directory)]
    if mismatches:
        print(*mismatches, sep="\n", file=sys.stderr)
        raise JetgaugeError(f"{args.directory} differs from its records in {len(mismatches)} files")
    print(f"all {len(list_records(args.directory))} results match their records")


def add_commands(commands: Any) -> None:
    directory = {"type": Path, "metavar": "RESULTS_DIR"}
    add_arg = add_command(commands, "plot", plot_figures)
    add_arg("directory", "results/NAME, or a copy of it", **directory)
    add_arg("figures", "the figures' names (default: all)", nargs="*", metavar="FIGURE")
    add_arg("--configfile", "a config whose section figures sets their look", type=Path)
    add_command(commands, "verify", verify_results)("directory", "results/NAME", **directory)
