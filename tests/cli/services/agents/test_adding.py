import base64
import hashlib
import http.server
import json
import shutil
import subprocess
import threading
from pathlib import Path
from urllib.parse import unquote

import pytest

from mlproctor._errors import Error
from mlproctor_catalog import agents as ready_made
from mlproctor_cli.services import agents
from mlproctor_controller.storage.tables import Role
from tests.support import needs
from tests.support.agents import DirectClient, output, tarball, unpacked, write_agent
from tests.support.files import write_files
from tests.support.wheels import pip_settings, write_wheel


@pytest.fixture
def client(rules, tmp_path, monkeypatch):
    (tmp_path / "index").mkdir()
    for name, value in (pip_settings(tmp_path / "index") | {"XDG_CACHE_HOME": str(tmp_path / "own")}).items():
        monkeypatch.setenv(name, value)
    return DirectClient(rules)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """To an npm registry on loopback."""
    if not shutil.which("npm"):
        needs.missing("npm")
    served = {}

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = served.get(unquote(self.path[1:]))
            self.send_response(200 if body else 404)
            self.end_headers()
            self.wfile.write(body or b"{}")

        def log_message(self, *_):
            pass

    def put(name, files=(), **fields):
        described = {"name": name, "version": "1.0.0", **fields}
        served[f"{name}.tgz"] = packed = tarball({"package.json": json.dumps(described), **dict(files)})
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(packed).digest()).decode()}"
        versions = {"1.0.0": described | {"dist": {"tarball": f"{url}/{name}.tgz", "integrity": integrity}}}
        served[name] = json.dumps(
            {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        ).encode()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "registry": url,
            "cache": tmp_path / "npm",
            "userconfig": tmp_path / "npmrc",
            "noproxy": "127.0.0.1",
        }
        for name, value in settings.items():
            monkeypatch.setenv(f"npm_config_{name}", str(value))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield put
        server.shutdown()


def said(rules, added):
    with unpacked(rules, added.sha256) as ready:
        return output(ready)


def test_a_reference_agent_is_added_with_no_index_and_has_the_sdk_but_not_the_labels(rules, client):
    assert agents.ensure(client, "baseline") == "baseline"
    with unpacked(rules, client.list()[0].sha256) as ready:
        modules = {path.name for path in (ready.folders["/packages"] / "python").iterdir()}
    assert {"mlproctor", "httpx", "pydantic", "pydantic_core"} <= modules
    assert [name for name in modules if name.startswith("mlproctor_")] == []
    assert not agents.add(client, ready_made.folders()["baseline"]).changed


def test_a_ready_made_agent_is_added_on_first_use_and_when_it_changes_but_never_over_a_teams_own(
    rules, client, tmp_path, monkeypatch
):
    shipped = write_agent(tmp_path / "shipped")
    monkeypatch.setattr(ready_made, "folders", lambda: {"mine": shipped})
    red, blue = (DirectClient(rules, rules.caller(Role.TEAM, name)) for name in ("red", "blue"))
    agents.ensure(blue, write_agent(tmp_path / "blue", {"own": ""}))

    def additions(*clients):
        assert {agents.ensure(each, "mine") for each in clients} == {"mine"}
        return [entry["team"] for entry in rules.entries() if entry.get("action") == "add_agent"]

    assert additions(client, client, red, blue) == ["blue", "(operators)"]
    write_files(shipped, {"main.py": "newer"})
    assert additions(red, red, blue) == ["blue", "(operators)", "red"]
    with pytest.raises(Error, match=r"no agent 'absent'.*ready-made one: mine"):
        agents.ensure(red, "absent")


@pytest.mark.system
def test_the_hash_covers_what_was_resolved_and_only_add_resolves_again(rules, client, tmp_path):
    write_wheel(tmp_path / "index", "top", requires=["low"], script="top")
    write_wheel(tmp_path / "index", "low")
    write_wheel(tmp_path / "index", "greedy", requires=["absent"])
    folder = write_agent(
        tmp_path / "a", command=["top"], packages=["top==1"], packages_without_deps=["greedy==1"]
    )
    first = agents.add(client, folder)
    assert (first.packages, said(rules, first)) == (["greedy==1", "low==1", "top==1"], "run 1\n")
    write_wheel(tmp_path / "index", "low", "2")
    agents.ensure(client, folder)
    assert client.list()[0].sha256 == first.sha256
    second = agents.add(client, folder)
    assert (second.changed, second.packages) == (True, ["greedy==1", "low==2", "top==1"])


