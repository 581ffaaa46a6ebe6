"""The limits on what one request may send, or ask for."""

import pytest

from mlproctor_controller.limits import GIB, MIB
from tests.gateway.dashboard.visiting import Document, Visitor
from tests.limits.capping import BAD, CAP, LARGE, announce, assert_refused, service_fixture
from tests.limits.rows import case, limit

confined = service_fixture("module")


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def operation(op, **fields):
    return lambda s: s.op(op, run=s.run.id, **fields)


def write(path):
    return operation("write", path=path, base64="")


def post(route, body):
    """`body` is a function of the service, so that a large one is made only for its own test."""
    return lambda s: s.request("POST", route, json=body(s))


def experiment(fields):
    return post("/v1/experiments", lambda s: {"system": "s", "tasks": [s.task]} | fields(s))


def kit(files):
    return post("/v1/kits", lambda _: {"files": {path: {"base64": text} for path, text in files().items()}})


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        case("Ids and names", operation("evaluate", request_id="x" * 201), "200", part="id"),
        case(
            "Ids and names",
            post("/v1/tokens", lambda _: {"role": "team", "name": "x" * 201}),
            "200",
            part="name",
        ),
        case("A path, or a symlink's target", write("/".join(["x" * 200] * 6)), "1024 bytes", part="length"),
        case("A path, or a symlink's target", write("x" * 256), "255 bytes", part="name"),
        case("A path, or a symlink's target", write("x/" * 128 + "x"), "128 folders", part="depth"),
        case(
            "Runs in an experiment",
            experiment(lambda _: {"seeds": list(range(10_001))}),
            "10000",
            part="seeds",
        ),
        case(
            "Runs in an experiment",
            experiment(lambda s: {"seeds": list(range(10_000)), "tasks": [f"t{n}" for n in range(500)]}),
            "10000 runs",
            part="tasks by seeds",
        ),
        case(
            "Runs in a promotion",
            post("/v1/suites", lambda s: {"id": "s", "promotion": [s.task], "seeds": list(range(5001))}),
            "10000 runs",
        ),
        case(
            "A system's profile",
            experiment(lambda _: {"profile": {"a": "x" * 60 * MIB}}),
            "1048576 bytes",
            part="size",
        ),
        case("A system's profile", experiment(lambda _: {"profile": nested(33)}), "32", part="depth"),
        case("A kit", kit(lambda: {f"f{number}": "" for number in range(1001)}), "1000 files", part="files"),
        case("A kit", kit(lambda: {"f": "AAAA" * 15 * MIB}), "4 MiB", part="size"),
        case("A kit", kit(lambda: {"x" * 256: ""}), "255 bytes", part="path"),
        case("A reason", post("/v1/experiments/any/abandon", lambda _: {"reason": "x" * 2001}), "2000"),
    ],
)
def test_a_request_beyond_a_limit_is_bad(capped, ask, cause):
    assert_refused(ask(capped), BAD, cause)


@limit("A page of runs, results, entries or experiments")
@pytest.mark.parametrize("route", ["runs", "experiments", "audit/results", "audit/entries"])
def test_too_long_a_page_is_refused(capped, route):
    assert_refused(capped.request("GET", f"/v1/{route}?limit=1001"), BAD, "limit.*1000")


@limit("A page of runs, results, entries or experiments")
def test_a_page_has_a_hundred_unless_more_are_asked_for(capped):
    for _ in range(101):
        capped.operator.begin(capped.task)
    for most, expected in ((None, 100), (101, 101)):
        assert len(capped.operator.get("/v1/runs", limit=most)) == expected
        assert len(capped.operator.get("/v1/audit/entries", limit=most)["entries"]) == expected


BODIES = [
    case("A JSON body", "/v1/ops", 64, part="operation"),
    case("A JSON body", "/v1/experiments", 64, part="other"),
    case("A JSON body", "/v1/worker/report", 64, part="worker"),
    case("An MCP request", "/mcp", 16),
]


