"""Which differences between two sets of facts would break a caller.

A fact is a path, with " | " between its steps. Most are offers, which must stay. One that ends in "requires ..." or
"may be ..." is a demand on the caller: it may go or loosen, and may come only with something that is itself new.
"""

import collections
import re
from decimal import Decimal

STEP = " | "
LISTED = "requires a listed value"
_BOUND = re.compile(r"(.*requires .*)(at least|more than|at most|less than) ([-+.e\d]+)")


def lines(facts):
    return {STEP.join(fact) for fact in facts}


def breaks(old, new):
    gone = [line for line in old - new if not _is_demand(line) and not _is_subsumed(line, new)]
    bounds = collections.defaultdict(list)
    for subject, strictness in filter(None, map(_bound, old)):
        bounds[subject].append(strictness)

    def is_on_old_callers(line):
        owner = line.rpartition(STEP)[0]
        return owner in old and f"{owner}{STEP}may be anything" not in old

    def is_looser(line):
        subject, strictness = _bound(line) or (None, None)
        return any(strictness <= before for before in bounds[subject])

    asked = [
        line for line in new - old if _is_demand(line) and is_on_old_callers(line) and not is_looser(line)
    ]
    return sorted([f"gone: {line}" for line in gone] + [f"new demand: {line}" for line in asked])


def _is_demand(line):
    return line.rpartition(STEP)[2].startswith(("requires ", "may be "))


def _is_subsumed(line, new):
    """An input's type has given way to any type, or its list of values to any value."""
    owner, accepts, _ = line.rpartition(f"{STEP}accepts ")
    if accepts and f"{owner}{accepts}anything" in new:
        return True
    kind, _, last = line.rpartition(STEP)
    return accepts and last.startswith("value ") and kind in new and f"{kind}{STEP}{LISTED}" not in new


def _bound(line):
    """What it bounds and on which side, and a key that is greater for a stricter one."""
    if not (found := _BOUND.fullmatch(line)):
        return None
    subject, words, number = found.groups()
    side = 1 if words in ("at least", "more than") else -1
    return (subject, side), (side * Decimal(number), words.endswith("than"))
