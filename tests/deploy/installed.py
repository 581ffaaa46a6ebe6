"""A release of the chart whose pods run on the tests' node. Use it inside `node.network()`."""

import base64
import contextlib
import json
import os
from unittest import mock

from tests.deploy.kubernetes import CHART
from tests.deploy.namespace import tool
from tests.support.remote import Remote
from tests.support.tasks import taken_on_trust, write_task
from tests.support.waiting import until

SERVICE = ("statefulset/grader", "deployment/gateway", "deployment/controller", "deployment/broker")


class Installed(contextlib.ExitStack):
    def __init__(self, space, folder, **values):
        """`values` go on top of the node's images and one replica of each part."""
        super().__init__()
        self.space, self.folder, self.values = space, folder, values
        images = space.node.images
        self._small = {
            "image": images.service(),
            "runtime": {"image": images.runtime()},
            "database": {"builtIn": {"image": images.postgres()}},
            **{store: {"builtIn": {"image": images.stores()}} for store in ("queue", "blobs")},
            **{part: {"replicas": 1} for part in ("gateway", "controller", "broker")},
            "starters": {"enabled": False},
        }
        # The admission policies belong to no namespace, so they would outlast it.
        self.callback(self.attempt, "uninstall", "mlproctor")

    def attempt(self, *arguments):
        return self.space.node.attempt(tool("helm"), "--namespace", self.space.name, *arguments)

    def try_to_apply(self, *options, chart=CHART, **changes):
        """Installs or upgrades. The changes last until the next call."""
        for number, values in enumerate((self._small, self.values, changes)):
            (file := self.folder / f"values-{number}.json").write_text(json.dumps(values))
            options += ("--values", file)
        return self.attempt("upgrade", "--install", "mlproctor", chart, *options)

    def apply(self, *options, **changes):
        ended = self.try_to_apply(*options, **changes)
        assert ended.returncode == 0, ended.stderr + self.describe()

    def wait(self, *parts):
        """Until the service, and these parts too, run their latest pods."""
        for part in (*SERVICE, *parts):
            command = ("rollout", "status", part.replace("/", "/mlproctor-"), "--timeout=300s")
            ended = self.space.node.attempt(tool("kubectl"), "--namespace", self.space.name, *command)
            assert ended.returncode == 0, ended.stderr + self.describe()

    def wait_for_job(self, component):
        selector = f"app.kubernetes.io/component={component}"

        def all_succeeded():
            jobs = self.space.get("jobs", "apis/batch/v1", labelSelector=selector)["items"]
            return jobs and all(each["status"].get("succeeded") for each in jobs)

        try:
            until(all_succeeded, 240)
        except AssertionError:
            raise AssertionError(self.describe()) from None

    def describe(self):
        """What the pods are doing, for a failure's message."""
        logs = ("logs", "-l", "app.kubernetes.io/name=mlproctor", "--prefix", "--tail=12", "--ignore-errors")
        said = self.space.node.attempt(tool("kubectl"), "--namespace", self.space.name, *logs)
        return self.space.kubectl("get", "pods") + said.stdout

    def pods(self, *components):
        selector = f"app.kubernetes.io/component in ({','.join(components)})"
        return self.space.get("pods", labelSelector=selector)["items"]

    def connect(self):
        self.token = base64.b64decode(
            self.space.get("secrets/mlproctor-secrets")["data"]["operator-token"]
        ).decode()
        self.enter_context(mock.patch.dict(os.environ, PROCTOR_GRADER_URL=self.space.url("mlproctor-grader")))
        self.url = self.space.url("mlproctor-gateway")
        # A pod is ready a moment before its Service leads to it.
        for url in (self.url, os.environ["PROCTOR_GRADER_URL"]):
            until(lambda url=url: self.space.node.attempt("curl", "-fsm2", f"{url}/healthz").returncode == 0)
        self.operator = self.enter_context(Remote(self.url, self.token))
        return self.operator

    def add_task(self, name, **options):
        options["disk_mib"] = 1024  # The node claims no more disk than it has, and pods reserve theirs.
        return self.operator.install(taken_on_trust(write_task(self.folder / name, name, **options)))["id"]
