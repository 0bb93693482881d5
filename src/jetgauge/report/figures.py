"""The figures of all studies: their discovery, their jobs, and the function that a job runs."""

import pkgutil
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from jetgauge.config.figures import Figures
from jetgauge.io.errors import JetgaugeError
from jetgauge.plotting.specs import FigureDefinition, FigureInputs

if TYPE_CHECKING:
    from jetgauge.studies.interpolation.plan import InterpolationPlan
    from jetgauge.studies.limit.plan import LimitPlan
    from jetgauge.studies.plan import Plan

STUDIES = ("uncertainty", "interpolation", "limit")


@dataclass(frozen=True)
class FigureJob:
    """One variant of a figure. `inputs` and `settings` are arguments of `write_figure`."""

    name: str
    study: str
    caption: str
    is_default: bool
    inputs: FigureInputs
    settings: dict[str, Any]


def _load_definitions(module: str) -> list[FigureDefinition]:
    """The figures that `module` defines, without those that it imports."""
    return [
        value
        for value in vars(import_module(module)).values()
        if isinstance(value, FigureDefinition) and value.function.__module__ == module
    ]


def _discover_figures() -> list[tuple[str, FigureDefinition]]:
    """(study, definition) for each figure under studies/STUDY/figures/, in the report's order."""
    figures: dict[str, tuple[str, FigureDefinition]] = {}
    for study in STUDIES:
        package = import_module(f"jetgauge.studies.{study}.figures")
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for definition in _load_definitions(module.name):
                if (name := definition.spec.name) in figures:
                    modules = f"{figures[name][1].function.__module__} and {module.name}"
                    raise JetgaugeError(f"duplicate figure name {name!r} in {modules}")
                figures[name] = study, definition
    return sorted(figures.values(), key=lambda entry: (entry[1].spec.order, entry[1].spec.name))


def list_figure_names() -> list[str]:
    """The names of all figures, whatever the config, in the report's order."""
    return [definition.spec.name for _, definition in _discover_figures()]


def get_figure_module(name: str) -> str:
    for _, definition in _discover_figures():
        if definition.spec.name == name:
            return definition.function.__module__
    raise JetgaugeError(f"this version of jetgauge has no figure {name!r}")


def list_figure_jobs(
    plan: Plan, interpolation_plan: InterpolationPlan, limit_plan: LimitPlan | None
) -> dict[str, FigureJob]:
    """A job for each variant of each figure that the config allows, in the report's order.

    A key is the path below figures/ without its suffix. The first variant has no directory.
    """
    plans = dict(zip(STUDIES, (plan, interpolation_plan, limit_plan), strict=True))
    jobs = {}
    for study, definition in _discover_figures():
        spec, study_plan = definition.spec, plans[study]
        if study_plan is None or not spec.condition(study_plan):
            continue
        if spec.inputs(study_plan).get("scores") == []:  # Its taggers must be trained here.
            continue
        text_source = limit_plan if limit_plan and study == "limit" else plan.config
        settings: dict[str, Any] = {
            "name": spec.name,
            "module": definition.function.__module__,
            # Variations would use up the palette, and no figure draws them in a colour.
            "titles": {
                name: title
                for name, title in text_source.titles.items()
                if name not in plan.variation_samples
            },
            "options": plan.config.figures.model_dump(),
            "classes": dict(text_source.class_titles),
            "mathtext_titles": plan.config.mathtext_titles,
        }
        if spec.compares_taggers or study == "limit":
            settings["tagger_titles"] = plan.tagger_titles
        else:
            settings["tagger"] = plan.primary_tagger
        for index, (variant, arguments) in enumerate(spec.variants(study_plan).items()):
            jobs[f"{variant}/{spec.name}" if index else spec.name] = FigureJob(
                spec.name,
                study,
                spec.caption,
                spec.is_default(study_plan),
                spec.inputs(study_plan),
                settings | {"arguments": arguments},
            )
    return jobs


def write_figure(
    pdf: str,
    png: str,
    csv: str,
    *,
    name: str,
    module: str,
    titles: dict[str, str],
    classes: dict[str, str],
    arguments: dict[str, Any],
    options: Figures = Figures(),
    tagger: str | None = None,
    tagger_titles: dict[str, str] | None = None,
    mathtext_titles: tuple[str, ...] = (),
    scores: list[str] | None = None,
    observables: list[str] | None = None,
    weights: list[str] | None = None,
    table: str | None = None,
) -> None:
    """Draw the figure `name` of `module`. With a `tagger`, `table` keeps only that one's rows."""
    # Imported here, so that the workflow loads no matplotlib and a job only the readers it needs.
    from jetgauge.plotting.style import Style
    from jetgauge.plotting.writing import save_figure

    functions = {figure.spec.name: figure.function for figure in _load_definitions(module)}
    if name not in functions:
        raise JetgaugeError(f"module {module} defines no figure named {name!r}")
    inputs: dict[str, object] = {}
    if scores:
        from jetgauge.results.scores import read_scores

        inputs["scores"] = read_scores(scores)
    if observables:
        from jetgauge.results.observables import read_observables

        inputs["observables"] = read_observables(observables)
    if weights:
        from jetgauge.results.weights import read_weights

        inputs["weights"] = read_weights(weights)
    if table:
        from jetgauge.io.tables import read_table

        rows = read_table(table)
        inputs["table"] = rows[rows["tagger"] == tagger] if tagger and "tagger" in rows else rows
    style = Style(titles, classes["signal"], classes["background"], tagger_titles, mathtext_titles)
    style.colours |= options.colors
    save_figure(
        partial(functions[name], style=style, **inputs, **arguments), pdf, png, csv, options
    )
