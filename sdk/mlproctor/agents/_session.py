"""What every agent does with its run: watch the clock, run a command, submit."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from mlproctor import Refused, Run, WaitTimeout
from mlproctor.agents._kits import Kit
from mlproctor.operations import JobReply, JobState, RunState
from mlproctor.tools._run import describe_evaluation

_MOST_STARTS = 3


class Session:
    def __init__(self, run: Run, report: Callable[[str], None]) -> None:
        self.run = run
        self.report = report
        self.task = run.task()
        self.artifact = self.task.submission.path

    def seconds_left(self) -> float:
        """For work. A little is kept back, to submit and to write the records."""
        status = self.run.status()
        reserve = min(60, self.task.budget.wall_seconds / 10)
        return max(0, status.seconds_left - reserve) if status.state is RunState.ACTIVE else 0

    def equip(self, kit: Kit) -> None:
        for path, content in kit.files().items():
            try:
                self.run.write(path, content)
            except Refused as refusal:  # a kit is for every task, and cannot know this one's read-only files
                if refusal.code not in ("forbidden", "bad_request"):
                    raise
                self.report(f"The kit's {path} was left out: {refusal.message}")

    def read(self, path: str, limit: int = 2**24) -> str | None:
        try:
            return self.run.read(path, limit=limit).decode(errors="replace")
        except Refused as refusal:
            if refusal.code not in ("not_found", "bad_request"):
                raise
            return None

    def execute(self, line: str, seconds: float = float("inf")) -> JobReply:
        """Run a shell line to its end, and again if its worker is lost."""
        for start in range(1, _MOST_STARTS + 1):
            job = self.run.job(
                ["sh", "-c", line], seconds=max(1, min(seconds, self.seconds_left())), wait=True
            )
            if job.state is not JobState.LOST or start == _MOST_STARTS:
                break
            self.report("The job's worker was lost; starting it again")
        return job

    def problems(self) -> str:
        """What is wrong with the artifact; empty if it is valid."""
        try:
            check = self.run.validate()
        except Refused as refusal:
            if refusal.code not in ("not_found", "no_artifact"):
                raise
            return refusal.message
        return "" if check.valid else "; ".join(check.problems)

    def submit(self) -> str:
        """Submit the artifact if it is valid, and say how that went."""
        if problems := self.problems():
            told = f"Nothing was submitted: {problems}"
        else:
            try:
                evaluation = self.run.evaluate()
            except Refused as refusal:
                if refusal.code != "no_submissions_left":
                    raise
                told = "Nothing more was submitted: no slot was left."
            else:
                with contextlib.suppress(WaitTimeout):  # a late score still counts
                    evaluation.wait(self.seconds_left())
                told = describe_evaluation(evaluation)
        self.report(told)
        return told


def copy(run: Run, source: str, destination: str) -> None:
    """Through this machine, so it needs no worker."""
    with tempfile.TemporaryDirectory() as folder:
        local = Path(folder, "copy")
        run.download(source, local)
        run.upload(destination, local)
