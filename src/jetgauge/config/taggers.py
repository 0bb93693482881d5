"""The config of the taggers, and the resolution of each name to a network and its settings."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from jetgauge.config.base import (
    Section,
    Title,
    describe_validation_error,
    find_case_collision,
    one_or_more,
)
from jetgauge.config.sources import expand_patterns
from jetgauge.io.errors import JetgaugeError
from jetgauge.settings import ExtraFeatures, SettingError, Training
from jetgauge.taggers import (
    TAGGERS,
    PresetName,
    check_tagger,
    default_training,
    get_preset,
    resolve_architecture,
)
from jetgauge.taggers.custom import is_custom_tagger

if TYPE_CHECKING:  # Only a config with such a tagger imports these, since they load NumPy.
    from jetgauge.taggers.external.outputs import OutputSelection

MAX_SWEEP_POINTS = 100
OUTPUT_KEYS = ("signal_outputs", "background_outputs")
# For each source of an external tagger's scores: its required keys and its optional keys.
EXTERNAL_SOURCES = {
    ("score_column",): (),
    ("scores",): (),
    ("onnx_file", "preprocess_file"): OUTPUT_KEYS,
    ("state_dict_file",): OUTPUT_KEYS,
}


def _expand_single_file(pattern: str) -> str:
    files = expand_patterns([pattern])
    if len(files) > 1:
        raise ValueError(f"{pattern!r} must match one file, not {len(files)}")
    return files[0]


File = Annotated[str, AfterValidator(_expand_single_file)]
OutputNames = Annotated[list[Annotated[str, Field(coerce_numbers_to_str=True)]], one_or_more]


class FineTune(Section):
    """A checkpoint file, or the workflow's model of `tagger` trained on `sample`."""

    file: File | None = None
    tagger: str | None = None
    sample: str | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        given = self.model_dump(exclude_none=True)
        if set(given) not in ({"file"}, {"tagger", "sample"}):
            raise ValueError(f"needs either file, or tagger and sample, not {given}")
        return self


class ExternalSource(Section):
    """Where the scores of a tagger that is not trained here come from."""

    score_column: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,59}$")] | None = None
    scores: dict[str, File] = {}  # CSV files, by sample
    onnx_file: File | None = None
    preprocess_file: File | None = None
    state_dict_file: File | None = None  # a ParticleNet or ParT that was published with JetClass
    signal_outputs: OutputNames = []
    background_outputs: OutputNames = []
    trained_on: str | None = None  # None: it has seen no jet of the study

    @property
    def is_external(self) -> bool:
        return any(getattr(self, key) for keys in EXTERNAL_SOURCES for key in keys)

    @property
    def outputs(self) -> OutputSelection:
        from jetgauge.taggers.external.outputs import OutputSelection

        return OutputSelection(self.signal_outputs, self.background_outputs)

    @property
    def reads_particles(self) -> bool:
        return bool(self.onnx_file or self.state_dict_file)

    def identify_network(self) -> str:
        """The tagger that runs `state_dict_file`."""
        from jetgauge.taggers.external.published import identify_state_dict

        if not (published := identify_state_dict(str(self.state_dict_file))):
            raise ValueError(
                f"{self.state_dict_file} is not a state dict of the published ParticleNet or ParT"
            )
        return published.tagger

    def find_columns(self) -> ExtraFeatures:
        """The columns that the samples must keep. This also validates the network's outputs."""
        if self.state_dict_file:
            from jetgauge.taggers.external.published import OUTPUT_NAMES

            check_tagger(self.identify_network())
            self.outputs.find_indices(OUTPUT_NAMES)
        if not self.preprocess_file:
            return ExtraFeatures(jets=[self.score_column] if self.score_column else [])
        from jetgauge.taggers.external.preprocessing import Preprocessing

        preprocessing = Preprocessing.read(self.preprocess_file)
        if len(preprocessing.output_names) > 1:
            self.outputs.find_indices(preprocessing.output_names)
        return preprocessing.list_columns()


