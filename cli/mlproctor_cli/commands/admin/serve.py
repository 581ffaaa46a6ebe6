"""`proctor serve`."""

import contextlib
import os
import shlex
import time
from pathlib import Path
from typing import Annotated

import typer

from mlproctor_cli.output.terminal import complain, say
from mlproctor_cli.services.embedded.presence import DEFAULT_HOME, Address, Presence
from mlproctor_cli.services.process import stop_signal

_LOOK_SECONDS = 0.5
_LINGER_SECONDS = 10
"""For a command that followed the last work by its URL, and has yet to read the results."""


def serve(
    home: Annotated[
        Path,
        typer.Option(
            metavar="DIR", envvar="PROCTOR_HOME", help="The folder in which the service stores everything."
        ),
    ] = DEFAULT_HOME,
    port: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            max=65535,
            help="The port to listen on, at 127.0.0.1. Give 0 to pick a free one.",
        ),
    ] = 8750,
    sandbox: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            envvar="PROCTOR_SANDBOX",
            help="The sandbox for jobs: auto, bubblewrap, docker, or none for trusted code.",
        ),
    ] = "auto",
    slots: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            envvar="PROCTOR_SLOTS",
            min=1,
            max=1024,
            help="How many runs may have jobs running at once.",
        ),
    ] = None,
    until_idle: Annotated[
        bool,
        typer.Option(
            "--until-idle", help="Stop when there is no work left and no `proctor eval` is using the service."
        ),
    ] = False,
    only_stop: Annotated[
        bool,
        typer.Option("--stop", help="Stop the service that is running in --home, instead of starting one."),
    ] = False,
) -> None:
    """Run the whole service on this machine, until it is interrupted."""
    home = home.expanduser().absolute()
    presence = Presence(home)
    if only_stop:
        _stop(presence)
        return
    stop = stop_signal()

    from mlproctor_cli.services.embedded import usual_models
    from mlproctor_cli.services.embedded.service import isolation, running

    os.environ.update(usual_models.bound_keys())
    chosen = isolation(sandbox, home)
    if chosen.unenforced:
        complain(
            f"warning: these limits are not enforced here, and every result will say so: {', '.join(chosen.unenforced)}"
        )
    with running(home, port, chosen, slots) as service, contextlib.ExitStack() as shut_out:
        address = Address(service.url, str(service.token_file), os.getpid(), until_idle)
        with presence.announcing(address):
            say(f"mlproctor is ready at {service.url}, with the sandbox {chosen.name}.")
            say(f"  export PROCTOR_URL={service.url} PROCTOR_TOKEN=$(cat {shlex.quote(address.token_file)})")
            say(f"Open the dashboard with this sign-in link, which works once: {service.sign_in_link()}")
            stays_until = 0.0
            while not (stop.wait(_LOOK_SECONDS) or presence.is_asked_to_stop()):
                if not (until_idle and shut_out.enter_context(presence.unless_wanted())):
                    stays_until = 0.0
                elif not service.is_idle():
                    stays_until = time.monotonic() + _LINGER_SECONDS
                elif time.monotonic() > stays_until:
                    break  # No command can begin to want it before its address is gone.
                shut_out.close()


def _stop(presence: Presence) -> None:
    if presence.find() is None:
        say(f"No service is running in {presence.home}.")
        return
    presence.stop()
    say(f"Stopped the service of {presence.home}. Its open experiments will continue when it starts again.")
