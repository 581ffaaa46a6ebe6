"""`proctor demo`."""

import contextlib
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.terminal import complain, print_json, say


def demo(
    home: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Keep the service's data in this folder. By default, nothing is kept."
        ),
    ] = None,
    task: Annotated[
        str,
        typer.Option(
            metavar="ID", help="The task to run: a starter task, or one that is installed in --home."
        ),
    ] = "concrete",
    as_json: Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")] = False,
) -> None:
    """Start the service, examine the bundled agent on real data, print the result and verify its receipt."""
    started = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def progress(line: str) -> None:
        complain(f"[{time.monotonic() - started:4.0f} s] {line}")

    progress("Preparing the sandbox and its runtime")

    from mlproctor._admin.client import AdminClient
    from mlproctor._admin.hosting import Hosting
    from mlproctor.results import RunStatus
    from mlproctor_cli.commands.audit.verify import print_verified
    from mlproctor_cli.commands.run import following
    from mlproctor_cli.output.result_text import print_result
    from mlproctor_cli.output.saving import save_json
    from mlproctor_cli.services import agents
    from mlproctor_cli.services.embedded.service import isolation, running
    from mlproctor_sandbox.interface import SandboxUnavailable
    from mlproctor_scoring.audit.receipts import verify_receipt

    with contextlib.ExitStack() as stack:
        kept = home and home.expanduser().absolute()
        home = kept or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mlproctor-demo-")))
        try:
            sandbox = isolation("auto", home)
        except SandboxUnavailable as cause:
            progress(f"No sandbox is available: {cause}")
            progress(
                "The bundled agent is trusted code, so it will run UNISOLATED, and its result will say so"
            )
            sandbox = isolation("none", home)
        progress("Starting the gateway, controller, worker, broker and grader")
        service = stack.enter_context(running(home, 0, sandbox))
        operator = stack.enter_context(AdminClient(service.url, service.token))
        progress(f"Storing the bundled agent, and launching it on the task {task}")
        launch = operator.launches.create(task, Hosting(agent=agents.ensure(operator, "baseline")))
        result, _ = following.follow(operator, launch, progress)
        receipt = operator.audit.receipt(result.run)
        key = operator.audit.keys()[-1].key
    progress("Stopped the service; verifying the run's receipt without it")
    verified = verify_receipt(receipt, [key])
    if kept:
        save_json(kept / "receipt.json", receipt)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        say()
        print_result(result)
        say()
        print_verified(verified)
        if kept:
            command = shlex.join([sys.argv[0], "verify", str(kept / "receipt.json"), "--key", key])
            say(f"\nTo check it yourself: {command}")
            command = shlex.join([sys.argv[0], "serve", "--home", str(kept)])
            say(f"To see it in the dashboard, open the link that this prints: {command}")
        else:
            say("\nTo keep the result and see it in the dashboard, run it again with --home DIR.")
    if result.status is not RunStatus.OK:
        raise CommandError(f"the demo's run ended as {result.status}")
