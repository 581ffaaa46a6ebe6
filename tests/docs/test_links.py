"""Whatever the manual or the source points at is there."""

import collections
import functools
import os
import re
import subprocess
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES
from tests.support.repository import ROOT

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=repr)


@functools.cache
def sources():
    """The text of each file that git knows or would add, apart from the pages and stored fixtures."""
    listed = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    names = [name for name in listed.split("\0") if name not in PAGES and (ROOT / name).is_file()]
    return {
        name: (ROOT / name).read_text(errors="replace")
        for name in names
        if not name.endswith((".csv", ".xz", ".png"))
    }


def target(page, link):
    parts = urlsplit(link)
    path = (
        os.path.normpath(os.path.join(os.path.dirname(page.name), unquote(parts.path)))
        if parts.path
        else page.name
    )
    return path, parts.fragment


def exists(path, anchor):
    return (ROOT / path).exists() and (not anchor or (path in PAGES and anchor in PAGES[path].anchors))


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [
        link for link in page.links if not urlsplit(link).scheme and not exists(*target(page, link))
    ] == []


@each_page
def test_no_two_headings_share_an_anchor(page):
    assert [anchor for anchor, count in collections.Counter(page.anchors).items() if count > 1] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES["README.md"]
    assert PAGES.keys() - {target(readme, link)[0] for link in readme.links} == {"README.md"}


def test_every_page_that_the_source_names_exists():
    named = [
        (name, *found)
        for name, text in sources().items()
        for found in re.findall(r"(?<![\w/.-])(docs/[\w/-]+\.md)(?:#([\w-]+))?", text)
    ]
    assert len(named) > 10
    assert [each for each in named if not exists(*each[1:])] == []


@each_page
def test_the_tests_paths_and_targets_that_a_page_names_exist(page):
    tests = "".join(text for name, text in sources().items() if name.startswith("tests/"))
    folders = "tests|scripts|benchmarks|examples|deploy|docs"
    paths = re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.-]*\w", page.text)
    sentences = [span for span in page.code_spans if re.fullmatch(r"test(_[a-z0-9]+){3,}", span)]
    targets = [span.split()[1] for span in page.code_spans if span.startswith("make ")]
    assert [path for path in paths if not ((ROOT / path).exists() or path.endswith("/.env"))] == []
    assert [name for name in sentences if f"def {name}(" not in tests] == []
    assert [name for name in targets if f"\n{name}:" not in sources()["Makefile"]] == []
