from datetime import timedelta

import pytest
import sqlalchemy as sa

from mlproctor._admin.agents import AgentFile, AgentSpec, NewAgent
from mlproctor_controller import limits
from mlproctor_controller.agents import contents, registry, uploads
from mlproctor_controller.audit.integrity import check
from mlproctor_controller.jobs import files as job_files
from mlproctor_controller.maintenance import backups, gc, usage
from mlproctor_controller.schemas.agents import AgentFetchRequest
from mlproctor_controller.schemas.worker import Leased
from mlproctor_controller.storage.tables import AgentAddition, AgentVersion, Role, TreeEntry
from tests.support.agents import SPEC, send, store
from tests.support.databases import on_both
from tests.support.files import sha256
from tests.support.refusals import refused
from tests.support.rules import LEASE


def main(text):
    return {"agent/main.py": text}


def current(rules, caller):
    return rules.do(registry.find, caller, "mine").sha256


def listed(rules, caller, versions=False):
    found = rules.do(registry.listing, caller, versions=versions)
    return [(each.team, each.sha256, each.current) for each in found]


def naming(rules, caller, *files):
    return rules.do(registry.add, caller, NewAgent(spec=AgentSpec(**SPEC), files=list(files)))


@on_both
def test_each_change_is_a_logged_version_and_the_same_agent_again_is_none(rules):
    first = store(rules)
    assert (first.changed, store(rules).changed) == (True, False)
    later = [
        store(rules, main("changed")),
        store(rules, env={"A": "b"}),
        store(rules, {**main("print('hello')\n"), "wheels/a_b-1.0-py3-none-any.whl": "x"}),
        store(rules),
    ]
    assert len({each.sha256 for each in later}) == 4
    assert later[2].packages == ["a-b==1.0"]
    assert current(rules, rules.operator) == first.sha256
    logged = [entry["agent_sha256"] for entry in rules.entries() if entry.get("action") == "add_agent"]
    assert logged == [each.sha256 for each in (first, *later)]
    assert listed(rules, rules.operator, versions=True) == [
        ("(operators)", each.sha256, each is later[-1]) for each in reversed(later)
    ]
    assert check(rules.controller).problems == []


@on_both
def test_a_team_has_its_own_agents_and_then_the_operators(rules):
    red, blue = (rules.caller(Role.TEAM, name) for name in ("red", "blue"))
    own = store(rules, main("red's"), red).sha256
    with refused("not_found", "proctor agent add"):
        current(rules, blue)
    shared = store(rules).sha256
    assert (current(rules, red), current(rules, blue)) == (own, shared)
    assert listed(rules, red) == [("red", own, True), ("(operators)", shared, True)]
    assert listed(rules, blue, versions=True) == [("(operators)", shared, True)]
    assert len(listed(rules, rules.caller(Role.AUDITOR, "ada"))) == 2


def test_knowing_a_hash_does_not_get_a_team_anothers_file(rules):
    red, blue = (rules.caller(Role.TEAM, name) for name in ("red", "blue"))
    store(rules, main("red's"), red)
    store(rules, main("open to all"))
    rules.write(rules.begin(caller=red), "an artifact")
    for content in ("red's", "an artifact"):
        with refused("bad_request", "has not been uploaded"):
            naming(rules, blue, AgentFile(path="agent/x", sha256=sha256(content), size=len(content)))
    assert naming(rules, blue, AgentFile(path="agent/x", sha256=sha256("open to all"), size=11)).changed


def test_an_installed_tasks_answers_are_refused(rules):
    (answers,) = (rules.root / rules.new_task()).glob("private/answers.*")
    with refused("bad_request", "holds a task's labels"):
        store(rules, {"agent/hints.txt": answers.read_bytes()})


