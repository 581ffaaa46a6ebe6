"""A real API server over etcd. It has no nodes and no controllers, so objects are checked and nothing runs."""

import contextlib
import itertools
import json
import subprocess

import httpx

from tests.deploy.namespace import tool
from tests.deploy.node.api import client, write_credentials
from tests.support.repository import ROOT
from tests.support.waiting import until

CHART = ROOT / "deploy/helm/mlproctor"
IMAGES = {"image": "team/mlproctor:1", "runtime": {"image": "team/runtime-cpu:1"}}
_SERVER = "https://127.0.0.1:6443"
_GROUPS = {
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "cronjobs": "apis/batch/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "ingresses": "apis/networking.k8s.io/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
}


class Kubernetes:
    def __init__(self, namespace):
        self.inside = namespace
        self.names = (f"test-{number}" for number in itertools.count())
        write_credentials(namespace.folder, _SERVER)
        namespace.serve("etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        namespace.serve(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certificates",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            "--authorization-mode=RBAC",
            ready=self._ready,
        )
        self._api = namespace.enter_context(client(namespace.folder, _SERVER))

    def _ready(self):
        with contextlib.suppress(OSError, httpx.TransportError), client(self.inside.folder, _SERVER) as trial:
            return self.inside.call(trial.get, "readyz").is_success

    def request(self, method, path, **options):
        return self.inside.call(self._api.request, method, path, **options)


class Release:
    """One release of the chart, in a Kubernetes namespace of its own."""

    name = "mlproctor"

    def __init__(self, kubernetes):
        self.kubernetes, self.space = kubernetes, next(kubernetes.names)
        made = kubernetes.request("POST", "api/v1/namespaces", json={"metadata": {"name": self.space}})
        made.raise_for_status()

    def helm(self, verb, values):
        file = self.kubernetes.inside.folder / f"{self.space}.json"
        file.write_text(json.dumps(IMAGES | values))
        return tool("helm"), verb, self.name, CHART, "--namespace", self.space, "--values", file

    def install(self, **values):
        self.kubernetes.inside.run(*self.helm("install", values))
        return self

    def uninstall(self):
        self.kubernetes.inside.run(tool("helm"), "uninstall", self.name, "--namespace", self.space)

    @contextlib.contextmanager
    def upgrading(self, **values):
        """Gives the hook's job while Helm waits for it, and then reports its success as the job controller would."""
        hook = f"{self.name}-migrate"
        with self.kubernetes.inside.popen(*self.helm("upgrade", values), stderr=subprocess.PIPE) as helm:
            try:
                until(lambda: helm.poll() is not None or hook in self.all("jobs"))
                assert helm.poll() is None, helm.stderr.read()
                job = self.all("jobs")[hook]
                yield job
                now = job["metadata"]["creationTimestamp"]
                ends = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
                job["status"] = {"succeeded": 1, "startTime": now, "completionTime": now, "conditions": ends}
                self.request("PUT", "jobs", f"/{hook}/status", json=job).raise_for_status()
                assert helm.wait(120) == 0, helm.stderr.read()
            finally:
                helm.kill()

    def request(self, method, kind, rest="", **options):
        path = f"{_GROUPS.get(kind, 'api/v1')}/namespaces/{self.space}/{kind}{rest}"
        return self.kubernetes.request(method, path, **options)

    def all(self, kind):
        listed = self.request("GET", kind).raise_for_status().json()["items"]
        return {each["metadata"]["name"]: each for each in listed}

    def pods(self):
        """Every pod template, by its component or, for a worker, by its group."""
        owners = [
            each for kind in ("deployments", "statefulsets", "jobs") for each in self.all(kind).values()
        ]
        pods = {}
        for owner in owners:
            pod = owner["spec"]["template"]
            labels = pod["metadata"]["labels"]
            claims = [each["metadata"]["name"] for each in owner["spec"].get("volumeClaimTemplates", [])]
            pod["spec"]["volumes"] += [{"name": c, "persistentVolumeClaim": {"claimName": c}} for c in claims]
            pods[labels.get("mlproctor/group") or labels["app.kubernetes.io/component"]] = pod
        return pods
