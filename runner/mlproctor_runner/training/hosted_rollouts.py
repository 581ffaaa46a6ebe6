"""A rollout whose agent the service hosts. The runs need no supervisor, so this only launches them and waits."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mlproctor._admin.client import AdminClient
from mlproctor._admin.hosting import Hosting
from mlproctor._admin.launches import Launch, LaunchState
from mlproctor.operations import Purpose, RunState
from mlproctor.results import Result
from mlproctor.training import reward
from mlproctor_runner import limits
from mlproctor_runner.errors import RESUME, RunnerError
from mlproctor_runner.training import rollouts
from mlproctor_runner.training.rollouts import Episode, Rollout, RolloutSummary

_DROPPED = (LaunchState.CANCELLED, LaunchState.REFUSED)


@dataclass(frozen=True)
class HostedPlayer:
    client: AdminClient
    hosting: Hosting
    agent_sha256: str
    parallel: int
    progress: Callable[[str], None]


def roll_out(player: HostedPlayer, plan: Rollout, folder: Path, *, scale: bool = True) -> RolloutSummary:
    def play(episodes: list[Episode]) -> list[tuple[Result, float | None]]:
        results = _play(player, plan, episodes)
        return [(results[each], reward(results[each])) for each in episodes]

    hosting = player.hosting.model_dump(mode="json")
    return rollouts.write(player.client, plan, folder, play, None, player.agent_sha256, hosting, scale=scale)


def _play(player: HostedPlayer, plan: Rollout, episodes: list[Episode]) -> dict[Episode, Result]:
    waiting, launched, results = deque(episodes), dict[Episode, Launch](), dict[Episode, Result]()
    closed: set[Episode] = set()  # a verdict can take hours, so they leave their place to the next
    said: dict[Episode, str | None] = {}
    while len(results) < len(episodes):
        while waiting and len(launched.keys() - closed) < player.parallel:
            episode = waiting.popleft()
            launched[episode] = _launch(player, plan, episode)
            player.progress(f"{episode.label}: launched as {launched[episode].id}")
        before = len(closed) + len(results)
        for episode, launch in list(launched.items()):
            if launch.run is None:
                launch = launched[episode] = player.client.launches.read(launch.id)
                if launch.waiting_for not in (None, "its turn", said.get(episode)):
                    said[episode] = launch.waiting_for
                    player.progress(f"{episode.label}: waiting for {launch.waiting_for}")
            if launch.state in _DROPPED:
                raise RunnerError(f"{episode.label}: {launch.refusal}. Fix the cause, then {RESUME}")
            if launch.run and (result := player.client.result(launch.run)).state is not RunState.ACTIVE:
                closed.add(episode)
                if result.state is RunState.FINISHED:
                    results[episode] = result
                    del launched[episode]
                    done = f"{len(results)} of {len(episodes)} done"
                    player.progress(f"{episode.label}: {result.run} is {result.status} ({done})")
        if len(closed) + len(results) == before:
            time.sleep(limits.POLL_SECONDS)
    return results


def _launch(player: HostedPlayer, plan: Rollout, episode: Episode) -> Launch:
    """The same request gives the same launch. One that was dropped before it began is asked for afresh."""
    tries = (
        player.client.launches.create(
            episode.task,
            player.hosting,
            seed=episode.seed,
            purpose=Purpose.REWARD,
            suite=plan.suite,
            request_id=f"{episode.request_id}-{attempt}",
        )
        for attempt in itertools.count(1)
    )
    launch = next(each for each in tries if each.state not in _DROPPED)
    if launch.agent_sha256 != player.agent_sha256:
        player.client.launches.cancel(launch.id)
        raise RunnerError(
            f"the agent {player.hosting.agent} was replaced during the rollout; name another folder"
        )
    return launch
