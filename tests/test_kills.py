"""A repeatedly killed study ends with the tables of an uninterrupted one: `make test-kills`."""

import os
import random
import signal
import subprocess
import time

import psutil
import pytest
from studies import (
    SMALL,
    build_fault_env,
    read_result_tables,
    run_workflow,
    start_workflow,
    wait_until,
    write_samples,
)

pytestmark = pytest.mark.kills

KILLS = 20
CONFIG = SMALL | {
    "samples": {
        "pythia": "pythia.npz",
        "fresh": {"generator": "pythia", "jets": 120, "shard_jets": 30},
    },
    "splits": {"shares": [2, 1, 1], "train": 40},
    "training": {"epochs": 30, "batch_size": 8, "kept_draws": 3, "ensemble_size": 2},
    "interpolation": {
        "pairs": ["fresh", "pythia"],
        "methods": ["joint", "mixed", "conditional"],
        "r": [0.5],
        "reweighting": {"epochs": 4, "min_coverage": 0, "min_effective_share": 0},
    },
    "limit": {
        "sample": "pythia",
        "splits": {"shares": [2, 1, 1]},
        "surrogate": {"layers": 1, "width": 16, "heads": 2, "max_particles": 10, "epochs": 8},
        "synthetic": {"train": 400, "validation": 100, "test": 200, "shard_jets": 200},
        "taggers": ["pfn"],
        "epochs": 2,
        "training_sizes": [200],
        "constituents": [5],
    },
}
WRITES = {
    "store": r"/jets/\w+\.h5$",
    "generator's setup": r"/setup$",
    "generated shard": r"/generated/.*/1\.h5$",
    "observables": r"/observables/\w+\.h5$",
    "checkpoint": r"/resume/.*\.1\.pt$",
    "model": r"/seed0/model\.pt$",
    "curves": r"/curves\.csv$",
    "reweighter": r"/fold1\.pt$",
    "weights": r"/weights\.h5$",
    "scores": r"/scores/.*\.h5$",
    "grid": r"/grid\.json$",
    "surrogate": r"/surrogates/.*\.pt$",
    "sampled shard": r"/train/1\.jets\.h5$",
    "likelihoods": r"/1\.likelihoods\.h5$",
    "table": r"/tables/performance_summary\.csv$",
    "LaTeX": r"\.tex$",
    "PDF": r"\.pdf$",
    "PNG": r"\.png$",
    "figure's numbers": r"/figures/\w+\.csv$",
    "report": r"report\.html$",
    "record": r"/provenance/models/.*curves\.csv\.json$",
    "fingerprint": r"/fingerprints/.*\.json$",
    "receipt": r"\.receipt$",
    "Snakemake's record": r"\.snakemake/metadata/",
    "Snakemake's mark": r"\.snakemake/incomplete/",
}


def count_started_jobs(directory):
    return len(list(directory.glob("results/small/logs/**/*.log")))


def list_surviving_processes(directory):
    processes = psutil.process_iter(["cwd", "status"])
    return [
        p for p in processes if p.info["cwd"] == str(directory) and p.info["status"] != "zombie"
    ]


def test_kills_at_random_moments_and_in_each_kind_of_write_change_no_table(tmp_path):
    uninterrupted, killed, triggers = (
        tmp_path / name for name in ("uninterrupted", "killed", "triggers")
    )
    for directory in (uninterrupted, killed, triggers):
        directory.mkdir()
    for directory in (uninterrupted, killed):
        write_samples(directory, ["pythia"])
    run_workflow(uninterrupted, CONFIG)

    for name, pattern in WRITES.items():
        (triggers / name).write_text(pattern)
    resumed = tmp_path / "resumed"
    env = build_fault_env(KILL_WRITING=triggers, RESUMED=resumed, JETGAUGE_CHECKPOINT_SECONDS=0.05)
    kill_methods = [
        (os.killpg, signal.SIGKILL),
        (os.kill, signal.SIGKILL),
        (os.killpg, signal.SIGINT),
    ]
    # A moment is a number of started jobs and then a delay, so that a slow machine has them too.
    rng, last = random.Random(0), 0.85 * count_started_jobs(uninterrupted)
    moments = sorted((rng.uniform(0, last), rng.uniform(0, 5)) for _ in range(KILLS))
    while True:
        workflow = start_workflow(killed, CONFIG, env=env)
        while moments and count_started_jobs(killed) < moments[0][0] and workflow.poll() is None:
            time.sleep(0.2)
        try:
            status = workflow.wait(moments[0][1] if moments else None)
            assert status in (0, -signal.SIGKILL), (killed / "run.log").read_text()[-4000:]
            if status == 0:
                break
        except subprocess.TimeoutExpired:
            send, signal_number = kill_methods[len(moments) % len(kill_methods)]
            send(workflow.pid, signal_number)
            moments.pop(0)
            workflow.wait(120)
        wait_until(lambda: not list_surviving_processes(killed), 20)

    assert not moments and not list(triggers.iterdir())
    print(f"{len(resumed.read_text().split())} trainings resumed")
    expected = read_result_tables(uninterrupted / "results/small")
    assert len(expected) > 30 and read_result_tables(killed / "results/small") == expected
    assert not [*killed.glob("results/**/.*.*"), *killed.glob("results/small/resume/*")]
    assert "Nothing to be done" in run_workflow(killed, CONFIG)
