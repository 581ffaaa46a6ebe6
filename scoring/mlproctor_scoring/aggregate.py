"""From task scores to one overall score: seeds within a task, tasks within a tier, then the tiers."""

import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import mean
from typing import Any

from mlproctor_scoring.documents import (
    as_list,
    as_object,
    choice_field,
    field,
    require_equal,
    require_true,
    text_field,
)
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.snapshot import rounded_score
from mlproctor_scoring.spec import Tier, Track
from mlproctor_scoring.wording import quote, some

DEFAULT_SEEDS = (17,)
_DRAWS, _LOW, _HIGH = 2000, 50, 1950
_CI_SCOPE = (
    "covers the choice of tasks: they are resampled within each tier, each with its mean over all seeds"
)


class RunStatus(StrEnum):
    OK = "ok"
    AGENT_FAILURE = "agent_failure"
    INVALID_SUBMISSION = "invalid_submission"
    BUDGET_EXCEEDED = "budget_exceeded"
    INFRA_FAILURE = "infra_failure"


@dataclass(frozen=True)
class _Task:
    tier: Tier
    provenance: Mapping[str, str]
    """What each of the task's results must repeat."""


def aggregate(
    tasks: object, results: object, seeds: Sequence[int] = DEFAULT_SEEDS, *, partial_tiers: bool = False
) -> dict[str, Any]:
    """With `partial_tiers`, a tier without tasks is left out and named in `missing_tiers`, not refused."""
    return _report(_roster(tasks), results, _seeds(seeds), {}, partial_tiers, bootstrap=True)


def aggregate_experiment(
    manifest: object, tasks: object, results: object, *, partial_tiers: bool = False, bootstrap: bool = True
) -> dict[str, Any]:
    """Aggregate exactly the tasks and seeds that a frozen, closed manifest declares.

    The interval takes nearly all of the time. Without `bootstrap`, it is None.
    """
    what = "the manifest"
    document = as_object(manifest, what)
    require_true(document, "frozen", what)
    require_true(document, "closed", what)
    identity = {key: text_field(document, key, what) for key in ("experiment_id", "system_id")}
    for key in ("profile_manifest_sha256", "protocol_sha256"):
        identity[key] = text_field(document, key, what)
        if not re.fullmatch("[0-9a-f]{64}", identity[key]):
            raise ScoringError(f"the manifest's {key} must be 64 lower-case hexadecimal digits")
    roster = _in_declared_order(_roster(tasks), field(document, "expected_task_ids", what))
    seeds = _seeds(field(document, "seeds", what))
    report = _report(roster, results, seeds, identity, partial_tiers, bootstrap)
    return report | {"experiment_schema_version": 1} | identity


def _roster(tasks: object) -> dict[str, _Task]:
    roster: dict[str, _Task] = {}
    for number, item in enumerate(as_list(tasks, "the tasks"), 1):
        what = f"task {number}"
        task = as_object(item, what)
        name = text_field(task, "id", what)
        if name in roster:
            raise ScoringError(f"{what} is a duplicate: it repeats the id {quote(name)}")
        provenance = {"track": choice_field(task, "track", Track, what).value}
        provenance |= {key: text_field(task, key, what) for key in ("test_set_id", "snapshot_sha256")}
        roster[name] = _Task(choice_field(task, "tier", Tier, what), provenance)
    if not roster:
        raise ScoringError("the list of tasks is empty")
    if len({task.provenance["track"] for task in roster.values()}) > 1:
        raise ScoringError("the tasks mix the official and offline tracks; aggregate each track on its own")
    return roster


def _in_declared_order(roster: Mapping[str, _Task], declared: object) -> dict[str, _Task]:
    items = as_list(declared, "the manifest's expected_task_ids")
    names = Counter(item for item in items if isinstance(item, str))
    if len(names) != len(items):
        raise ScoringError("the manifest's expected_task_ids must be strings, with no duplicate")
    if missing := [name for name in names if name not in roster]:
        raise ScoringError(f"the tasks lack {some(missing)} from the manifest's roster (expected_task_ids)")
    if extra := [name for name in roster if name not in names]:
        raise ScoringError(f"the manifest's roster (expected_task_ids) does not hold {some(extra)}")
    return {name: roster[name] for name in names}


