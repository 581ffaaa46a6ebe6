"""The names that the manual shows to users, which are the only ones that a pin may hold."""

import functools
import re

from tests.docs.pages import PAGES

NOT_FOR_USERS = {"CHANGELOG.md", "CONTRIBUTING.md", "docs/architecture.md"}


@functools.cache
def code():
    """The inline code and the Python examples, and the headings under which the API's page shows its objects."""
    pages = [page for name, page in PAGES.items() if name not in NOT_FOR_USERS]
    spans = [span for page in pages for span in page.code_spans]
    examples = [block.text for page in pages for block in page.blocks if block.language == "python"]
    objects = re.findall(r"^### (\w+)$", PAGES["docs/api.md"].text.partition("## Objects")[2], re.MULTILINE)
    return "\n".join([*spans, *examples, *objects])


@functools.cache
def names():
    return frozenset(re.findall(r"\w+", code()))
