"""`proctor token`."""

import re
from typing import Annotated

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import as_sent, complain, print_json, print_table, say

app = typer.Typer(no_args_is_help=True)

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@app.command()
def create(
    role: Annotated[str, typer.Option(help="The token's role: team, auditor, reviewer, operator or worker.")],
    name: Annotated[
        str, typer.Option(help="The holder's name. Team tokens with the same name share their runs.")
    ],
    expires_in: Annotated[
        str | None, typer.Option(metavar="TIME", help="How long the token lasts, such as 90s, 12h or 30d.")
    ] = None,
    scope: Annotated[
        list[str] | None,
        typer.Option(
            help="Limit a team or a reviewer to this task, or a worker to this pool. Can be repeated."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create a token and print it. It cannot be shown again."""
    from mlproctor._admin.resource import unchecked
    from mlproctor._admin.tokens import TokenRequest

    seconds = None if expires_in is None else _seconds(expires_in)
    with connect() as admin:
        if scope and role != "worker":
            # Not refused, since a token may be made ahead of its task.
            installed = {task.id for task in admin.tasks.all()}
            for task in sorted(set(scope) - installed):
                complain(
                    f"warning: no task called {task!r} is installed; `proctor task list` shows those that are"
                )
        token = admin.tokens.create(
            unchecked(TokenRequest, role=role, name=name, scope=scope or None, expires_in=seconds)
        )
    if as_json:
        print_json(token)
    else:
        say(token.token)


@app.command("list")
def list_tokens(
    run: Annotated[str | None, typer.Option(help="List this run's tokens instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """List tokens, without their secrets."""
    with connect() as admin:
        tokens = admin.tokens.all(run)
    if as_json:
        print_json(tokens)
    else:
        columns = ("id", "role", "name", "scope", "expires_at", "revoked_at")
        rows = (
            (
                each.id,
                each.role,
                each.name,
                each.scope and ",".join(each.scope),
                as_sent(each.expires_at),
                as_sent(each.revoked_at),
            )
            for each in tokens
        )
        print_table(columns, rows)


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="The token's id, from `proctor token list`.")],
    as_json: AsJson = False,
) -> None:
    """Revoke a token, and the tokens of the runs that it began."""
    with connect() as admin:
        token = admin.tokens.revoke(token_id)
    if as_json:
        print_json(token)
    else:
        say(f"The {token.role} token of {token.name} is revoked.")


def _seconds(text: str) -> float:
    if found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) *([smhd]?)", text.strip().lower()):
        return float(found[1]) * _UNITS[found[2]]
    raise CommandError(f"--expires-in {text!r} is not a length of time; write it like 90s, 45m, 12h or 30d")
