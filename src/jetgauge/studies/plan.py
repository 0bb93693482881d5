"""The trainings that a config asks for, their files, and the settings of their jobs."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain, product
from pathlib import Path
from typing import Any

from jetgauge.config.interpolation_paths import MIXTURES
from jetgauge.config.schema import Config
from jetgauge.config.taggers import TaggerConfig
from jetgauge.results.paths import ResultPaths
from jetgauge.settings import DEFAULT_TAGGER
from jetgauge.studies.external import ExternalPlan
from jetgauge.taggers import resolve_architecture

REWEIGHTER_DRAWS = 20  # Only their mean logit is used, which needs fewer draws than a width.
type Seed = int | str  # A wildcard's value is a string.


@dataclass(frozen=True)
class Design:
    """A training method with its data and parameters. It has a model for each tagger and seed."""

    directory: str  # below models/TAGGER and scores/TAGGER
    method: str  # in the tables
    train: str  # a sample, or the name of an interpolation path
    points: list[dict[str, float]] = field(default_factory=lambda: [{}])  # where it is scored


class Plan:
    """The single-sample designs, and those that the rule files register with `add_designs`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.paths = ResultPaths(f"results/{config.name}")
        self.stored_samples = list(config.samples)
        self.variation_samples = config.variation_samples
        # Each of these has both classes, and is a training sample and a test set.
        excluded = {*self.variation_samples, *config.data_samples}
        self.samples = [name for name in config.samples if name not in excluded]
        budget = config.uncertainties
        self.nominal_sample = budget.nominal_sample if budget else self.samples[0]
        self.external = ExternalPlan(config)
        self.tagger_configs = config.tagger_configs
        self.tagger_titles = {name: tagger.title for name, tagger in config.tagger_configs.items()}
        self.trained_taggers = [
            name for name, tagger in config.tagger_configs.items() if not tagger.is_external
        ]
        self.taggers = [name for name in config.taggers if name in self.trained_taggers]
        # Most figures show one tagger; tables hold all. None if all taggers are external.
        self.primary_tagger = next(iter(self.taggers), None)
        self.ensemble_taggers = [
            name for name in self.taggers if self.tagger_configs[name].training.ensemble_size > 1
        ]
        self.has_widths = any(self.tagger_configs[name].is_bayesian for name in self.taggers[:1])
        self.leaderboard_sample = config.leaderboard.train or self.nominal_sample
        mappings = [x for name in self.samples if (x := config.samples[name].column_mapping)]
        self.has_particles = all(mapping.particles for mapping in mappings)
        self.has_mass = all(mapping.particles or "mass" in mapping.jets for mapping in mappings)

        self.ranks_observables = "observables" in config.model_fields_set  # in the default run

        self.singles = [Design(name, "single", name) for name in self.samples]
        self.smaller = [
            Design(
                f"smaller/{self.samples[0]}/jets{size}",
                "single",
                self.samples[0],
                [{"training_size": size, "epochs": epochs}],
            )
            for size, epochs in sorted(config.training_sizes.items())
        ]
        self.designs: dict[str, Design] = {}  # by directory
        self.default_designs: list[Design] = []  # those in performance.csv
        self.add_designs(self.singles, is_default=True)

    def add_designs(self, designs: Iterable[Design], *, is_default: bool = False) -> None:
        for design in designs:
            if is_default and design not in self.default_designs:
                self.default_designs.append(design)
            self.designs[design.directory] = design

    def get_requirements(self, sample: str) -> dict[str, bool]:
        """What the jets of a sample must have, or else its store is not written."""
        has_labels = sample not in self.config.data_samples
        return {
            "labels": has_labels,
            "both_classes": has_labels and sample not in self.variation_samples,
            "particles": bool(self.taggers or self.external.select_taggers("reads_particles"))
            or sample not in self.stored_samples,
        }

    def select_singles(self, *samples: str | None) -> list[Design]:
        return [design for design in self.singles if design.train in samples]

    def list_observables(self, samples: Sequence[str] | None = None) -> list[str]:
        return [self.paths.get_observables(sample) for sample in samples or self.samples]

    def list_scores(
        self,
        designs: Sequence[Design],
        samples: Sequence[str] | None = None,
        split: str = "test",
        *,
        primary_only: bool = False,
    ) -> list[str]:
        """A file for each tagger, design, seed and sample, in that order."""
        taggers = self.taggers[:1] if primary_only else self.taggers
        return [
            self.paths.get_scores(tagger, design.directory, seed, sample, split)
            for tagger, design, seed, sample in product(
                taggers, designs, range(self.config.seeds), samples or self.samples
            )
        ]

    def list_members(self, tagger: str, design: str) -> list[str]:
        size = self.tagger_configs[tagger].training.ensemble_size
        return [self.paths.get_member(tagger, design, index) for index in range(size)]

    def list_ensemble_scores(self) -> list[str]:
        keys = product(self.ensemble_taggers, self.samples, self.samples)
        return [self.paths.get_ensemble_scores(*key) for key in keys]

    def list_external_scores(self, trained_on: str | None = None) -> list[str]:
        return self.external.list_scores(self.samples, trained_on)

    def explain_missing(self, tagger: str, sample: str) -> str | None:
        """Why `tagger` has no scores on `sample`, or None if it has."""
        is_external = tagger in self.external.taggers
        return self.external.explain_missing_scores(tagger, sample) if is_external else None

    def list_final_scores(self, tagger: str, train: str, sample: str, split: str) -> list[str]:
        """The files that a tagger's answers rest on: its ensemble's, or without one its seeds'.

        An external tagger has one file, whatever the training sample `train`.
        """
        if tagger in self.external.taggers:
            return [self.external.get_scores(tagger, sample, split)]
        if tagger in self.ensemble_taggers:
            return [self.paths.get_ensemble_scores(tagger, train, sample, split)]
        seeds = range(self.config.seeds)
        return [self.paths.get_scores(tagger, train, seed, sample, split) for seed in seeds]

    def list_leaderboard_scores(self) -> list[str]:
        train, keys = self.leaderboard_sample, product(self.taggers, self.samples)
        trained = (self.list_final_scores(tagger, train, x, "test") for tagger, x in keys)
        return [*chain.from_iterable(trained), *self.list_external_scores(train)]

    def list_validation_scores(self) -> list[str]:
        """Those on which a sweep's point is selected."""
        train = self.leaderboard_sample
        groups = (self.list_final_scores(x, train, train, "validation") for x in self.taggers)
        return list(chain.from_iterable(groups))

    def describe_sweep_points(self) -> dict[str, dict[str, Any]]:
        points = self.config.sweep_points.items()
        return {name: {"sweep": point.sweep, **point.settings} for name, point in points}

    def list_final_networks(self, tagger: str, filename: str = "model.pt") -> list[str]:
        """A file of each network behind a tagger's row of the leaderboard."""
        train = self.leaderboard_sample
        models = (
            self.list_members(tagger, train)
            if tagger in self.ensemble_taggers
            else [self.paths.get_model(tagger, train, seed) for seed in range(self.config.seeds)]
        )
        return [str(Path(model).with_name(filename)) for model in models]

    def describe_final_curves(self) -> dict[str, dict[str, Any]]:
        """As `describe_curves`, for the networks of `list_final_networks`."""
        return {
            path: {"tagger": tagger, "train": self.leaderboard_sample, "network": index}
            for tagger in self.taggers
            for index, path in enumerate(self.list_final_networks(tagger, "curves.csv"))
        }

    def get_final_model(self, tagger: str, train: str) -> str:
        """A trained tagger's ensemble, or without one its first seed."""
        if tagger in self.ensemble_taggers:
            return self.paths.get_ensemble(tagger, train)
        return self.paths.get_model(tagger, train, 0)

    def list_ranking_scores(self) -> list[str]:
        """For each tagger with scores on the nominal sample and another: validation, then test."""
        nominal, paths = self.nominal_sample, []
        for tagger in self.config.taggers:
            samples = [name for name in self.samples if not self.explain_missing(tagger, name)]
            if nominal in samples and len(samples) > 1:
                for sample, split in [(nominal, "validation"), *product(samples, ["test"])]:
                    paths += self.list_final_scores(tagger, nominal, sample, split)[:1]
        return paths

    def list_working_point_scores(self) -> list[str]:
        """Each model's validation scores, which fix its thresholds, and its test scores."""
        models = [*product(self.taggers, self.samples)]
        models += [
            (name, self.external.get_reference_sample(name)) for name in self.external.taggers
        ]
        paths = []
        for tagger, train in models:
            fixed_on = self.config.working_points.fixed_on or train
            samples = [name for name in self.samples if not self.explain_missing(tagger, name)]
            if fixed_on in samples:
                for sample, split in [(fixed_on, "validation"), *product(samples, ["test"])]:
                    paths += self.list_final_scores(tagger, train, sample, split)
        return paths

    def get_threshold_samples(self) -> dict[str, str]:
        """For each single-sample design, the sample whose validation jets fix its thresholds."""
        return {name: self.config.working_points.fixed_on or name for name in self.samples}

    def describe_curves(self) -> dict[str, dict[str, Any]]:
        """Each default design's files of training curves, with the columns that identify them."""
        return {
            self.paths.get_curves(tagger, design.directory, seed): {
                "tagger": tagger,
                "method": design.method,
                "train": design.train,
                "r": design.points[0].get("r") if len(design.points) == 1 else None,
                "seed": seed,
            }
            for tagger, design, seed in product(
                self.taggers, self.default_designs, range(self.config.seeds)
            )
        }

    def get_splits(self, *names: str) -> dict[str, Any]:
        """The fields of `Splits`, with the sizes of the named splits only."""
        return self.config.splits.select_fields(*names)

    def get_hardware(self) -> dict[str, Any]:
        # A job gets its threads from its environment, so that changing them retrains nothing.
        return {
            key: value for key, value in asdict(self.config.hardware).items() if key != "threads"
        }

    def build_spec(self, tagger: TaggerConfig, seed: Seed) -> dict[str, Any]:
        """The fields of a `TrainingSpec` of one network that starts from random weights."""
        return {
            "tagger": tagger.network,
            "architecture": tagger.architecture,
            "extra_features": self.config.extra_features.model_dump(),
            "seed": int(seed),
            "splits": self.get_splits("train", "validation"),
            "training": asdict(tagger.training) | {"ensemble_size": 1},
            "hardware": self.get_hardware(),
        }

    def get_spec(self, tagger: str, seed: Seed) -> dict[str, Any]:
        """The fields of the `TrainingSpec` of one of the config's taggers."""
        checkpoints = [*self.list_pretrained_models(tagger, seed), *self.list_checkpoints(tagger)]
        spec = self.build_spec(self.tagger_configs[tagger], seed)
        return spec | {"fine_tune": next(iter(checkpoints), None)}

    def get_ensemble_spec(self, tagger: str) -> dict[str, Any]:
        return self.get_spec(tagger, 0) | {"training": asdict(self.tagger_configs[tagger].training)}

    def get_smaller_spec(self, tagger: str, design: str, seed: Seed) -> dict[str, Any]:
        spec, (point,) = self.get_spec(tagger, seed), self.designs[design].points
        spec["splits"]["train"] = point["training_size"]
        spec["training"]["epochs"] = point["epochs"]
        return spec

    def get_reweighter_spec(self, seed: Seed) -> dict[str, Any]:
        """It ignores the taggers' presets and options, so that all taggers share the weights."""
        training, architecture = self.config.training, resolve_architecture(DEFAULT_TAGGER)
        spec = self.build_spec(
            TaggerConfig("", DEFAULT_TAGGER, "paper", architecture, training), seed
        )
        spec["splits"] = self.get_splits("train", "validation", "test")  # All jets get weights.
        spec["training"]["kept_draws"] = min(REWEIGHTER_DRAWS, training.kept_draws)
        spec["training"]["epochs"] = self.config.interpolation.reweighting.epochs or training.epochs
        return spec

    def list_pretrained_models(self, tagger: str, seed: Seed) -> list[str]:
        """The model of this study that `tagger` is fine-tuned from, if there is one."""
        source = self.tagger_configs[tagger].fine_tune
        if source and source.tagger and source.sample:
            return [self.paths.get_model(source.tagger, source.sample, seed)]
        return []

    def list_checkpoints(self, tagger: str) -> list[Path]:
        """The user's file that `tagger` is fine-tuned from, if there is one."""
        source = self.tagger_configs[tagger].fine_tune
        return [Path(source.file)] if source and source.file else []

    def get_pretraining_samples(self) -> dict[str, str]:
        sources = {name: tagger.fine_tune for name, tagger in self.tagger_configs.items()}
        return {name: source.sample or "a checkpoint" for name, source in sources.items() if source}

    def build_score_header(
        self, tagger: str, design: str, seed: Seed, sample: str, split: str
    ) -> dict[str, Any]:
        method, train = self.designs[design].method, self.designs[design].train
        model = {"tagger": tagger, "method": method, "train": train, "seed": int(seed)}
        return model | {"test": sample, "split": split, "points": self.designs[design].points}

    def build_score_tasks(
        self, tagger: str, seed: Seed, split: str, pairs: Iterable[tuple[str, str]]
    ) -> list[dict[str, Any]]:
        """The fields of a `ScoreTask` for each (design, sample) in `pairs`."""
        return [
            {
                "header": self.build_score_header(tagger, design, seed, sample, split),
                # The mixtures are used whole, whatever the sizes of the splits.
                "splits": self.get_splits() if sample == MIXTURES else self.get_splits(split),
            }
            for design, sample in pairs
        ]
