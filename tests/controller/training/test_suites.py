"""What the server lets a learning run touch."""

import pytest

from mlproctor import operations as ops
from mlproctor._admin.training import SuiteDeclaration
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.lifecycle import begin as begin_rules
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.tasks import registry
from mlproctor_controller.training import suites
from mlproctor_gateway.routes import training
from mlproctor_scoring.audit.guarantees import summary, verify_document
from tests.support.databases import on_both
from tests.support.distinct_tasks import write_distinct
from tests.support.refusals import refused
from tests.support.tasks import submission


@pytest.fixture
def red(rules):
    return rules.caller(Role.TEAM, "red")


def declare(rules, caller, name="s", **fields):
    return rules.do(suites.declare, caller, SuiteDeclaration(id=name, **fields)).id


def begin(rules, caller, task, purpose, **fields):
    return rules.do(begin_rules.begin, caller, ops.Begin(task=task, purpose=purpose, **fields)).run


def test_an_official_task_is_never_a_learning_signal_even_for_the_operator(new_rules):
    rules = new_rules(platforms=["grader", "kaggle"])
    task = rules.new_task(official=True)
    for purpose in ("reward", "promotion"):
        with refused("forbidden", "official task is for examination only"):
            begin(rules, rules.operator, task, purpose)
        with refused("bad_request", "can only be final"):
            declare(rules, rules.operator, **{purpose: [task]})
    declare(rules, rules.operator, final=[task])
    assert begin(rules, rules.operator, task, "examination", suite="s")


@on_both
def test_each_split_is_kept_out_of_the_runs_below_it_whether_or_not_they_name_the_suite(rules, red, new_task):
    split = {name: new_task() for name in ("reward", "promotion", "final")}
    declare(rules, red, **{name: [task] for name, task in split.items()})
    for name, purpose in [("final", "reward"), ("final", "promotion"), ("promotion", "reward")]:
        for suite in (None, "s"):
            with refused("forbidden", f"is a {name} task of the suite s"):
                begin(rules, red, split[name], purpose, suite=suite)
    with refused("forbidden", "can use only the final tasks of the suite s"):
        begin(rules, red, split["reward"], "examination", suite="s")
    with refused("not_found", "no suite 'other'"):
        begin(rules, red, split["reward"], "reward", suite="other")
    for name, purpose in [("reward", "reward"), ("promotion", "promotion"), ("final", "examination")]:
        assert rules.result(begin(rules, red, split[name], purpose, suite="s")).purpose == purpose
    assert check(rules.controller).problems == []


def test_a_final_task_is_known_under_another_id_and_in_a_later_version(rules, red, new_task):
    folder = write_distinct(rules.root, labels=5, data="held out")
    final = rules.install(folder)
    declare(rules, red, final=[final])
    (folder / "private/answers.csv").write_text(submission(6))
    (folder / "data/mark.txt").write_text("revised")
    rules.install(folder)
    for task, cause in [
        (final, "is a final"),
        (new_task(labels=5), "has the labels of a final"),
        (new_task(labels=6), "has the labels of a final"),
        (new_task(data="held out"), "has the data of a final"),
    ]:
        with refused("forbidden", cause):
            begin(rules, red, task, "reward")


@on_both
def test_a_task_that_was_learned_from_cannot_be_held_out_afterwards(rules, red, new_task):
    rewarded, promoted, examined = new_task(labels=5), new_task(), new_task()
    for task, purpose in [(rewarded, "reward"), (promoted, "promotion"), (examined, "examination")]:
        begin(rules, red, task, purpose)
    for caller in (red, rules.operator):
        for split in ({"final": [rewarded]}, {"promotion": [new_task(labels=5)]}, {"final": [promoted]}):
            with refused("bad_request", "was used.* by red"):
                declare(rules, caller, **split)
    assert declare(rules, red, reward=[rewarded], promotion=[promoted], final=[examined])
    assert declare(rules, rules.caller(Role.TEAM, "blue"), "blues", final=[rewarded])


def test_a_teams_suite_binds_that_team_and_an_operators_binds_all(rules, red, new_task):
    blue, mine, everyones = rules.caller(Role.TEAM, "blue"), new_task(), new_task()
    declare(rules, red, "reds", final=[mine])
    declare(rules, rules.operator, "all", final=[everyones])
    assert begin(rules, blue, mine, "reward")
    with refused("not_found"):
        begin(rules, blue, mine, "examination", suite="reds")
    with refused("forbidden", "suite all"):
        begin(rules, blue, everyones, "reward")
    with refused("bad_request", "cannot be a reward task"):
        declare(rules, blue, reward=[everyones])
    assert [each.id for each in rules.do(suites.listing, blue)] == ["all"]


def test_a_faulty_suite_is_refused_with_the_cause_and_a_repeated_one_is_logged_once(rules, red, new_task):
    one, twin = new_task(labels=5), new_task(labels=5)
    for fields, cause in [
        ({}, "no tasks"),
        ({"reward": ["nothing"]}, "there is no task"),
        ({"reward": [one], "final": [one]}, "given twice"),
        ({"reward": [one], "final": [twin]}, "has the labels of the reward task"),
        ({"promotion": [one], "seeds": [1, 1]}, "seed is given twice"),
        ({"promotion": [one], "seeds": [1, 2], "max_p_value": 0.05}, "no challenger could pass"),
    ]:
        with refused("bad_request", cause):
            declare(rules, red, **fields)
    for _ in range(2):
        declare(rules, red, promotion=[one], min_gain=2)
    with refused("conflict", "taken"):
        declare(rules, red, promotion=[one], min_gain=0)
    assert [each["rule"]["min_gain"] for each in rules.entries() if each["kind"] == "suite_declared"] == [
        "2.0"
    ]


def test_a_learning_run_says_so_in_the_log_and_is_never_ranked(rules, new_task):
    task = new_task()
    declare(rules, rules.operator, reward=[task])
    with refused("bad_request", "cannot join an experiment"):
        begin(rules, rules.operator, task, "reward", experiment=rules.declare(task))
    run = begin(rules, rules.operator, task, "reward", suite="s", request_id="once")
    with refused("conflict", "another purpose"):
        begin(rules, rules.operator, task, "examination", request_id="once")
    assert not rules.finish(run).ranked
    logged = [(each["kind"], each["purpose"], each["suite"]) for each in rules.entries() if "purpose" in each]
    assert logged == [("begin", "reward", "s"), ("result", "reward", "s")]
    assert "learning run" in summary(verify_document(rules.receipt(run), rules.vkeys()))["not_ranked"]


def test_a_team_is_not_told_the_official_tasks_of_an_operators_suite(rules, red, new_task):
    official, offline = new_task(official=True), new_task()
    declare(rules, rules.operator, final=[official, offline])
    assert training.read_suite("s", rules.controller, red).final == [offline]
    rules.do(registry.grant, rules.operator, official, "red", allowed=True)
    assert training.read_suite("s", rules.controller, red).final == [official, offline]
