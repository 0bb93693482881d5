"""The config of the limit study."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from jetgauge.config.base import Name, Section, Title, distinct, find_case_collision, one_or_more
from jetgauge.config.sources import MAX_JETS, MAX_SHARDS, Files, Sample
from jetgauge.settings import CONTINUOUS_DEFAULTS, TOKENISED_FIELDS, Splits, Surrogate

BASELINE = "baseline_transformer"
CONTINUOUS_TAGGER = "lund_sets"  # The baseline bins its jets, and would miss the small angles.
MAX_POINTS = 20
MIN_JETS = 20
JetCount = Annotated[int, Field(ge=MIN_JETS, le=MAX_JETS, multiple_of=2)]
Sizes = Annotated[list[JetCount], one_or_more, distinct, Field(max_length=MAX_POINTS)]
Counts = Annotated[list[PositiveInt], one_or_more, distinct, Field(max_length=MAX_POINTS)]


class Synthetic(Section):
    """The numbers of jets sampled from a surrogate, with balanced classes."""

    train: JetCount = 200_000
    validation: JetCount = 20_000
    test: JetCount = 100_000
    shard_jets: Annotated[int, Field(ge=2, le=200_000, multiple_of=2)] = 100_000

    @model_validator(mode="after")
    def _check_job_count(self) -> Self:
        jet_count = self.train + self.validation + self.test
        if jet_count > MAX_SHARDS * self.shard_jets:
            raise ValueError(
                f"{jet_count} jets with shard_jets = {self.shard_jets} need more than "
                f"{MAX_SHARDS} jobs; raise shard_jets"
            )
        return self


class Published(Section):
    """The limit paper's files of log-likelihoods: JETS_under_MODEL."""

    signal_under_signal: Files
    signal_under_background: Files
    background_under_signal: Files
    background_under_background: Files


class Limit(Section):
    sample: Name
    others: Annotated[list[Name], one_or_more, distinct] = []  # samples to compare with it
    samples: dict[Name, Sample] = {}  # used only by this study
    signal: Title | None = None  # None: as in the config's classes
    background: Title | None = None
    splits: Splits | None = None  # of the real jets; None: the config's
    radius: Annotated[PositiveFloat, Field(le=2)] | None = None  # None: fitted to the jets
    surrogate: Surrogate = Surrogate()
    seed: NonNegativeInt = 0  # of the surrogates
    synthetic: Synthetic = Synthetic()
    taggers: Annotated[list[str], one_or_more, distinct, Field(min_length=1)] = [BASELINE]
    epochs: PositiveInt | None = None  # of the taggers; None: each tagger's training.epochs
    seeds: Annotated[int, Field(ge=1, le=100)] | None = None  # None: the config's
    training_sizes: Sizes | None = None  # None: synthetic.train / 10**k, down to 200
    constituents: Counts = [1, 2, 5, 10, 20, 60]
    closure_sizes: Sizes = []  # in addition to the number of real training jets
    published: Published | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_model_defaults(cls, raw: Any) -> Any:
        """The surrogate is continuous, unless a key is given that only the tokenised one has."""
        if not isinstance(raw, dict) or not isinstance(options := raw.get("surrogate", {}), dict):
            return raw
        keys = [f"surrogate.{key}" for key in TOKENISED_FIELDS if key in options]
        keys += ["radius"] * (raw.get("radius") is not None)
        if options.get("model", "tokenised" if keys else "continuous") != "continuous":
            return raw
        if keys:
            raise ValueError(f"{keys[0]} needs surrogate.model = tokenised, not continuous")
        return {"taggers": CONTINUOUS_TAGGER} | raw | {"surrogate": CONTINUOUS_DEFAULTS | options}

    @property
    def smaller_sizes(self) -> list[int]:
        sizes = self.training_sizes
        if sizes is None:
            decades = (self.synthetic.train // 10**power // 2 * 2 for power in range(1, 7))
            sizes = [size for size in decades if size >= 200]
        return sorted(set(sizes) - {self.synthetic.train})

    @property
    def fewer_constituents(self) -> list[int]:
        return sorted(count for count in self.constituents if count < self.surrogate.max_particles)

    def check_consistency(self, shared_samples: Mapping[str, Sample]) -> None:
        """Validate this section against `shared_samples`, the config's top-level `samples`."""
        if collision := find_case_collision([*shared_samples, *self.samples]):
            raise ValueError(
                f"limit.samples: a name is taken: {collision[1]!r} equals {collision[0]!r}, "
                "ignoring case"
            )
        samples = {**shared_samples, **self.samples}
        origins = [sample.surrogate for sample in samples.values() if sample.surrogate]
        for name in (self.sample, *self.others, *origins):
            if name not in samples:
                raise ValueError(f"limit: {name!r} is not one of {', '.join(samples)}")
            if samples[name].surrogate:
                raise ValueError(f"limit: {name!r} is synthetic, and has no surrogate of its own")
        if self.sample in self.others:
            raise ValueError(f"limit.others: {self.sample!r} is the sample itself")
        if self.splits and 0 in self.splits.shares:
            raise ValueError(
                "limit.splits.shares: a study needs validation and test jets, "
                f"but {list(self.splits.shares)} contains 0"
            )
        for key in ("training_sizes", "closure_sizes"):
            if (size := max(getattr(self, key) or [0])) > self.synthetic.train:
                raise ValueError(
                    f"limit.{key}: must be at most limit.synthetic.train "
                    f"({self.synthetic.train}), not {size}"
                )
