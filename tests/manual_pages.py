"""Parse the manual's pages, and read their code blocks."""

from functools import cache

from markdown_it import MarkdownIt
from studies import REPOSITORY


@cache
def parse_page(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))


def list_code_blocks(page_name):
    """Return the language and the text of each fenced block of docs/`page_name`.md."""
    tokens = parse_page(REPOSITORY / f"docs/{page_name}.md")
    return [(token.info, token.content) for token in tokens if token.type == "fence"]
