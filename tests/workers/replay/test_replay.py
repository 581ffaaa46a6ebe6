"""Replays of records that the controller's rules made, and of falsified ones, with no service."""

import hashlib
import json
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlproctor.operations import StartJob
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.schemas import frames, paths
from mlproctor_controller.schemas.worker import DIRECTORY, Changes, FileEntry
from mlproctor_controller.storage import manifests
from mlproctor_controller.storage.tables import Run
from mlproctor_controller.trajectories import sealing
from mlproctor_sandbox.open import open_sandbox
from mlproctor_scoring.canonical import canonical_json
from mlproctor_workers.replay import record as replay_record
from mlproctor_workers.replay.engine import Replay
from mlproctor_workers.replay.files import Store
from mlproctor_workers.replay.workspace import Unreplayable, Workspace
from tests.support.hosted_results import AGENTS_LEASE, exit_agent, save_for_agent
from tests.support.tasks import submission

pytestmark = pytest.mark.system


class Sealed:
    """A run's record, which a test may falsify as a dishonest service would, with its hashes kept in step."""

    def __init__(self, rules, run):
        self.blobs, self.run = rules.controller.blobs, run
        with rules.controller.read() as tx:
            sealed = sealing.seal(tx, tx.session.get_one(Run, run))
        self.trajectory = json.loads(self.blobs.read(sealed.trajectory_sha256))
        self.entry = {"run": run, "workspace_sha256": sealed.workspace_sha256, "evaluations": []}

    def download(self, hashes):
        return frames.pack_files(map(self.blobs.path, hashes))

    def replay(self, folder, sandbox):
        document, store = canonical_json(self.trajectory), Store(folder / "files", self.download)
        receipt = {"entry": {"trajectory_sha256": hashlib.sha256(document).hexdigest()} | self.entry}
        record = replay_record.load(self.run, receipt, document, store)
        return Replay(record, store, sandbox, folder, gpu=None).run(lambda job: None)


@pytest.fixture(scope="module")
def sandbox():
    return open_sandbox("auto")


def test_a_gpu_job_with_no_gpu_leaves_the_verdict_open_and_another_runtime_is_noted(rules, sandbox, tmp_path):
    rules.report_node(gpus=[16_000])
    run = rules.begin(gpu_seconds=60)
    rules.commit(rules.start_job(run, gpu=True), {"submission.csv": rules.file(submission())}, gpu="Test GPU")
    report = Sealed(rules, run).replay(tmp_path, sandbox)
    assert (report.verdict, report.jobs[0].finding) == ("undecided", "no_gpu")
    assert all(word in " ".join(report.notes) for word in ("aaaaaaaaaaaa", "Test CPU", "Test GPU"))


def test_a_lost_job_is_passed_over_and_another_exit_code_is_a_difference(rules, sandbox, tmp_path):
    run = rules.begin()
    rules.start_job(run)
    rules.report_node(boot="second")
    rules.commit(rules.start_job(run), exit_code=7)
    lost, failed = Sealed(rules, run).replay(tmp_path, sandbox).jobs
    assert (lost.finding, lost.recorded_ending) == ("left_nothing", "worker_lost")
    assert (failed.finding, failed.recorded_ending, failed.replayed_ending) == (
        "different",
        "exit 7",
        "exit 0",
    )


def test_a_module_rewritten_within_a_second_is_not_hidden_by_its_bytecode(rules, sandbox, tmp_path):
    run = rules.begin()
    for value in "1234":
        rules.write(run, f"open('out', 'w').write('{value}')", "module.py")
        job = rules.on(run, job_requests.start, StartJob(run=run, argv=["python3", "-c", "import module"])).id
        rules.claim(job)
        rules.commit(job, {"out": rules.file(value)})
    report = Sealed(rules, run).replay(tmp_path, sandbox)
    assert [job.finding for job in report.jobs] == ["same"] * 4


def test_a_job_is_replayed_on_what_it_started_from_and_not_on_a_write_while_it_ran(rules, sandbox, tmp_path):
    run = rules.begin()
    rules.write(run, "before", "input")
    job = rules.on(run, job_requests.start, StartJob(run=run, argv=["cp", "input", "copy"])).id
    rules.claim(job)
    rules.write(run, "meanwhile", "input")
    rules.commit(job, {"copy": rules.file("before")})
    assert [job.finding for job in Sealed(rules, run).replay(tmp_path, sandbox).jobs] == ["same"]


def test_a_shell_is_replayed_from_the_folder_and_variables_that_the_one_before_left(rules, sandbox, tmp_path):
    run = rules.begin()
    for line, made in (
        ("mkdir sub; cd sub; export WORD=kept", {"sub": DIRECTORY}),
        ("printf $WORD > out", {"sub/out": rules.file("kept")}),
    ):
        job = rules.on(
            run, job_requests.start, StartJob(run=run, argv=["bash", "-c", line, "proctor-shell"])
        ).id
        rules.claim(job)
        rules.commit(job, made)
    assert [job.finding for job in Sealed(rules, run).replay(tmp_path, sandbox).jobs] == ["same"] * 2


