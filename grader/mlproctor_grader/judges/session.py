"""One run of a judge, with the players that it asks for.

The judge makes two pipes for each player, and they are linked into that player's work folder. They are all
that the two sandboxes share, and the judge's end bounds what passes. Nothing that a player has touched is
opened here.
"""

import json
import os
import re
import secrets
import select
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mlproctor_catalog.format.grading import PLAYER_FILES, Allowance, Grading
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.host.disk import remove_folder
from mlproctor_sandbox.host.room import Room
from mlproctor_sandbox.interface import Command, Content, Ending, Limits, Outcome, Sandbox

MIB = 2**20
OURS = ".proctor"
MAX_PLAYERS = 8
JUDGE, PLAYER = "judge", "player"
# The judge holds a reply in memory, however much a task lets its players send in all.
_MAX_REPLY_BYTES = 1024 * MIB
_LOG_BYTES = 16 * 1024
_MAX_LINE_BYTES = 64 * 1024
_LOGGED_PLAYERS = 20
_TICK_SECONDS = 0.1
_API = Path(__file__).parent / "api"
# With -c, the path begins with the current folder, where a submission could stand in for any module.
_START = (
    "import os, sys; sys.path[:] = [os.environ['PROCTOR_WORK'] + '/.proctor', *filter(None, sys.path)]; "
    "from proctor_judge.{} import main; main()"
)
_SUBJECTS = ("start", "close", "unimported", "score", "invalid", "failed", "broken")
_ENDINGS = {Ending.OUT_OF_MEMORY: "memory", Ending.DISK_QUOTA: "disk"}

WorkFolder = Callable[[str], AbstractContextManager[Path]]
"""Lends an empty folder for JUDGE or a PLAYER to work in. Pipes can be linked from one to another."""


@dataclass(frozen=True)
class JudgeResult:
    """How a session ended: `score`, `invalid` or `failed`, as the judge says; `broken`, for a fault that cannot be the
    submission's; `crashed`, for a judge that said nothing of use; or `suspect`, for a crash whose cause is open."""

    subject: str
    detail: str


@dataclass(frozen=True)
class JudgeContext:
    """What every session of one grading shares."""

    sandbox: Sandbox
    grading: Grading
    files: Path
    scratch: Path
    seed: int
    log: Callable[[str], None]
    stop: threading.Event
    work_folder: WorkFolder
    models: Path | None = None
    """The pretrained weights that players get."""


