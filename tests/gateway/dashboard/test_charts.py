from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from mlproctor_gateway.dashboard import charts


def test_an_entry_near_1e25_does_not_squeeze_the_others_into_one_bar():
    drawn = charts.histogram([*map(Decimal, range(1, 21)), Decimal("1e25")], ["10.5"])
    assert (drawn.outliers, len(drawn.bins), drawn.axis.high < 21) == (1, 12, True)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=30))
def test_any_board_is_drawn_whole_and_with_ticks(scores):
    drawn = charts.histogram(sorted(map(Decimal, scores)), [repr(scores[0])])
    assert sum(count for _, _, count in drawn.bins) == len(scores)
    assert 1 <= len(drawn.axis.ticks()) <= 8


def test_ticks_are_round_numbers():
    assert [text for _, text in charts.Axis(0.27, 0.71).ticks()] == ["0.3", "0.4", "0.5", "0.6", "0.7"]


def test_a_profile_holds_each_height_until_the_next_step():
    assert charts.stairs([(0, 0.5), (0.3, 1)], 0.7) == [
        (0, 0.5, 0.3, 0.5),
        (0.3, 0.5, 0.3, 1),
        (0.3, 1, 0.7, 1),
    ]
