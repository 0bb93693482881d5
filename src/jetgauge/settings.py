"""The library's settings and their defaults, which the config schema and the CLI both use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from types import UnionType
from typing import Any, ClassVar, Literal, get_args, get_origin, get_type_hints

from jetgauge.io.errors import JetgaugeError

DEFAULT_TAGGER = "bpn_lite"
MAX_ENSEMBLE_SIZE = 100
MAX_BIN_COUNT, MAX_FOLD_COUNT = 100, 20
MAX_REGIONS = 10  # of a fit to data
DEFAULT_SPECTRA = ("pt",)  # the variables in which the classes' spectra are matched
MAX_SPECTRUM_VARIABLES = 3
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "fp32", "bf16", "fp64"]
Optimiser = Literal["adamw", "adam", "ranger", "lion"]
Schedule = Literal["one_cycle", "cosine", "constant"]


class SettingError(JetgaugeError, ValueError):
    """An invalid setting. It is a ValueError, so that pydantic reports it with its config key."""


def _has_type(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return value in arguments
    if origin is tuple:
        if isinstance(value, str) or not hasattr(value, "__len__"):
            return False
        types = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(value) == len(types) and all(map(_has_type, value, types))
    if origin is UnionType:
        return any(_has_type(value, argument) for argument in arguments)
    expected = {int: Integral, float: Real}.get(annotation, annotation)
    return isinstance(value, expected) and not isinstance(value, bool)


class Settings:
    """Base class of the settings dataclasses. In a config, pydantic rejects unknown keys."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    def check_types(self) -> None:
        """Raise unless each field has its annotated type or choice, as a config's must."""
        for name, annotation in get_type_hints(type(self)).items():
            if name in vars(self) and not _has_type(value := getattr(self, name), annotation):
                if get_origin(annotation) is Literal:
                    expected = f"one of {', '.join(get_args(annotation))}"
                else:
                    expected = (
                        f"of type {annotation if get_args(annotation) else annotation.__name__}"
                    )
                raise SettingError(f"{name} must be {expected}, not {value!r}")

    def require_minimum(self, name: str, minimum: float, *, above: bool = False) -> None:
        """Raise unless field `name` is None, or finite and >= `minimum` (> with `above`)."""
        value = getattr(self, name)
        if value is None:
            return
        if not math.isfinite(value) or value < minimum or (above and value == minimum):
            bound = "above" if above else "at least"
            raise SettingError(f"{name} must be {bound} {minimum}, not {value}")


@dataclass(frozen=True)
class Splits(Settings):
    """The splits of a sample. A size of None selects all of a split's jets."""

    seed: int = 0
    shares: tuple[float, float, float] = (4, 1, 1)  # train : validation : test
    train: int | None = None
    validation: int | None = None
    test: int | None = None

    def __post_init__(self) -> None:
        self.check_types()
        self.require_minimum("seed", 0)
        if not all(0 <= value < math.inf for value in self.shares) or self.shares[0] == 0:
            raise SettingError(f"shares must be positive, not {list(self.shares)}")
        for name in ("train", "validation", "test"):
            self.require_minimum(name, 2)
            if (size := getattr(self, name) or 0) % 2:
                raise SettingError(f"{name} must be even for balanced classes, not {size}")

    def select_fields(self, *split_names: str) -> dict[str, Any]:
        """`seed`, `shares` and the sizes of `split_names`. Other sizes must not rerun a job."""
        return {name: getattr(self, name) for name in ("seed", "shares", *split_names)}

    def drop_sizes(self) -> "Splits":
        return Splits(self.seed, self.shares)


@dataclass(frozen=True)
class Training(Settings):
    """Table 2 of the resilience paper, with the ParticleNet-Lite schedule."""

    epochs: int = 100
    batch_size: int = 128
    learning_rate: float = 5e-3  # the maximum of the schedule
    weight_decay: float = 1e-4
    max_particles: int = 100
    kept_draws: int = 100  # the maximum number of weight draws in prediction
    optimiser: Optimiser = "adamw"
    schedule: Schedule = "one_cycle"
    patience: int | None = None  # early stopping: epochs without a lower validation loss
    ensemble_size: int = 4  # 1 trains a single network, which has no sigma
    new_layer_rate_factor: float = 1.0  # on the learning rate of a tagger's `new_layers`

    def __post_init__(self) -> None:
        self.check_types()
        self.require_minimum("epochs", 1)
        self.require_minimum("batch_size", 2)
        self.require_minimum("learning_rate", 0, above=True)
        self.require_minimum("new_layer_rate_factor", 0, above=True)
        self.require_minimum("weight_decay", 0)
        self.require_minimum("max_particles", 1)
        self.require_minimum("kept_draws", 1)
        self.require_minimum("patience", 1)
        if not 1 <= self.ensemble_size <= MAX_ENSEMBLE_SIZE:
            raise SettingError(
                f"ensemble_size must be from 1 to {MAX_ENSEMBLE_SIZE}, not {self.ensemble_size}"
            )


