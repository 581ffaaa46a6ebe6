"""K episodes of each task and seed, written as groups with rewards, advantages and transcripts."""

import json
import statistics
import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from mlproctor import operations as ops
from mlproctor._admin.client import AdminClient
from mlproctor._client import wire
from mlproctor.results import Result
from mlproctor.training import Kit, advantages, reward
from mlproctor_runner.agents.journal import Journal
from mlproctor_runner.agents.locking import alone
from mlproctor_runner.agents.pool import AgentPool, PlannedRun
from mlproctor_runner.errors import RESUME, ModelLost, RunnerError
from mlproctor_runner.files import save_json_lines
from mlproctor_runner.training.episodes import transcript
from mlproctor_scoring.audit.promotion import Decision, Rule
from mlproctor_scoring.canonical import canonical_sha256

EPISODES, _MANIFEST = "episodes.jsonl", "rollout.json"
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


class Episode(NamedTuple):
    task: str
    seed: int
    label: str
    request_id: str


def roll_out(
    pool: AgentPool, plan: Rollout, kit: Kit | None, folder: Path, *, scale: bool = True
) -> RolloutSummary:
    def planned(episode: Episode) -> PlannedRun:
        request = ops.Begin(
            task=episode.task,
            seed=episode.seed,
            model=pool.supervisor.settings.model,
            purpose=ops.Purpose.REWARD,
            suite=plan.suite,
            request_id=episode.request_id,
        )
        return PlannedRun(episode.label, partial(pool.supervisor.begin, request), kit=kit)

    def play(episodes: list[Episode]) -> _Group:
        journal = Journal(folder)
        try:
            played = pool.play(list(map(planned, episodes)), journal=journal)
        except ModelLost as lost:
            raise RunnerError(f"{lost}, so the episode is masked; {RESUME}") from None
        if shortfall := played.shortfall():
            raise RunnerError(shortfall)
        results = (played.results[each.label] for each in episodes)
        return [
            (each, None if journal.fault(pool.client.run(each.run)) else reward(each)) for each in results
        ]

    kit_sha256 = kit.sha256 if kit else None
    return write(pool.client, plan, folder, play, kit_sha256, pool.supervisor.agent_sha256, scale=scale)


def write(
    client: AdminClient,
    plan: Rollout,
    folder: Path,
    play: Callable[[list[Episode]], _Group],
    kit_sha256: str | None,
    agent_sha256: str,
    hosting: dict[str, Any] | None = None,
    *,
    scale: bool,
) -> RolloutSummary:
    """`play` gives each episode's result and reward. The folder holds the id from which their request ids follow."""
    for seed in plan.seeds:
        wire.checked(ops.Begin, task="any", seed=seed)
    if not (folder / _MANIFEST).exists():
        client.training(Rule, Decision).check_reward_tasks(plan.tasks, plan.suite)
    shared = {"kit_sha256": kit_sha256, "agent_sha256": agent_sha256}
    with alone("", f"a rollout in {folder.resolve()}"):
        name = _identity(folder, asdict(plan) | shared | {"hosting": hosting})

        def episode(task: str, seed: int, index: int) -> Episode:
            request_id = f"rollout-{canonical_sha256([name, task, seed, index])}"
            return Episode(task, seed, f"{task} seed {seed} #{index}", request_id)

        results = play([episode(*place) for place in product(plan.tasks, plan.seeds, range(plan.episodes))])
        groups = [results[at : at + plan.episodes] for at in range(0, len(results), plan.episodes)]
        rows = (row | shared for group in groups for row in _rows(client, name, group, scale))
        save_json_lines(folder / EPISODES, rows)
    return RolloutSummary(name, str(folder / EPISODES), list(map(_summary, groups)), kit_sha256, agent_sha256)


def _identity(folder: Path, asked: dict[str, Any]) -> str:
    path = folder / _MANIFEST
    if not path.exists():
        if (folder / EPISODES).exists():
            raise RunnerError(f"{folder} has an {EPISODES} of unknown origin; name another folder")
        save_json_lines(path, [{"id": uuid.uuid4().hex[:16], **asked}])
    try:
        earlier = {"hosting": None} | json.loads(path.read_bytes())
        changed, name = [key for key, value in asked.items() if earlier[key] != value], str(earlier["id"])
    except (OSError, ValueError, KeyError, TypeError):
        raise RunnerError(
            f"{path} was not written by a rollout, or is damaged; name another folder"
        ) from None
    if changed:
        raise RunnerError(f"{folder} holds a rollout with other {', '.join(changed)}; name another folder")
    return name


def _rows(client: AdminClient, rollout: str, group: _Group, scale: bool) -> Iterator[dict[str, Any]]:
    rewards = [earned for _, earned in group]
    for index, ((result, _), advantage) in enumerate(
        zip(group, advantages(rewards, scale=scale), strict=True)
    ):
        yield {
            "group": f"{rollout}:{result.task}:{result.seed}",
            "index": index,
            "task": result.task,
            "seed": result.seed,
            "run": result.run,
            "reward": rewards[index],
            "masked": rewards[index] is None,
            "advantage": advantage,
            **transcript(client.runs.atif(result.run)),
            "result": result.model_dump(mode="json"),
        }


def _summary(group: _Group) -> GroupSummary:
    first, rewards = group[0][0], [earned for _, earned in group]
    counted = [each for each in rewards if each is not None]
    mean = statistics.mean(counted) if counted else None
    return GroupSummary(first.task, first.seed, rewards, len(rewards) - len(counted), mean)
