"""The README and the manual, as a Markdown parser sees them."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support.repository import ROOT

RUNNABLE = {"sh", "python"}
DATA = {"text", "json", "toml", "csv", "yaml"}
# CI only parses these pages' commands. Other pages and tests run the same ones.
THOROUGH = {"docs/fresh-tasks.md"}
MARKER = re.compile(r"<!-- (?:(not run|file): (\S.*?)|(output|keeps running)) -->")


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    marker: str | None = None
    argument: str | None = None

    @property
    def is_run(self):
        return self.language in RUNNABLE and self.marker is None


class Page:
    def __init__(self, name, text):
        self.name, self.text = name, text
        self._tokens = MarkdownIt().enable("table").parse(text)
        self._spans = [child for token in self._tokens for child in token.children or []]

    def __repr__(self):
        return self.name

    @property
    def blocks(self):
        """An indented block has no language, so it cannot hide a command."""
        lines = ["", *self.text.splitlines()]
        found = []
        for token in self._tokens:
            if token.type in ("fence", "code_block"):
                marked = MARKER.fullmatch(lines[token.map[0]].strip())
                marker = (marked[1] or marked[3], marked[2]) if marked else ()
                found.append(Block(token.map[0] + 1, token.info.strip(), token.content, *marker))
        return found

    @property
    def links(self):
        targets = {"link_open": "href", "image": "src"}
        return [span.attrs[targets[span.type]] for span in self._spans if span.type in targets]

    @property
    def code_spans(self):
        return [span.content for span in self._spans if span.type == "code_inline"]

    @property
    def anchors(self):
        """As GitHub makes them from the headings."""
        headings = [
            self._tokens[at + 1] for at, token in enumerate(self._tokens) if token.type == "heading_open"
        ]
        titles = ["".join(span.content for span in heading.children) for heading in headings]
        return [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


PAGES = {
    name: Page(name, (ROOT / name).read_text())
    for name in sorted(
        str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    )
}
