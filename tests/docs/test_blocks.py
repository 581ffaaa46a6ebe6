"""What can be checked of a block without running it."""

import ast
import importlib
import itertools
import json
import re
import shlex
import tomllib

import pytest
import typer

from scripts.references.commands import is_group, walk
from tests.docs.pages import DATA, PAGES, RUNNABLE, THOROUGH

COMMANDS = dict(walk())
each_page = pytest.mark.parametrize("page", PAGES.values(), ids=repr)


def calls(text):
    """The words of each `proctor` command in a shell's text."""
    for line in text.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for is_operator, group in itertools.groupby(
            lexer, lambda word: set(word) <= set("();<>|&") and bool(word)
        ):
            words = [word.removeprefix(".venv/bin/") for word in group]
            if not is_operator and "proctor" in words:
                yield words[words.index("proctor") :]


def resolve(words):
    """The command or group that the words name, and the words that are left for it."""
    name, rest = words[0], words[1:]
    while is_group(COMMANDS[name]) and rest and not rest[0].startswith("-"):
        name, rest = f"{name} {rest[0]}", rest[1:]
        assert name in COMMANDS, f"there is no `{name}`"
    return COMMANDS[name], rest


def parse(text):
    for words in calls(text):
        command, rest = resolve(words)
        if not {"--help", "--version"} & set(rest):
            try:
                command.make_context(command.name, rest)
            except typer.BadParameter as error:
                if "does not exist" not in str(error):  # a file that the reader would have
                    raise


@each_page
def test_no_block_goes_unrun_without_saying_why(page):
    for at, block in enumerate(page.blocks):
        place = f"{page}:{block.line}"
        assert block.language in RUNNABLE | DATA, (
            f"{place} needs one of the languages {sorted(RUNNABLE | DATA)}"
        )
        if block.marker == "file":
            assert any(later.is_run for later in page.blocks[at:]), (
                f"{place} is saved, and nothing is run after it"
            )
        elif block.marker == "output":
            assert block.language in DATA, place
            assert any(earlier.is_run for earlier in page.blocks[:at]), f"{place} is the output of nothing"
        elif block.language in DATA:
            assert not re.search(r"^(\$ )?proctor ", block.text, re.MULTILINE), f"{place} holds a command"


@each_page
def test_every_command_in_a_block_parses(page):
    for block in page.blocks:
        if block.language == "sh" and (not block.is_run or page.name in THOROUGH):
            parse(block.text)


@each_page
def test_a_command_in_a_sentence_and_its_options_exist(page):
    for span in page.code_spans:
        if span.startswith("proctor "):
            command, rest = resolve(span.split())
            known = {name for each in command.params for name in each.opts + each.secondary_opts} | {"--help"}
            assert {word for word in rest if word.startswith("--")} <= known, span


@each_page
def test_python_compiles_and_imports_what_exists_and_settings_parse(page):
    for block in page.blocks:
        if block.language == "python":
            for node in ast.walk(ast.parse(block.text, f"{page}:{block.line}")):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("mlproctor"):
                    module = importlib.import_module(node.module)
                    assert [each.name for each in node.names if not hasattr(module, each.name)] == []
        elif block.language == "toml":
            tomllib.loads(block.text)
        elif block.language == "json" and block.marker == "file":
            json.loads(block.text)


@each_page
def test_every_row_of_a_table_has_a_cell_for_each_column(page):
    """Markdown pads a short row in silence, which moves its cells under the wrong headings."""
    for is_table, rows in itertools.groupby(page.text.splitlines(), lambda line: line.startswith("|")):
        if is_table:
            widths = {row: len(re.findall(r"(?<!\\)\|", row)) for row in rows}
            header = next(iter(widths.values()))
            assert [row for row, width in widths.items() if width != header] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("proctor task polish x", "there is no `proctor task polish`"),
        ("KEY=$(proctor audit key --every)", "No such option"),
        ("cd x && proctor task grant \\\n    x  # --team y", "Missing"),
        ("docker compose exec grader proctor doctor now | cat", "unexpected extra argument"),
    ],
)
def test_a_wrong_command_is_caught(text, cause):
    with pytest.raises(Exception, match=cause):
        parse(text)