@pytest.mark.parametrize(
    ("how", "verdict", "why"),
    [
        ("written", "same", "Job 2 overlapped with other jobs or writes"),
        (
            "saved",
            "undecided",
            "came out the same here, but it may depend on what the hosted agent's own job wrote",
        ),
        ("unseen", "undecided", "beside the hosted agent"),
        ("its own", "undecided", "Job 1 is the hosted agent itself"),
    ],
)
def test_a_hosted_agent_is_not_run_again_and_what_rests_on_its_files_is_undecided(
    rules, sandbox, tmp_path, how, verdict, why
):
    run = rules.begin_hosted(agent=rules.new_agent(command=["touch", "ran"]))
    rules.start_agent(run, AGENTS_LEASE)
    if how == "written":
        rules.write(run, "rows", "input")
    elif how != "unseen":
        save_for_agent(rules, run, {"input": "rows"})
    job = rules.on(run, job_requests.start, StartJob(run=run, argv=["cp", "input", "submission.csv"])).id
    rules.claim(job)
    rules.commit(job, {"submission.csv": rules.file("rows"), "input": rules.file("rows")})
    exit_agent(rules, run, {"submission.csv" if how == "its own" else "SUMMARY.md": "the agent's"})
    report = Sealed(rules, run).replay(tmp_path, sandbox)
    assert (report.verdict, report.jobs[0].finding, report.jobs[0].from_record) == (verdict, "agent", True)
    assert why in " ".join(report.artifacts[0].caveats)
    assert not (tmp_path / "work" / "ran").exists()


def starter(record):
    return record.trajectory["steps"][0]["put"]


def link(target):
    return FileEntry(type="symlink", target=str(target)).model_dump(mode="json")


def spoil(record, text):
    record.blobs.path(hashlib.sha256(text.encode()).hexdigest()).write_text(text.upper())


FALSEHOODS = {
    "holds '..'": lambda record, _: starter(record).update({"../outside/x": starter(record)["a"]}),
    "not a plain relative path": lambda record, outside: starter(record).update({f"{outside}/x": link("a")}),
    "which is a symlink": lambda record, outside: starter(record).update(
        {"b": link(outside), "b/x": starter(record)["a"]}
    ),
    "other than files": lambda record, outside: record.trajectory.update(
        data_sha256=record.blobs.put(canonical_json({"b": link(outside)}))
    ),
    "do not add up": lambda record, _: starter(record).clear(),
    "does not have the hash": lambda record, _: record.entry.update(trajectory_sha256="0" * 64),
    "another run": lambda record, _: record.trajectory.update(run="run_other"),
    "later release": lambda record, _: record.trajectory.update(format="mlproctor-trajectory-v2"),
    "limits that no job": lambda record, _: record.trajectory["budget"].update(files=-1),
    "nothing in the trajectory made": lambda record, _: record.entry["evaluations"].append(
        {"slot": 1, "automatic": True, "artifact_sha256": "0" * 64}
    ),
    "copy of the file": lambda record, _: spoil(record, "starter"),
    "does not have that hash": lambda record, _: spoil(record, "data"),
    "download ended": lambda record, _: setattr(record, "download", lambda hashes: [b"\0\0"]),
}


@pytest.mark.parametrize("cause", FALSEHOODS)
def test_a_false_record_is_refused_and_writes_nothing_outside(rules, sandbox, tmp_path, cause):
    record = Sealed(rules, rules.begin(starter={"a": "starter"}, data={"note.txt": "data"}))
    outside = tmp_path / "outside"
    outside.mkdir()
    FALSEHOODS[cause](record, outside)
    with pytest.raises(Unreplayable, match=cause):
        record.replay(tmp_path, sandbox)
    assert not list(outside.iterdir())


PATHS = st.lists(st.sampled_from(["a", "a.b", "c"]), min_size=1, max_size=3).map("/".join)
ENTRIES = st.sampled_from(
    [DIRECTORY, FileEntry(**link("a")), *(FileEntry(type="file", sha256=digit * 64) for digit in "01")]
)


@settings(derandomize=True, max_examples=80, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.dictionaries(PATHS, ENTRIES, max_size=4), st.sets(PATHS, max_size=6)), max_size=6)
)
def test_a_replay_merges_as_the_controller_does(rules, steps):
    tree, workspace = uuid.uuid4().hex, Workspace()
    with rules.controller.write() as tx:
        for version, (put, deleted) in enumerate(steps, 1):
            folders = {folder for path in put for folder in paths.ancestors(path)}
            changes = Changes(put={path: put[path] for path in put.keys() - folders}, deleted=sorted(deleted))
            manifests.apply(tx, tree, version, changes)
            before = dict(workspace.entries)
            changed = workspace.apply(changes)
            assert workspace.entries == (after := manifests.manifest(tx, tree))
            assert changed == {path for path in before | after if before.get(path) != after.get(path)}
