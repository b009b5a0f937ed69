"""The shapes of layers, tool middleware and guards."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from agentrt.context.run import RunContext
from agentrt.core.messages import Note, Response, ToolCall, ToolResult
from agentrt.core.request import Request
from agentrt.core.verdicts import Verdict

CallNext: TypeAlias = Callable[[Request], Awaitable[Response]]
"""What a layer calls to pass a request inward."""
Layer: TypeAlias = Callable[[Request, RunContext, CallNext], Awaitable[Response]]
"""Middleware round each model call: `async def layer(request, ctx, call_next) -> Response`."""
CallTool: TypeAlias = Callable[[ToolCall], Awaitable[ToolResult]]
"""What tool middleware calls to pass a call inward."""
ToolLayer: TypeAlias = Callable[[ToolCall, RunContext, CallTool], Awaitable[ToolResult]]
"""Middleware round each tool call: `async def layer(tool_call, ctx, call_next) -> ToolResult`."""
Guard: TypeAlias = Callable[[RunContext], Awaitable[Note | Verdict | None] | Note | Verdict | None]
"""Looks at a run before each turn, and may leave the model a note or end the run."""
