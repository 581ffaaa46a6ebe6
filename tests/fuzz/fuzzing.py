"""What the fuzzers share. Each asks for a right result or our own error: never another exception, or a hang.

They are seeded and quick. `FUZZ=100 pytest tests/fuzz --timeout 0` tries a hundred times as much, from fresh seeds.
"""

import copy
import functools
import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlproctor_catalog.errors import TaskError
from mlproctor_scoring.errors import ScoringError
from tests.support.files import write_files

DEPTH = int(os.environ.get("FUZZ", "1"))
CPU_SECONDS = 20


class Hang(BaseException):
    """Not an Exception, which a reader may take for damage."""


def _hang(*_):
    raise Hang(f"one input took more than {CPU_SECONDS} s of processor time")


def fuzz(examples, **strategies):
    def decorate(test):
        @functools.wraps(test)
        def bounded(*args, **kwargs):
            signal.signal(signal.SIGVTALRM, _hang)
            signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
            try:
                test(*args, **kwargs)
            except Hang as hang:
                raise AssertionError(hang) from hang
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)

        return settings(
            max_examples=examples * DEPTH,
            derandomize=DEPTH == 1,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )(given(**strategies)(bounded))

    return decorate


@contextmanager
def folder_of(files):
    with tempfile.TemporaryDirectory() as name:
        yield write_files(Path(name), files)


def is_clear(error):
    """A message can be printed and stored, and does not repeat a whole file."""
    return 0 < len(str(error).encode()) < 20_000


NUMBERS = [
    *"0 -0 1 -1 +1 007 1.0 .5 5. 0,5 1,234 1.234,5 1e3 1e-400 1e308 -1e308 1e999 5e-324 nan inf -inf".split(),  # noqa: SIM905
    *(
        "1_0",
        "0x10",
        "1e",
        "4294967295",
        "4294967296",
        "9" * 25,
        "9" * 400,
        "9" * 5000,
        "1e" + "9" * 20,
        "1e-" + "9" * 20,
    ),
    *("\u0663", "\u00b2", "\uff11", "\u22121", "50%", "True", "#N/A", "null"),
]
MARKS = [
    *',;\t|"\n\r \0\x1a\x0b\\/#=[]{}',
    "\r\n",
    '""',
    "\ufeff",
    "\u00a0",
    "\u2028",
    "\u00e9",
    "\U0001f600",
]
TOKENS = st.sampled_from([*MARKS, *NUMBERS])
_PATCHES = TOKENS.map(str.encode) | st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, b"\0" * 4])
# Hypothesis favours small numbers, and the start of a file is seldom what matters.
_PLACES = st.integers(0, 2**16).map(lambda drawn: drawn * 2654435761 % 2**32)


def _damage(content, edits):
    for kind, place, patch in edits:
        at = place % (len(content) + 1)
        head, tail = content[:at], content[at:]
        content = {
            "insert": head + patch + tail,
            "overwrite": head + patch + tail[len(patch) :],
            "flip": head + bytes(byte ^ 1 << place % 8 for byte in tail[:1]) + tail[1:],
            "delete": head + tail[1 + place % 20 :],
            "repeat": head + tail[: place % 40] + tail,
            "cut": head,
        }[kind]
    return content


DAMAGE = st.lists(
    st.tuples(st.sampled_from(["insert", "overwrite", "flip", "delete", "repeat", "cut"]), _PLACES, _PATCHES),
    min_size=1,
    max_size=3,
).map(lambda edits: functools.partial(_damage, edits=edits))
"""Functions from a file's bytes to damaged ones."""


def _retype(content, edits):
    rows = [line.split(b",") for line in content.split(b"\n")]
    cells = [(row, at) for row in rows for at in range(len(row)) if row != [b""]]
    for place, token in edits:
        row, at = cells[place % len(cells)]
        row[at] = token.encode()
    return b"\n".join(map(b",".join, rows))


CSV_DAMAGE = DAMAGE | st.lists(
    st.tuples(_PLACES, st.sampled_from(["", *NUMBERS]) | TOKENS), min_size=1, max_size=3
).map(lambda edits: functools.partial(_retype, edits=edits))

GONE = "(left out)"
_SCALARS = st.sampled_from(
    [None, True, False, 0, -1, 1, 2, 2**63 - 1, 10**400, 0.5, -0.0, 1e308, "", " ", "x", "a\nb", "../x", "*"]
) | st.sampled_from([*NUMBERS, *MARKS, "\ud800", "x" * 5000])
_VALUES = st.one_of(
    st.just(GONE), _SCALARS, st.lists(_SCALARS, max_size=2), st.dictionaries(st.just("x"), _SCALARS)
)


def _slots(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


def _alter(document, edits):
    document = copy.deepcopy(document)
    for place, value, borrowed in edits:
        if slots := list(_slots(document)):
            holder, key = slots[place % len(slots)]
            lender, other = slots[(borrowed or 0) % len(slots)]
            holder[key] = copy.deepcopy(value if borrowed is None else lender[other])
            if holder[key] == GONE:
                del holder[key]
    return document


ALTERATION = st.lists(
    st.tuples(_PLACES, _VALUES, st.none() | st.none() | _PLACES), min_size=1, max_size=2
).map(lambda edits: functools.partial(_alter, edits=edits))
"""Functions from a JSON document to one with a few values replaced, left out or copied from elsewhere in it."""


def unless_refused(act):
    """The result, or None after a clear refusal of ours."""
    try:
        return act()
    except (ScoringError, TaskError) as error:
        refusal = error
    assert is_clear(refusal)
    return None
