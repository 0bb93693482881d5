"""The job that writes the report."""

import base64
import re
import shlex
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import yaml

from jetgauge import __version__
from jetgauge.io.files import write_atomically
from jetgauge.io.tables import read_table
from jetgauge.report import inputs, papers
from jetgauge.report.blocks import Check, Status, Table
from jetgauge.report.charts import draw_chart
from jetgauge.report.context import Context, StudyDescription
from jetgauge.report.figure_files import FigureDescription
from jetgauge.report.hepdata import build_submission
from jetgauge.report.latex import build_latex_files
from jetgauge.report.questions import data, headroom, performance

MAX_EMBEDDED_BYTES = 2_000_000  # A larger table is linked by its relative path.
IMAGE_SCALE = 0.6  # A PNG of 200 dpi is displayed at 120 pixels per inch.
MEDIA_TYPES = {".csv": "text/csv", ".tex": "text/x-tex", ".zip": "application/zip"}
MEDIA_TYPES |= {".png": "image/png", ".svg": "image/svg+xml"}
QUESTIONS = {"uncertainty": performance, "interpolation": data, "limit": headroom}  # by study


class _ConfigDumper(yaml.SafeDumper):
    """Writes each key on its own line, and each list on one."""


_ConfigDumper.add_representer(
    list, lambda dumper, x: dumper.represent_sequence("tag:yaml.org,2002:seq", x, flow_style=True)
)


@dataclass
class Section:
    title: str
    tables: list[Table]
    figures: list[dict[str, Any]] = field(default_factory=list)


def _encode_data_url(content: bytes, suffix: str) -> str:
    return f"data:{MEDIA_TYPES[suffix]};base64,{base64.b64encode(content).decode()}"


def _get_download_url(path: Path, root: Path) -> str:
    if path.stat().st_size > MAX_EMBEDDED_BYTES:
        return path.relative_to(root).as_posix()
    return _encode_data_url(path.read_bytes(), path.suffix)


def _build_sections(
    context: Context, figures: list[FigureDescription], pictures: list[str], numbers: list[str]
) -> dict[str, Section]:
    """The sections below the checks, by anchor."""
    sections = {"inputs": Section("Inputs", [*inputs.iterate_tables(context)])}
    for study, question in QUESTIONS.items():
        sections[study] = Section(question.TITLE, [*question.iterate_tables(context)])
    sections["claims"] = Section("The papers' claims", [*papers.iterate_tables(context)])
    anchors = dict.fromkeys(inputs.FIGURES, "inputs") | dict.fromkeys(headroom.FIGURES, "limit")
    for figure, png, csv in zip(figures, map(Path, pictures), map(Path, numbers), strict=True):
        image, root = png.read_bytes(), png.parents[figure.stem.count("/") + 1]
        sections[anchors.get(figure.name, figure.study)].figures.append(
            {
                "description": figure,
                "image": _encode_data_url(image, ".png"),
                "size": [round(IMAGE_SCALE * x) for x in struct.unpack(">II", image[16:24])],
                "numbers": _get_download_url(csv, root),
                "command": shlex.join(["jetgauge", "plot", root.as_posix(), figure.name]),
            }
        )
    return {anchor: x for anchor, x in sections.items() if x.tables or x.figures}


def _build_cards(context: Context) -> tuple[list[dict[str, Any]], list[Check]]:
    """What the first screen shows for each question, and all checks by severity."""
    checks = [
        check for question in QUESTIONS.values() for check in question.iterate_checks(context)
    ]
    checks.sort(key=lambda check: list(Status).index(check.status))
    cards = []
    for anchor, question in QUESTIONS.items():
        answer = question.build_answer(context)
        chart = answer.chart and draw_chart(answer.chart)
        config = yaml.dump(answer.config, Dumper=_ConfigDumper, sort_keys=False)
        cards.append(
            {
                "anchor": anchor,
                "question": question.QUESTION,
                "answer": answer,
                "chart": chart and _encode_data_url(chart, ".svg"),
                "config": config if answer.config else None,
                "checks": [check for check in checks if check.topic in answer.topics],
            }
        )
    return cards, checks


def write_report(
    tables: list[str],
    pictures: list[str],
    numbers: list[str],
    page: str,
    attachments: str,
    study: StudyDescription,
    figures: list[FigureDescription],
    config_text: str,
) -> None:
    """Write the HTML `page`, and its LaTeX and HEPData files to the directory `attachments`.

    `pictures` and `numbers` are the PNG and the CSV file of each of the `figures`.
    `config_text` is the config as YAML.
    """
    root, paths = Path(page).parent, {Path(path).stem: Path(path) for path in tables}
    context = Context(study, {name: read_table(path) for name, path in paths.items()})
    cards, checks = _build_cards(context)
    sections = _build_sections(context, figures, pictures, numbers)
    latex = build_latex_files(table for section in sections.values() for table in section.tables)
    files = {name: text.encode() for name, text in latex.items()}
    if submission := build_submission(context):
        files["hepdata.zip"] = submission
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["bind_errors"] = lambda text: re.sub(" ([±=]) ", "\u00a0\\1\u00a0", text)
    html = environment.get_template("page.html.jinja").render(
        version=__version__,
        study=study,
        cards=cards,
        checks=checks,
        statuses=list(Status),
        sections=sections,
        table_urls={name: _get_download_url(path, root) for name, path in paths.items()},
        attachment_urls={x: _encode_data_url(y, Path(x).suffix) for x, y in files.items()},
        attachments=Path(attachments).name,
        config_text=config_text,
    )
    with write_atomically(page) as partial_page, write_atomically(attachments) as directory:
        partial_page.write_text(html, encoding="utf-8")
        directory.mkdir()
        for name, content in files.items():
            (directory / name).write_bytes(content)
