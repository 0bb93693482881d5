"""Every link, anchor and picture of the manual resolves, as does each reference from the code."""

import re
from collections import Counter
from urllib.parse import unquote

import pytest
from manual_pages import parse_page
from studies import REPOSITORY

MANUAL_PAGES = sorted(REPOSITORY.glob("docs/**/*.md"))
PAGES = [REPOSITORY / name for name in ("README.md", "CHANGELOG.md", "config/README.md")]
PAGES += MANUAL_PAGES
SOURCE_PATTERNS = (
    *("Makefile", "Snakefile", "config/*.yaml", "profiles/*/*.yaml", "examples/**/*.yaml"),
    *("workflow/**/*.smk", "src/**/*.py", "benchmarks/*.py", "tests/*.py"),
)


def list_anchors(path):
    """Return the anchors that GitHub gives the headings. A repeated heading gets -1, -2, ..."""
    tokens, counts, anchors = parse_page(path), Counter(), []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            anchors.append(f"{slug}-{counts[slug]}" if counts[slug] else slug)
            counts[slug] += 1
    return anchors


def list_local_links(path):
    children = (child for token in parse_page(path) for child in token.children or [])
    links = (child.attrGet("href") or child.attrGet("src") for child in children)
    return [unquote(link) for link in links if link and "://" not in link]


def is_valid_link(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(REPOSITORY)))
def test_links_and_anchors_resolve(page):
    assert [link for link in list_local_links(page) if not is_valid_link(link, page)] == []


def test_references_from_code_resolve():
    references = {
        (str(path.relative_to(REPOSITORY)), link)
        for pattern in SOURCE_PATTERNS
        for path in REPOSITORY.glob(pattern)
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text(encoding="utf-8"))
    }
    assert references
    assert [pair for pair in references if not is_valid_link(pair[1], PAGES[0])] == []


def test_readme_links_every_page():
    linked_names = {link.partition("#")[0] for link in list_local_links(PAGES[0])}
    assert {f"docs/{page.name}" for page in MANUAL_PAGES} <= linked_names
