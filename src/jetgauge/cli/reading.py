"""The commands that read jets and need no model."""

import logging
import math
from typing import Any

import jetgauge
from jetgauge.cli.arguments import (
    JETS_HELP,
    Arguments,
    add_command,
    add_input_options,
    create_input,
    create_range_parser,
    parse_path,
)
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.observable_names import FURTHER_OBSERVABLES

log = logging.getLogger(__name__)


def convert_files(args: Arguments) -> None:
    """Write the jets of one or more files to a jet store."""
    if args.labels and len(args.files) > 1:
        raise JetgaugeError(
            f"--labels {args.labels} requires exactly one input file, got {len(args.files)}"
        )
    files = [create_input(path, args) for path in args.files]
    log.info("wrote %d jets", jetgauge.convert(files, args.output, args.min_pt))


def write_observables(args: Arguments) -> None:
    """Write each jet's kinematics and high-level observables as CSV."""
    from jetgauge.io.tables import write_jet_rows
    from jetgauge.jets.readers import iterate_jets

    chunks = iterate_jets(create_input(args.file, args))
    rows = ((jetgauge.observables(jets, args.observables or ()), jets.weight) for jets in chunks)
    write_jet_rows(rows, args.output)


def inspect_file(args: Arguments) -> None:
    """Say what a file holds and how it would be read, or print a column mapping to complete."""
    from jetgauge.jets.inspection import describe_file

    for line in describe_file(create_input(args.file, args)):
        print(line)


def add_commands(commands: Any) -> None:
    add_arg = add_command(commands, "inspect", inspect_file)
    add_input_options(add_arg)
    add_arg("file", JETS_HELP, type=parse_path)

    add_arg = add_command(commands, "convert", convert_files, ("JETS.h5", "jet store"))
    add_input_options(add_arg)
    add_arg("files", JETS_HELP, nargs="+", type=parse_path, metavar="FILE")
    add_arg(
        "--min-pt",
        "drop constituents below this pT in GeV",
        type=create_range_parser(math.inf),
        default=0.0,
    )

    add_arg = add_command(
        commands, "observables", write_observables, ("OUT.csv", "table of observables")
    )
    add_arg(
        "--observables",
        f"further observables: {', '.join(FURTHER_OBSERVABLES)}",
        nargs="+",
        choices=FURTHER_OBSERVABLES,
        metavar="NAME",
    )
    add_input_options(add_arg)
    add_arg("file", JETS_HELP, type=parse_path)
