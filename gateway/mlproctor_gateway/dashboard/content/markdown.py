"""Markdown. Its HTML stays text, and its links and pictures lead only into the run's own workspace."""

import contextlib
import posixpath
import re
from collections.abc import Callable
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from markupsafe import Markup

from mlproctor_gateway.dashboard import formats
from mlproctor_gateway.dashboard.content import code

Address = Callable[[str, str], str]
"""From `files` or `image`, and a path in the workspace, to its address."""

MOST_CHARACTERS = 256 * 1024
_ELSEWHERE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|/(?!work/)|#|$")
_MOST_ADDRESS = 200
_PARSER = MarkdownIt(
    "js-default", {"maxNesting": 20, "highlight": lambda text, language, _: str(code.html(text, language))}
)
_SPARE_TOKENS = 2000


class _TooManyTokens(Exception):
    pass


def _stay_in_proportion(state: StateBlock, *_: int) -> bool:
    """A table's short rows are filled out to its width, so a kilobyte can ask for 65,000 cells."""
    if len(state.tokens) > len(state.src) + _SPARE_TOKENS:
        raise _TooManyTokens
    return False


# A table asks the rules that can end a quotation at each of its rows.
_PARSER.block.ruler.before("table", "proportion", _stay_in_proportion, {"alt": ["blockquote"]})


def html(text: str, address: Address | None = None, folder: str = "") -> Markup:
    """With no `address`, every link is shown as text."""
    tokens = None
    if len(text) <= MOST_CHARACTERS:
        with contextlib.suppress(_TooManyTokens):
            tokens = _PARSER.parse(text)
    if tokens is None:
        return Markup('<div class="kept">{}</div>').format(text)
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):  # below the page's own headings
            token.tag = f"h{min(6, int(token.tag[1]) + 2)}"
        if style := token.attrs.pop("style", None):
            token.attrs["class"] = {"text-align:right": "number", "text-align:center": "centre"}.get(
                str(style), ""
            )
        _keep_inside(token.children or [], address, folder)
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {}))


def _keep_inside(inline: list[Token], address: Address | None, folder: str) -> None:
    closing = None
    for token in inline:
        target = str(token.attrs.get("href") or token.attrs.get("src") or "")
        path, shown = _workspace_path(target, folder), formats.cut(target, _MOST_ADDRESS)
        if token.type == "image" and address and path:
            token.attrs = {"src": address("image", path), "alt": ""}
        elif token.type == "image":
            _replace(
                token,
                Markup('<span class="muted">[picture: {}]</span>').format(f"{token.content} {shown}".strip()),
            )
        elif token.type == "link_open" and address and path:
            token.attrs, closing = {"href": address("files", path)}, None
        elif token.type == "link_open":
            is_bare = token.markup == "autolink" or not target
            closing = Markup() if is_bare else Markup(' <span class="muted">({})</span>').format(shown)
            _replace(token, Markup())
        elif token.type == "link_close" and closing is not None:
            _replace(token, closing)


def _replace(token: Token, markup: Markup) -> None:
    token.type, token.content = "html_inline", str(markup)


def _workspace_path(target: str, folder: str) -> str | None:
    if len(target) > _MOST_ADDRESS or _ELSEWHERE.match(target):
        return None
    path = posixpath.normpath(
        posixpath.join("/work", folder, unquote(target.partition("#")[0], errors="ignore"))
    )
    return path.removeprefix("/work/") if path.startswith("/work/") else None
