"""A study through profiles/slurm on a real SLURM, which `make test-slurm` starts."""

import os
import re
import shutil
import subprocess
import sys
import time

import pytest
from studies import (
    REPOSITORY,
    SMALL,
    build_fault_env,
    read_result_tables,
    run_workflow,
    start_workflow,
    wait_until,
    write_samples,
)

from jetgauge.pipeline.provenance import read_record

pytestmark = pytest.mark.slurm

GPU_RULES = {"train_single", "score_model", "score_thresholds"}
CONFIG = SMALL | {"samples": {"pythia": "pythia.npz"}, "seeds": 3}
FRESH = {"generator": "pythia", "jets": 4, "shard_jets": 2}
MODEL = "results/small/models/bpn_lite/pythia/seed0/model.pt"


def write_profile(directory, **settings):
    """The shipped profile, edited as a user would, and polling more often."""
    text = (REPOSITORY / "profiles/slurm/config.yaml").read_text()
    # A key that the shipped profile only mentions in a comment is enabled.
    settings = {"slurm_account": "lab", "slurm_partition": "cpu", "gpu_partition": "gpu"} | settings
    settings["seconds-between-status-checks"] = 2
    for key, value in settings.items():
        text, count = re.subn(rf"(?m)^( *)(?:# )?({key}:) \S+", rf"\1\2 {value}", text)
        assert count == 1
    (directory / "slurm").mkdir()
    (directory / "slurm/config.yaml").write_text(text)
    return "--profile", "slurm"


def list_submitted_jobs(directory):
    """What SLURM knows of the jobs from `directory`, in order of submission."""
    lines = subprocess.check_output(["scontrol", "--oneliner", "show", "job"], text=True)
    matching_lines = (line for line in lines.splitlines() if f"WorkDir={directory} " in line)
    jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in matching_lines]
    for job in jobs:
        job["rule"] = re.match(r"rule_(.+?)(_wildcards|$)", job["Comment"])[1]
        job["gpu"] = "gpu" in job.get("TresPerJob", "")
    return sorted(jobs, key=lambda job: int(job["JobId"]))


def get_time_limit(job):
    hours, rest = job["TimeLimit"].split(":")[:2]
    return 60 * int(hours) + int(rest)


def test_study_survives_cancellation_time_limit_and_requeue(tmp_path):
    directory, local, stall = (tmp_path / name for name in ("on cluster", "local", "stall"))
    for each in (directory, local, stall):
        each.mkdir()
        write_samples(each, ["pythia"])
    faults = {
        "seed0": ["scancel", "{}"],
        "seed1": ["scontrol", "update", "JobId={}", "TimeLimit=1"],
        "seed2": ["scontrol", "requeue", "{}"],
    }
    for seed in faults:
        (stall / seed).touch()
    resumed = tmp_path / "resumed"
    env = build_fault_env(STALL=stall, MOCK_GPU=1, RESUMED=resumed, JETGAUGE_CHECKPOINT_SECONDS=0)
    workflow, faulted_jobs = (
        start_workflow(directory, CONFIG, *write_profile(directory), env=env),
        {},
    )
    deadline = time.time() + 1500
    while workflow.poll() is None:
        assert time.time() < deadline
        time.sleep(1)
        for trigger in stall.glob("*.job*"):
            seed, job = trigger.name.split(".job")
            if seed not in faulted_jobs:
                subprocess.run([word.format(job) for word in faults[seed]], check=True)
                faulted_jobs[seed] = job
    assert workflow.returncode == 0, (directory / "run.log").read_text()[-4000:]

    jobs = list_submitted_jobs(directory)
    assert {job["rule"] for job in jobs} == GPU_RULES | {"store_files", "compute_observables"}
    for job in jobs:
        on_gpu = job["rule"] in GPU_RULES
        assert (job["gpu"], job["Partition"]) == (on_gpu, "gpu" if on_gpu else "cpu"), job
        assert job["Account"] == "lab"
    by_id = {job["JobId"]: job for job in jobs}
    for seed, state in (("seed0", "CANCELLED"), ("seed1", "TIMEOUT")):
        first, second = (
            job for job in jobs if job["Comment"] == by_id[faulted_jobs[seed]]["Comment"]
        )
        assert (first["JobState"], second["JobState"]) == (state, "COMPLETED")
        assert int(second["MinMemoryNode"][:-1]) == 2 * int(first["MinMemoryNode"][:-1])
        assert get_time_limit(second) == 2 * get_time_limit(by_id[faulted_jobs["seed0"]])
    requeued = by_id[faulted_jobs["seed2"]]
    assert (requeued["JobState"], requeued["Restarts"]) == ("COMPLETED", "1")
    assert len(set(resumed.read_text().split())) == 3
    assert re.search(
        "mock GPU [01]",
        (directory / "results/small/logs/models/bpn_lite/pythia/seed0.log").read_text(),
    )

    assert "Nothing to be done" in run_workflow(directory, CONFIG, "--profile", "slurm")
    assert "Nothing to be done" in run_workflow(directory, CONFIG)
    run_workflow(local, CONFIG)
    assert read_result_tables(directory / "results/small") == read_result_tables(
        local / "results/small"
    )


