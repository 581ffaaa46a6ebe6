"""A gateway, a broker and dispatchers as real processes in the node's network, whose pods are real too."""

import contextlib
import json
import secrets
import socket
import uuid

from tests.cluster import forked
from tests.deploy.node.api import ADDRESS
from tests.support.cluster import Component
from tests.support.remote import Remote
from tests.support.services import Redis, free_port
from tests.support.tasks import install_new_task
from tests.support.waiting import until

CLAIM = "cache"
_LABELS = {"app.kubernetes.io/component": "workstation"}


class Dispatched(contextlib.ExitStack):
    """Use it inside `node.network()`."""

    def __init__(self, space, folder):
        super().__init__()
        self.space, self.folder, self.token = space, folder, secrets.token_hex(20)
        self._keys = {
            f"PROCTOR_{name}": secrets.token_hex(20)
            for name in ("LOG_SECRET", "POOL_TOKEN", "GRANT_KEY", "GRADER_TOKEN")
        }
        self.images = space.node.images

    def start(self):
        redis = self.enter_context(Redis(self.folder / "redis"))
        port, grader, self.lease_port = free_port(), free_port(), _free_port_for_pods()
        self.url = f"http://127.0.0.1:{port}"
        shared = self._keys | {
            "PROCTOR_DATABASE_URL": f"sqlite:///{self.folder}/state.db",
            "PROCTOR_BLOB_URL": str(self.folder / "blobs"),
            "PROCTOR_QUEUE_URL": redis.url,
            "PROCTOR_GRADER_URL": f"http://127.0.0.1:{grader}",
            "PROCTOR_GRADER_FOLDER": str(self.folder / "grader"),
            "PROCTOR_ALLOW_SMALL_NODES": "true",
            "PROCTOR_LINGER_SECONDS": "0",
        }
        migration = self._started("migrate", ["migrate"], shared | {"PROCTOR_OPERATOR_TOKEN": self.token})
        assert migration.process.wait() == 0, migration.log.read_text()
        listening = ["--host", "0.0.0.0", "--port", port, "--lease-port", self.lease_port]
        self.gateway = self._started("gateway", ["gateway", *listening], shared)
        others = [
            self._started(name, [name, *more], shared)
            for name, *more in (["grader", "--port", grader], ["controller"], ["broker"])
        ]
        self._close_the_network()
        self.cache = self.space.claim(CLAIM)
        self.dispatcher = self.new_dispatcher()
        for part in (self.gateway, *others, self.dispatcher):
            until(part.is_ready, 180)
        self.operator = Remote(self.url, self.token)

    def new_dispatcher(self, **settings):
        usual = {
            "url": self.url,
            "lease_url": f"http://{ADDRESS}:{self.lease_port}",
            "pool_token": self._keys["PROCTOR_POOL_TOKEN"],
            "sandbox": "kubernetes",
            "worker_name": "pods",
            "pod_namespace": self.space.name,
            "pod_image": self.images.service(),
            "runtime_image": self.images.runtime(),
            "pod_template": json.dumps({"metadata": {"labels": _LABELS}}),
            "pod_requests": json.dumps({"cpu": "50m", "memory": "64Mi", "ephemeral-storage": "1Mi"}),
            "pod_cache_claim": CLAIM,
            "pod_gpus": 2,
            "pod_gpu_test": False,
            "drain_seconds": 60,
        }
        env = {f"PROCTOR_{name.upper()}": str(value) for name, value in (usual | settings).items()}
        env["KUBECONFIG"] = str(self.space.node.kubeconfig)
        return self._started(f"dispatcher-{uuid.uuid4().hex[:6]}", ["worker"], env)

    @contextlib.contextmanager
    def dispatching(self, **settings):
        """With another dispatcher, for which the usual one stands by."""
        other = self.new_dispatcher(**settings)
        try:
            until(other.is_ready, 180)
            yield other
        finally:
            other.stop()
            until(lambda: self.worker()["state"] == "serving", 30)

    def worker(self):
        (only,) = self.operator.get("/v1/workers")
        return only

    def new_task(self, **options):
        return install_new_task(self.operator, self.folder, **options)

    def pods(self, run, serves=None):
        labels = f"mlproctor/run={run}" + (f",mlproctor/serves={serves}" if serves else "")
        return self.space.get("pods", labelSelector=labels)["items"]

    def _started(self, name, arguments, env):
        part = Component(self.folder, name, arguments, env, forked.popen)
        part.start()
        self.callback(part.kill)
        return part

    def _close_the_network(self):
        lease_port = {"to": [{"ipBlock": {"cidr": f"{ADDRESS}/32"}}], "ports": [{"port": self.lease_port}]}
        spec = {"podSelector": {"matchLabels": _LABELS}, "policyTypes": ["Egress"], "egress": [lease_port]}
        kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
        self.space.apply(kind | {"metadata": {"name": "workstations"}, "spec": spec})


def _free_port_for_pods():
    with socket.create_server((ADDRESS, 0)) as listener:
        return listener.getsockname()[1]
