import random

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import accuracy_score, cohen_kappa_score, mean_absolute_error

from mlproctor_scoring.manuscripts import agreement
from mlproctor_scoring.manuscripts.reviews import Review


def review(score, decision):
    return Review(scores={"overall": score}, decision=decision, summary="A test's own.")


@pytest.mark.parametrize("seed", range(10))
def test_agreement_is_what_scikit_learn_and_scipy_compute(seed):
    rng = random.Random(seed)
    panels = [
        [
            [review(rng.randint(1, 5), rng.choice(["accept", "reject"])) for _ in range(size)]
            for size in (3, 1)
        ]
        for _ in range(25)
    ]
    found = agreement.between([*panels, ([review(1, "accept")], [])])
    sides = list(zip(*panels, strict=True))
    scores = [[np.mean([each.scores["overall"] for each in panel]) for panel in side] for side in sides]
    accepts = [
        [np.mean([each.decision == "accept" for each in panel]) > 0.5 for panel in side] for side in sides
    ]
    assert found.manuscripts == 25
    assert (found.kappa, found.same_decision) == pytest.approx(
        (cohen_kappa_score(*accepts), accuracy_score(*accepts))
    )
    (overall,) = found.criteria
    assert (overall.pearson, overall.spearman, overall.mean_absolute_difference) == pytest.approx(
        (stats.pearsonr(*scores)[0], stats.spearmanr(*scores)[0], mean_absolute_error(*scores))
    )


def test_what_the_reviews_leave_undefined_is_not_given_a_value():
    split = ([review(3, "accept"), review(3, "reject")], [review(1, "reject")])
    found = agreement.between(
        [([review(3, "accept")], [review(score, "accept")]) for score in (2, 4)] + [split]
    )
    assert (found.manuscripts, found.decided, found.same_decision) == (3, 2, 1)
    assert (found.kappa, found.criteria[0].pearson, found.criteria[0].spearman) == (None, None, None)
