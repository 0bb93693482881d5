"""Input files and their reading options. The config imports this module: keep imports light."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from jetgauge.io.files import PathLike
from jetgauge.jets.mapping import (
    JET_COLUMN_KEYS,
    JET_KEYS,
    MAX_RADIUS,
    RESERVED_JET_NAMES,
    ColumnMapping,
)
from jetgauge.settings import SettingError, Settings

Split = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Cuts(Settings):
    """The selection of an event's jet. The defaults are those of the public quark/gluon jets."""

    radius: float = 0.4
    pt: tuple[float, float] = (500, 550)  # GeV
    max_rapidity: float = 1.7
    max_eta: float | None = None

    def __post_init__(self) -> None:
        for name in ("radius", "max_rapidity", "max_eta"):
            self.require_minimum(name, 0, above=True)
        if self.radius > MAX_RADIUS:
            raise SettingError(f"radius must be at most {MAX_RADIUS}, not {self.radius}")
        if not 0 <= self.pt[0] < self.pt[1] <= math.inf:
            raise SettingError(f"pt must be a minimum and a larger maximum, not {list(self.pt)}")


@dataclass(frozen=True)
class Variation(Settings):
    """How a derived sample differs from its base sample. Each particle is varied independently."""

    momentum_scale: float = 1.0
    momentum_resolution: float = 0.0  # the width of a log-normal factor
    position_resolution: float = 0.0  # the width of a normal shift in rapidity and in phi
    particle_loss: float = 0.0  # the probability to lose a particle
    min_pt: float = 0.0  # GeV
    weight_column: str | None = None  # a jet column that replaces the weight
    seed: int = 0
    track_loss: float = 0.0  # the probability to lose a charged particle
    fake_track_rate: float = 0.0  # the mean number of fake tracks for each charged particle
    varied_class: Literal["signal", "background"] | None = None  # The other stays nominal.

    def __post_init__(self) -> None:
        self.require_minimum("momentum_scale", 0, above=True)
        self.require_minimum("min_pt", 0)
        resolutions = ("momentum_resolution", "position_resolution")
        for name in (*resolutions, "particle_loss", "track_loss", "fake_track_rate"):
            if not 0 <= (value := getattr(self, name)) < 1:
                raise SettingError(f"{name} must be at least 0 and below 1, not {value}")

    @property
    def changes_particles(self) -> bool:
        return replace(self, weight_column=None, seed=0, varied_class=None) != Variation()


def convert_weight_name(name: str) -> str:
    """Return the jet column of an event's named weight. It is safe in HDF5 and in spreadsheets."""
    name = re.sub(r"[/\x00-\x1f]", "_", name)
    is_reserved = name in (*JET_KEYS, *JET_COLUMN_KEYS, *RESERVED_JET_NAMES)
    return f"weight_{name}" if is_reserved or not name[:1].isalpha() else name


@dataclass(frozen=True)
class Input(Settings):
    path: PathLike
    label: Literal[0, 1] | None = None  # of every jet in the file
    labels: PathLike | None = None  # an .npy file with a label for each jet of an array
    cuts: Cuts | None = None  # for events; None selects the defaults
    weight: str | None = None  # the name of the event weight, if not the nominal one
    split: Split | None = None  # the official split that all of its jets belong to
    checksum: str | None = None  # as published, such as "md5:7235cc..."
    column_mapping: ColumnMapping | dict[str, Any] | PathLike | None = None  # or its YAML file
    jet_collection: str | None = None  # of a file that has several
    signal_classes: tuple[str, ...] = ()  # names or numbers
    background_classes: tuple[str, ...] = ()
    allows_titles: bool = False  # The two classes may be mere titles of the labels 1 and 0.
    allows_empty: bool = False  # It is one of several files, and may hold only other classes.
    particle_columns: tuple[str, ...] = ()  # further columns to read, if the file has them
    jet_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.label is not None and self.labels is not None:
            raise SettingError(
                f"give either label ({self.label}) or labels ({self.labels}), not both"
            )
        for name in ("signal_classes", "background_classes"):
            classes = getattr(self, name)
            classes = [classes] if isinstance(classes, str | int) else classes
            object.__setattr__(self, name, tuple(map(str, classes)))
        if bool(self.signal_classes) != bool(self.background_classes):
            raise SettingError("give both the signal classes and the background classes")

    @property
    def selects_classes(self) -> bool:
        return bool(self.signal_classes) and (self.label is None or not self.allows_titles)

    @property
    def default_label(self) -> int:
        """The label of jets whose file holds none. -1 marks them as unlabelled."""
        return -1 if self.label is None else self.label
