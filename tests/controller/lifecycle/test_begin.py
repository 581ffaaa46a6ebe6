import json

import pytest
import sqlalchemy as sa

from mlproctor_controller.runs import descriptions
from mlproctor_controller.storage.tables import LogEntry, Role, Run
from mlproctor_controller.tasks import registry
from tests.support.databases import on_both
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("steady_clock")


@pytest.mark.parametrize(
    ("tier", "hours", "cores", "gib", "gpu_hours"),
    [("easy", 6, 4, 16, 0), ("medium", 12, 4, 32, 4), ("hard", 24, 8, 64, 12)],
)
def test_each_tier_has_the_protocols_budget(rules, tier, hours, cores, gib, gpu_hours):
    run = rules.begin(tier=tier)
    result, budget = rules.result(run), rules.on(run, descriptions.budget)
    assert (result.deadline - result.begun_at).total_seconds() == hours * 3600
    assert (budget.cores, budget.memory_mib, budget.gpu_seconds) == (cores, gib * 1024, gpu_hours * 3600)
    assert (budget.submissions, result.seed) == (2, 17)


def test_every_begin_is_logged_with_the_teams_attempt_on_that_task(rules):
    task, other = rules.new_task(), rules.new_task()
    red, blue = rules.caller(Role.TEAM, "red"), rules.caller(Role.TEAM, "blue")
    begun = [rules.begin(*pair) for pair in [(task, red), (task, blue), (other, red), (task, red)]]
    with rules.controller.read() as tx:
        logged = tx.session.scalars(sa.select(LogEntry.entry).where(LogEntry.kind == "begin")).all()
    assert [(entry["run"], entry["team"], entry["attempt"]) for entry in map(json.loads, logged)] == list(
        zip(begun, ["red", "blue", "red", "red"], [1, 1, 1, 2], strict=True)
    )


def test_a_full_pool_refuses_before_any_clock_starts(new_rules):
    rules = new_rules(pool_live_runs=2)
    task = rules.new_task()
    first, _ = rules.begin(task), rules.begin(task)
    with refused("no_capacity"):
        rules.begin(task)
    rules.begin(tier="medium")
    with rules.controller.read() as tx:
        assert tx.session.scalar(sa.select(sa.func.count()).select_from(Run)) == 3
    rules.finish(first)
    assert rules.result(rules.begin(task)).attempt == 3


@on_both
def test_an_official_run_needs_the_operators_grant(new_rules):
    rules = new_rules(platforms={"grader", "kaggle"})
    task, team = rules.new_task(official=True), rules.caller(Role.TEAM, "red")
    with refused("forbidden", "grant"):
        rules.begin(task, team)
    rules.do(registry.grant, rules.operator, task, "red", allowed=True)
    assert rules.result(rules.begin(task, team)).track == "official"
    rules.do(registry.grant, rules.operator, task, "red", allowed=False)
    with refused("forbidden"):
        rules.begin(task, team)


def test_an_official_task_is_never_graded_offline_instead(rules):
    with refused("platform_unavailable"):
        rules.begin(official=True)


def test_only_a_changed_budget_changes_the_protocol_hash(rules):
    hashes = [
        rules.result(rules.begin(**options)).protocol_sha256
        for options in ({}, {"tier": "hard"}, {"wall_seconds": 60}, {"submissions": 5}, {"feedback": "none"})
    ]
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 4


def test_a_run_outside_a_declared_experiment_is_not_ranked(rules):
    assert rules.finish(rules.begin()).ranked is False


def test_a_small_node_is_refused_unless_the_operator_allows_it(new_rules):
    rules = new_rules(allow_small_nodes=False)
    with refused("forbidden", "needs 4 cores"):
        rules.report_node(cores=2)
    assert rules.report_node(cores=8).gone_runs == []
