import asyncio
import json

import jsonschema
import pytest

from mlproctor import AsyncClient, Client, Unreachable
from mlproctor import operations as ops
from mlproctor.tools import (
    TOOLS,
    AsyncDispatcher,
    Dispatcher,
    _files,
    anthropic_tools,
    json_schemas,
    openai_tools,
)
from mlproctor.tools._table import ALL_TOOLS

# Fields of google.ai.generativelanguage.v1beta.Schema, which has no exclusive bounds and no additionalProperties.
GEMINIS_KEYWORDS = {
    *("type", "description", "default", "enum", "properties", "required"),
    *("minLength", "maxLength", "pattern", "minimum", "maximum"),
}


@pytest.fixture(scope="module")
def run(service):
    return service.begin()


@pytest.fixture(scope="module")
def call(run):
    return lambda tool, **arguments: Dispatcher.for_run(run).dispatch(tool, arguments)


def test_every_operation_is_offered_or_deliberately_withheld():
    offered = {tool.operation for tool in ALL_TOOLS.values()}
    assert set(ops.OPERATIONS) - offered == {"ping", "begin", "report"}


def test_schemas_are_plain_json_schema_and_name_no_run():
    for name, schema in json_schemas(ALL_TOOLS.values()).items():
        jsonschema.Draft202012Validator.check_schema(schema)
        assert schema["description"], name
        assert not {"run", "base64", "request_id", "if_sha256"} & set(schema["properties"])
        for field in schema["properties"].values():
            assert {"type", "description"} <= set(field)
            assert set(field) <= GEMINIS_KEYWORDS, name
        assert set(schema) <= GEMINIS_KEYWORDS, name
    assert [tool["function"]["parameters"] for tool in openai_tools()] == [
        tool["input_schema"] for tool in anthropic_tools()
    ]


def test_descriptions_and_bounds_come_from_the_operations():
    assert TOOLS["cancel_job"].description == ops.Cancel.__doc__
    seconds = TOOLS["shell"].input_schema["properties"]["seconds"]
    assert seconds["description"] == ops.StartJob.model_fields["seconds"].description
    assert seconds["minimum"] == 0


def test_a_whole_run_is_scored_through_the_tools(service):
    run = service.begin()
    tools = Dispatcher.for_run(run)
    task = tools.dispatch("task")
    assert run.task().brief.strip() in task.text
    assert "Submissions left: 2." in task.text.splitlines()[-1]
    assert "sample_submission.csv (" in tools.dispatch("list_files", '{"path": "/data"}').text
    assert tools.dispatch("submit").error == "no_artifact"
    copied = tools.dispatch(
        "shell", {"command": "cp /data/sample_submission.csv submission.csv", "wait": 600}
    )
    assert "succeeded, exit code 0" in copied.text
    assert tools.dispatch("validate").text.startswith("The file is valid.")
    submitted = tools.dispatch("submit", {"wait": 600})
    assert "Submissions left: 1." in submitted.text
    assert not submitted.done
    assert submitted.reply.raw_score in tools.dispatch("submissions").text
    assert tools.dispatch("finish").done
    assert f"scored {service.finished(run).raw_score}" in submitted.text
    late = tools.dispatch("write_file", {"path": "late", "content": ""})
    assert (late.error, late.done) == ("run_closed", True)


