"""The location of the workflow's files: in the installed package, or at the root of a clone."""

import shutil
from pathlib import Path

from jetgauge.io.files import write_atomically

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_PACKAGED_FILES = _PACKAGE_DIRECTORY / "workflow_files"  # exists only in a wheel
WORKFLOW_DIRECTORY = _PACKAGED_FILES if _PACKAGED_FILES.exists() else _PACKAGE_DIRECTORY.parents[1]


def copy_examples(directory: Path) -> list[Path]:
    """Copy the configs and the cluster profile missing from `directory`; return the new paths."""
    sources = [
        *WORKFLOW_DIRECTORY.glob("config/*.yaml"),
        WORKFLOW_DIRECTORY / "profiles/slurm/config.yaml",
    ]
    copied_paths = []
    for source in sorted(sources):
        if not (target := directory / source.relative_to(WORKFLOW_DIRECTORY)).exists():
            with write_atomically(target) as temporary_path:
                shutil.copyfile(source, temporary_path)
            copied_paths.append(target)
    return copied_paths