class TaggerOptions(ExternalSource):
    title: Title | None = None
    network: str | None = None  # None: the built-in network with this tagger's name
    preset: PresetName | None = None  # None: the config's
    architecture: dict[str, JsonValue] = {}
    training: dict[str, JsonValue] = {}
    fine_tune: FineTune | None = None
    sweep: dict[str, Annotated[list[JsonValue], one_or_more, Field(min_length=1)]] = {}

    @field_validator("sweep")
    @classmethod
    def _check_sweep(cls, sweep: dict[str, list[Any]]) -> dict[str, list[Any]]:
        for key, values in sweep.items():
            if not re.fullmatch(r"(training|architecture)\.\w+", key):
                raise ValueError(f"a key must be training.KEY or architecture.KEY, not {key!r}")
            if key.startswith("training.") and any(isinstance(x, bool) for x in values):
                raise ValueError(f"{key} takes numbers or strings, not booleans")
        if (count := math.prod(map(len, sweep.values()))) > MAX_SWEEP_POINTS:
            raise ValueError(f"has {count:,} points, and the limit is {MAX_SWEEP_POINTS}")
        return sweep

    @model_validator(mode="after")
    def _check_external_source(self) -> Self:
        given = {key for key in self.model_fields_set - {"title"} if getattr(self, key)}
        if not given & set(ExternalSource.model_fields):
            return self
        sources = [required for required in EXTERNAL_SOURCES if given & set(required)]
        if len(sources) != 1:
            raise ValueError(
                f"an external tagger needs one of {', '.join(x[0] for x in EXTERNAL_SOURCES)} "
                f"(keys given: {', '.join(sorted(given))})"
            )
        (required,) = sources
        if missing := [key for key in required if key not in given]:
            raise ValueError(f"{missing[0]} is required with {min(given & set(required))}")
        if unexpected := given - {*required, *EXTERNAL_SOURCES[required], "trained_on"}:
            raise ValueError(f"{min(unexpected)} is not allowed with {required[0]}")
        if self.scores and self.trained_on not in (None, *self.scores):
            raise ValueError(f"scores needs a file for {self.trained_on}, the trained_on sample")
        return self

    @property
    def defines_a_tagger(self) -> bool:
        return bool(self.network or self.is_external or (self.fine_tune and self.fine_tune.tagger))

    def iterate_sample_references(self) -> Iterator[tuple[str, str | None]]:
        yield "fine_tune.sample", self.fine_tune.sample if self.fine_tune else None
        yield "trained_on", self.trained_on
        yield from (("scores", sample) for sample in self.scores)


class Leaderboard(Section):
    train: str | None = None  # the training sample of its taggers; None: the first sample


@dataclass(frozen=True)
class TaggerConfig:
    """A tagger's settings, after its preset and its options are merged."""

    title: str
    network: str = ""
    preset: PresetName = "paper"
    architecture: dict[str, Any] = field(default_factory=dict)
    training: Training = Training()
    fine_tune: FineTune | None = None
    source: ExternalSource = field(default_factory=ExternalSource)  # in place of a network
    columns: ExtraFeatures = ExtraFeatures()  # of the samples, which `source` reads

    @property
    def is_external(self) -> bool:
        return self.source.is_external

    @property
    def trained_on(self) -> str | None:
        return self.source.trained_on

    @property
    def is_bayesian(self) -> bool:
        return bool(self.architecture.get("bayesian"))

    @property
    def cost(self) -> float:
        return get_preset(self.network, self.preset).cost

    @property
    def memory_mb(self) -> int:
        return get_preset(self.network, self.preset).memory_mb


@dataclass(frozen=True)
class TaggerDefaults:
    """The top-level config values that apply to every tagger."""

    preset: PresetName
    training: Mapping[str, Any]  # the explicitly set keys, which override every preset
    prediction_draws: int


