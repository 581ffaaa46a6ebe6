"""Runs a record's jobs again, each on what the replay's own earlier jobs left, and compares as it goes.

Jobs run one at a time, in the order in which they started. A job's files appear where the record has them saved.
A hosted agent's own job is not run, and its files are taken from the record.
"""

import hashlib
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from mlproctor._errors import Refused
from mlproctor.operations import Area, Hardware
from mlproctor_controller import limits
from mlproctor_controller.errors import Code
from mlproctor_controller.schemas import paths
from mlproctor_controller.schemas.trajectory import Edit, JobStep, SaveStep, WriteStep, contents
from mlproctor_controller.schemas.worker import Assignment, Changes, FileEntry, JobCode
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import Ending, Gpu, Sandbox
from mlproctor_workers.jobs import shell
from mlproctor_workers.jobs.command import command_for
from mlproctor_workers.jobs.execution import ENDING_CODES
from mlproctor_workers.replay import machine, verdict
from mlproctor_workers.replay.artifact_watch import watching_for
from mlproctor_workers.replay.files import RecordedSource, Store
from mlproctor_workers.replay.record import RecordedRun, Target, changes_of
from mlproctor_workers.replay.report import FileDifference, JobFinding, JobReport, ReplayReport
from mlproctor_workers.replay.workspace import Workspace
from mlproctor_workers.workspace import staging
from mlproctor_workers.workspace.checkout import Checkout

LISTED_FILES = 50
STDERR_CHARACTERS = 1000
# A job that was stopped from outside gets a little longer than it had, so that it comes at least as far.
SLOWER, GRACE_SECONDS = 1.25, 1.0
# One that overlapped may wait for something that never comes here.
OVERLAPPED_SLOWER, OVERLAPPED_GRACE_SECONDS = 3, 5
_NO_HARDWARE = Hardware(cpu_model="", cores=0, memory_bytes=0)


@dataclass(frozen=True)
class _Rerun:
    changes: Changes
    ending: str
    same_output: bool
    stderr: str
    shown: set[str] = field(default_factory=set)
    """The paths that have been applied already, at a save."""

    def part(self, paths: Iterable[str]) -> Changes:
        deleted, wanted = set(self.changes.deleted), list(paths)
        self.shown.update(wanted)
        put = {path: self.changes.put[path] for path in wanted if path in self.changes.put}
        return Changes(put=put, deleted=[path for path in wanted if path in deleted])

    def rest(self) -> Changes:
        return self.part({*self.changes.put, *self.changes.deleted} - self.shown)


