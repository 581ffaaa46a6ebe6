"""A transcript in the Agent Trajectory Interchange Format, version 1.7.

A report opens an agent's step, and the operations that follow it are that step's tool calls. Before any report, each
operation is a step. What anyone but the agent did is a step of the system's.

Where the service metered the agent's model, the agent's steps are its model's replies instead, and every operation and
report is a step of the system's. So nothing that the agent reported is counted beside what was metered.

The first step is the task's brief. `final_metrics` holds the metered totals where there are any, and
otherwise the self-reported ones.
"""

import heapq
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from mlproctor import __version__
from mlproctor_controller.audit import atif_calls
from mlproctor_controller.audit.transcripts import Transcript
from mlproctor_controller.trajectories import events
from mlproctor_scoring.canonical import canonical_json

_CALLS_PER_STEP = 200
_CHUNK_BYTES = 256 * 1024
_METRICS = ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")
_FACTS = ("number", "at", "role", "name", "via", "left", "seconds", "times", "last_at", "cut")
_NOTES = (
    "Tool calls and observations are the operations that the service recorded. Messages, reasoning, model names, "
    "tokens and cost are self-reported, and were not checked. A file's content is given by its SHA-256."
)
_METERED_NOTES = (
    "The agent's steps are its model's replies, as the service's proxy recorded them, with metered tokens and cost. "
    "Observations are what the agent sent back to its model. The service's own operations are steps of the system's."
)

Json = dict[str, Any]


def document(transcript: Transcript) -> Iterator[bytes]:
    header: Json = transcript.header
    frame = {
        "schema_version": "ATIF-v1.7",
        "session_id": header["run"],
        "trajectory_id": header["run"],
        "agent": _present(name=header["team"], version="unknown", model_name=header["model"]),
        "notes": _NOTES,
        "extra": {"mlproctor": header | {"version": __version__}},
    }
    if metered := header.get("model_usage"):
        name, version = header["agent"]["id"] or header["team"], header["agent"]["sha256"] or "unknown"
        frame |= {"agent": frame["agent"] | {"name": name, "version": version}, "notes": _METERED_NOTES}
    steps = _metered_steps(transcript) if metered else _steps(transcript)
    brief = {"source": "user", "timestamp": header["begun_at"], "message": transcript.brief}
    chunk, count = bytearray(events.rendered(frame)[:-1] + b',"steps":[\n'), 0
    for count, step in enumerate(itertools.chain([brief], steps), 1):
        chunk += b",\n" * (count > 1) + events.rendered(step | {"step_id": count})
        if len(chunk) > _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    final: Json = {"total_steps": count}
    if metered:
        final |= _present(
            total_prompt_tokens=metered["input_tokens"],
            total_completion_tokens=metered["output_tokens"],
            total_cached_tokens=metered["cached_tokens"],
            total_cost_usd=metered["cost"],
        )
    elif header["self_reported"]["reports"]:
        final |= {f"total_{name}": header["self_reported"][name] for name in _METRICS}
        final["extra"] = {"self_reported": True}
    yield b'%b\n],"final_metrics":%b}\n' % (bytes(chunk), events.rendered(final))


def _metered_steps(transcript: Transcript) -> Iterator[Json]:
    recorded = (itertools.chain.from_iterable(transcript.pages()), transcript.model_calls())
    entries = heapq.merge(*(map(json.loads, lines) for lines in recorded), key=lambda entry: entry["at"])
    return atif_calls.steps(entries, _system_step)


def _steps(transcript: Transcript) -> Iterator[Json]:
    reported: Json | None = None
    aside: list[Json] = []  # what others did while that step was open
    for entry in map(json.loads, itertools.chain.from_iterable(transcript.pages())):
        is_own = events.is_agent(transcript.acting_role, entry.get("role", ""))
        is_report = is_own and entry["kind"] == "report"
        if reported and (is_report or len(reported.get("tool_calls", ())) + len(aside) >= _CALLS_PER_STEP):
            yield from (reported, *aside)
            reported, aside = None, []
        if is_report:
            reported = _report_step(entry)
        elif is_own and _is_tool_call(entry):
            step = reported or {"source": "agent", "timestamp": entry["at"], "message": ""}
            _add_call(step, entry)
            if not reported:
                yield step
        elif reported:
            aside.append(_system_step(entry))
        else:
            yield _system_step(entry)
    if reported:
        yield from (reported, *aside)


def _is_tool_call(entry: Json) -> bool:
    return not entry["continued"] and (entry["op"] != "begin" or "refusal" in entry)


def _report_step(entry: Json) -> Json:
    said = entry["self_reported"]
    return _present(
        source="agent",
        timestamp=entry["at"],
        message=said.get("message", ""),
        reasoning_content=said.get("reasoning"),
        model_name=said.get("model"),
        metrics=_picked(said, _METRICS) or None,
        extra={"self_reported": True, **_picked(entry, _FACTS)},
    )


def _add_call(step: Json, entry: Json) -> None:
    call_id = f"call_{entry['number']}"
    call = {"tool_call_id": call_id, "function_name": entry["op"] or "unknown", "arguments": entry["request"]}
    step.setdefault("tool_calls", []).append(call)
    results = step.setdefault("observation", {"results": []})["results"]
    results.append({"source_call_id": call_id, "content": _content(entry), "extra": _picked(entry, _FACTS)})


def _system_step(entry: Json) -> Json:
    step = {"source": "system", "timestamp": entry["at"], "extra": _picked(entry, _FACTS)}
    if entry["kind"] == "gap":
        which = "operations from outside" if entry.get("outside") else "operations"
        return step | {"message": f"{entry['times']} {which} were not recorded: the run had too many."}
    who = f"The {entry['role']} {entry['name']}" if entry["name"] else "The agent"
    if entry["kind"] == "report":
        step["extra"]["self_reported"] = entry["self_reported"]
        return step | {"message": f"{who} added a report."}
    step["extra"]["request"] = entry["request"]
    did = "had the last answer to" if entry["continued"] else "called"
    return step | {
        "message": f"{who} {did} `{entry['op']}`.",
        "observation": {"results": [{"content": _content(entry)}]},
    }


def _content(entry: Json) -> str:
    return canonical_json(entry.get("refusal") or entry["observation"]).decode()


def _picked(source: Json, names: Iterable[str]) -> Json:
    return {name: source[name] for name in names if source.get(name) not in (None, {})}


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
