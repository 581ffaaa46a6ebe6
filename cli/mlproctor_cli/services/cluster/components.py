"""Each component, put together from its own settings and no others."""

import contextlib
import functools
import os
import socket
import time
from typing import TYPE_CHECKING

from prometheus_client import REGISTRY, Counter, Gauge

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services import http, platforms
from mlproctor_cli.services.cluster import health, settings
from mlproctor_cli.services.cluster.health import Probes
from mlproctor_cli.services.cluster.lifecycle import Component
from mlproctor_cli.services.labels import notes
from mlproctor_cli.services.process import exclusive, load
from mlproctor_controller.queue.celery import IN_PROCESS, Queues
from mlproctor_controller.schemas.worker import KUBERNETES
from mlproctor_controller.settings import Settings

if TYPE_CHECKING:
    from mlproctor_controller.storage.context import Controller


def gateway(component: Component, host: str, port: int, lease_port: int | None) -> None:
    from mlproctor_cli.services.cluster.lease_connections import guarding
    from mlproctor_controller.lost_time import heartbeat
    from mlproctor_gateway.app import create_app
    from mlproctor_gateway.http.lease_port import LeasePort
    from mlproctor_gateway.http.metrics import Measured
    from mlproctor_gateway.operations.model_proxy import Brokers

    given, (queues, _) = load(settings.GatewaySettings), _queues()
    controller = _controller(component, given, queues)
    component.wait_for(health.storage(controller))
    # Without the queue or the blobs it must stay in reach: running jobs renew their leases through it.
    needs = {"database": health.storage(controller)["database"]}
    app = create_app(controller, component.is_ready, Brokers(controller, given.model_proxy_url))
    draining = load(settings.Draining)
    front = http.Lingering(Measured(LeasePort(app, lease_port) if lease_port else app))
    listeners = [component.enter_context(http.listen(each, host)) for each in (port, lease_port) if each]
    thread = component.enter_context(
        http.served(
            front,
            *listeners,
            drain_seconds=draining.drain_seconds,
            protocol=guarding(lease_port) if lease_port else "auto",
        )
    )
    component.callback(app.state.waiters.close)
    component.callback(app.state.claim_polls.close)
    component.enter_context(heartbeat.beating(controller, app.state.recorder.can_record))
    component.callback(front.linger, draining.linger_seconds)
    component.serve(needs, thread)


def controller(component: Component) -> None:
    from mlproctor_controller.lifecycle.sweeper import Sweeper
    from mlproctor_controller.maintenance.metrics import StateCollector

    stored, (queues, queue) = load(Settings), _queues()
    rules = _controller(component, stored, queues)
    component.wait_for(health.storage(rules))
    REGISTRY.register(StateCollector(rules))
    sweeper = Sweeper(rules)
    sweeper.start()
    component.callback(sweeper.stop)
    component.serve({**health.storage(rules), **queue})


def broker(component: Component, host: str, port: int | None) -> None:
    from mlproctor_broker.broker import Broker
    from mlproctor_broker.platforms.grader import GraderPlatform
    from mlproctor_broker.platforms.kaggle.settings import NO_CREDENTIALS
    from mlproctor_broker.proxy.app import create_app
    from mlproctor_broker.proxy.service import Proxy
    from mlproctor_controller.tasks import registry

    given, (queues, queue) = load(settings.BrokerSettings), _queues()
    external = platforms.external()
    if "kaggle" in given.platforms - set(external):
        raise CommandError(
            f"PROCTOR_PLATFORMS names kaggle, but the broker has no Kaggle credentials; {NO_CREDENTIALS}"
        )
    rules = _controller(component, given, queues)
    needs = {**health.storage(rules), **queue}
    component.wait_for(needs)
    platform = GraderPlatform(given.grader_url, given.grader_token.get_secret_value())
    # Several brokers may share a host, so none takes over a name: what a dead one held comes free by its lease.
    broker = Broker(
        rules, {registry.GRADER: platform, **external}, f"{socket.gethostname()}-{time.time_ns()}"
    )
    consumer = queues.consume(broker.process, broker.threads)
    component.callback(broker.stop)
    component.callback(consumer.pause)
    vital = [consumer.thread]
    if port:
        listener = component.enter_context(http.listen(port, host))
        draining, front = load(settings.Draining), http.Lingering(create_app(Proxy(rules)))
        vital.append(
            component.enter_context(http.served(front, listener, drain_seconds=draining.drain_seconds))
        )
        component.callback(front.linger, draining.linger_seconds)
    component.serve({**needs, "grader": functools.partial(health.answering, given.grader_url)}, *vital)


def grader(component: Component, host: str, port: int) -> None:
    from mlproctor_gateway.http.metrics import Measured
    from mlproctor_grader.app import create_app
    from mlproctor_grader.settings import Settings as GraderSettings

    given = load(GraderSettings)
    load(settings.GraderSecrets)
    with contextlib.suppress(OSError):  # a container has no home to write to, and no agents
        notes.write(notes.LABELS, given.grader_folder)
    thread = component.enter_context(
        http.served(Measured(create_app(given)), component.enter_context(http.listen(port, host)))
    )
    component.serve({"disk": functools.partial(health.room_in, given.grader_folder)}, thread)


