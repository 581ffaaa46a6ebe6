import asyncio
import inspect
import os
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest

import mlproctor
from mlproctor import AsyncClient, BadArgument, Client, ProctorError, Refused, WaitTimeout
from mlproctor._client import transfers
from mlproctor.agents.chat import ModelError
from mlproctor.operations import JobStatus
from tests.support.repository import ROOT
from tests.support.tasks import submission

TEN_LINES = ROOT / "examples/ten_lines.py"


class Blocking:
    """Drives an async handle from plain code, so that one test serves both clients."""

    def __init__(self, handle, runner):
        self._handle, self._runner = handle, runner

    def __getattr__(self, name):
        found = getattr(self._handle, name)
        return (lambda *args, **kwargs: self._settled(found(*args, **kwargs))) if callable(found) else found

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *error):
        return self.__aexit__(*error)

    def _settled(self, value):
        value = self._runner.run(value) if inspect.iscoroutine(value) else value
        return Blocking(value, self._runner) if type(value).__name__.startswith("Async") else value


@pytest.fixture(params=["sync", "async"])
def connect(request, service):
    made = []
    with asyncio.Runner() as runner:

        def connect(**options):
            arguments = {"url": service.url, "token": service.token} | options
            sync = request.param == "sync"
            made.append(Client(**arguments) if sync else Blocking(AsyncClient(**arguments), runner))
            return made[-1]

        yield connect
        for client in made:
            client.close()


@pytest.fixture(scope="module")
def task(service):
    return service.new_task()


@pytest.fixture
def run(connect, task):
    return connect().begin(task)


@pytest.mark.parametrize("name", ["Client", "Run", "Job", "Evaluation"])
def test_both_clients_have_the_same_names_and_signatures(name):
    def surface(kind):
        return {
            method: str(inspect.signature(value)).replace("Async", "")
            for method, value in vars(kind).items()
            if inspect.isfunction(value) and (method == "__init__" or not method.startswith("_"))
        }

    assert surface(getattr(mlproctor, name)) == surface(getattr(mlproctor, f"Async{name}")) != {}


def test_a_client_carries_a_run_to_its_result(service, connect, task):
    team = connect(token=service.new_token("team"))
    assert team.ping().protocol == "mleb-ssh-v1"
    begun = team.begin(task, model="m", effort="high", seed=3)
    with connect(token=begun.token).run(begun.id) as run:
        assert run.task().submission.target_columns == ["y"]
        assert "train.csv" in [entry.name for entry in run.list("/data")]
        assert (run.read("/data/test.csv", limit=4), run.read("/data/test.csv", limit=0)) == (b"id,x", b"")
        run.write("/work/draft.csv", submission(10.5))
        assert run.validate("draft.csv").valid
        job = run.job(("sh", "-c", "cp draft.csv submission.csv; echo $PROCTOR_SEED"), seconds=60).wait()
        assert (job.state, job.refresh().stdout) == ("succeeded", "3\n")
        evaluation = run.evaluate().wait()
        assert float(evaluation.raw_score) == pytest.approx(10.5)
        assert [each.evaluation for each in run.evaluations()] == [evaluation.evaluation]
        assert run.status().submissions_left == 1
    result = team.result(begun.id)
    assert (result.status, result.score, result.model, result.effort) == ("ok", 25, "m", "high")


def test_an_exception_leaves_the_run_open(run):
    with pytest.raises(KeyError), run:
        raise KeyError
    assert run.status().state == "active"


def test_a_wait_that_runs_out_leaves_the_job_going(run):
    job = run.job(["sleep", "600"])
    with pytest.raises(WaitTimeout):
        job.wait(timeout=0.1)
    assert not job.refresh().state.final
    assert job.cancel().state == "cancelled"


def test_a_long_poll_may_outlast_the_clients_timeout(run, connect):
    job, impatient = run.job(["sleep", "0.3"]), connect(retry_seconds=0)
    impatient._http.timeout = httpx.Timeout(60, read=0.01)
    assert impatient.call(JobStatus(run=run.id, job=job.job, wait=20)).state == "succeeded"


@pytest.mark.parametrize("size", [0, 2**20, 3 * 2**20 + 1])
def test_a_file_goes_up_and_comes_down_whole(run, tmp_path, size):
    content = os.urandom(size)
    (tmp_path / "up").write_bytes(content)
    (tmp_path / "down").write_text("old")
    assert run.upload("a/b #1?.bin", tmp_path / "up").size == size
    run.download("a/b #1?.bin", str(tmp_path / "down"))
    assert (tmp_path / "down").read_bytes() == content
    assert sorted(os.listdir(tmp_path)) == ["down", "up"]


