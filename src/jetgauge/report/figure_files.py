"""Each figure's files over all of its variants, and the job that writes them."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import validate_call

from jetgauge.report.figures import FigureJob, write_figure
from jetgauge.results.paths import ResultPaths

SUFFIXES = ("pdf", "png", "csv")


@dataclass(frozen=True)
class FigureDescription:
    """One variant of a figure, as the report presents it."""

    stem: str  # the path below figures/, without a suffix
    name: str
    study: str
    caption: str
    table: str | None  # the file name of the table that it is drawn from


class FigureFiles:
    def __init__(self, paths: ResultPaths, jobs: Mapping[str, FigureJob]) -> None:
        """`jobs` are those of `list_figure_jobs`."""
        self.paths, self.jobs = paths, jobs
        self.names = list(dict.fromkeys(job.name for job in jobs.values()))
        self.default_names = [name for name in self.names if jobs[name].is_default]

    def select_names(self, study: str) -> list[str]:
        return [name for name in self.names if self.jobs[name].study == study]

    def list_variants(self, name: str) -> list[dict[str, Any]]:
        return [job.inputs | job.settings for job in self.jobs.values() if job.name == name]

    def list_stems(self, name: str) -> list[str]:
        return [stem for stem, job in self.jobs.items() if job.name == name]

    def list_inputs(self, name: str) -> list[str]:
        groups = (x for job in self.jobs.values() if job.name == name for x in job.inputs.values())
        paths = (
            path for group in groups for path in ([group] if isinstance(group, str) else group)
        )
        return list(dict.fromkeys(paths))

    def list_outputs(self, names: Iterable[str], *suffixes: str) -> list[str]:
        """The files of those figures in `names` that the config allows. By default, all types."""
        stems = [stem for name in names for stem in self.list_stems(name)]
        return [self.paths.get_figure(stem, x) for stem in stems for x in suffixes or SUFFIXES]

    def describe_figures(self, names: Iterable[str]) -> list[dict[str, Any]]:
        """The fields of a `FigureDescription` for each variant, in the order of `list_outputs`."""
        descriptions = []
        for stem in (stem for name in names for stem in self.list_stems(name)):
            job = self.jobs[stem]
            table = Path(str(job.inputs["table"])).name if "table" in job.inputs else None
            descriptions.append(FigureDescription(stem, job.name, job.study, job.caption, table))
        return [*map(asdict, descriptions)]


def write_variants(
    pdfs: list[str],
    pngs: list[str],
    csvs: list[str],
    variants: list[dict[str, Any]],
    stems: list[str],
) -> None:
    """The `stems` are only recorded, so that `jetgauge plot` finds each variant's files."""
    for pdf, png, csv, arguments in zip(pdfs, pngs, csvs, variants, strict=True):
        validate_call(write_figure)(pdf, png, csv, **arguments)
