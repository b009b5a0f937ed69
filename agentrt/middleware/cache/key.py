"""The cache key: all that shapes a reply, the tenant, and no bookkeeping.

Results follow their calls in order, so call ids need not enter it.
"""

from __future__ import annotations

from hashlib import sha256

from agentrt._util.jsonio import dumps_exact
from agentrt.core.messages import Message, Response, ToolResult
from agentrt.core.request import Request
from agentrt.core.tool import Tool


def cache_key(request: Request, tenant: str | None) -> str:
    form = request.response_format
    settings = [
        *(tenant, request.model.identity, request.system, request.tool_choice, request.max_tokens),
        *(request.effort and request.effort.value, request.thinking, form and [form.kind, form.name, form.schema]),
        len(request.tools),
    ]
    tools = [tool.memo.get("digest") or _tool_digest(tool) for tool in request.tools]
    messages = [message.memo.get("digest") or _message_digest(message) for message in request.messages]
    return sha256(b"".join([_digest(settings), *tools, *messages])).hexdigest()


def _digest(value: object) -> bytes:
    return sha256(dumps_exact(value).encode()).digest()


def _tool_digest(tool: Tool) -> bytes:
    digest = tool.memo["digest"] = _digest([tool.name, tool.description, tool.schema])
    return digest


def _message_digest(message: Message) -> bytes:
    content: list[object]
    if isinstance(message, Response):
        opaque = [block.data for block in message.echo.blocks if block.kind == "opaque"] if message.echo else []
        content = [message.text, [[call.name, call.arguments] for call in message.tool_calls], opaque]
    else:
        content = [
            part
            if isinstance(part, str)
            else [type(part).__name__, part.url, part.media_type, sha256(part.data or b"").hexdigest()]
            for part in message.parts()
        ]
    is_error = isinstance(message, ToolResult) and message.is_error
    digest = message.memo["digest"] = _digest([message.role, is_error, content])
    return digest