def test_a_refused_download_keeps_the_local_file(run, tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(Refused) as refused:
        run.download("absent", tmp_path / "kept")
    assert (refused.value.code, refused.value.status) == ("not_found", 404)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("change", [-1, 1])
def test_a_file_that_changes_size_while_it_is_sent_is_not_stored(run, tmp_path, monkeypatch, change):
    source = tmp_path / "log"
    source.write_bytes(bytes(2**20))
    measure = transfers.length_header

    def measure_and_change(content):
        header = measure(content)
        os.truncate(source, 2**20 + change)
        return header

    monkeypatch.setattr(transfers, "length_header", measure_and_change)
    with pytest.raises(BadArgument, match="changed while"):
        run.upload("log", source)
    assert run.list() == []


def test_an_upload_over_the_quota_is_refused_not_retried(service, connect):
    with pytest.raises(Refused, match="too_large"):
        connect().begin(service.new_task(disk_mib=1)).write("big", bytes(20 * 2**20))


def test_dots_in_a_path_reach_the_service_and_are_refused(run):
    with pytest.raises(Refused, match=r"'\.\.'"):
        run.read("../data/test.csv")


def test_a_bad_argument_is_an_error_of_the_tree_and_changes_nothing(run, connect, tmp_path):
    client = connect()
    for call in [
        lambda: client.begin("synthetic-linear", seed=-1),
        lambda: client.begin(""),
        lambda: client.run(17),
        lambda: client.result(None),
        lambda: run.job("python3 train.py"),
        lambda: run.job(None),
        lambda: run.job([]),
        lambda: run.job(["sleep", 1]),
        lambda: run.job(["echo", "\ud800"]),
        lambda: run.job(["true"], seconds=True),
        lambda: run.evaluate(request_id=""),
        lambda: run.validate(5),
        lambda: run.list("\udcff"),
        lambda: run.write("five", 5),
        lambda: run.write("text", "\ud800"),
        lambda: run.write(Path("a"), "x"),
        lambda: run.write("x" * 10**5, "x"),
        lambda: run.read("/data/test.csv", limit=-1),
        lambda: run.upload("x", tmp_path / "absent"),
        lambda: run.upload("x", tmp_path),
        lambda: run.upload("x", b"content"),
        lambda: run.download("/data/test.csv", tmp_path / "absent/x"),
        lambda: run.download("/data/test.csv", tmp_path),
    ]:
        with pytest.raises(BadArgument):
            call()
    assert (run.list(), os.listdir(tmp_path)) == ([], [])


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "127.0.0.1:1"},
        {"url": "http://"},
        {"url": "http://127.0.0.1:99999"},
        {"token": "a\nb"},
        {"token": " "},
    ],
)
def test_a_bad_setting_is_refused_before_any_connection(connect, settings):
    with pytest.raises(BadArgument):
        connect(**settings)


def test_every_exported_error_is_in_the_tree():
    exported = [getattr(mlproctor, name) for name in mlproctor.__all__]
    errors = {each for each in exported if isinstance(each, type) and issubclass(each, Exception)}
    of_agents = (each for each in ProctorError.__subclasses__() if "._admin." not in each.__module__)
    assert errors == {ProctorError, *of_agents} - {ModelError}  # which `chat` exports


def test_the_environment_names_the_service_the_token_and_the_run(service, monkeypatch):
    run = service.begin()
    for name, value in {"URL": service.url + "/", "TOKEN": run.token + "\n", "RUN": run.id}.items():
        monkeypatch.setenv(f"PROCTOR_{name}", value)
    with Client() as client:
        assert client.run().status().run == run.id
        monkeypatch.delenv("PROCTOR_RUN")
        with pytest.raises(BadArgument, match="PROCTOR_RUN"):
            client.run()


def test_importing_the_sdk_needs_only_httpx_and_pydantic():
    script = """
import sys, httpx, pydantic
class Model(pydantic.BaseModel):
    field: int = pydantic.Field(ge=0)
before = {name.partition(".")[0] for name in sys.modules}
from mlproctor import *
print(*{name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["mlproctor"]


def test_a_job_can_be_started_and_awaited_in_one_call(run, service):
    job = run.job(["echo", "done"], wait=True)
    assert (job.state, job.stdout) == ("succeeded", "done\n")
    assert '"job-status"' not in service.request("GET", f"/v1/runs/{run.id}/trajectory").text
    with pytest.raises(BadArgument, match="True or False"):
        run.job(["true"], wait=5)


def test_every_export_is_listed_and_no_other_name_is_made_up():
    assert set(mlproctor.__all__) <= set(dir(mlproctor))
    assert not hasattr(mlproctor, "AsyncNothing")


def test_the_ten_line_agent_is_the_one_that_the_manual_shows_and_runs():
    assert len(TEN_LINES.read_text().splitlines()) == 10
    assert TEN_LINES.read_text() in (ROOT / "docs/agents.md").read_text()


@pytest.mark.thorough
def test_the_ten_line_agent_beats_most_references(service):
    env = os.environ | {
        "PROCTOR_URL": service.url,
        "PROCTOR_TOKEN": service.new_token("team", uuid.uuid4().hex),
    }
    state, run_id, raw_score = subprocess.check_output(
        [sys.executable, TEN_LINES], env=env, text=True
    ).split()
    result = service.operator.result(run_id)
    assert (state, result.status, result.raw_score) == ("succeeded", "ok", raw_score)
    assert result.rank.percentile > 0.5
