"""A request as the body of `POST /chat/completions`."""

from __future__ import annotations

from typing import Any

from agentrt.core.jsonio import dumps
from agentrt.core.messages import Message, Response, ToolCall, ToolResult
from agentrt.core.request import Request
from agentrt.core.tool import Tool
from agentrt.providers import history
from agentrt.providers.history import Target


def encode(request: Request, target: Target, streamed: bool) -> bytes:
    settings: dict[str, Any] = {"model": target.name}
    if streamed:
        settings |= {"stream": True, "stream_options": {"include_usage": True}}
    if request.max_tokens is not None:
        settings["max_completion_tokens"] = request.max_tokens
    if target.temperature is not None:
        settings["temperature"] = target.temperature
    arrays = {}
    if request.tools and request.tool_choice != "none":
        arrays["tools"] = [history.rendered_tools(request.tools, _tool)]
        if request.tool_choice != "auto":
            settings["tool_choice"] = request.tool_choice
    messages = history.rendered(request.messages, target, _message)
    if request.system:
        messages.insert(0, b"," + dumps({"role": "system", "content": request.system}))
    arrays["messages"] = [messages[0][1:], *messages[1:]] if messages else []
    return history.body(settings, target, arrays)


def _tool(tool: Tool) -> object:
    function = {"name": history.legal_name(tool.name), "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": function}


def _message(message: Message, _: Response | None, target: Target) -> bytes:
    if isinstance(message, Response):
        return b"," + dumps(_reply(message, target))
    if isinstance(message, ToolResult):
        call_id = history.legal_id(message.call_id, target)
        return b"," + dumps({"role": "tool", "tool_call_id": call_id, "content": message.text or history.NO_OUTPUT})
    return b"," + dumps({"role": "user", "content": message.text})


def _reply(reply: Response, target: Target) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else "")}
    for extra, piece in history.blocks(reply, target):
        if piece is None:
            message |= extra
        elif isinstance(piece, ToolCall):
            function = {"name": history.legal_name(piece.name), "arguments": dumps(piece.arguments).decode()}
            call = {"id": history.legal_id(piece.id, target), "type": "function", "function": function, **extra}
            message.setdefault("tool_calls", []).append(call)
    if thinking := message.pop("thinking_parts", None):
        message["content"] = [*thinking, *([{"type": "text", "text": reply.text}] if reply.text else ())]
    return message
