"""`proctor review`: what a person does with a reviewer's token."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from mlproctor_scoring.manuscripts.records import BlindManuscript
    from mlproctor_scoring.manuscripts.rules import Rubric


app = typer.Typer(no_args_is_help=True)

Number = Annotated[int, typer.Argument(metavar="NUMBER", min=0, help="The manuscript's number.")]


@app.command("list")
def list_manuscripts(as_json: AsJson = False) -> None:
    """List the manuscripts under review."""
    with connect() as admin:
        listed = admin.reviews.assignments()
    if as_json:
        print_json(listed)
    else:
        print_table(
            ("number", "reviewed by you"), ((row.number, ("no", "yes")[row.reviewed]) for row in listed)
        )


@app.command()
def show(number: Number, as_json: AsJson = False) -> None:
    """Print a manuscript's brief and text."""
    manuscript = _read(number)
    if as_json:
        print_json(manuscript)
    else:
        say(f"=== The brief\n\n{manuscript.brief}\n=== Manuscript {number}\n\n{manuscript.text}")


@app.command()
def get(
    number: Number,
    folder: Annotated[
        Path, typer.Option("--to", metavar="DIR", help="The folder for the manuscript and the form.")
    ] = Path(),
    as_json: AsJson = False,
) -> None:
    """Download a manuscript with its code, and a form to fill in. An existing form is not overwritten."""
    manuscript = _read(number)
    archive, form = folder / f"manuscript-{number}.zip", folder / f"review-{number}.toml"
    folder.mkdir(parents=True, exist_ok=True)
    with connect() as admin:
        admin.reviews.download(number, archive)
    if not form.exists():
        form.write_text(blank_form(number, manuscript.rubric), encoding="utf-8")
    if as_json:
        print_json({"archive": str(archive), "form": str(form)})
    else:
        say(f"Read {archive}, fill in {form}, and send it with `proctor review submit`.")


@app.command()
def submit(
    form: Annotated[
        Path, typer.Argument(metavar="FORM", help="The form from `proctor review get`, filled in.")
    ],
    as_json: AsJson = False,
) -> None:
    """Send your one review of a manuscript. It cannot be changed afterwards."""
    from mlproctor_scoring.manuscripts.records import StoredReview

    number, review = filled_form(form)
    with connect() as admin:
        stored = admin.reviews.add_review(StoredReview, number, review)
    if as_json:
        print_json(stored)
    else:
        say(f"Your review of manuscript {number} is recorded: {stored.review.decision}.")


def blank_form(number: int, rubric: "Rubric") -> str:
    lines = [f"# {line}" for line in rubric.instructions.splitlines()]
    lines += [f"manuscript = {number}", "", '# "accept" or "reject"', 'decision = ""', ""]
    lines += ["# Between the quotation marks, write freely. Only the summary is required."]
    lines += [f"{name} = '''\n'''" for name in ("summary", "strengths", "weaknesses", "questions")]
    lines += ["", "# Optional; remove the # to answer. Does it make fabricated or unsupported claims?"]
    lines += [
        "# unsupported_claims = false",
        "# How long did the review take?",
        "# minutes = 30",
        "",
        "[scores]",
    ]
    for criterion in rubric.criteria:
        question = " ".join(criterion.question.split())
        lines += [
            f"# {question} From {criterion.low} (worst) to {criterion.high}.",
            f'{criterion.name} = ""',
        ]
    return "\n".join(lines) + "\n"


def filled_form(form: Path) -> tuple[int, dict[str, Any]]:
    import tomllib

    from mlproctor_scoring.manuscripts.lines import MAX_TEXT_BYTES, decode

    with form.open("rb") as file:
        text = decode(file.read(MAX_TEXT_BYTES + 1), form.name)
    try:
        review = tomllib.loads(text)
        json.dumps(review, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise CommandError(f"{form} is not valid TOML: {error}") from None
    number, scores = review.pop("manuscript", None), review.get("scores")
    if type(number) is not int or number < 0 or not isinstance(scores, dict):
        raise CommandError(
            f"{form} lacks `manuscript = NUMBER` or `[scores]`; `proctor review get` writes a form"
        )
    if unanswered := [
        name for name, value in (review | scores).items() if value == "" and name in ("decision", *scores)
    ]:
        raise CommandError(f"{form} has no answer for {', '.join(unanswered)}")
    for name, score in scores.items():
        if isinstance(score, str) and len(score) < 9 and score.strip().removeprefix("-").isdecimal():
            scores[name] = int(score)
    if isinstance(decision := review.get("decision"), str):
        review["decision"] = decision.strip().lower()
    return number, {
        name: value.strip() if isinstance(value, str) else value for name, value in review.items()
    }


def _read(number: int) -> "BlindManuscript":
    from mlproctor_scoring.manuscripts.records import BlindManuscript

    with connect() as admin:
        return admin.reviews.manuscript(BlindManuscript, number)
