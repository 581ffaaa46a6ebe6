"""What is signed of a hosted run, and how that is reported, verified and ranked."""

import csv
import io

import pytest

from mlproctor_cli.commands.audit.verify import print_verified
from mlproctor_cli.commands.experiment.report_text import print_comparison, print_report
from mlproctor_cli.output.result_text import print_result
from mlproctor_controller.audit import receipts
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.experiments import statistics, totals
from mlproctor_controller.reviews import claim_check
from mlproctor_controller.schemas.worker import Output
from mlproctor_controller.trajectories import lineage
from mlproctor_controller.views import leaderboard
from mlproctor_gateway.dashboard import exports
from mlproctor_scoring.audit import guarantees
from mlproctor_scoring.audit.comparison import Incomparable, compare
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats import export
from mlproctor_scoring.stats.experiments import pool
from tests.support.databases import on_both
from tests.support.hosted_results import (
    AGENTS_LEASE,
    call_model,
    exit_agent,
    hosted_experiment,
    save_for_agent,
    work_through,
)
from tests.support.metering import add_model


def verified(rules, document, capsys):
    found = guarantees.verify_document(document, rules.vkeys())
    print_verified(found)
    return guarantees.summary(found), " ".join(capsys.readouterr().out.split())


def bundle(rules, experiment):
    return receipts.bundle(rules.controller, rules.operator, experiment)


def report(rules, experiment):
    return rules.in_experiment(experiment, lambda tx, _, row: leaderboard.report_of(tx, row))


def observed(rules, *experiments):
    return [rules.in_experiment(each, lambda tx, _, row: statistics.of(tx, row)) for each in experiments]


def test_a_result_signs_its_agent_its_limits_and_what_was_metered(rules, capsys):
    rules.report_node(sandbox="docker", images=["team/agent:3"])
    agent, task = rules.new_agent(image="team/agent:3"), rules.new_task()
    run = rules.begin_hosted(task, agent=agent, model=add_model(rules).name, limits={"max_cost": 2.5})
    result = work_through(rules, run, runtime={"name": "team/agent:3", "sha256": "e" * 64})
    assert (result.agent.mode, result.agent.id, result.agent.image_sha256) == ("hosted", agent, "e" * 64)
    usage = result.model_usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens, usage.cost) == (2, 200, 100, 0.4)
    assert (usage.models, usage.endpoint, len(usage.transcript_sha256)) == (["big-1"], "models.invalid", 64)
    assert result.model_limits.max_cost == 2.5
    print_result(result)
    assert "$0.4000; 2 calls, 200 tokens in and 100 out" in capsys.readouterr().out

    rules.correct(task, [1, 2])
    found, text = verified(rules, rules.receipt(run), capsys)
    assert (found["model_usage"], found["agent"]) == (usage.model_dump(), result.agent.model_dump())
    assert found["sealed"]
    proves, _, cannot = text.partition("It cannot prove that")
    assert all(
        words in proves for words in ("was hosted", "was sealed", "big-1 at models.invalid", "$2.50 a run")
    )
    assert all(words in cannot for words in ("does not vouch for them", "does not vouch for that endpoint"))
    assert check(rules.controller).problems == []


def test_usage_is_shown_while_a_run_is_live_and_is_null_where_nothing_is_metered(rules):
    run = rules.begin_hosted(model=add_model(rules, input_price=None, output_price=None).name)
    call_model(rules, rules.start_agent(run, AGENTS_LEASE).agent.token)
    usage = rules.result(run).model_usage
    assert (usage.calls, usage.cost, usage.transcript_sha256) == (1, None, None)
    exit_agent(rules, run)
    for other in (work_through(rules, rules.begin_hosted(), calls=0).run, rules.scored(None, "1")):
        assert [rules.receipt(other)["entry"][name] for name in ("model_usage", "model_limits")] == [
            None,
            None,
        ]
    assert rules.receipt(run)["entry"]["model_usage"]["cost"] is None


def test_with_no_sandbox_a_hosted_run_is_not_called_sealed(rules, capsys):
    rules.report_node(unenforced=["isolation"], sandbox="none")
    experiment = hosted_experiment(rules, rules.new_task(), add_model(rules).name)
    document = bundle(rules, experiment)
    for each in (document, document["receipts"][0]):
        found, text = verified(rules, each, capsys)
        assert (found["agent_mode"], found["sealed"]) == ("hosted", False)
        assert ["was sealed" in part for part in text.split("It cannot prove that")] == [False, True]
    assert not report(rules, experiment).ranked