class Replay:
    def __init__(
        self, record: RecordedRun, store: Store, sandbox: Sandbox, folder: Path, gpu: Gpu | None
    ) -> None:
        """Makes `work`, `data` and perhaps `models` in `folder`, and leaves the replay's last workspace there."""
        self._record, self._trajectory = record, record.trajectory
        self._store, self._sandbox, self._gpu = store, sandbox, gpu
        self._recorded, self._replayed = Workspace(), Workspace()
        self._source = RecordedSource(store, self._replayed.entries, record.data, record.models)
        self._checkout = Checkout(folder / "work", sandbox.workstation(folder / "scratch"))
        self._data = folder / "data"
        self._models = folder / "models" if record.models else None
        self._stagings = 0
        self._shell_states: dict[int, str] = {}
        """What each job of the `shell` tool left, by its number."""
        self._never = threading.Event()
        self._jobs: dict[str, JobReport] = {}
        self._seen: dict[str, set[str]] = defaultdict(set)
        self._sought: dict[str, set[str]] = defaultdict(set)
        self._reruns: dict[str, _Rerun | None] = {}
        """Of the jobs that have started and not ended, at this point of the record."""
        self._touched: dict[str, set[str]] = defaultdict(set)
        self._last_editor: dict[str, str | None] = {}
        """By path, the job that the record's latest change of it was saved for."""
        self._saved = {step.job for step in self._trajectory.steps if isinstance(step, SaveStep)}
        self._agents = {
            step.job for step in self._trajectory.steps if isinstance(step, JobStep) and step.agent
        }
        self._given: dict[str, None] = {}
        """The files that were saved for a hosted agent and that no job made here, in the order in which they came."""
        self._given_by: dict[int, int] = {}
        """How many of those there were after each step, by the step's `id`."""
        self._has_overlapped = False
        self._lacked: list[str] = []
        """A sentence for each freed file that a job had to go without, and one for the overlap that it lacked."""
        self._lacked_by: dict[int, int] = {}
        """How many of those there were after each step, by the step's `id`."""
        self._originals: dict[int | None, str | None] = {}
        """By slot, what the replay made of the file that the agent copied."""
        for target in record.targets:
            if isinstance(target.maker, JobStep) and not target.copied_from:
                self._sought[target.maker.job].add(target.sha256)

    def run(self, starting: Callable[[JobStep], None]) -> ReplayReport:
        for step in self._trajectory.steps:  # One that is missing is said before any time is spent.
            if isinstance(step, JobStep) and not self._reason_not_to_run(step):
                self._runtime_for(step)
        self._fetch_inputs()
        with closing(self._checkout.workstation):
            found = self._follow_steps(starting)
        self._stage(None)
        artifacts = [
            verdict.allowing_for(
                self._lacked[: self._lacked_by[id(target.after or target.maker)]],
                verdict.resting_on(
                    list(self._given)[: self._given_by[id(target.maker)]],
                    verdict.judge(
                        self._trajectory, target, self._outcome(target, found), self._jobs, self._seen
                    ),
                ),
            )
            for target in self._record.targets
        ]
        jobs = sorted(self._jobs.values(), key=lambda job: job.number)
        return ReplayReport(
            run=self._trajectory.run,
            trajectory_sha256=self._record.trajectory_sha256,
            verdict=verdict.overall(artifacts),
            artifacts=artifacts,
            first_differing_job=next(
                (job.number for job in jobs if job.finding is JobFinding.DIFFERENT), None
            ),
            jobs=jobs,
            notes=[*machine.differences(self._sandbox, self._trajectory.conditions), *self._lacked],
        )

    def _outcome(self, target: Target, found: dict[int, str | None]) -> str | None:
        held = found.get(id(target.after))
        return self._originals.get(target.slot) if target.copied_from and held == target.sha256 else held

    def _fetch_inputs(self) -> None:
        inputs = (step for step in self._trajectory.edits() if not isinstance(step, JobStep | SaveStep))
        self._store.require(file for step in inputs for file in contents(_intended(step).put))
        self._data.mkdir()
        staging.materialise(self._source, Area.DATA, self._data, self._record.data, self._never)
        if self._models:
            self._models.mkdir()
            self._models.chmod(0o755)
            self._fetch_models(self._models)

    def _fetch_models(self, folder: Path) -> None:
        """The jobs are tried without a file that the service has given up, since they may never have read it."""
        gone = []
        for path, entry in sorted(self._record.models.items()):
            try:
                staging.materialise(self._source, Area.MODELS, folder, {path: entry}, self._never)
            except Refused as refusal:
                if refusal.code != Code.FREED:
                    raise
                gone.append(path)
        if folders := sorted({paths.parent(path) for path in gone if not path.startswith(".")}):
            self._lacked.append(
                f"The jobs ran without files of {', '.join(f'/models/{each}' for each in folders)}: "
                "those weights were removed, and the service's operator can add them again."
            )

    def _follow_steps(self, starting: Callable[[JobStep], None]) -> dict[int, str | None]:
        """Gives the artifact's hash after each step, by the step's `id`."""
        steps = self._trajectory.steps
        ending = deque(
            step
            for step in steps
            if isinstance(step, JobStep) and step.base_version is not None and not step.agent
        )
        unstarted = deque(
            sorted(ending, key=lambda job: (job.base_version, job.started_at or job.at, job.number))
        )
        ran = {job.job for job in ending}
        found: dict[int, str | None] = {}
        version = 0
        for step in steps:
            own = step.job if isinstance(step, JobStep | SaveStep) else None
            is_due = own in ran and own not in self._reruns
            while unstarted and (is_due or _has_started(unstarted[0], version, ending[0])):
                job = unstarted.popleft()
                self._reruns[job.job] = self._rerun(job, starting)
                is_due = is_due and job.job != own
            if isinstance(step, JobStep | SaveStep):
                self._apply(step)
            elif isinstance(step, Edit):
                self._last_editor |= dict.fromkeys(self._recorded.apply(changes_of(step)))
                self._replayed.apply(_intended(step))
            if isinstance(step, JobStep):
                self._jobs[step.job] = self._compare(step, self._reruns.pop(step.job, None))
                if ending and ending[0] is step:
                    ending.popleft()
            if isinstance(step, Edit):
                version = step.version or version
            found[id(step)] = self._replayed.sha256(self._trajectory.artifact_path)
            self._lacked_by[id(step)] = len(self._lacked)
            self._given_by[id(step)] = len(self._given)
        return found

    def _reason_not_to_run(self, job: JobStep) -> JobFinding | None:
        if job.base_version is None:
            return JobFinding.NEVER_STARTED
        if job.agent:
            return JobFinding.AGENT
        if _was_stopped(job) and not (
            job.put or job.deleted or job.job in self._saved or self._sought[job.job]
        ):
            return JobFinding.LEFT_NOTHING
        return JobFinding.NO_GPU if job.gpu and self._gpu is None else None

    def _rerun(self, job: JobStep, starting: Callable[[JobStep], None]) -> _Rerun | None:
        if self._reason_not_to_run(job):
            return None
        starting(job)
        if job.overlapped and not self._has_overlapped:
            self._has_overlapped = True
            others = (
                "the hosted agent, which could change its files" if self._agents else "other jobs or writes"
            )
            self._lacked.append(
                f"Job {job.number} was the first to run beside {others}, and here each job runs alone."
            )
        assignment, work = self._stage(job), self._checkout.root
        command = command_for(
            assignment, self._checkout, self._data, assignment.seconds, self._gpu if job.gpu else None
        )
        command = replace(command, models=self._models)
        stdout, stderr = Capture(limits.OUTPUT_BYTES), Capture(limits.OUTPUT_BYTES)
        with watching_for(work, assignment.artifact_path, self._sought[job.job], self._seen[job.job]):
            outcome = self._checkout.workstation.run(command, stdout, stderr, self._never)
        collected = self._checkout.collect_changes(self._source)
        code = JobCode.TIME_LIMIT if outcome.ending is Ending.TIMED_OUT else ENDING_CODES.get(outcome.ending)
        said = shell.output(job.argv, stdout.text(), stderr.text())
        if said.shell_state is not None and not _was_stopped(job):
            self._shell_states[job.number] = said.shell_state
        output = [hashlib.sha256(each.encode()).hexdigest() for each in (said.stdout, said.stderr)]
        return _Rerun(
            collected.changes,
            _ending(code or (JobCode.DISK_LIMIT if collected.over_quota else None), outcome.exit_code),
            same_output=output == [job.stdout_sha256, job.stderr_sha256],
            stderr=said.stderr[-STDERR_CHARACTERS:],
        )

    def _shell_state_for(self, job: JobStep) -> str | None:
        return next(
            (left for number, left in reversed(self._shell_states.items()) if number < job.number), None
        )

    def _runtime_for(self, job: JobStep) -> str | None:
        return machine.runtime_for(self._sandbox, self._trajectory.conditions[job.conditions or 0])

    def _stage(self, job: JobStep | None) -> Assignment:
        """With no job, this only brings the folder up to date."""
        trajectory = self._trajectory
        self._drop_freed(job)
        self._stagings += 1
        self._source.assignment = Assignment(
            job=job.job if job else "",
            run=trajectory.run,
            argv=job.argv if job else [],
            shell_state=self._shell_state_for(job) if job else None,
            seed=trajectory.seed,
            seconds=min(_seconds(job) if job else 0, trajectory.budget.wall_seconds),
            seconds_to_deadline=0,
            lease_seconds=0,
            runtime=self._runtime_for(job) if job else None,
            budget=trajectory.budget,
            hardware=trajectory.conditions[job.conditions or 0].hardware if job else _NO_HARDWARE,
            data_sha256=trajectory.data_sha256,
            workspace_version=self._stagings,
            artifact_path=trajectory.artifact_path,
        )
        self._checkout.stage(self._source, self._never)
        return self._source.assignment

    def _drop_freed(self, job: JobStep | None) -> None:
        """A file that was taken from the record may have been freed. The job is tried without it."""
        for path, entry in list(self._replayed.entries.items()):
            is_large = entry.size > limits.LARGE_FILE_BYTES
            if entry.sha256 and is_large and (why := self._store.why_freed(entry.sha256, entry.size)):
                self._replayed.apply(Changes(deleted=[path]))
                lacking = f"Job {job.number} ran without" if job else "The last workspace lacks"
                self._lacked.append(f"{lacking} {path!r}: {why}.")

    def _apply(self, step: JobStep | SaveStep) -> None:
        """Any job that was running may have made what the record has here, so each one's version is taken."""
        touched = self._recorded.apply(changes_of(step))
        if self._reruns.get(step.job) is None:
            self._replayed.apply(changes_of(step))
        made: set[str] = set()
        for rerun in filter(None, self._reruns.values()):
            self._replayed.apply(part := rerun.part(touched))
            made.update(part.put, part.deleted)
        if step.job in self._agents:
            self._given |= dict.fromkeys(sorted(touched - made))
        self._touched[step.job] |= touched
        self._last_editor |= dict.fromkeys(touched, step.job)

    def _compare(self, job: JobStep, rerun: _Rerun | None) -> JobReport:
        report = JobReport(
            job=job.job,
            number=job.number,
            argv=job.argv,
            finding=self._reason_not_to_run(job) or JobFinding.SAME,
            recorded_ending=_ending(job.code, job.exit_code),
        )
        touched = self._touched.pop(job.job)
        if rerun is None:
            report.from_record = bool(touched)
            return report
        own = {path for path in touched if self._last_editor[path] == job.job}
        rest = rerun.rest()
        before = {path: self._replayed.entries.get(path) for path in (*rest.put, *rest.deleted)}
        touched = own | self._replayed.apply(rest)
        for target in self._record.targets:
            if target.maker is job and target.copied_from:
                self._originals[target.slot] = self._replayed.sha256(target.copied_from)
        then, now = self._recorded.entries, self._replayed.entries
        differing = [path for path in touched if then.get(path) != now.get(path)]
        files = [path for path in differing if "__pycache__" not in path.split("/")]
        files.sort(key=lambda path: (path != self._trajectory.artifact_path, path))
        report.files = [_difference(path, then.get(path), now.get(path)) for path in files[:LISTED_FILES]]
        report.files_differing, report.caches_differing = len(files), len(differing) - len(files)
        report.replayed_ending, report.same_output = rerun.ending, rerun.same_output
        if not _was_stopped(job) and rerun.ending != report.recorded_ending:
            report.finding, report.stderr_tail = JobFinding.DIFFERENT, rerun.stderr
        if files:
            report.finding = JobFinding.DIFFERENT
        if files and _was_stopped(job):
            # No replay can stop it at the same instant, and that must not be held against the jobs after it.
            # But what another job made is never taken from the record, or that job would seem to have made it here.
            restored = {path: then.get(path) if path in own else before.get(path) for path in differing}
            put = {path: entry for path, entry in restored.items() if entry}
            self._replayed.apply(Changes(put=put, deleted=sorted(restored.keys() - put.keys())))
            report.from_record = True
        if job.overlapped and report.finding is JobFinding.DIFFERENT:
            report.finding = JobFinding.OVERLAPPED
        return report


