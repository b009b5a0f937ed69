"""A server on the official SDK whose list can be changed. Usage: changing.py MODE [FD], as for official.py.

MODE is how a client can know of a change: `notify`, `ttl`, `silent` (it cannot), or `refuse` (it declares
notifications, and refuses a subscription).
"""

import asyncio
import json
import os
import socket
import sys

import mcp_types as types
import uvicorn
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ToolsListChanged

MODE = sys.argv[1]
bus = InMemorySubscriptionBus()
listen = ListenHandler(bus, max_subscriptions=0 if MODE == "refuse" else 100)
state = {"tools": {"look": {}, "refund": {}}, "listings": 0, "broken": False, "delay_s": 0}


async def list_tools(ctx, params):
    state["listings"] += 1
    schemas = {"control": {}, **state["tools"]}
    await asyncio.sleep(state["delay_s"])
    if state["broken"]:
        raise RuntimeError
    tools = [types.Tool(name=name, input_schema={"type": "object", **schema}) for name, schema in schemas.items()]
    return types.ListToolsResult(tools=tools, ttl_ms=1500 if MODE == "ttl" else 0)


async def call_tool(ctx, params):
    """`control` sets any part of the state, and gives the number of listings."""
    if params.name != "control":
        return types.CallToolResult(content=[types.TextContent(text=f"{params.name} ran")])
    arguments = params.arguments or {}
    state.update(arguments)
    if arguments.get("exit"):
        os._exit(3)
    if arguments.get("unsubscribe"):
        listen.close()
    if "tools" in arguments and MODE == "notify" and not arguments.get("quietly"):
        await bus.publish(ToolsListChanged())
        await ctx.session.send_tool_list_changed()
    return types.CallToolResult(content=[types.TextContent(text=json.dumps(state["listings"]))])


server = Server(
    "changing",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_subscriptions_listen=listen if MODE in ("notify", "refuse") else None,
)


async def over_stdio():
    options = server.create_initialization_options(NotificationOptions(tools_changed=MODE == "notify"))
    async with stdio_server() as (read, write):
        await server.run(read, write, options)


if sys.argv[2:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
else:
    asyncio.run(over_stdio())
