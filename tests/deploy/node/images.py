"""The node's images, made from this machine's files. Each method loads one if the node lacks it, and gives its name."""

import fcntl
import hashlib
import json
import platform
import subprocess
import tarfile
from functools import cache
from pathlib import Path

from mlproctor_sandbox.runtimes.cache import prepare_runtime
from mlproctor_sandbox.runtimes.system import LINKS
from tests.deploy.base_images import NAME_LOOKUP, store_files
from tests.deploy.layers import Layer, archive_of, fingerprint, tar_entry
from tests.deploy.namespace import tool
from tests.deploy.node.daemons import PAUSE_IMAGE
from tests.deploy.node.service_layers import service_layers
from tests.support.repository import ROOT

_OCI = "application/vnd.oci.image"
_ENV = ["PATH=/usr/local/bin:/usr/bin:/bin", "PYTHONTZPATH=/usr/share/zoneinfo", "LANG=C.UTF-8"]
_USER = "10001:10001"
_PAUSE = """
#include <signal.h>
#include <unistd.h>
static void end(int number) { _exit(0); }
int main(void) { signal(SIGTERM, end); signal(SIGCHLD, SIG_IGN); for (;;) pause(); }
"""


class Images:
    def __init__(self, node):
        self._node = node

    def service(self, source=ROOT):
        """As deploy/images/service.Dockerfile makes it from that tree."""
        layers = [_base(), *service_layers(Path(source))]
        return self._load("mlproctor", layers, User=_USER, Entrypoint=["proctor"])

    def runtime(self, files=None):
        """As deploy/images/runtime-cpu.Dockerfile makes it. `files` are texts to add, by their paths."""
        texts = {
            "etc/passwd": "root:x:0:0::/root:/bin/bash\njob:x:10001:10001::/tmp/home:/bin/bash\n",
            "etc/group": "root:x:0:\njob:x:10001:\n",
        }
        added = Layer.of({}, [tar_entry(*each) for each in (texts | (files or {})).items()])
        return self._load("runtime-cpu", [_base(), added], User=_USER, Cmd=["python3"])

    def stores(self):
        """For Redis and S3. It has PostgreSQL's programs too."""
        return self._load("stores", [_base(), _stores()])

    def postgres(self):
        return self._load("postgres", [_base(), _stores()], Entrypoint=["start-postgres"])

    def dns(self):
        return self._load(
            "dns", [Layer.of({"coredns": Path(tool("coredns")).resolve()})], Entrypoint=["/coredns"]
        )

    def pause(self):
        program = self._node.folder / "pause"
        subprocess.run(
            [tool("gcc"), "-static", "-x", "c", "-o", program, "-"], input=_PAUSE, text=True, check=True
        )
        return self._import(PAUSE_IMAGE, [Layer.of({"pause": program})], {"Entrypoint": ["/pause"]})

    def _load(self, name, layers, **settings):
        """`settings` are those of an OCI image's `config`. The tag stands for the content."""
        settings = {"Env": _ENV} | settings
        tag = fingerprint([each.archive() for each in layers], settings)
        return self._import(f"test.invalid/{name}:{tag}", layers, settings)

    def _import(self, name, layers, settings):
        with (self._node.folder / "images").open("a+") as loaded:
            fcntl.flock(loaded, fcntl.LOCK_EX)
            loaded.seek(0)
            if name not in loaded.read().split():
                command, archive = (
                    [*self._node.ctr, "images", "import", "-"],
                    _oci_archive(name, layers, settings),
                )
                subprocess.run(command, input=archive, stdout=subprocess.DEVNULL, check=True)
                for layer in layers:
                    layer.fill(self._node.folder, "containerd/*.overlayfs/snapshots/*/fs")
                loaded.write(f"{name}\n")
        return name


def _oci_archive(name, layers, settings):
    entries = [tar_entry("oci-layout", json.dumps({"imageLayoutVersion": "1.0.0"}))]

    def add(kind, content):
        digest = hashlib.sha256(content).hexdigest()
        entries.append(tar_entry(f"blobs/sha256/{digest}", content))
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    added = [add("layer.v1.tar", each.archive()) for each in layers]
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [each["digest"] for each in added]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_OCI}.manifest.v1+json",
        "config": add("config.v1+json", json.dumps(config).encode()),
        "layers": added,
    }
    named = add("manifest.v1+json", json.dumps(manifest).encode())
    named["annotations"] = {"io.containerd.image.name": name}
    return archive_of(
        [*entries, tar_entry("index.json", json.dumps({"schemaVersion": 2, "manifests": [named]}))]
    )


@cache
def _base():
    """Python, the everyday commands and the runtime's packages, which nearly every image shares."""
    runtime = prepare_runtime(None, isolated=True)

    def files():
        paths = (*(runtime.folder / "usr").rglob("*"), runtime.folder / "etc/gitconfig")
        return {
            path.relative_to(runtime.folder): path for path in paths if path.is_symlink() or path.is_file()
        }

    links = [tar_entry(at, type=tarfile.SYMTYPE, linkname=to) for at, to in LINKS.items()]
    tmp = tar_entry("tmp", type=tarfile.DIRTYPE, mode=0o1777)
    return Layer(runtime.identity.sha256, files, [*links, tmp, NAME_LOOKUP])


@cache
def _stores():
    return Layer.of(*store_files())
