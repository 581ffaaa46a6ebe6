"""A real controller and database with no server around them, and a clock that a test can move."""

import contextlib
import functools
import tempfile
import uuid
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from mlproctor import operations as ops
from mlproctor._admin.agents import NewAgent
from mlproctor._admin.experiments import Declaration
from mlproctor._admin.hosting import Hosting
from mlproctor._admin.launches import LaunchRequest
from mlproctor._admin.models import NewModel
from mlproctor._admin.pools import FailedGpu, Gpu
from mlproctor.operations import EntryType
from mlproctor_catalog.format import folder, grants
from mlproctor_controller.agents import registry as agent_registry
from mlproctor_controller.audit import amendments, receipts
from mlproctor_controller.auth import tokens
from mlproctor_controller.evaluations import deliveries, submissions
from mlproctor_controller.experiments import declarations
from mlproctor_controller.jobs import agent_jobs, leases, placement, scheduling, workers
from mlproctor_controller.jobs import requests as job_requests
from mlproctor_controller.lifecycle import begin as begin_rules
from mlproctor_controller.lifecycle import finish as finish_rules
from mlproctor_controller.lifecycle import launches, sweeper
from mlproctor_controller.log import entries as log_entries
from mlproctor_controller.log import signing
from mlproctor_controller.lost_time import heartbeat
from mlproctor_controller.models import registry as model_registry
from mlproctor_controller.results import read
from mlproctor_controller.runs import lookup as run_lookup
from mlproctor_controller.runs import workspaces
from mlproctor_controller.schemas.worker import (
    Artifact,
    Changes,
    Claim,
    Commit,
    FileEntry,
    Heartbeat,
    NodeReport,
)
from mlproctor_controller.settings import Settings
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.database import Database
from mlproctor_controller.storage.tables import Job, Node, Role, Run, ServiceHeartbeat
from mlproctor_controller.tasks import registry, snapshots
from mlproctor_scoring.snapshot import seal
from mlproctor_scoring.spec import Verdict
from tests.support.files import as_bytes
from tests.support.tasks import passing_report, write_boardless_task, write_task

GRANT_KEY = "the-grant-key"
LEASE = "the-lease"
FOUNDER = tokens.Caller("none", Role.OPERATOR, "founder", None)


class _Statements(dict):
    """Compiled statements for every engine of a kind. Compiling them for each test's would take most of its time."""

    def get(self, key):
        return super().get(self._for_its_kind(key))

    def __setitem__(self, key, compiled):
        super().__setitem__(self._for_its_kind(key), compiled)

    @staticmethod
    def _for_its_kind(key):
        dialect, *statement = key
        return type(dialect), *statement


class MovableClock(Database):
    ahead = timedelta()
    _statements = _Statements()

    def __init__(self, url):
        super().__init__(url)
        self._engine.update_execution_options(compiled_cache=self._statements)

    def now(self, session):
        return super().now(session) + self.ahead


def migrate(url):
    with contextlib.closing(Database(url)) as database:
        database.upgrade()


@functools.cache
def _migrated_file():
    """Copying a schema is quicker than building it."""
    with tempfile.TemporaryDirectory() as scratch:
        migrate(f"sqlite:///{scratch}/state.db")
        return Path(scratch, "state.db").read_bytes()


class Noted:
    """Queues that nobody consumes: a message stays until a test clears the list."""

    def __init__(self):
        self.published = []

    def publish(self, subject):
        self.published.append(subject)


