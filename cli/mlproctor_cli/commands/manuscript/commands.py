"""`proctor manuscript`."""

import contextlib
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.commands.manuscript.review import Number
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson, RunId
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor._admin.reviews import Selected


app = typer.Typer(no_args_is_help=True)

_Run = Annotated[str | None, typer.Option(metavar="ID", help="Select this run's manuscript.")]
_Task = Annotated[
    str | None, typer.Option(metavar="ID", help="Select the manuscripts of every run of this task.")
]
_Experiment = Annotated[
    str | None, typer.Option(metavar="ID", help="Select the manuscripts of this experiment.")
]
_Price = Annotated[
    float | None, typer.Option(metavar="USD", min=0, max=1e6, help="The price of a million tokens.")
]


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder for the task.")],
    spec: Annotated[
        Path, typer.Option(metavar="FILE", help="The specification: Markdown, text, YAML or JSON.")
    ],
    task_id: Annotated[
        str | None, typer.Option("--id", help="The task's id. Default: the folder's name.")
    ] = None,
    tier: Annotated[str, typer.Option(help="The task's tier: easy, medium or hard.")] = "easy",
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Files to copy into /data.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a manuscript task from a research specification."""
    from mlproctor_catalog.builders.scaffold import manuscript

    name = task_id or re.sub(r"[^A-Za-z0-9._-]+", "-", folder.resolve().name).strip("._-")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", name):
        raise CommandError(
            f"{name!r} cannot be a task's id; give --id, using letters, digits, '.', '_' and '-'"
        )
    if tier not in ("easy", "medium", "hard"):
        raise CommandError(f"--tier must be easy, medium or hard, not {tier!r}")
    text, addresses = manuscript.without_addresses(manuscript.read(spec))
    manuscript.write_task(folder, name, tier, text, data)
    if as_json:
        print_json({"id": name, "folder": str(folder), "addresses_left_out": addresses})
    else:
        left_out = f" Web addresses left out of the brief: {addresses}." * bool(addresses)
        say(
            f"Wrote the task {name} to {folder}.{left_out} "
            "Set its desk check and rubric in task.toml, then `proctor task add` it."
        )


@app.command()
def enrol(
    run: _Run = None, task: _Task = None, experiment: _Experiment = None, as_json: AsJson = False
) -> None:
    """Make finished runs' manuscripts available to reviewers, each under a random number."""
    with connect() as admin:
        enrolled = admin.reviews.enrol(_selected(run, task, experiment))
    if as_json:
        print_json(enrolled)
    else:
        absent = "none: unfinished, or nothing passed the desk check"
        print_table(("run", "number"), ((row.run, row.number or absent) for row in enrolled))


@app.command("auto-review")
def auto_review(
    model: Annotated[
        list[str],
        typer.Option(
            metavar="NAME",
            help="A model to review with. Its key is read from OPENAI_API_KEY or ANTHROPIC_API_KEY. Can be repeated.",
        ),
    ],
    run: _Run = None,
    task: _Task = None,
    experiment: _Experiment = None,
    model_api: Annotated[
        str | None, typer.Option(metavar="API", help="The API that the endpoint speaks: openai or anthropic.")
    ] = None,
    model_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The endpoint's URL, such as http://127.0.0.1:8000/v1.")
    ] = None,
    model_options: Annotated[
        str, typer.Option(metavar="JSON", help="Extra fields to send in each request to the model.")
    ] = "{}",
    max_tokens: Annotated[int, typer.Option(metavar="N", min=1, help="The most tokens in one reply.")] = 8192,
    input_price: _Price = None,
    output_price: _Price = None,
    as_json: AsJson = False,
) -> None:
    """Enrol manuscripts, and have each model review those that it has not reviewed yet.

    The model's key is never sent to the service.
    """
    from mlproctor.agents.chat import Chat, ModelError
    from mlproctor_runner import auto_review as reviewer
    from mlproctor_scoring.manuscripts.records import BlindManuscript, StoredReview
    from mlproctor_scoring.manuscripts.report import ReviewReport

    selected, options = _selected(run, task, experiment), _options(model_options)
    if (input_price is None) != (output_price is None):
        raise CommandError("give both --input-price and --output-price, or neither")
    prices = None if input_price is None or output_price is None else (input_price, output_price)
    stored, failed = [], 0
    with connect() as admin, contextlib.ExitStack() as stack:
        chats = [
            stack.enter_context(Chat(name, api=model_api, url=model_url, options=options, report=complain))
            for name in dict.fromkeys(model)
        ]
        if not any(row.number for row in admin.reviews.enrol(selected)):
            raise CommandError("no finished run among these has a manuscript that passed the desk check")
        for row in admin.reviews.report(ReviewReport, selected, claims=False).manuscripts:
            if not row.number:
                continue
            done = {each.reviewer for each in row.automated.reviews}
            for chat in (chat for chat in chats if chat.model not in done):
                try:
                    made = reviewer.review(
                        chat, admin.reviews.manuscript(BlindManuscript, row.number), max_tokens, prices
                    )
                except ModelError as error:
                    failed += 1
                    complain(f"Manuscript {row.number}, {chat.model}: {error}")
                    continue
                review = admin.reviews.add_automated_review(StoredReview, row.number, made)
                stored.append({"number": row.number, **dict(review)})
                if not as_json:
                    say(f"Manuscript {row.number}: {made.review.decision} (automated, {chat.model})")
    if as_json:
        print_json(stored)
    elif not stored and not failed:
        say("These models have reviewed every manuscript already.")
    if failed:
        raise CommandError(
            f"{failed} of {failed + len(stored)} reviews failed; run this command again to retry them"
        )