class Session:
    def __init__(
        self, context: JudgeContext, sides: Mapping[str, Path], submission: str, until: str | None
    ) -> None:
        """`sides` are the folders that players start from. `submission` is where a judge with no player looks.

        Once a player has imported the module `until`, the session ends with a score that means nothing.
        """
        self._context, self._sides, self._submission, self._until = context, sides, submission, until
        self._work: Path
        self._over = threading.Event()
        self._players: dict[str, threading.Event] = {}
        self._trouble: JudgeResult | None = None
        self._lacked_room = False
        self.players_started = 0
        self.unimported: str | None = None
        """The last module that a player could not import."""

    def run(self) -> JudgeResult:
        """On return, the judge and all its players are dead."""
        with ExitStack() as held:
            self._work = held.enter_context(self._context.work_folder(JUDGE))
            ours = _add_api(self._work)
            if self._context.grading.player is None:
                self._sides["submission"].rename(self._work / "submission")
            os.mkfifo(ours / "line", 0o600)
            line = os.open(ours / "line", os.O_RDWR | os.O_NONBLOCK)
            held.callback(os.close, line)
            threads = held.enter_context(ThreadPoolExecutor(1 + MAX_PLAYERS, "judging"))
            held.callback(self._stop_all)
            judge = threads.submit(self._run_judge)
            result = self._listen(line, judge, threads)
        if self._lacked_room and result == JudgeResult("failed", "disk"):
            result = JudgeResult("failed", "room")
        return self._trouble or result

    def _listen(self, line: int, judge: Future[Outcome], threads: ThreadPoolExecutor) -> JudgeResult:
        waiting, pending = select.poll(), b""
        waiting.register(line, select.POLLIN)
        while not (self._context.stop.is_set() or self._trouble):
            was_over = judge.done()
            if waiting.poll(0 if was_over else _TICK_SECONDS * 1000):
                *lines, pending = (pending + os.read(line, _MAX_LINE_BYTES)).split(b"\n")
                for result in map(_parsed, lines):
                    if last := self._handle(result, threads):
                        return last
                if len(pending) > _MAX_LINE_BYTES:
                    return _UNREADABLE
            elif was_over:
                return _without_verdict(judge.result())
        return JudgeResult("broken", "the grading was stopped")

    def _handle(self, result: JudgeResult, threads: ThreadPoolExecutor) -> JudgeResult | None:
        if result.subject == "close":
            if stop := self._players.get(result.detail):
                stop.set()
            return None
        if result.subject == "unimported":
            self.unimported = result.detail
            return None
        if result.subject != "start":
            return result
        name, _, side = result.detail.partition(" ")
        if not (self._context.grading.player and re.fullmatch("[0-9a-f]{16}", name) and side in self._sides):
            return _UNREADABLE
        if len(self._players) >= MAX_PLAYERS:
            return JudgeResult(
                "crashed", f"the judge started more than {MAX_PLAYERS} players without closing one"
            )
        self.players_started += 1
        self._players[name] = threading.Event()
        threads.submit(self._run_player, name, side, self.players_started)
        return None

    def _stop_all(self) -> None:
        for stop in (self._over, *self._players.values()):
            stop.set()

    def _run_judge(self) -> Outcome:
        grading = self._context.grading
        orders: dict[str, object] = {"judge": grading.judge, "submission": self._submission}
        if grading.player:
            orders["player"] = {
                "seconds": grading.player.seconds,
                "output_bytes": grading.player.output_mib * MIB,
                "reply_bytes": _MAX_REPLY_BYTES,
                "until": self._until,
            }
        if grading.speed:
            orders["speed"] = grading.speed.model_dump()
        limits = judge_limits(grading)
        env = {"PROCTOR_JUDGE": json.dumps(orders)}
        output = Capture(_LOG_BYTES)
        try:
            command = _command("_launch", env, self._work, self._context.files, limits, grading)
            return self._context.sandbox.run(command, output, output, self._over)
        finally:
            self._log("the judge", output)

    def _run_player(self, name: str, side: str, number: int) -> None:
        context, pipes, output = self._context, self._work / OURS / name, Capture(_LOG_BYTES)
        assert context.grading.player
        try:
            with ExitStack() as held:
                work = held.enter_context(context.work_folder(PLAYER))
                shutil.copytree(self._sides[side], work, dirs_exist_ok=True)
                ours = _add_api(work)
                for pipe in ("requests", "replies"):
                    os.link(pipes / pipe, ours / pipe)
                limits = player_limits(context.grading)
                env = {"PROCTOR_SEED": str(context.seed)}
                command = _command(
                    "_host", env, work, context.files / PLAYER_FILES, limits, context.grading.player
                )
                room = Room(work, Content(0, 0))
                command = replace(command, models=context.models, check_room=room.watch)
                outcome = context.sandbox.run(command, output, output, self._players[name])
                room.settle()
                if room.stayed_full and room.ran_short:
                    raise OSError("the grader's disk is full")
                self._lacked_room |= room.ran_short
            del self._players[name]
            (pipes / "ending").write_text(_ENDINGS.get(outcome.ending, "exited"), encoding="ascii")
            end = os.open(pipes / "end", os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
            os.write(end, b".")
            os.close(end)
        except Exception as error:  # Whatever it is, the judge must not be left waiting.
            self._trouble = JudgeResult("broken", f"a player could not be run: {error}")
        finally:
            if number <= _LOGGED_PLAYERS:
                self._log(f"player {number} ({side})", output)

    def _log(self, whose: str, output: Capture) -> None:
        if output.total:
            self._context.log(f"Output of {whose}:\n{output.text().rstrip()}")


_UNREADABLE = JudgeResult("crashed", "the judge sent the grader a message that it cannot read")


def remove(folder: Path) -> None:
    """Whatever its modes and depth. What cannot be removed is no reason to lose a verdict."""
    with suppress(OSError, subprocess.CalledProcessError):
        remove_folder(folder.absolute())


@contextmanager
def new_folder(scratch: Path) -> Iterator[Path]:
    """The mount table shows this path, so it says nothing of the task or the side."""
    folder = scratch / secrets.token_hex(8)
    folder.mkdir()
    try:
        yield folder
    finally:
        remove(folder)


def _add_api(work: Path) -> Path:
    package = work / OURS / "proctor_judge"
    package.mkdir(parents=True)
    for module in _API.glob("*.py"):
        shutil.copyfile(module, package / module.name)
    return package.parent


def judge_limits(grading: Grading) -> Limits:
    """What a player sends must not be able to use up what is the judge's."""
    received = grading.player.output_mib * MIB if grading.player else 0
    return _limits(grading, grading.longest_seconds, more_bytes=received)


def player_limits(grading: Grading) -> Limits:
    """The judge keeps the player's time, since only it knows when it is waiting."""
    assert grading.player
    return _limits(grading.player, 2 * grading.longest_seconds)


def _limits(allowance: Allowance, seconds: float, more_bytes: int = 0) -> Limits:
    memory = allowance.memory_mib * MIB
    return Limits(
        seconds=seconds,
        cores=allowance.cores,
        memory_bytes=memory + 3 * min(more_bytes, _MAX_REPLY_BYTES),  # A reply is copied as it is read.
        processes=512,
        disk_bytes=allowance.disk_mib * MIB + more_bytes,
        files=200_000,
        shm_bytes=memory // 2,
    )


def _command(
    program: str, env: Mapping[str, str], work: Path, data: Path, limits: Limits, allowance: Allowance
) -> Command:
    return Command(
        argv=["python3", "-B", "-c", _START.format(program)],
        env={"PYTHONHASHSEED": "0", **env},
        work=work,
        data=data,
        limits=limits,
        label="grading",
        runtime=allowance.runtime,
        check_room=Room(work, Content(0, 0)).check,
    )


def _parsed(line: bytes) -> JudgeResult:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case [str(subject), str(detail)] if subject in _SUBJECTS:
                return JudgeResult(subject, detail)
    return _UNREADABLE


def _without_verdict(outcome: Outcome) -> JudgeResult:
    how = {
        Ending.TIMED_OUT: "exceeded its time limit",
        Ending.OUT_OF_MEMORY: "ran out of memory",
        Ending.DISK_QUOTA: "exceeded its disk quota",
        Ending.PROGRAM_NOT_FOUND: "has no python3 in its runtime",
    }.get(outcome.ending, f"ended with status {outcome.exit_code} and no score")
    return JudgeResult("crashed", f"the judge {how}")
