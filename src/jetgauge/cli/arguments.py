"""The options that several commands share."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import jetgauge
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.inputs import Cuts, Input
from jetgauge.jets.mapping import load_mapping
from jetgauge.settings import Device, ExtraFeatures, Hardware, Precision

type Arguments = argparse.Namespace
type AddArgument = Callable[..., None]
JETS_HELP = "a file of jets or events, a jet store, or bundled:pythia, :herwig or :sherpa"
MODEL_HELP = "a model file, or bundled:quark_gluon"


def add_command(
    commands: Any, name: str, function: Callable[..., None], output: tuple[str, str] | None = None
) -> AddArgument:
    """Add a subcommand, and return a function that adds an argument to it.

    `output` is the metavar of --output, and its format as `check_replaceable` names it.
    """
    subparser = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
    subparser.set_defaults(function=function)
    if output:
        subparser.add_argument("-o", "--output", type=Path, required=True, metavar=output[0])
        subparser.set_defaults(output_format=output[1])

    def add_arg(name: str, help: str, **options: object) -> None:
        if options.get("default") is not None:
            help += " (default: %(default)s)"
        subparser.add_argument(name, help=help, **options)

    return add_arg


def add_input_options(add_arg: AddArgument) -> None:
    """Add the options that `create_input` reads."""
    add_arg("--column-mapping", "which columns hold what", type=Path, metavar="M.yaml")
    add_arg("--jet-collection", "the jets to read, in a file that has several", metavar="NAME")
    for side, label in (("signal", 1), ("background", 0)):
        help_text = f"the classes with label {label}, by name or number"
        add_arg(f"--{side}-classes", help_text, nargs="+", metavar="CLASS")
    add_arg("--labels", "an .npy file with a label for each jet of an array", type=Path)
    add_arg("--label", "of every jet: 1 is signal, 0 background", type=int, choices=(0, 1))
    pt_help = f"events: the leading jet's pT in GeV (default: {Cuts.pt[0]} {Cuts.pt[1]})"
    add_arg("--radius", f"events: the anti-kT radius (default: {Cuts.radius})", type=float)
    add_arg("--pt", pt_help, type=float, nargs=2, metavar=("MIN", "MAX"))
    add_arg(
        "--max-rapidity",
        f"events: its largest |y| (default: {Cuts.max_rapidity})",
        type=float,
    )
    add_arg("--max-eta", "events: its largest |eta| (default: any)", type=float)
    add_arg("--weight", "the event weight to use (default: the nominal one)", metavar="NAME")


def create_input(path: Path, args: Arguments, features: ExtraFeatures = ExtraFeatures()) -> Input:
    """`features` names further columns to read."""
    cuts = {
        field.name: value for field in fields(Cuts) if (value := vars(args)[field.name]) is not None
    }
    return Input(
        path,
        args.label,
        args.labels,
        Cuts(**cuts) if cuts else None,
        args.weight,
        column_mapping=args.column_mapping and load_mapping(args.column_mapping),
        particle_columns=tuple(features.particles),
        jet_columns=tuple(features.jets),
        jet_collection=args.jet_collection,
        signal_classes=args.signal_classes or (),
        background_classes=args.background_classes or (),
    )


def add_hardware_options(add_arg: AddArgument) -> None:
    add_arg("--threads", "CPU threads (default: all)", type=int)
    add_arg("--device", "the compute device", choices=get_args(Device), default=Hardware.device)
    precisions = {"choices": get_args(Precision), "default": Hardware.precision}
    add_arg("--precision", "auto is bf16 where it is native, else fp32", **precisions)


def create_hardware(args: Arguments) -> Hardware:
    return Hardware(args.device, args.precision, args.threads)


def parse_path(text: str) -> Path:
    prefix, _, name = text.partition(":")
    try:
        return jetgauge.bundled(name) if prefix.lower() == "bundled" and name else Path(text)
    except JetgaugeError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def create_range_parser(limit: float) -> Callable[[str], float]:
    """An argparse type for numbers in [0, `limit`)."""

    def parse_number(text: str) -> float:
        with suppress(ValueError):
            if 0 <= (value := float(text)) < limit:
                return value
        bound = f" and below {limit:g}" * (limit < math.inf)
        raise argparse.ArgumentTypeError(f"must be at least 0{bound}, not {text}")

    return parse_number
