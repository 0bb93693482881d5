"""The top level of the config."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Annotated, Any, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from jetgauge import settings
from jetgauge.config.base import (
    MathText,
    Name,
    Section,
    Title,
    describe_validation_error,
    distinct,
    find_case_collision,
    one_or_more,
)
from jetgauge.config.data_fit import DataFit
from jetgauge.config.figures import Figures
from jetgauge.config.interpolation import Interpolation
from jetgauge.config.interpolation_paths import COMBINED, MIXTURES
from jetgauge.config.limit import MAX_POINTS, JetCount, Limit
from jetgauge.config.sources import Sample
from jetgauge.config.sweeps import SweepPoint, build_point_options, expand_names, list_points
from jetgauge.config.taggers import (
    Leaderboard,
    TaggerConfig,
    TaggerDefaults,
    TaggerOptions,
    resolve_taggers,
)
from jetgauge.config.uncertainties import Uncertainties
from jetgauge.io.errors import JetgaugeError
from jetgauge.io.files import PathLike
from jetgauge.io.yaml_files import read_yaml
from jetgauge.jets.observable_names import BUILT_IN_OBSERVABLES, OBSERVABLES
from jetgauge.settings import DEFAULT_TAGGER, Hardware, Prediction, Splits, Training, WorkingPoints
from jetgauge.taggers import PresetName, check_extra_features

MAX_SAMPLES = 50
MAX_SEEDS = 100
MAX_EXTRA_FEATURES = 100
MAX_OBSERVABLES = 30
RESERVED_COLUMNS = ("id", "label", "weight", "split", "sample")  # in the tables of observables
PASSIVE_KEYS = (".scores", "figures.colors")  # They name a sample without giving it a role.


ClassNames = Annotated[list[Title], one_or_more, distinct, Field(min_length=1)]
ColumnNames = Annotated[list[str], one_or_more, distinct, Field(max_length=MAX_EXTRA_FEATURES)]
ObservableNames = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=60)]],
    one_or_more,
    distinct,
    Field(min_length=1, max_length=MAX_OBSERVABLES),
]
SpectrumNames = Annotated[
    list[str], one_or_more, distinct, Field(max_length=settings.MAX_SPECTRUM_VARIABLES)
]


class Classes(Section):
    """The classes on each side. In a file with named classes, they also select the jets."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    signal: ClassNames = ["quark"]  # label 1
    background: ClassNames = ["gluon"]  # label 0


class ExtraFeatures(Section):
    """Columns that the networks see beside the standard features."""

    particles: ColumnNames = []
    jets: ColumnNames = []


class Claims(Section):
    """The sample that corresponds to each generator of the resilience paper."""

    pythia: str
    herwig: str | None = None
    sherpa: str | None = None

    @property
    def roles(self) -> dict[str, str]:
        return {role.title(): sample for role, sample in self if sample is not None}