@pytest.mark.parametrize(
    ("tool", "arguments", "error", "says"),
    [
        ("begin", {"task": "x"}, "unknown_tool", "The tools are: task, status"),
        (None, {}, "unknown_tool", "no tool None"),
        ("shell", '{"command": "ls', "bad_arguments", "not JSON"),
        ("shell", "[" * 100_000, "bad_arguments", "not JSON"),
        ("shell", '["ls"]', "bad_arguments", "a JSON object"),
        ("shell", {"cmd": "ls"}, "bad_arguments", "shell(command: string, seconds?: number"),
        ("shell", {"command": "ls", "seconds": 0}, "bad_arguments", "greater than 0"),
        ("shell", {"command": "ls", "seconds": True}, "bad_arguments", "seconds"),
        ("shell", '{"command": "ls", "wait": NaN}', "bad_arguments", "wait"),
        ("shell", {"command": "a\0b"}, "bad_arguments", "NUL"),
        ("status", {"run": "another"}, "bad_arguments", "run: there is no such argument"),
        ("status", '{"\\ud800": 1}', "bad_arguments", "Call it as status()"),
        ("write_file", '{"path": "a", "content": "\\ud800"}', "bad_arguments", "not valid Unicode"),
        ("write_file", {"path": "/data/a", "content": ""}, "forbidden", "/data"),
        ("view_file", {"path": "absent"}, "not_found", "absent"),
        ("poll_job", {"job": "invented"}, "not_found", "job"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_malformed_or_refused_call_is_told_to_the_model(run, tool, arguments, error, says):
    seen = Dispatcher.for_run(run).dispatch(tool, arguments)
    assert (seen.error, seen.is_error) == (error, True)
    assert says in seen.text
    assert "Time left" in seen.text


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        None,
        "null",
        {"path": None},
        json.dumps("{}"),
        '{"path": "/work/"}',
        {"path": "."},
        {"path": "/data"},
    ],
)
def test_harmless_habits_of_models_are_understood(run, arguments):
    assert Dispatcher.for_run(run).dispatch("list_files", arguments).error is None


def test_output_keeps_its_head_and_tail_and_a_progress_bar_its_last_state(run):
    command = r"seq 100000; printf '10%%\r\033[1m100%%\033[0m\r\nboom' >&2; exit 3"
    seen = Dispatcher.for_run(run, max_characters=600).dispatch("shell", {"command": command, "wait": 600})
    assert "failed, exit code 3" in seen.text
    assert "stdout:\n1\n2\n" in seen.text
    assert "characters left out" in seen.text
    assert "99999\n100000\nstderr:\n100%\nboom" in seen.text
    assert len(seen.text) < 900


def test_a_long_job_is_started_polled_and_cancelled(call):
    job = call("start_job", command="sleep 600").reply.job
    assert "Use poll_job or cancel_job" in call("poll_job", job=job, wait=0.1).text
    call("cancel_job", job=job)
    assert call("poll_job", job=job, wait=600).reply.state == "cancelled"


def test_a_job_that_is_not_in_the_background_holds_up_later_ones_and_status_lists_both(call):
    first = call("start_job", command="sleep 600", background=False).reply.job
    later = call("shell", command="echo\nls", wait=0.1)
    assert "is queued. Later commands wait for it" in later.text
    lines = call("status").text.splitlines()
    assert lines[1].startswith(f"Job {first} is ")
    assert lines[2] == f"Job {later.reply.job} is queued: echo ls"
    call("cancel_job", job=first)
    assert call("poll_job", job=later.reply.job, wait=600).reply.state == "succeeded"


@pytest.mark.parametrize(
    ("then", "says"),
    [
        (b"line\n" * 20_001, "20001\tline"),
        (b"enil\n" * 20_001, "changed while"),
        (b"line\n", "changed while"),
    ],
    ids=["grown", "rewritten", "cut short"],
)
def test_a_log_may_grow_while_it_is_viewed(run, then, says):
    def call(request):
        if request.op == "read" and request.offset:
            run.write("log", then)
        return run._client.call(request)

    run.write("log", b"line\n" * 20_000)
    assert says in Dispatcher(call, run.id).dispatch("view_file", {"path": "log", "start_line": 20_000}).text


def test_a_long_folder_is_paged(run):
    names = [f"{number:02}-{'x' * 60}" for number in range(7)]
    for name in names:
        run.write(f"many/{name}", "")
    tools, seen, after = Dispatcher.for_run(run, max_characters=200), [], ""
    while after is not None:
        lines = tools.dispatch("list_files", {"path": "many", "after": after}).text.splitlines()[:-2]
        after = lines.pop().split('"')[1] if lines[-1].startswith("[There is more") else None
        assert len(lines) <= 2
        seen += [line.split()[0] for line in lines]
    assert seen == names


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (b"a\r\nb\r\n", ["a", "b"]),
        (b"a\rb", ["a", "b"]),
        (b"\xef\xbb\xbfa\n\nb", ["a", "", "b"]),
        ("é\nb\n".encode("utf-16"), ["é", "b"]),
        (b"caf\xe9\n", [r"caf\xe9"]),
        ("a\u2028b\x0cc\n".encode(), ["a\u2028b\x0cc"]),
    ],
)
def test_a_file_is_viewed_however_it_was_saved(run, call, content, lines):
    run.write("viewed", content)
    numbered = "".join(f"{number}\t{line}\n" for number, line in enumerate(lines, 1))
    assert call("view_file", path="viewed").text.startswith(
        f"{numbered}[Lines 1 to {len(lines)} of {len(lines)}]"
    )


def test_a_large_file_is_viewed_in_part_and_never_edited_in_part(run, call, monkeypatch):
    content = "".join(f"é{number}\n" for number in range(1, 100_001)).encode()
    run.write("large", content)
    seen = call("view_file", path="large", start_line=20_000, line_count=2).text
    assert seen.startswith("20000\té20000\n20001\té20001\n[Lines 20000 to 20001 of a file of")
    assert "go on with start_line=20002" in seen
    assert "has only 100000 lines" in call("view_file", path="large", start_line=100_001).text
    monkeypatch.setattr(_files, "MOST_EDITED_BYTES", 2**16)
    monkeypatch.setattr(_files, "MOST_SCANNED_BYTES", 2**16)
    assert "sed or tail" in call("view_file", path="large", start_line=90_000).text
    assert "is larger than" in call("edit_lines", path="large", start_line=1, end_line=1, new_text="x").text
    assert run.read("large") == content
    run.write("one-line", "x" * 200_000)
    assert len(call("view_file", path="one-line").text) < 2500


