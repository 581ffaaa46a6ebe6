"""Stored agents: what `agent.toml` says, and adding and listing them."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, model_validator

from mlproctor._admin.fields import Sha256, Size
from mlproctor._admin.hosting import ModelApi
from mlproctor._admin.resource import Resource

PLACEHOLDER = re.compile(r"\{\{([a-z_]+)\}\}")
PLACEHOLDERS = {
    "instructions": None,
    "instructions_file": "PROCTOR_INSTRUCTIONS",
    "model": "PROCTOR_MODEL",
    "model_api": "PROCTOR_MODEL_API",
    "openai_base_url": "OPENAI_BASE_URL",
    "anthropic_base_url": "ANTHROPIC_BASE_URL",
    "api_key": "OPENAI_API_KEY",
}
"""The variable that each stands for. The first is the text of the second."""

_SET_BY_THE_SERVICE = {
    *filter(None, PLACEHOLDERS.values()),
    *(
        "ANTHROPIC_API_KEY",
        "PATH",
        "PROCTOR_URL",
        "PROCTOR_RUN",
        "PROCTOR_TOKEN",
        "PROCTOR_WORK",
        "PROCTOR_DATA",
    ),
}
_TEXT_BYTES = 16 * 1024
_ID = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
_PYTHON_PIN = r"[A-Za-z0-9][A-Za-z0-9._-]*(\[[A-Za-z0-9._, -]+\])? *== *[0-9][A-Za-z0-9.!+_-]*"
_NPM_PIN = r"(@[a-z0-9][a-z0-9._-]*/)?[A-Za-z0-9][A-Za-z0-9._-]*@[0-9]+\.[0-9]+\.[0-9]+([-+][A-Za-z0-9.+-]+)?"


def _like(pattern: str, fault: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > 300 or not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r:.100} {fault}")
        return text

    return AfterValidator(check)


def _argument(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    for name in PLACEHOLDER.findall(text):
        if name not in PLACEHOLDERS:
            raise ValueError(
                f"there is no placeholder {name!r:.100}; the placeholders are {', '.join(PLACEHOLDERS)}"
            )
    return text


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r:.100} is not a valid name for a variable; use letters, digits and '_'")
    if name in _SET_BY_THE_SERVICE:
        raise ValueError(f"the service sets {name} itself; remove it")
    return name


AgentId = Annotated[
    str, _like(_ID, "is not a valid name for an agent; use up to 128 letters, digits, '.', '_' and '-'")
]
_Argument = Annotated[str, AfterValidator(_argument)]
_PythonPins = Annotated[
    list[Annotated[str, _like(_PYTHON_PIN, "is not pinned to one version; write NAME==VERSION")]],
    Field(max_length=500),
]
_Packages = Annotated[
    list[Annotated[str, _like(r"[a-z0-9]+(-[a-z0-9]+)*", "is not a package's name, such as scikit-learn")]],
    Field(max_length=100),
]
_NpmPins = Annotated[
    list[Annotated[str, _like(_NPM_PIN, "is not pinned to one version; write NAME@1.2.3")]],
    Field(max_length=500),
]


class AgentSpec(BaseModel):
    """The content of `agent.toml`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id: AgentId
    command: Annotated[list[_Argument], Field(min_length=1, max_length=500)]
    packages: _PythonPins = []
    packages_without_deps: _PythonPins = []
    npm: _NpmPins = []
    runtime_needs: _Packages = []
    """What it cannot start without, of the packages of the task's runtime."""
    runtime_wants: _Packages = []
    """What it tells its model that the runtime has."""
    sdk: StrictBool = False
    """Whether its program can import `mlproctor`."""
    image: Annotated[str, _like(r"[A-Za-z0-9][A-Za-z0-9._/:@-]*", "is not the name of an image")] | None = (
        None
    )
    layout: Literal["mlebench"] | None = None
    gpu: Literal["jobs", "held"] = "jobs"
    apis: list[ModelApi] = []
    """The formats that it speaks. With none, it needs no model, and takes any that it is given."""
    env: dict[Annotated[str, AfterValidator(_variable)], _Argument] = {}

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if not self.command[0].strip() or self.command[0].startswith("-"):
            raise ValueError('command must start with a program, as in ["python3", "/agent/main.py"]')
        texts = [*self.command, *self.env, *self.env.values()]
        if sum(len(text.encode()) + 1 for text in texts) > _TEXT_BYTES:
            raise ValueError("command and env are over 16 KiB together; move long text into a file")
        return self


class AgentFile(BaseModel):
    """A file with its hash and size, or else a link with its target."""

    model_config = ConfigDict(extra="forbid")

    path: str
    """Below `agent/`, `wheels/`, `node_modules/` or `bin/`."""
    sha256: Sha256 | None = None
    size: Size = 0
    executable: bool = False
    target: Annotated[str, Field(pattern=r"^[^\x00]{1,1000}$")] | None = None


class NewAgent(BaseModel):
    model_config = ConfigDict(extra="forbid")

    spec: AgentSpec
    files: list[AgentFile] = Field(fail_fast=True)
    ready_made: Sha256 | None = None
    """What the command knows a ready-made agent's folder by, so that it can tell when it has a newer one."""


class StoredAgent(BaseModel):
    id: str
    team: str
    sha256: str
    current: bool
    """New runs get this version."""
    available: bool
    """The caller may run it. An operator also sees the teams' agents, and may not."""
    spec: AgentSpec
    packages: list[str]
    """All that were resolved, with their versions."""
    files: int
    bytes: int
    ready_made: str | None
    added_at: datetime


class AddedAgent(StoredAgent):
    changed: bool


class PackageTarget(BaseModel):
    """What an agent's packages must be built for."""

    python: str
    """Such as `3.11`."""
    machine: str
    glibc: str


class AgentUploadRequest(BaseModel):
    files: list[Sha256] = Field(fail_fast=True)


class Agents(Resource):
    def target(self) -> PackageTarget:
        return self._get(PackageTarget, "/v1/agent-target")

    def missing(self, hashes: Iterable[str]) -> list[str]:
        return self._post(list[str], "/v1/agent-uploads", AgentUploadRequest(files=list(hashes)))

    def send_files(
        self, framed: Iterable[bytes], headers: dict[str, str], files: int, size: int
    ) -> list[str]:
        about = {"files": files, "size": size}
        return self._send(
            list[str], "POST", "/v1/agent-uploads/files", content=framed, headers=headers, params=about
        )

    def add(self, agent: NewAgent) -> AddedAgent:
        """Its files have been sent."""
        return self._post(AddedAgent, "/v1/agents", agent)

    def list(self, *, versions: bool = False) -> list[StoredAgent]:
        """By id. Of two with one id, the caller's own comes first."""
        return self._get(list[StoredAgent], "/v1/agents", versions=versions or None)
