"""Time and memory of each command and each study, on solvable jets and on ten times as many.

The tagger is the small PFN with one epoch, so that the training hides no other cost.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import yaml

TRAINING = "--tagger pfn --preset small --epochs 1 --ensemble-size 2"
COMMANDS = [
    "generate-shower -o first.h5 --jet-count {jet_count} --seed 1",
    "generate-shower -o second.h5 --jet-count {jet_count} --seed 2 --alpha 0.33",
    "generate-shower -o data.h5 --jet-count {jet_count} --seed 3 --alpha 0.31",
    "inspect first.h5",
    "convert first.h5 -o copy.h5",
    "observables first.h5 -o observables.csv",
    f"train first.h5 {TRAINING} -o model.pt",
    "predict model.pt second.h5 -o scores.csv",
    "evaluate scores.csv",
    f"train --sample first=first.h5 --sample second=second.h5 {TRAINING} -o joint.pt",
    "fit-data joint.pt data.h5",
]


def create_studies(jet_count):
    """The config and the targets of each study."""
    samples = {"first": "first.h5", "second": "second.h5"}
    shared = {"samples": samples, "taggers": ["pfn"], "preset": "small", "seeds": 1}
    shared["training"] = {"epochs": 1, "ensemble_size": 2}
    groups = {"generator": ["second"], "scale": ["scaled"]}
    budget = {"uncertainties": {"nominal_sample": "first", "groups": groups}}
    budget["samples"] = samples | {"scaled": {"base_sample": "first", "momentum_scale": 1.01}}
    fit = {"samples": samples | {"data": "data.h5"}, "data_fit": {"regions": ["data"]}}
    fit["interpolation"] = {"pairs": [["first", "second"]]}
    sizes = {
        "train": jet_count // 4 * 2,
        "validation": jet_count // 20 * 2,
        "test": jet_count // 20 * 2,
    }
    limit = {"sample": "first", "taggers": ["pfn"], "epochs": 1, "surrogate": {"epochs": 1}}
    limit |= {"synthetic": sizes, "training_sizes": [200], "constituents": [5]}
    return {
        "uncertainty": (shared | budget, ["uncertainty_budget"]),
        "interpolation": (shared | fit, ["scale_factors", "interpolation_performance"]),
        "limit": (shared | {"limit": limit | {"closure_sizes": [200]}}, ["limit_roc"]),
    }


def measure_command(directory, *arguments):
    """The memory is that of the largest single process."""
    command = [sys.executable, "-c", "import jetgauge.cli as c; exit(c.main())", *arguments]
    start_time = time.perf_counter()
    with (directory / "run.log").open("w") as log:
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((directory / "run.log").read_text()[-3000:])
    return {
        "seconds": time.perf_counter() - start_time,
        "core_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    }


def measure_tasks(directory, jet_count, study_names, core_count):
    """Yield the name and the measurements of each command, and then of each study."""
    for command in COMMANDS:
        arguments = command.format(jet_count=jet_count).split()
        name = "train --sample" if "--sample" in arguments else arguments[0]
        yield name, measure_command(directory, *arguments)
    for name in study_names:
        config, targets = create_studies(jet_count)[name]
        (directory / "study.yaml").write_text(yaml.safe_dump(config | {"name": name}))
        options = ["--configfile", "study.yaml", "--cores", str(core_count)]
        yield f"{name} study", measure_command(directory, "run", *targets, *options)


def main():
    studies = list(create_studies(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jet-count", type=int, default=10_000, help="of the smaller input")
    parser.add_argument("--studies", nargs="*", choices=studies, default=studies)
    parser.add_argument("--cores", type=int, default=2)
    args = parser.parse_args()
    tables = {}
    for jet_count in (args.jet_count, 10 * args.jet_count):
        with tempfile.TemporaryDirectory() as directory:
            tasks = measure_tasks(Path(directory), jet_count, args.studies, args.cores)
            tables[jet_count] = pd.DataFrame(dict(tasks)).T
    small, large = tables.values()
    table = pd.concat(tables, axis=1)
    table["ratio", "seconds"] = large["seconds"] / small["seconds"]
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
