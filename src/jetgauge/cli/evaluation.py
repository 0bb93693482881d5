"""The command that evaluates a file of scores."""

import json
import math
from pathlib import Path
from typing import Any

import jetgauge
from jetgauge.cli.arguments import Arguments, add_command
from jetgauge.io.errors import add_error_context
from jetgauge.settings import DEFAULT_SPECTRA, MAX_ENSEMBLE_SIZE


def evaluate_scores(args: Arguments) -> None:
    """Print AUC, rejections and calibration as JSON, from columns label, mu and optional weight."""
    from jetgauge.io.numeric_csv import read_numeric_columns

    names = [f"mu_replica{index}" for index in range(MAX_ENSEMBLE_SIZE)]
    is_default = args.reweight_spectra is None  # Then a file without the column pt is fine.
    variables = DEFAULT_SPECTRA if is_default else [x.lower() for x in args.reweight_spectra]
    required = ("label", "mu", *(() if is_default else variables))
    columns = read_numeric_columns(
        args.file, required, ("weight", *DEFAULT_SPECTRA * is_default, *names)
    )
    replicas = [columns[name] for name in names if name in columns]
    with add_error_context(args.file):
        metrics = jetgauge.evaluate(
            *(columns[name] for name in ("label", "mu")),
            columns.get("weight"),
            spectra={name: columns[name] for name in variables if name in columns},
            replicas=replicas if len(replicas) > 1 else None,
        )
    # JSON has no infinity: an unbounded rejection is null, and its lower bound is a separate key.
    metrics = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    print(json.dumps(metrics, indent=2))


def add_commands(commands: Any) -> None:
    add_arg = add_command(commands, "evaluate", evaluate_scores)
    add_arg("file", "a CSV file of scores", type=Path)
    add_arg(
        "--reweight-spectra",
        "the columns in which the classes' spectra are matched (default: pt, if the file has it)",
        nargs="*",
        metavar="COLUMN",
    )
