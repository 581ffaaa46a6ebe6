"""The agent's steps: a simple model, then a search and blend, with the sample submission to fall back on."""

import contextlib
import json
from collections.abc import Callable
from importlib import resources

from mlproctor import Refused, Run, WaitTimeout
from mlproctor.agents._session import copy
from mlproctor.agents.baseline import _records
from mlproctor.agents.baseline._experiments import Experiment, Findings
from mlproctor.operations import JobReply, JobState

MAX_STARTS = 3
# Shares of the time left. The search stops well before its job must, to refit what it chose.
_JOB_SHARE = 0.8
_SEARCH_SHARE = 0.4
_VERDICT_SHARE = 0.25


class _NotSubmitted(Exception):
    """An experiment ends without a submission."""


def solve(run: Run, report: Callable[[str], None] = lambda line: None) -> None:
    """Work on a run, and give `report` short lines of progress. The caller finishes the run."""
    try:
        _Agent(run, report).work()
    except Refused as refusal:
        if refusal.code != "run_closed":
            raise
        report("The run closed before the agent was done")


class _Agent:
    def __init__(self, run: Run, report: Callable[[str], None]) -> None:
        self._run = run
        self._report = report
        self._task = run.task()
        self._sample = self._task.submission.sample.removeprefix("/data/")
        self._experiments: list[Experiment] = []

    def work(self) -> None:
        self._report(f"Read the task: {self._task.metric}, {self._task.direction} is better")
        if not self._task.submission.target_columns:
            self._report("This agent only predicts tables, so it leaves the task as it found it")
            return
        for source in (resources.files(__package__) / "modelling").iterdir():
            if source.name.endswith(".py"):
                self._run.write(f"modelling/{source.name}", source.read_bytes())

        simple = Experiment(
            "A linear model",
            "Get a valid submission in early, and a figure for later work to beat.",
            "Fit one penalised linear model to every usable column.",
        )
        self._attempt(simple, lambda: self._model(simple, "experiments/linear", rival=None))
        if simple.evaluation and simple.findings:
            rival = simple.findings
            blend = Experiment(
                "A wider search and a blend",
                "A linear model misses curvature and interactions, and unlike models err in unlike ways.",
                "Cross-validate a fixed list of models on the same folds, and blend them greedily.",
            )
            self._attempt(blend, lambda: self._model(blend, "experiments/blend", rival))
        elif self._run.status().submissions_left:
            fallback = Experiment(
                "Fall back on the sample submission",
                "No model gave a file to submit, and a valid file is worth more than none.",
                "Submit the sample submission unchanged.",
            )
            self._attempt(fallback, self._copy_sample)
        self._report(f"Wrote {' and '.join(self._task.records)}")

    def _attempt(self, experiment: Experiment, produce: Callable[[], str]) -> None:
        """`produce` gives the path of a file to submit."""
        self._experiments.append(experiment)
        self._report(f"Experiment {len(self._experiments)}: {experiment.title}")
        try:
            if not self._run.status().submissions_left:
                raise _NotSubmitted("no submission slot is left")
            self._submit(experiment, produce())
        except _NotSubmitted as setback:
            experiment.setback = str(setback)
        self._report(experiment.result)
        # Written every time, so that a deadline finds them up to date.
        for name, text in _records.render(self._task, self._experiments).items():
            self._run.write(name, text)

    def _model(self, experiment: Experiment, folder: str, rival: Findings | None) -> str:
        job = self._job(experiment, folder, wide=rival is not None)
        if job.state is not JobState.SUCCEEDED:
            cause = job.error or job.stderr.strip().rpartition("\n")[2] or "it gave no reason"
            raise _NotSubmitted(f"its job ended as {job.state}: {cause}")
        findings = Findings.model_validate_json(self._run.read(f"{folder}/findings.json"))
        experiment.findings = findings
        if rival is None:
            self._report(f"Found {findings.shape}")
        self._report(f"Cross-validated {findings.metric} {findings.score:.5g}: {' + '.join(findings.models)}")
        if rival is not None:
            gain = (findings.score - rival.score) * (1 if self._task.direction == "higher" else -1)
            if gain < 0 or findings.models == rival.models:
                raise _NotSubmitted("nothing beat the first model in cross-validation")
        return f"{folder}/predictions.csv"

    def _job(self, experiment: Experiment, folder: str, wide: bool) -> JobReply:
        while True:
            seconds_left = max(self._run.status().seconds_left, 1)
            plan = {
                "metric": self._task.metric,
                "metric_options": self._task.metric_options,
                "direction": self._task.direction,
                "id_column": self._task.submission.id_column,
                "target_columns": self._task.submission.target_columns,
                "sample": self._sample,
                "wide": wide,
                "search_seconds": round(seconds_left * _SEARCH_SHARE, 1),
            }
            self._run.write(f"{folder}/plan.json", json.dumps(plan, indent=2) + "\n")
            argv = ["python3", "-B", "-m", "modelling", folder]
            job = self._run.job(argv, seconds=seconds_left * _JOB_SHARE, wait=True)
            if job.state is not JobState.LOST or experiment.restarts + 1 == MAX_STARTS:
                return job
            experiment.restarts += 1
            self._report("The job's worker was lost; starting it again")

    def _copy_sample(self) -> str:
        path = "experiments/sample/predictions.csv"
        try:
            copy(self._run, f"/data/{self._sample}", path)
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
            raise _NotSubmitted("the task has no sample submission") from refusal
        return path

    def _submit(self, experiment: Experiment, path: str) -> None:
        # Only a file that is meant to be scored becomes the artifact: finishing would submit any other.
        check = self._run.validate(path)
        if not check.valid:
            raise _NotSubmitted(f"the file is not valid: {'; '.join(check.problems)}")
        for earlier in self._experiments:
            if earlier.evaluation and earlier.evaluation.artifact_sha256 == check.sha256:
                raise _NotSubmitted(f"its predictions are those of submission {earlier.evaluation.slot}")
        copy(self._run, path, self._task.submission.path)
        experiment.evaluation = evaluation = self._run.evaluate()
        # A slow platform must not use up the time for the next experiment. A late score still counts.
        with contextlib.suppress(WaitTimeout):
            evaluation.wait(self._run.status().seconds_left * _VERDICT_SHARE)
