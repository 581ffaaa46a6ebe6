"""`proctor gateway`, `controller`, `worker`, `workstation`, `broker`, `grader` and `migrate`."""

import logging
import os
from typing import Annotated

import typer

from mlproctor_cli.output.terminal import say
from mlproctor_cli.services.process import stop_signal

app = typer.Typer()

_Host = Annotated[str, typer.Option(help="The address to listen on.")]
_Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]


def _run(name: str, *arguments: object) -> None:
    stop = stop_signal()  # before the slow imports, so that an early signal is not lost

    from mlproctor_cli.services.cluster import components
    from mlproctor_cli.services.cluster.lifecycle import running

    with running(name, stop) as component:
        getattr(components, name)(component, *arguments)


@app.command()
def gateway(
    host: _Host = "127.0.0.1",
    port: _Port = 8750,
    lease_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Also listen on this port for workstation pods.")
    ] = None,
) -> None:
    """Run a cluster's gateway, which serves the API and the dashboard."""
    _run("gateway", host, port, lease_port)


@app.command()
def controller() -> None:
    """Run a cluster's controller, which enforces deadlines, retries evaluations and finishes runs."""
    _run("controller")


@app.command()
def worker() -> None:
    """Run one of a cluster's workers, which execute jobs."""
    _run("worker")


@app.command()
def workstation() -> None:
    """Execute one run's jobs inside its Kubernetes pod. A worker starts this command for you."""
    stop = stop_signal()

    from mlproctor_cli.services import logs
    from mlproctor_workers.pods.workstation import serve

    logs.configure("workstation", as_json=True, level=logging.INFO)
    serve(stop)
    os._exit(0)  # An ordinary exit would wait for a thread whose upload hangs.


@app.command()
def broker(
    host: _Host = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve the model proxy to gateways on this port.")
    ] = None,
) -> None:
    """Run a cluster's broker, which sends submissions to be scored and passes on agents' model calls."""
    _run("broker", host, port)


@app.command()
def grader(host: _Host = "127.0.0.1", port: _Port = 8751) -> None:
    """Run a cluster's grader, which stores the labels and scores artifacts."""
    _run("grader", host, port)


@app.command()
def migrate(
    wait: Annotated[
        float,
        typer.Option(
            min=0, metavar="SECONDS", help="How long to wait for the database and the bucket to start."
        ),
    ] = 120,
) -> None:
    """Set up or upgrade a cluster's database, bucket, signing key and first tokens."""
    from mlproctor_cli.services.cluster import components

    components.migrate(wait)
    say("The schema, the blob store, the log's key and the tokens are up to date.")
