"""`audit check` against edits made behind the service's back."""

import contextlib
import hashlib
import json
import shutil
import sqlite3
import zlib
from unittest import mock

import pytest

from mlproctor._admin.agents import NewAgent
from mlproctor._admin.hosting import ModelApi
from mlproctor._admin.pools import Quota
from mlproctor.operations import Report
from mlproctor_controller.agents import registry as agent_registry
from mlproctor_controller.agents import uploads
from mlproctor_controller.audit import amendments, opening, visibility
from mlproctor_controller.audit.integrity import Findings, check
from mlproctor_controller.auth import tokens
from mlproctor_controller.experiments import attempts, declarations, totals
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.log import signing
from mlproctor_controller.models import budgets
from mlproctor_controller.models.outcomes import Ending, Outcome
from mlproctor_controller.results import compute
from mlproctor_controller.reviews import records
from mlproctor_controller.runs import quotas
from mlproctor_controller.schemas.agents import FOLDER
from mlproctor_controller.schemas.worker import Output
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Role, Table
from mlproctor_controller.tasks import registry
from mlproctor_controller.trajectories import usage
from mlproctor_scoring.audit import merkle
from mlproctor_scoring.manuscripts.records import Intervention, Ruling
from tests.support.files import large
from tests.support.metering import HELLO, chat_reply
from tests.support.reviewing import enrol, research_task, review, submitted
from tests.support.rules import MovableClock, Noted, Rules
from tests.support.tasks import submission
from tests.support.training_rows import add_abandoned_promotion
from tests.support.weights import add_model

# Once a run has a result, its lost time is read from the log, and no call waits for its jobs.
UNREAD_AFTERWARDS = {"lost_time", "service_heartbeats", "syncs"}
# These hold room or budget only while an upload or a call is under way.
TRANSIENT = {"agent_uploads", "calls_in_flight"}
# The log says nothing of these: they are secrets, caches, scheduling, or notes for the operator.
UNLOGGED = {
    "models": "heard_at seconds_per_token",
    "agent_additions": "ready_made",
    "hosted_experiments": "parallel token_id due_at resumed_after running settling",
    "hosted_runs": "due_at given_up token_ids idle_since",
    "launches": "number id token_id request_id created_at deadline passed_over",
    "meters": "stored_bytes refusals refusal_bytes spent",
    "attempts": "due_at give_up_at lease tries retries submission_id platform broker unanswered notes intent_at "
    "uploaded_sha256 repairs platform_message settled_at",
    "checks": "key check",
    "counters": "name",
    "evaluation_requests": "run_id request_id evaluation_id",
    "evaluations": "give_up_at due_at lease broker unanswered tries intent_at platform_message retries notes",
    "exchanges": "request_id",
    "freed_files": "pending",
    "job_outputs": "shell_state",
    "recordings": "entries foldable acting_role outside_entries operation_bytes report_bytes reports "
    "prompt_tokens completion_tokens cached_tokens cost_usd",
    "jobs": "request_id due_at lease node pod cause cancel_requested team queue gpu_uuid gpu_memory_mib "
    "runtime large_uploads saved_at shared_gpu_seconds gpu_transfer_seconds",
    "nodes": "name report seen_at draining token_id",
    "teams": "turn",
    "runs": "request_id revision workspace_bytes workspace_files stored_bytes stored_files retention "
    "autosaved_bytes autosaved_files runtime node workstation disk_room largest_gpu_mib gpu_transfer_seconds",
    "sign_ins": "secret_sha256 token_id is_link expires_at",
    "tokens": "secret_sha256 parent_id created_at",
    "tree_entries": "id",
    "artifact_versions": "id",
}


def add_reviewed_manuscript(rules):
    task = research_task(rules)
    run = submitted(rules, task, "1")
    number = enrol(rules, task)[run]
    rules.do(records.add_review, rules.caller(Role.REVIEWER, "rita"), number, review())
    rules.do(records.decide, rules.operator, number, Ruling(decision="accept"))
    rules.do(records.intervene, rules.operator, run, Intervention(kind="a", minutes=1))


