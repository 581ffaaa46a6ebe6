"""Two gateways on one controller, and a hosted run that calls its model through either."""

import contextlib
import json
import uuid

import httpx
import sqlalchemy as sa

from mlproctor.results import LossCause
from mlproctor_broker.proxy import app as broker_app
from mlproctor_broker.proxy.service import Proxy
from mlproctor_cli.services.http import listen, served, url_of
from mlproctor_controller.models import budgets, calls, outages
from mlproctor_controller.storage.tables import LostTime
from mlproctor_controller.storage.tables.models import Meter
from mlproctor_gateway.app import create_app
from mlproctor_gateway.operations import model_proxy

ROUTES = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
TEXT = "Hello there, in several pieces."
ASKED = [{"role": "user", "content": "Hello."}]


class World:
    def __init__(self, stack, rules):
        self.rules, self.task = rules, rules.new_task()
        self.agent = rules.new_agent(apis=list(ROUTES))
        self.endpoint = None
        """The current test's."""
        self.broker = self.serve(stack, broker_app.create_app(Proxy(rules.controller)))
        self.urls = {
            "embedded": self.gateway(stack, Proxy(rules.controller)),
            "by port": self.gateway(stack, model_proxy.Brokers(rules.controller, self.broker)),
        }
        self.http = stack.enter_context(httpx.Client(timeout=60, trust_env=False))

    def serve(self, stack, app):
        stack.enter_context(served(app, listener := stack.enter_context(listen(0))))
        return url_of(listener)

    def gateway(self, stack, proxy):
        return self.serve(stack, create_app(self.rules.controller, lambda: True, proxy))

    def new_model(self, api="chat", **fields):
        vendor = "anthropic" if api == "messages" else "openai"
        usual = {
            "url": self.endpoint.url(vendor),
            "upstream": "declared",
            "input_price": 1000,
            "output_price": 2000,
        }
        return self.rules.new_model(api=vendor, **usual | fields)


class Agent:
    def __init__(self, world, way, api="chat", model=None, **limits):
        self.world, self.rules, self.api, self.url = world, world.rules, api, world.urls[way]
        model = model or world.new_model(api)
        self.rules.report_node(slots=1000, cores=4000)
        self.run = self.rules.begin_hosted(world.task, agent=world.agent, model=model, limits=limits)
        self.token = self.rules.start_agent(self.run, lease=uuid.uuid4().hex).agent.token

    def request(self, headers=None, **body):
        usual = {"input": ASKED} if self.api == "responses" else {"messages": ASKED}
        usual |= {"max_tokens": 100} if self.api == "messages" else {}
        return self.world.http.build_request(
            "POST",
            f"{self.url}/v1/model/v1/{ROUTES[self.api]}",
            json={"model": "another:online"} | usual | body,
            headers={"authorization": f"Bearer {self.token}"} | (headers or {}),
        )

    def ask(self, **body):
        return self.world.http.send(self.request(**body))

    @contextlib.contextmanager
    def streaming(self, **body):
        """Gives the rest of the lines, once the first text has come."""
        with contextlib.closing(
            self.world.http.send(self.request(stream=True, **body), stream=True)
        ) as response:
            lines = response.iter_lines()
            next(line for line in lines if TEXT[:8] in line)
            yield lines

    def usage(self):
        return self.rules.on(self.run, budgets.usage)

    def record(self):
        def read(tx):
            count = tx.session.get_one(Meter, self.run).entries
            return [json.loads(calls.line(tx, self.run, number + 1)) for number in range(count)]

        return self.rules.do(read)

    def is_failing(self):
        return self.rules.on(self.run, outages.is_failing)

    def outages(self):
        lost = sa.select(LostTime).where(
            LostTime.run_id == self.run, LostTime.cause == LossCause.MODEL_OUTAGE
        )
        return self.rules.do(lambda tx: tx.session.scalars(lost).all())
