"""The CPU time that jetgauge adds to a generator: a shard against generating its events alone.

Both run as new processes on one core. Alone, Herwig and Sherpa write to the null device.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from jetgauge.generators import herwig, pythia, sherpa
from jetgauge.generators.programs import EVENT_FILE, Program
from jetgauge.generators.request import GENERATORS, Request
from jetgauge.jets.store import read_provenance

SEED = 1
SHARD = """
import os, sys
from jetgauge.pipeline.process import configure_gc
configure_gc()
from jetgauge.generators.request import Request
from jetgauge.studies.generation import generate_shard
name, setup, seed, jet_count, store = sys.argv[1:]
generate_shard(setup, store, Request(name), label=0, seed=int(seed), jet_count=int(jet_count))
if name != "pythia":  # Two times from one run, so that the system load affects both equally.
    times = os.times()
    print(f"{name}: within the shard {sum(times[:2]) / sum(times[2:4]):+.0%}", file=sys.stderr)
"""
PYTHIA_ALONE = """
import sys, pythia8mc
pythia = pythia8mc.Pythia("", False)
for line in sys.argv[1].splitlines():
    pythia.readString(line)
pythia.init()
for _ in range(int(sys.argv[2])):
    pythia.next()
"""


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def run_generator(name, setup, event_count, temporary_directory):
    if name == "pythia":
        card = (
            pythia.build_card(Request(name), "gluon") + f"Random:setSeed = on\nRandom:seed = {SEED}"
        )
        run_python(PYTHIA_ALONE, card, event_count)
    else:
        run_directory = shutil.copytree(setup / "gluon", temporary_directory / "run")
        (run_directory / EVENT_FILE).symlink_to(os.devnull)
        command = {"herwig": herwig, "sherpa": sherpa}[name].build_command(SEED, str(event_count))
        with redirect_stdout(None):
            Program(name.title(), None).run(command, run_directory)


def measure_cpu_seconds(function, *arguments):
    """The CPU time of the child processes that `function(*arguments)` runs."""
    start = os.times()
    function(*arguments)
    end = os.times()
    return end.children_user + end.children_system - start.children_user - start.children_system


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="such as results/generators/generated")
    parser.add_argument("--generator", choices=GENERATORS, action="append")
    parser.add_argument("--jets", type=int, default=500)
    args = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for name in args.generator or GENERATORS:
        with tempfile.TemporaryDirectory() as directory:
            setup, store = args.directory / name / "setup", Path(directory, "jets.h5")
            shard_time = measure_cpu_seconds(run_python, SHARD, name, setup, SEED, args.jets, store)
            event_count = read_provenance(store)["cut_flow"]["events"]
            baseline = measure_cpu_seconds(run_generator, name, setup, event_count, Path(directory))
        print(f"{name}: {args.jets} jets from {event_count} events in {shard_time:.1f} s;", end=" ")
        print(f"alone {baseline:.1f} s; {shard_time / baseline - 1:+.0%}", flush=True)
