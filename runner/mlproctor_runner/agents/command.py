"""The command line that starts an agent or a proposer."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from mlproctor import agents
from mlproctor_runner.errors import RunnerError
from mlproctor_scoring import decoding

_BUNDLED = [sys.executable, "-P", "-m", "mlproctor.agents"]
_BUNDLED_SYSTEMS = ("baseline", "mlproctor-baseline")
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1"}
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".R")


def choose(agent: str | None, command: str | None, system: str = "") -> list[str]:
    """The words to execute. A run cannot be taken back, so what can be checked is checked before any begins."""
    if command is not None:
        if agent is not None:
            raise RunnerError("give --agent or --agent-cmd, not both")
        return _words(command)
    names = ", ".join(agents.NAMES)
    if agent is None and system not in _BUNDLED_SYSTEMS:
        which = f" is {system!r}" if system else " to run"
        raise RunnerError(f"name an agent{which}: --agent-cmd CMD for your program, or --agent with {names}")
    if agent not in (None, *agents.NAMES):
        raise RunnerError(
            f"the bundled agents are {names}, not {agent!r}; for your own, use --agent-cmd, and for one that the "
            "service hosts, `proctor eval`"
        )
    return [*_BUNDLED, agent or "baseline"]


def is_bundled(argv: Sequence[str]) -> bool:
    return list(argv[:-1]) == _BUNDLED


def scripts(argv: Sequence[str]) -> list[Path]:
    """The scripts that a command names, also within a shell's `-c`, and its program if that is given by a path."""
    words = dict.fromkeys(part for word in argv for part in (word, *word.split()))
    named = (word for word in words if word.endswith(_SCRIPTS) or (word == argv[0] and word.startswith(".")))
    return [Path(word) for word in named if os.path.isfile(word) and os.access(word, os.R_OK)]


def _words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise RunnerError(f"--agent-cmd cannot be split into words: {str(error).lower()}") from None
    if not words:
        raise RunnerError("--agent-cmd is empty; name a program")
    if _SHELL_WORDS & set(words) & set(command.split()):
        raise RunnerError(f"--agent-cmd is not run by a shell; use: sh -c {shlex.quote(command)}")
    if (program := shutil.which(words[0])) is None:
        if Path(words[0]).is_file():
            raise RunnerError(f"{words[0]} cannot be run; make it executable and give its path, like ./agent")
        raise RunnerError(f"the program {words[0]} does not exist, or is not on PATH")
    _require_interpreter(program)
    script = words[1] if len(words) > 1 else ""
    if script.endswith(_SCRIPTS) and not script.startswith("-") and not Path(script).exists():
        raise RunnerError(f"the script {script} does not exist")
    return words


def _require_interpreter(program: str) -> None:
    if not os.access(program, os.R_OK):
        return
    with open(program, "rb") as file:
        head = file.read(256)
    if not head.startswith(b"#!"):
        if decoding.decode_start(head, whole=False) is not None:
            raise RunnerError(f"{program} does not start with #!; name its interpreter, like `sh {program}`")
        return
    line = os.fsdecode(head[2:].partition(b"\n")[0])
    if line.endswith("\r"):
        raise RunnerError(f"{program} has Windows line endings, which break its #! line; save it with LF")
    words = line.split()
    through_env = len(words) == 2 and Path(words[0]).name == "env" and not words[1].startswith("-")
    for interpreter in words[: 1 + through_env]:
        if shutil.which(interpreter) is None:
            raise RunnerError(f"{program} asks for {interpreter} in its #! line, which does not exist")
