"""The commands for manuscripts, their reviews and their claims."""

import typer

from mlproctor_cli.commands.manuscript import claims, commands, review

app = typer.Typer()
app.command()(claims.claims)
app.add_typer(commands.app, name="manuscript", help="Make manuscript tasks, and have their papers reviewed.")
app.add_typer(review.app, name="review", help="Review manuscripts blind, with a reviewer's token.")
