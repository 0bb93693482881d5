"""The config of a sample: the source of its jets."""

import glob
import math
from collections.abc import Callable
from dataclasses import asdict, fields
from functools import partial
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, NonNegativeInt, field_validator, model_validator

from jetgauge.config.base import Section, Title, distinct, one_or_more
from jetgauge.generators.delphes_cards import get_installed_name
from jetgauge.generators.request import MAX_JETS, PROCESSES, SHOWER, Request
from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.bundled import BUNDLED
from jetgauge.jets.datasets import DATASETS
from jetgauge.jets.inputs import Cuts, Input, Split, Variation
from jetgauge.jets.mapping import ColumnMapping, load_mapping

MAX_SHARD_JETS = 100_000
MAX_SHARDS = 20_000  # jobs for one sample
REQUEST_KEYS = ("process", "settings", "pdf", "cuts", "min_parton_pt", "executable", "delphes_card")
READING_KEYS = ("weight", "column_mapping", "jet_collection")
VARIATION_KEYS = tuple(field.name for field in fields(Variation))
# For each source type: required keys -> optional keys.
SOURCES = {
    ("files",): ("labels", *READING_KEYS),
    ("signal", "background"): ("cuts", "delphes_card", "seed", *READING_KEYS),
    get_args(Split): READING_KEYS,
    ("base_sample",): VARIATION_KEYS,
    ("bundled",): (),
    ("dataset",): ("jets", "mirror"),
    ("generator", "jets"): (*REQUEST_KEYS, "seed", "shard_jets"),
    ("surrogate", "jets"): ("seed",),
}


def expand_patterns(patterns: list[str]) -> list[str]:
    """Expand paths and glob patterns to files. Each of `patterns` must match at least one file."""
    files = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        matches = [str(path)] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
        if any(Path(match).is_fifo() for match in matches):
            raise ValueError(
                f"{pattern!r} is a pipe, which can be read only once; save it as a file"
            )
        if not matches or not all(Path(match).is_file() for match in matches):
            raise ValueError(f"no file matches {pattern!r}")
        files += matches
    return files


def pair_labels(file_patterns: list[str], label_patterns: list[str]) -> list[str]:
    """Return the label file of each file that `file_patterns` match, in the order of those files.

    Files that are listed one by one pair by position. The matches of a glob pair by the part of
    their names that varies, since run1.npy sorts before run10.npy but run1_y.npy after run10_y.npy.
    """
    if len(file_patterns) == len(label_patterns) > 1:
        pairs = zip(file_patterns, label_patterns, strict=True)
        return [path for files, labels in pairs for path in pair_labels([files], [labels])]
    files, labels = expand_patterns(file_patterns), expand_patterns(label_patterns)
    label_by_key = dict(zip(_strip_common_affixes(labels), labels, strict=True))
    file_by_key = dict(zip(_strip_common_affixes(files), files, strict=True))
    if unpaired := [path for key, path in file_by_key.items() if key not in label_by_key]:
        raise ValueError(
            f"no name among labels matches {unpaired[0]}; list files and labels one by one, in the "
            "same order"
        )
    return [label_by_key[key] for key in file_by_key]


def _strip_common_affixes(paths: list[str]) -> list[str]:
    def measure_prefix(texts: list[str]) -> int:
        columns = zip(*texts, strict=False)
        return len(list(takewhile(lambda characters: len(set(characters)) == 1, columns)))

    start = measure_prefix(paths)
    suffix_length = measure_prefix([path[start:][::-1] for path in paths])
    return [path[start : len(path) - suffix_length] for path in paths]


Files = Annotated[
    list[str], one_or_more, Field(min_length=1), distinct, AfterValidator(expand_patterns)
]


