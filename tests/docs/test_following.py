import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs import forking, stand_ins
from tests.docs.following import follow
from tests.docs.pages import PAGES, THOROUGH, Page

pytestmark = pytest.mark.system

WITH_STEPS = [
    pytest.param(page, marks=[pytest.mark.thorough] * (page.name in THOROUGH))
    for page in PAGES.values()
    if any(block.is_run for block in page.blocks)
]


@pytest.fixture(scope="module")
def accounts():
    with stand_ins.accounts() as variables:
        yield variables


@pytest.fixture(scope="module")
def reader(tmp_path_factory, accounts):
    """The environment of someone who has started the service as the manual says, and pasted what it printed."""
    (start,) = {
        block.text for page in PAGES.values() for block in page.blocks if block.marker == "keeps running"
    }
    home = tmp_path_factory.mktemp("reader")
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("PROCTOR_", "XDG_DATA_"))
    }
    env |= accounts | {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}",
        "no_proxy": "127.0.0.1",
    }
    env.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))  # or the runtime would be built again
    with (home / "service.log").open("w+") as log:
        command = ["bash", "-c", f"exec {start.strip()} --port 0"]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=log, text=True) as service:
            try:
                pasted = next((line for line in service.stdout if line.split()[:1] == ["export"]), None)
                assert pasted, Path(log.name).read_text()
                shown = subprocess.check_output(
                    ["bash", "-c", f"{pasted}echo $PROCTOR_URL $PROCTOR_TOKEN"], env=env, text=True
                )
                yield env | dict(zip(["PROCTOR_URL", "PROCTOR_TOKEN"], shlex.split(shown), strict=True))
            finally:
                service.terminate()
        assert "Traceback" not in (logged := Path(log.name).read_text()), logged


@pytest.fixture(scope="module")
def shell(reader, tmp_path_factory):
    """The environment of a page's shell, and the descriptors that it inherits."""
    if os.environ.get("TEST_COLD_STARTS"):
        return reader, []
    requests = forking.write_proctor(folder := tmp_path_factory.mktemp("bin"), reader)
    return reader | {"PATH": f"{folder}{os.pathsep}{reader['PATH']}"}, [requests]


@pytest.mark.parametrize("page", WITH_STEPS, ids=repr)
def test_a_reader_can_follow_the_page(page, shell, tmp_path):
    stand_ins.write_public_key(tmp_path / "agent.pub")
    if fault := follow(page, tmp_path, *shell):
        pytest.fail(fault, pytrace=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```sh\ntrue\n```\n\n```sh\nfalse | cat\ntrue\n```\n", "page.md:5"),
        ("```sh\nX=$(false; echo)\n```\n", "exit status 1"),
        ("```python\nx = 0\n```\n\n```python\n1 / x\n```\n", "ZeroDivisionError"),
        ("<!-- not run -->\n```sh\nfalse\n```\n", "exit status 1"),
        ("<!-- file: a/b.sh -->\n```sh\nexit 3\n```\n\n```sh\nsh a/b.sh\n```\n", "exit status 3"),
        ("```sh\necho 1\n```\n\n<!-- output -->\n```text\n2\n```\n", "not printed"),
    ],
)
def test_a_page_that_does_not_work_is_caught(text, cause, tmp_path):
    assert cause in follow(
        Page("page.md", text), tmp_path, {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    )
