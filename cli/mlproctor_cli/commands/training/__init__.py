"""The commands for training by reward."""

import typer

from mlproctor_cli.commands.training import commands, records

app = typer.Typer()
app.add_typer(commands.app)
app.add_typer(
    records.suites,
    name="training-suite",
    help="Split tasks into reward, promotion and final sets for training.",
)
app.add_typer(records.kits, name="kit", help="Store and fetch an agent's prompts, skills and code.")
app.add_typer(
    records.promotions, name="promotion", help="Show or abandon a promotion, which compares two kits."
)
