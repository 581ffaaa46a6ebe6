"""Starts the parts in order, and stops them in reverse. They differ from a cluster's only in their settings."""

import contextlib
import hashlib
import json
import logging
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import sqlalchemy as sa
import structlog
from pydantic import SecretStr

from mlproctor_broker.broker import Broker
from mlproctor_broker.platforms.grader import GraderPlatform
from mlproctor_broker.proxy.service import Proxy
from mlproctor_catalog.builders.starter import STARTER_TASKS
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.services import database, logs, platforms, process
from mlproctor_cli.services.embedded import idleness, starter_tasks
from mlproctor_cli.services.embedded.grader_process import grader_process
from mlproctor_cli.services.embedded.home import Home
from mlproctor_cli.services.embedded.settings import EmbeddedSettings
from mlproctor_cli.services.http import listen, served, url_of
from mlproctor_cli.services.labels import notes, unnoted
from mlproctor_controller.auth import sessions, tokens
from mlproctor_controller.jobs.tiers import fits_pool
from mlproctor_controller.lifecycle.sweeper import Sweeper
from mlproctor_controller.log import signing
from mlproctor_controller.lost_time import heartbeat
from mlproctor_controller.queue.celery import IN_PROCESS, Queues
from mlproctor_controller.settings import Settings
from mlproctor_controller.storage.context import Controller
from mlproctor_controller.storage.tables import Role
from mlproctor_controller.tasks import registry
from mlproctor_gateway.app import create_app
from mlproctor_gateway.in_process import InProcess
from mlproctor_migrations import UnknownSchema
from mlproctor_sandbox.host import hardware
from mlproctor_sandbox.interface import Sandbox, SandboxError
from mlproctor_workers.client import GatewayClient
from mlproctor_workers.settings import NodeSettings
from mlproctor_workers.worker import Node, Worker

NAME = "(embedded)"


@dataclass(frozen=True)
class Service:
    url: str
    token: str
    token_file: Path
    sign_in_link: Callable[[], str]
    is_idle: Callable[[], bool]


def isolation(name: str, home: Path) -> Sandbox:
    Home(home).reserve.draw()  # A start writes from here on, and must come far enough to prune a full disk.
    return _node_settings(home, sandbox=name).open_sandbox(home)


def _node_settings(home: Path, **given: object) -> NodeSettings:
    # Two services may share a Docker engine, and each clears away the containers of its own name.
    name = f"embedded-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}"
    return process.load(NodeSettings, worker_folder=Home(home).worker, worker_name=name, **given)


def _for_judges(sandbox: Sandbox, home: Path) -> dict[str, str]:
    """The grader opens a sandbox of its own, of the kind that jobs run in."""
    node = _node_settings(home)
    return {
        "PROCTOR_GRADER_SANDBOX": sandbox.name,
        "PROCTOR_GRADER_IMAGE": node.runtime_image or "",
        "PROCTOR_GRADER_IMAGES": json.dumps(node.runtime_images),
        "PROCTOR_GRADER_DOCKER_RUNTIME": node.docker_runtime or "",
    }


