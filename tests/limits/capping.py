"""Running a program under the memory cap, and reaching a capped service past its SDK."""

import contextlib
import http.client
import json
import os
import re
import sqlite3
import subprocess
import sys

import pytest

from mlproctor_controller.limits import GIB, MIB
from tests.endurance.confined import Confined, launcher, memory_cap
from tests.support import warm
from tests.support.service import PROCTOR

CAP = 1 * GIB
_IMPORTED_BYTES = 192 * MIB  # a fork's cgroup is not charged for what its parent has loaded
BAD, LARGE = (400, "bad_request"), (413, "too_large")


def service_fixture(scope, cap=CAP):
    """A service that shares the cap with its grader, their checkers and its jobs."""

    @pytest.fixture(scope=scope)
    def confined(tmp_path_factory):
        with Confined(tmp_path_factory.mktemp("capped"), memory_bytes=cap, starter_tasks=False) as service:
            service.task = service.new_task()
            service.run = service.operator.begin(service.task)
            yield service
        assert "Traceback" not in service.log.read_text(), service.log.read_text()

    return confined


def command(folder, *arguments, program=PROCTOR, env=None):
    """Its exit status, and all that it printed. It was not killed, and did not crash."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PROCTOR_")}
    env, arguments = clean | (env or {}) | {"TMPDIR": str(folder)}, list(map(str, arguments))
    forks = warm.can_run([program], env, {})
    with memory_cap(CAP - _IMPORTED_BYTES * forks) as group:
        if forks:
            ended = warm.run([program, *arguments], env, folder, cgroups=list(map(str, group.entrances)))
        else:
            line = [launcher(group, folder, folder, program), *arguments]
            ended = subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True)
        assert not group.ran_out_of_memory()
    assert "Traceback" not in ended.stderr, ended.stderr
    return ended.returncode, ended.stdout + ended.stderr


def python(folder, *arguments, env=None):
    status, said = command(folder, *arguments, program=sys.executable, env=env)
    assert status == 0, said
    return said


def assert_command_refuses(folder, arguments, cause, env=None):
    status, said = command(folder, *arguments, env=env)
    assert status in (1, 2), said
    assert re.search(cause, said), said


def assert_refused(reply, outcome, cause):
    assert (reply.status_code, reply.json().get("code")) == outcome, reply.text[:500]
    assert re.search(cause, reply.json()["error"]), reply.text


def announce(service, method, route, length, token=None, start=b""):
    """The status and text that answer a request which declares a length, and then sends only its start."""
    headers = {"Authorization": f"Bearer {token or service.token}", "Content-Length": str(length)}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", service.port, timeout=60)) as connection:
        connection.request(method, route, start, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def sql(service, statement, *values):
    """Brings a count near its limit, which honest work would take hours to do."""
    with (
        contextlib.closing(sqlite3.connect(service.home / "controller/state.db", timeout=60)) as database,
        database,
    ):
        assert database.execute(statement, values).rowcount > 0


def trajectory(service, run):
    text = service.request("GET", f"/v1/runs/{run.id}/trajectory").text
    return [json.loads(line) for line in text.splitlines()[1:]]
