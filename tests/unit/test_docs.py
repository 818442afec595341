"""The manual's links lead somewhere, and so do the code's references to its pages."""

import re

import pytest
from imports import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
REFERRING = ["src/**/*.py", "src/**/*.yaml", "src/**/*.html", "src/**/*.js", "stages/*.py"]
REFERRING += ["Makefile", ".ci/*", "*.yaml"]


def without_code_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def links_in(page):
    """The targets of its relative links and images."""
    prose = re.sub(r"`[^`]*`", "", without_code_blocks(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def anchors_in(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", without_code_blocks(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def resolves(link, start):
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.is_file() and (not anchor or anchor in anchors_in(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in links_in(page) if not resolves(link, page)] == []


def test_a_missing_page_or_anchor_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## MLflow's `ui`\n[a](#mlflows-ui) [b](#no) [`c`](no.md)\n```\n# no\n```\n")
    assert [link for link in links_in(page) if not resolves(link, page)] == ["#no", "no.md"]


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert {page.relative_to(ROOT).as_posix() for page in others} <= set(links_in(readme))


def test_every_page_that_the_code_mentions_exists():
    mentions = [
        (file.relative_to(ROOT).as_posix(), link)
        for pattern in REFERRING
        for file in ROOT.glob(pattern)
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text("utf-8"))
    ]
    assert mentions
    assert [(file, link) for file, link in mentions if not resolves(link, PAGES[0])] == []