def test_generation_asks_for_cpus(tmp_path):
    config = {"name": "small", "samples": {"fresh": FRESH}}
    run_workflow(tmp_path, config, "jets", *write_profile(tmp_path))
    requests = {
        (job["rule"], job["gpu"], job["Partition"]) for job in list_submitted_jobs(tmp_path)
    }
    rules = ("prepare_generator", "generate_shard", "store_shards")
    assert requests == {(rule, False, "cpu") for rule in rules}


def test_job_that_cannot_use_its_gpu_fails_at_once(tmp_path):
    write_samples(tmp_path, ["pythia"])
    run_workflow(tmp_path, CONFIG, MODEL, *write_profile(tmp_path, retries=0), succeeds=False)
    log = (tmp_path / "results/small/logs/models/bpn_lite/pythia/seed0.log").read_text()
    assert log.splitlines()[1].startswith("jetgauge: this job was given a GPU and cannot use it")


def test_use_gpus_0_runs_on_cpus(tmp_path, monkeypatch):
    write_samples(tmp_path, ["pythia"])
    run_workflow(tmp_path, CONFIG, MODEL, *write_profile(tmp_path, use_gpus=0))
    assert [(job["gpu"], job["Partition"]) for job in list_submitted_jobs(tmp_path)] == [
        (False, "cpu")
    ] * 2
    monkeypatch.chdir(tmp_path)
    record = read_record(MODEL)
    assert record["hardware"]["device"] == "cpu"
    assert record["slurm_job"] == list_submitted_jobs(tmp_path)[-1]["JobId"]


def test_gres_replaces_gpus_and_stays_off_cpu_jobs(tmp_path):
    write_samples(tmp_path, ["pythia"])
    profile = write_profile(tmp_path, gres='"gpu:1"', max_runtime='"0.1h"')
    run_workflow(tmp_path, CONFIG, MODEL, *profile, env=build_fault_env(MOCK_GPU=1))
    store, training = list_submitted_jobs(tmp_path)
    assert not store["gpu"] and "TresPerNode" not in store
    assert not training["gpu"] and "gpu:1" in training["TresPerNode"]
    assert training["Partition"] == "gpu" and get_time_limit(training) == 6
    log = (tmp_path / "results/small/logs/models/bpn_lite/pythia/seed0.log").read_text()
    assert re.search("mock GPU [01]", log)


# The first attempt waits for a fault, or for the file `released`.
WAITING_RULE = """
rule wait_once:
    output: "done"
    log: "wait.log"
    shell: "if mkdir started; then until [ -e released ]; do sleep 1; done; fi; touch done"
"""


def start_waiting_job(directory, squeue_condition="false", **settings):
    """Returns the workflow and its running job's id. squeue fails while its condition holds."""
    squeue = directory / "bin/squeue"
    squeue.parent.mkdir()
    squeue.write_text(
        f'#!/bin/sh\nif {squeue_condition}; then echo "Socket timed out" >&2; exit 1; fi\n'
        f'exec {shutil.which("squeue")} "$@"\n'
    )
    squeue.chmod(0o755)
    (directory / "Snakefile").write_text(WAITING_RULE)
    workflow = start_workflow(
        directory,
        {"name": "waiting"},
        *write_profile(directory, **settings),
        command=[sys.executable, "-m", "snakemake"],
        env={"PATH": f"{squeue.parent}:{os.environ['PATH']}"},
    )
    wait_until((directory / "started").exists)
    return workflow, list_submitted_jobs(directory)[0]["JobId"]


def test_run_continues_after_failed_polls(tmp_path):
    workflow, _ = start_waiting_job(tmp_path, "[ ! -e released ]")
    wait_until(lambda: (tmp_path / "run.log").read_text().count("Socket timed out") > 5)
    (tmp_path / "released").touch()
    assert workflow.wait(120) == 0 and (tmp_path / "done").exists()
    assert [job["JobState"] for job in list_submitted_jobs(tmp_path)] == ["COMPLETED"]


def test_run_fails_with_the_cause_if_no_poll_succeeds(tmp_path):
    settings = {"retries": 0, "slurm-jetgauge-status-timeout": 10}
    workflow, _ = start_waiting_job(tmp_path, "[ -e started ]", **settings)
    assert workflow.wait(120) != 0
    assert "had no status for 10 s; squeue: Socket timed out" in (tmp_path / "run.log").read_text()
    wait_until(lambda: list_submitted_jobs(tmp_path)[0]["JobState"] == "CANCELLED")


@pytest.mark.parametrize(
    ("command", "state"),
    [
        ("scancel {}", "CANCELLED"),
        ("sbatch -p urgent --exclusive --chdir=/ --output=/dev/null --wrap=true", "PREEMPTED"),
    ],
)
def test_cancelled_or_preempted_job_is_submitted_again(tmp_path, command, state):
    workflow, job_id = start_waiting_job(tmp_path)
    subprocess.run(command.format(job_id).split(), check=True)
    assert workflow.wait(180) == 0 and (tmp_path / "done").exists()
    assert [job["JobState"] for job in list_submitted_jobs(tmp_path)] == [state, "COMPLETED"]
    assert f"SLURM job {job_id} ended as {state}" in (tmp_path / "run.log").read_text()


def test_run_continues_if_slurm_no_longer_lists_its_job(tmp_path):
    workflow, _ = start_waiting_job(tmp_path, "[ -e done ] && exit 0")
    (tmp_path / "released").touch()
    assert workflow.wait(120) == 0 and len(list_submitted_jobs(tmp_path)) == 1