def worker(component: Component) -> None:
    (_dispatcher if os.environ.get("PROCTOR_SANDBOX") == KUBERNETES else _machine)(component)


def _dispatcher(component: Component) -> None:
    from mlproctor.operations import Hardware
    from mlproctor_catalog.format.protocol import TIER_BUDGETS
    from mlproctor_controller.limits import MIB
    from mlproctor_scoring.spec import Tier
    from mlproctor_workers.client import GatewayClient
    from mlproctor_workers.pods.dispatcher import Dispatcher
    from mlproctor_workers.pods.settings import DispatcherSettings

    given, link = load(DispatcherSettings), load(settings.LinkSettings)
    budgets = [TIER_BUDGETS[Tier(pool)] for pool in given.pools]
    tier = Hardware(
        cpu_model="any of the cluster's",
        cores=max(each.cores for each in budgets),
        memory_bytes=max(each.memory_mib for each in budgets) * MIB,
    )
    node = Dispatcher(GatewayClient(link.url, link.pool_token.get_secret_value()), given, tier)
    node.on_loss = Counter("proctor_worker_pod_losses", "Pods that were lost, or could not start").inc
    node.on_gpu_seconds = Counter("proctor_worker_gpu_held_seconds", "By its pods, charged or not").inc
    Gauge("proctor_worker_pods", "This dispatcher's pods").set_function(lambda: node.pod_count)
    Gauge("proctor_worker_running_jobs", "Jobs on this worker").set_function(lambda: len(node.jobs))
    node.start()
    component.callback(node.stop)
    component.serve({"pods": node.require_health}, node.thread)


def _machine(component: Component) -> None:
    from mlproctor_catalog.format.protocol import TIER_BUDGETS
    from mlproctor_controller.limits import MIB
    from mlproctor_sandbox.host import hardware
    from mlproctor_scoring.spec import Tier
    from mlproctor_workers.client import GatewayClient
    from mlproctor_workers.settings import NodeSettings
    from mlproctor_workers.worker import Worker

    given, link = load(NodeSettings), load(settings.LinkSettings)
    machine, budgets = hardware.describe(), [TIER_BUDGETS[Tier(pool)] for pool in given.pools]
    fit = min(
        min(machine.cores // each.cores, machine.memory_bytes // MIB // each.memory_mib) for each in budgets
    )
    component.enter_context(exclusive(given.worker_folder))
    # An engine beside the worker, and its images, may come up after it.
    sandbox = functools.cache(given.open_sandbox)
    component.wait_for({"sandbox": sandbox})
    node = Worker(
        GatewayClient(link.url, link.pool_token.get_secret_value()),
        sandbox(),
        given.node(max(1, fit), hardware.gpus()),
    )
    component.wait_for({"gateway": node.report})
    node.start()
    component.callback(node.stop, given.drain_seconds)
    Gauge("proctor_worker_running_jobs", "Jobs on this worker").set_function(
        lambda: node.resources.slots.running
    )
    cached = Gauge("proctor_worker_cache_bytes", "What this worker's caches hold", ["cache"])
    cached.labels("data").set_function(lambda: node.data.size)
    cached.labels("checkouts").set_function(lambda: node.checkouts.size)
    component.serve({"chores": node.require_health}, node.puller.thread)


def migrate(seconds: float) -> None:
    from mlproctor_cli.services import database
    from mlproctor_controller.auth import tokens
    from mlproctor_controller.log import signing
    from mlproctor_controller.storage.context import Controller
    from mlproctor_controller.storage.tables import Role

    given = load(settings.MigrationSettings)
    if given.operator_token == given.pool_token:
        raise CommandError(
            "PROCTOR_OPERATOR_TOKEN and PROCTOR_POOL_TOKEN are the same; make them different, so that workers "
            "do not have an operator's rights"
        )
    rules = Controller(given, Queues(IN_PROCESS))
    give_up = time.monotonic() + seconds
    while faults := health.faults({"database": rules.database.is_up_to_date, "blobs": rules.blobs.prepare}):
        if time.monotonic() > give_up:
            raise CommandError("; ".join(f"{name}: {fault}" for name, fault in faults.items()))
        time.sleep(0.5)
    operator, pool = (token.get_secret_value().strip() for token in (given.operator_token, given.pool_token))
    with database.using(rules):
        rules.database.upgrade()
        with rules.write() as tx:
            signing.ensure_key(tx)
            tokens.adopt(tx, Role.OPERATOR, "(PROCTOR_OPERATOR_TOKEN)", operator)
            tokens.adopt(tx, Role.WORKER, "(PROCTOR_POOL_TOKEN)", pool)


def _controller(component: Component, given: Settings, queues: Queues) -> "Controller":
    from mlproctor_cli.services import database
    from mlproctor_controller.storage import notifications
    from mlproctor_controller.storage.context import Controller

    rules = component.enter_context(database.using(Controller(given, queues)))
    component.callback(notifications.share(rules, queues))
    return rules


def _queues() -> tuple[Queues, Probes]:
    queues = Queues(load(settings.QueueSettings).queue_url)
    return queues, {"queue": queues.backlog}
