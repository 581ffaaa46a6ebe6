"""The no-model control: run the starter code once, and submit. It shows what a task gives away."""

import shlex

from mlproctor.agents import _records
from mlproctor.agents._session import Session, copy
from mlproctor.operations import EntryType
from mlproctor.tools._jobs import describe_job

_ENTRY_POINTS = ("run.sh", "main.py", "run.py", "solution.py", "train.py", "baseline.py", "starter.py")


def work(session: Session) -> None:
    if script := _entry_point(session):
        command = shlex.join(["sh" if script.endswith(".sh") else "python3", f"./{script}"])
        change = f"Ran `{command}` once, unchanged."
        session.report(f"Running {command}")
        outcome = describe_job(session.execute(command), 2000)
        session.report(outcome.partition("\n")[0])
    else:
        change, outcome = _without_code(session), ""
        session.report(change)
    result = f"{session.submit()}\n\n{outcome}"
    motivation = "Measure what the task gives away, with no model and no choice."
    _records.write(
        session,
        [_records.Entry("The starter, as it is", motivation, change, "Only the file's format.", result, "")],
        _records.Summary(
            change, "Nothing was selected: this agent is a control.", "", "It does no research."
        ),
    )


def _entry_point(session: Session) -> str | None:
    files = [entry.name for entry in session.run.list() if entry.type is EntryType.FILE]
    scripts = [name for name in files if name.endswith((".py", ".sh")) and name != session.artifact]
    known = [name for name in _ENTRY_POINTS if name in scripts]
    if len(scripts) > 1 and not known:
        session.report(f"None of the starter's scripts is called {' or '.join(_ENTRY_POINTS)}")
        return None
    return next(iter(known + scripts), None)


def _without_code(session: Session) -> str:
    if not session.problems():
        return f"There is no starter code to run, so the starter's {session.artifact} is submitted."
    if not (sample := session.task.submission.sample):
        return "There is no starter code to run, and no sample submission."
    copy(session.run, sample, session.artifact)
    return "There is no starter code to run, so the sample submission is submitted."
