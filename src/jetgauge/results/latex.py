"""Escaping users' text for LaTeX."""

import re

from pylatexenc.latexencode import UnicodeToLatexEncoder

LATEX_PACKAGES = r"\usepackage[T1]{fontenc} \usepackage{amsmath,amssymb,booktabs}"
# The code points whose macros LATEX_PACKAGES define: Latin, Greek, punctuation and mathematics.
_SUPPORTED_RANGES = (
    *((0x20, 0x7E), (0xA0, 0x148), (0x14A, 0x17F), (0x391, 0x3C9), (0x2000, 0x20FF)),
    *((0x2113, 0x2113), (0x2190, 0x2199), (0x2200, 0x221E), (0x2248, 0x2248), (0x2260, 0x2273)),
)


def _format_code_point(character: str) -> str:
    return f"[U+{ord(character):04X}]"


_ENCODER = UnicodeToLatexEncoder(
    replacement_latex_protection="braces-after-macro",
    unknown_char_policy=_format_code_point,
    unknown_char_warning=False,
)


def _encode_characters(text: str) -> str:
    characters = (
        x
        if any(low <= ord(x) <= high for low, high in _SUPPORTED_RANGES)
        else _format_code_point(x)
        for x in text
    )
    return _ENCODER.unicode_to_latex("".join(characters))


def escape_latex(text: str) -> str:
    """A character that pdfLaTeX cannot typeset is replaced by its code point."""
    # The odd parts are letters with a combining overline, as in the name of an antiparticle.
    parts = re.split("([A-Za-z])\u0305", " ".join(text.split()))
    return "".join(
        rf"$\bar{{\mbox{{{x}}}}}$" if i % 2 else _encode_characters(x) for i, x in enumerate(parts)
    )
