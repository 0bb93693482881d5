"""Atomic writes, checkpoints, the run lock, and jobs that end with their run."""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from studies import SMALL, build_fault_env, run_workflow, start_workflow, wait_until, write_samples

import jetgauge
from jetgauge.cli import main
from jetgauge.io.files import write_atomically
from jetgauge.pipeline.locks import acquire_lock
from jetgauge.training.resume import get_next_checkpoint, use_checkpoints

MODEL = "results/small/models/bpn_lite/pythia/seed0/model.pt"
ONE_SAMPLE = SMALL | {"samples": {"pythia": "pythia.npz"}}


def have_equal_weights(*paths):
    weights = (jetgauge.load_model(path).network.state_dict().values() for path in paths)
    return all(map(torch.equal, *weights, strict=True))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_directory_is_replaced_atomically(tmp_path):
    for name in ("first", "second"):
        with write_atomically(tmp_path / "setup") as partial_directory:
            partial_directory.mkdir()
            (partial_directory / name).touch()
    with pytest.raises(KeyError), write_atomically(tmp_path / "setup") as partial_directory:
        partial_directory.mkdir()
        raise KeyError
    assert [path.name for path in tmp_path.rglob("*")] == ["setup", "second"]


def test_checkpoint_loads_only_for_its_key_and_training(tmp_path):
    with pytest.raises(KeyboardInterrupt), use_checkpoints(tmp_path / "resume", "key"):
        get_next_checkpoint().save({"step": 1})
        get_next_checkpoint().save({"step": 2})
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), use_checkpoints(tmp_path / "resume", "other"):
        assert get_next_checkpoint().load() is None
        raise KeyboardInterrupt
    assert get_next_checkpoint().load() is None
    os.truncate(tmp_path / "resume/key.0.pt", 100)
    with use_checkpoints(tmp_path / "resume", "key"):
        assert [get_next_checkpoint().load() for _ in range(3)] == [None, {"step": 2}, None]
    assert not list(tmp_path.iterdir())


def test_concurrent_copies_of_a_job_never_mix_checkpoints(tmp_path):
    with use_checkpoints(tmp_path, "key"):
        checkpoint = get_next_checkpoint()

        def save_and_load(value):
            for _ in range(20):
                checkpoint.save({"weights": torch.full((200_000,), value)})
                assert len(checkpoint.load()["weights"].unique()) == 1

        list(ThreadPoolExecutor().map(save_and_load, [1.0, 2.0]))


@pytest.mark.slow
def test_killed_training_resumes_unless_its_data_change(tmp_path):
    write_samples(tmp_path, ["pythia"])
    triggers, resumed = tmp_path / "triggers", tmp_path / "resumed"
    triggers.mkdir()
    env = build_fault_env(KILL_WRITING=triggers, RESUMED=resumed, JETGAUGE_CHECKPOINT_SECONDS=0)

    def kill_while_saving():
        (triggers / "model").write_text("model.pt$")
        assert (
            start_workflow(tmp_path, ONE_SAMPLE, MODEL, "--force", env=env).wait()
            == -signal.SIGKILL
        )
        assert list(tmp_path.glob("results/small/locks/*")) and not (tmp_path / MODEL).exists()

    run_workflow(tmp_path, ONE_SAMPLE, MODEL)
    (tmp_path / MODEL).rename(tmp_path / "uninterrupted.pt")
    kill_while_saving()
    run_workflow(tmp_path, ONE_SAMPLE, MODEL, env=env)
    assert resumed.exists() and have_equal_weights(tmp_path / MODEL, tmp_path / "uninterrupted.pt")

    resumed.unlink()
    kill_while_saving()
    write_samples(tmp_path, ["pythia"], jets=900)
    run_workflow(tmp_path, ONE_SAMPLE, MODEL, env=env)
    assert not resumed.exists()
    for pattern in ("**/.*", "resume/*", "locks/*"):
        assert not list(tmp_path.glob(f"results/small/{pattern}"))


