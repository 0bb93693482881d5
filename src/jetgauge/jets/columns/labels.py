"""From the values of a label column to classes and labels."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jetgauge.io.errors import JetgaugeError
from jetgauge.jets.container import Jets
from jetgauge.jets.inputs import Input

log = logging.getLogger(__name__)

type ClassValues = Mapping[str, Sequence[int | str]]
type Sides = tuple[Sequence[str], Sequence[str]]  # the signal and the background classes
SELECTION_HINT = (
    "select them with --signal-classes and --background-classes, or with classes in a config"
)
SKIPPED = -2


class Labeller:
    """Labels the jets of one file, whose `column` has the values `class_values` for each class."""

    def __init__(
        self, column: str, class_values: ClassValues, default_sides: Sides | None, source: Input
    ) -> None:
        self.column, self.class_values, self.label = column, class_values, source.label
        self.classes: dict[str, int] = {}  # the label of each selected class
        self.values: list[Sequence[int | str]] = []
        self.first_class: object = None
        sides: Sides | None = (source.signal_classes, source.background_classes)
        names = [*source.signal_classes, *source.background_classes]
        unknown = [name for name in names if self._find_values(name) is None]
        # A config names its two classes in any case, if only as the titles of figures.
        is_selection_needed = self.label is None and (class_values or len(names) > 2)
        if not names or (unknown and source.allows_titles and not is_selection_needed):
            sides = default_sides if self.label is None else None
        elif unknown:
            raise JetgaugeError(f"has no class {unknown[0]!r}: {self._describe_classes()}")
        if sides:
            self._select_classes(sides)
        elif class_values and self.label is None:
            raise JetgaugeError(f"{self._describe_classes()}; {SELECTION_HINT}")

    def assign_labels(self, values: np.ndarray, first_jet: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (J,) labels and class indices. Jets of other classes have the label SKIPPED."""
        if values.ndim == 2:
            values = self._decode_flags(values, first_jet)
        if values.dtype.kind in "SO":
            values = values.astype(str)
        if values.dtype.kind == "f" and (is_invalid := values != np.rint(values)).any():
            jet = is_invalid.argmax()
            raise JetgaugeError(f"jet {first_jet + jet} has label {values[jet]}; labels are 0 or 1")
        if self.classes:
            class_index = _find_classes(values, self.values)
            return np.array([*self.classes.values(), SKIPPED])[class_index], class_index
        is_binary = values.dtype.kind != "U" and np.isin(values, (0, 1))
        if self.label is not None and (self.class_values or not np.all(is_binary)):
            self._check_single_class(values)
            values = np.full(len(values), self.label)
        elif not np.all(is_binary):
            jet = np.argmin(is_binary)
            raise JetgaugeError(
                f"jet {first_jet + jet} has label {values[jet]}; labels are 0 or 1. "
                f"If {self.column} holds other classes, {SELECTION_HINT}"
            )
        return values, values

    def _find_values(self, name: str) -> Sequence[int | str] | None:
        for key in (name, *self.class_values):
            if key in self.class_values and key.lower() == name.lower():
                return self.class_values[key]
        return [int(name)] if re.fullmatch(r"-?\d+", name) else None

    def _describe_classes(self) -> str:
        if not self.class_values:
            return f"{self.column} has no named classes; give its numbers, or label_values"
        return f"{self.column} has the classes {', '.join(self.class_values)}"

    def _select_classes(self, sides: Sides) -> None:
        owners: dict[int | str, str] = {}
        for label, names in enumerate(sides[::-1]):
            for name in names:
                self.classes[name] = label
                self.values.append(self._find_values(name) or [])
                for value in set(self.values[-1]):
                    if value in owners:
                        raise JetgaugeError(
                            f"the classes {owners[value]} and {name} share {self.column} = {value}"
                        )
                    owners[value] = name

    def _decode_flags(self, flags: np.ndarray, first_jet: int) -> np.ndarray:
        """Convert (J, K) flags to (J,) column indices, with -1 where none is set."""
        if flags.shape[1] == 1 and not self.class_values:
            return flags[:, 0]
        is_invalid = ~np.isin(flags, (0, 1)).all(axis=1) | (flags.sum(axis=1) > 1)
        if is_invalid.any():
            raise JetgaugeError(
                f"{self.column} is not one-hot: jet {first_jet + is_invalid.argmax()} has "
                f"{flags[is_invalid][0].tolist()}"
            )
        if not first_jet and flags.shape[1] == 2 and not (self.class_values or self.classes):
            log.warning(
                "%s is one-hot: column 1 is signal, and column 0 is background", self.column
            )
        return np.where(flags.any(axis=1), flags.argmax(axis=1), -1)

    def _check_single_class(self, values: np.ndarray) -> None:
        names = list(self.class_values)
        values = np.unique(values)
        class_index = _find_classes(values, list(self.class_values.values()))
        for value, index in zip(values.tolist(), class_index, strict=True):
            name = names[index] if index >= 0 else value
            if self.first_class not in (None, name):
                raise JetgaugeError(
                    f"{self.column} holds several classes ({self.first_class}, {name}), not one "
                    f"label {self.label}; {SELECTION_HINT}"
                )
            self.first_class = name


def select_stored_classes(jets: Jets, source: Input) -> Jets:
    """Apply the class selection of `source`, if it has one, to jets from a store."""
    names = {name.lower() for name in (*source.signal_classes, *source.background_classes)}
    are_titles = len(jets.classes) <= 2 and names != {name.lower() for name in jets.classes}
    if not source.signal_classes or (source.allows_titles and are_titles):
        return jets
    if not jets.has_labels:
        raise JetgaugeError("has no labels, so it has no classes to select")
    class_values = {name: [index] for index, name in enumerate(jets.classes)}
    labeller = Labeller("the store", class_values, None, source)
    label, class_index = labeller.assign_labels(jets.class_index, 0)
    jets = jets.relabel(label).add_jet_columns(class_index=class_index)
    return replace(jets, classes=labeller.classes)[label != SKIPPED]


def _find_classes(values: np.ndarray, groups: Sequence[Sequence[int | str]]) -> np.ndarray:
    """Return the (J,) index of the first of `groups` that holds each value, or -1."""
    unique_values, inverse = np.unique(values, return_inverse=True)
    index_by_value = {x: i for i, group in reversed(list(enumerate(groups))) for x in group}
    return np.array([index_by_value.get(x, -1) for x in unique_values.tolist()], np.int16)[inverse]