@dataclass(frozen=True)
class ExtraFeatures(Settings):
    """The names of the columns that a network reads beside the standard features."""

    particles: Sequence[str] = ()
    jets: Sequence[str] = ()

    def __post_init__(self) -> None:
        for level in ("particles", "jets"):
            value = getattr(self, level)
            names = (value,) if isinstance(value, str) else tuple(value)
            if len(set(names)) < len(names):
                raise SettingError(f"extra_features.{level} has a duplicate: {list(names)}")
            object.__setattr__(self, level, names)

    @property
    def count(self) -> int:
        return len(self.particles) + len(self.jets)


TOKENISED_FIELDS = ("layers", "heads", "head")  # of `Surrogate`; the continuous model has no such
CONTINUOUS_DEFAULTS: dict[str, Any] = {"model": "continuous", "width": 48, "learning_rate": 0.01}
CONTINUOUS_DEFAULTS |= {"epochs": 10, "batch_size": 64}


@dataclass(frozen=True)
class Surrogate(Settings):
    """The generative model and its training. The fields' defaults are the limit paper's.

    A config starts from CONTINUOUS_DEFAULTS instead, unless it asks for the tokenised model.
    """

    layers: int = 8
    width: int = 256
    heads: int = 4
    head: Literal["factorised", "joint"] = "factorised"
    classes: Literal["conditional", "separate"] = "conditional"
    max_particles: int = 128
    epochs: int = 30
    patience: int = 5
    batch_size: int = 100
    learning_rate: float = 1e-3
    weight_decay: float = 0.01
    model: Literal["continuous", "tokenised"] = "tokenised"

    def __post_init__(self) -> None:
        self.check_types()
        maxima = {"layers": 64, "width": 4096, "heads": 64, "max_particles": 1000}
        for name, maximum in maxima.items():
            self.require_minimum(name, 1)
            if (value := getattr(self, name)) > maximum:
                raise SettingError(f"{name} must be at most {maximum}, not {value}")
        if self.model == "tokenised" and self.width % self.heads:
            raise SettingError(
                f"width must be a multiple of heads ({self.heads}), not {self.width}"
            )
        self.build_training()  # validates the training fields

    def build_training(self) -> Training:
        shared = ("epochs", "patience", "batch_size", "learning_rate", "weight_decay")
        return Training(**{name: getattr(self, name) for name in shared}, schedule="cosine")


@dataclass(frozen=True)
class Prediction(Settings):
    draws: int = 80

    def __post_init__(self) -> None:
        self.check_types()
        self.require_minimum("draws", 1)


@dataclass(frozen=True)
class Hardware(Settings):
    device: Device = "auto"
    precision: Precision = "auto"
    threads: int | None = None  # None: PyTorch's default
    steps: Literal["eager", "captured"] = "eager"  # captured: as a CUDA graph, if supported

    def __post_init__(self) -> None:
        self.check_types()
        self.require_minimum("threads", 1)


@dataclass(frozen=True)
class WorkingPoints(Settings):
    """Each `*_bins` is a list of edges, or a count of quantile bins of the first sample."""

    efficiencies: tuple[float, ...] = (0.5, 0.8)
    fixed_on: str | None = None  # None: each model's own training sample
    pt_bins: int | tuple[float, ...] = 3
    rapidity_bins: int | tuple[float, ...] = 3

    def __post_init__(self) -> None:
        self.check_types()
        if not self.efficiencies or not all(0 < value < 1 for value in self.efficiencies):
            raise SettingError(
                f"efficiencies must lie between 0 and 1, not {list(self.efficiencies)}"
            )
        for name in ("pt_bins", "rapidity_bins"):
            bins = getattr(self, name)
            if (count := bins if isinstance(bins, int) else len(bins) - 1) > MAX_BIN_COUNT:
                raise SettingError(f"{name} must be at most {MAX_BIN_COUNT} bins, not {count}")
            if isinstance(bins, int):
                self.require_minimum(name, 1)
            elif len(bins) < 2 or list(bins) != sorted(set(bins)):
                raise SettingError(
                    f"{name} must be a bin count or at least 2 increasing edges, not {list(bins)}"
                )


@dataclass(frozen=True)
class Reweighting(Settings):
    folds: int = 2
    epochs: int | None = None  # None: the taggers' epoch count
    min_effective_share: float = 0.01
    min_coverage: float = 0.2

    def __post_init__(self) -> None:
        self.check_types()
        if not 2 <= self.folds <= MAX_FOLD_COUNT:
            raise SettingError(f"folds must be from 2 to {MAX_FOLD_COUNT}, not {self.folds}")
        self.require_minimum("epochs", 1)
        self.require_minimum("min_effective_share", 0)
        self.require_minimum("min_coverage", 0)


@dataclass(frozen=True)
class Fractions(Settings):
    """The signal fractions of an enriched and a depleted mixture, and their independent errors."""

    values: tuple[float, float]
    errors: tuple[float, float]

    def __post_init__(self) -> None:
        self.check_types()
        enriched, depleted = self.values
        if not 0 <= depleted < enriched <= 1:
            raise SettingError(
                f"values must satisfy 1 >= enriched > depleted >= 0, not {list(self.values)}"
            )
        if not (min(self.errors) >= 0 and enriched - depleted > 5 * math.hypot(*self.errors)):
            raise SettingError(
                f"errors must be at least 0 and separate the values {list(self.values)} "
                f"by more than 5 sigma, not {list(self.errors)}"
            )


hardware_used: dict[str, Any] = {}  # of the most recent network, for the job's provenance file
