"""A real gateway, and the client with which a worker asks it for jobs."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from mlproctor_cli.services.http import listen, served, url_of
from mlproctor_controller.auth import tokens
from mlproctor_controller.schemas.worker import NodeReport
from mlproctor_controller.storage.tables import Node
from mlproctor_gateway.app import create_app
from mlproctor_gateway.in_process import InProcess
from mlproctor_gateway.operations import claim_polls
from mlproctor_workers.client import GatewayClient
from mlproctor_workers.jobs.puller import Puller
from tests.support.gateway import operator_token
from tests.support.waiting import until


class Scene:
    def __init__(self, rules, stack, way):
        self.rules, self.token = rules, operator_token(rules)
        self.app, listener = create_app(rules.controller, lambda: True), stack.enter_context(listen(0))
        self.url, self.polls = url_of(listener), self.app.state.claim_polls
        stack.enter_context(served(self.app, listener))
        if way == "in process":  # over the socket, this token would be refused
            direct = InProcess(self.app, rules.do(tokens.authenticate, self.token))
            self.link = GatewayClient(self.url, "not a token", in_process=direct)
        else:
            self.link = GatewayClient(self.url, self.token)
        stack.callback(self.link.http.close)
        self.threads = stack.enter_context(ThreadPoolExecutor(50))
        stack.callback(self.polls.close)
        stack.callback(self.app.state.waiters.close)

    def until_open(self, count):
        until(lambda: [poll.is_new for poll in list(self.polls._polls)] == [False] * count)

    def poll(self, *nodes):
        asked = [self.threads.submit(self.link.claim, self.rules.asking(node, node, 20)) for node in nodes]
        self.until_open(len(nodes))
        until(lambda: self.rules.offered() or not self.polls._may_wait)
        return asked

    def puller(self, execute):
        report = self.rules.do(lambda tx: tx.session.get_one(Node, "node").report)
        return Puller(self.link, NodeReport.model_validate(report), execute)


@contextlib.contextmanager
def pulling(rules, way="socket"):
    with mock.patch.object(claim_polls, "FRESH_SECONDS", 1000), contextlib.ExitStack() as stack:
        yield Scene(rules, stack, way)
