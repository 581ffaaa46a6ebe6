"""The source-blind scan: nothing that an agent reads may say where a task comes from.

Names are compared by their letters and digits alone, so layout cannot hide one. A match must begin and end
where a word does, so prose does not trip it.
"""

import html
import re
import unicodedata
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from pathlib import PurePath

from mlproctor_catalog.format.task import Source, Task

PLATFORMS = (
    "AIcrowd",
    "Analytics Vidhya",
    "Bitgrit",
    "Codabench",
    "CodaLab",
    "CrowdANALYTIX",
    "DrivenData",
    "EvalAI",
    "HackerEarth",
    "Kaggle",
    "MachineHack",
    "Numerai",
    "OpenML",
    "Tianchi",
    "Topcoder",
    "UCI",
    "Zindi",
)


class Reading(Enum):
    PROSE = auto()
    NAME = auto()
    """File names and column headers, where words run together."""
    CODE = auto()
    """Starter files, where `a.b` is an attribute and licences and manuals are linked."""


# Letters that NFKD leaves whole, and Cyrillic and Greek letters that look Latin.
_LOOK_ALIKES = str.maketrans(
    dict(zip("øØłŁđĐ\u0131", "oOlLdDi", strict=True))
    | dict(zip("\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u043a\u03bf", "aeopcyxiko", strict=True))
    | dict(zip("\u0410\u0415\u041e\u0420\u0421\u0423\u0425\u0406\u041a\u039f", "AEOPCYXIKO", strict=True))
    | {"\u039a": "K", "\u03ba": "k", "\u0391": "A", "\u03b1": "a"}
    | {"ß": "ss", "ẞ": "SS", "ς": "\u03c3", "\u3002": "."}
)
_MARKUP = re.compile(r"[*`~\\]|</?[A-Za-z][A-Za-z0-9]*(?: [^<>\n]{0,200})?/?>|<!--[^\n]{0,200}?-->")
_NOT_ALNUM = re.compile(r"[\W_]+")
_ALNUM = re.compile(r"[^\W_]")

# These platforms' names are also English ("event-driven data", "an open ML problem").
_EVERYDAY = re.compile(
    r"(?:driven|open|AI|top|eval|machine)[.,;:]?\s+(?:[Dd]ata|ML|[Cc]rowd|[Cc]oder|AI|[Hh]ack)"
)
_HOSTED_BEFORE = re.compile(r"\b(?:on|at|from|by|via)\s+$", re.IGNORECASE)
_HOSTED_AFTER = re.compile(r"\s+(?:competition|contest|platform|site|website|leaderboard)", re.IGNORECASE)

_URL = re.compile(
    r"\b(?:(?:https?|s?ftp|s3|gs|hf|git|ssh)://|www\.|doi:\s*10\.)[^\s<>\"')\]]+", re.IGNORECASE
)
_DOTTED = re.compile(r"(?<![A-Za-z0-9-])[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){1,8}")
_SURE_ENDINGS = frozenset({"com", "org", "edu", "gov"})
# Endings that are also attributes or modules. Those that are mostly file types (.py, .md, .sh) are left out.
_LIKELY_ENDINGS = frozenset(
    {"africa", "ai", "au", "br", "ca", "ch", "cn", "co", "de", "dev", "eu", "fr", "io", "jp", "kr", "net"}
    | {"nl", "ru", "uk"}
)
_PYTHON_NAMES = frozenset(
    {"args", "astropy", "bio", "cfg", "config", "df", "keras", "model", "pandas", "pd", "plotly", "polars"}
    | {"scipy", "self", "skimage", "sklearn", "sp", "tensorflow", "tf", "torch", "torchaudio", "torchvision"}
)
_BOILERPLATE = re.compile(
    r"(?:\w+://)?(?:[\w-]+\.)*"
    r"(?:localhost|127\.0\.0\.1|(?:apache|gnu|json-schema|numpy|opensource|pydata|python|pytorch|scikit-learn"
    r"|scipy|w3|yaml)\.org)(?:[:/].*|[.,;]?)"
)
_MAX_NAMED_FILES = 10
_DOCUMENTS = ("readme", "license", "licence", "notice", "citation", "description", "data_description")


