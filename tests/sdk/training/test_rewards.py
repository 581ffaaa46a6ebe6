"""Rewards and advantages."""

import numpy as np
import pytest

from mlproctor import BadArgument
from mlproctor.training import advantages, reward


def test_the_reward_is_p_squared_and_only_the_agents_own_failure_is_zero(rules):
    task = rules.new_task()
    assert reward(rules.result(rules.scored(task, "10.5"))) == 0.25
    assert reward(rules.finish(rules.begin(task))) == 0
    assert reward(rules.result(rules.lost(task))) is None
    starved = rules.begin(task)
    with pytest.raises(BadArgument, match="no reward until it is finished"):
        reward(rules.result(starved))
    rules.queue_job(starved)
    rules.pass_time(7 * 3600)
    rules.sweep()
    assert (rules.result(starved).score, reward(rules.result(starved))) == (None, None)


def test_advantages_leave_masked_episodes_out():
    rewards = np.array([0.25, np.nan, 1, 0])
    centred = np.nan_to_num(rewards - np.nanmean(rewards))
    assert advantages([0.25, None, 1, 0], scale=False) == pytest.approx(centred)
    assert advantages([0.25, None, 1, 0]) == pytest.approx(centred / (np.nanstd(rewards, ddof=1) + 1e-4))
    assert advantages([0.1] * 3) == advantages([None, 1, None]) == [0, 0, 0]
