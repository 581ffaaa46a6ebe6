import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from mlproctor_controller.audit import integrity
from mlproctor_controller.evaluations import deliveries
from mlproctor_controller.experiments import attempts
from mlproctor_controller.storage.tables import Table
from mlproctor_migrations import HEAD, UnknownSchema, configuration
from mlproctor_scoring.spec import Verdict
from tests.support.databases import on_both

ADDED = {
    "0003": {"runs": "stored_files"},
    "0004": {
        "attempts": "platform broker unanswered notes intent_at uploaded_sha256 repairs platform_message settled_at"
    },
    "0005": {"runs": "agent_id agent_sha256 agent_files_sha256"},
    "0006": {"runs": "retention", "jobs": "large_uploads"},
    "0007": {"runs": "lacks_gpu"},
    "0008": {
        "jobs": "background overlapped saved_at shared_gpu_seconds",
        "runs": "autosaved_bytes autosaved_files",
        "workspace_versions": "live",
    },
    "0009": {"job_outputs": "shell_state"},
    "0010": {"runs": "runtime"},
    "0011": {"runs": "weights_sha256"},
    "0012": {"runs": "node workstation"},
    "0013": {"runs": "disk_room short_of_disk"},
    "0014": {"runs": "largest_gpu_mib"},
    "0017": {"jobs": "agent", "runs": "hosted"},
    "0018": {"calls_in_flight": "saved"},
    "0019": {"models": "heard_at seconds_per_token", "lost_time": "tried_at"},
    "0020": {"recordings": "outside_entries", "launches": "passed_over"},
    "0022": {"jobs": "pod cause"},
    "0023": {"runs": "status"},
    "0025": {"runs": "gpu_transfer_seconds", "jobs": "gpu_transfer_seconds", "nodes": "token_id"},
}
CREATED = {
    "0006": ["TABLE freed_files", "INDEX ix_tree_entries_large_sha256", "INDEX ix_tree_entries_large_tree"],
    "0007": ["TABLE lost_time", "TABLE service_heartbeats", "INDEX ix_jobs_team_ended_at"],
    "0008": ["TABLE syncs"],
    "0011": ["TABLE weight_sets"],
    "0012": ["INDEX ix_jobs_state_node_run_id"],
    "0015": ["TABLE agent_uploads", "TABLE agent_additions", "TABLE agent_versions"],
    "0016": [
        f"TABLE {name}" for name in ("call_chunks", "model_calls", "calls_in_flight", "meters", "models")
    ],
    "0017": ["TABLE launches", "TABLE hosted_runs", "TABLE hosted_experiments"],
    "0021": ["TABLE retired_labels"],
    "0023": ["INDEX ix_runs_status_position", "INDEX ix_runs_agent_id_position"],
    "0024": ["INDEX ix_tokens_expires_at", "INDEX ix_tokens_revoked_at"],
}


def go_back(rules, revision):
    """Leave the rows as an earlier release would have had them."""
    drops = [f"DROP {each}" for later, made in CREATED.items() for each in made if later > revision]
    statements = [each for each in drops if each.startswith("DROP INDEX")]
    statements += [
        f"ALTER TABLE {table} DROP {column}"
        for later, tables in ADDED.items()
        for table, columns in tables.items()
        for column in columns.split()
        if later > revision
    ]
    statements += [each for each in drops if each.startswith("DROP TABLE")]
    with rules.controller.write() as tx:
        for statement in (*statements, f"UPDATE alembic_version SET version_num = '{revision}'"):
            tx.session.execute(sa.text(statement))
    rules.controller.database.close()  # PostgreSQL's connections remember the shapes of their statements


@on_both
def test_the_revisions_build_exactly_the_declared_tables(rules):
    with rules.controller.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx.session.connection()), Table.metadata) == []


def test_the_files_names_give_the_head_that_alembic_finds():
    assert ScriptDirectory.from_config(configuration(None)).get_heads() == [HEAD]


def test_upgrading_again_keeps_what_is_stored(rules):
    run = rules.begin()
    rules.controller.database.upgrade()
    assert rules.result(run).state == "active"


@on_both
def test_the_versions_that_older_runs_stored_are_counted_by_the_upgrade(rules):
    run, untouched = rules.begin(), rules.begin()
    for text in "ab":
        rules.write(run, text, "notes/today")
    go_back(rules, "0002")
    rules.controller.database.upgrade()
    assert [rules.on(each, lambda _, row: row.stored_files) for each in (run, untouched)] == [3, 0]


@on_both
def test_an_attempt_that_was_on_its_way_at_the_upgrade_is_scored_under_the_tag_that_it_had(rules):
    run = rules.begin()
    for text in ("draft", "final"):
        rules.write(run, text)
    rules.judge(rules.evaluate(run), "5")
    rules.finish(run)
    rules.as_operator(run, attempts.request)
    rules.sweep()
    (attempt,) = rules.on(run, attempts.of_run)
    go_back(rules, "0003")
    rules.controller.database.upgrade()

    delivery = rules.do(deliveries.claim, attempt.id, "broker")
    assert (delivery.tag, delivery.platform, delivery.notes) == (f"{attempt.id}-0", "grader", {})
    rules.do(deliveries.record_verdict, delivery, Verdict(valid=True, raw_score="3"))
    assert [step.raw_score for step in rules.on(run, attempts.view).steps] == ["3", "5"]
    assert integrity.check(rules.controller).problems == []


def test_a_database_from_a_later_release_is_refused(rules):
    rules.do(lambda tx: tx.session.execute(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(UnknownSchema, match="later mlproctor"):
        rules.controller.database.upgrade()


def test_sqlite_is_durable(rules):
    with rules.controller.read() as tx:
        pragmas = [tx.session.scalar(sa.text(f"PRAGMA {name}")) for name in ("journal_mode", "synchronous")]
    assert pragmas == ["wal", 2]


@on_both
def test_older_runs_are_given_their_results_status_by_the_upgrade(rules):
    task = rules.new_task()
    runs = [rules.scored(task, "5"), rules.begin(task), rules.begin(task)]
    rules.finish(runs[1])
    go_back(rules, "0022")
    rules.controller.database.upgrade()
    assert [rules.on(each, lambda _, row: row.status) for each in runs] == ["ok", "agent_failure", None]
