"""Protection of the user's files: Snakemake deletes a job's outputs before the job starts."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jetgauge.io.errors import JetgaugeError


def reject_inputs_among_outputs(config: Any, root: str, rules: Iterable[Any]) -> None:
    """Raise if one of Snakemake's `rules` writes a file that `config` names, under any path.

    `config` is the dump of the parsed config, and `root` is results/NAME.
    """
    # The study's directory, or any of its subdirectories, may be a symlink to another disk.
    directories = {path.resolve(): path for path in (Path(root), *Path(root).glob("*/"))}
    for path in filter(Path.is_file, map(Path, _iterate_strings(config))):
        for location in {path.resolve(), path.parent.resolve() / path.name}:
            for parent in directories.keys() & set(location.parents):
                output = (directories[parent] / location.relative_to(parent)).as_posix()
                if any(rule.is_producer(output) for rule in rules):
                    raise JetgaugeError(
                        f"the input {path} is this study's output {output}, which the workflow "
                        "would replace; move the file, or give the study another name"
                    )


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)