def test_train_command_resumes_after_ctrl_c(tmp_path, monkeypatch, caplog):
    write_samples(tmp_path, ["pythia"], jets=300)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JETGAUGE_CHECKPOINT_SECONDS", "0")
    command = ["train", "pythia.npz", "--epochs=2", "--kept-draws=2", "--threads=1", "-o"]
    assert main([*command, "uninterrupted.pt"]) == 0
    answers = iter([True, True, True])
    with monkeypatch.context() as patch:
        is_due = "jetgauge.training.resume.Checkpoint.is_due"
        patch.setattr(is_due, lambda _: next(answers, None) or signal.default_int_handler(0, None))
        assert main([*command, "model.pt"]) == 130
    assert main([*command, "model.pt"]) == 0
    assert "resuming from" in caplog.text and have_equal_weights("model.pt", "uninterrupted.pt")


def test_live_run_keeps_its_lock_and_killed_run_ends_its_generator(tmp_path):
    program = tmp_path / "Herwig"
    program.write_text(
        f"#!/bin/sh\n[ $1 = --version ] && exit\necho $$ > '{tmp_path}/pid'\nexec sleep 600\n"
    )
    program.chmod(0o755)
    sample = {"generator": "herwig", "jets": 10, "executable": str(program)}
    config = {"name": "small", "samples": {"fresh": sample}}
    first = start_workflow(tmp_path, config, "jets")
    try:
        wait_until(lambda: (tmp_path / "pid").exists())
        fingerprint = tmp_path / "results/small/fingerprints/jets/fresh.json"
        content, changed = fingerprint.read_text(), config | {"min_pt": 1}
        output = run_workflow(tmp_path, changed, "jets", succeeds=False)
        assert f"locked by process {first.pid}" in output
        assert "store_shards" in run_workflow(tmp_path, changed, "jets", "--dry-run")
        assert fingerprint.read_text() == content
        descendants = psutil.Process(first.pid).children(recursive=True)
        assert int((tmp_path / "pid").read_text()) in [process.pid for process in descendants]
    finally:
        first.kill()  # the workflow alone
        first.wait()
    wait_until(lambda: not any(map(is_alive, descendants)), 20)


def test_lock_of_another_machine_expires_or_is_removed_by_unlock(tmp_path):
    lock_file = tmp_path / "results/small/locks/login_2_123_456"
    lock_file.parent.mkdir(parents=True)
    lock_file.touch()
    os.utime(lock_file, (time.time() - 60,) * 2)
    config = {"name": "small", "samples": {"pythia": {"bundled": "pythia"}}}
    assert "process 123 on login_2" in run_workflow(tmp_path, config, "jets", succeeds=False)
    run_workflow(tmp_path, config, "--unlock")
    assert not lock_file.exists()

    lock_file.parent.mkdir(exist_ok=True)
    lock_file.touch()
    os.utime(lock_file, (time.time() - 400,) * 2)
    acquire_lock(str(tmp_path / "results/small"))
    assert not lock_file.exists()


@pytest.mark.parametrize(
    "command", ["convert", "observables", pytest.param("train", marks=pytest.mark.slow)]
)
def test_write_to_a_full_disk_keeps_the_earlier_file(command, tmp_path):
    write_samples(tmp_path, ["pythia"], jets=300)
    arguments = [
        command,
        "pythia.npz",
        *["--epochs=1", "--ensemble-size=1"] * (command == "train"),
        "-o",
    ]
    program = [sys.executable, "-c", "from jetgauge.cli import main; exit(main())", *arguments]
    subprocess.run([*program, "out"], cwd=tmp_path, check=True)
    earlier = (tmp_path / "out").read_bytes()
    result = subprocess.run(
        [*program, "out"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    assert re.search("jetgauge: .*out: File too large\n$", result.stderr), result.stderr
    assert (tmp_path / "out").read_bytes() == earlier
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "pythia.npz"]
