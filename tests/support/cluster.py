"""Every component as a process of its own, on real PostgreSQL, Redis, S3 and Docker, each with only its credentials."""

import contextlib
import json
import secrets
import subprocess

import httpx

from tests.support import docker
from tests.support.environment import inherited
from tests.support.model_endpoint import KEY
from tests.support.proxied import KEY_VARIABLE
from tests.support.remote import Remote
from tests.support.service import PROCTOR, proctor
from tests.support.services import S3, Postgres, Redis, free_port, plain_get
from tests.support.tasks import install_new_task, taken_on_trust, write_judged_task
from tests.support.waiting import until


def judged_task(folder, runtime=None):
    """`write_judged_task`, with a board and ready to install. Admission, which needs a sandbox, is tested elsewhere."""
    settings = write_judged_task(folder, folder.name, board=True) / "task.toml"
    settings.write_text(f'runtime = "{runtime}"\n' * bool(runtime) + settings.read_text())
    return taken_on_trust(folder)


class Component:
    def __init__(self, folder, name, arguments, env, popen=subprocess.Popen):
        self.name = name
        self.log = folder / f"{name}.log"
        self.monitor = f"http://127.0.0.1:{(port := free_port())}"
        self.env = env | {"PROCTOR_MONITOR_PORT": str(port)}
        self.process = None
        self._arguments, self._popen = [str(word) for word in arguments], popen

    def start(self):
        with self.log.open("ab") as log:
            command = [PROCTOR, *self._arguments]
            self.process = self._popen(command, env=inherited("AWS_") | self.env, stdout=log, stderr=log)

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()[-3000:]
        with contextlib.suppress(httpx.TransportError):
            return self.get("/readyz").is_success

    def get(self, route):
        return plain_get(self.monitor + route, timeout=30)

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def events(self):
        *whole, _ = self.log.read_text().split("\n")
        return [json.loads(line) for line in whole]


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, *, copies=1, runtime=None, popen=subprocess.Popen, **policy):
        """Two gateways, two workers of two slots, and `copies` each of the controller and the broker.

        The second worker alone has the named `runtime`, whose image sets RUNTIME to that name.
        """
        super().__init__()
        self.folder, self._copies, self._runtime, self._popen = folder, copies, runtime, popen
        self._policy = {f"PROCTOR_{name.upper()}": str(value) for name, value in policy.items()}
        names = ("LOG_SECRET", "OPERATOR_TOKEN", "POOL_TOKEN", "GRANT_KEY", "GRADER_TOKEN")
        self.secrets = {name: secrets.token_hex(20) for name in names}
        self.token = self.secrets["OPERATOR_TOKEN"]
        self.parts = {}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self):
        self.postgres = self.enter_context(Postgres(self.folder / "postgres"))
        self.redis = self.enter_context(Redis(self.folder / "redis"))
        self.s3 = self.enter_context(S3(self.folder / "s3"))
        self.engine = self.enter_context(docker.engine(self.folder / "docker"))
        self.storage = {
            "PROCTOR_DATABASE_URL": self.postgres.url(),
            "PROCTOR_BLOB_URL": "s3://proctor/v1",
            **self.s3.env,
        }
        queue = {"PROCTOR_QUEUE_URL": self.redis.url}
        ports = [free_port() for _ in range(3)]
        grader_url, *self.urls = (f"http://127.0.0.1:{port}" for port in ports)
        grader = {"PROCTOR_GRADER_URL": grader_url}
        shared = self.storage | queue | {"PROCTOR_ALLOW_SMALL_NODES": "true", "PROCTOR_LINGER_SECONDS": "0"}
        shared |= self._policy
        proxy = {"PROCTOR_MODEL_PROXY_URL": f"http://127.0.0.1:{(proxy_port := free_port())}"}

        own = {"PROCTOR_GRADER_FOLDER": str(self.folder / "grader")}
        self._add("grader", ["grader", "--port", ports[0]], own | self.only("GRANT_KEY", "GRADER_TOKEN"))
        for at in range(2):
            front = shared | grader | self.only("GRANT_KEY", "LOG_SECRET")
            self._add(f"gateway-{at}", ["gateway", "--port", ports[1 + at]], front | proxy)
            node = {
                "PROCTOR_URL": self.urls[at],
                "PROCTOR_WORKER_NAME": f"worker-{at}",
                "PROCTOR_WORKER_FOLDER": str(self.folder / f"worker-{at}"),
                "PROCTOR_SLOTS": "2",
                "PROCTOR_SANDBOX": "docker",
                "PROCTOR_RUNTIME_IMAGE": self.engine.image,
                "DOCKER_HOST": self.engine.host,
            }
            if self._runtime and at == 1:
                image = self.engine.derive("marked", f"ENV RUNTIME={self._runtime}")
                node["PROCTOR_RUNTIME_IMAGES"] = f"{self._runtime}={image}"
            if at == 1:  # as under 0.1.0, when workers drew from the queue
                node |= queue
            self._add(f"worker-{at}", ["worker"], node | self.only("POOL_TOKEN"))
        for at in range(self._copies):
            self._add(f"controller-{at}", ["controller"], shared)
            serving = ["--port", proxy_port] * (at == 0)
            own = self.only("GRADER_TOKEN") | {KEY_VARIABLE: KEY}
            self._add(f"broker-{at}", ["broker", *serving], shared | grader | own)
        migrated = self.migrate()  # last, since the others must wait for it
        assert migrated.returncode == 0, migrated.stderr
        self.until_ready()
        self.operator = Remote(self.urls[0], self.token)

    def _add(self, name, arguments, env):
        part = self.parts[name] = Component(self.folder, name, arguments, env, self._popen)
        part.start()
        self.callback(part.kill)

    def only(self, *names):
        return {f"PROCTOR_{name}": self.secrets[name] for name in names}

    def migrate(self):
        return proctor("migrate", env=self.storage | self.only("LOG_SECRET", "OPERATOR_TOKEN", "POOL_TOKEN"))

    def until_ready(self):
        for part in self.parts.values():
            until(part.is_ready, 120)

    def proctor(self, *arguments, gateway=0):
        return proctor(*arguments, env={"PROCTOR_URL": self.urls[gateway], "PROCTOR_TOKEN": self.token})

    def new_task(self, **options):
        return install_new_task(self.operator, self.folder, **options)

    def containers(self):
        return self.engine.client.api.containers(all=True)

    def logged(self, event):
        return [each for part in self.parts.values() for each in part.events() if each["event"] == event]
