"""Commands and the runner reach the service through the typed client, which alone knows the paths."""

import ast
from pathlib import Path

import pytest

import mlproctor_cli.commands
import mlproctor_runner


def spelt_paths(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    helps = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "help"]
    texts = (node for node in nodes if isinstance(node, ast.Constant) and node not in helps)
    return [f"{file}:{text.lineno}" for text in texts if "/v1/" in str(text.value)]


@pytest.mark.parametrize(
    "package", [mlproctor_cli.commands, mlproctor_runner], ids=lambda each: each.__name__
)
def test_no_path_of_the_api_is_spelt_out(package):
    files = list(Path(package.__file__).parent.rglob("*.py"))
    assert files
    assert [place for file in files for place in spelt_paths(file)] == []
