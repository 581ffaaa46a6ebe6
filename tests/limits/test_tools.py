"""The limits of the tools, as the capped service carries them out over MCP, and of the agents."""

import pytest

from mlproctor import operations as ops
from mlproctor.tools import Dispatcher
from mlproctor_controller.limits import MIB
from tests.limits.capping import python
from tests.limits.excess import sparse
from tests.limits.rows import case, limit
from tests.support.models import ScriptedModel, call, use_key
from tests.support.pictures import png

FOOTER = 300  # what says where to go on, and the time left


def use(service, tool, **arguments):
    body = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": tool, "arguments": arguments},
    }
    reply = service.request(
        "POST", "/mcp", service.run.token, json=body, headers={"Accept": "application/json"}
    )
    result = reply.json()["result"]
    return result.get("isError", False), result["content"][0]["text"]


@pytest.fixture(scope="module")
def _files(confined):
    confined.run.write("lines", b"a line of text.\n" * (40 * MIB // 16))
    confined.run.write("line", b"x" * 40 * MIB)


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize(
    ("tool", "arguments", "most", "mark"),
    [
        case(
            "A tool's reply",
            "view_file",
            {"path": "lines", "line_count": 10**9},
            12_000,
            "go on with start_line",
            part="a file",
        ),
        case(
            "A tool's reply",
            "view_file",
            {"path": "line"},
            2000,
            "characters left out",
            part="a line",
        ),
        case(
            "A tool's reply",
            "shell",
            {"command": "cat lines"},
            12_000,
            "left out",
            part="output",
        ),
    ],
)
def test_a_long_reply_is_cut_and_says_so(capped, tool, arguments, most, mark):
    failed, text = use(capped, tool, **arguments)
    assert (failed, most // 2 < len(text) < most + FOOTER, mark in text) == (False, True, True), text[-500:]


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        case(
            "A file that a tool edits",
            "replace_text",
            {"old_text": "a", "new_text": "b"},
            "larger than 8 MiB",
            part="replace",
        ),
        case(
            "A file that a tool edits",
            "edit_lines",
            {"start_line": 1, "end_line": 1, "new_text": ""},
            "larger than 8 MiB",
            part="edit",
        ),
        case(
            "The part of a file that `view_file` shows",
            "view_file",
            {"start_line": 2 * MIB + 2},
            "more than 32 MiB into",
        ),
    ],
)
def test_a_large_file_is_refused(capped, tool, arguments, cause):
    failed, text = use(capped, tool, path="lines", **arguments)
    assert (failed, cause in text) == (True, True), text


@limit("The variables that `shell` carries over")
def test_a_variable_that_does_not_fit_is_named_and_the_others_are_kept(capped, run):
    tools = Dispatcher.for_run(run)
    export = "export A=$(printf %029000d 0) B=$(printf %02000d 0) C=kept"
    assert "B does not carry over" in tools.dispatch("shell", {"command": export}).text
    assert tools.dispatch("shell", {"command": "echo ${#A} ${#B} $C"}).reply.stdout == "29000 0 kept\n"


@limit("A picture that `view_file` opens")
def test_a_picture_of_too_many_pixels_is_refused_undecoded(capped, run):
    run.write("wide.png", png(10_001, 10_000, rows=1))
    assert (
        "more than 100,000,000 pixels"
        in Dispatcher.for_run(run).dispatch("view_file", {"path": "wide.png"}).text
    )


@limit("A picture that `view_file` opens")
def test_a_picture_of_too_many_bytes_is_refused_unread(capped, run):
    run.write("long.png", png(1, 1))
    run.job(["truncate", "-s", "257M", "long.png"], wait=True)
    assert "more than 256 MiB" in Dispatcher.for_run(run).dispatch("view_file", {"path": "long.png"}).text


@limit("A tool's `wait`")
def test_a_long_wait_is_cut(capped, run):
    waits = []

    def hurried(request):
        if isinstance(request, ops.JobStatus):
            waits.append(request.wait)
            request = request.model_copy(update={"wait": 0})
        return capped.operator.call(request)

    job = run.job(["sleep", "300"])
    assert not Dispatcher(hurried, run.id).dispatch("poll_job", {"job": job.job, "wait": 1e18}).is_error
    assert sum(waits) == 600
    job.cancel()


@limit("ReAct's notes")
def test_long_notes_are_refused_and_the_earlier_ones_stay(capped, run, tmp_path, monkeypatch):
    use_key(monkeypatch)
    steps = [call("notes", text="a" * 6000), call("notes", text="b" * 6001), call("finish"), call("finish")]
    with ScriptedModel("openai", *steps) as model:
        env = {"PROCTOR_URL": capped.url, "PROCTOR_TOKEN": run.token, "PROCTOR_RUN": run.id}
        names = model.settings().variables()
        env |= {
            names[name]: str(value)
            for name, value in vars(model.settings()).items()
            if name.startswith("model") and value
        }
        python(tmp_path, "-m", "mlproctor.agents", "react", env=env)
    assert "the notes may hold 6000 characters, and these have 6001" in model.shown()
    assert run.read("NOTES.md") == b"a" * 6000


@limit("A kit")
def test_a_folder_with_a_huge_file_is_refused_as_a_kit_unread(tmp_path):
    (tmp_path / "kit").mkdir()
    sparse(tmp_path / "kit/weights")
    code = "from mlproctor.training import BadArgument, Kit\ntry: Kit.read('kit')\nexcept BadArgument as e: print(e)"
    assert "1000 files and 4 MiB" in python(tmp_path, "-c", code)
