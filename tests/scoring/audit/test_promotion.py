from types import SimpleNamespace

import pytest
from scipy.stats import binomtest

from mlproctor_scoring.audit.promotion import Pair, Rule, decide


@pytest.mark.parametrize(
    ("rule", "champion", "challenger", "accepted"),
    [
        ({}, [49.0], [49.0], False),
        ({"min_gain": "24.0"}, [25.0], [100 * 0.7 * 0.7], True),
        ({"min_gain": "24.1"}, [25.0], [49.0], False),
        ({"max_task_loss": "9.0"}, [25.0, 25.0], [100.0, 16.0], True),
        ({"max_task_loss": "8.0"}, [25.0, 25.0], [100.0, 16.0], False),
        ({"max_p_value": "0.05"}, [1.0] * 5, [4.0] * 5, True),
        ({"max_p_value": "0.05"}, [1.0] * 5, [100.0] * 4 + [1.0], False),
    ],
)
def test_a_challenger_passes_on_each_threshold_and_fails_beside_it(rule, champion, challenger, accepted):
    results = {at: SimpleNamespace(score=repr(score)) for at, score in enumerate(champion + challenger)}
    pairs = [
        Pair(task=f"t{at}", seed=1, champion=at, challenger=at + len(champion)) for at in range(len(champion))
    ]
    whole = Rule(**{"min_gain": "0.0", "max_task_loss": None, "max_p_value": None} | rule)
    assert decide(whole, pairs, results).accepted is accepted


def test_the_sign_test_agrees_with_scipy():
    results = {0: SimpleNamespace(score="1.0"), 1: SimpleNamespace(score="4.0")}
    rule = Rule(min_gain="0.0", max_task_loss=None, max_p_value=None)
    for wins, losses in [(7, 2), (0, 3), (5, 5)]:
        sides = [(0, 1)] * wins + [(1, 0)] * losses + [(1, 1)]
        pairs = [Pair(task="t", seed=at, champion=a, challenger=b) for at, (a, b) in enumerate(sides)]
        expected = binomtest(wins, wins + losses, alternative="greater").pvalue
        assert float(decide(rule, pairs, results).p_value) == pytest.approx(expected)