def test_a_manifest_that_a_worker_could_not_lay_out_is_refused(rules):
    for files, links, fault in (
        ({"agent/../x": ""}, {}, "holds '..'"),
        ({"elsewhere/x": ""}, {}, "neither in the agent's folder"),
        ({"wheels/x.whl": ""}, {}, "not the name of a wheel"),
        ({"agent/a/b": ""}, {"agent/a": "c"}, "both a file and a folder"),
        (main(""), {"agent/a": "../../etc"}, "link out of"),
        (main(""), {"agent/a": "/etc"}, "link out of"),
        (main(""), {"wheels/a-1-py3-none-any.whl": "../agent/main.py"}, "neither"),
    ):
        with refused("bad_request", fault):
            store(rules, files, links=links)
    with refused("too_large", "10,000 files, folders"):
        contents.manifest([AgentFile(path=f"agent/{n}/a/b", sha256="0" * 64) for n in range(3400)])
    with refused("too_large", "2 GiB"):
        naming(rules, rules.operator, AgentFile(path="agent/x", sha256="0" * 64, size=limits.AGENT_BYTES + 1))


@on_both
def test_a_teams_total_counts_a_file_once_and_uploads_until_they_are_collected(rules, monkeypatch):
    monkeypatch.setattr(limits, "TEAM_AGENT_BYTES", 250_000)
    red = rules.caller(Role.TEAM, "red")
    for version in "123":
        store(rules, main("a" * 100_000), red, env={"VERSION": version})
    send(rules, red, ["b" * 100_000])
    with refused("too_large", "ask the operator"):
        send(rules, red, ["c" * 100_000])
    send(rules, rules.operator, ["c" * 300_000])
    rules.pass_time(3 * 86400)
    send(rules, red, ["c" * 100_000])
    assert sha256("b" * 100_000) not in rules.do(uploads.held, red)
    assert rules.do(usage.report, rules.operator, None, 1).agents_bytes == 100_000


def test_old_versions_outlast_collection_and_are_in_a_backup(rules, tmp_path):
    for text in ("old", "new"):
        store(rules, main(text))
    send(rules, rules.operator, ["never added"])
    for _ in range(2):
        gc.collect(rules.controller, timedelta())
        rules.pass_time(3700)
    assert rules.controller.blobs.size(sha256("never added")) is None
    assert check(rules.controller).problems == []
    backups.make(rules.controller, folder := tmp_path / "backup", {})
    assert {path.read_bytes() for path in folder.glob("blobs/??/*")} >= {b"old", b"new"}


@pytest.mark.parametrize(
    ("edit", "found"),
    [
        (sa.update(AgentAddition).values(team="red"), "only in the database"),
        (sa.update(AgentVersion).values(spec=SPEC | {"command": ["other"]}), "not what was stored"),
        (sa.update(TreeEntry).values(mode=0o700), "not those that have this hash"),
    ],
)
def test_an_edited_agent_is_found_by_the_audit(rules, edit, found):
    store(rules)
    rules.do(lambda tx: tx.session.execute(edit))
    assert found in "".join(check(rules.controller).problems)


def test_wheels_for_another_python_are_refused_before_any_clock_starts(rules):
    rules.report_node(packages={"python-cpu": {"python": "3.12.4"}})
    assert rules.do(registry.target).python == "3.12"
    store(rules, {"wheels/a-1-cp311-cp311-manylinux2014_x86_64.whl": ""})
    with refused("platform_unavailable", "--python 3.12"):
        rules.launch(agent="mine")
    store(rules, {"wheels/a-1-cp39-abi3-manylinux2014_x86_64.whl": "", "wheels/b-1-py2.py3-none-any.whl": ""})
    assert rules.launch(agent="mine")


def test_only_its_own_jobs_lease_opens_the_version_that_a_run_began_with(rules):
    rules.report_node()
    store(rules, main("old"))
    job = rules.start_agent(rules.begin_hosted(agent="mine")).job
    store(rules, main("new"))
    wanted = AgentFetchRequest(lease=LEASE, paths=["agent/main.py"])
    assert [each.sha256 for each in rules.do(job_files.agent_fetch, rules.worker, job, wanted)] == [
        sha256("old")
    ]
    with refused("lease_lost"):
        rules.do(job_files.agent_manifest, rules.worker, job, Leased(lease="x" * 32))
    ordinary = rules.start_job(rules.begin(), lease="y" * 32)
    with refused("not_found", "not a file of this job's agent"):
        rules.do(job_files.agent_fetch, rules.worker, ordinary, wanted.model_copy(update={"lease": "y" * 32}))