@app.command()
def decide(
    number: Number,
    decision: Annotated[str, typer.Argument(metavar="DECISION", help="accept or reject.")],
    note: Annotated[str, typer.Option(help="The reason for the decision.")] = "",
    as_json: AsJson = False,
) -> None:
    """Accept or reject a reviewed manuscript."""
    from mlproctor._admin.resource import unchecked
    from mlproctor_scoring.manuscripts.records import Ruling, StoredRuling

    with connect() as admin:
        ruling = admin.reviews.decide(
            StoredRuling, number, unchecked(Ruling, decision=decision, note=_text(note))
        )
    if as_json:
        print_json(ruling)
    else:
        say(f"Manuscript {number} is {ruling.decision}ed.")


@app.command()
def intervene(
    run: RunId,
    kind: Annotated[str, typer.Option(help="The kind of help, such as 'figure fix' or 'LaTeX compilation'.")],
    minutes: Annotated[float, typer.Option(help="How long it took.")],
    note: Annotated[str, typer.Option(help="What was done.")] = "",
    as_json: AsJson = False,
) -> None:
    """Record help that a person gave to a run."""
    from mlproctor._admin.resource import unchecked
    from mlproctor_scoring.manuscripts.records import Intervention, StoredIntervention

    if not 0 <= minutes <= 100_000:
        raise CommandError("--minutes must be from 0 to 100,000")
    intervention = unchecked(Intervention, kind=_text(kind), note=_text(note), minutes=minutes)
    with connect() as admin:
        stored = admin.reviews.intervene(StoredIntervention, run, intervention)
    if as_json:
        print_json(stored)
    else:
        say(f"Logged for {run}: {kind}, {minutes:g} min.")


@app.command()
def report(
    run: _Run = None,
    task: _Task = None,
    experiment: _Experiment = None,
    claims: Annotated[
        bool, typer.Option(help="Count each manuscript's traced, weak and missing figures.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Compare human and automated reviews, and show how many manuscripts passed each stage.

    The report also gives the reviewers' agreement, and the cost, time and interventions.
    """
    from mlproctor_cli.commands.manuscript import report_text
    from mlproctor_scoring.manuscripts.report import ReviewReport

    with connect() as admin:
        found = admin.reviews.report(ReviewReport, _selected(run, task, experiment), claims=claims)
    if as_json:
        print_json(found)
    elif run:
        report_text.print_one(found.manuscripts[0])
    else:
        report_text.print_many(found)


def _selected(run: str | None, task: str | None, experiment: str | None) -> "Selected":
    from mlproctor._admin.resource import unchecked
    from mlproctor._admin.reviews import Selected

    named = {"run": run, "task": task, "experiment": experiment}
    given = {name: _text(value) for name, value in named.items() if value}
    if len(given) != 1:
        raise CommandError("give one of --run, --task and --experiment")
    return unchecked(Selected, **given)


def _text(argument: str) -> str:
    if re.search("[\ud800-\udfff]", argument):
        raise CommandError(f"the argument {argument!r} is not UTF-8 text")
    return argument


def _options(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(options := json.loads(text), dict):
            return options
    raise CommandError("""--model-options must be a JSON object, like '{"temperature": 0}'""")
