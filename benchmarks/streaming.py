"""Time and memory of sampling, scoring and training, for two sizes under one memory cap.

Each step calls the function of a workflow job in a new process. The surrogate is minimal, so that
data handling dominates the measurement, but it samples jets of realistic multiplicity.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import jetgauge
from jetgauge.jets.bundled import BUNDLED

JOB = """
import json, pkgutil, sys
from pydantic import validate_call
from jetgauge.pipeline.process import configure_gc
configure_gc()
validate_call(pkgutil.resolve_name(sys.argv[1]))(**json.loads(sys.argv[2]))
"""
WRITE_GRID = "jetgauge.studies.limit.views:write_grid"
TRAIN = "jetgauge.studies.limit.methods.surrogate:train_model"
SAMPLE = "jetgauge.studies.limit.jobs.likelihoods:sample_shard"
SCORE = "jetgauge.studies.limit.jobs.likelihoods:score_likelihoods"
HARDWARE = {"device": "cpu", "threads": 1}
SURROGATE = {"layers": 1, "width": 16, "heads": 1, "epochs": 1, "learning_rate": 0.02}
VIEW = {"splits": {"shares": [98, 1, 1]}, "particles": 128}
TRAINING = {"grid": "grid.json", "view": VIEW, "seed": 0, "hardware": HARDWARE}


def measure_job(function, cap_mb, **arguments):
    """The CPU seconds and the peak memory in MB of `function`, given as MODULE:NAME."""
    with Path("log").open("w") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-c", JOB, function, json.dumps(arguments)],
            stdout=log_file,
            stderr=log_file,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap_mb << 20,) * 2),
        )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{function} failed with a cap of {cap_mb} MB:\n{Path('log').read_text()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def iterate_steps(jet_count):
    """Yield the name, the function and the arguments of each step."""
    files = {"store": "synthetic.h5", "likelihoods": "likelihoods.h5"}
    shared = files | {"model": "first.pt", "hardware": HARDWARE}
    yield "sampling", SAMPLE, shared | {"shard": {"per_class": jet_count // 2, "seed": 1}}
    yield "scoring", SCORE, shared | {"view": VIEW, "constituents": [], "names": {"split": "train"}}
    second_fit = {"store": "synthetic.h5", "model": "second.pt", "settings": SURROGATE}
    yield "training", TRAIN, TRAINING | second_fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jets", type=int, nargs="+", default=[100_000, 1_000_000])
    # Importing the CUDA build of torch 2.16 alone allocates about 700 MB.
    parser.add_argument("--cap", type=int, default=1600, help="MB of allocated memory")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        jetgauge.convert([BUNDLED["pythia"]], "real.h5")
        measure_job(WRITE_GRID, args.cap, store="real.h5", grid="grid.json", splits={}, radius=None)
        first_fit = {"store": "real.h5", "model": "first.pt", "settings": SURROGATE | {"epochs": 3}}
        measure_job(TRAIN, args.cap, **TRAINING, **first_fit)
        print("| work | jets | CPU time | peak memory |\n|---|--:|--:|--:|")
        for jet_count in args.jets:
            for step, function, arguments in iterate_steps(jet_count):
                seconds, peak_mb = measure_job(function, args.cap, **arguments)
                print(f"| {step} | {jet_count:,} | {seconds:.0f} s | {peak_mb:,} MB |", flush=True)