def _has_started(job: JobStep, version: int, next_to_end: JobStep) -> bool:
    is_beside = job.overlapped and next_to_end.at > (job.started_at or job.at)
    return (job.base_version or 0) <= version and (job is next_to_end or is_beside)


def _intended(step: Edit) -> Changes:
    """A write that changed nothing in the run may change something in a replay that has gone another way."""
    return Changes(put={step.path: step.file}) if isinstance(step, WriteStep) else changes_of(step)


def _was_stopped(job: JobStep) -> bool:
    return job.code not in (None, JobCode.PROGRAM_NOT_FOUND)


def _seconds(job: JobStep) -> float:
    if not _was_stopped(job):
        patience = job.wall_ms / 1000 * OVERLAPPED_SLOWER + OVERLAPPED_GRACE_SECONDS
        return min(job.limit_ms / 1000, patience) if job.overlapped else job.limit_ms / 1000
    # A lost job never reported its time.
    had = job.wall_ms / 1000 or max(0.0, (job.at - (job.started_at or job.at)).total_seconds())
    return min(job.limit_ms / 1000, had * SLOWER + GRACE_SECONDS)


def _ending(code: str | None, exit_code: int | None) -> str:
    return str(code) if code else f"exit {exit_code}"


def _difference(path: str, then: FileEntry | None, now: FileEntry | None) -> FileDifference:
    if then is None or now is None:
        how = "extra" if now else "missing"
    elif then.type is not now.type:
        how = "type"
    else:
        how = "mode" if (then.sha256, then.target) == (now.sha256, now.target) else "content"
    return FileDifference(
        path=path,
        how=how,
        recorded_sha256=then.sha256 if then else None,
        replayed_sha256=now.sha256 if now else None,
    )