class Rules:
    def __init__(self, root, url=None, **settings):
        self.root = root
        queues = Noted()
        self.published = queues.published
        if not (url or Path(root, "state.db").exists()):
            Path(root, "state.db").write_bytes(_migrated_file())
        url = url or f"sqlite:///{root}/state.db"
        defaults = {
            "grader_url": "http://grader.invalid",
            "grant_key": GRANT_KEY,
            "log_secret": "the-log-secret",
            "allow_small_nodes": True,
            "begin_without_workers": True,
        }
        self.controller = Controller(
            Settings(database_url=url, **{"blob_url": str(root / "blobs")} | defaults | settings),
            queues,
            MovableClock(url),
        )
        self.controller.database.upgrade()
        self.do(signing.ensure_key)
        self.operator = self.caller(Role.OPERATOR, "olga")
        self.worker = self.caller(Role.WORKER, "pool")

    def caller(self, role, name):
        with self.controller.write() as tx:
            return tokens.authenticate(tx, tokens.create(tx, FOUNDER, role, name, None, None)[1])

    def do(self, rule, *arguments, **options):
        with self.controller.write() as tx:
            return rule(tx, *arguments, **options)

    def on(self, run, rule, *arguments, **options):
        with self.controller.write() as tx:
            return rule(tx, run_lookup.lock(tx, run), *arguments, **options)

    def as_operator(self, run, rule, *arguments):
        return self.on(run, lambda tx, row: rule(tx, self.operator, row, *arguments))

    def pass_time(self, seconds):
        """With the service up throughout."""
        self.step_clock(seconds)
        self.do(lambda tx: tx.session.execute(sa.update(ServiceHeartbeat).values(at=tx.now)))

    def step_clock(self, seconds):
        self.controller.database.ahead += timedelta(seconds=seconds)

    def outage(self, seconds):
        self.do(heartbeat.beat)
        self.step_clock(seconds)
        self.do(heartbeat.beat)

    def sweep(self):
        """Until nothing more can move."""
        for _ in range(2):
            for run in sweeper.sweep(self.controller):
                finish_rules.advance(self.controller, run)

    def install(self, path, report=None):
        loaded = folder.load(path)
        for file in loaded.files.values():
            self.controller.blobs.put(file.read_bytes())
        held = loaded.task.answers_sha256 and grants.acknowledgement(GRANT_KEY, loaded.task.answers_sha256)
        self.do(registry.install, self.operator, loaded.task, held, report or passing_report(loaded.task))
        return loaded.task.id

    def new_task(self, **options):
        task = f"task-{uuid.uuid4().hex[:8]}"
        return self.install(write_task(self.root / task, task, **options))

    def new_boardless_task(self, **benchmark):
        task = f"bare-{uuid.uuid4().hex[:8]}"
        return self.install(write_boardless_task(self.root / task, task, benchmark=benchmark))

    def begin(self, task=None, caller=None, *, seed=17, experiment=None, **options):
        request = ops.Begin(task=task or self.new_task(**options), seed=seed, experiment=experiment)
        return self.do(begin_rules.begin, caller or self.operator, request).run

    def new_agent(self, **spec):
        """One with no files, which only a test's own worker could run."""
        new = NewAgent(spec={"id": f"agent-{uuid.uuid4().hex[:8]}", "command": ["agent"]} | spec, files=[])
        return self.do(agent_registry.add, self.operator, new).id

    def new_model(self, **fields):
        """One that nothing ever calls."""
        usual = {"name": f"model-{uuid.uuid4().hex[:8]}", "url": "http://model.invalid/v1", "api": "openai"}
        new = NewModel(**usual | {"key_env": "MODEL_KEY", "input_price": 1, "output_price": 1} | fields)
        return self.do(model_registry.add, self.operator, model_registry.checked(new)).name

    def launch(self, task=None, caller=None, *, agent=None, model=None, limits=None, **fields):
        hosting = Hosting(agent=agent or self.new_agent(), model=model, limits=limits or {})
        request = LaunchRequest(task=task or self.new_task(), hosting=hosting, **fields)
        return self.do(launches.create, caller or self.operator, request).id

    def launched(self, launch):
        return self.do(lambda tx: launches.views(tx, [launches.find(tx, self.operator, launch)]))[0]

    def begin_hosted(self, task=None, caller=None, **options):
        """Its agent's job is queued. `start_agent` claims it."""
        launch = self.launch(task, caller, **options)
        self.do(launches.begin_run, launch)
        begun = self.launched(launch)
        assert begun.run, begun
        return begun.run

    def agent_job(self, run):
        return self.do(agent_jobs.of_run, run)[-1].id

    def start_agent(self, run, lease=LEASE, node="node"):
        """Gives the assignment, which has the run's token."""
        given = self.claim(job := self.agent_job(run), lease, node)
        assert given.job == job
        return given

    def stored(self, content):
        return Artifact(sha256=self.controller.blobs.put(as_bytes(content)), size=len(as_bytes(content)))

    def restarted(self, **settings):
        """Another controller, on this one's storage."""
        return Rules(self.root, self.controller.settings.database_url, **settings)

    def file(self, text):
        return FileEntry(type=EntryType.FILE, mode=0o644, **dict(self.stored(text)))

    def write(self, run, content, path="submission.csv"):
        return self.on(run, workspaces.write, path, self.stored(content)).sha256

    def evaluate(self, run, request_id=None):
        return self.on(run, submissions.freeze, request_id)

    def judge(self, evaluation, raw_score):
        """Play the broker. No score is an invalid file."""
        delivery = self.do(deliveries.claim, evaluation.id, "broker")
        self.do(deliveries.record_submission, delivery, f"sub-{evaluation.slot}")
        problems = () if raw_score else ("unreadable",)
        verdict = Verdict(valid=bool(raw_score), raw_score=raw_score, problems=problems)
        self.do(deliveries.record_verdict, delivery, verdict)

    def report_node(
        self, boot="first", gpus=(), unenforced=(), cores=8, name="node", failed_gpus=(), **fields
    ):
        report = NodeReport(
            name=name,
            boot=boot,
            pools=["easy", "medium", "hard"],
            hardware={"cpu_model": "Test CPU", "cores": cores, "memory_bytes": 64 * 2**30},
            slots=4,
            gpus=[
                Gpu(uuid=f"{name}-gpu-{at}", model=f"Test GPU {mib}", memory_mib=mib)
                for at, mib in enumerate(gpus)
            ],
            failed_gpus=[
                FailedGpu(
                    gpu=Gpu(uuid="failed", model="Failed GPU", memory_mib=mib), cause="cuInit gives <999>"
                )
                for mib in failed_gpus
            ],
            sandbox="bubblewrap",
            hosts_agents=True,
            runtime={"name": "python-cpu", "sha256": "a" * 64},
            unenforced=list(unenforced),
        )
        return self.do(workers.report, self.worker, NodeReport.model_validate(dict(report) | fields))

    def queue_job(self, run, **fields):
        return self.on(run, job_requests.start, ops.StartJob(run=run, argv=["true"], **fields)).id

    def claim(self, job, lease=LEASE, node="node"):
        """Play a gateway, for a worker that asks for whichever job of this one's queue has its turn."""
        with self.controller.write() as tx:
            # A lease serves one job, and tests use the same name for the next.
            spent = sa.update(Job).where(Job.lease == lease, Job.state != "running")
            tx.session.execute(spent.values(lease=None))
            queued = sa.select(Job.id).where(Job.state == "queued")
            passed = set(tx.session.scalars(queued.where(Job.queue != tx.session.get_one(Job, job).queue)))
        request = self.asking(node, lease)
        while True:
            chosen = self.matches([node], passed).get(node)
            # If the job is reserved for a worker that suits it better, that one does not come.
            given = self.do(scheduling.claim, self.worker, request, chosen or job)
            if given or not chosen or self.do(lambda tx, id: tx.session.get_one(Job, id).ended_at, chosen):
                return given
            passed.add(chosen)

    def matches(self, nodes, passed=()):
        with self.controller.read() as tx:
            return placement.deal(tx, nodes, [job for job in placement.waiting(tx) if job.id not in passed])

    def asking(self, node="node", lease=LEASE, wait=0):
        boot = self.do(lambda tx: tx.session.get_one(Node, node).report["boot"])
        return Claim(lease=lease, node=node, boot=boot, wait=wait)

    def offered(self):
        """The jobs that wait for a worker, and not for their run's earlier ones."""
        waiting = sa.select(Job.id).where(Job.state == "queued", Job.due_at.is_not(None))
        return self.do(lambda tx: tx.session.scalars(waiting.order_by(Job.due_at, Job.number)).all())

    def start_job(self, run, lease=LEASE, **fields):
        job = self.queue_job(run, **fields)
        assert self.claim(job, lease).job == job
        return job

    def heartbeat(self, job, **fields):
        return self.do(leases.heartbeat, self.worker, job, Heartbeat(**{"lease": LEASE} | fields))

    def commit(self, job, put=None, deleted=(), **fields):
        changes = Changes(put=put or {}, deleted=list(deleted))
        self.do(
            leases.commit,
            self.worker,
            job,
            Commit(changes=changes, **{"lease": LEASE, "exit_code": 0} | fields),
        )

    def job(self, run, job):
        return self.on(run, lambda tx, run: job_requests.view(tx, job_requests.find(tx, run, job)))

    def finish(self, run):
        self.on(run, finish_rules.close, ops.StopReason.FINISHED)
        self.sweep()
        return self.result(run)

    def scored(self, task, raw_score, **options):
        run = self.begin(task, **options)
        self.write(run, f"an artifact that scores {raw_score}")
        self.judge(self.evaluate(run), raw_score)
        self.finish(run)
        return run

    def lost(self, task, **options):
        """A run that ends as an infra_failure."""
        run = self.begin(task, **options)
        self.start_job(run)
        self.report_node(boot=uuid.uuid4().hex)
        assert self.finish(run).status == "infra_failure"
        return run

    def declare(self, *roster, caller=None, **fields):
        declaration = Declaration(**{"system": "ours", "tasks": roster} | fields)
        return self.do(declarations.declare, caller or self.operator, declaration).id

    def in_experiment(self, experiment, rule, *arguments):
        with self.controller.write() as tx:
            return rule(
                tx, self.operator, declarations.find(tx, self.operator, experiment, lock=True), *arguments
            )

    def correct(self, task, scores):
        with self.controller.write() as tx:
            old = registry.current(tx, task).snapshot_sha256
            rows = [{"id": f"system-{score}", "score": score} for score in scores]
            sealed = seal(snapshots.document(tx, old) | {"rows": rows})
            return amendments.correct(tx, self.operator, task, old, sealed, "a page was missing")

    def vkeys(self):
        return [key.vkey for key in self.do(signing.keys)]

    def receipt(self, run, index=None):
        return receipts.receipt(self.controller, self.operator, run, index)

    def entries(self):
        return list(self.do(lambda tx: log_entries.documents(tx, range(log_entries.size(tx)))).values())

    def result(self, run):
        with self.controller.read() as tx:
            return read.view(tx, tx.session.get_one(Run, run))

    def evaluations(self, run):
        return self.on(run, submissions.of_run)
