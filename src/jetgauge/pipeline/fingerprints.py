"""A job's fingerprint: an input file that changes whenever its result could change.

The file holds the job's settings, and the job reads them from it, so it covers every setting that
the job uses. It also holds digests of the stage's code and of the user's files, and the versions
of the libraries and generators.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike, remove_partial_files, write_atomically
from jetgauge.pipeline.custom_code import Stamps, find_changed_dependencies
from jetgauge.pipeline.digests import compute_digest, get_version, make_relative, stamp_files
from jetgauge.pipeline.generator_inputs import describe_delphes, describe_generator
from jetgauge.pipeline.installation import WORKFLOW_DIRECTORY
from jetgauge.pipeline.provenance import read_json, read_record
from jetgauge.pipeline.stages import STAGES, TRAINING, Stage
from jetgauge.taggers import TAGGERS
from jetgauge.taggers.custom import find_module_file, is_custom_tagger

type InputFunction = Callable[[Any], str]


def get_tagger(settings: Mapping[str, Any]) -> str | None:
    """The network that a job builds: a registered name, or a module:Class."""
    return settings.get("network") or settings.get("spec", {}).get("tagger")


def describe_tagger(tagger: str) -> tuple[dict[str, str | None], list[Path]]:
    """The version of the tagger's package, and a custom tagger's module."""
    if is_custom_tagger(tagger):
        return {}, [make_relative(path) for path in [find_module_file(tagger)] if path]
    packages = re.findall(r"^[\w.-]+", TAGGERS[tagger].requires or "")
    return {package: get_version(package) for package in packages}, []


def compute_training_digest(tagger: str) -> str:
    """The digest of the code and the versions that a training outside the workflow runs."""
    versions, files = describe_tagger(tagger)
    code = TRAINING.compute_code_digest(WORKFLOW_DIRECTORY / "workflow")
    return compute_digest([code, TRAINING.get_versions(), versions, stamp_files(files)])


def get_receipt_path(fingerprint: PathLike) -> Path:
    return Path(fingerprint).with_suffix(".receipt")


@dataclass(frozen=True)
class Fingerprint:
    """A fingerprint file, as its job reads it."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, path: PathLike) -> Self:
        return cls(Path(path), json.loads(Path(path).read_bytes()))

    def verify(self, workflow_directory: Path) -> None:
        """Fail if the fingerprint no longer describes the job, whose result would then be stale."""
        stage, stamps = STAGES[self.content["stage"]], self.content["files"]
        if compute_digest(read_json(self.path)) != compute_digest(self.content):
            raise JetgaugeError(f"{self.path}: a later run has changed this job's settings")
        paths = [*stage.list_code_files(workflow_directory), *map(Path, stamps)]
        written = self.path.stat().st_mtime
        if all(path.exists() and path.stat().st_ctime < written for path in paths):
            return
        changed = [path for path, stamp in stamp_files(stamps).items() if stamp != stamps[path]]
        if stage.compute_code_digest(workflow_directory) != self.content["code"]:
            changed.append(f"the code of the stage {stage.name!r}")
        if changed:
            raise JetgaugeError(f"{changed[0]} changed during the run; start the workflow again")

    def write_receipt(self, checksums: Mapping[str, str], dependencies: Stamps) -> None:
        """Store the `checksums` of the job's inputs and outputs, and what else it used."""
        receipt = {"results": checksums, "dependencies": dependencies, "finished": time.time()}
        with write_atomically(get_receipt_path(self.path)) as partial_file:
            partial_file.write_text(json.dumps(receipt, indent=1))


class FingerprintWriter:
    """Keeps the fingerprints under `root` current, in Snakemake's main process.

    `get_substitute` is called before a fingerprint is written. If it returns a path, as in a dry
    run, that file is the job's input and nothing is written.
    """

    def __init__(
        self,
        root: str,
        config: Mapping[str, Any],
        workflow_directory: Path,
        is_main_process: bool,
        get_substitute: Callable[[], str | None],
    ) -> None:
        self.root, self.is_main_process, self.get_substitute = root, is_main_process, get_substitute
        # Every key of `hardware` that changes a result is among the settings of its job.
        self.config_digest = compute_digest({k: v for k, v in config.items() if k != "hardware"})
        self.compute_code_digest = cache(
            lambda stage: stage.compute_code_digest(workflow_directory)
        )
        self.read_record = cache(read_record)

    def declare(self, name: str, stage: Stage, /, **settings: Any) -> InputFunction:
        """The input function for the fingerprint of the jobs `name`, a pattern with wildcards.

        A setting may be a function of the wildcards. Each `Path` in a setting is a user's file.
        """

        @cache
        def update(wildcards: Any) -> str:
            path = Path(self.root, "fingerprints", f"{name.format(**wildcards)}.json")
            if not self.is_main_process:
                return str(path)
            values = {key: x(wildcards) if callable(x) else x for key, x in settings.items()}
            return self._update_file(path, self._describe_job(stage, values))

        return update

    def _describe_job(self, stage: Stage, settings: dict[str, Any]) -> dict[str, Any]:
        versions, files = stage.get_versions(), []

        def encode_path(path: Path) -> str:
            files.append(path)
            return path.as_posix()

        settings = json.loads(json.dumps(settings, default=encode_path))
        descriptions = []
        if tagger := get_tagger(settings):
            descriptions.append(describe_tagger(tagger))
        if request := settings.get("request"):
            options = (request[key] for key in ("generator", "executable", "pdf"))
            descriptions.append(describe_generator(*options, tuple(request["settings"])))
        if card := (request or settings).get("delphes_card"):
            descriptions.append(describe_delphes(card))
        for further_versions, further_files in descriptions:
            versions |= further_versions
            files += further_files
        return {
            "stage": stage.name,
            "settings": settings,
            "config": self.config_digest if stage.covers_config else None,
            "code": self.compute_code_digest(stage),
            "versions": versions,
            "files": stamp_files(files),
        }

    def _update_file(self, path: Path, content: dict[str, Any]) -> str:
        previous = read_json(path) or {}
        # A generator that is not on the PATH today must not discard its samples.
        for name, version in previous.get("versions", {}).items():
            if name in content["versions"] and content["versions"][name] is None:
                content["versions"][name] = version
        # Changes stay in the file after the job has caught up, or their removal would rerun it.
        content["changes"] = self._find_changes(path) or previous.get("changes")
        if compute_digest(content) == compute_digest(previous):
            return str(path)
        if substitute := self.get_substitute():
            return substitute
        remove_partial_files(path, modified_before=time.time())
        with write_atomically(path) as partial_file:
            partial_file.write_text(json.dumps(content, indent=1))
        return str(path)

    def _find_changes(self, fingerprint: Path) -> dict[str, Any] | None:
        """What the job's last execution used, and has changed where Snakemake cannot see it."""
        if not (receipt := read_json(get_receipt_path(fingerprint))):
            return None
        changes = find_changed_dependencies(receipt["dependencies"])
        changes |= dict(self._iterate_replaced_results(receipt["results"]))
        return {"since": receipt["finished"], "stamps": changes} if changes else None

    def _iterate_replaced_results(
        self, checksums: Mapping[str, str]
    ) -> Iterable[tuple[str, str | None]]:
        """An input that was made again and then deleted has no date, but its record remains."""
        for path, checksum in checksums.items():
            if record := self.read_record(path):
                if record["sha256"] != checksum:
                    yield path, record["sha256"]
            elif not Path(path).exists():
                yield path, None
