"""Every review here is a test's own."""

import contextlib

import pytest
import sqlalchemy as sa

from mlproctor_controller.audit.integrity import check as audit
from mlproctor_controller.audit.integrity import review_checks
from mlproctor_controller.audit.integrity.findings import Findings
from mlproctor_controller.auth import tokens
from mlproctor_controller.errors import Refusal
from mlproctor_controller.reviews import blind, claim_check, enrolment, records, report
from mlproctor_controller.schemas.worker import Output
from mlproctor_controller.storage.tables import Role
from mlproctor_scoring.manuscripts.records import Automation, Intervention, Ruling
from tests.support.databases import on_both
from tests.support.reviewing import SCORES, enrol, research_task, review, submitted


@pytest.fixture
def task(rules):
    return research_task(rules)


@pytest.fixture
def number(rules, task):
    run = submitted(rules, task, "1")
    return enrol(rules, task)[run]


def test_the_last_draft_that_passed_is_enrolled_once(rules, task):
    revised, rejected, live = (
        submitted(rules, task, "1", "1"),
        submitted(rules, task, None),
        rules.begin(task),
    )
    numbers = enrol(rules, task)
    assert list(numbers) == [revised]
    assert enrol(rules, task) == numbers
    (entry,) = (entry for entry in rules.entries() if entry.get("action") == enrolment.ENROLLED)
    assert entry["artifact_sha256"] == rules.evaluations(revised)[1].artifact_sha256
    rules.do(records.add_review, rules.caller(Role.REVIEWER, "rita"), numbers[revised], review())
    (reviewed,) = (entry for entry in rules.entries() if entry.get("action") == records.REVIEWED)
    assert reviewed["artifact_sha256"] == entry["artifact_sha256"] != rules.result(revised).artifact_sha256
    rows = report.report(rules.controller, rules.operator, task=task, claims=False).manuscripts
    assert rows[0].artifact_sha256 == reviewed["artifact_sha256"]
    assert {row.run: row.stage for row in rows} == {
        revised: "reviewed",
        rejected: "desk_rejected",
        live: "pending",
    }


def test_a_reviewer_reviews_once_and_an_operator_cannot_pass_for_one(rules, number):
    rita = rules.caller(Role.REVIEWER, "rita")
    first = rules.do(records.add_review, rita, number, review(minutes=12.5))
    assert rules.do(records.add_review, rita, number, review(minutes=12.5)) == first
    with pytest.raises(Refusal, match="already reviewed"):
        rules.do(records.add_review, rules.caller(Role.REVIEWER, "rita"), number, review("reject"))
    with pytest.raises(Refusal, match="needs a reviewer's token"):
        rules.do(records.add_review, rules.operator, number, review())
    with pytest.raises(Refusal, match="needs the role operator"):
        rules.do(records.add_review, rita, number, review(), Automation(model="m"))
    assert rules.do(records.reviews_of, number) == [first]


def test_a_review_must_answer_the_rubric(rules, number):
    rita = rules.caller(Role.REVIEWER, "rita")
    for fields, cause in (
        ({"scores": SCORES | {"clarity": 6}}, "clarity needs a score from 1 to 5"),
        ({"scores": {"overall": 3}}, "soundness needs a score"),
        ({"scores": SCORES | {"style": 1}}, "the rubric has no 'style'"),
        ({"summary": " \n"}, "summary is empty"),
    ):
        with pytest.raises(Refusal, match=cause):
            rules.do(records.add_review, rita, number, review(**fields))
    with pytest.raises(Refusal, match="no review yet"):
        rules.do(records.decide, rules.operator, number, Ruling(decision="accept"))


def test_a_reviewer_who_is_scoped_to_another_task_has_no_such_manuscript(rules, number):
    with rules.controller.write() as tx:
        secret = tokens.create(tx, rules.operator, Role.REVIEWER, "rita", ["another"], None)[1]
        rita = tokens.authenticate(tx, secret)
    assert rules.do(blind.listing, rita) == []
    with pytest.raises(Refusal, match="no manuscript"):
        rules.do(records.add_review, rita, number, review())


