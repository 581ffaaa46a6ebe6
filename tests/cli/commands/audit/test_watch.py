import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from mlproctor_scoring.audit import merkle
from mlproctor_scoring.audit.checkpoints import handover_text
from mlproctor_scoring.audit.encoding import encode
from mlproctor_scoring.audit.signed_notes import Signer, sign
from tests.scoring.audit.forgery import ORIGIN, OTHER_SIGNER, SIGNER, Log
from tests.support.service import PROCTOR, Service, proctor

THIRD_SIGNER = Signer(ORIGIN, b"3" * 32)


class Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        operator, url = self.server, urlsplit(self.path)
        route = url.path.removeprefix("/v1/audit/")
        if route == "proofs/consistency":
            old, new = (int(value) for _, value in parse_qsl(url.query))
            body = json.dumps(
                {"proof": list(map(encode, merkle.consistency_proof(old, new, operator.log.fetch())))}
            )
        else:
            note = operator.log.checkpoint(operator.signer)
            body = {"key": operator.signer.vkey, "checkpoint": note, "keys": json.dumps(operator.keys)}[route]
        status, body = operator.overrides.get(route, (200, body))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Operator(HTTPServer):
    """Serves a log's public routes, and can do what the real service never does."""

    def __init__(self, state):
        super().__init__(("127.0.0.1", 0), Routes)
        self.state, self.url = state, f"http://127.0.0.1:{self.server_port}"
        self.log, self.overrides = Log(*({"n": number} for number in range(5))), {}
        self.signer, self.keys = SIGNER, [{"key": SIGNER.vkey, "handover": None}]

    def rotate(self, heir, *signers):
        self.keys.append({"key": heir.vkey, "handover": sign(handover_text(ORIGIN, heir.vkey), *signers)})
        self.signer = heir
        self.log.add("key_added")

    def look(self, *arguments, status=0):
        done = proctor(
            "audit", "watch", "--state", self.state, "--json", *arguments, env={"PROCTOR_URL": self.url}
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if status == 2 else json.loads(done.stdout)


@pytest.fixture
def operator(tmp_path):
    with Operator(tmp_path / "state.json") as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.thorough
def test_a_real_log_is_followed_through_growth_and_a_rotation(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service:

        def look():
            done = proctor("audit", "watch", env={"PROCTOR_URL": service.url}, cwd=tmp_path)
            assert done.returncode == 0, done.stderr
            return done.stdout

        assert "taken on trust" in look()
        service.new_task()
        assert service.proctor("audit", "rotate-key").returncode == 0
        assert f"Its key is now {service.http.get('/v1/audit/key').text.strip()}" in look()
        assert ", 0 new" in look()


MISDEEDS = {
    "rewritten": lambda operator: operator.log.entries[1].update(n=-1),
    "rewritten and grown": lambda operator: operator.log.entries.insert(1, {}),
    "shortened": lambda operator: operator.log.entries.pop(),
    "rekeyed": lambda operator: operator.rotate(OTHER_SIGNER, OTHER_SIGNER),
    "rekeyed to a key that was not handed over to": lambda operator: (
        operator.rotate(OTHER_SIGNER, SIGNER, OTHER_SIGNER),
        operator.keys[-1].update(key=THIRD_SIGNER.vkey),
        setattr(operator, "signer", THIRD_SIGNER),
    ),
    "unproven": lambda operator: (
        operator.log.add("x"),
        operator.overrides.update({"proofs/consistency": (400, "{}")}),
    ),
}


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_a_changed_history_exits_1_keeps_the_state_and_saves_both_checkpoints(operator, misdeed):
    operator.look()
    kept, old = operator.state.read_bytes(), operator.log.checkpoint()
    MISDEEDS[misdeed](operator)
    found = operator.look(status=1)
    evidence = json.loads(Path(found["evidence"]).read_text())
    assert found["finding"] == misdeed.split()[0]
    assert (evidence["old_checkpoint"], evidence["new_checkpoint"]) == (
        old,
        operator.log.checkpoint(operator.signer),
    )
    assert operator.state.read_bytes() == kept


def test_handovers_are_followed_and_a_retired_key_signs_nothing_more(operator):
    operator.look("--key", SIGNER.vkey)
    operator.rotate(OTHER_SIGNER, SIGNER, OTHER_SIGNER)
    operator.rotate(THIRD_SIGNER, OTHER_SIGNER, THIRD_SIGNER)
    found = operator.look("--key", SIGNER.vkey)
    assert (found["key"], found["previous_size"], found["size"]) == (THIRD_SIGNER.vkey, 5, 7)
    operator.signer = SIGNER
    assert operator.look("--key", SIGNER.vkey, status=1)["finding"] == "rekeyed"


def test_naming_a_new_key_accepts_the_key_but_not_a_new_history(operator):
    operator.look()
    operator.signer = OTHER_SIGNER
    operator.log.entries.reverse()
    assert operator.look("--key", OTHER_SIGNER.vkey, status=1)["finding"] == "rewritten"
    operator.log.entries.reverse()
    assert operator.look("--key", OTHER_SIGNER.vkey)["key"] == OTHER_SIGNER.vkey


def test_a_key_older_than_the_first_look_leads_to_the_current_one(operator):
    operator.rotate(OTHER_SIGNER, SIGNER, OTHER_SIGNER)
    operator.look()
    assert operator.look("--key", SIGNER.vkey)["key"] == OTHER_SIGNER.vkey


def test_a_first_look_with_the_wrong_key_keeps_nothing(operator):
    assert operator.look("--key", OTHER_SIGNER.vkey, status=1)["finding"] == "rekeyed"
    assert not operator.state.exists()


def test_a_damaged_state_is_refused_and_left_alone(operator):
    operator.look()
    good = operator.state.read_text()
    for damaged in ("", good.replace("\\n5\\n", "\\n4\\n"), '{"name": "another file"}'):
        operator.state.write_text(damaged)
        assert "left as it is" in operator.look(status=2)
        assert operator.state.read_text() == damaged


@pytest.mark.parametrize("answer", [(503, "busy"), (200, "<html>Sign in</html>")])
def test_a_service_that_is_away_is_not_accused(operator, answer):
    operator.overrides["checkpoint"] = answer
    operator.look(status=2)
    assert list(operator.state.parent.iterdir()) == []


def test_a_standing_watch_outlasts_an_outage_and_ends_at_the_first_alarm(operator):
    command = [PROCTOR, "audit", "watch", "--state", operator.state, "--every", "0.05"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PROCTOR_URL": operator.url}, **pipes) as watcher:
        try:
            assert "First look" in watcher.stdout.readline()
            operator.overrides["checkpoint"] = (503, "busy")
            assert "answered 503" in watcher.stderr.readline()
            operator.log.entries.pop()
            operator.overrides.clear()
            assert "shortened" in watcher.communicate(timeout=60)[1]
            assert watcher.returncode == 1
        finally:
            watcher.kill()
