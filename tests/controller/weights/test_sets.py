import hashlib
from datetime import timedelta

import pytest

from mlproctor._admin.weights import NewModel, WeightsFile
from mlproctor.operations import Area
from mlproctor.results import LossCause
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.experiments import statistics, totals
from mlproctor_controller.maintenance import gc, usage
from mlproctor_controller.runs import descriptions, workspaces
from mlproctor_controller.storage.tables import Experiment
from mlproctor_controller.trajectories import sealing
from mlproctor_controller.views import leaderboard
from mlproctor_controller.weights import sets
from mlproctor_scoring.audit.comparison import Incomparable, compare
from mlproctor_scoring.errors import ScoringError
from mlproctor_scoring.stats.experiments import pool
from tests.support.checkpoints import prune
from tests.support.databases import on_both
from tests.support.refusals import refused
from tests.support.tasks import submission
from tests.support.weights import add_model, remove_model

OF_A = hashlib.sha256(b"the weights of a").hexdigest()


def told(rules, run):
    return [each.name for each in rules.on(run, descriptions.briefing).weights]


def collect(rules):
    """Twice, since a blob is first set aside."""
    for _ in range(2):
        gc.collect(rules.controller, timedelta())
        rules.pass_time(3700)


def figures(rules):
    found = rules.do(usage.report, rules.operator, None, 1)
    return found.weights_bytes, found.removed_weights_bytes


@on_both
def test_a_run_keeps_the_set_that_it_began_with_and_its_result_names_it(rules):
    task = rules.new_task()
    bare = rules.begin(task)
    first, early = add_model(rules, "a"), rules.begin(task)
    add_model(rules, "b")
    second, late = remove_model(rules, "a"), rules.begin(task)
    assert [told(rules, run) for run in (bare, early, late)] == [[], ["a"], ["b"]]
    assert rules.on(early, workspaces.file, None, "/models/a/model.bin").sha256 == OF_A
    with refused("not_found", "does not exist"):
        rules.on(late, workspaces.file, None, "/models/a/model.bin")
    with refused("forbidden", "/models is read-only"):
        rules.on(early, workspaces.room_for, Area.MODELS, "a/model.bin", 1)
    assert rules.claim(rules.queue_job(bare), "another").weights_sha256 is None
    job = rules.queue_job(early)
    assert rules.claim(job).weights_sha256 == first
    rules.commit(job)
    assert [rules.finish(run).weights_sha256 for run in (early, late)] == [first, second]
    assert rules.receipt(early)["entry"]["weights_sha256"] == first != second
    assert check(rules.controller).problems == []


def test_waiting_for_weights_is_our_time(rules):
    add_model(rules, "a")
    job = rules.start_job(run := rules.begin())
    rules.pass_time(20)
    rules.commit(job, data_seconds=20)
    assert rules.finish(run).lost_to[LossCause.WAITED_FOR_DATA] == pytest.approx(20, abs=1)


def test_a_set_has_one_hash_however_it_came_about_and_adding_again_changes_nothing(rules):
    only_a, both = add_model(rules, "a"), add_model(rules, "b")
    logged = len(rules.entries())
    assert (add_model(rules, "a"), len(rules.entries())) == (both, logged)
    assert remove_model(rules, "a") not in (only_a, both)
    assert add_model(rules, "a") == both
    assert (remove_model(rules, "b"), remove_model(rules, "a")) == (only_a, None)
    assert check(rules.controller).problems == []


def test_a_model_that_is_refused_changes_nothing(rules):
    rules.new_task()
    before = add_model(rules, "a", hub_names=["owner/a"]), rules.entries()
    for name, files, fields, code, said in [
        ("a", {"model.bin": "other"}, {}, "conflict", "another version, is called a"),
        ("a/b", None, {}, "conflict", "cannot hold both"),
        ("b", None, {"hub_names": ["owner/a"]}, "conflict", "already load another model as owner/a"),
        ("b", None, {"hub_names": ["owner--a"]}, "conflict", "already load another model"),
        ("b", {"../a/model.bin": "x"}, {}, "bad_request", "holds '..'"),
        ("b", {"x": "1", "x/y": "2"}, {}, "bad_request", "both a file and a folder"),
        ("b", {"notes.csv": submission()}, {}, "bad_request", "holds a task's labels"),
    ]:
        with refused(code, said):
            add_model(rules, name, files, **fields)
        assert (rules.do(sets.current).sha256, rules.entries()) == before


def test_a_file_that_was_never_sent_and_a_model_that_is_not_there_are_named(rules):
    model = NewModel(name="a", files=[WeightsFile(path="model.bin", sha256=OF_A, size=16)])
    with refused("bad_request", "'model.bin' has not been uploaded"):
        rules.do(sets.add, rules.operator, model)
    with refused("not_found", "there is no model 'a'"):
        remove_model(rules, "a")


@on_both
def test_a_removed_model_stays_until_its_runs_are_pruned(rules):
    add_model(rules, "a")
    add_model(rules, "never-used")
    remove_model(rules, "never-used")
    rules.finish(run := rules.begin())
    add_model(rules, "bb")
    remove_model(rules, "a")
    collect(rules)
    assert rules.controller.blobs.size(hashlib.sha256(b"the weights of never-used").hexdigest()) is None
    assert figures(rules) == (17, 16)
    assert sealing.files(rules.controller, rules.operator, run, [OF_A])[0].size == 16
    prune(rules)
    collect(rules)
    assert (figures(rules), told(rules, run), check(rules.controller).problems) == ((17, 0), ["a"], [])
    with refused("freed", "can add that model again"):
        sealing.files(rules.controller, rules.operator, run, [OF_A])
    add_model(rules, "a")
    assert sealing.files(rules.controller, rules.operator, run, [OF_A])[0].size == 16


def test_the_audit_names_a_lost_file_of_a_model(rules):
    add_model(rules, "a")
    rules.controller.blobs.remove(OF_A)
    (problem,) = check(rules.controller).problems
    assert OF_A in problem


def test_an_open_experiment_keeps_the_set_of_its_first_run_even_once_that_is_pruned(rules):
    first, task = add_model(rules, "a"), rules.new_task()
    experiment = rules.declare(task, seeds=[1, 2])
    rules.scored(task, "3", experiment=experiment, seed=1)
    remove_model(rules, "a")
    prune(rules)
    collect(rules)
    assert rules.result(rules.scored(task, "3", experiment=experiment, seed=2)).weights_sha256 == first
    assert rules.controller.blobs.size(OF_A) == 16


def test_experiments_on_different_sets_are_never_set_against_each_other(rules):
    task = rules.new_task()

    def closed():
        rules.scored(task, "3", experiment=(name := rules.declare(task)))
        rules.in_experiment(name, totals.close)
        with rules.controller.read() as tx:
            row = tx.session.get_one(Experiment, name)
            return row.division, leaderboard.report_of(tx, row), statistics.of(tx, row)

    bare = closed()
    sha256 = add_model(rules, "a")
    divisions, reports, observed = zip(bare, closed(), closed(), strict=True)
    assert divisions[0] != divisions[1] == divisions[2]
    assert (compare(*reports[1:]).ties, len(pool(observed[1:]).experiments)) == (1, 2)
    with pytest.raises(Incomparable, match=rf"pretrained weights differ \(none against {sha256[:12]}"):
        compare(*reports[:2])
    with pytest.raises(ScoringError, match="different pretrained weights"):
        pool(observed)
    assert check(rules.controller).problems == []