def _seeds(value: object) -> list[int]:
    items = as_list(value, "seeds")
    seeds = [item for item in items if type(item) is int]
    if not items or len(set(seeds)) != len(items):
        raise ScoringError(f"seeds must be one or more integers with no duplicate, not [{some(items)}]")
    return seeds


def _run_scores(
    roster: Mapping[str, _Task], results: object, seeds: Sequence[int], identity: Mapping[str, str]
) -> dict[tuple[str, int], float | None]:
    """Each run's score by task and seed; None where the infrastructure failed."""
    scores: dict[tuple[str, int], float | None] = {}
    for number, item in enumerate(as_list(results, "the results"), 1):
        what = f"result {number}"
        result = as_object(item, what)
        require_equal(result, identity, what, "the manifest")
        name, seed = text_field(result, "task_id", what), field(result, "seed", what)
        if name not in roster:
            raise ScoringError(f"{what} is for an unknown task, {quote(name)}")
        if isinstance(seed, float) and seed.is_integer():
            seed = int(seed)
        if type(seed) is not int or seed not in seeds:
            raise ScoringError(f"{what} has the unexpected seed {quote(seed)}; the seeds are {some(seeds)}")
        if (name, seed) in scores:
            raise ScoringError(f"{what} is a duplicate: it repeats task {quote(name)} with seed {seed}")
        require_equal(result, roster[name].provenance, what, f"task {quote(name)}")
        scores[name, seed] = _run_score(result, what)
    return scores


def _run_score(result: Mapping[str, object], what: str) -> float | None:
    status = choice_field(result, "status", RunStatus, what)
    if status is not RunStatus.OK:
        return None if status is RunStatus.INFRA_FAILURE else 0.0
    score = float(rounded_score(field(result, "score", what), None, f"the score of {what}"))
    if not 0 <= score <= 100:
        raise ScoringError(f"the score of {what} is {score}, outside 0 to 100")
    return score


def _report(
    roster: Mapping[str, _Task],
    results: object,
    seeds: Sequence[int],
    identity: Mapping[str, str],
    partial_tiers: bool,
    bootstrap: bool,
) -> dict[str, Any]:
    scores = _run_scores(roster, results, seeds, identity)
    known = {run: score for run, score in scores.items() if score is not None}
    if len(known) < len(scores):
        return {"status": "pending_infrastructure_rerun", "overall": None}
    task_means = {name: mean(known.get((name, seed), 0.0) for seed in seeds) for name in roster}
    by_tier = {
        tier.value: [task_means[n] for n, task in roster.items() if task.tier is tier] for tier in Tier
    }
    empty = [tier for tier, means in by_tier.items() if not means]
    if empty and not partial_tiers:
        raise ScoringError(f"every tier needs at least one task, and there is none in {' or '.join(empty)}")
    by_tier = {tier: means for tier, means in by_tier.items() if means}
    tier_means = {tier: mean(means) for tier, means in by_tier.items()}
    expected = len(roster) * len(seeds)
    report = {
        "status": "complete" if len(scores) == expected else "complete_with_missing_as_zero",
        "overall": mean(tier_means.values()),
        "tier_means": tier_means,
        "missing_runs": expected - len(scores),
        "expected_runs": expected,
        "track": next(iter(roster.values())).provenance["track"],
        "task_bootstrap_95_ci": _bootstrap_interval(list(by_tier.values())) if bootstrap else None,
        "ci_scope": _CI_SCOPE,
    }
    return report | {"missing_tiers": empty} if partial_tiers else report


def _bootstrap_interval(tiers: Sequence[Sequence[float]]) -> list[float]:
    # The generator, its seed and the order of draws are part of the rules: others must get the same digits.
    generator = random.Random(0)
    draws = []
    for _ in range(_DRAWS):
        resampled = [generator.choices(tier, k=len(tier)) for tier in tiers]
        draws.append(mean(map(mean, resampled)))
    draws.sort()
    return [draws[_LOW], draws[_HIGH]]