@contextlib.contextmanager
def running(root: Path, port: int, sandbox: Sandbox, slots: int | None = None) -> Iterator[Service]:
    logs.configure(None, as_json=False, level=logging.WARNING)
    process.allow_many_sockets()
    process.return_freed_memory()
    home, chosen = Home(root), process.load(EmbeddedSettings)
    external = platforms.external()
    ready = threading.Event()
    grant_key, grader_token = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    with contextlib.ExitStack() as stack:
        is_noted = notes.has(notes.HOMES, root)
        stack.enter_context(home.held())
        front, back = stack.enter_context(listen(port)), stack.enter_context(listen(0))
        url = url_of(front)
        stack.enter_context(
            grader_process(back, home.grader, grant_key, grader_token, _for_judges(sandbox, root))
        )

        queues = Queues(IN_PROCESS)
        controller = Controller(_settings(home, url_of(back), grant_key, set(external)), queues)
        stack.enter_context(database.using(controller))
        controller.reserve = home.reserve
        _open_storage(controller, home)
        token = home.operator_token(controller)
        with controller.write() as tx:
            signing.ensure_key(tx)
            pool_token = tokens.replace(tx, Role.WORKER, NAME)
            pool_caller = tokens.authenticate(tx, pool_token)
            known_tasks = registry.ever_installed(tx)
        if not is_noted:
            _note_tasks(root, known_tasks - set(STARTER_TASKS))
        app = create_app(controller, ready.is_set, Proxy(controller))
        stack.enter_context(served(app, front))
        stack.callback(app.state.waiters.close)
        stack.callback(app.state.claim_polls.close)
        stack.enter_context(heartbeat.beating(controller, app.state.recorder.can_record))

        platform = stack.enter_context(contextlib.closing(GraderPlatform(url_of(back), grader_token)))
        broker = Broker(controller, {registry.GRADER: platform, **external}, NAME)
        stack.callback(queues.consume(broker.process, broker.threads).stop)

        sweeper = Sweeper(controller)
        sweeper.start()
        stack.callback(sweeper.stop)

        link = GatewayClient(url, pool_token, in_process=InProcess(app, pool_caller))
        worker = Worker(link, sandbox, _node(root, slots, controller.settings))
        worker.start()
        stack.callback(worker.stop)

        def sign_in_link() -> str:
            with controller.write() as tx:
                return f"{url}/sign-in/{sessions.link(tx, tokens.authenticate(tx, token))}"

        def is_idle() -> bool:
            with controller.read() as tx:
                return idleness.is_idle(tx)

        if chosen.starter_tasks:
            starter_tasks.install_missing(url, token, known_tasks)
        ready.set()
        stack.callback(ready.clear)
        yield Service(url, token, home.token_file, sign_in_link, is_idle)


def _node(home: Path, slots: int | None, settings: Settings) -> Node:
    """A laptop's size or its broken driver is no reason to refuse the work that it can do."""
    node, machine = _node_settings(home, slots=slots).node(_default_slots(), ()), hardware.describe()
    if not settings.allow_small_nodes:
        pools = [pool for pool in node.pools if fits_pool(machine.cores, machine.memory_bytes, pool)]
        if unserved := [pool for pool in node.pools if pool not in pools]:
            structlog.get_logger().warning("this machine is too small for some tiers", tiers=unserved)
        node = replace(node, pools=pools)
    try:
        return replace(node, gpus=hardware.gpus())
    except SandboxError as error:
        structlog.get_logger().warning("going on without GPUs", cause=str(error))
        return replace(node, gpus_unlisted=str(error))


def _default_slots() -> int:
    """A slot per four cores, but enough that one long job does not hold up every other run on a laptop."""
    return max(4, (os.cpu_count() or 1) // 4)


def _settings(home: Home, grader_url: str, grant_key: str, external: set[str]) -> Settings:
    settings = process.load(
        Settings,
        database_url=sa.URL.create("sqlite", database=str(home.controller / "state.db")),
        blob_url=str(home.controller / "blobs"),
        grader_url=grader_url,
        grant_key=SecretStr(grant_key),
        log_secret=SecretStr(os.environ.get("PROCTOR_LOG_SECRET") or home.log_secret()),
    )
    defaults = {"allow_small_nodes": True, "platforms": settings.platforms | external}
    unset = {name: value for name, value in defaults.items() if name not in settings.model_fields_set}
    return settings.model_copy(update=unset)


def _note_tasks(home: Path, task_ids: set[str]) -> None:
    """So that their labels are hidden from confined agents."""
    places = (home.parent, Path.cwd(), Path(os.path.expanduser("~")), Path("/"))
    if missing := unnoted.note(task_ids, places):
        structlog.get_logger().warning(
            "found no folder of these tasks; if one is on this machine, `proctor task add` hides it from agents",
            tasks=sorted(missing),
        )


def _open_storage(controller: Controller, home: Home) -> None:
    try:
        controller.database.upgrade()
    except (UnknownSchema, sa.exc.DatabaseError) as error:
        raise CommandError(
            f"cannot open the database in {home.root}: {getattr(error, 'orig', error)}"
        ) from error
    controller.blobs.prepare()
    controller.blobs.discard_unfinished()
    home.reserve.fill()
