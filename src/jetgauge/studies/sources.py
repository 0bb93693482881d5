"""Which files each sample's store is made from. The workflow imports this, so it is light."""

import math
from copy import replace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jetgauge.config.sources import Sample, is_url
from jetgauge.generators.request import SHOWER_WEIGHTS, Request, compute_shard_seed
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.io.files import compute_checksum
from jetgauge.jets.bundled import BUNDLED
from jetgauge.jets.datasets import (
    DATASETS,
    has_official_split,
    list_published_files,
    select_required_files,
)
from jetgauge.jets.inputs import Input, Variation
from jetgauge.jets.observable_names import BUILT_IN_OBSERVABLES
from jetgauge.settings import Splits
from jetgauge.studies.plan import Plan

# All studies share it. No study's name starts with an underscore.
DOWNLOADS = "results/_downloads"
MARGIN = 5  # standard deviations by which a split by id may be smaller than its mean
CHAIN_SEED_STEP = 2**32


def compute_required_jets(splits: Splits, margin: float = MARGIN) -> int:
    """How many jets a sample needs, so that splitting it by id gives the requested sizes."""
    class_sizes = [0.0]
    sizes = (splits.train, splits.validation, splits.test)
    for size, share in zip(sizes, splits.shares, strict=True):
        if size:
            probability = share / sum(splits.shares)
            deviation = math.sqrt(size / 2 * (1 - probability))
            class_sizes.append((size / 2 + margin * deviation) / probability)
    return 2 * math.ceil(round(max(class_sizes), 6))


def _require_both_sides(sample: Sample) -> None:
    if bool(sample.signal) != bool(sample.background):
        given, missing = ("signal", "background") if sample.signal else ("background", "signal")
        raise JetgaugeError(
            f"{missing} is required with {given}, unless the sample is only a variation under "
            "uncertainties"
        )


