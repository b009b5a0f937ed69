"""A server on the official SDK. Usage: official.py [FD]. With a listening socket's descriptor it serves HTTP."""

import asyncio
import os
import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, ToolAnnotations
from pydantic import Field

server = MCPServer("official", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
async def weather() -> dict[str, int]:
    return {"celsius": 21}


@server.tool()
async def picture() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@server.tool()
async def fail() -> str:
    raise ToolError("No such order.")


@server.tool()
async def pid(delay_s: float = 0) -> int:
    await asyncio.sleep(delay_s)
    return os.getpid()


@server.tool()
async def user(ctx: Context) -> str:
    return ctx.request_context.request.headers["authorization"]


@server.tool()
async def region(name: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], ctx: Context) -> str:
    return ctx.request_context.request.headers["mcp-param-region"]


@server.tool()
async def big(size: int) -> str:
    return "x" * size


@server.tool()
async def zeros(count: int) -> CallToolResult:
    return CallToolResult(content=[], structured_content={"zeros": [0] * count})


@server.tool()
async def die(log: str) -> str:
    os.write(os.open(log, os.O_CREAT | os.O_APPEND | os.O_WRONLY), b"ran\n")
    os._exit(3)


@server.resource("shop://logo", mime_type="image/png")
async def logo() -> bytes:
    return b"\x89PNG\r\n\x1a\n"


@server.resource("shop://orders/{number}")
async def order(number: str) -> str:
    return f"Order {number}"


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