@pytest.mark.system
def test_a_package_is_never_built_and_one_that_cannot_be_had_is_named(client, tmp_path):
    source = tarball({"setup.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    write_files(tmp_path, {"index/source-1.tar.gz": source, "elsewhere/far-1.tar.gz": source})
    write_wheel(
        tmp_path / "index", "sly", requires=[f"far @ {(tmp_path / 'elsewhere/far-1.tar.gz').as_uri()}"]
    )
    write_wheel(tmp_path / "index", "mlproctor")
    for pin, fault in (
        ("source==1", "(?s)No matching distribution found for source==1.*never built"),
        ("sly==1", "built from source"),
        ("mlproctor==1", "write sdk = true"),
    ):
        with pytest.raises(Error, match=fault):
            agents.add(client, write_agent(tmp_path / "a", packages=[pin]))
    assert not (tmp_path / "ran").exists()
    assert client.list() == []


@pytest.mark.system
def test_an_npm_launcher_gives_way_to_this_platforms_program_and_no_script_runs(
    rules, client, publish, tmp_path
):
    scripts = dict.fromkeys(("preinstall", "postinstall", "prepare", "prepack"), f"touch {tmp_path / 'ran'}")
    builds = {
        "@own/linux": {"os": ["linux"]},
        "@own/mac": {"os": ["darwin"]},
        "@own/musl": {"libc": ["musl"]},
    }
    for name, platform in builds.items():
        publish(
            name, {"vendor/echo": Path(shutil.which("echo")).read_bytes()}, cpu=["x64", "arm64"], **platform
        )
    optional = dict.fromkeys(builds, "1.0.0")
    publish(
        "tool", {"cli.js": "exit 1"}, bin={"echo": "cli.js"}, optionalDependencies=optional, scripts=scripts
    )
    added = agents.add(client, write_agent(tmp_path / "a", command=["echo", "compiled"], npm=["tool@1.0.0"]))
    assert (added.packages, said(rules, added)) == (["@own/linux@1.0.0", "tool@1.0.0"], "compiled\n")
    assert added.bytes < 2**24
    described = json.dumps({"name": "far", "version": "1.0.0", "scripts": scripts})
    clone = write_files(tmp_path / "clone", {"package.json": described})
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
    subprocess.run(commit, shell=True, cwd=clone, check=True)
    publish("sly", dependencies={"far": f"git+{clone.as_uri()}"})
    for pin, fault in (("absent@1.0.0", "(?s)npm could not get.*absent"), ("sly@1.0.0", "from git")):
        with pytest.raises(Error, match=fault):
            agents.add(client, write_agent(tmp_path / "a", npm=[pin]))
    assert not (tmp_path / "ran").exists()


@pytest.mark.system
def test_an_npm_agent_in_javascript_gets_node_or_is_told_why_not(
    rules, client, publish, tmp_path, monkeypatch
):
    publish("low", {"index.js": "module.exports = 'from low'"})
    script = "#!/usr/bin/env node\nconsole.log(require('low'))"
    publish("tool", {"cli.js": script}, bin={"tool": "./cli.js"}, dependencies={"low": "^1"})
    folder = write_agent(tmp_path / "a", command=["tool"], npm=["tool@1.0.0"])
    # A stand-in, since the real one is 100 MB.
    (node := tmp_path / "node").write_text(f'#!/bin/sh\necho stored; exec {shutil.which("node")} "$@"\n')
    node.chmod(0o755)
    with monkeypatch.context() as patched:
        patched.setattr("mlproctor_cli.services.agents.node.find", lambda _: node)
        added = agents.add(client, folder)
    with unpacked(rules, added.sha256) as ready:
        assert (ready.folders["/packages"] / "bin/node").read_text() == node.read_text()
        assert output(ready).endswith("from low\n")
    monkeypatch.setenv("PATH", str(tmp_path / "index"))
    with pytest.raises(Error, match="needs Node, and this machine has none"):
        agents.ensure(client, folder)
