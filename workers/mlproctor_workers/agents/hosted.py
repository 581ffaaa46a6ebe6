"""Turns a job's command into a hosted agent's: its variables, its instructions, the `proctor` command and its port."""

import contextlib
import functools
import json
import secrets
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from mlproctor._admin.hosting import ModelApi
from mlproctor.operations import TaskReply
from mlproctor_controller.schemas.worker import AgentAssignment
from mlproctor_sandbox.interface import AGENT_ADDRESS, AGENT_FOLDER, AgentSetup, Command, Ending, Outcome
from mlproctor_workers.agents import instructions, mlebench
from mlproctor_workers.agents.prepare import Prepared
from mlproctor_workers.agents.relay import Relay
from mlproctor_workers.agents.routes import Access

WARNING_SECONDS, WARNING_SHARE = 5, 0.05
"""SIGTERM comes before the deadline, since nothing that an agent writes after it may count."""
_URL = "http://{}:{}".format(*AGENT_ADDRESS)
_INSTRUCTIONS = "instructions.md"
# Isolated, since the agent's own packages could shadow the standard library.
_PROCTOR = '#!/bin/sh\nexec python3 -I -S "${0%/*}/../proctor.py" "$@"\n'


@dataclass(frozen=True)
class Hosted:
    """An agent whose files are on this worker."""

    run: str
    agent: AgentAssignment
    task: TaskReply
    prepared: Prepared
    relay: Relay
    is_isolated: bool = True
    is_in_pod: bool = False

    @contextlib.contextmanager
    def command(
        self,
        job: Command,
        scratch: Path,
        on_cpu: Callable[[float], None] = lambda _: None,
        on_fault: Callable[[], None] = lambda: None,
    ) -> Iterator[Command]:
        """`job` has the run's folders and limits. What is added to it lasts until the block ends."""
        access = Access(self.run, f"proctor-{secrets.token_hex(24)}", self.agent.token)
        warning = min(WARNING_SECONDS, job.limits.seconds * WARNING_SHARE)
        seconds = job.limits.seconds - warning
        with tempfile.TemporaryDirectory(prefix="agent-", dir=scratch) as made:
            setup = AgentSetup(
                folder=Path(made, "own"),
                serve=functools.partial(self.relay.serving, access, on_fault=on_fault),
                folders=self.prepared.folders,
                path_before=[f"{AGENT_FOLDER}/bin"],
                image=self.agent.spec.image,
                warning_seconds=warning,
                on_cpu=on_cpu,
            )
            files, argv = self._files(access, seconds), self.prepared.argv
            env = {**job.env, **self._variables(access)}
            if self.agent.spec.layout == "mlebench":
                files |= {**mlebench.files(self.task), "mlebench.py": _source("mlebench.py")}
                argv, env = [*mlebench.START, *argv], mlebench.variables(self.agent, seconds) | env
                setup = replace(
                    setup,
                    folders={
                        **setup.folders,
                        **mlebench.data_folders(self.task, job.data, Path(made, "data")),
                    },
                    path_after=[f"{AGENT_FOLDER}/{mlebench.STAND_INS}"],
                    own_home=True,
                )
            _write(setup.folder, files)
            yield replace(job, argv=argv, env=env, agent=setup)

    def _files(self, access: Access, seconds: float) -> dict[str, str]:
        settings = {
            "url": _URL,
            "run": self.run,
            "token": access.secret,
            "artifact": self.task.submission.path,
        }
        return {
            _INSTRUCTIONS: instructions.write(
                self.task, self.agent, seconds, is_isolated=self.is_isolated, is_in_pod=self.is_in_pod
            ),
            "settings.json": json.dumps(settings),
            "proctor.py": _source("proctor.py"),
            "bin/proctor": _PROCTOR,
        }

    def _variables(self, access: Access) -> dict[str, str]:
        agent, limits = self.agent, self.agent.limits
        vendor = "anthropic" if ModelApi.MESSAGES in agent.model_apis else "openai"
        variables = {
            "PROCTOR_INSTRUCTIONS": f"{AGENT_FOLDER}/{_INSTRUCTIONS}",
            "PROCTOR_URL": _URL,
            "PROCTOR_RUN": self.run,
            "PROCTOR_RESTARTS": agent.restarts,
            "PROCTOR_MODEL": agent.model,
            "PROCTOR_MODEL_API": agent.model and vendor,
            "PROCTOR_MAX_COST": limits.max_cost,
            "PROCTOR_MAX_TOKENS": limits.max_tokens,
            "PROCTOR_MAX_STEPS": limits.max_steps,
            "OPENAI_BASE_URL": f"{_URL}/v1",
            "ANTHROPIC_BASE_URL": _URL,
            **dict.fromkeys(("PROCTOR_TOKEN", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"), access.secret),
        }
        return {name: str(value) for name, value in variables.items() if value is not None}


def ending(command: Command, outcome: Outcome) -> Ending:
    """An agent that exits once it has been warned was ended by its time limit."""
    was_warned = (
        command.agent and outcome.wall_seconds >= command.limits.seconds - command.agent.warning_seconds
    )
    return Ending.TIMED_OUT if was_warned and outcome.ending is Ending.EXITED else outcome.ending


def _source(name: str) -> str:
    return resources.files("mlproctor_workers.agents.inside").joinpath(name).read_text("utf-8")


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
