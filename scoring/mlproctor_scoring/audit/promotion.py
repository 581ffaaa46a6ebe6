"""The log's entries for suites and promotions, and the rule that decides between two kits from logged results."""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from fractions import Fraction
from statistics import mean
from typing import Literal

from mlproctor_scoring.audit.entries import Entry, Kind, Part, Resulted


class Split(StrEnum):
    """From the least guarded to the most."""

    REWARD = "reward"
    PROMOTION = "promotion"
    FINAL = "final"


class Side(StrEnum):
    CHAMPION = "champion"
    CHALLENGER = "challenger"


class Rule(Part):
    """Gains and losses are in points of task score, which runs from 0 to 100."""

    min_gain: str
    max_task_loss: str | None
    max_p_value: str | None


class SuiteDeclared(Entry):
    kind: Literal[Kind.SUITE_DECLARED] = Kind.SUITE_DECLARED
    suite: str
    team: str
    reward: list[str]
    promotion: list[str]
    final: list[str]
    task_sha256s: dict[str, str]
    """Each task's version at the time. Its other versions, earlier and later, are held just the same."""
    seeds: list[int]
    rule: Rule

    def splits(self) -> dict[str, Split]:
        return {task: split for split in Split for task in getattr(self, split)}


class KitStored(Entry):
    kind: Literal[Kind.KIT_STORED] = Kind.KIT_STORED
    team: str
    kit_sha256: str
    files: int


class PromotionDeclared(Entry):
    kind: Literal[Kind.PROMOTION_DECLARED] = Kind.PROMOTION_DECLARED
    promotion: str
    suite: str
    team: str
    round: int
    """1, and one more for each promotion of this team on this suite: each is a look at the promotion tasks."""
    previous: str | None
    champion: str
    challenger: str
    """The hashes of the two kits. The champion is the challenger's parent."""
    rationale: str
    model: str | None
    effort: str | None
    agent_sha256: str | None
    """Of whatever else the two sides share, such as the agent's command and limits."""
    task_sha256s: dict[str, str]
    """Both sides run these versions, and so have the same budgets."""
    seeds: list[int]
    rule: Rule

    def kit(self, side: Side) -> str:
        return self.champion if side is Side.CHAMPION else self.challenger


class Pair(Part):
    task: str
    seed: int
    champion: int
    challenger: int
    """The indexes of the two results."""


class Decision(Part):
    accepted: bool
    reasons: list[str]
    champion_mean: str | None = None
    challenger_mean: str | None = None
    gain: str | None = None
    p_value: str | None = None


class PromotionDecided(Entry):
    kind: Literal[Kind.PROMOTION_DECIDED] = Kind.PROMOTION_DECIDED
    promotion: str
    suite: str
    team: str
    by: str
    declaration: int
    champion: str
    challenger: str
    abandoned: bool
    pairs: list[Pair]
    replaced: list[str]
    """The runs that ended as an `infra_failure`, and were run again."""
    decision: Decision


def decide(rule: Rule, pairs: Sequence[Pair], results: Mapping[int, Resulted]) -> Decision:
    """In exact fractions, so that whoever repeats it gets the same answer on the very threshold too."""
    if not pairs:
        return Decision(accepted=False, reasons=["not met: every promotion task was withdrawn"])
    old = [Fraction(str(results[pair.champion].score)) for pair in pairs]
    new = [Fraction(str(results[pair.challenger].score)) for pair in pairs]
    gains = [after - before for before, after in zip(old, new, strict=True)]
    gain, wins, losses = mean(gains), sum(each > 0 for each in gains), sum(each < 0 for each in gains)
    # An exact one-sided sign test over the pairs that are not tied. It is not corrected for earlier rounds.
    p_value = Fraction(sum(math.comb(wins + losses, k) for k in range(losses + 1)), 2 ** (wins + losses))
    needed = f"at least {rule.min_gain}" if Fraction(rule.min_gain) else "more than 0"
    tests = {
        f"the mean gain is {float(gain):+.4g} points, and must be {needed}": (
            _tidy(gain) > 0 and _tidy(gain) >= Fraction(rule.min_gain)
        )
    }
    if rule.max_task_loss is not None:
        by_task: dict[str, list[Fraction]] = {}
        for pair, each in zip(pairs, gains, strict=True):
            by_task.setdefault(pair.task, []).append(each)
        worst, task = min((mean(each), task) for task, each in by_task.items())
        said = f"the worst task, {task}, changes by {float(worst):+.4g} points, and may lose {rule.max_task_loss}"
        tests[said] = _tidy(-worst) <= Fraction(rule.max_task_loss)
    if rule.max_p_value is not None:
        said = (
            f"the challenger wins {wins} and loses {losses} of {len(pairs)} pairs, so the sign test's p is "
            f"{float(p_value):.4g}, and may be {rule.max_p_value}"
        )
        tests[said] = p_value <= Fraction(rule.max_p_value)
    return Decision(
        accepted=all(tests.values()),
        reasons=[f"{'met' if met else 'not met'}: {said}" for said, met in tests.items()],
        champion_mean=repr(float(mean(old))),
        challenger_mean=repr(float(mean(new))),
        gain=repr(float(gain)),
        p_value=repr(float(p_value)),
    )


def _tidy(points: Fraction) -> Fraction:
    """A score is a float, so 100 * 0.7 * 0.7 is logged as a hair off 49."""
    return round(points, 9)
