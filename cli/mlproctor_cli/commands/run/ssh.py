"""`proctor ssh-gateway`, and the key line that forces it."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from mlproctor_cli.commands.connection import connect
from mlproctor_cli.output.errors import CommandError
from mlproctor_cli.output.options import AsJson
from mlproctor_cli.output.terminal import complain, print_json
from mlproctor_cli.services import user_state

app = typer.Typer()

_TOKENS = "ssh-tokens"


@app.command("ssh-gateway")
def gateway() -> None:
    """Read one operation as a line of JSON, and print the reply. SSH runs this as a key's forced command."""
    reply = _answer()
    print(json.dumps(reply), flush=True)
    if not reply["ok"]:
        raise typer.Exit(2)


def _answer() -> dict[str, Any]:
    from mlproctor import BadArgument
    from mlproctor._client.relay import refusal, relay
    from mlproctor_controller.limits import REQUEST_BYTES

    line = sys.stdin.buffer.readline(REQUEST_BYTES + 1)
    if len(line) > REQUEST_BYTES:
        return refusal(f"the request is over {REQUEST_BYTES >> 20} MiB; write the file in parts", "too_large")
    if not line.strip():
        return refusal('send one operation as one line of JSON, such as {"op": "ping"}', "bad_request")
    try:
        return relay(None, None, line, via="ssh")
    except BadArgument as error:
        return refusal(f"the key's forced command is set up wrongly: {error}", "unauthorized")


@app.command("ssh-authorize")
def authorize(
    key: Annotated[
        Path, typer.Argument(metavar="PUBLIC_KEY", help="The agent's public key file, such as agent.pub.")
    ],
    run: Annotated[
        str | None,
        typer.Option(
            help="The run that the key may work on. Leave it out if PROCTOR_TOKEN is that run's token."
        ),
    ] = None,
    harness: Annotated[
        bool,
        typer.Option(
            "--harness",
            help="Give the key the rights of PROCTOR_TOKEN, instead of one run. Never give such a key to an agent.",
        ),
    ] = False,
    token_file: Annotated[
        Path | None,
        typer.Option(help="Keep the token in this new file (mode 600), and not in your state folder."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the authorized_keys line that lets a key work on one run, and do nothing else."""
    from mlproctor._client.wire import service_url

    if run and harness:
        raise CommandError("give --run or --harness, not both")
    public = _public_key(key)
    run, token = _token_for(run, harness)
    url = service_url().strip()
    # Never in the line itself, which the host's other users can see in the list of processes.
    kept = token_file.absolute() if token_file else user_state.file(_TOKENS, token)
    value = f'"$(cat {shlex.quote(str(kept))})"'
    program = shlex.quote(os.path.abspath(sys.argv[0]))
    command = f"PROCTOR_URL={shlex.quote(url)} PROCTOR_TOKEN={value} exec {program} ssh-gateway"
    if not command.isprintable():
        raise CommandError(
            "a path holds a line break or control character, which is not allowed in authorized_keys"
        )
    if token_file:
        with open(token_file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(token)
    else:
        user_state.save(_TOKENS, token, token.encode())
    line = 'restrict,command="{}" {} {}'.format(command.replace('"', '\\"'), public, run or "harness")
    if as_json:
        print_json({"run": run, "line": line})
        return
    print(line)
    if harness:
        complain("This key can perform every operation that PROCTOR_TOKEN can, including `begin`.")


def _token_for(run: str | None, harness: bool) -> tuple[str | None, str]:
    with connect() as admin:
        own = admin.ping().run
        if run and run != own:
            return run, admin.runs.create_token(run).token
    if own is None and not harness:
        raise CommandError("PROCTOR_TOKEN is not a run's token; name the run with --run")
    return own, os.environ["PROCTOR_TOKEN"].strip()


def _public_key(file: Path) -> str:
    """Its type and value alone: the comment is the agent's text, and has no place in the line."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    from mlproctor_catalog.format.text import read_text

    text = read_text(file.parent, file.name)
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    if "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key"):
        raise CommandError(f"{file} is a private key; give the public key, which usually ends in .pub")
    if "BEGIN SSH2 PUBLIC KEY" in text:
        raise CommandError(f"{file} is in the RFC 4716 format; convert it with `ssh-keygen -i -f`")
    if len(lines) != 1:
        raise CommandError(f"{file} has {len(lines)} lines; a public key is one line")
    public = " ".join(lines[0].split()[:2])
    try:
        load_ssh_public_key(public.encode("ascii"))
    except (ValueError, UnsupportedAlgorithm):
        raise CommandError(f"{file} is not an OpenSSH public key, such as `ssh-ed25519 AAAA...`") from None
    return public
