"""One script, run once. The model never sees how it went."""

from mlproctor.agents import _records, _scripts
from mlproctor.agents._model import BudgetedModel, Stop
from mlproctor.agents._session import Session
from mlproctor.tools._action import duration
from mlproctor.tools._jobs import describe_job

STEPS = 3
"""It is asked again only if its reply holds no script."""
_PATH = "one_shot.py"


def work(session: Session, model: BudgetedModel) -> None:
    try:
        # A resumed agent gets no second shot.
        earlier = session.read(_PATH) if model.spent.reports else None
        plan, script = ("The script from before a restart.", earlier) if earlier else _ask(session, model)
    except Stop as stop:
        session.report(f"Stopping: {stop}")
        _records.write(session, [], _records.Summary("", "", "", f"The model gave no script: {stop}."))
        return
    session.report(f"Running the model's script: {plan[:200]}")
    job = _scripts.run_script(session, _PATH, script, session.seconds_left())
    outcome, score = describe_job(job, 2000), _scripts.validation_score(job)
    session.report(outcome.partition("\n")[0])
    validation = "The script printed no score." if score is None else f"The script's own: {score:g}."
    result = f"{session.submit()}\n\n{outcome}"
    _records.write(
        session,
        [_records.Entry("The one script", plan, f"Wrote and ran {_PATH}.", validation, result, "")],
        _records.Summary(plan, "It was the only one.", "", "The script was never corrected or improved."),
    )


def _ask(session: Session, model: BudgetedModel) -> tuple[str, str]:
    _scripts.keep_starter(session)
    background, complaint = [_scripts.look_around(session)], ""
    while True:
        request = (
            f"Write the script. It runs once, for at most {duration(session.seconds_left())}. {complaint}"
        )
        reply = model.ask(
            _scripts.system_prompt(session), _scripts.conversation(session, background, request)
        )
        plan, script = _scripts.split(reply)
        if script:
            return plan, script
        complaint = _scripts.complaint(reply)
        session.report("The model's reply held no whole script")
