"""What a test does with a running node."""

import contextlib
import json
import secrets
import subprocess
from pathlib import Path

import httpx

from tests.deploy.namespace import Namespace, network_of, tool
from tests.deploy.node import api, volumes
from tests.deploy.node.images import Images
from tests.deploy.node.policies import UNENFORCED
from tests.support.waiting import until

_MERGE = {"Content-Type": "application/merge-patch+json"}
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class Node(Namespace):
    """`run`, `attempt` and `popen` start programs in the node's network, with KUBECONFIG set."""

    def __init__(self, folder):
        self.pid = int((folder / "pid").read_text())
        super().__init__(folder, pid=self.pid)
        self.root = Path(f"/proc/{self.pid}/root")
        self.kubeconfig = folder / "kubeconfig"
        self.ctr = [
            tool("ctr"),
            "--address",
            self.root / "run/containerd/containerd.sock",
            "--namespace=k8s.io",
        ]
        self.images = Images(self)
        self._api = self.enter_context(api.client(folder))

    def network(self):
        """Puts this thread, and the threads and programs that it starts meanwhile, in the node's network."""
        return network_of(self.pid)

    def request(self, method, path, **options):
        """To the API server, as its administrator."""
        with self.network():
            return self._api.request(method, path, **options)

    def patch(self, path, changes):
        self.request("PATCH", path, json=changes, headers=_MERGE).raise_for_status()

    def http(self, method, url, **options):
        """To the address of a pod or a Service. No policy applies to it."""
        with self.network():
            return httpx.request(method, url, **{"trust_env": False, "timeout": 60} | options)

    def kubectl(self, *arguments):
        return self.run(tool("kubectl"), *arguments)

    def apply(self, *objects, namespace="default"):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        command = [tool("kubectl"), "apply", "--server-side", "--namespace", namespace, "--filename", "-"]
        with self.network():
            ended = subprocess.run(command, input=listed, env=self.env, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr

    def signal(self, pod, name):
        """Signals the first process of the pod's one main container, from outside the pod."""
        (only,) = pod["status"]["containerStatuses"]
        self.run(*self.ctr, "tasks", "kill", "--signal", name, only["containerID"].rpartition("/")[2])

    @contextlib.contextmanager
    def namespace(self):
        """A new one, which enforces the `restricted` Pod Security Standard."""
        space = Space(self, f"test-{secrets.token_hex(4)}")
        metadata = {"name": space.name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.request("POST", "api/v1/namespaces", json={"metadata": metadata}).raise_for_status()
        try:
            until(lambda: space.request("GET", "serviceaccounts/default").is_success)
            yield space
        finally:
            self.request("DELETE", f"api/v1/namespaces/{space.name}")
            space.request("DELETE", "pods", params={"gracePeriodSeconds": 1})


class Space:
    """A Kubernetes namespace."""

    def __init__(self, node, name):
        self.node, self.name = node, name

    def request(self, method, path, group="api/v1", **options):
        return self.node.request(method, f"{group}/namespaces/{self.name}/{path}", **options)

    def get(self, path, group="api/v1", **parameters):
        return self.request("GET", path, group, params=parameters).raise_for_status().json()

    def kubectl(self, *arguments):
        return self.node.kubectl("--namespace", self.name, *arguments)

    def helm(self, *arguments):
        return self.node.run(tool("helm"), "--namespace", self.name, *arguments)

    def apply(self, *objects):
        self.node.apply(*objects, namespace=self.name)

    def start_pod(self, name, *command, labels=None, container=None, **spec):
        """One that meets `restricted`, in the runtime's image. `container` and `spec` add to it."""
        main = {"name": "main", "image": self.node.images.runtime(), "command": command}
        main |= {"securityContext": _RESTRICTED} | (container or {})
        spec = {"containers": [main], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1} | spec
        made = self.request("POST", "pods", json={"metadata": {"name": name, "labels": labels}, "spec": spec})
        assert made.is_success, made.text

    def wait_for(self, pod, phase="Running", seconds=120):
        def reached():
            found = self.get(f"pods/{pod}")
            assert found["status"]["phase"] in (phase, "Pending", "Running"), self.kubectl("logs", pod)
            return found["status"]["phase"] == phase and found

        return until(reached, seconds)

    def url(self, service):
        """Of a Service's first port. Only pods can look up its name."""
        spec = self.get(f"services/{service}")["spec"]
        return f"http://{spec['clusterIP']}:{spec['ports'][0]['port']}"

    def enforce_policies(self, enforced):
        labels = {UNENFORCED: None if enforced else "true"}
        self.node.patch(f"api/v1/namespaces/{self.name}", {"metadata": {"labels": labels}})

    def claim(self, name, mode="ReadWriteMany", size="100Gi"):
        """Makes a claim, and gives its folder."""
        spec = {"accessModes": [mode], "resources": {"requests": {"storage": size}}}
        claim = {"metadata": {"name": name}, "spec": spec}
        self.request("POST", "persistentvolumeclaims", json=claim).raise_for_status()
        return self.claim_folder(name)

    def claim_folder(self, name):
        path = f"persistentvolumeclaims/{name}"
        until(lambda: self.get(path)["status"]["phase"] == "Bound")
        return volumes.place(self.node.folder, self.get(path)["metadata"]["uid"])

    def empty_dir(self, pod, volume):
        """Through the node's own mounts, so that one in memory is reached too."""
        uid = self.get(f"pods/{pod}")["metadata"]["uid"]
        pods = self.node.root / self.node.folder.relative_to("/") / "kubelet/pods"
        return pods / uid / "volumes/kubernetes.io~empty-dir" / volume
