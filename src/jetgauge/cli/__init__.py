"""The `jetgauge` command. Each subcommand imports what it needs, so that --help starts fast."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence

import jetgauge
from jetgauge.cli import evaluation, models, reading, results, shower, workflow
from jetgauge.cli.arguments import Arguments
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.outputs import check_replaceable
from jetgauge.pipeline.process import configure_gc

log = logging.getLogger("jetgauge")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jetgauge", description=jetgauge.__doc__)
    parser.add_argument("--version", action="version", version=jetgauge.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    for module in (workflow, results, reading, shower, models, evaluation):
        module.add_commands(commands)
    return parser


def _check_output(args: Arguments) -> None:
    """Validate --output first, so that a long training does not fail when it saves the model."""
    names = ("file", "model", "labels", "fine_tune", "column_mapping", "preprocess_file")
    inputs = [*getattr(args, "files", ()), *map(vars(args).get, names)]
    inputs += [path for _, path in getattr(args, "sample", None) or ()]
    with add_error_context(args.output, OSError):
        args.output.parent.mkdir(parents=True, exist_ok=True)
    if args.output.is_dir():
        raise JetgaugeError(f"--output {args.output} is a directory")
    if not os.access(args.output.parent, os.W_OK):
        raise JetgaugeError(f"--output {args.output} is not writable")
    check_replaceable(args.output, args.output_format, filter(None, inputs))


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    configure_gc()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        if argv[:1] == ["run"]:
            workflow.run_workflow(argv[1:])
        args = _build_parser().parse_args(argv)
        if "output" in args:
            _check_output(args)
        args.function(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Redirect stdout for Python's flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print("jetgauge: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except (JetgaugeError, OSError) as error:
        print(f"jetgauge: {error}", file=sys.stderr)
        return 1
    return 0
