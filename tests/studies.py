"""Small studies, run as a user runs them."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from jetgauge.jets.bundled import BUNDLED

REPOSITORY = Path(__file__).parents[1]
RUN = [sys.executable, "-c", "from jetgauge.cli import main; main()", "run"]
SMALL = {
    "name": "small",
    "samples": {"pythia": "pythia.npz", "herwig": "herwig.npz"},
    "splits": {"shares": [2, 1, 1], "train": 300},
    "seeds": 1,
    "training": {"epochs": 2, "batch_size": 32, "kept_draws": 3, "ensemble_size": 1},
    "prediction": {"draws": 3},
}


def write_samples(directory, names=("pythia", "herwig"), jets=800):
    for name in names:
        with np.load(BUNDLED[name]) as archive:
            np.savez(directory / f"{name}.npz", X=archive["X"][:jets], y=archive["y"][:jets])


def build_fault_env(**variables):
    """An environment in which faults/sitecustomize.py acts on every Python process."""
    paths = [str(REPOSITORY / "tests/faults"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": ":".join(paths)} | {k: str(v) for k, v in variables.items()}


def start_workflow(directory, config, *arguments, command=RUN, env=None):
    """The workflow in a process group of its own. It prints to run.log."""
    (directory / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    with (directory / "run.log").open("w") as log:
        return subprocess.Popen(
            [*command, "--configfile", "study.yaml", "--cores", "1", *arguments],
            cwd=directory,
            env=os.environ | (env or {}),
            stdout=log,
            stderr=log,
            start_new_session=True,
            # A shell makes its background commands, and all their children, ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )


def run_workflow(directory, config, *arguments, succeeds=True, **options):
    status = start_workflow(directory, config, *arguments, **options).wait()
    output = (directory / "run.log").read_text()
    assert (status == 0) == succeeds, output[-4000:]
    return output


def read_result_tables(results):
    """Every table and every figure's numbers as text, without the speeds."""
    paths = [*results.glob("tables/**/*.csv"), *results.glob("figures/**/*.csv")]
    return {
        path.relative_to(results): pd.read_csv(path, dtype=str)
        .drop(columns="jets_per_second", errors="ignore")
        .to_csv()
        for path in paths
    }


def wait_until(condition, timeout=120):
    deadline = time.time() + timeout
    while not condition():
        assert time.time() < deadline
        time.sleep(0.05)
