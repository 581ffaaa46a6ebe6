"""Which operations a model is offered, and the tools' schemas in each dialect."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mlproctor.operations import TaskReply
from mlproctor.tools import _files, _jobs, _papers, _run
from mlproctor.tools._action import Action

ACTIONS: dict[str, type[Action]] = {
    action.tool: action
    for action in (
        _run.ReadTask,
        _run.ReadStatus,
        _files.ListFiles,
        _files.ViewFile,
        _files.WriteFile,
        _files.EditLines,
        _files.ReplaceText,
        _jobs.Shell,
        _jobs.StartJob,
        _jobs.PollJob,
        _jobs.CancelJob,
        _run.Validate,
        _run.Submit,
        _run.ListSubmissions,
        _run.Finish,
        _papers.SearchPapers,
        _papers.ReadPaper,
    )
}
"""No tool pings, reports or begins. The first two are the harness's concern, and an agent that could begin runs could
try a task until it liked the score."""
# Gemini refuses a whole request for one keyword that its `Schema` lacks, `additionalProperties` among them.
# A call is still checked against everything that its tool declares.
_KEYWORDS = {
    "type",
    "description",
    "default",
    "enum",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "pattern",
}
_INCLUSIVE = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input_schema: dict[str, Any]
    """A JSON Schema of the arguments, with no references and no unions."""
    operation: str
    """The operation that does its work."""
    read_only: bool
    idempotent: bool = False


def _tool(action: type[Action]) -> Tool:
    # A reply's fields are for programs, so what a description says of them is left out.
    inherited = "" if action.composite else (action.operation.__doc__ or "").partition(" If `")[0]
    whole = action.model_json_schema()
    schema = {
        "type": "object",
        "properties": {name: _plain(field) for name, field in whole["properties"].items()},
        "required": whole.get("required", []),
    }
    description = " ".join(f"{inherited} {action.__doc__ or ''}".split())
    return Tool(
        action.tool,
        description,
        schema,
        action.operation.op,
        action.read_only,
        action.read_only or action.idempotent,
    )


def _plain(field: dict[str, Any]) -> dict[str, Any]:
    """Several providers refuse `anyOf` and null; leaving an argument out says the same."""
    merged = field.get("anyOf", [{}])[0] | field
    named = {_INCLUSIVE.get(key, key): value for key, value in merged.items()}
    return {key: value for key, value in named.items() if key in _KEYWORDS and value is not None}


ALL_TOOLS: dict[str, Tool] = {name: _tool(action) for name, action in ACTIONS.items()}
TOOLS = {name: tool for name, tool in ALL_TOOLS.items() if not ACTIONS[name].operation.reads_papers}
"""Those that every run has."""


def tools_for(task: TaskReply) -> list[Tool]:
    """`TOOLS`, and literature search if the task offers it."""
    return list((ALL_TOOLS if task.literature else TOOLS).values())


def json_schemas(tools: Iterable[Tool] = TOOLS.values()) -> dict[str, dict[str, Any]]:
    """Each tool's name, and the JSON Schema of its arguments, which carries its description."""
    return {
        tool.name: {"description": tool.description, **copy.deepcopy(tool.input_schema)} for tool in tools
    }


def openai_tools(tools: Iterable[Tool] = TOOLS.values()) -> list[dict[str, Any]]:
    """The `tools` of a Chat Completions request."""
    return [{"type": "function", "function": _declared(tool, "parameters")} for tool in tools]


def anthropic_tools(tools: Iterable[Tool] = TOOLS.values()) -> list[dict[str, Any]]:
    """The `tools` of a Messages request."""
    return [_declared(tool, "input_schema") for tool in tools]


def _declared(tool: Tool, key: str) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, key: copy.deepcopy(tool.input_schema)}
