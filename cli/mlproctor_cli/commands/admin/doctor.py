"""`proctor doctor`: try whatever this environment configures, and say what is wrong with it."""

import functools
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import print_json, print_table

if TYPE_CHECKING:
    from collections.abc import Callable

    from mlproctor_grader.judges.pods import JudgePods
    from mlproctor_sandbox.interface import Sandbox


def doctor(as_json: AsJson = False) -> None:
    """Check the storage, queue, grader, Kaggle account, gateway, sandboxes and GPUs.

    The PROCTOR_* variables say which to check. Exits 1 if a check fails.
    """
    from mlproctor_cli.services.cluster.health import attempt

    found = []
    for name, check in _checks().items():
        ok, detail = attempt(check)
        found.append({"check": name, "ok": ok, "detail": detail})
    if as_json:
        print_json(found)
    else:
        rows = ((each["check"], "ok" if each["ok"] else "FAILED", each["detail"]) for each in found)
        print_table(("check", "result", "detail"), rows)
    if not all(each["ok"] for each in found):
        raise typer.Exit(1)


def _checks() -> "dict[str, Callable[[], object]]":
    from mlproctor_cli.services.cluster import health, settings
    from mlproctor_cli.services.process import load
    from mlproctor_controller.queue.celery import IN_PROCESS, Queues
    from mlproctor_controller.settings import Settings
    from mlproctor_controller.storage.context import Controller

    def given(name: str) -> str:
        return os.environ.get(f"PROCTOR_{name}", "").strip()

    @functools.cache
    def controller() -> Controller:
        return Controller(load(Settings), Queues(IN_PROCESS))

    def grader() -> None:
        health.grader(given("GRADER_URL").rstrip("/"), given("GRADER_TOKEN"))

    stored = given("DATABASE_URL") or given("BLOB_URL")
    checks: dict[str, tuple[object, Callable[[], object]]] = {
        "database": (stored, lambda: health.storage(controller())["database"]()),
        "blobs": (stored, lambda: health.storage(controller())["blobs"]()),
        "log key": (stored and given("LOG_SECRET"), lambda: health.signing_key(controller())),
        "queue": (
            given("QUEUE_URL"),
            lambda: f"evaluations waiting: {Queues(load(settings.QueueSettings).queue_url).backlog()}",
        ),
        # A gateway has the grader's address only to pass it on to operators.
        "grader": (given("GRADER_URL") and (given("GRADER_TOKEN") or not given("GRANT_KEY")), grader),
        "grader's disk": (given("GRADER_FOLDER"), lambda: health.room_in(Path(given("GRADER_FOLDER")))),
        "grader's sandbox": (given("GRADER_FOLDER"), _grader_sandbox),
        "gateway": (given("URL"), lambda: _gateway(given("URL"), given("TOKEN") or given("POOL_TOKEN"))),
        "worker's disk": (given("WORKER_FOLDER"), lambda: health.room_in(Path(given("WORKER_FOLDER")))),
    }
    wanted = {name: check for name, (configured, check) in checks.items() if configured}
    # With nothing configured, the question is whether `proctor serve` could run jobs here.
    if given("WORKER_FOLDER") or not wanted:
        sandbox = functools.cache(_sandbox)
        wanted |= {"sandbox": lambda: _described(sandbox()), "GPUs": lambda: _gpus(sandbox)}
    has_account = any(given(f"KAGGLE_{name}") for name in ("TOKEN", "USERNAME", "KEY"))
    return wanted | ({"Kaggle": _kaggle} if has_account else {})


def _kaggle() -> str:
    from mlproctor_broker.platforms.kaggle import check as kaggle_check
    from mlproctor_broker.platforms.kaggle.connection import Connection
    from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
    from mlproctor_cli.services.process import load

    return f"{kaggle_check.account(Connection(load(KaggleSettings), tries=1))}; `proctor kaggle check` runs more checks"


def _gateway(url: str, token: str) -> str:
    from mlproctor import Refused
    from mlproctor._admin.client import AdminClient
    from mlproctor._admin.pools import NodeState
    from mlproctor_cli.services.cluster import health

    health.answering(url.rstrip("/"))
    if not token:
        return "ready; set PROCTOR_TOKEN to check a token too"
    with AdminClient(url, token, timeout=10) as admin:
        version = admin.ping().version
        try:
            serving = [each for each in admin.pools.workers() if each.state is NodeState.SERVING]
        except Refused:
            return f"version {version}; the token works"
    if not serving:
        raise CommandError(
            "it is ready, but no worker is serving, so jobs will wait; see `proctor workers list`"
        )
    pools = sorted({pool for each in serving for pool in each.pools})
    return f"version {version}; pools with a worker: {', '.join(pools)}"


def _sandbox() -> "Sandbox":
    from mlproctor_cli.services.process import load
    from mlproctor_workers.settings import NodeSettings

    # Under a name of its own: a sandbox clears away the containers of its name, which a live worker's are.
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.environ.get("PROCTOR_WORKER_FOLDER") or scratch
        return load(NodeSettings, worker_folder=folder, worker_name=f"doctor-{os.getpid()}").open_sandbox()


def _grader_sandbox() -> str:
    from mlproctor_cli.services.process import load
    from mlproctor_grader.settings import SandboxSettings
    from mlproctor_sandbox.interface import SandboxUnavailable

    given = load(SandboxSettings)
    # In the grader's folder, which is what an engine must see, and apart from a live grader's judges.
    within = given.grader_folder if given.grader_folder.is_dir() else None
    with tempfile.TemporaryDirectory(prefix="doctor-", dir=within) as scratch:
        try:
            return _described(given.open_sandbox(Path(scratch)))
        except SandboxUnavailable as error:
            if "grader_sandbox" in given.model_fields_set:
                raise
            return f"no sandbox was set or found, so tasks with a judge cannot be graded: {error}"


def _described(sandbox: "Sandbox | JudgePods") -> str:
    runtimes = ", ".join([sandbox.runtime.name, *sorted(sandbox.runtimes())])
    return f"{sandbox.name}; runtimes: {runtimes}; not enforced: {', '.join(sandbox.unenforced) or 'nothing'}"


def _gpus(sandbox: "Callable[[], Sandbox]") -> str:
    from mlproctor_sandbox.host import hardware
    from mlproctor_sandbox.interface import SandboxError
    from mlproctor_sandbox.process.gpu_test import prove_gpu

    # An engine sees the worker's folder, and perhaps no other.
    folder = os.environ.get("PROCTOR_WORKER_FOLDER")
    passed, failed = [], []
    for gpu in hardware.gpus():
        name = f"{gpu.model}, {gpu.memory_mib} MiB, {gpu.uuid}"
        try:
            prove_gpu(sandbox(), gpu, Path(folder) if folder and os.path.isdir(folder) else None)
            passed.append(f"{name} ran a kernel")
        except SandboxError as fault:
            failed.append(f"{name} failed its test: {fault}")
    if failed:
        raise CommandError("; ".join(failed + passed))
    return "; ".join(passed) or "none"
