"""After any changes and deletions, a run ends with the tables of a clean run."""

import os
import random
import shutil
from itertools import count

import h5py
import pytest
from projects import append_text, copy_project, run_project
from studies import SMALL, build_fault_env, read_result_tables, write_samples

TARGETS = [f"results/small/tables/{name}.csv" for name in ("performance", "training_curves")]
TAGGER = """
from pathlib import Path
import h5py, jetgauge, torch
from shared_settings import SCALE

OFFSET = float((Path(__file__).parent / "offset.txt").read_text())

class Mine(jetgauge.ParticleTagger):
    def __init__(self, inputs):
        super().__init__(inputs)
        self.linear = torch.nn.Linear(13, 1)
        with h5py.File(Path(__file__).with_name("bias").with_suffix(".h5")) as file:
            self.bias = float(file["bias"][()])

    def forward(self, batch, r=None):
        return SCALE * batch.sum(self.linear(batch.features + OFFSET))[:, 0] + self.bias
"""
DELETABLE = ["jets", "models", "scores", "provenance", "fingerprints", "tables/performance.csv"]


class Study:
    """Every change gets a new value, so that no stale table can equal the right one."""

    def __init__(self, root):
        self.root, self.project = root, copy_project(root / "project")
        self.directory, self.library = root / "study", root / "project/src/jetgauge"
        self.results, self.counter = self.directory / "results/small", count(1)
        for name in ("study", "tagger", "elsewhere"):
            (root / name).mkdir()
        (root / "tagger/mine.py").write_text(TAGGER)
        self.config = SMALL | {
            "samples": {"pythia": "pythia.npz"},
            "taggers": ["mine"],
            "tagger_options": {"mine": {"network": f"{root}/tagger/mine.py:Mine"}},
        }
        for change in (self.change_input, self.change_module, self.change_text, self.change_hdf5):
            change()

    def change_epochs(self):
        self.config["training"] = SMALL["training"] | {"epochs": 2 + next(self.counter)}

    def change_seeds(self):
        self.config["seeds"] = 3 - self.config["seeds"]

    def change_min_pt(self):
        self.config["min_pt"] = next(self.counter) / 20

    def change_input(self):
        write_samples(self.directory, ["pythia"], jets=800 + 20 * next(self.counter))
        os.utime(self.directory / "pythia.npz", (0, 0))

    def change_module(self):
        path = self.root / "elsewhere/shared_settings.py"
        path.write_text(f"SCALE = {0.01 + next(self.counter) / 1000}\n")

    def change_text(self):
        (self.root / "tagger/offset.txt").write_text(str(next(self.counter) / 100))

    def change_hdf5(self):
        with h5py.File(self.root / "tagger/bias.h5", "w") as file:
            file["bias"] = next(self.counter) / 100

    def change_training_code(self):
        knot = 0.3 + next(self.counter) / 100
        line = f"ONE_CYCLE = ((0, 0.1), ({knot}, 1), (1, 0.1))\n"
        append_text(self.library / "training/loop.py", line)

    def change_table_code(self):
        line = f"FACTOR = {next(self.counter)}\n"
        line += "def build_performance_table(scores):\n"
        line += "    return tabulate_scores(scores, measure_performance).assign(factor=FACTOR)\n"
        append_text(self.library / "results/performance.py", line)

    def delete(self, *names):
        for path in (self.directory / x if x == ".snakemake" else self.results / x for x in names):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(
                missing_ok=True
            )

    def run(self, *arguments, directory=None, python_path=(), **options):
        directory, python_path = (
            directory or self.directory,
            [self.root / "elsewhere", *python_path],
        )
        return run_project(
            self.project, directory, self.config, *arguments, python_path=python_path, **options
        )

    def assert_equals_clean_run(self, history=()):
        self.run(*TARGETS)
        clean = self.root / f"clean{next(self.counter)}"
        clean.mkdir()
        shutil.copy(self.directory / "pythia.npz", clean)
        self.run(*TARGETS, directory=clean)
        expected = read_result_tables(clean / "results/small")
        assert len(expected) == 3 and read_result_tables(self.results) == expected, history


CHANGES = [name for name in vars(Study) if name.startswith("change_")]


@pytest.mark.parametrize(
    ("seed", "step_count"),
    [
        pytest.param(0, 3, marks=pytest.mark.slow),
        *(pytest.param(x, 9, marks=pytest.mark.kills) for x in (1, 2)),
    ],
)
def test_random_changes_and_deletions_end_with_clean_tables(tmp_path, seed, step_count):
    study, rng, history = Study(tmp_path), random.Random(seed), []
    study.run(*TARGETS)
    for change in rng.sample(CHANGES, step_count):
        getattr(study, change)()
        partial_targets = rng.choice([[], TARGETS[:1], TARGETS[1:]])
        if partial_targets:
            study.run(*partial_targets)
        deleted = [".snakemake"] * (rng.random() < 0.7) + rng.sample(DELETABLE, rng.randint(1, 2))
        study.delete(*deleted)
        history.append((change, partial_targets, deleted))
        study.assert_equals_clean_run(history)
    assert "Nothing to be done" in study.run(*TARGETS)


@pytest.mark.slow
def test_dependencies_and_deleted_models_are_followed(tmp_path):
    study = Study(tmp_path)
    study.run(*TARGETS)
    study.delete("models", "jets", ".snakemake")
    assert "Nothing to be done" in study.run(*TARGETS)  # Deleting alone reruns nothing.

    for path in (tmp_path / "elsewhere/shared_settings.py", *tmp_path.glob("tagger/[ob]*.*")):
        content = path.read_bytes()
        path.write_bytes(content + b"\n1")
        assert "rule train_single" in study.run(*TARGETS, "--dry-run"), path
        path.write_bytes(content)

    # One table is newer than the model's fingerprint, and the model that would date it is gone.
    study.change_epochs()
    study.run(TARGETS[1])
    study.delete("models", ".snakemake")
    study.assert_equals_clean_run()


@pytest.mark.slow
def test_checkpoint_is_discarded_when_a_dependency_changes(tmp_path):
    study, triggers, resumed = Study(tmp_path), tmp_path / "triggers", tmp_path / "resumed"
    triggers.mkdir()
    env = build_fault_env(KILL_WRITING=triggers, RESUMED=resumed, JETGAUGE_CHECKPOINT_SECONDS=0)
    options = {"python_path": env.pop("PYTHONPATH").split(":")[:1], "env": env}
    for change, is_resumed in ((None, False), (study.change_module, False), (None, True)):
        if change:
            change()
        (triggers / "model").write_text("model.pt$")
        study.run(TARGETS[1], succeeds=False, **options)
        assert not list(triggers.iterdir()) and resumed.exists() == is_resumed
