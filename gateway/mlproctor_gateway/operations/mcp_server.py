"""A run's tools as an MCP server, on either transport. Importing `mcp` is slow, so this is imported late."""

from typing import Any

import mcp_types as types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from mlproctor import Unreachable, __version__
from mlproctor.tools import TOOLS, AsyncDispatcher

_INSTRUCTIONS = (
    "These tools work on one machine learning task, in a sandbox with a deadline and few submissions. "
    "Call `task` first, and `finish` last. Each reply ends with the time and submissions left."
)
_TOOLS = [
    types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.input_schema,
        annotations=types.ToolAnnotations(read_only_hint=tool.read_only, open_world_hint=False),
    )
    for tool in TOOLS.values()
]


async def serve_stdio(dispatcher: AsyncDispatcher) -> None:
    server = _server(dispatcher)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def serve_request(
    dispatcher: AsyncDispatcher, body_bytes: int, scope: Scope, receive: Receive, send: Send
) -> None:
    """One HTTP request. Nothing outlives it, so any gateway can answer the next."""
    # An event stream's pings keep a proxy from giving up on a long call.
    streams = "text/event-stream" in Headers(scope=scope).get("accept", "")
    transport = StreamableHTTPSessionManager(
        _server(dispatcher), stateless=True, json_response=not streams, max_request_body_size=body_bytes
    )
    async with transport.run():
        await transport.handle_request(scope, receive, send)


def _server(dispatcher: AsyncDispatcher) -> Server[Any]:
    async def list_tools(
        context: ServerRequestContext[Any], params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult(tools=_TOOLS)

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            seen = await dispatcher.dispatch(params.name, params.arguments)
            text, is_error = seen.text, seen.is_error
        except Unreachable as error:
            text, is_error = f"Error: {error}", True
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    return Server(
        "mlproctor",
        version=__version__,
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
