"""Who proposes a challenger. Each is given the champion's kit and its reward episodes, and nothing else."""

import json
import re
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mlproctor import BadArgument
from mlproctor.agents.chat import Chat, ContextOverflow, Message
from mlproctor.tools._action import bounded
from mlproctor.training import Kit, KitFile
from mlproctor_runner import limits
from mlproctor_runner.agents import environment, process
from mlproctor_runner.agents.confinement import Confinement
from mlproctor_runner.errors import RunnerError
from mlproctor_runner.files import save_json_lines

Feedback = list[dict[str, Any]]

_SYSTEM = """You improve the kit of an agent that solves machine learning tasks. prompt.md is added to its \
instructions, skills/*.md are notes that it can use, and code/** is put in its working folder. You are shown the kit, \
and episodes that the agent played with it; a reward runs from 0 to 1. Your kit will be judged on other tasks, so \
make changes that carry over. Answer with your reason, and each file that you add, change or delete:

<rationale>one or two sentences</rationale>
<file path="prompt.md">
its whole new content
</file>
<delete path="skills/old.md"/>"""
_FILE = re.compile(r'<file path="([^"]*)">\n?(.*?)</file>|<delete path="([^"]*)"\s*/?>', re.DOTALL)
_RATIONALE = re.compile(r"<rationale>(.*?)</rationale>", re.DOTALL)
_TRIES, _FEEDBACK_CHARACTERS = 4, 48_000


@dataclass(frozen=True)
class Proposal:
    kit: Kit
    rationale: str


class NoProposal(RunnerError):
    """This round has no challenger; the next may."""


Proposer = Callable[[Kit, Feedback, int], Proposal]


def feedback(episodes: Path) -> Feedback:
    """Without masked episodes, and without provenance: what a proposer reads can end up before the agent."""
    with episodes.open() as lines:
        return [
            {name: row[name] for name in ("reward", "advantage", "prompt", "completion")}
            | {name: row["result"][name] for name in ("status", "metric", "direction", "raw_score")}
            for row in map(json.loads, lines)
            if not row["masked"]
        ]


def by_command(
    argv: Sequence[str], progress: Callable[[str], None], confinement: Confinement | None
) -> Proposer:
    """The program edits a copy of the kit."""

    def propose(champion: Kit, episodes: Feedback, round_number: int) -> Proposal:
        last = deque[str](maxlen=1)

        def report(line: str) -> None:
            progress(f"proposer | {line}")
            last.extend(filter(None, [line]))

        with tempfile.TemporaryDirectory(prefix="mlproctor-proposal-", ignore_cleanup_errors=True) as folder:
            kit, told = Path(folder, "kit"), Path(folder, "feedback.jsonl")
            champion.write(kit)
            save_json_lines(told, episodes)
            program = process.Program(
                argv, environment.for_proposer(kit, told, round_number), report, confinement
            )
            try:
                # In short waits, since a signal that another thread receives does not wake this one.
                while (code := program.wait(limits.POLL_SECONDS)) is None:
                    pass
            finally:
                process.stop(program)
            if code:
                raise RunnerError(f"the proposer ended with status {code}")
            try:
                return Proposal(Kit.read(kit), "".join(last))
            except BadArgument as error:
                raise NoProposal(str(error)) from None

    return propose


def by_model(chat: Chat, reply_tokens: int) -> Proposer:
    def propose(champion: Kit, episodes: Feedback, round_number: int) -> Proposal:
        room, fault, later = _FEEDBACK_CHARACTERS, "", list[Message]()
        for _ in range(_TRIES):
            shown = Message(
                "user", f"Round {round_number}.\n\n{_files(champion)}\n\n{_episodes(episodes, room)}"
            )
            try:
                made = chat.complete([shown, *later], system=_SYSTEM, max_tokens=reply_tokens)
            except ContextOverflow as error:
                room, fault, later = room // 4, str(error), []
                continue
            try:
                if made.truncated:
                    raise NoProposal("the answer was cut off; change less")
                return _applied(champion, made.text)
            except NoProposal as error:
                fault = str(error)
                later = [Message("assistant", made.text), Message("user", f"That cannot be used: {fault}.")]
        raise NoProposal(f"the model gave no usable kit in {_TRIES} tries: {fault}")

    return propose


def _applied(champion: Kit, answer: str) -> Proposal:
    files = dict(champion.files)
    for found in _FILE.finditer(answer):
        path, content, deleted = found.groups()
        if path is None:
            files.pop(deleted, None)
        else:
            files[path] = KitFile.of(content.encode(), executable=path in files and files[path].executable)
    if files == champion.files:
        raise NoProposal('it changes no file; give at least one <file path="...">...</file>')
    try:
        kit = Kit(files=files)
    except ValidationError as error:
        raise NoProposal(error.errors()[0]["msg"]) from None
    reason = _RATIONALE.search(answer)
    return Proposal(kit, reason[1].strip() if reason else "")


def _files(kit: Kit) -> str:
    shown = []
    for path, file in kit.files.items():
        try:
            shown.append(f'<file path="{path}">\n{file.content.decode()}</file>')
        except UnicodeDecodeError:
            shown.append(f"({path} is not UTF-8 text; leave it as it is)")
    return "\n".join(shown) or "The kit is empty."


def _episodes(episodes: Feedback, room: int) -> str:
    """Where not all fit, the worst and the best, which have the most to teach."""
    ranked, most = sorted(episodes, key=lambda each: each["reward"]), max(1, room // 8000)
    chosen = ranked if len(ranked) <= 2 * most else ranked[:most] + ranked[-most:]
    share = room // max(1, len(chosen))
    return "\n\n".join(
        f'<episode reward="{each["reward"]:.4f}" status="{each["status"]}">\n'
        f"{bounded(each['prompt'][0]['content'], share // 4)}\n"
        f"{bounded(json.dumps(each['completion'], ensure_ascii=False), share * 3 // 4)}\n</episode>"
        for each in chosen
    )
