import re

import pytest
import typer
from typer.testing import CliRunner

from mlproctor_cli.main import app
from mlproctor_cli.output.help_text import SECTIONS
from tests.docs.pages import PAGES

PLACED = " ".join(SECTIONS.values()).split()


def help_of(*group):
    return CliRunner().invoke(app, [*group, "--help"]).output.partition("Show this message and exit.")[2]


def listed(text):
    return re.findall(r"^  ([a-z-]+)", text, re.MULTILINE)


def test_help_lists_every_command_once_under_its_heading():
    text = help_of()
    assert re.findall(r"^(\w.*):$", text, re.MULTILINE) == list(SECTIONS)
    assert listed(text) == PLACED
    assert sorted(PLACED) == sorted(typer.main.get_command(app).commands)


@pytest.mark.parametrize("group", [(), ("task",)])
def test_help_cuts_no_description_short(group):
    assert len(listed(text := help_of(*group))) > 10
    assert "..." not in text


def test_the_manual_has_the_order_of_the_help():
    headings = re.findall(r"^### proctor ([a-z-]+)", PAGES["docs/commands.md"].text, re.MULTILINE)
    assert list(dict.fromkeys(headings)) == PLACED