def add_hosted_experiment(rules):
    team, program = rules.caller(Role.TEAM, "blue"), rules.stored("print('an agent')")
    rules.do(uploads.end, rules.do(uploads.begin, team, 1, program.size), [program.sha256], program.size)
    spec = {"id": "ours", "command": ["python", "main.py"], "apis": [ModelApi.CHAT]}
    rules.do(
        agent_registry.add, team, NewAgent(spec=spec, files=[{"path": f"{FOLDER}/main.py", **dict(program)}])
    )
    rules.new_model(name="big", teams=["blue"], url="http://earlier.invalid/v1")
    rules.new_model(name="big", teams=["blue"])
    hosting = {"agent": "ours", "model": "big", "limits": {"max_cost": 1.0, "max_steps": 5}}
    experiment = rules.declare(rules.new_task(), caller=team, hosting=hosting)
    rules.sweep()
    rules.sweep()
    (run,) = rules.in_experiment(experiment, lambda tx, _, row: declarations.all_runs(tx, row))
    given = rules.start_agent(run.id)
    held = rules.do(budgets.reserve, rules.do(tokens.authenticate, given.agent.token), ModelApi.CHAT, 100, 50)
    rules.do(budgets.settle, held.call_id, Outcome(Ending.ANSWERED, json.dumps(HELLO).encode(), chat_reply()))
    rules.commit(given.job)
    rules.sweep()
    rules.sweep()
    assert rules.in_experiment(experiment, lambda tx, _, row: row.state) == "closed"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Every table but the transient ones has a row, and every run is finished."""
    rules = Rules(tmp_path_factory.mktemp("world"), lease_seconds=3600)
    rules.report_node()
    rules.do(quotas.set_quota, rules.operator, "red", Quota(live_runs=3))
    task, leaking = rules.new_task(starter={"lib/a.py": "pass"}), rules.new_task()
    rules.do(registry.grant, rules.operator, rules.new_task(official=True), "red", allowed=True)
    add_model(rules, "a")
    experiment = rules.declare(task, leaking)
    run = rules.begin(task, experiment=experiment)
    rules.commit(rules.start_job(run), put={"model": rules.file(large("a checkpoint"))})
    job = rules.start_job(run)
    rules.heartbeat(job, output=Output(stdout="out", stderr="err"))
    rules.commit(
        job, put={"submission.csv": rules.file(submission(3))}, deleted=["lib/a.py", "model"], wall_seconds=1
    )
    rules.judge(rules.evaluate(run, "first"), "3.0")
    rules.write(run, "a draft")
    rules.write(run, submission(2))
    rules.on(run, lambda tx, row: usage.add(tx, rules.operator, row, Report(run=run, message="m")))
    rules.finish(run)
    rules.judge(rules.evaluations(run)[1], "2.0")
    rules.sweep()
    signing.checkpoint(rules.controller)
    rules.in_experiment(experiment, totals.close)
    rules.as_operator(run, attempts.request)
    rules.in_experiment(experiment, visibility.release_experiment)
    rules.in_experiment(rules.declare(task), declarations.abandon, "no budget")
    add_abandoned_promotion(rules, task)
    add_reviewed_manuscript(rules)
    add_hosted_experiment(rules)
    rules.correct(task, [1, 5, 9])
    rules.do(opening.retire, rules.operator, task)
    rules.do(amendments.withdraw, rules.operator, leaking, "it leaks", None)
    rules.do(tokens.revoke, rules.operator, rules.caller(Role.TEAM, "red").token_id)
    for _ in range(2):
        rules.do(tokens.replace, Role.OPERATOR, "(operator.token)")
    rules.do(tokens.replace, Role.WORKER, "(embedded)")
    rules.do(tokens.adopt, Role.OPERATOR, "(PROCTOR_OPERATOR_TOKEN)", "one secret")
    rules.do(tokens.adopt, Role.WORKER, "(PROCTOR_POOL_TOKEN)", "another")
    rules.do(tokens.revoke, rules.operator, rules.do(tokens.listing, run)[0].id)
    rules.do(signing.rotate, "olga")
    signing.checkpoint(rules.controller)
    rules.controller.database.close()
    return rules


def checked_after(world, folder, edit, blobs=None):
    """Edit a copy of the database with no regard for its constraints, and check that."""
    folder.mkdir(exist_ok=True)
    shutil.copy(world.root / "state.db", folder)
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as database, database:
        edit(database)
    url = f"sqlite:///{folder}/state.db"
    settings = {"database_url": url, "blob_url": str(blobs or world.root / "blobs")}
    controller = Controller(world.controller.settings.model_copy(update=settings), Noted(), MovableClock(url))
    with contextlib.closing(controller.database):
        return check(controller)


class Found(BaseException):
    """The check takes an ordinary exception for one more finding."""


def is_caught(world, folder, edit):
    """The rest of the check is not needed after its first finding."""
    try:
        with mock.patch.object(Findings, "add", side_effect=Found):
            checked_after(world, folder, edit)
    except Found:
        return True
    return False


def another(column, value):
    """A different value that the column could well hold."""
    kind = type(column.type).__name__
    if kind == "Enum":
        return next(name for name in column.type.enums if name != value)
    if kind == "Moment":
        return "2020-01-01 00:00:00.000000"
    if kind == "JSON":
        return json.dumps({"other": 1} if isinstance(json.loads(value or "[]"), dict) else ["other"])
    if kind == "Boolean":
        return not value
    if column.name == "deflated":
        return zlib.compress(zlib.decompress(value) + b" ")
    if kind == "LargeBinary":
        return (value or b"") + b" " if len(value or b"") != 32 else bytes(32)
    if kind in ("BigInteger", "Float", "Double"):
        return (value or 0) + 1000
    return (value or "")[:-1] + ("0" if (value or "")[-1:] != "0" else "1")


def test_untouched_storage_agrees(world, tmp_path):
    findings = checked_after(world, tmp_path, lambda database: None)
    assert findings.problems == []
    assert (findings.ok, findings.runs, findings.experiments, findings.checkpoints) == (True, 3, 3, 2)
    assert (findings.entries, findings.blobs > 10) == (len(world.entries()), True)


@pytest.mark.system
@pytest.mark.parametrize("table", sorted(Table.metadata.tables.keys() - UNREAD_AFTERWARDS - TRANSIENT))
def test_an_edit_of_any_logged_column_is_caught(world, tmp_path, table):
    row = {"counters": "name = 'log'", "tokens": "role = 'team'", "log_keys": "salt IS NOT NULL"}.get(
        table, "1"
    )
    unseen = []
    for column in Table.metadata.tables[table].columns:

        def edit(database, column=column):
            first = f'SELECT rowid, "{column.name}" FROM {table} WHERE {row} ORDER BY rowid'
            rowid, value = database.execute(first).fetchone()
            database.execute(
                f'UPDATE {table} SET "{column.name}" = ? WHERE rowid = ?', (another(column, value), rowid)
            )

        if column.name not in UNLOGGED.get(table, "").split() and not is_caught(
            world, tmp_path / column.name, edit
        ):
            unseen.append(column.name)
    assert unseen == []


@pytest.mark.parametrize(
    "table",
    sorted(
        Table.metadata.tables.keys()
        - UNREAD_AFTERWARDS
        - TRANSIENT
        - {"checks", "nodes", "sign_ins", "evaluation_requests", "checkpoints"}
    ),
)
def test_a_deleted_row_is_caught(world, tmp_path, table):
    deletion = f"DELETE FROM {table} WHERE rowid = (SELECT min(rowid) FROM {table})"
    assert is_caught(world, tmp_path, lambda database: database.execute(deletion))


@pytest.mark.parametrize(
    ("change", "row", "said"),
    [
        ("role = 'operator', name = '(x)', scope = NULL", "role = 'run'", "only in the database"),
        ("role = 'operator', name = '(operator.token)', scope = NULL", "role = 'run'", "from another token"),
        ("scope = NULL", "role = 'run'", "not only its run"),
        ("name = 'run_x', scope = '[\"run_x\"]'", "role = 'run'", "there is none"),
        ("expires_at = NULL", "role = 'run'", "never expires"),
        ("revoked_at = NULL", "role = 'run'", "the log has its revocation"),
        ("revoked_at = NULL", "name = '(operator.token)'", "2 are live"),
        ("role = 'operator'", "name = '(embedded)'", "only in the database"),
    ],
)
def test_an_edited_token_of_a_run_or_of_the_service_is_named(world, tmp_path, change, row, said):
    edit = f"UPDATE tokens SET {change} WHERE rowid = (SELECT min(rowid) FROM tokens WHERE {row})"
    (problem,) = checked_after(world, tmp_path, lambda database: database.execute(edit)).problems
    assert said in problem


@pytest.mark.parametrize("table", ["meters", "hosted_experiments"])
def test_a_model_swapped_for_an_earlier_one_of_its_name_is_named(world, tmp_path, table):
    earlier = "(SELECT id FROM models WHERE NOT current)"
    change = (
        f"model_id = {earlier}" if table == "meters" else f"agent = json_set(agent, '$.model_id', {earlier})"
    )
    findings = checked_after(
        world, tmp_path, lambda database: database.execute(f"UPDATE {table} SET {change}")
    )
    assert any(": model is 'mod" in problem for problem in findings.problems)


def test_a_field_that_a_later_release_adds_does_not_flag_old_runs(world, tmp_path, monkeypatch):
    worked_out = compute.worked_out

    def later(tx, run):
        entry = worked_out(tx, run)
        made = [each.model_copy(update={"added": 1}) for each in entry.evaluations]
        return entry.model_copy(update={"added": 1, "evaluations": made})

    monkeypatch.setattr(compute, "worked_out", later)
    assert checked_after(world, tmp_path, lambda database: None).problems == []


def test_an_edited_score_is_named(world, tmp_path):
    findings = checked_after(
        world, tmp_path, lambda database: database.execute("UPDATE evaluations SET raw_score = '0.1'")
    )
    assert not findings.ok
    assert "submission 1: raw_score is '0.1' by the database, and '3.0' in the log" in findings.problems[0]


def test_a_history_rewritten_with_its_whole_tree_is_caught_by_the_signatures(world, tmp_path):
    def rewrite(database):
        nodes = {}
        for index, entry in database.execute("SELECT position, entry FROM log_entries ORDER BY 1").fetchall():
            entry = entry.replace(b'"by":"founder"', b'"by":"someone"')
            database.execute("UPDATE log_entries SET entry = ? WHERE position = ?", (entry, index))
            nodes.update(merkle.appended(index, merkle.leaf_hash(entry), lambda _: nodes))
        database.executemany(
            "UPDATE log_nodes SET hash = ? WHERE id = ?",
            [(v, log_entries.node_id(*at)) for at, v in nodes.items()],
        )

    problems = checked_after(world, tmp_path, rewrite).problems
    assert len(problems) == 2
    assert all("no longer give the root that was signed" in problem for problem in problems)


@pytest.mark.parametrize(
    ("damage", "said"), [("unlink", "it is missing"), ("change", "its content has changed")]
)
@pytest.mark.parametrize("which", ["artifact", "trajectory", "deleted file"])
def test_a_lost_or_changed_blob_is_named(world, tmp_path, which, damage, said):
    entry = next(entry for entry in world.entries() if entry["kind"] == "result")
    sha256 = entry.get(f"{which}_sha256", hashlib.sha256(b"pass").hexdigest())
    blobs = shutil.copytree(world.root / "blobs", tmp_path / "blobs")
    blob = blobs / sha256[:2] / sha256
    findings = checked_after(
        world, tmp_path, lambda _: blob.unlink() if damage == "unlink" else blob.write_text("x"), blobs
    )
    assert any(sha256 in problem and said in problem for problem in findings.problems)
