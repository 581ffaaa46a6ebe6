import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from mlproctor_scoring.errors import CheckCrashed
from mlproctor_scoring.isolated import process_pool
from tests.support.processes import is_alive
from tests.support.waiting import until

MODULE = """
import os, resource, signal, time
seen = []

def libraries(request):
    return []

def answer(request):
    exec(request.get("code", ""))
    seen.append(request.get("word"))
    return {"pid": os.getpid(), "forkserver": os.getppid(), "seen": seen, "environment": sorted(os.environ),
            "limits": [resource.getrlimit(each)[1] for each in (resource.RLIMIT_DATA, resource.RLIMIT_CORE)]}
"""


@pytest.fixture
def ask(tmp_path, monkeypatch):
    name = f"child_{uuid.uuid4().hex}"
    (tmp_path / f"{name}.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    def run(**request):
        ended = process_pool.run_child(name, {"memory_bytes": 2**30} | request, 120, "the child")
        return ended.reply("the child", "answer")

    return run


def test_each_request_has_a_fresh_process_with_its_own_limits_and_none_of_our_secrets(ask, monkeypatch):
    monkeypatch.setenv("PROCTOR_TOKEN", "secret")
    first, second = ask(word="a" * 300_000, memory_bytes=2**29), ask(word="b")
    assert first["pid"] != second["pid"]
    assert first["forkserver"] == second["forkserver"]
    assert (first["seen"], second["seen"]) == (["a" * 300_000], ["b"])
    assert (first["limits"], second["limits"]) == ([2**29, 0], [2**30, 0])
    assert "PROCTOR_TOKEN" not in first["environment"]


def test_a_crash_is_one_requests_alone_and_its_output_stays_out_of_the_message(ask):
    with pytest.raises(CheckCrashed, match=r"^the child ended with status 1 and no answer") as crash:
        ask(code="raise KeyError('a label')")
    assert "a label" not in str(crash.value)
    assert "a label" in crash.value.__notes__[0]
    with pytest.raises(CheckCrashed, match="status -9"):
        ask(code="print('{', flush=True); os.kill(os.getpid(), 9)")
    assert ask(word="c")["seen"] == ["c"]


def test_a_child_that_hangs_is_killed(ask, tmp_path, monkeypatch):
    def clock():
        """Once the child has started, little of its two minutes is left."""
        return time.monotonic() + 119.8 * any(tmp_path.glob("pid-*"))

    monkeypatch.setattr(process_pool, "time", SimpleNamespace(monotonic=clock))
    with pytest.raises(CheckCrashed, match="did not answer in time"):
        ask(code=f"os.mkdir('{tmp_path}/pid-%d' % os.getpid()); os.write(2, b'started'); time.sleep(600)")
    (marker,) = tmp_path.glob("pid-*")
    until(lambda: not is_alive(marker.name.removeprefix("pid-")))


def test_a_child_ends_when_its_asker_is_killed(tmp_path):
    (tmp_path / "sleeper.py").write_text(MODULE)
    code = f"os.mkdir('{tmp_path}/pid-%d-%d' % (os.getpid(), os.getppid())); time.sleep(600)"
    script = (
        f"import sys; sys.path.append('{tmp_path}'); from mlproctor_scoring.isolated.process_pool import run_child; "
        f"run_child('sleeper', dict(memory_bytes=2**30, code={code!r}), 600, 'the child')"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as asker:
        try:
            until(lambda: list(tmp_path.glob("pid-*")))
        finally:
            asker.kill()
    (marker,) = tmp_path.glob("pid-*")
    until(lambda: not any(map(is_alive, marker.name.split("-")[1:])))


def test_a_childs_errors_are_never_taken_for_the_next_ones(ask, monkeypatch):
    read = os.read
    monkeypatch.setattr(os, "read", lambda descriptor, size: read(descriptor, min(size, 64)))
    ask(code="os.write(2, b'a label ' * 4000)")
    with pytest.raises(CheckCrashed) as crash:
        ask(code="os._exit(3)")
    assert crash.value.__notes__ == [""]


def test_a_reply_counts_even_if_no_thread_can_start(ask, monkeypatch):
    def refuse(timer):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Timer, "start", refuse)
    reply = ask(word="d")
    assert reply["seen"] == ["d"]
    assert not is_alive(reply["forkserver"])


def test_a_forkserver_that_died_is_replaced_and_an_idle_one_is_closed(ask, monkeypatch):
    killed = ask()["forkserver"]
    os.kill(killed, signal.SIGKILL)
    until(lambda: not is_alive(killed))
    monkeypatch.setattr(process_pool, "IDLE_SECONDS", 0.01)
    fresh = ask()["forkserver"]
    assert fresh != killed
    until(lambda: not Path(f"/proc/{fresh}").exists())


def test_requests_that_overlap_run_at_once_and_get_their_own_replies(ask, tmp_path):
    def meet(word):
        other = tmp_path / "xy".replace(word, "")
        code = f"os.mkdir('{tmp_path / word}')\nwhile not os.path.isdir('{other}'): time.sleep(0.01)"
        return ask(word=word, code=code)["seen"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(meet, "xy")) == [["x"], ["y"]]
