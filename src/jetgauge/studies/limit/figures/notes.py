"""The footnote of the limit study's figures."""

import textwrap

from jetgauge.plotting.drawing import Drawing

CHARACTERS_PER_INCH = 17


def add_scope_note(drawing: Drawing, *paragraphs: str) -> None:
    """A footnote of `paragraphs`, each wrapped to the figure's width."""
    width = int(drawing.figure.get_figwidth() * CHARACTERS_PER_INCH)
    drawing.add_footnote("\n".join(textwrap.fill(text, width) for text in paragraphs if text))
