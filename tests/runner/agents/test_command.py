import pytest

from mlproctor_runner.agents import command as agent_command
from mlproctor_runner.errors import RunnerError


@pytest.mark.parametrize(
    ("agent", "command", "cause"),
    [
        (None, None, "name an agent"),
        ("other", None, "the bundled agents are one-shot, react"),
        ("baseline", "true", "not both"),
        (None, " ", "is empty"),
        (None, "sh no-such-script.sh", "no-such-script.sh does not exist"),
        (None, "true && true", "not run by a shell"),
        (None, "sh 'open", "no closing quotation"),
    ],
)
def test_an_unusable_choice_of_agent_is_refused(agent, command, cause):
    with pytest.raises(RunnerError, match=cause):
        agent_command.choose(agent, command, "mine")


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (b"#!/bin/sh\n", 0o644, "make it executable"),
        (b"#!/bin/sh\r\n", 0o755, "Windows line endings"),
        (b"\xef\xbb\xbf#!/bin/sh\n", 0o755, "does not start with #!"),
        (b"echo hello\n", 0o755, "does not start with #!"),
        (b"#!/usr/bin/env no-such-python\n", 0o755, "asks for no-such-python"),
    ],
)
def test_a_script_that_the_system_could_not_start_is_refused(tmp_path, content, mode, cause):
    script = tmp_path / "agent"
    script.write_bytes(content)
    script.chmod(mode)
    with pytest.raises(RunnerError, match=cause):
        agent_command.choose(None, str(script), "mine")
    script.write_bytes(b"#!/usr/bin/env sh\n")
    script.chmod(0o755)
    assert agent_command.choose(None, f"{script} 'a b'", "mine") == [str(script), "a b"]
