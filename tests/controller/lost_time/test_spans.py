from datetime import UTC, datetime, timedelta

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from mlproctor_controller.lost_time import spans

ZERO = datetime(2026, 1, 1, tzinfo=UTC)
pairs = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=6)


def timed(pairs):
    return [tuple(ZERO + timedelta(seconds=edge) for edge in pair) for pair in pairs]


def ticks(found):
    return [at for pair in found for at in range(*((edge - ZERO).seconds for edge in pair))]


@seed(1)
@settings(max_examples=300, database=None, deadline=None)
@given(pairs, pairs)
def test_spans_behave_as_sets_of_seconds(left, right):
    left, right = timed(left), timed(right)
    a, b = set(ticks(left)), set(ticks(right))
    assert ticks(spans.covered(left)) == sorted(a)
    assert ticks(spans.covered(left, 2)) == sorted(at for at in a if ticks(left).count(at) >= 2)
    assert ticks(spans.within(left, right)) == sorted(a & b)
    assert ticks(spans.without(left, right)) == sorted(a - b)
    assert spans.seconds(left) == len(a)
