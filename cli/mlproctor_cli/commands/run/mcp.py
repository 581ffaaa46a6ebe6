"""`proctor mcp`: a run's tools over standard input and output."""

import os

import typer

from mlproctor_cli.output.errors import CommandError

app = typer.Typer()


@app.command("mcp")
def mcp() -> None:
    """Serve one run's tools to an MCP client, over stdio. Set PROCTOR_TOKEN to the run's token."""
    import asyncio

    asyncio.run(_serve(_run_id()))


def _run_id() -> str:
    """Asked before anything is served, so that a wrong setting is an error at once and not in every tool."""
    from mlproctor import Client

    named = os.environ.get("PROCTOR_RUN", "").strip()
    with Client(retry_seconds=3) as client:
        client._http.headers["X-Proctor-Via"] = "mcp"
        own = client.ping().run
        if own is None and not named:
            raise CommandError(
                "PROCTOR_TOKEN is not a run's token; use the one that `begin` gave, or name the run in PROCTOR_RUN"
            )
        if own and named not in ("", own):
            raise CommandError(
                f"the token is for the run {own}, but PROCTOR_RUN names a different one; unset it"
            )
        return own or client.run(named).status().run


async def _serve(run_id: str) -> None:
    from mlproctor import AsyncClient
    from mlproctor.tools import AsyncDispatcher
    from mlproctor_gateway.operations.mcp_server import serve_stdio

    async with AsyncClient() as client:
        client._http.headers["X-Proctor-Via"] = "mcp"
        await serve_stdio(AsyncDispatcher(client.call, run_id))
