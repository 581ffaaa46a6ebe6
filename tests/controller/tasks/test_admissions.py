"""No task is installed without its passing report, and every report is in the log."""

import json
import uuid

import pytest

from mlproctor_catalog.format.admission_report import Admission, Probe
from mlproctor_catalog.format.folder import load
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.tasks import admissions, registry
from tests.support.databases import on_both
from tests.support.files import zipped
from tests.support.refusals import refused
from tests.support.tasks import passing_report, write_task

BYPASS = Probe(group="blind", name="constant 1", outcome="bypass", raw_score="0.5", score="100.0")


@pytest.fixture
def rules(new_rules):
    made = new_rules(platforms={"grader", "kaggle"})
    made.report_node()
    return made


@pytest.fixture
def task(rules, tmp_path):
    """An official task whose files are uploaded."""
    folder = load(write_task(tmp_path / "task", f"task-{tmp_path.name}", official=True))
    for file in folder.files.values():
        rules.controller.blobs.put(file.read_bytes())
    return folder.task


def install(rules, task, report):
    return rules.do(registry.install, rules.operator, task, None, report)[1]


def with_probe(task, probe):
    report = passing_report(task)
    return report.model_copy(update={"probes": (*report.probes, probe)})


@on_both
def test_a_task_is_not_installed_without_its_own_passing_report(rules, task):
    claims = json.loads(with_probe(task, BYPASS).model_dump_json()) | {"admitted": True, "bypasses": 0}
    unattacked = [Probe(group="check", name="folder", outcome="passed")]
    for report, words in (
        (None, "no admission report"),
        (passing_report(task.model_copy(update={"brief": "Another."})), "another version"),
        (Admission.model_validate(claims), "did not pass admission"),
        (with_probe(task, Probe(group="check", name="labels", outcome="crashed")), "did not pass admission"),
        (passing_report(task).model_copy(update={"problems": ("it leaks",)}), "did not pass admission"),
        (passing_report(task).model_copy(update={"probes": unattacked}), "did not pass admission"),
    ):
        with refused("bad_request", words):
            install(rules, task, report)
    with refused("not_found", "there is no task"):
        rules.begin(task.id)


def test_a_report_is_logged_once_and_a_fuller_one_after_it(rules, task):
    first, fuller = (
        passing_report(task),
        with_probe(task, Probe(group="blind", name="random", outcome="passed")),
    )
    assert [install(rules, task, report) for report in (first, first, fuller)] == [True, False, False]
    assert [each.admission for each in rules.do(admissions.history, task.id)] == [first, fuller]
    assert check(rules.controller).problems == []


@on_both
def test_a_bypass_found_later_stops_new_runs_until_the_task_is_admitted_again(rules, task):
    install(rules, task, passing_report(task))
    experiment = rules.declare(task.id)
    unconfirmed = passing_report(task).model_copy(update={"problems": ("the brief is not confirmed",)})
    assert not rules.do(admissions.record_refusal, rules.operator, unconfirmed).suspends
    live = rules.begin(task.id)

    assert rules.do(admissions.record_refusal, rules.operator, with_probe(task, BYPASS)).suspends
    for options in ({}, {"experiment": experiment}):
        with refused("conflict", "no longer admitted"):
            rules.begin(task.id, **options)
    assert task.id not in [version.task_id for version in rules.do(registry.listing, rules.operator)]
    assert rules.finish(live).status == "agent_failure"
    assert check(rules.controller).problems == []

    assert install(rules, task, passing_report(task))
    assert rules.begin(task.id, experiment=experiment)
    assert check(rules.controller).problems == []


def test_a_pass_cannot_be_logged_as_a_refusal(rules, task):
    with refused("bad_request", "is a pass"):
        rules.do(admissions.record_refusal, rules.operator, passing_report(task))


def test_a_code_tasks_latest_valid_archive_is_submitted_at_the_finish(rules, tmp_path):
    folder = write_task(tmp_path / "code", f"code-{uuid.uuid4().hex}", official=True)
    settings = folder / "task.toml"
    settings.write_text(
        settings.read_text()
        .replace("rmse", "their_own")
        .replace("[submission]", '[submission]\nkind = "code"')
    )
    run = rules.begin(rules.install(folder))
    hashes = [
        rules.write(run, zipped({name: "print(1)"}), "submission.zip")
        for name in ("inference.py", "train.py")
    ]
    rules.finish(run)
    assert [(each.artifact_sha256, each.automatic) for each in rules.evaluations(run)] == [(hashes[0], True)]
