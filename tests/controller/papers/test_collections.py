from datetime import timedelta

import pytest

from mlproctor._admin.papers import NewCollection
from mlproctor._admin.storage import Pruning
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format import folder
from mlproctor_controller.audit import integrity
from mlproctor_controller.errors import Refusal
from mlproctor_controller.lifecycle import begin
from mlproctor_controller.maintenance import gc, gc_roots, retention
from mlproctor_controller.papers import collections
from mlproctor_controller.tasks import registry
from tests.support.databases import on_both
from tests.support.literature import PAPERS, add_collection, collection, write_literature_task
from tests.support.tasks import passing_report, write_task


@on_both
def test_a_collection_is_logged_once(rules):
    sha256 = add_collection(rules)
    again = collections.add(rules.controller, rules.operator, NewCollection(name="other", sha256=sha256))
    assert (again.name, again.papers, again.oldest, again.newest) == ("papers", 3, "2014-06-01", "2021-06-16")
    assert [entry["sha256"] for entry in rules.entries() if entry["kind"] == "papers_added"] == [sha256]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"%PDF-1.4\n", "line 1 is not a paper"),
        (collection().replace(b"2016", b"2016-13"), "line 2 is not a paper"),
        (collection().replace(b'"2016"', b"null"), "line 2 is not a paper"),
        (collection() * 2, "line 4 repeats an id"),
        (None, "has not been uploaded"),
    ],
    ids=["empty", "a PDF", "a bad date", "no date", "repeated", "absent"],
)
def test_a_file_that_is_no_collection_installs_nothing(rules, content, cause):
    sha256 = "0" * 64 if content is None else rules.controller.blobs.put(content)
    with pytest.raises(Refusal, match=cause):
        collections.add(rules.controller, rules.operator, NewCollection(name="bad", sha256=sha256))
    assert rules.do(collections.installed) == {}


def test_the_papers_and_the_cutoff_are_part_of_the_protocol(rules):
    one, other = add_collection(rules), add_collection(rules, collection({"trees.md": PAPERS["trees.md"]}))
    asked = [(one, "2020-01-01"), (one, '"2020-01-01"'), (one, "2020-01-02"), (other, "2020-01-01")]
    tasks = [rules.install(write_literature_task(rules.root, *each)) for each in asked] + [rules.new_task()]
    first, same, *others = (rules.finish(rules.begin(task)).protocol_sha256 for task in tasks)
    assert first == same
    assert len({first, *others}) == 4
    assert integrity.check(rules.controller).problems == []


def test_a_task_that_does_not_ask_keeps_its_hashes(tmp_path):
    task = folder.load(write_task(tmp_path, "plain")).task
    assert (task.sha256()[:16], registry.protocol(task)[:16]) == ("6fb09b91092755e3", "e9cb70574f54b0a3")


def test_an_official_task_is_refused_by_its_folder_and_by_the_service(rules):
    path = write_literature_task(rules.root, add_collection(rules), official=True)
    with pytest.raises(TaskError, match=r"\[literature\] is only for an offline task"):
        folder.load(path)
    task = folder.read_draft(path).folder.task
    with pytest.raises(Refusal, match=r"\[literature\] is only for an offline task"):
        rules.do(registry.install, rules.operator, task, None, passing_report(task))


@pytest.mark.parametrize(
    ("sha256", "cutoff", "cause"),
    [
        ("papers", "2020-01-01", "literature.collection must be a collection's whole hash"),
        ("0" * 64, "2020", "literature.cutoff must be a day"),
        ("0" * 64, "2020-01-01T12:00:00Z", "literature.cutoff must be a day"),
        ("0" * 64, "2020-01-01", "has no collection of papers 0000"),
        (None, "2014-05-31", "every paper is newer than literature.cutoff"),
    ],
)
def test_a_task_that_could_offer_no_paper_is_not_installed(rules, sha256, cutoff, cause):
    with pytest.raises((TaskError, Refusal), match=cause):
        rules.install(write_literature_task(rules.root, sha256 or add_collection(rules), cutoff))
    assert rules.do(registry.ever_installed) == set()


def test_a_lost_or_changed_collection_is_found_and_starts_no_clock(rules):
    sha256 = add_collection(rules)
    task, blob = rules.install(write_literature_task(rules.root, sha256)), rules.controller.blobs.path(sha256)
    subject = f"blob {sha256} (the collection of papers papers)"

    blob.write_bytes(collection().replace(b"2021", b"2001"))
    assert integrity.check(rules.controller).problems == [f"{subject}: its content has changed"]
    with pytest.raises(Refusal, match="cannot be indexed, so no clock was started"):
        begin.index_papers(rules.controller, rules.operator, task)

    blob.unlink()
    assert integrity.check(rules.controller).problems == [f"{subject}: it is missing"]
    with pytest.raises(Refusal, match="is missing, so no clock was started"):
        rules.begin(task)
    assert "begin" not in {entry["kind"] for entry in rules.entries()}

    add_collection(rules)
    begin.index_papers(rules.controller, rules.operator, task)
    assert rules.finish(rules.begin(task)).status == "agent_failure"


@on_both
def test_a_collection_that_no_task_uses_is_kept_and_backed_up(rules):
    sha256, orphan = add_collection(rules), rules.controller.blobs.put(b"an upload that was never installed")
    rules.pass_time(5)
    gc.collect(rules.controller, timedelta())
    listed = {each.sha256 for each in rules.controller.blobs.listing()}
    assert (sha256 in listed, orphan in listed) == (True, False)
    assert sha256 in rules.do(gc_roots.needed)  # which is what a backup copies


def test_pruning_a_run_that_held_the_same_bytes_spares_a_collection(rules):
    content = collection({str(at): ("", "2020", "a" * 2**20) for at in range(17)})
    sha256, run = add_collection(rules, content), rules.begin()
    rules.commit(rules.start_job(run), put={"copy": rules.file(content)})
    rules.finish(run)
    assert retention.prune(rules.controller, rules.operator, Pruning()).runs[0].files == 1
    assert rules.controller.blobs.size(sha256) == len(content)
