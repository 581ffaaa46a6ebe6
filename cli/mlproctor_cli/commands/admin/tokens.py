"""`proctor token`."""

import re
from typing import Annotated

import typer

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json, print_table, say

app = typer.Typer(no_args_is_help=True)

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@app.command()
def create(
    role: Annotated[str, typer.Option(help="team, auditor, reviewer, operator or worker.")],
    name: Annotated[str, typer.Option(help="Who holds it. Team tokens with one name share their runs.")],
    expires_in: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 90s, 12h or 30d.")] = None,
    scope: Annotated[
        list[str] | None,
        typer.Option(help="Limit a team or a reviewer to this task, or a worker to this pool. Repeatable."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    from mlproctor_cli.remote import Remote

    seconds = None if expires_in is None else _seconds(expires_in)
    with Remote() as remote:
        if scope and role != "worker":
            # Not refused, since a token may be made ahead of its task.
            installed = {task["id"] for task in remote.get("/v1/tasks")}
            for task in sorted(set(scope) - installed):
                complain(f"warning: no task called {task!r} is installed; `proctor task list` shows them")
        token = remote.post(
            "/v1/tokens", {"role": role, "name": name, "scope": scope or None, "expires_in": seconds}
        )
    if as_json:
        print_json(token)
    else:
        say(token["token"])


@app.command("list")
def list_tokens(
    run: Annotated[str | None, typer.Option(help="List this run's tokens instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """List tokens, without their secrets."""
    from mlproctor_cli.remote import Remote

    with Remote() as remote:
        tokens = remote.get("/v1/tokens", run=run)
    if as_json:
        print_json(tokens)
    else:
        columns = ("id", "role", "name", "scope", "expires_at", "revoked_at")
        rows = (token | {"scope": token["scope"] and ",".join(token["scope"])} for token in tokens)
        print_table(columns, ([row[column] for column in columns] for row in rows))


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="From `proctor token list`.")],
    as_json: AsJson = False,
) -> None:
    """Revoke a token, and the tokens of the runs that it began."""
    from mlproctor_cli.remote import Remote, segment

    with Remote() as remote:
        token = remote.delete(f"/v1/tokens/{segment(token_id)}")
    if as_json:
        print_json(token)
    else:
        say(f"The {token['role']} token of {token['name']} is revoked.")


def _seconds(text: str) -> float:
    if found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) *([smhd]?)", text.strip().lower()):
        return float(found[1]) * _UNITS[found[2]]
    raise CommandError(f"--expires-in {text!r} is not a length of time; write it like 90s, 45m, 12h or 30d")
