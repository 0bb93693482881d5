"""A copy of the project, whose code a test can edit."""

import re
import shutil
import sys

from studies import REPOSITORY, run_workflow


def copy_project(directory):
    for name in ("src", "workflow", "profiles", "envs"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / name, directory / name, ignore=ignore)
    shutil.copy(REPOSITORY / "Snakefile", directory)
    return directory


def run_project(project, directory, config, *arguments, python_path=(), **options):
    """Run the workflow of `project` in `directory`."""
    command = [sys.executable, "-m", "snakemake", "--snakefile", project / "Snakefile"]
    env = {"PYTHONPATH": ":".join(map(str, [project / "src", *python_path]))}
    env |= options.pop("env", {})
    return run_workflow(directory, config, *arguments, command=command, env=env, **options)


def replace_text(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count, f"{path} does not match {pattern}"
    path.write_text(text)


def append_text(path, text):
    path.write_text(path.read_text() + text)
