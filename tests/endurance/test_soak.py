"""The parts of `benchmarks/soak.py`."""

import random

import pytest

from tests.endurance import holdings
from tests.endurance.confined import Confined
from tests.endurance.load import Load
from tests.support.waiting import until


def series(name, values):
    return [dict.fromkeys(holdings.ALLOWED_GROWTH, 0) | {name: value} for value in values]


def test_steady_growth_is_a_leak_and_warming_up_or_a_spike_is_not():
    assert holdings.leaks(series("cgroups", range(12))) == {"cgroups": 4}
    creeping = [240 + 2 * at + 15 * (at % 2) for at in range(24)]
    assert holdings.leaks(series("memory_mib", creeping)) == {"memory_mib": 16}
    assert holdings.leaks(series("memory_mib", [100, 200, 300] + [330] * 8 + [900])) == {}


@pytest.mark.thorough
def test_every_kind_of_visit_leaves_no_process_cgroup_or_file_behind(tmp_path):
    def counts():
        held = holdings.sample(service)
        return held["processes"], held["cgroups"], held["loose_files"]

    with Confined(tmp_path, starter_tasks=False) as service:
        load = Load(service)
        processes, _, files = counts()
        for visit in load.visits:
            visit(random.Random(0))
        until(lambda: counts() == (processes, 0, files))