def findings(task: Task) -> list[str]:
    """What the brief, the public files' names and the settings that an agent sees give away."""
    paths = [f"data/{file.path}" for file in task.data] + [f"starter/{file.path}" for file in task.starter]
    found = scan_text("brief.md", task.brief, task.source, Reading.PROSE)
    # A folder is reported once, not once for each file in it.
    named: dict[str, str] = {}
    for path in paths:
        if giveaway := first_giveaway(path.partition("/")[2], task.source):
            parts = path.split("/")
            prefixes = (parts[:end] for end in range(2, len(parts) + 1))
            shortest = next(part for part in prefixes if first_giveaway("/".join(part[1:]), task.source))
            named.setdefault("/".join(shortest), giveaway)
            if len(named) > _MAX_NAMED_FILES:
                named.popitem()
                found.append(
                    f"more than {_MAX_NAMED_FILES} file names give the source away; only the first of them "
                    "are listed"
                )
                break
    found += (f"the name of {path} gives away {giveaway}; rename it" for path, giveaway in named.items())
    if giveaway := first_giveaway(task.artifact_path, task.source):
        found.append(f"task.toml: submission.path gives away {giveaway}; choose another")
    shown = {
        "metric": [task.spec.metric] * (not task.needs_sample),
        "runtime": [task.runtime or ""],
        "submission.required": task.required,
        "workspace.links": task.links,
    }
    for key, names in shown.items():
        giveaways = filter(None, (first_giveaway(name, task.source) for name in names))
        found += (f"task.toml: {key} gives away {giveaway}; choose another name" for giveaway in giveaways)
    for reason in task.grading.reasons if task.grading else ():
        found += scan_text("task.toml: one of grading.reasons,", reason, task.source, Reading.PROSE)
    return found


def scan_text(where: str, text: str, source: Source, reading: Reading) -> list[str]:
    """One finding for each name or address in a text, at the first line that has it."""
    lines: dict[str, int] = {}
    for giveaway, line in _giveaways(text, source, reading):
        lines.setdefault(giveaway, line)
    return [
        f"{where} line {line} gives away {giveaway}; remove it, since agents must not learn the source"
        for giveaway, line in sorted(lines.items(), key=lambda item: item[1])
    ]


def first_giveaway(name: str, source: Source) -> str | None:
    """What a file name or a column header gives away, if anything."""
    return next((giveaway for giveaway, _ in _giveaways(name, source, Reading.NAME)), None)


def is_named_as_document(file: PurePath) -> bool:
    """Such as a README or a licence. `file` is in lower case."""
    return file.suffix in ("", ".txt", ".md", ".rst", ".cff") and file.name.startswith(_DOCUMENTS)


def _giveaways(text: str, source: Source, reading: Reading) -> Iterator[tuple[str, int]]:
    written = _fold(html.unescape(text))
    # Markup can hide a name by splitting it, and can hold one, as a link's target does.
    for version in dict.fromkeys((written, _MARKUP.sub("", written))):
        letters = _letters(version)
        for label, name, is_platform in _names(source):
            if name in letters:
                at = _find_name(version, name, is_platform, reading)
                if at is not None:
                    yield label, version.count("\n", 0, at) + 1
    plain = re.sub(r"[*`\\]", "", written)
    for count, (address, at) in enumerate(_addresses(plain, reading)):
        if count == 20:
            break
        yield f"the address {address:.100}", plain.count("\n", 0, at) + 1


@cache
def _names(source: Source) -> list[tuple[str, str, bool]]:
    names = {_letters(_fold(name)): (f"the platform {name}", True) for name in PLATFORMS}
    for name in (*source.names, source.competition, source.platform):
        if name and (letters := _letters(_fold(name))):
            names.setdefault(letters, (f"the source name {name!r}", False))
    return [(label, letters, is_platform) for letters, (label, is_platform) in names.items()]