@on_both
def test_an_experiments_report_has_the_funnel_the_agreement_and_the_effort(rules, task):
    team, rita = rules.caller(Role.TEAM, "lab"), rules.caller(Role.REVIEWER, "rita")
    experiment = rules.declare(task, seeds=[1, 2, 3, 4, 5, 6], caller=team)
    made = [
        submitted(rules, task, *verdicts, seed=seed, experiment=experiment, caller=team)
        for seed, verdicts in enumerate((["1"], ["1"], ["1"], [None], []), 1)
    ]
    numbers = enrol(rules, task)
    for run, human, model in zip(
        made, ("accept", "reject", "reject"), ("accept", "accept", "reject"), strict=False
    ):
        rules.do(records.add_review, rita, numbers[run], review(human, minutes=20))
        automation = Automation(model="judge", prompt_tokens=100, cost_usd=0.25)
        rules.do(records.add_review, rules.operator, numbers[run], review(model), automation)
    for decision in ("reject", "accept"):
        rules.do(records.decide, rules.operator, numbers[made[1]], Ruling(decision=decision))
    rules.do(records.intervene, team, made[0], Intervention(kind="figure fix", minutes=7.5))

    found = report.report(rules.controller, team, experiment=experiment, claims=False)
    assert dict(found.funnel) == {
        "planned": 6,
        "pending": 1,
        "failed": 1,
        "manuscripts": 4,
        "desk_rejected": 1,
        "reviewed": 3,
        "decided": 1,
        "accepted": 1,
        "acceptance_rate": 1 / 3,
        "accepted_by_humans": 1,
        "accepted_by_models": 2,
    }
    (agreed,) = found.agreement
    assert (agreed.model, agreed.only_automated_accepts, agreed.kappa) == ("judge", 1, pytest.approx(0.4))
    effort = found.effort
    assert (effort.human_review_minutes, effort.automated_review_cost_usd, effort.intervention_minutes) == (
        60,
        0.75,
        7.5,
    )
    assert found.intervention_kinds == {"figure fix": 1}
    assert audit(rules.controller).problems == []
    assert "rita" not in found.model_dump_json()
    with pytest.raises(Refusal, match="no run"):
        report.report(rules.controller, rules.caller(Role.TEAM, "rival"), task=task)


def test_the_audit_finds_a_row_that_differs_from_the_log(rules, task, number):
    rules.do(records.add_review, rules.caller(Role.REVIEWER, "rita"), number, review())
    rules.do(records.decide, rules.operator, number, Ruling(decision="accept"))
    (run,) = enrol(rules, task)
    rules.do(records.intervene, rules.operator, run, Intervention(kind="a", minutes=1))
    for edit in [
        "UPDATE manuscripts SET artifact_sha256 = 'other'",
        "UPDATE manuscript_reviews SET kind = 'automated'",
        "DELETE FROM manuscript_reviews",
        "DELETE FROM manuscript_decisions",
        "UPDATE human_interventions SET position = 0",
    ]:
        with contextlib.suppress(InterruptedError), rules.controller.write() as tx:
            tx.session.execute(sa.text(edit))
            review_checks.check(tx, findings := Findings())
            raise InterruptedError  # to roll the edit back
        assert any("only in the log" in problem for problem in findings.problems), edit
    rules.do(review_checks.check, findings := Findings())
    assert findings.problems == []


def test_any_runs_summary_is_traced_to_output_files_and_feedback(rules):
    run = rules.begin()
    rules.report_node()
    rules.write(run, "print('auc', 0.7719)", "pretend.py")
    job = rules.start_job(run)
    output = Output(stdout="starting\nauc 0.7719\n", stderr="cv rmse 3.14159\n")
    rules.commit(job, {"metrics.json": rules.file('{"mae": 2.71828}')}, output=output)
    rules.write(run, "an artifact")
    rules.judge(evaluation := rules.evaluate(run), "10.54321")
    rules.write(run, "CV RMSE 3.142, MAE 2.718, AUC 0.772, test RMSE 10.543 and then 9.876.", "SUMMARY.md")
    (document,) = claim_check.check(rules.controller, rules.operator, run).documents
    found = [
        (each.status, each.source and (each.source.job or each.source.evaluation, each.source.origin))
        for each in document.claims
    ]
    assert found == [
        ("traced", (job, "stderr")),
        ("traced", (job, "metrics.json")),
        ("weak", (job, "stdout")),
        ("traced", (evaluation.id, "feedback")),
        ("missing", None),
    ]
    assert "pretend.py" in document.claims[2].note
