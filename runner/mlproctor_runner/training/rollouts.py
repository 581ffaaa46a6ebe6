"""K episodes of each task and seed, written as groups with rewards, advantages and transcripts."""

import json
import statistics
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from mlproctor import operations as ops
from mlproctor._client import wire
from mlproctor.results import Result
from mlproctor.training import Kit, advantages, reward
from mlproctor_runner.agents.journal import Journal
from mlproctor_runner.agents.locking import alone
from mlproctor_runner.agents.pool import AgentPool, PlannedRun
from mlproctor_runner.errors import RESUME, ModelLost, RunnerError
from mlproctor_runner.files import save_json_lines
from mlproctor_scoring.audit.promotion import Decision, Rule
from mlproctor_scoring.canonical import canonical_sha256

EPISODES, _MANIFEST = "episodes.jsonl", "rollout.json"
_BOOKKEEPING = (ops.Ping.op, ops.Status.op, ops.Report.op)
_Group = list[tuple[Result, float | None]]


@dataclass(frozen=True)
class Rollout:
    tasks: list[str]
    seeds: list[int]
    episodes: int
    suite: str | None


@dataclass(frozen=True)
class GroupSummary:
    task: str
    seed: int
    rewards: list[float | None]
    masked: int
    mean_reward: float | None


@dataclass(frozen=True)
class RolloutSummary:
    rollout: str
    file: str
    groups: list[GroupSummary]
    kit_sha256: str | None
    agent_sha256: str


def roll_out(
    pool: AgentPool, plan: Rollout, kit: Kit | None, folder: Path, *, scale: bool = True
) -> RolloutSummary:
    """The folder holds the id from which each episode's request id follows."""
    for seed in plan.seeds:
        wire.checked(ops.Begin, task="any", seed=seed)
    if not (folder / _MANIFEST).exists():
        pool.client.training(Rule, Decision).check_reward_tasks(plan.tasks, plan.suite)
    kit_sha256, agent_sha256 = kit.sha256 if kit else None, pool.supervisor.agent_sha256
    shared = {"kit_sha256": kit_sha256, "agent_sha256": agent_sha256}
    with alone("", f"a rollout in {folder.resolve()}"):
        name, journal = _identity(folder, asdict(plan) | shared), Journal(folder)

        def episode(task: str, seed: int, index: int) -> PlannedRun:
            request = ops.Begin(
                task=task,
                seed=seed,
                model=pool.supervisor.settings.model,
                purpose=ops.Purpose.REWARD,
                suite=plan.suite,
                request_id=f"rollout-{canonical_sha256([name, task, seed, index])}",
            )
            return PlannedRun(
                f"{task} seed {seed} #{index}", partial(pool.supervisor.begin, request), kit=kit
            )

        def with_reward(result: Result) -> tuple[Result, float | None]:
            return result, None if journal.fault(pool.client.run(result.run)) else reward(result)

        planned = [episode(*place) for place in product(plan.tasks, plan.seeds, range(plan.episodes))]
        try:
            played = pool.play(planned, journal=journal)
        except ModelLost as lost:
            raise RunnerError(f"{lost}, so the episode is masked; {RESUME}") from None
        if shortfall := played.shortfall():
            raise RunnerError(shortfall)
        results = [with_reward(played.results[each.label]) for each in planned]
        groups = [results[at : at + plan.episodes] for at in range(0, len(results), plan.episodes)]
        rows = (row | shared for group in groups for row in _rows(pool, name, group, scale))
        save_json_lines(folder / EPISODES, rows)
    return RolloutSummary(name, str(folder / EPISODES), list(map(_summary, groups)), kit_sha256, agent_sha256)


def _identity(folder: Path, asked: dict[str, Any]) -> str:
    path = folder / _MANIFEST
    if not path.exists():
        if (folder / EPISODES).exists():
            raise RunnerError(f"{folder} has an {EPISODES} of unknown origin; name another folder")
        save_json_lines(path, [{"id": uuid.uuid4().hex[:16], **asked}])
    try:
        earlier = json.loads(path.read_bytes())
        changed, name = [key for key, value in asked.items() if earlier[key] != value], str(earlier["id"])
    except (OSError, ValueError, KeyError, TypeError):
        raise RunnerError(f"{path} is not a rollout's own file; name another folder") from None
    if changed:
        raise RunnerError(f"{folder} holds a rollout with other {', '.join(changed)}; name another folder")
    return name


def _rows(pool: AgentPool, rollout: str, group: _Group, scale: bool) -> Iterator[dict[str, Any]]:
    rewards = [earned for _, earned in group]
    for index, ((result, _), advantage) in enumerate(
        zip(group, advantages(rewards, scale=scale), strict=True)
    ):
        brief, *steps = pool.client.runs.atif(result.run)["steps"]
        yield {
            "group": f"{rollout}:{result.task}:{result.seed}",
            "index": index,
            "task": result.task,
            "seed": result.seed,
            "run": result.run,
            "reward": rewards[index],
            "masked": rewards[index] is None,
            "advantage": advantage,
            "prompt": [{"role": "user", "content": brief["message"]}],
            "completion": [
                message for step in steps if step["source"] == "agent" for message in _messages(step)
            ],
            "result": result.model_dump(mode="json"),
        }


def _messages(step: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """An ATIF step in the conversational form of chat templates."""
    calls = {
        call["tool_call_id"]: {
            "name": call["function_name"],
            "arguments": {name: value for name, value in call["arguments"].items() if name != "request_id"},
        }
        for call in step.get("tool_calls", ())
        if call["function_name"] not in _BOOKKEEPING
    }
    said = {"role": "assistant", "content": step["message"]}
    if reasoning := step.get("reasoning_content"):
        said["reasoning_content"] = reasoning
    if calls:
        said["tool_calls"] = [{"type": "function", "function": call} for call in calls.values()]
    if calls or reasoning or step["message"]:
        yield said
    for seen in step.get("observation", {}).get("results", ()):
        if call := calls.get(seen.get("source_call_id")):
            yield {"role": "tool", "name": call["name"], "content": seen["content"]}


def _summary(group: _Group) -> GroupSummary:
    first, rewards = group[0][0], [earned for _, earned in group]
    counted = [each for each in rewards if each is not None]
    mean = statistics.mean(counted) if counted else None
    return GroupSummary(first.task, first.seed, rewards, len(rewards) - len(counted), mean)