def _fold(text: str) -> str:
    """Drop accents, width and invisible characters. Case stays, since it marks where words begin."""
    if text.isascii():
        return text
    kept = (
        c for c in unicodedata.normalize("NFKD", text) if unicodedata.category(c) not in ("Mn", "Me", "Cf")
    )
    return "".join(kept).translate(_LOOK_ALIKES)


def _letters(folded: str) -> str:
    # Python lowers a sigma by its place in the word; the table makes both forms one again.
    letters = _NOT_ALNUM.sub("", folded).lower()
    return letters if letters.isascii() else letters.translate(_LOOK_ALIKES)


def _find_name(text: str, name: str, is_platform: bool, reading: Reading) -> int | None:
    positions = [match.start() for match in _ALNUM.finditer(text)]
    for match in re.finditer(f"(?={re.escape(name)})", _letters(text)):
        start, end = positions[match.start()], positions[match.start() + len(name) - 1] + 1
        pieces = _NOT_ALNUM.split(text[start:end])
        plural = len(name) > 4 and text[end : end + 1] == "s" and _is_word_edge(text, end + 1)
        if _is_word_edge(text, start) and (_is_word_edge(text, end) or plural):
            if not (is_platform and reading is not Reading.NAME and _is_everyday_english(text, start, end)):
                return start
        elif len(pieces) == 1 and len(name) >= _distinctive_length(is_platform, reading):
            return start
    return None


def _distinctive_length(is_platform: bool, reading: Reading) -> int:
    """How long a name must be to count inside a longer word: "Kagglers" does, "concretely" does not."""
    return 6 if is_platform or reading is Reading.NAME else 10


def _is_word_edge(text: str, at: int) -> bool:
    if at == 0 or at >= len(text):
        return True
    before, after = text[at - 1], text[at]
    if before.isdigit() and after.isdigit():
        return False
    # Scripts without case, such as Chinese, put no spaces between words.
    if not all(c.islower() or c.isupper() for c in (before, after)):
        return True
    return after.isupper() and (before.islower() or text[at + 1 : at + 2].islower())


def _is_everyday_english(text: str, start: int, end: int) -> bool:
    if text[start - 1 : start] == "-" and text[start:end].lower().split() == ["driven", "data"]:
        return True
    return bool(
        _EVERYDAY.fullmatch(text, start, end)
        and not _HOSTED_BEFORE.search(text[max(0, start - 20) : start])
        and not _HOSTED_AFTER.match(text, end)
    )


def _addresses(text: str, reading: Reading) -> Iterator[tuple[str, int]]:
    found = [(match.group().rstrip(".,;"), match.start()) for match in _URL.finditer(text)]
    rest = _URL.sub(lambda match: " " * len(match.group()), text)
    found += ((m.group(), m.start()) for m in _DOTTED.finditer(rest) if _is_domain(m, reading))
    for address, at in found:
        if not (reading is Reading.CODE and _BOILERPLATE.fullmatch(address)):
            yield address, at


def _is_domain(match: re.Match[str], reading: Reading) -> bool:
    labels = match.group().lower().split(".")
    following = match.string[match.end() : match.end() + 1]
    if labels[0] in _PYTHON_NAMES and following != "/" and labels[-1] not in _SURE_ENDINGS:
        return False
    if reading is Reading.CODE:
        return labels[-1] in _SURE_ENDINGS and labels[0] not in ("self", "args", "df") and following != "("
    if reading is Reading.NAME:
        # `train.org.csv` is an original, not an organisation.
        return labels[-1] in _SURE_ENDINGS or bool({"com", "edu", "gov"} & set(labels[1:]))
    if labels[-1] in _SURE_ENDINGS or (labels[-2] in _SURE_ENDINGS and len(labels[-1]) == 2 < len(labels)):
        return True
    return labels[-1] in _LIKELY_ENDINGS and following not in ("(", "_")
