"""Retiring labels, and the rules that stand before they are opened."""

import pytest

from mlproctor import operations as ops
from mlproctor_controller.audit import opening
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.errors import Refusal
from mlproctor_controller.experiments import declarations, totals
from mlproctor_controller.lifecycle import begin, launches
from mlproctor_controller.tasks import registry
from tests.support.databases import on_both
from tests.support.distinct_tasks import write_distinct
from tests.support.tasks import submission, write_task

pytestmark = pytest.mark.usefixtures("steady_clock")


def retire(rules, task, only=None):
    return rules.do(opening.retire, rules.operator, task, only)


def closed(rules, task):
    experiment = rules.declare(task)
    run = rules.scored(task, "10.5", experiment=experiment)
    rules.in_experiment(experiment, totals.close)
    return experiment, run


def opened(rules, experiment):
    return rules.do(opening.open_labels, rules.operator, experiment)


def logged(rules, kind):
    return [entry for entry in rules.entries() if entry["kind"] == kind]


def test_a_retired_task_keeps_its_results_and_takes_only_flagged_runs_that_do_not_count(rules):
    task = rules.new_task()
    _, run = closed(rules, task)
    going = rules.declare(task, seeds=[1, 2])
    live, before = rules.begin(task, seed=1, experiment=going), rules.result(run)
    first, again = retire(rules, task), retire(rules, task)
    assert (first.changed, again.changed, again.log_index) == (True, False, first.log_index)
    assert (first.open_experiments, len(logged(rules, "task_retired"))) == ([going], 1)
    assert before.ranked
    assert rules.result(run) == before
    with pytest.raises(Refusal, match="are retired"):
        rules.declare(task)
    with pytest.raises(Refusal, match="are retired"):
        rules.begin(task, seed=2, experiment=going)
    assert "are retired" in rules.in_experiment(going, declarations.remaining_plan).blockers[0]
    ended, practice = rules.finish(live), rules.result(rules.scored(task, "1.0"))
    assert (ended.ranked, "task_retired" in ended.flags) == (True, False)
    assert (practice.ranked, "task_retired" in practice.flags) == (False, True)
    assert check(rules.controller).problems == []


def test_no_promotion_is_decided_on_retired_labels(rules):
    retire(rules, task := rules.new_task())
    request = ops.Begin(task=task, purpose=ops.Purpose.PROMOTION)
    with pytest.raises(Refusal, match="are retired"):
        rules.do(begin.begin, rules.operator, request)


@pytest.mark.parametrize("change", ["id", "version", "data", "saved anew"])
def test_retirement_holds_for_the_labels_however_they_are_added_again(rules, tmp_path, change):
    retire(rules, task := rules.new_task())
    name = task if change == "version" else "another"
    folder = write_task(tmp_path / "again", name, data={"more.txt": "x"} if change == "data" else None)
    (folder / "brief.md").write_text("Predict y, once more.\n")
    if change == "saved anew":
        (folder / "private/answers.csv").write_bytes(submission().replace("\n", "\r\n").encode())
    with pytest.raises(Refusal, match="are retired"):
        rules.declare(rules.install(folder))


def test_fresh_labels_under_a_retired_id_count_and_are_not_opened_with_the_old(rules, tmp_path):
    experiment, _ = closed(rules, task := rules.new_task())
    old = rules.do(registry.current, task).sha256
    folder = write_task(tmp_path / "fresh", task, data={"more.txt": "x"})
    (folder / "private/answers.csv").write_text(submission(500))
    later, _ = closed(rules, rules.install(folder))
    retire(rules, task, old)
    assert rules.begin(task, experiment=rules.declare(task))
    assert len(opened(rules, experiment).answers) == 1
    with pytest.raises(Refusal, match="is not retired"):
        opened(rules, later)


@on_both
def test_corrected_answers_are_opened_only_once_they_are_retired_themselves(rules, tmp_path):
    def corrected(name, data=None):
        folder = write_task(tmp_path / name, name, data=data)
        (folder / "private/answers.csv").write_text(submission(500))
        return rules.install(folder)

    old = rules.do(registry.current, task := rules.new_task()).sha256
    experiment, _ = closed(rules, corrected(task))
    retire(rules, task, old)
    with pytest.raises(Refusal, match="is not retired"):
        opened(rules, experiment)
    retire(rules, task)
    opened(rules, experiment)
    with pytest.raises(Refusal, match="are retired"):
        rules.declare(corrected("another", {"more.txt": "x"}))


@on_both
def test_labels_stay_closed_while_anything_uses_them_and_each_cause_is_named(rules, tmp_path):
    task, twin, other = rules.new_task(), rules.new_task(), rules.install(write_distinct(tmp_path))
    experiment, _ = closed(rules, task)
    rules.begin(other, experiment=rules.declare(other))
    going, live = rules.declare(twin), rules.begin(twin)

    def refused(cause):
        with pytest.raises(Refusal, match=cause):
            opened(rules, experiment)

    with pytest.raises(Refusal, match="only a closed experiment"):
        opened(rules, going)
    refused(f"'{task}' is not retired")
    assert retire(rules, task).same_labels == [twin]
    refused(f"'{twin}' has the same labels, and is not retired")
    retire(rules, twin)
    refused(f"'{going}' is open")
    rules.in_experiment(going, declarations.abandon, "its labels are retired")
    refused(f"{live} is live")
    rules.finish(live)
    launch = rules.launch(twin)
    refused(f"{launch} is waiting")
    rules.do(launches.cancel, rules.operator, launch)
    assert logged(rules, "labels_opened") == []
    (answers,) = opened(rules, experiment).answers
    (entry,) = logged(rules, "labels_opened")
    assert (entry["experiment"], entry["answers_sha256s"]) == (experiment, [answers.sha256])


@on_both
def test_a_launch_that_waited_in_an_experiment_does_not_begin_after_the_retirement(rules):
    task, agent = rules.new_task(), rules.new_agent()
    experiment = rules.declare(task, hosting={"agent": agent})
    launch = rules.launch(task, agent=agent, experiment=experiment)
    retire(rules, task)
    rules.do(launches.begin_run, launch)
    assert "are retired" in rules.launched(launch).refusal
