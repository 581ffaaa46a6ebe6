"""A real `proctor serve`, driven as a user would."""

import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import httpx

from mlproctor import Client
from mlproctor_cli.services.local_grader import admit_here
from tests.support import warm
from tests.support.environment import inherited
from tests.support.remote import Remote
from tests.support.tasks import install_new_task

PROCTOR = str(Path(sys.executable).with_name("proctor"))
CANARY = "canary-of-the-service-environment"


def proctor(*arguments, env=None, cold=False, **options):
    """With `cold`, the installed program is started afresh, as it is for what a fork cannot be given."""
    command = [PROCTOR, *map(str, arguments)]
    env = inherited() | {name: str(value) for name, value in (env or {}).items()}
    if not cold and warm.can_run(command, env, options):
        return warm.run(command, env, **options)
    return subprocess.run(command, capture_output=True, text=True, env=env, check=False, **options)


class Service:
    def __init__(self, folder, *arguments, home=None, cold=False, **settings):
        """It must be `cold` for a test that reads its memory or its environment, or patches it as Python starts."""
        self.folder, self._cold = folder, cold
        self.home = home or folder / "home"
        self.log = folder / "service.log"
        self.port = 0
        self._arguments = arguments
        self._env = {f"PROCTOR_{name.upper()}": str(value) for name, value in settings.items()}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [PROCTOR, "serve", "--home", str(self.home), "--port", str(self.port), *self._arguments]
        env = os.environ | self._env | {"SERVICE_SECRET": CANARY}
        with self.log.open("a") as log:
            if not self._cold and warm.can_run(command, env, {}):
                self.process = warm.start(command, env, log)
            else:
                self.process = subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=log, text=True, env=env
                )
        ready = re.search(r"http://127\.0\.0\.1:(\d+)", self.process.stdout.readline())
        assert ready, self.log.read_text()
        self.url, self.port = ready[0], int(ready[1])
        self.token = (self.home / "operator.token").read_text().strip()
        self.operator = Remote(self.url, self.token)
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def stop(self):
        self.process.terminate()
        return self._reap()

    def kill(self):
        self.process.kill()
        self._reap()

    def _reap(self):
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def proctor(self, *arguments, token=None):
        return proctor(*arguments, env={"PROCTOR_URL": self.url, "PROCTOR_TOKEN": token or self.token})

    def add_task(self, folder):
        report = admit_here(folder)
        assert report.admitted, report.problems
        return self.operator.install(report.folder)["id"]

    def new_task(self, **options):
        return install_new_task(self.operator, self.folder, **options)

    def begin(self, **options):
        """A run of a new task, as its agent holds it: with the run's own token."""
        begun = self.operator.begin(self.new_task(**options))
        run = Client(self.url, begun.token).run(begun.id)
        run.token = begun.token
        return run

    def new_token(self, role, name=None, **options):
        return self.operator.post("/v1/tokens", {"role": role, "name": name or uuid.uuid4().hex, **options})[
            "token"
        ]

    def request(self, method, route, token=None, **options):
        headers = {"Authorization": f"Bearer {token or self.token}", **options.pop("headers", {})}
        return self.http.request(method, route, headers=headers, **options)

    def op(self, op, token=None, **fields):
        return self.request("POST", "/v1/ops", token, json={"op": op, **fields})

    def finished(self, run):
        """The result, once the run has ended by itself."""
        while self.op("status", run=run.id, wait=20).json()["result"]["state"] != "finished":
            pass
        return self.operator.result(run.id)
