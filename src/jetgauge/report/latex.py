"""The report's main tables as LaTeX."""

import textwrap
from collections.abc import Iterable

from jetgauge.report.blocks import Table
from jetgauge.results.latex import LATEX_PACKAGES, escape_latex

DOCUMENT_NAME = "all_tables.tex"
HEADING_WIDTH = 14  # characters, at which a heading wraps


def _protect_text(text: str) -> str:
    # Without braces, the previous row's \\ would read a leading [ or * as its own argument.
    return f"{{{escape_latex(text)}}}"


def _format_heading(heading: str, alignment: str) -> str:
    lines = textwrap.wrap(heading, HEADING_WIDTH, break_long_words=False)
    text = r" \\ ".join(map(_protect_text, lines))
    if len(lines) == 1:
        return text
    return rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}"


def _join_cells(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def format_tabular(table: Table) -> str:
    alignments = "".join("l" if is_text else "r" for is_text in table.is_text)
    lines = [
        f"% {escape_latex(table.title)}. {escape_latex(table.caption)}",
        f"% Needs {LATEX_PACKAGES}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        _join_cells(map(_format_heading, table.headings, alignments, strict=True)),
        r"\midrule",
        *(_join_cells(map(_protect_text, row)) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def build_latex_files(tables: Iterable[Table]) -> dict[str, str]:
    """By file name: a tabular for each table that has a `latex_name`, and a document of all."""
    files = {}
    lines = [
        r"\documentclass{article}",
        LATEX_PACKAGES,
        r"\usepackage{graphicx} \usepackage[margin=2cm]{geometry}",
        r"\newcommand{\fitwidth}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}",
        r"\newcommand{\fitheight}[1]{\resizebox*{!}"
        r"{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{#1}}",
        r"\begin{document}",
    ]
    for table in (table for table in tables if table.latex_name):
        files[name := f"{table.latex_name}.tex"] = format_tabular(table)
        lines += [
            r"\noindent\begin{minipage}{\linewidth}",
            rf"\subsection*{{{escape_latex(table.title)}}}",
            rf"{escape_latex(table.caption)}\par\medskip",
            rf"\fitheight{{\fitwidth{{\input{{{name}}}}}}}",
            r"\end{minipage}\par\vspace{1cm}",
        ]
    return files | {DOCUMENT_NAME: "\n".join([*lines, r"\end{document}", ""])}
