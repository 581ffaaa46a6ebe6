"""The desk check, which needs no labels, and every other reading of a submission. Each is done by a bounded child."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlproctor_scoring.errors import ScoringError, TaskFault
from mlproctor_scoring.isolated.control import CRASHES_THE_CHECKER, unless_it_crashes
from mlproctor_scoring.isolated.process_pool import run_child
from mlproctor_scoring.manuscripts.lines import Paper
from mlproctor_scoring.manuscripts.rules import ManuscriptRules
from mlproctor_scoring.spec import Verdict
from mlproctor_scoring.wording import counted, quote

MEMORY_BYTES = 2 * 2**30
SECONDS = 60.0
"""Of processor time."""


class UnreadablePaper(ScoringError):
    """The submission is at fault, and the message says how."""


def check_isolated(rules: ManuscriptRules, file: Path) -> Verdict:
    """A pass has the raw score "1". A fault that is not the submission's raises `CheckCrashed`."""
    verdict = unless_it_crashes(lambda: _check(rules, file), lambda: _check(rules, Path(os.devnull)))
    return verdict or Verdict(valid=False, problems=(CRASHES_THE_CHECKER,))


def _check(rules: ManuscriptRules, file: Path) -> Verdict:
    try:
        paper = _ask_child(file, {"formats": rules.formats})
    except UnreadablePaper as error:
        return Verdict(valid=False, problems=(str(error),))
    found = tuple(problems(rules, paper))
    return Verdict(valid=not found, problems=found, raw_score=None if found else "1")


def read_isolated(rules: ManuscriptRules, file: Path) -> Paper:
    return _ask_child(file, {"formats": rules.formats})


def read_markdown_isolated(file: Path, name: str) -> Paper:
    return _ask_child(file, {"markdown": name})


def blind_isolated(rules: ManuscriptRules, file: Path, names: Sequence[str], destination: Path) -> None:
    """Write the reviewers' copy of the archive, which is without these names."""
    _ask_child(file, {"formats": rules.formats, "names": list(names), "copy": os.path.abspath(destination)})


def problems(rules: ManuscriptRules, paper: Paper) -> Iterator[str]:
    name = quote(paper.path)
    for unit, size, least, most in (
        ("word", paper.words, rules.min_words, rules.max_words),
        ("page", paper.pages, rules.min_pages, rules.max_pages),
    ):
        aside = " without its references and listings" * (unit == "word")
        if size is not None and least is not None and size < least:
            yield f"{name} is too short: it has {counted(size, unit)}{aside}, and needs {least:,}"
        if size is not None and most is not None and size > most:
            yield f"{name} is too long: it has {counted(size, unit)}{aside}, and may have {most:,}"
    # A PDF does not mark its headings, so any short line that starts with the name may be one.
    headings = [_letters(line.text) for line in paper.lines if line.kind == "heading"]
    short = [
        _letters(line.text)
        for line in paper.lines
        if line.page and re.fullmatch(r"[A-Z\d][^.]{0,50}", line.text)
    ]
    for section in rules.sections:
        wanted = tuple(filter(None, map(_letters, section.split("|"))))
        in_heading = any(each in heading for each in wanted for heading in headings)
        if not in_heading and not any(line.startswith(wanted) for line in short):
            yield f"{name} has no section headed {' or '.join(map(quote, section.split('|')))}"
    prose = " ".join(" ".join(line.text for line in paper.lines).lower().split())
    for placeholder in rules.placeholders:
        if re.search(rf"(?<!\w){re.escape(placeholder.lower())}(?!\w)", prose):
            yield f"{name} still holds the placeholder {quote(placeholder)}"
    if rules.require_code and not paper.code:
        yield "the archive holds no code; add the scripts that made the results"


def _letters(text: str) -> str:
    return re.sub(r"[\W\d_]", "", text).casefold()


def _ask_child(file: Path, about: dict[str, object]) -> Paper:
    request = about | {"file": os.path.abspath(file), "memory_bytes": MEMORY_BYTES, "seconds": SECONDS}
    child = run_child(
        "mlproctor_scoring.manuscripts.child", request, 120 + 10 * SECONDS, "the paper's reader"
    )
    if child.status == -signal.SIGPROF:
        raise UnreadablePaper(f"reading the paper takes more than {SECONDS:g} s; simplify it")
    reply = child.reply("the paper's reader", "answer")
    if "fault" in reply:
        raise TaskFault(reply["fault"])
    if "problem" in reply:
        raise UnreadablePaper(reply["problem"])
    return Paper.model_validate(reply["paper"])
