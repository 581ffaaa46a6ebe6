from typing import get_args

from mlproctor_controller.schemas.worker import Pool
from mlproctor_scoring.spec import Tier


def test_workers_know_every_tier_as_a_pool():
    assert list(get_args(Pool)) == list(Tier)
