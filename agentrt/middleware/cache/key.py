"""The cache key: a hash of the tenant, the user and all that shapes a reply.

Results follow their calls in order, so call ids need not enter it.
"""

from __future__ import annotations

import json
from hashlib import sha256
from typing import Any

import attrs
import orjson

from agentrt.extend import Hosted, Message, Request, Response, Tool, ToolResult


def cache_key(request: Request, tenant: str | None, user: str | None = None) -> str:
    """64 hexadecimal digits. Each tool and message is hashed once, and keeps its digest in its `memo`."""
    effort = None if request.effort is None else request.effort.value
    form = request.response_format
    answer_format = None if form is None else [form.kind, form.name, form.schema]
    settings: list[object] = [
        tenant if user is None else [tenant, user],
        request.model.identity,
        request.system,
        request.tool_choice,
        request.max_tokens,
        effort,
        request.thinking,
        answer_format,
        len(request.tools),
    ]
    if request.hosted_tools:
        settings.append([_hosted(tool) for tool in request.hosted_tools])
    tools = [tool.memo.get("digest") or _tool_digest(tool) for tool in request.tools]
    messages = [message.memo.get("digest") or message_digest(message) for message in request.messages]
    return sha256(b"".join([_digest(settings), *tools, *messages])).hexdigest()


def _digest(value: object) -> bytes:
    try:
        encoded = orjson.dumps(value)
    except orjson.JSONEncodeError:  # A huge integer or a lone surrogate.
        encoded = json.dumps(value, separators=(",", ":")).encode()
    return sha256(encoded).digest()


def _hosted(tool: Hosted) -> object:
    return [type(tool).__name__, attrs.asdict(tool, filter=attrs.filters.exclude("fallback"))]


def _media(media: Any) -> list[object]:
    fields: list[object] = [type(media).__name__, media.url, media.media_type, sha256(media.data or b"").hexdigest()]
    further = [media.file_id, media.host, getattr(media, "name", None)]
    return [*fields, *further] if any(further) else fields  # Keys that are already stored must stay the same.


def _tool_digest(tool: Tool) -> bytes:
    digest = _digest([tool.name, tool.description, tool.schema])
    tool.memo["digest"] = digest
    return digest


def message_digest(message: Message) -> bytes:
    """A hash of what the message says. Stores keep it, so it must be the same in every release."""
    content: list[object]
    if isinstance(message, Response):
        calls = [[call.name, call.arguments] for call in message.tool_calls]
        opaque = []
        if message.echo is not None:
            opaque = [block.data for block in message.echo.blocks if block.kind == "opaque"]
        content = [message.text, calls, opaque]
        if message.media or message.citations:
            content.append([_media(image) for image in message.media])
            content.append([[citation.url, citation.title] for citation in message.citations])
    else:
        content = [part if isinstance(part, str) else _media(part) for part in message.parts()]
    is_error = isinstance(message, ToolResult) and message.is_error
    digest = _digest([message.role, is_error, content])
    message.memo["digest"] = digest
    return digest
