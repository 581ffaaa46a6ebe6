"""Greedy tree search over whole scripts: draft a few, debug what fails, and improve the best.

Scripts are compared by their own validation. Only the last choice is submitted, so no test feedback steers it.
"""

from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from mlproctor import Refused
from mlproctor.agents import _records, _scripts
from mlproctor.agents._model import BudgetedModel, Stop
from mlproctor.agents._session import Session, copy
from mlproctor.operations import JobState
from mlproctor.tools._action import bounded, duration
from mlproctor.tools._jobs import describe_job

STEPS = 20
_DRAFTS, _DEEPEST_DEBUG, _MOST_EMPTY_REPLIES = 3, 2, 5
_SCRIPT_SHARE = 0.25
"""Of the run's whole time, so that one slow script cannot end the search."""
_JOURNAL = "attempts/journal.json"
_Move = Literal["draft", "debug", "improve"]


class _Attempt(BaseModel):
    number: int
    move: _Move
    parent: int | None
    debug_depth: int
    plan: str
    script: str
    output: str
    valid: bool
    """It ended well, and left a valid artifact."""
    score: float | None
    fault: str

    @property
    def title(self) -> str:
        return self.move.capitalize() + (f" attempt {self.parent}" if self.parent else "")

    @property
    def verdict(self) -> str:
        return self.fault or f"validation score {self.score:g}"


_ATTEMPTS = TypeAdapter(list[_Attempt])


def work(session: Session, model: BudgetedModel) -> None:
    _Search(session, model).work()


class _Search:
    def __init__(self, session: Session, model: BudgetedModel) -> None:
        self._session, self._model = session, model
        if not model.spent.reports:
            _scripts.keep_starter(session)
        self._surroundings = _scripts.look_around(session)
        try:
            self._attempts = _ATTEMPTS.validate_json(session.read(_JOURNAL) or "[]")
        except ValidationError:
            self._attempts = []

    def work(self) -> None:
        try:
            while True:
                self._try(*self._next_move())
                self._write_records("The search had not ended when this was written.")
        except Stop as stop:
            self._session.report(f"Stopping: {stop}")
            self._put_best_in_place()
            if not self._model.failure:  # a resumed search needs its slots
                self._session.submit()
            self._write_records(f"The search stopped because {stop}.")

    def _best(self) -> _Attempt | None:
        """A valid file with no score is better than none. Of equals, the earlier."""
        sign = 1 if self._session.task.direction == "higher" else -1
        valid = [each for each in self._attempts if each.valid]
        return max(valid, key=lambda each: (each.score is not None, sign * (each.score or 0)), default=None)

    def _next_move(self) -> tuple[_Move, _Attempt | None]:
        if self._attempts and (last := self._attempts[-1]).fault and last.debug_depth < _DEEPEST_DEBUG:
            return "debug", last
        best = self._best()
        if best is None or best.fault or sum(each.move == "draft" for each in self._attempts) < _DRAFTS:
            return "draft", None
        return "improve", best

    def _try(self, move: _Move, parent: _Attempt | None) -> None:
        session, number = self._session, len(self._attempts) + 1
        seconds = min(session.seconds_left(), session.task.budget.wall_seconds * _SCRIPT_SHARE)
        plan, script = self._ask(move, parent, seconds)
        job = _scripts.run_script(session, f"attempts/{number}/solution.py", script, seconds)
        score, fault = _scripts.validation_score(job), ""
        if job.state is not JobState.SUCCEEDED:
            fault = f"its job ended as {job.state}"
        elif problems := session.problems():
            fault = f"its file is not valid: {bounded(problems, 600)}"
        attempt = _Attempt(
            number=number,
            move=move,
            parent=parent.number if parent else None,
            debug_depth=parent.debug_depth + 1 if parent and move == "debug" else 0,
            plan=plan,
            script=script,
            output=describe_job(job, 4000),
            valid=not fault,
            score=score,
            fault=fault or f"it printed no finite {_scripts.SCORE_LABEL}" * (score is None),
        )
        self._attempts.append(attempt)
        session.report(f"Attempt {number}, {attempt.title.lower()}: {attempt.verdict}")
        if attempt.valid:
            copy(session.run, session.artifact, _kept(attempt))
        if self._best() is not attempt:
            self._put_best_in_place()
        session.run.write(_JOURNAL, _ATTEMPTS.dump_json(self._attempts, indent=1))

    def _put_best_in_place(self) -> None:
        """A deadline submits the latest valid artifact, so that must be the best."""
        while best := self._best():
            try:
                return copy(self._session.run, _kept(best), self._session.artifact)
            except Refused as refusal:
                if refusal.code != "not_found":
                    raise
                best.valid, best.fault = False, "a later script deleted its file"
        return None

    def _ask(self, move: _Move, parent: _Attempt | None, seconds: float) -> tuple[str, str]:
        history = [f"- {each.number}. {each.plan[:300]} Result: {each.verdict}" for each in self._attempts]
        background = [self._surroundings, *["\n".join(["## Attempts so far", *history])] * bool(history)]
        request = "Draft a new solution. Keep it simple, and unlike the attempts so far."
        if parent:
            background.append(f"## Output of attempt {parent.number}\n{parent.output}")
            request = f"## Attempt {parent.number}\n```python\n{parent.script}```\n\n" + (
                f"Debug it: {parent.fault}. Give the whole corrected script."
                if move == "debug"
                else f"Improve it: it is the best so far, with {parent.verdict}. Make one change that is likely "
                "to help, and give the whole script."
            )
        request += f" Validate as the attempts before did, so that scores compare. It may run for {duration(seconds)}."
        complaint = ""
        for _ in range(_MOST_EMPTY_REPLIES):
            conversation = _scripts.conversation(self._session, background, f"{request} {complaint}")
            reply = self._model.ask(_scripts.system_prompt(self._session), conversation)
            plan, script = _scripts.split(reply)
            if script:
                return plan, script
            complaint = _scripts.complaint(reply)
            self._session.report("The model's reply held no whole script")
        raise Stop(f"{_MOST_EMPTY_REPLIES} replies in a row held no script")

    def _write_records(self, ending: str) -> None:
        attempts, best = self._attempts, self._best()
        entries = [
            _records.Entry(
                each.title,
                each.plan,
                f"attempts/{each.number}/solution.py",
                "The script's own.",
                f"{each.verdict[0].upper()}{each.verdict[1:]}.",
                f"{attempts[each.number].title}." if each.number < len(attempts) else ending,
            )
            for each in attempts
        ]
        summary = _records.Summary(
            f"Attempt {best.number}: {best.plan}" if best else "No attempt gave a valid file.",
            f"It was the best with a valid file: {best.verdict}. No test score had a part." if best else "",
            "\n".join(f"- Attempt {each.number}: {each.verdict}" for each in attempts if each is not best),
            f"Each script measures itself, so the best of many scores is optimistic. {ending}",
        )
        _records.write(self._session, entries, summary)


def _kept(attempt: _Attempt) -> str:
    return f"attempts/{attempt.number}/artifact"