@pytest.mark.parametrize(("route", "mib"), BODIES)
def test_a_body_declared_too_long_is_refused_unread(capped, route, mib):
    status, text = announce(
        capped, "POST", route, mib * MIB + 1, capped.run.token if route == "/mcp" else None
    )
    assert (status, f"over {mib} MiB" in text) == (413, True)


@pytest.mark.parametrize(("route", "mib"), BODIES)
def test_a_body_that_declares_no_length_is_refused_as_it_comes(capped, route, mib):
    body = (b" " * MIB for _ in range(mib + 8))
    reply = capped.request("POST", route, capped.run.token if route == "/mcp" else None, content=body)
    assert_refused(reply, LARGE, f"over {mib} MiB")


@limit("Values in a JSON body, other than a list of files")
@pytest.mark.parametrize(
    ("route", "frame", "item"),
    [
        ("/v1/ops", b'{"op": "ping", "x": [%s{}]}', b"{},"),
        ("/v1/ops", b'{"op": "job", "run": "any", "argv": [%s0]}', b"0,"),
        ("/mcp", b'{"jsonrpc": "2.0", "method": "ping", "params": {"a": [%s{}]}}', b"{},"),
        ("/v1/experiments", b'{"system": "s", "tasks": ["t"], "profile": {"a": [%s[]]}}', b"[],"),
        ("/v1/worker/report", b'{"gpus": [%s{}]}', b"{},"),
    ],
    ids=["unknown field", "argv", "MCP", "profile", "worker"],
)
def test_a_swarm_of_small_values_is_refused(capped, route, frame, item):
    """The body is within its limit, but parsing it would take many times its size."""
    body = frame % (item * ((15 if route == "/mcp" else 60) * MIB // len(item)))
    reply = capped.request("POST", route, capped.run.token if route == "/mcp" else None, content=body)
    assert_refused(reply, LARGE, "250,000 values")


def test_punctuation_inside_a_text_is_not_counted_as_values(capped):
    assert capped.op("ping", note='\\",[{' * MIB, other="\\").is_success


@pytest.mark.parametrize(
    ("route", "mib"),
    [
        case("A form on the dashboard", "/sign-in", 2),
        case("A file that the dashboard checks", "/audit/verify", 16),
    ],
)
def test_a_form_declared_too_long_gets_a_page_that_says_so(capped, route, mib):
    status, text = announce(capped, "POST", route, 5 * CAP)
    assert (status, "<html" in text, f"A form may be at most {mib} MiB" in text) == (413, True, True)


@limit("A file that the dashboard checks")
def test_a_swarm_given_to_the_dashboard_gets_a_page_that_says_so(capped):
    with Visitor(capped.url) as visitor:
        page = Document(visitor.send_form("/audit/verify", files={"file": b"[%s{}]" % (b"{}," * 5 * MIB)}))
    assert (page.status, "over 1,000,000 values" in page.text) == (413, True)


@limit("Public files in one `task add`")
def test_public_files_are_refused_by_the_size_that_they_declare(capped):
    size = 4096 * GIB + 1
    start = size.to_bytes(8, "big") + bytes(5 * MIB)
    status, text = announce(capped, "POST", "/v1/task-uploads/files", 8 + size, start=start)
    assert (status, f"over {size - 1} bytes" in text) == (413, True)


@limit("`read`")
def test_a_long_read_is_cut(capped):
    capped.run.write("long", bytes(17 * MIB))
    for asked, given in (({}, MIB), ({"limit": GIB}, 16 * MIB)):
        reply = capped.op("read", run=capped.run.id, path="long", **asked).json()["result"]
        assert (len(reply["base64"].rstrip("=")) * 3 // 4, reply["eof"]) == (given, False)


@limit("`list`")
def test_a_long_folder_is_listed_in_pages(capped, run):
    assert run.job(["sh", "-c", "seq -w 10002 | xargs touch"]).wait().state == "succeeded"
    page = capped.op("list", run=run.id).json()["result"]
    assert (len(page["entries"]), page["more"]) == (10_000, True)
    assert [entry.name for entry in run.list()] == [f"{number:05}" for number in range(1, 10_003)]