def test_a_run_that_is_ended_from_outside_is_external_and_unranks_its_experiment(rules, capsys):
    task, model = rules.new_task(), add_model(rules).name
    mixed, whole = (hosted_experiment(rules, task, model, cancelled=seeds) for seeds in ([2], []))
    found, text = verified(rules, bundle(rules, mixed), capsys)
    assert (found["agent_mode"], found["sealed"], found["flags"]["ended_from_outside"]) == (
        "external",
        False,
        1,
    )
    assert ("was hosted" in text, "ended 1 run from outside" in text) == (False, True)
    assert found["model_usage"]["cost"] == 0.8
    assert report(rules, mixed).unranked_because == ["it mixes hosted runs with 1 external run"]
    ranks = {
        line.experiment: line.rank
        for each in leaderboard.whole(rules.controller, rules.operator)
        for line in each.lines
    }
    assert ranks == {whole: 1, mixed: None}
    with pytest.raises(Incomparable, match="was made external"):
        compare(report(rules, mixed), report(rules, whole))
    with pytest.raises(ScoringError, match="external and hosted runs"):
        pool(observed(rules, mixed, whole))
    assert pool(observed(rules, mixed)).rows
    assert check(rules.controller).problems == []


@on_both
def test_hosted_and_external_experiments_share_no_ranking(rules, capsys):
    task, model = rules.new_task(), add_model(rules).name
    cheap = hosted_experiment(rules, task, model, calls=1, limits={"max_steps": 1})
    dear = hosted_experiment(rules, task, model, calls=3)
    external = rules.declare(task, seeds=[1, 2])
    for seed in (1, 2):
        rules.scored(task, "0.1", seed=seed, experiment=external)
    rules.in_experiment(external, totals.close)

    divisions = list(leaderboard.whole(rules.controller, rules.operator))
    members = {each.agent_mode: {line.experiment for line in each.lines} for each in divisions}
    assert members == {"hosted": {cheap, dear}, "external": {external}}
    rows = csv.DictReader(io.StringIO(exports.csv_of(divisions)))
    costs = {row["experiment"]: (row["metered_cost_usd"], row["self_reported_cost_usd"]) for row in rows}
    assert costs == {cheap: ("0.4", ""), dear: ("1.2", ""), external: ("", "")}
    with pytest.raises(Incomparable, match=r"is hosted and .* is external"):
        compare(report(rules, cheap), report(rules, external))
    with pytest.raises(ScoringError, match="never share a ranking"):
        pool(observed(rules, cheap), *observed(rules, external))

    print_report(report(rules, dear))
    print_comparison(compare(report(rules, cheap), report(rules, dear)))
    text = capsys.readouterr().out
    assert (text.count("$1.20; 6 calls"), text.count("$0.4000; 2 calls"), "different limits" in text) == (
        2,
        1,
        True,
    )
    assert f"ours,{task},2,3,300,150,0.6" in export.files(pool(observed(rules, dear)))["metered.csv"]
    found, text = verified(rules, bundle(rules, dear), capsys)
    assert (found["agent_mode"], found["sealed"], found["model_usage"]["cost"]) == ("hosted", True, 1.2)


@on_both
def test_a_figure_is_traced_only_to_the_output_of_a_job_that_is_not_the_agent(rules):
    run = rules.begin_hosted()
    rules.start_agent(run, AGENTS_LEASE)
    save_for_agent(rules, run, {"train.py": "print('recall', 0.7531)"})
    output = Output(stdout="accuracy 0.9123\nrecall 0.7531", stderr="")
    rules.commit(rules.start_job(run), {"results.json": rules.file('{"f1": 0.6428}')}, output=output)
    figures = {"accuracy": "0.9123", "recall": "0.7531", "f1": "0.6428", "precision": "0.8765"}
    rules.write(run, " ".join(f"The {name} is {value}." for name, value in figures.items()), "SUMMARY.md")
    exit_agent(rules, run, stdout="I got accuracy 0.9123 and precision 0.8765")
    rules.sweep()
    (document,) = claim_check.check(rules.controller, rules.operator, run).documents
    found = [(claim.status, claim.doubt, claim.source.job_number) for claim in document.claims]
    assert found == [("traced", None, 2), ("weak", "echoed", 2), ("weak", "agent", 2), ("weak", "agent", 1)]


@on_both
def test_lineage_marks_the_agents_job_and_does_not_go_through_it_to_later_jobs(rules):
    run = rules.begin_hosted()
    rules.start_agent(run, AGENTS_LEASE)
    rules.commit(rules.start_job(run), {"submission.csv": (artifact := rules.file("made by job 2"))})
    rules.judge(rules.evaluate(run), "10.5")
    rules.pass_time(1)
    rules.commit(rules.start_job(run), {"later": rules.file("made by job 3")})
    exit_agent(rules, run)
    rules.sweep()
    (found,) = rules.do(lineage.trace, rules.operator, artifact.sha256).runs
    assert [(job.number, job.agent, job.beside) for job in found.jobs] == [(2, False, [1]), (1, True, [])]
