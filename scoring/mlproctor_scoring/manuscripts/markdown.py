"""Reading Markdown, with its tables and its mathematics."""

import re

from markdown_it import MarkdownIt
from markdown_it.token import Token

from mlproctor_scoring.manuscripts import latex
from mlproctor_scoring.manuscripts.lines import CITATION, Line, Paper, blank, without_bibliography
from mlproctor_scoring.manuscripts.rules import Format

_FRONT_MATTER = r"(?s)\A---[ \t]*\n(?=[\w-]+:).*?\n(?:---|\.\.\.)[ \t]*(?=\n|\Z)"
_AUTHOR_FIELD = r"(?mi)^(?:authors?|affiliations?|institute|e-?mail|date):.*(?:\n[ \t]+.*|\n- .*)*"
_BYLINE = r"(?mi)^(?:[-*>] )?[*_]*(?:authors?|affiliations?|written by|e-?mail|date)[*_]*:.*"
_OUTPUT = ("", "text", "txt", "console", "output", "log", "plain", "plaintext", "csv")

# Indented text and HTML may hold claims, so they are read as paragraphs.
_BLOCKS = MarkdownIt().enable("table").disable(["code", "html_block", "inline"])
_INLINE = MarkdownIt().disable("escape")


def anonymous(text: str) -> str:
    text = re.sub(_FRONT_MATTER, lambda found: blank(_AUTHOR_FIELD, found[0], ""), text)
    return blank(_BYLINE, blank(r"(?s)<!--.*?-->", text, ""), "")


def read(path: str, text: str) -> Paper:
    shown = anonymous(text)
    front = re.match(_FRONT_MATTER, text)
    front_lines = front[0].count("\n") + 1 if front else 0
    roles = _roles(blank(_FRONT_MATTER, shown, ""))
    lines: list[Line] = []
    # The text is taken from the source, since a reviewer reads that: a renderer drops a row's surplus cells.
    for number, source in enumerate(shown.split("\n"), 1):
        kind, role = "prose", roles.get(number - 1)
        if role in ("markup", "output"):
            source = source if role == "output" else ""
        elif number <= front_lines:
            if source.lower().startswith("abstract:"):
                lines.append(Line(file=path, number=number, kind="heading", text="Abstract"))
        elif (role == "row" and "|" in source) or re.search(r"</t[dh]>", source):
            cells = re.split(r"(?<!\\)\||</t[dh]>", source.strip().removeprefix("|").removesuffix("|"))
            kind, source = "row", "\t".join(cell.strip() for cell in cells)
        elif role == "heading":
            kind, source = "heading", source.strip("# ")
        elif lead := re.match(r"\*\*(abstract|references|appendix[^*]{0,80}?)[.:]?\*\*", source, re.I):
            lines.append(Line(file=path, number=number, kind="heading", text=lead[1]))
            source = source[lead.end() :]
        lines.append(
            Line.model_validate({"file": path, "number": number, "kind": kind, "text": _plain(source)})
        )
    return Paper(
        format=Format.MARKDOWN,
        path=path,
        lines=without_bibliography(lines),
        text=shown.strip(),
        sources=[path],
    )


def _roles(text: str) -> dict[int, str]:
    """What each line is, counted from 0, unless it is prose."""
    roles: dict[int, str] = {}
    for token in _BLOCKS.parse(text + "\n"):
        start, end = token.map or (0, 0)
        if token.type in ("fence", "hr", "table_open"):
            roles |= dict.fromkeys(range(start, end), "markup")
        if token.type == "fence" and token.info.strip().lower().partition(" ")[0] in _OUTPUT:
            # A block with no language is most often pasted output, whose figures are claims like any other.
            roles |= dict.fromkeys(range(start + 1, start + 1 + token.content.count("\n")), "output")
        elif token.type == "tr_open":
            roles[start] = "row"
        elif token.type == "heading_open":
            roles |= {start: "heading"} if end - start == 1 else {end - 2: "heading", end - 1: "markup"}
    return roles


def _plain(text: str) -> str:
    text = re.sub(r"^\s*\[[^\]^]+\]:\s.*|\{(?:#|width|height)[^{}]*+\}", "", text)
    text = re.sub(r"\[[@^][^\]\[]*+\]", CITATION, text).replace("<sup>", "^")
    text = re.sub(r"\$\$?(?:[^$\\]|\\.)*+\$\$?|\\\(.*?\\\)", lambda found: latex.plain(found[0]), text)
    text = "".join(map(_printed, _INLINE.parseInline(text)))
    if "\\" in text:
        text = latex.plain(re.sub(r"\\([.*|+-])", r"\1", text))
    # Emphasis that runs on to another line leaves its marks behind.
    return re.sub(r"\*+|`+|(?<!\w)_+|_++(?!\w)|^\s*>+", "", text).strip(" ")


def _printed(token: Token) -> str:
    """Without tags and addresses. A link keeps its brackets, by which a citation is known."""
    if token.children is not None:
        return "".join(map(_printed, token.children))
    return {"link_open": "[", "link_close": "]", "html_inline": ""}.get(token.type, token.content)