def resolve_taggers(
    names: Sequence[str],
    limit_names: Sequence[str],
    tagger_options: Mapping[str, TaggerOptions],
    defaults: TaggerDefaults,
) -> dict[str, TaggerConfig]:
    """Resolve `names` (the key `taggers`), `limit_names`, and the taggers they fine-tune."""
    resolved: dict[str, TaggerConfig] = {}

    def resolve_tagger(name: str, key: str, dependents: tuple[str, ...] = ()) -> TaggerConfig:
        if name in dependents:
            raise ValueError(f"{key}: fine_tune cycle: {name} would be pretrained as itself")
        if is_custom_tagger(name):
            raise ValueError(
                f"{key}: list a name, and give it this network in tagger_options: {name!r}"
            )
        options, parent = tagger_options.get(name, TaggerOptions()), None
        if name in tagger_options:
            key = f"tagger_options.{name}"
        if options.fine_tune and options.fine_tune.tagger:
            parent = resolve_tagger(
                options.fine_tune.tagger, f"{key}.fine_tune", (*dependents, name)
            )
        try:
            resolved[name] = _merge_options(name, options, parent, defaults)
        except ValidationError as error:
            details = error.errors()[0]
            location = (key, "training", *details["loc"])
            raise ValueError(describe_validation_error({**details, "loc": location})) from None
        except (ValueError, JetgaugeError) as error:
            raise ValueError(f"{key}: {error}") from None
        return resolved[name]

    for name in names:
        resolve_tagger(name, "taggers")
    for name in limit_names:
        if resolve_tagger(name, "limit.taggers").is_external:
            raise ValueError(f"limit.taggers: {name} is external, and cannot be trained")
    for name, options in tagger_options.items():
        # The options of a misspelt name would otherwise be silently ignored.
        if not (name in resolved or name in TAGGERS or options.defines_a_tagger):
            raise ValueError(f"tagger_options.{name}: no tagger has this name")
    if collision := find_case_collision(resolved):
        raise ValueError(
            f"taggers: the names {collision} differ only in case, and would share a directory"
        )
    return resolved


def resolve_single_tagger(network: str, **options: Any) -> TaggerConfig:
    """Resolve `network` with the other keys of `TaggerOptions`, outside a study."""
    try:
        parsed = TaggerOptions(network=network, **options)
        return _merge_options("model", parsed, None, TaggerDefaults("paper", {}, 1))
    except ValidationError as error:
        raise SettingError(describe_validation_error(error.errors()[0])) from None


def _merge_options(
    name: str, options: TaggerOptions, parent: TaggerConfig | None, defaults: TaggerDefaults
) -> TaggerConfig:
    """`parent` is the tagger that `options.fine_tune` names, if any."""
    if options.is_external:
        return TaggerConfig(options.title or name, source=options, columns=options.find_columns())
    if parent:
        if parent.is_external:
            raise ValueError(
                f"fine_tune.tagger: {parent.title!r} is external; give its file instead"
            )
        if inherited := options.model_fields_set & {"network", "preset", "architecture"}:
            raise ValueError(f"{min(inherited)} is taken from fine_tune.tagger, and cannot be set")
        network, preset, architecture = parent.network, parent.preset, parent.architecture
    else:
        network, preset = options.network or name, options.preset or defaults.preset
        architecture_preset, changes = preset, options.architecture
        checkpoint = options.fine_tune and options.fine_tune.file
        published = None
        if checkpoint:
            from jetgauge.taggers.external.published import identify_state_dict

            published = identify_state_dict(checkpoint)
        is_named = bool(options.network) or name in TAGGERS
        if published and (not is_named or published.tagger in (network, f"{network}_jetclass")):
            # The file decides the size and the inputs, and the preset only the training.
            network, architecture_preset = published.tagger, "paper"
            changes = {"variables": published.variables} | changes
        check_tagger(network)
        architecture = resolve_architecture(network, architecture_preset, changes)
    preset_training = default_training(network, preset, fine_tuning=bool(options.fine_tune))
    training = TypeAdapter(Training).validate_python(
        asdict(preset_training) | dict(defaults.training) | options.training
    )
    if training.kept_draws < defaults.prediction_draws:
        raise ValueError(
            f"training.kept_draws must be at least prediction.draws ({defaults.prediction_draws}), "
            f"not {training.kept_draws}"
        )
    title = options.title or (
        TAGGERS[network].title if network in (name, f"{name}_jetclass") else name
    )
    return TaggerConfig(title, network, preset, architecture, training, options.fine_tune)
