"""What jobs request from a cluster, and how they share a workstation's GPUs."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import yaml
from studies import REPOSITORY, SMALL, build_fault_env, run_workflow, write_samples

from jetgauge import JetgaugeError
from jetgauge.cli import main
from jetgauge.config.schema import parse_config
from jetgauge.pipeline.gpus import acquire_gpu, list_local_gpus
from jetgauge.pipeline.job_counts import check_job_count
from jetgauge.pipeline.resources import parse_limit
from jetgauge.pipeline.sizes import count_file_jets
from jetgauge.studies.interpolation.plan import InterpolationPlan
from jetgauge.studies.plan import Plan
from jetgauge.studies.sources import Sources

MODELS = [f"results/small/models/bpn_lite/pythia/seed{seed}/model.pt" for seed in range(3)]
ONE_SAMPLE = SMALL | {"samples": {"pythia": "pythia.npz"}, "seeds": 3}
GPU_RULES = {"train_single", "train_mixed", "train_conditional", "learn_weights"}
GPU_RULES |= {"train_joint", "run_closure_test", "score_model", "score_thresholds"}
FIRST, SECOND = "GPU-1a2b3c4d-0000", "GPU-9f8e7d6c-1111"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """A mock that lists two GPUs, which no driver knows."""
    program = tmp_path / "bin/nvidia-smi"
    program.parent.mkdir()
    lines = [
        f"echo 'GPU {i}: NVIDIA A100 (UUID: {uuid})'" for i, uuid in enumerate((FIRST, SECOND))
    ]
    program.write_text("\n".join(["#!/bin/sh", *lines]))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def plan_requests(directory, *arguments, device="auto", **default_resources):
    """The resources of each rule that the SLURM profile submits, from a dry run."""
    profile = yaml.safe_load((REPOSITORY / "profiles/slurm/config.yaml").read_text())
    profile["default-resources"] |= default_resources
    (directory / "slurm").mkdir()
    (directory / "slurm/config.yaml").write_text(yaml.safe_dump(profile))
    samples = {"a": {"bundled": "pythia"}, "b": {"generator": "pythia", "jets": 1000}}
    config = SMALL | {"samples": samples, "interpolation": {"pairs": ["a", "b"], "r": [0.5]}}
    config["interpolation"]["methods"] = ["joint", "mixed", "conditional"]
    config["hardware"] = {"device": device}
    output = run_workflow(directory, config, "--dry-run", "--profile", "slurm", *arguments)
    jobs = re.findall(r"(?m)^rule (\w+):\n(?:    .*\n)*?    resources: (.*)", output)
    requests = {rule: dict(re.findall(r"(\w+)=([^,]*)", resources)) for rule, resources in jobs}
    submitted = GPU_RULES | {"store_files", "compute_observables", "generate_shard", "store_shards"}
    return {rule: requests[rule] for rule in submitted | {"prepare_generator"}}


def select_values(requests, key):
    return {rule: resources[key] for rule, resources in requests.items() if key in resources}


def test_gpu_model_and_partition_reach_gpu_jobs_only(tmp_path):
    requests = plan_requests(tmp_path, gpu_model="a100", gpu_partition="gpu", slurm_partition="cpu")
    assert select_values(requests, "gpu") == dict.fromkeys(GPU_RULES, "1")
    assert select_values(requests, "gpu_model") == dict.fromkeys(GPU_RULES, "a100")
    partitions = {rule: "gpu" if rule in GPU_RULES else "cpu" for rule in requests}
    assert select_values(requests, "slurm_partition") == partitions


@pytest.mark.slow
def test_gres_replaces_gpu_and_runtime_limit_takes_a_unit(tmp_path):
    requests = plan_requests(tmp_path, gres="gpu:1", gpu_model="a100", max_runtime="0.1h")
    assert select_values(requests, "gres") == dict.fromkeys(GPU_RULES, "gpu:1")
    assert not select_values(requests, "gpu") and not select_values(requests, "gpu_model")
    assert set(select_values(requests, "runtime").values()) == {"6"}


def test_set_resources_changes_one_rule(tmp_path):
    overrides = ["train_single:gres=gpu:a100:1", "train_mixed:gpu=0", "score_model:runtime=120"]
    requests = plan_requests(tmp_path, "--set-resources", *overrides)
    assert select_values(requests, "gres") == {"train_single": "gpu:a100:1"}
    assert "gpu" not in requests["train_single"] and requests["score_model"]["runtime"] == "120"
    assert set(select_values(requests, "uses_gpu")) == GPU_RULES - {"train_mixed"}


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"use_gpus": 0}])
def test_no_job_requests_a_gpu_when_they_are_off(tmp_path, options):
    requests = plan_requests(tmp_path, gpu_model="a100", gres="gpu:1", **options)
    assert not {"gpu", "gpu_model", "gres", "uses_gpu"} & set().union(*requests.values())


def test_estimate_counts_jobs_and_follows_the_size_of_a_study(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config = {"name": "large", "samples": {"a": {"generator": "shower", "jets": 6_000_000}}}
    config |= {"seeds": 3, "training": {"epochs": 10, "ensemble_size": 1}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    assert main(["estimate", "--configfile", "study.yaml", "roc_matrix"]) == 0
    lines = (re.sub("[,<]", "", line).split() for line in capsys.readouterr().out.splitlines()[1:])
    rows = {stage: [*map(float, values)] for stage, *values in lines}
    job_count, core_hours, gpu_hours, requested_hours, *_ = rows["models"]
    assert (job_count, gpu_hours) == (3, 0) and 2 < requested_hours / core_hours < 4
    # 120 million jets of 28 particles, at between 1,500 and 3,000 a second
    assert 11 < core_hours < 22 and rows["jets"][-1] == pytest.approx(4.7, rel=0.05)
    assert not (tmp_path / "results").exists()


def test_jets_of_a_file_are_counted_without_reading_them(tmp_path):
    write_samples(tmp_path, ["pythia"], jets=123)
    (tmp_path / "damaged.npz").write_bytes((tmp_path / "pythia.npz").read_bytes()[:100])
    assert [count_file_jets(str(tmp_path / f"{x}.npz")) for x in ("pythia", "damaged")] == [123, 0]


def test_study_with_too_many_files_is_rejected():
    samples = {f"sample{index}": {"bundled": "pythia"} for index in range(50)}
    plan = Plan(parse_config({"name": "large", "samples": samples, "seeds": 100}))
    with pytest.raises(JetgaugeError, match="about 252,500 score files, and the limit is 20,000"):
        check_job_count(InterpolationPlan(plan), Sources(plan), None)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        *(("max_runtime", value, 1440) for value in (1440, "1440", "24h", "1d", "1440m")),
        *(("max_mem_mb", value, 128_000) for value in (128_000, "128GB", "128 G")),
    ],
)
def test_limits_take_units(key, value, expected):
    assert parse_limit(key, value) == expected


def test_invalid_limit_is_named():
    with pytest.raises(JetgaugeError, match=r"max_runtime .* not 'a day'"):
        parse_limit("max_runtime", "a day")


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, [FIRST, SECOND]),
        ("1, 0", [SECOND, FIRST]),
        ("GPU-9f8e", [SECOND]),
        (f"1,{SECOND}", [SECOND]),
        ("0,-1,1", [FIRST]),
        ("MIG-77", ["MIG-77"]),
        ("NoDevFiles", []),
        ("", []),
    ],
)
def test_gpu_has_one_name_however_it_is_selected(nvidia_smi, monkeypatch, visible, expected):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert list_local_gpus() == expected


def test_jobs_cycle_through_gpus_and_wait_for_a_slot(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    gpus = [FIRST, SECOND]

    def acquire_once():
        with acquire_gpu(gpus, 4) as gpu:
            return gpu

    with ExitStack() as stack:
        jobs = [stack.enter_context(ExitStack()) for _ in range(4)]
        assert [job.enter_context(acquire_gpu(gpus, 4)) for job in jobs] == gpus * 2
        fifth = ThreadPoolExecutor().submit(acquire_once)
        time.sleep(0.2)
        assert not fifth.done()
        jobs[1].close()
        assert fifth.result(10) == SECOND


@pytest.mark.slow
def test_job_fails_if_its_listed_gpu_is_unusable(nvidia_smi, tmp_path):
    write_samples(tmp_path, ["pythia"])
    output = run_workflow(
        tmp_path, ONE_SAMPLE, *MODELS, "--cores", "3", "--keep-going", succeeds=False
    )
    assert "Execute 2 jobs" in output and "Execute 3" not in output
    assert output.count("jetgauge: this job was given a GPU and cannot use it") == 3


@pytest.mark.slow
def test_gpu_jobs_share_the_visible_gpu_by_its_uuid(nvidia_smi, tmp_path):
    write_samples(tmp_path, ["pythia"])
    env = build_fault_env(MOCK_GPU=1, CUDA_VISIBLE_DEVICES=1)
    arguments = [*MODELS[:2], "--cores", "3", "--resources", "gpu_jobs=2"]
    assert "Execute 2 jobs" in run_workflow(tmp_path, ONE_SAMPLE, *arguments, env=env)
    logs = list(tmp_path.glob("results/small/logs/models/**/*.log"))
    assert [log.read_text().splitlines()[1] for log in logs] == [f"mock GPU {SECOND}"] * 2
    assert all(path.name.startswith(SECOND) for path in tmp_path.glob("jetgauge-gpus-*/*"))
