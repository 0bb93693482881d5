"""The declaration of a figure: its name, inputs and caption."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

type FigureInputs = dict[str, str | list[str]]
type Variants = dict[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class FigureSpec:
    """Decorates a function in a module under `studies/STUDY/figures/`, which makes it a figure.

    The function is called as `function(drawing, style, **inputs, **variant)`. It draws on the
    `Drawing`, and returns `drawing.build_table()`, which becomes the figure's CSV file.

    The callable fields receive the plan of the module's study: a `Plan` in the uncertainty study,
    and otherwise an `InterpolationPlan` or a `LimitPlan`.

    Attributes:
        name: The workflow target, and the stem of the files.
        caption: The text under the figure in the report.
        inputs: The paths of `scores`, `observables`, `weights` or one `table`. The function
            receives their contents under the same names.
        order: The sort key in the report. Ties are sorted by name.
        condition: Whether the config allows the figure.
        is_default: Whether the default run draws it. If not, only `full_report` includes it.
        variants: The function's further, JSON-safe arguments, by variant name. Each variant after
            the first is written to a subdirectory of that name. No variants means no figure.
        compares_taggers: If true, as always in the limit study, `table` keeps the rows of all
            taggers and the style has their titles. Otherwise it keeps the primary tagger's rows.
    """

    name: str
    caption: str
    inputs: Callable[[Any], FigureInputs]
    order: int = 1000
    condition: Callable[[Any], object] = lambda plan: True
    is_default: Callable[[Any], bool] = lambda plan: True
    variants: Callable[[Any], Variants] = lambda plan: {"": {}}
    compares_taggers: bool = False

    def __call__(self, function: Callable[..., pd.DataFrame]) -> FigureDefinition:
        return FigureDefinition(self, function)


@dataclass(frozen=True)
class FigureDefinition:
    spec: FigureSpec
    function: Callable[..., pd.DataFrame]


def select_table(name: str) -> Callable[[Any], FigureInputs]:
    """The `inputs` of a figure of any study that reads only the table `name`."""
    return lambda plan: {"table": getattr(plan, "plan", plan).paths.get_table(name)}
