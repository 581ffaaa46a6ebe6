"""What the log is told of an agent. The command itself stays here, since its arguments may hold a key."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from typing import TypedDict

from mlproctor import BadArgument
from mlproctor.agents import Settings
from mlproctor.training import Kit
from mlproctor_runner.agents import command
from mlproctor_scoring.canonical import canonical_sha256


class Identity(TypedDict):
    """Fields of `begin`."""

    agent_id: str
    agent_sha256: str
    agent_files_sha256: str | None


def command_sha256(argv: Sequence[str], settings: Settings) -> str:
    """The command, and those of its settings that can change what it does."""
    shared = settings.model_dump(mode="json", exclude={"kit", "model_url", "model_retry_seconds"})
    return canonical_sha256([list(map(_text, argv)), shared])


def of(argv: Sequence[str], settings: Settings) -> Identity:
    """With its files as they are now."""
    scripts = command.scripts(argv)
    files = [hashlib.sha256(script.read_bytes()).hexdigest() for script in scripts]
    if settings.kit:
        with contextlib.suppress(BadArgument):  # a user's own program may take any folder for its kit
            files.append(Kit.read(settings.kit).sha256)
    if command.is_bundled(argv):
        argv = argv[-1:]  # it is the same agent wherever Python is installed
    names = dict.fromkeys([os.path.basename(argv[0]), *(script.name for script in scripts)])
    return Identity(
        agent_id=_text(" ".join(names))[:200],
        agent_sha256=command_sha256(argv, settings),
        agent_files_sha256=canonical_sha256(files) if files else None,
    )


def _text(word: str) -> str:
    return os.fsencode(word).decode(errors="backslashreplace")
