"""The number of jets in each sample and the size of each result, before either exists."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from jetgauge.config.interpolation_paths import MIXTURES
from jetgauge.generators.request import SHOWER
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.datasets import DATASETS
from jetgauge.studies.limit.plan import LimitPlan
from jetgauge.studies.plan import Plan
from jetgauge.studies.sources import DOWNLOADS, Sources

TYPICAL_PARTICLES, SHOWER_PARTICLES = 43, 28  # per jet; the first is that of the bundled jets
PARTICLE_BYTES, JET_BYTES = 26, 50  # in a store
EVENT_BYTES = 20_000  # in a HepMC file, which has no count of its events
DOWNLOAD_BYTES = {"jetclass": 7_600}  # per jet that is kept; the other data sets have about 1,000
RECORD_MB = 0.015  # of a result's provenance, fingerprint and log, and of a file's header
MB_BY_SUFFIX = {".png": 0.25, ".pdf": 0.05, ".html": 8, ".pt": 0.6}
SPLIT_NAMES = ("train", "validation", "test")


@cache
def count_file_jets(path: str) -> int:
    """The rows of the file's longest table. The job that reads a damaged file reports it."""
    from jetgauge.io.tabular import get_opener

    if not Path(path).is_file():
        return 0
    with suppress(JetgaugeError, OSError, ValueError), Path(path).open("rb") as file:
        if open_tables := get_opener(file.read(8)):
            file.seek(0)
            with open_tables(file) as tables:
                return max(table.row_count for table in tables.values())
    return Path(path).stat().st_size // EVENT_BYTES


class StudySizes:
    def __init__(self, plan: Plan, sources: Sources, limit: LimitPlan | None) -> None:
        self.plan, self.sources, self.limit = plan, sources, limit
        self.count_jets = cache(self._count_jets)

    def _count_jets(self, name: str) -> float:
        """The jets in the store of the sample `name`."""
        if self.limit and name in self.limit.synthetic_samples:
            return sum(self.limit.synthetic_samples[name].parts.values())
        if name == MIXTURES:
            settings = self.plan.config.interpolation
            files = [*settings.weak.enriched, *settings.weak.depleted]
            return sum(map(count_file_jets, files)) or self.count_jets(settings.calibration or "")
        if not (sample := self.sources.samples.get(name)):
            return 0
        if sample.base_sample:
            return self.count_jets(sample.base_sample)
        if sample.dataset:
            return len(self.sources.inputs[name]) * DATASETS[sample.dataset].jets_per_file
        if sample.jets:
            return sample.jets
        # Opening one file is enough, and a sample may have thousands.
        sizes = {path: Path(path).stat().st_size for path in sample.paths}
        largest = max(sizes, key=sizes.__getitem__)
        return count_file_jets(largest) * sum(sizes.values()) / max(sizes[largest], 1)

    def count_split(self, name: str, split: str) -> float:
        """The jets in a split of the sample `name`. The split "all" is its whole store."""
        synthetic = self.limit.synthetic_samples.get(name) if self.limit else None
        if synthetic and split in synthetic.parts:
            return synthetic.parts[split]
        splits = self.plan.config.splits
        if self.limit and name in self.limit.settings.samples:
            splits = self.limit.splits
        if split not in SPLIT_NAMES:
            return self.count_jets(name)
        fraction = splits.shares[SPLIT_NAMES.index(split)] / sum(splits.shares)
        return getattr(splits, split) or fraction * self.count_jets(name)

    def get_multiplicity(self, name: str) -> int:
        """The mean number of particles in a jet of the sample `name`."""
        if not (sample := self.sources.samples.get(name)):
            return TYPICAL_PARTICLES
        if sample.base_sample:
            return self.get_multiplicity(sample.base_sample)
        if sample.column_mapping and not sample.column_mapping.particles:
            return 0
        return SHOWER_PARTICLES if sample.generator == SHOWER else TYPICAL_PARTICLES

    def estimate_store_mb(self, name: str) -> float:
        jet_bytes = JET_BYTES + PARTICLE_BYTES * self.get_multiplicity(name)
        return self.count_jets(name) * jet_bytes / 1e6

    def estimate_file_mb(self, path: str) -> float:
        """The size of a result or a download, with its records."""
        if Path(path).is_relative_to(DOWNLOADS):
            dataset = Path(path).parts[2]
            return DATASETS[dataset].jets_per_file * DOWNLOAD_BYTES.get(dataset, 1_000) / 1e6
        *directories, filename = Path(path).parts[2:] or [""]
        return RECORD_MB + self._estimate_result_mb(directories, Path(filename))

    def _estimate_result_mb(self, directories: list[str], file: Path) -> float:
        match directories:
            case ["jets" | "arrays"]:
                return self.estimate_store_mb(file.stem)
            case ["generated", sample, _]:
                return self.estimate_store_mb(sample) / len(self.sources.list_shards(sample))
            case ["generated", sample] if sample in self.sources.event_files:
                return self.estimate_store_mb(sample) / len(self.sources.event_files[sample])
            case ["limit", "shards", sample, _] if self.limit and ".jets" in file.suffixes:
                return self.estimate_store_mb(sample) / len(self.limit.list_shards(sample))
            case ["observables"] | ["data_fit", _]:
                return self.count_jets(file.stem) * 80 / 1e6
            case ["scores", tagger, *design, model] if design:
                sample, _, split = file.stem.rpartition(".")
                is_scan = design[0] in ("joint", "conditional")
                arrays = 2 * len(self.plan.config.interpolation.r) if is_scan else 2
                if model == "ensemble":
                    arrays += 1 + self.plan.tagger_configs[tagger].training.ensemble_size
                return self.count_split(sample, split) * (18 + 8 * arrays) / 1e6
            case ["models", tagger, *_, model] if file.suffix == ".pt":
                if not (settings := self.plan.tagger_configs.get(tagger)):
                    return MB_BY_SUFFIX[".pt"]
                network_count = settings.training.ensemble_size if model == "ensemble" else 1
                return 0.35 + 0.25 * settings.cost * network_count
        return MB_BY_SUFFIX.get(file.suffix, 0)
