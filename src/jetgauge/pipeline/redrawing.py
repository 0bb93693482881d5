"""Redrawing figures from the records of a results directory, without the workflow."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError, validate_call

from jetgauge.config.figures import Figures
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.pipeline.provenance import read_json
from jetgauge.pipeline.verification import list_records, update_record
from jetgauge.report.figure_files import SUFFIXES
from jetgauge.report.figures import get_figure_module, write_figure


def redraw_figures(root: Path, names: Sequence[str], options: Figures | None) -> Iterator[Path]:
    """Yield each redrawn PDF file. No `names` means all figures, and no `options` the study's."""
    records = list_records(root)
    pdfs = [x for x in records if x.suffix == ".pdf" and x.is_relative_to(root / "figures")]
    available = sorted({pdf.stem for pdf in pdfs})
    if unknown := [name for name in names if name not in available]:
        raise JetgaugeError(f"{root} has no figure {unknown[0]!r}; it has {', '.join(available)}")
    for pdf in (pdf for pdf in pdfs if pdf.stem in (names or available)):
        arguments = _read_arguments(records[pdf], pdf, root)
        arguments |= {"options": options.model_dump()} if options else {}
        outputs = [pdf.with_suffix(f".{suffix}") for suffix in SUFFIXES]
        with add_error_context(records[pdf], ValidationError):
            validate_call(write_figure)(*map(str, outputs), **arguments)
        for path in filter(records.__contains__, outputs):
            update_record(records[path], path, redrawn_with=arguments["options"])
        yield pdf


def _read_arguments(record_path: Path, pdf: Path, root: Path) -> dict[str, Any]:
    stem = pdf.relative_to(root / "figures").with_suffix("").as_posix()
    settings = (read_json(record_path) or {}).get("settings", {})
    if stem not in settings.get("stems", ()):
        raise JetgaugeError(f"{record_path} is damaged or too old; run the workflow once more")
    arguments = settings["variants"][settings["stems"].index(stem)]

    def relocate_path(path: str) -> str:
        return str(Path(root, *Path(path).parts[2:]))  # It starts with results/NAME.

    for name in arguments.keys() & {"scores", "observables", "weights"}:
        arguments[name] = [*map(relocate_path, arguments[name])]
    if "table" in arguments:
        arguments["table"] = relocate_path(arguments["table"])
    # A record is data, so it must not choose the module that is imported.
    return arguments | {"name": pdf.stem, "module": get_figure_module(pdf.stem)}
