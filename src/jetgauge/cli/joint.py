"""The command that fits a joint model to data, and the options of joint models in the others."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

import jetgauge
from jetgauge.cli.arguments import (
    JETS_HELP,
    AddArgument,
    Arguments,
    add_command,
    add_input_options,
    create_input,
    parse_path,
)
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.settings import Hardware

log = logging.getLogger(__name__)


def fit_data(args: Arguments) -> None:
    """Fit a joint model to unlabelled jets. Prints the signal fraction and r as JSON."""
    from jetgauge.evaluation.data_fit import MIN_P_VALUE, fit_regions, summarize_fit
    from jetgauge.evaluation.joint import concatenate_outputs
    from jetgauge.jets.readers import iterate_jets
    from jetgauge.training.joint import compute_joint_outputs, get_fit_reference

    if len({path.resolve() for path in args.files}) < len(args.files):
        raise JetgaugeError("a file is given twice, and the regions must hold different jets")
    model, regions = jetgauge.load_model(args.model, args.tagger), []
    hardware = Hardware(args.device, args.precision, args.threads)
    with add_error_context(args.model):
        reference = get_fit_reference(model)
    for path in args.files:
        chunks = []
        for jets in iterate_jets(create_input(path, args, model.network.inputs.extra_features)):
            with add_error_context(f"{args.model} on {path}"):
                chunks.append(compute_joint_outputs(model, jets, hardware))
        regions.append(concatenate_outputs(chunks))
    with add_error_context(f"{args.model} on {', '.join(map(str, args.files))}"):
        summary = summarize_fit(fit_regions(reference, regions), model.samples)
    # One key on each line, so that the verdict is on the first.
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in summary.items())
    print("{" + ",\n ".join(lines) + "}")
    if summary["p_value"] < MIN_P_VALUE:
        log.warning("%s", summary["verdict"])


def get_sample_files(args: Arguments) -> dict[str, Path]:
    """The --sample options of `train` by name. Empty if it trains on one file."""
    from jetgauge.evaluation.joint import name_cells

    if (args.file is None) == (args.sample is None):
        raise JetgaugeError("give either one file, or --sample NAME=FILE for each of several")
    if args.sample is None:
        return {}
    name_cells([name for name, _ in args.sample])
    if len(dict(args.sample)) < len(args.sample):
        raise JetgaugeError(f"--sample repeats a name: {', '.join(x for x, _ in args.sample)}")
    if args.labels:
        raise JetgaugeError("--labels fits one file; convert each sample to a jet store first")
    return dict(args.sample)


def _parse_sample(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(f"must be NAME=FILE, not {text!r}")
    return name, parse_path(path)


def add_training_options(add_arg: AddArgument) -> None:
    add_arg(
        "--sample",
        "a sample of a joint model, instead of one file; repeat it, and r = 0 is the first",
        type=_parse_sample,
        action="append",
        metavar="NAME=FILE",
    )


def add_prediction_options(add_arg: AddArgument) -> None:
    add_arg(
        "--mixture",
        "a joint model's r is the fraction of a mixture, instead of a geometric exponent",
        action="store_true",
    )
    add_arg(
        "--reweight-from",
        "add a joint model's factors on the weights that carry jets of SAMPLE to r",
        metavar="SAMPLE",
    )


def add_fit_command(commands: Any) -> AddArgument:
    add_arg = add_command(commands, "fit-data", fit_data)
    add_input_options(add_arg)
    add_arg("model", "a joint model, from train --sample", type=parse_path)
    add_arg("files", f"one for each region: {JETS_HELP}", type=parse_path, nargs="+")
    add_arg("--tagger", "the class of a custom tagger's model", metavar="MODULE:CLASS")
    return add_arg
