"""What the report knows of a study: its names and roles from the config, and its tables."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from jetgauge.studies.interpolation.plan import InterpolationPlan
    from jetgauge.studies.limit.plan import LimitPlan


@dataclass(frozen=True)
class StudyDescription:
    name: str
    sample_titles: dict[str, str]
    tagger_titles: dict[str, str]
    class_titles: dict[str, str]  # of signal and background
    samples: list[str]  # those that are trained and tested on
    nominal_sample: str
    taggers: list[str]
    epochs: dict[str, int]  # by trained tagger
    has_particles: bool
    fit_nominal_sample: str | None
    limit_sample: str | None
    limit_class_titles: dict[str, str]


def _convert_mathtext(titles: Mapping[str, str], marked: list[str]) -> dict[str, str]:
    """Spell the formulas of the `marked` titles in Unicode. A title may join several classes."""
    if not marked:
        return dict(titles)
    from pylatexenc.latex2text import LatexNodes2Text

    def convert_title(title: str) -> str:
        if title in marked:
            return re.sub(r"(?<!\\)\$.+?\$", lambda x: LatexNodes2Text().latex_to_text(x[0]), title)
        parts = title.split(" + ")
        return " + ".join(map(convert_title, parts)) if len(parts) > 1 else title

    return {name: convert_title(title) for name, title in titles.items()}


def describe_study(interpolation: InterpolationPlan, limit: LimitPlan | None) -> dict[str, Any]:
    """The fields of a `StudyDescription`."""
    plan, config = interpolation.plan, interpolation.plan.config
    marked = config.mathtext_titles
    description = StudyDescription(
        name=config.name,
        sample_titles=_convert_mathtext((limit or config).titles, marked),
        tagger_titles=_convert_mathtext(plan.tagger_titles, marked),
        class_titles=_convert_mathtext(config.class_titles, marked),
        samples=plan.samples,
        nominal_sample=plan.nominal_sample,
        taggers=config.taggers,
        epochs={name: plan.tagger_configs[name].training.epochs for name in plan.taggers},
        has_particles=plan.has_particles,
        fit_nominal_sample=interpolation.fit.nominal_sample if interpolation.fit else None,
        limit_sample=limit.real if limit else None,
        limit_class_titles=_convert_mathtext((limit or config).class_titles, marked),
    )
    return asdict(description)


class Context:
    def __init__(self, study: StudyDescription, tables: Mapping[str, pd.DataFrame]) -> None:
        self.study, self.tables = study, tables
        self.signal = study.class_titles["signal"]
        self.background = study.class_titles["background"]

    def get_sample_title(self, name: str) -> str:
        return self.study.sample_titles.get(name, name)

    def get_tagger_title(self, name: str) -> str:
        return self.study.tagger_titles.get(name, name)

    def select_tagger(self, rows: pd.DataFrame) -> str:
        """The first of the config's taggers in `rows`; of a sweep, its selected point."""
        names = [name for name in self.study.taggers if (rows["tagger"] == name).any()]
        return min(names, key=self.list_rejected_taggers().__contains__)

    def list_rejected_taggers(self) -> list[str]:
        """The points of sweeps that lost on the validation jets."""
        rows = self.tables.get("leaderboard")
        if rows is None or "selected" not in rows:
            return []
        return rows.loc[rows["selected"].eq(False), "tagger"].tolist()

    def apply_titles(self, rows: pd.DataFrame, *sample_columns: str) -> pd.DataFrame:
        """Replace the names in the column `tagger` and in `sample_columns` by their titles."""
        functions = dict.fromkeys(sample_columns, self.get_sample_title)
        functions |= {"tagger": self.get_tagger_title} if "tagger" in rows else {}
        return rows.assign(**{x: rows[x].map(f, na_action="ignore") for x, f in functions.items()})

    def select_performance(self) -> pd.DataFrame:
        """By tagger, training and test sample: its ensemble, or else the mean of its seeds."""
        import pandas as pd  # Parsing the workflow imports this module.

        rows = self.tables["performance_summary"]
        rows = rows[(rows["method"] == "single") & rows["test"].isin(self.study.samples)]
        if (ensembles := self.tables.get("ensemble_performance")) is None:
            return rows
        others = rows[~rows["tagger"].isin(ensembles["tagger"])]
        return pd.concat([ensembles, others], ignore_index=True)
