"""AIRS-Bench's Elo: a Bradley-Terry fit to games between runs, with the state of the art as a player.

On each task, every run of a system plays every run of each other system, and `sota` plays ten runs at the
state of the art. A valid run beats an invalid one. Two invalid runs tie, as do scores within 1e-6 plus 1e-5
of their size. The ratings are the maximum-likelihood fit, with a mean of 1000 and 400 points for tenfold
odds. Intervals resample runs and not games, since games that share a run are not independent.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats.figures import (
    OVER_RUNS,
    Coverage,
    Figures,
    Floats,
    Interval,
    central,
    coverage,
    resampled_counts,
)
from mlproctor_scoring.stats.study import Study, Task
from mlproctor_scoring.wording import quote, some

SOTA = "sota"
_SOTA_COPIES = 10
_BATCH_CELLS = 2_000_000


class EloStanding(Figures):
    games: float
    wins: float
    """A tie is half a win."""
    interval: Interval | None


class Elo(Figures):
    elo: dict[str, float]
    players: dict[str, EloStanding]
    regularised: bool
    """The plain fit has no finite ratings, so each pair that met was given one more game, a tie."""
    coverage: Coverage
    notes: list[str]


def elo(study: Study) -> Elo:
    notes = [*study.notes, *study.absences("it plays no games there")]
    players = list(study.systems)
    unknown = [task.name for task in study.tasks if task.constants.sota is None]
    if len(unknown) < len(study.tasks):
        if SOTA in players:
            raise ScoringError(
                "'sota' is both a system and a constant; rename the system, or drop the constant"
            )
        players.append(SOTA)
        if unknown:
            notes.append(f"The state of the art plays no games where it is not given: {some(unknown)}.")
    elif SOTA not in players:
        notes.append("No task has the constant 'sota', so the state of the art is not a player.")
    if len(players) < 2:
        raise ScoringError("cannot be computed for one player; add a system, or the constant 'sota'")

    wins = _wins(study.tasks, players, 1, None)
    games = wins[0] + wins[0].T
    linked = _reaches(games[None] > 0)[0, 0]
    if not linked.all():
        apart = [player for player, met in zip(players, linked, strict=True) if not met]
        raise ScoringError(f"cannot be computed: no shared task links {quote(players[0])} with {some(apart)}")
    regularised = not _reaches(wins > 0).all()
    if regularised:
        notes.append(
            "Some players won or lost every game against the rest, which no finite rating fits. "
            "Each pair was given one more game, a tie. So the size of that gap is arbitrary and has no "
            "interval, and the order only describes these runs."
        )
    resampled = not regularised and all(map(study.is_sample, study.systems))
    intervals = _intervals(study, players) if resampled else [None for _ in players]
    return Elo(
        elo=dict(zip(players, _ratings(wins)[0].tolist(), strict=True)),
        players={
            player: EloStanding(games=games[at].sum(), wins=wins[0, at].sum(), interval=intervals[at])
            for at, player in enumerate(players)
        },
        regularised=regularised,
        coverage=coverage(study.settings, OVER_RUNS),
        notes=notes,
    )


def _intervals(study: Study, players: Sequence[str]) -> list[Interval | None]:
    if all(len(runs) < 2 for task in study.tasks for runs in task.runs.values()):
        return [None] * len(players)
    generator = np.random.default_rng(study.settings.seed)
    most_runs = max(sum(map(len, task.runs.values())) for task in study.tasks)
    batch = max(1, _BATCH_CELLS // max(len(players) ** 2, most_runs))
    sizes = [min(batch, study.settings.draws - done) for done in range(0, study.settings.draws, batch)]
    ratings = np.concatenate([_ratings(_wins(study.tasks, players, size, generator)) for size in sizes])
    return [central(column) for column in ratings.T]


def _wins(
    tasks: Sequence[Task], players: Sequence[str], draws: int, generator: np.random.Generator | None
) -> Floats:
    """For each draw, each player's wins over each other. With no generator, every run counts once."""
    wins = np.zeros((draws, len(players), len(players)))
    for task in tasks:
        finals = {system: [run.final for run in runs] for system, runs in task.runs.items()}
        if task.constants.sota is not None:
            finals[SOTA] = [task.constants.sota] * _SOTA_COPIES
        seats = [players.index(player) for player in finals]
        scores = [task.sign * np.array(values, dtype=np.float64) for values in finals.values()]
        weights = [
            resampled_counts(generator, len(own), draws) if generator else np.ones((draws, len(own)))
            for own in scores
        ]
        starts = np.cumsum([0, *map(len, scores[:-1])])
        all_scores, all_weights = np.concatenate(scores), np.hstack(weights)
        for seat, own, weight in zip(seats, scores, weights, strict=True):
            against_runs = (weight @ _points(own[:, None], all_scores[None, :])) * all_weights
            wins[:, seat, seats] += np.add.reduceat(against_runs, starts, axis=1)
    return wins * (1 - np.eye(len(players)))


def _points(own: Floats, other: Floats) -> Floats:
    """Higher is better here, and NaN is an invalid run."""
    ahead = (own > other) | (np.isnan(other) & ~np.isnan(own))
    # Closeness is relative to the second score, and upstream plays each game in both orders.
    with np.errstate(over="ignore"):
        ties = [
            np.isclose(a, b, rtol=1e-5, atol=1e-6, equal_nan=True) for a, b in ((own, other), (other, own))
        ]
    return np.asarray(np.mean([np.where(tie, 0.5, ahead) for tie in ties], axis=0))


def _reaches(edges: NDArray[np.bool_]) -> NDArray[np.bool_]:
    reach = edges | np.eye(edges.shape[-1], dtype=bool)
    for _ in range(edges.shape[-1].bit_length()):
        reach = reach.astype(np.float64) @ reach.astype(np.float64) > 0
    return reach


def _ratings(wins: Floats) -> Floats:
    """Maximum likelihood for each matrix of wins, by Newton's method with step halving.

    The usual fixed-point iteration has the same limit, but crawls when one player is far ahead.
    """
    count = wins.shape[-1]
    unbounded = ~np.asarray(_reaches(wins > 0).all(axis=(1, 2)))
    wins = wins + 0.5 * (wins + wins.mT > 0) * unbounded[:, None, None]
    games = wins + wins.mT

    def negative_log_chance(strength: Floats) -> Floats:
        return np.logaddexp(0, strength[:, None, :] - strength[:, :, None])

    def loss(strength: Floats) -> Floats:
        return np.asarray((wins * negative_log_chance(strength)).sum(axis=(1, 2)))

    strength = np.zeros(wins.shape[:2])
    for _ in range(200):
        chance = np.exp(-negative_log_chance(strength))
        slope = (wins - games * chance).sum(axis=2)
        spread = games * chance * chance.mT
        # Adding 1 to every entry holds the strengths' sum at 0, which the games alone leave free.
        curvature = spread.sum(axis=2)[:, :, None] * np.eye(count) - spread + 1
        step = np.linalg.solve(curvature, slope[:, :, None])[:, :, 0]
        if np.abs(step).max() < 1e-8:
            break
        step *= 2 / np.maximum(np.abs(step).max(axis=1, keepdims=True), 2)
        allowed = loss(strength) * (1 + 1e-12)
        while (worse := loss(strength + step) > allowed).any():
            step[worse] /= 2
        strength += step
    return np.asarray(1000 + 400 / math.log(10) * (strength - strength.mean(axis=1, keepdims=True)))