class Sample(Section):
    title: Title | None = None  # in figures; None: the capitalised name
    bundled: str | None = None

    files: Files = []
    labels: Files = []  # one for each of files
    signal: Files = []
    background: Files = []
    cuts: Cuts | None = None
    weight: str | None = None
    train: Files = []
    validation: Files = []
    test: Files = []
    column_mapping: ColumnMapping | None = None
    jet_collection: str | None = None

    base_sample: str | None = None
    momentum_scale: float = Variation.momentum_scale
    momentum_resolution: float = Variation.momentum_resolution
    position_resolution: float = Variation.position_resolution
    particle_loss: float = Variation.particle_loss
    min_pt: float = Variation.min_pt
    track_loss: float = Variation.track_loss
    fake_track_rate: float = Variation.fake_track_rate
    weight_column: Annotated[str, Field(min_length=1)] | None = None
    varied_class: Literal["signal", "background"] | None = None

    dataset: str | None = None
    mirror: str | None = None
    jets: Annotated[int, Field(ge=2, le=MAX_JETS, multiple_of=2)] | None = None

    surrogate: str | None = None  # the name of the sample that the surrogate is trained on

    generator: str | None = None
    process: str = Request.process
    settings: Annotated[list[str], one_or_more] = []
    pdf: str | None = None
    min_parton_pt: float | None = None
    executable: str | None = None
    delphes_card: str | None = None
    seed: NonNegativeInt = 0
    shard_jets: Annotated[int, Field(ge=1, le=MAX_SHARD_JETS)] = 500

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Expand bare paths to `files`, and fill the missing `cuts` with the process's defaults."""
        if isinstance(value, str | list):
            return {"files": value}
        if isinstance(value, dict) and isinstance(value.get("cuts"), dict):
            process = PROCESSES.get(str(value.get("process", Request.process)))
            return value | {"cuts": (asdict(process.cuts) if process else {}) | value["cuts"]}
        return value

    @field_validator("column_mapping", mode="before")
    @classmethod
    def _load_mapping(cls, value: Any) -> ColumnMapping | None:
        """A file is read at once, so that its content is part of the sample's fingerprint."""
        if not isinstance(value, str | dict | None):
            raise ValueError(f"must be a file or a mapping, not a {type(value).__name__}")
        try:
            return (
                value
                and load_mapping(Path(value).expanduser() if isinstance(value, str) else value)
            ) or None
        except JetgaugeError as error:
            raise ValueError(str(error)) from error

    @field_validator("mirror")
    @classmethod
    def _check_mirror(cls, mirror: str | None) -> str | None:
        if mirror is None or is_url(mirror):
            return mirror
        if not Path(mirror).expanduser().is_dir():
            raise ValueError(f"{mirror!r} is neither a directory nor an http(s) URL")
        return str(Path(mirror).expanduser())

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        given = {key for key in self.model_fields_set - {"title"} if getattr(self, key) is not None}
        source_types = [required for required in SOURCES if given & (set(required) - {"jets"})]
        if len(source_types) != 1:
            raise ValueError(
                "give either files or bundled, or signal and background, or train, validation "
                "and test, or a dataset, a generator, a surrogate or a base_sample "
                f"(keys given: {', '.join(sorted(given)) or 'none'})"
            )
        required = source_types[0]
        # Whether a sample may have one class depends on its role, which `Sources` checks.
        if missing := [key for key in required if key not in {*given, "signal", "background"}]:
            raise ValueError(f"{missing[0]} is required with {min(given & set(required))}")
        if unexpected := sorted(given - {*required, *SOURCES[required]}):
            raise ValueError(f"{unexpected[0]} does not go with {required[0]}")
        for key, choices in (("bundled", BUNDLED), ("dataset", DATASETS)):
            if key in given and (value := getattr(self, key)) not in choices:
                raise ValueError(f"{key} must be one of {', '.join(choices)}, not {value!r}")
        if self.labels and len(self.labels) != len(self.files):
            raise ValueError(
                f"labels must have one entry for each of files ({len(self.files)}), "
                f"not {len(self.labels)}"
            )
        if self.delphes_card is not None:
            get_installed_name(self.delphes_card)
            if table_keys := sorted(given & {"column_mapping", "jet_collection"}):
                raise ValueError(f"{table_keys[0]} does not go with delphes_card")
        elif (self.signal or self.background) and "seed" in given:
            raise ValueError("seed does not go with files, except with delphes_card")
        self.build_variation()  # validates its keys
        if self.request and self.shard_count > MAX_SHARDS // 2:
            raise ValueError(
                f"{self.jets} jets with shard_jets = {self.shard_jets} need more than "
                f"{MAX_SHARDS} jobs; raise shard_jets"
            )
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _order_labels(cls, value: Any, validate: Callable[[Any], Self]) -> Self:
        sample = validate(value)
        if not (sample.labels and isinstance(value, dict)):
            return sample
        patterns = ([x] if isinstance(x, str) else x for x in (value["files"], value["labels"]))
        return sample.model_copy(update={"labels": pair_labels(*patterns)})

    def build_variation(self) -> Variation:
        return Variation(**{key: getattr(self, key) for key in VARIATION_KEYS})

    def get_title(self, name: str) -> str:
        return self.title or name[0].upper() + name[1:]

    @property
    def request(self) -> Request | None:
        if self.generator is None:
            return None
        options = {key: getattr(self, key) for key in REQUEST_KEYS}
        options["settings"] = tuple(self.settings)
        return Request(self.generator, **options)

    @property
    def shard_size(self) -> int:
        """The number of jets in a shard. The shower makes more in a second than a job costs."""
        if self.generator == SHOWER and "shard_jets" not in self.model_fields_set:
            return min((self.jets or 2) // 2, MAX_SHARD_JETS)
        return self.shard_jets

    @property
    def shard_count(self) -> int:
        """The number of shards per class of a generated sample."""
        return math.ceil((self.jets or 0) / 2 / self.shard_size)

    @property
    def inputs(self) -> list[Input]:
        """The sample's input files. Empty for a source that is not the user's or bundled."""
        if self.bundled:
            return [Input(str(BUNDLED[self.bundled]))]
        options: dict[str, Any] = {key: getattr(self, key) for key in ("cuts", *READING_KEYS)}
        create_input: Callable[..., Input] = partial(Input, **options)
        return [
            *(create_input(path, labels=x) for path, x in zip_longest(self.files, self.labels)),
            *(create_input(path, label=1) for path in self.signal),
            *(create_input(path, label=0) for path in self.background),
            *(create_input(x, split=name) for name in get_args(Split) for x in getattr(self, name)),
        ]

    @property
    def paths(self) -> list[str]:
        return [str(source.path) for source in self.inputs]


def is_url(mirror: str) -> bool:
    return mirror.lower().startswith(("http://", "https://"))