@pytest.mark.parametrize(
    ("before", "first", "last", "new", "after"),
    [
        (b"a\nb\nc\n", 2, 2, "x\ny", b"a\nx\ny\nc\n"),
        (b"a\nb\nc\n", 2, 3, "", b"a\n"),
        (b"a\nb\n", 1, 0, "x\n", b"x\na\nb\n"),
        (b"", 1, 0, "x", b"x\n"),
        (b"a\r\nb\r\n", 1, 1, "x\ny\n", b"x\r\ny\r\nb\r\n"),
        (b"a\r\nb\nc\n", 3, 3, "x", b"a\r\nb\nx\n"),
        (b"a\rb\r", 1, 1, "x", b"x\rb\r"),
        (b"a\nb", 1, 1, "x", b"x\nb"),
        (b"a\nb", 2, 2, "x\n", b"a\nx"),
        (b"a\r\nb", 3, 2, "x", b"a\r\nb\r\nx"),
        (b"\xef\xbb\xbfa\nb\n", 1, 1, "é", b"\xef\xbb\xbf\xc3\xa9\nb\n"),
        (b"caf\xe9\nb\n", 2, 2, "x", b"caf\xe9\nx\n"),
        ("a\r\nb\r\n".encode("utf-16"), 2, 2, "é", "a\r\né\r\n".encode("utf-16")),
    ],
)
def test_an_edit_changes_only_its_lines(run, call, before, first, last, new, after):
    run.write("edited", before)
    assert call("edit_lines", path="edited", start_line=first, end_line=last, new_text=new).error is None
    assert run.read("edited") == after


def test_text_is_replaced_across_the_files_own_line_endings(run, call):
    run.write("edited", b"a = 1\r\nb = (2)\r\nc")
    seen = call("replace_text", path="edited", old_text="\nb = (2)", new_text="\nb = '\\1'\nd")
    assert run.read("edited") == b"a = 1\r\nb = '\\1'\r\nd\r\nc"
    assert "3\td\n" in seen.text


@pytest.mark.parametrize(
    ("before", "tool", "arguments", "says"),
    [
        (b"a\n", "edit_lines", {"start_line": 1, "end_line": 2}, "has 1 lines"),
        (b"a\nb\nc\n", "edit_lines", {"start_line": 3, "end_line": 1}, "too small"),
        (b"a\0b\n", "edit_lines", {"start_line": 1, "end_line": 1}, "binary"),
        (b"\xff\xfea", "edit_lines", {"start_line": 1, "end_line": 1}, "starts as utf-16-le"),
        (b"caf\xe9\nb\n", "replace_text", {"old_text": "b"}, "not UTF-8"),
        (b"a\nb\na\n", "replace_text", {"old_text": "a"}, "lines 1 and 3"),
        (b"aaa", "replace_text", {"old_text": "aa"}, "more than once"),
        (b"a\n", "replace_text", {"old_text": "1\ta"}, "is not in"),
    ],
)
def test_a_doubtful_edit_is_refused_and_changes_nothing(run, call, before, tool, arguments, says):
    run.write("edited", before)
    assert says in call(tool, path="edited", new_text="é", **arguments).text
    assert run.read("edited") == before


def test_edits_made_at_once_through_the_async_dispatcher_are_all_kept(service, run):
    async def edit():
        async with AsyncClient(service.url, run.token) as client:
            tools = AsyncDispatcher.for_run(client.run(run.id))
            edits = ({"path": "shared", "old_text": old, "new_text": old.upper()} for old in "abcz")
            return await asyncio.gather(*(tools.dispatch("replace_text", each) for each in edits))

    run.write("shared", "a b c")
    assert [seen.error for seen in asyncio.run(edit())] == [None, None, None, "bad_arguments"]
    assert run.read("shared") == b"A B C"


def test_an_edit_never_undoes_a_write_from_elsewhere_and_is_safe_to_send_twice(run):
    def edit(before_the_write):
        def call(request):
            if request.op == "write":
                before_the_write(request)
            return run._client.call(request)

        insertion = {"path": "raced", "start_line": 1, "end_line": 0, "new_text": "mine"}
        return Dispatcher(call, run.id).dispatch("edit_lines", insertion).error, run.read("raced")

    run.write("raced", "first\n")
    assert edit(lambda _: run.write("raced", "theirs\n")) == ("conflict", b"theirs\n")
    assert edit(run._client.call) == (None, b"mine\ntheirs\n")


def test_a_lost_service_is_raised_but_what_was_done_before_is_told(service, run):
    def call(request):
        if request.op != "write":
            raise Unreachable("gone")
        return Client(service.url, run.token).call(request)

    tools = Dispatcher(call, run.id)
    assert tools.dispatch("write_file", {"path": "a", "content": "é"}).text == "Wrote 2 bytes to a."
    with pytest.raises(Unreachable):
        tools.dispatch("view_file", {"path": "a"})
