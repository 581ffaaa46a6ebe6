import re

import typer
from typer.testing import CliRunner

from mlproctor_cli.main import app
from mlproctor_cli.output.help_text import SECTIONS, GroupedCommands
from tests.docs.pages import PAGES

PLACED = " ".join(SECTIONS.values()).split()


def help_of(program):
    return CliRunner().invoke(program, ["--help"]).output.partition("Show this message and exit.")[2]


def listed(text):
    return re.findall(r"^  ([a-z-]+)", text, re.MULTILINE)


def test_help_lists_every_command_once_under_its_heading():
    text = help_of(app)
    assert re.findall(r"^(\w.*):$", text, re.MULTILINE) == list(SECTIONS)
    assert listed(text) == PLACED
    assert sorted(PLACED) == sorted(typer.main.get_command(app).commands)


def test_a_command_that_is_in_no_section_is_listed_last():
    program = typer.Typer(cls=GroupedCommands, rich_markup_mode=None)
    for name in ("novel", "serve", "demo"):
        program.command(name, help="Does it.")(lambda: None)
    text = help_of(program)
    assert listed(text) == ["demo", "serve", "novel"]
    assert "Other commands:\n  novel  Does it." in text


def test_the_manual_has_the_order_of_the_help():
    headings = re.findall(r"^### proctor ([a-z-]+)", PAGES["docs/commands.md"].text, re.MULTILINE)
    assert list(dict.fromkeys(headings)) == PLACED