class Config(Section):
    name: Name
    samples: Annotated[dict[Name, Sample], Field(min_length=1, max_length=MAX_SAMPLES)]
    classes: Classes = Classes()
    extra_features: ExtraFeatures = ExtraFeatures()
    reweight_spectra: SpectrumNames = list(settings.DEFAULT_SPECTRA)
    observables: ObservableNames = list(OBSERVABLES)
    min_pt: NonNegativeFloat = 0
    splits: Splits = Splits()
    taggers: Annotated[list[str], one_or_more, distinct, Field(min_length=1)] = [DEFAULT_TAGGER]
    preset: PresetName = "paper"
    tagger_options: dict[Name, TaggerOptions] = {}
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)] = 6
    training: Training = Training()
    prediction: Prediction = Prediction()
    hardware: Hardware = Hardware()
    working_points: WorkingPoints = WorkingPoints()
    uncertainties: Uncertainties | None = None
    interpolation: Interpolation = Interpolation()
    data_fit: DataFit = DataFit()
    leaderboard: Leaderboard = Leaderboard()
    limit: Limit | None = None
    training_sizes: Annotated[dict[JetCount, PositiveInt], Field(max_length=MAX_POINTS)] = {}
    claims: Claims | None = None
    figures: Figures = Figures()
    _tagger_configs: dict[str, TaggerConfig] = {}
    _sweep_points: dict[str, SweepPoint] = {}

    @model_validator(mode="wrap")
    @classmethod
    def _validate_config(cls, raw: Any, validate: Callable[[Any], Self]) -> Self:
        config = validate(raw)
        if config is not raw:
            config._check_consistency()
            config._check_observables()
            config = config._expand_sweeps()
            # Only explicitly set keys override a preset; the defaults of `Training` do not.
            overrides = {key: getattr(config.training, key) for key in raw.get("training", ())}
            config._tagger_configs = resolve_taggers(
                config.taggers,
                config.limit.taggers if config.limit else [],
                config.tagger_options,
                TaggerDefaults(config.preset, overrides, config.prediction.draws),
            )
            extra_features = settings.ExtraFeatures(**config.extra_features.model_dump())
            for name in config.taggers:
                check_extra_features(config.tagger_configs[name].network, extra_features)
            config._check_trained_taggers()
            if config.limit:
                config.limit.check_consistency(config.samples)
        return config

    @property
    def tagger_configs(self) -> dict[str, TaggerConfig]:
        """The taggers in `taggers` and `limit.taggers`, and those they are fine-tuned from."""
        return self._tagger_configs

    @property
    def sweep_points(self) -> dict[str, SweepPoint]:
        """Those of `taggers` that are points of a sweep."""
        return {name: point for name, point in self._sweep_points.items() if name in self.taggers}

    def _expand_sweeps(self) -> Self:
        options, points = self.tagger_options, list_points(self.tagger_options)
        parents = [x.fine_tune.tagger for x in options.values() if x.fine_tune]
        for name, point in points.items():
            if point.sweep in (*parents, *(self.limit.taggers if self.limit else ())):
                raise ValueError(
                    f"tagger_options.{point.sweep}: is a sweep, so limit.taggers and fine_tune "
                    f"must name one of its points, such as {name}"
                )
        expanded = {name: x for name, x in options.items() if not x.sweep}
        expanded |= {name: build_point_options(x, options[x.sweep]) for name, x in points.items()}
        taggers = expand_names(self.taggers, points)
        config = self.model_copy(update={"taggers": taggers, "tagger_options": expanded})
        config._sweep_points = points
        return config

    def _check_observables(self) -> None:
        has_no_columns = any(sample.bundled for sample in self.samples.values())
        for name in self.observables:
            if name in RESERVED_COLUMNS or (has_no_columns and name not in BUILT_IN_OBSERVABLES):
                raise ValueError(
                    f"observables: {name!r} is neither a jet column of every sample nor one of "
                    f"{', '.join(BUILT_IN_OBSERVABLES)}"
                )

    def _check_consistency(self) -> None:
        if collision := find_case_collision(self.samples):
            raise ValueError(
                f"samples: the names {collision} differ only in case, and would share a directory"
            )
        if reserved := {COMBINED, MIXTURES} & {name.lower() for name in self.samples}:
            raise ValueError(f"samples: the name {reserved.pop()!r} is reserved")
        if self.interpolation.pairs and self.splits.train is None:
            raise ValueError(
                "splits.train: must be set with interpolation.pairs, so that every r has the same "
                "training size"
            )
        if self.training_sizes and max(self.training_sizes) >= (self.splits.train or 0):
            raise ValueError(
                f"training_sizes: {max(self.training_sizes)} must be below splits.train, "
                f"which is {self.splits.train or 'not set'}"
            )
        if self.claims and len(set(self.claims.roles.values())) < len(self.claims.roles):
            raise ValueError(
                f"claims: each generator needs a distinct sample, not {self.claims.roles}"
            )
        if 0 in self.splits.shares:
            raise ValueError(
                "splits.shares: a study needs validation and test jets, "
                f"but {list(self.splits.shares)} contains 0"
            )
        if not 2 <= self.prediction.draws <= self.training.kept_draws:
            raise ValueError(
                "prediction.draws: must be at least 2, and at most training.kept_draws "
                f"({self.training.kept_draws}), not {self.prediction.draws}"
            )
        for key, name in chain(self._iterate_sample_references(), self._iterate_budget_samples()):
            if name is not None and name not in self.samples:
                raise ValueError(f"{key}: {name!r} is not one of {', '.join(self.samples)}")
            if name in self.data_samples and not key.endswith(("data_fit.regions", *PASSIVE_KEYS)):
                raise ValueError(f"{key}: {name!r} is in data_fit.regions, and so has no labels")
        if len(self.data_samples) == len(self.samples):
            raise ValueError("samples: needs one with labels, but all are in data_fit.regions")
        synthetic = [name for name, sample in self.samples.items() if sample.surrogate]
        if synthetic and not self.limit:
            raise ValueError(f"samples.{synthetic[0]}: a surrogate needs the section limit")

    def _check_trained_taggers(self) -> None:
        if any(self.tagger_configs[name].network for name in self.taggers):
            return
        for key in ("interpolation", "training_sizes", "claims"):
            if key in self.model_fields_set and getattr(self, key):
                raise ValueError(
                    f"{key}: needs a tagger that is trained here, but all of "
                    f"{', '.join(self.taggers)} are external"
                )

    def _iterate_sample_references(self) -> Iterator[tuple[str, str | None]]:
        yield "working_points.fixed_on", self.working_points.fixed_on
        for sample in self.figures.colors.keys() - set(self.limit.samples if self.limit else ()):
            yield "figures.colors", sample
        yield "leaderboard.train", self.leaderboard.train
        for role, name in self.claims or ():
            yield f"claims.{role}", name
        for tagger, options in self.tagger_options.items():
            for key, name in options.iterate_sample_references():
                yield f"tagger_options.{tagger}.{key}", name
        for key, name in self.interpolation.iterate_sample_references():
            yield f"interpolation.{key}", name
        for key, name in self.data_fit.iterate_sample_references():
            yield f"data_fit.{key}", name

    def _iterate_budget_samples(self) -> Iterator[tuple[str, str]]:
        if self.uncertainties:
            for key, name in self.uncertainties.iterate_sample_references():
                yield f"uncertainties.{key}", name

    @property
    def data_samples(self) -> list[str]:
        """The samples without labels. They get a store, and are never trained or tested on."""
        return self.data_fit.regions

    @property
    def variation_samples(self) -> list[str]:
        """The samples that only the budget uses. They may have one class, and train nothing."""
        if not self.uncertainties:
            return []
        references = self._iterate_sample_references()
        used = {name for key, name in references if not key.endswith(PASSIVE_KEYS)}
        used |= {sample.surrogate for sample in self.samples.values()}
        if self.limit:
            used |= {self.limit.sample, *self.limit.others}
        return [name for name in self.uncertainties.samples[1:] if name not in used]

    @property
    def class_titles(self) -> dict[str, str]:
        return {side: " + ".join(names) for side, names in self.classes}

    @property
    def mathtext_titles(self) -> list[str]:
        """The titles of samples, taggers and classes that are marked as mathtext."""
        return sorted(set(_iterate_mathtext(self)))

    @property
    def titles(self) -> dict[str, str]:
        return {name: sample.get_title(name) for name, sample in self.samples.items()}


