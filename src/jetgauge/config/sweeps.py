"""The expansion of `tagger_options.NAME.sweep` into one tagger for each point of its grid."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from jetgauge.config.base import NAME_PATTERN
from jetgauge.config.taggers import TaggerOptions
from jetgauge.taggers import TAGGERS


@dataclass(frozen=True)
class SweepPoint:
    sweep: str  # the name under `tagger_options`
    settings: dict[str, Any]  # by key, such as training.learning_rate


def list_points(tagger_options: Mapping[str, TaggerOptions]) -> dict[str, SweepPoint]:
    """The points of all sweeps by tagger name. A further value of a key renames no point."""
    points: dict[str, SweepPoint] = {}
    for sweep, options in tagger_options.items():
        for values in product(*options.sweep.values()) if options.sweep else ():
            parts = (re.sub(r"[^A-Za-z0-9.-]+", "_", str(value)).strip("_") for value in values)
            name = "-".join([sweep, *parts])
            if name in points or name in tagger_options:
                raise ValueError(f"tagger_options.{sweep}.sweep: duplicate tagger name {name!r}")
            if not re.fullmatch(NAME_PATTERN, name):
                raise ValueError(
                    f"tagger_options.{sweep}.sweep: the name {name!r} has more than 60 characters; "
                    "shorten the tagger's name, or vary fewer keys"
                )
            points[name] = SweepPoint(sweep, dict(zip(options.sweep, values, strict=True)))
    return points


def build_point_options(point: SweepPoint, options: TaggerOptions) -> TaggerOptions:
    """`options` are those of the point's sweep."""
    entry, texts = TAGGERS.get(point.sweep), []
    changes: dict[str, Any] = {"sweep": {}}
    if entry and not (options.network or (options.fine_tune and options.fine_tune.tagger)):
        changes["network"] = point.sweep
    for key, value in point.settings.items():
        section, _, name = key.partition(".")
        changes[section] = changes.get(section, getattr(options, section)) | {name: value}
        texts.append(f"{name} {value}")
    title = options.title or (entry.title if entry else point.sweep)
    changes["title"] = type(title)(", ".join([title, *texts]))  # which may be MathText
    return options.model_copy(update=changes)


def expand_names(names: list[str], points: Mapping[str, SweepPoint]) -> list[str]:
    """`names`, with each sweep replaced by its points."""
    groups = ([x for x, point in points.items() if point.sweep == name] or [name] for name in names)
    return list(dict.fromkeys(name for group in groups for name in group))
