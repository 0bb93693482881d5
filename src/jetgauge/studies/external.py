"""The score files of the taggers that are not trained here, and the settings of their jobs."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from jetgauge.config.schema import Config
from jetgauge.io.errors import JetgaugeError
from jetgauge.results.paths import ResultPaths
from jetgauge.settings import ExtraFeatures


class ExternalPlan:
    def __init__(self, config: Config) -> None:
        self.config, self.paths = config, ResultPaths(f"results/{config.name}")
        taggers = {name: x for name, x in config.tagger_configs.items() if x.is_external}
        self.sources = {name: tagger.source for name, tagger in taggers.items()}
        self.taggers = list(taggers)
        # The columns that every sample's store must keep, if its files have them.
        self.columns = ExtraFeatures(
            sorted({name for tagger in taggers.values() for name in tagger.columns.particles}),
            sorted({name for tagger in taggers.values() for name in tagger.columns.jets}),
        )
        for tagger in self.taggers:
            if reason := self.explain_missing_scores(tagger, self.get_reference_sample(tagger)):
                raise JetgaugeError(reason)

    def select_taggers(self, source_key: str) -> list[str]:
        """The taggers that have the option `source_key`, such as score_column."""
        return [name for name, source in self.sources.items() if getattr(source, source_key)]

    def get_reference_sample(self, tagger: str) -> str:
        """The sample that stands for the tagger's training sample in paths and tables."""
        config = self.config
        return (
            self.sources[tagger].trained_on
            or config.leaderboard.train
            or (config.uncertainties and config.uncertainties.nominal_sample)
            or next(name for name in config.samples if name not in config.data_samples)
        )

    def get_scores(self, tagger: str, sample: str, split: str) -> str:
        return self.paths.get_scores(tagger, self.get_reference_sample(tagger), 0, sample, split)

    def get_store(self, tagger: str, sample: str) -> str:
        """The input of a scoring job. No job can thus write scores that would be stale."""
        if reason := self.explain_missing_scores(tagger, sample):
            raise JetgaugeError(reason)
        return self.paths.get_store(sample)

    def list_scores(self, samples: Sequence[str], trained_on: str | None = None) -> list[str]:
        """The test scores that exist for `samples`, of all taggers or of those `trained_on` one."""
        return [
            self.get_scores(tagger, sample, "test")
            for tagger in self.taggers
            for sample in samples
            if trained_on in (None, self.get_reference_sample(tagger))
            and not self.explain_missing_scores(tagger, sample)
        ]

    def explain_missing_scores(self, tagger: str, sample: str) -> str | None:
        """Why `tagger` has no scores on `sample`, or None if it has."""
        source = self.sources[tagger]
        if not (source.scores or source.score_column) or self.find_score_file(tagger, sample):
            return None
        if source.scores:
            return f"tagger_options.{tagger}.scores has no file for the sample {sample}"
        *_, origin = self._iterate_same_particles(sample)
        if base_sample := self.config.samples[origin].base_sample:
            return (
                f"{tagger} has no scores on {sample}: its score_column was computed from the "
                f"particles of {base_sample}, which {origin} changes; give the tagger as an "
                "onnx_file, or the variation as files with their own scores"
            )
        return None

    def find_score_file(self, tagger: str, sample: str) -> Path | None:
        """The sample's own file, or that of the sample whose weights alone it varies."""
        files, samples = self.sources[tagger].scores, self._iterate_same_particles(sample)
        return next((Path(files[name]) for name in samples if name in files), None)

    def _iterate_same_particles(self, sample: str) -> Iterator[str]:
        """Yield `sample`, and the base samples from which it differs only in its weights."""
        for _ in self.config.samples:  # `Sources` reports a cycle or an unknown base sample.
            yield sample
            settings = self.config.samples[sample]
            is_derived = settings.base_sample in self.config.samples
            if not is_derived or settings.build_variation().changes_particles:
                return
            sample = str(settings.base_sample)

    def build_task(self, tagger: str, sample: str, split: str) -> dict[str, Any]:
        """The fields of an `ExternalTask`."""
        model = {"tagger": tagger, "method": "single", "train": self.get_reference_sample(tagger)}
        header = model | {"seed": 0, "test": sample, "split": split, "points": [{}]}
        return {"header": header, "splits": self.config.splits.select_fields(*{split} - {"all"})}

    def list_column_tasks(self, tagger: str) -> list[tuple[str, str]]:
        """The (sample, split) that the default tables read. One job writes all of their files."""
        config, is_unseen = self.config, self.sources[tagger].trained_on is None
        excluded = {*config.variation_samples, *config.data_samples}
        pairs = [*product([x for x in config.samples if x not in excluded], ["validation", "test"])]
        if config.uncertainties:
            pairs += product(config.uncertainties.samples, ["all" if is_unseen else "test"])
        return [x for x in dict.fromkeys(pairs) if not self.explain_missing_scores(tagger, x[0])]
