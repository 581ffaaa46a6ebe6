"""The steps from a research task to a review, through the controller's rules."""

from mlproctor_catalog.builders.scaffold import manuscript
from mlproctor_controller.reviews import enrolment
from mlproctor_scoring.manuscripts.reviews import Review
from mlproctor_scoring.manuscripts.rules import Rubric

SCORES = {criterion.name: 3 for criterion in Rubric().criteria}


def review(decision="accept", **fields):
    return Review(**{"scores": SCORES, "decision": decision, "summary": "A test's own."} | fields)


def enrol(rules, task):
    with rules.controller.write() as tx:
        selection = enrolment.select(tx, rules.operator, None, task, None)
        return {each.run_id: each.number for each in enrolment.enrol(tx, rules.operator, selection)}


def submitted(rules, task, *verdicts, **options):
    run = rules.begin(task, **options)
    for draft, verdict in enumerate(verdicts):
        rules.write(run, f"draft {draft} of {run}", "submission.zip")
        rules.judge(rules.evaluate(run), verdict)
    rules.finish(run)
    return run


def research_task(rules):
    manuscript.write_task(rules.root / "study", "study", "easy", "Does shrinkage help?\n", None)
    return rules.install(rules.root / "study")