class Sources:
    def __init__(self, plan: Plan) -> None:
        config, limit = plan.config, plan.config.limit
        self.root = f"{plan.paths.root}/generated"
        self.samples = config.samples | (limit.samples if limit else {})
        self.requests: dict[str, Request] = {}
        self.inputs: dict[str, list[Input]] = {}
        self.event_files: dict[str, list[Input]] = {}  # that go through Delphes
        self.urls: dict[str, str] = {}  # of each data set's directory
        self.derived = [name for name, sample in self.samples.items() if sample.base_sample]
        self.groups = [list(config.samples), list(limit.samples if limit else ())]
        self.tested_samples = plan.samples
        self.config, self.external_columns = config, plan.external.columns
        for name in self.derived:
            with add_error_context(f"samples.{name}"):
                self._find_origin(name)
        for name, sample in self.samples.items():
            splits = (limit.splits if limit and name in limit.samples else None) or config.splits
            with add_error_context(f"samples.{name}"):
                if plan.get_requirements(name)["both_classes"]:
                    _require_both_sides(sample)
                self._add_sample(name, sample, splits)

    def _add_sample(self, name: str, sample: Sample, splits: Splits) -> None:
        is_generated = sample.request or sample.surrogate
        if is_generated and (sample.jets or 0) < compute_required_jets(splits, margin=0):
            required = compute_required_jets(splits)
            raise JetgaugeError(f"{sample.jets} jets are too few; the splits need {required}")
        if sample.request:
            columns = set(self._list_weight_columns(name))
            if sample.generator == "pythia" and columns & SHOWER_WEIGHTS.keys():
                columns |= SHOWER_WEIGHTS.keys()  # Naming another one then regenerates nothing.
            self.requests[name] = replace(sample.request, weight_columns=tuple(sorted(columns)))
        elif sample.delphes_card:
            self.event_files[name] = sample.inputs
            self.inputs[name] = [
                Input(f"{self.root}/{name}/detector-{index}.h5", label=source.label)
                for index, source in enumerate(sample.inputs)
            ]
        elif sample.dataset:
            self.inputs[name] = self._list_published(
                sample.dataset, sample.jets, sample.mirror, splits
            )
        elif not (sample.surrogate or sample.base_sample):
            self.inputs[name] = sample.inputs

    def _find_origin(self, name: str) -> str:
        """The sample that `name` is derived from, directly or through others."""
        return [name, *self._list_ancestors(name)][-1]

    def _list_ancestors(self, name: str) -> list[str]:
        ancestors: list[str] = []
        for _ in self.samples:
            if not (base := self.samples[name].base_sample):
                return ancestors
            if base not in self.samples:
                raise JetgaugeError(
                    f"base_sample: {base!r} is not one of {', '.join(self.samples)}"
                )
            ancestors.append(name := base)
        raise JetgaugeError(f"base_sample: {name} is derived from itself")

    def _get_precedence(self, name: str) -> int:
        """Copies inherit the split from a sample of a lower value, or else from an earlier one."""
        sample = self.samples[name]
        if sample.request or (sample.dataset and has_official_split(sample.dataset)):
            return 0
        return 1 if sample.train else 2 if sample.dataset or sample.bundled else 3

    def list_references(self, name: str) -> list[str] | None:
        """The samples whose jets `name` may hold copies of, or None if it needs no matching.

        Bundled, published and generated samples are independent of each other.
        """
        (group,) = (names for names in self.groups if name in names)
        mapping = self.samples[name].column_mapping
        if mapping and not mapping.particles and all(self._get_precedence(x) == 3 for x in group):
            return None  # Only particles reveal a copy, and no fixed split could be inherited.
        originals = [x for x in group if not (self.samples[x].surrogate or x in self.derived)]
        originals.sort(key=self._get_precedence)
        earlier = originals[: originals.index(name)]
        if self._get_precedence(name) in (1, 3):
            return earlier
        return [x for x in earlier if self._get_precedence(x) == 1] or None

    def _list_weight_columns(self, name: str) -> list[str]:
        """The columns that the samples derived from `name` use as weights."""
        derived = (self.samples[x] for x in self.derived if self._find_origin(x) == name)
        return sorted({sample.weight_column for sample in derived if sample.weight_column})

    def get_variation(self, name: str) -> Variation:
        """Each step of a chain has its own seed, or two smearings would add linearly."""
        sample = self.samples[name]
        step_index = len(self._list_ancestors(name)) - 1
        return replace(sample.build_variation(), seed=sample.seed + step_index * CHAIN_SEED_STEP)

    def _get_reading_options(self, name: str) -> dict[str, Any]:
        """The fields of `Input` that follow from other sections of the config."""
        options: dict[str, Any] = {"allows_titles": True, "allows_empty": True}
        options["jet_columns"] = self._list_weight_columns(name)
        options["jet_columns"] += [
            x for x in self.config.reweight_spectra if x not in ("pt", "rapidity")
        ]
        if name in self.config.samples:
            features, classes = self.config.extra_features, self.config.classes
            options["particle_columns"] = [*features.particles, *self.external_columns.particles]
            options["jet_columns"] += [*features.jets, *self.external_columns.jets]
            if name in map(self._find_origin, self.tested_samples):
                observables = self.config.observables
                options["jet_columns"] += [x for x in observables if x not in BUILT_IN_OBSERVABLES]
            if classes.model_fields_set:
                options |= {f"{side}_classes": names for side, names in classes}
        return options

    def _list_published(
        self, dataset: str, jet_count: int | None, mirror: str | None, splits: Splits
    ) -> list[Input]:
        if jet_count is None and splits.train:
            jet_count = (
                splits.train if has_official_split(dataset) else compute_required_jets(splits)
            )
        files = select_required_files(dataset, jet_count)
        if mirror and not is_url(mirror):
            if missing := [file.path for file in files if not Path(mirror, file.path).is_file()]:
                raise JetgaugeError(f"the directory {mirror} has no file {missing[0]}")
            return [replace(file, path=str(Path(mirror, file.path))) for file in files]
        if mirror or dataset not in self.urls:
            self.urls[dataset] = (mirror or DATASETS[dataset].url).rstrip("/")
        return [replace(file, path=f"{DOWNLOADS}/{dataset}/{file.path}") for file in files]

    def get_checksum(self, dataset: str, file: str) -> str | None:
        return {source.path: source.checksum for source in list_published_files(dataset)}[file]

    def list_detector_stores(self, sample: str) -> list[str]:
        return [str(source.path) for source in self.inputs[sample] if sample in self.event_files]

    def describe_event_file(self, sample: str, index: str) -> dict[str, Any]:
        source = self.event_files[sample][int(index)]
        return asdict(source) | self._get_reading_options(sample) | {"path": Path(source.path)}

    def list_downloads(self, sample: str) -> list[str]:
        paths = (str(source.path) for source in self.inputs[sample] if source.checksum)
        return [path for path in paths if path.startswith(f"{DOWNLOADS}/")]

    def describe_bundled(self, sample: str) -> dict[str, str] | None:
        name = self.samples[sample].bundled
        return {"name": name, "sha256": compute_checksum(BUNDLED[name])} if name else None

    def describe_files(self, sample: str) -> list[dict[str, Any]]:
        """The fields of each `Input`. A user's file without a published checksum is a `Path`."""
        is_generated = sample in self.event_files
        sources = [] if self.samples[sample].bundled else self.inputs[sample]
        return [
            asdict(source)
            | self._get_reading_options(sample)
            | {"path": source.path if source.checksum or is_generated else Path(source.path)}
            | {"labels": source.labels and Path(source.labels)}
            for source in sources
        ]

    def measure_event_file_mb(self, sample: str, index: str) -> float:
        return Path(self.event_files[sample][int(index)].path).stat().st_size / 2**20

    def list_shards(self, sample: str) -> list[str]:
        return [
            f"{self.root}/{sample}/{channel}/{shard}.h5"
            for shard in range(self.samples[sample].shard_count)
            for channel in self.requests[sample].channels
        ]

    def get_label(self, sample: str, channel: str) -> int:
        return self.requests[sample].channels.index(channel)

    def get_shard_seed(self, sample: str, channel: str, shard: str) -> int:
        seed, label = self.samples[sample].seed, self.get_label(sample, channel)
        return compute_shard_seed(sample, seed, label, int(shard))