def _iterate_mathtext(value: Any) -> Iterator[str]:
    if isinstance(value, MathText):
        yield str(value)
    elif isinstance(value, Section | dict | list):
        for item in value if isinstance(value, list) else dict(value).values():
            yield from _iterate_mathtext(item)


def parse_config(raw: Mapping[str, Any], files: Iterable[PathLike] = ()) -> Config:
    """Validate `raw`. `files` are its YAML source files, which are checked for duplicate keys."""
    for path in files:
        read_yaml(path)
    _reject_booleans(
        {key: value for key, value in raw.items() if key not in ("samples", "figures")}
    )
    try:
        return Config.model_validate(raw)
    except ValidationError as error:
        messages = map(describe_validation_error, error.errors(include_url=False))
        raise JetgaugeError("\n  ".join(["the config is not valid:", *messages])) from None


def _reject_booleans(section: Mapping[str, Any], prefix: str = "") -> None:
    """Only `architecture` has boolean keys. Elsewhere pydantic would coerce `yes` to 1."""
    for key, value in section.items():
        if isinstance(value, bool):
            raise JetgaugeError(
                f"{prefix}{key}: must be a number or a string, not the boolean {value}"
            )
        if isinstance(value, Mapping) and key != "architecture":
            _reject_booleans(value, f"{prefix}{key}.")
