"""K episodes of each task and seed, written as groups with rewards, advantages and transcripts."""

import json
import statistics
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mlproctor import _wire
from mlproctor import operations as ops
from mlproctor.results import Result
from mlproctor.training import Kit, advantages, reward
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.saving import save_json
from mlproctor_cli.remote import segment
from mlproctor_runner.agents.locking import alone
from mlproctor_runner.agents.pool import RESUME, AgentPool, ModelLost
from mlproctor_scoring.canonical import canonical_sha256

EPISODES, _MANIFEST, _MODEL_LOST = "episodes.jsonl", "rollout.json", "model-lost"
_BOOKKEEPING = (ops.Ping.op, ops.Status.op, ops.Report.op)
_Group = list[tuple[Result, float | None]]


@dataclass(frozen=True)
class Rollout:
    tasks: list[str]
    seeds: list[int]
    episodes: int
    suite: str | None


def roll_out(
    player: AgentPool, plan: Rollout, kit: Kit | None, folder: Path, *, scale: bool = True
) -> dict[str, Any]:
    """Gives a summary. The folder holds the id from which each episode's request id follows."""
    for seed in plan.seeds:
        _wire.checked(ops.Begin, task="any", seed=seed)
    if not (folder / _MANIFEST).exists():
        player.remote.post("/v1/reward-checks", {"tasks": plan.tasks, "suite": plan.suite})
    shared = {"kit_sha256": kit and kit.sha256, "agent_sha256": player.agent_sha256}
    with alone("", f"a rollout in {folder.resolve()}"):
        name = _identity(folder, asdict(plan) | shared)

        def play(place: tuple[str, int, int]) -> Result:
            task, seed, index = place
            request = ops.Begin(
                task=task,
                seed=seed,
                model=player.model,
                purpose=ops.Purpose.REWARD,
                suite=plan.suite,
                request_id=f"rollout-{canonical_sha256([name, *place])}",
            )
            try:
                return player.play(
                    f"{task} seed {seed} #{index}", lambda: player.remote.call(request), kit, folder
                )
            except ModelLost as lost:  # the service cannot know this, so the folder remembers it
                save_json(folder / _MODEL_LOST / lost.run, str(lost))
                raise CommandError(f"{lost}, so the episode is masked; {RESUME}") from None

        def earned(result: Result) -> float | None:
            is_cut_short = (folder / _MODEL_LOST / result.run).exists() or player.lapsed(result.run, folder)
            return None if is_cut_short else reward(result)

        places = [
            (task, seed, at) for task in plan.tasks for seed in plan.seeds for at in range(plan.episodes)
        ]
        results = [(result, earned(result)) for result in player.each(play, places)]
        groups = [results[at : at + plan.episodes] for at in range(0, len(results), plan.episodes)]
        _write(
            folder / EPISODES, (row | shared for group in groups for row in _rows(player, name, group, scale))
        )
    return {"rollout": name, "file": str(folder / EPISODES), "groups": list(map(_summary, groups)), **shared}


def _identity(folder: Path, asked: dict[str, Any]) -> str:
    path = folder / _MANIFEST
    if not path.exists():
        if (folder / EPISODES).exists():
            raise CommandError(f"{folder} has an {EPISODES} of unknown origin; name another folder")
        save_json(path, {"id": uuid.uuid4().hex[:16], **asked})
    try:
        earlier = json.loads(path.read_bytes())
        changed, name = [key for key, value in asked.items() if earlier[key] != value], str(earlier["id"])
    except (OSError, ValueError, KeyError, TypeError):
        raise CommandError(f"{path} is not a rollout's own file; name another folder") from None
    if changed:
        raise CommandError(f"{folder} holds a rollout with other {', '.join(changed)}; name another folder")
    return name


def _rows(player: AgentPool, rollout: str, group: _Group, scale: bool) -> Iterator[dict[str, Any]]:
    rewards = [earned for _, earned in group]
    for index, ((result, _), advantage) in enumerate(
        zip(group, advantages(rewards, scale=scale), strict=True)
    ):
        brief, *steps = player.remote.get(f"/v1/runs/{segment(result.run)}/trajectory", format="atif")[
            "steps"
        ]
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


def _write(path: Path, rows: Iterator[dict[str, Any]]) -> None:
    """Half of a JSON Lines file looks like a whole one, so it gets its name last."""
    draft = path.with_suffix(".part")
    try:
        with draft.open("w", encoding="ascii") as file:
            file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)
        draft.replace(path)
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}; run this command again") from None


def _summary(group: _Group) -> dict[str, Any]:
    rewards = [earned for _, earned in group]
    counted = [each for each in rewards if each is not None]
    return {
        "task": group[0][0].task,
        "seed": group[0][0].seed,
        "rewards": rewards,
        "masked": len(rewards) - len(counted),
        "mean_reward": statistics.mean(counted) if counted else None,
    }
