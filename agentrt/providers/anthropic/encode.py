"""A request as the body of `POST /messages`."""

from __future__ import annotations

import re

from agentrt.core.media import Image, Media
from agentrt.core.messages import Message, Response, ToolCall, ToolResult, UserMessage
from agentrt.core.request import Request
from agentrt.core.tool import Tool
from agentrt.providers import history, media
from agentrt.providers.body import Body, json_object
from agentrt.providers.history import Json, Target

_MAX_TOKENS, _MAX_TOKENS_THINKING = 8192, 32_000
_LEAST_THINKING_TOKENS = 1024
_ADAPTIVE = re.compile(r"claude-[a-z]+-(4-[6-9]|[5-9]|[1-9]\d)\b")
_MARK = b',"cache_control":{"type":"ephemeral"}}'
_TURNS = history.Turns(b"content", "assistant", {"type": "text", "text": history.OPENING})


def encode(request: Request, target: Target, streamed: bool) -> Body:
    max_tokens = request.max_tokens or (_MAX_TOKENS_THINKING if request.reasons else _MAX_TOKENS)
    settings: Json = {"model": target.name, "max_tokens": max_tokens}
    if streamed:
        settings["stream"] = True
    if target.temperature is not None:
        settings["temperature"] = target.temperature
    if thinking := _thinking(request, target, max_tokens):
        settings["thinking"] = thinking
    if request.effort is not None:
        settings["output_config"] = {"effort": request.effort.value}
    if (form := request.response_format) is not None:
        settings.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": form.schema}
    if request.system and request.system.strip():
        settings["system"] = history.system_blocks(request) if request.cache_prompt else request.system
    arrays = {}
    if request.tools:
        tools = history.rendered_tools(request.tools, _tool)
        arrays["tools"] = [tools[:-1], _MARK] if request.cache_prompt else [tools]
        if request.tool_choice != "auto":
            settings["tool_choice"] = {"type": "none" if request.tool_choice == "none" else "any"}
    messages, forms = history.rendered(request.messages, target, _message)
    if request.cache_prompt and history.marks_newest(request):
        forms[-1] = forms[-1][:-1] + _MARK
    arrays["messages"] = _TURNS.join(messages, forms)
    return json_object(settings, target.extra_body, arrays)


def _thinking(request: Request, target: Target, max_tokens: int) -> Json | None:
    if not request.thinking:
        return None if request.thinking is None else {"type": "disabled"}
    if _ADAPTIVE.search(target.name):
        return {"type": "adaptive", "display": "summarized"}
    if max_tokens <= _LEAST_THINKING_TOKENS or not _loop_began_with_thinking(request, target):
        return None
    return {"type": "enabled", "budget_tokens": max(_LEAST_THINKING_TOKENS, max_tokens // 2)}


def _loop_began_with_thinking(request: Request, target: Target) -> bool:
    """Thinking with a budget cannot be switched on inside a tool loop that began without it, as after a fallback."""
    first = None
    for message in reversed(request.messages):
        if isinstance(message, Response):
            if not message.tool_calls:
                break
            first = message
        elif isinstance(message, UserMessage) and first is not None:
            break
    return first is None or any("thinking" in str(extra.get("type")) for extra, _ in history.blocks(first, target))


def _tool(tool: Tool) -> object:
    return {**history.declared(tool), "input_schema": history.object_schema(tool)}


def _message(message: Message, reply: Response | None, target: Target) -> list[Json]:
    if isinstance(message, Response):
        return _reply(message, target)
    if not isinstance(message, ToolResult):
        return _parts(message.parts(), target)
    result = {
        "type": "tool_result",
        "tool_use_id": history.legal_id(message.call_id, reply, target),
        "content": _parts(message.parts(), target) if message.media else history.result_text(message),
    }
    return [{**result, "is_error": True} if message.is_error else result]


def _parts(parts: tuple[str | Media, ...], target: Target) -> list[Json]:
    blocks = [_part(part, target) for part in parts if not isinstance(part, str) or part.strip()]
    return blocks or [_part(history.NO_OUTPUT, target)]


def _part(part: str | Media, target: Target) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    media.check_common(part, target)
    source: Json = {"type": "url", "url": part.url}
    if part.url is None:
        source = {"type": "base64", "media_type": part.media_type, "data": media.encoded(part)}
    return {"type": "image" if isinstance(part, Image) else "document", "source": source}


def _reply(reply: Response, target: Target) -> list[Json]:
    blocks: list[Json] = []
    for extra, piece in history.blocks(reply, target):
        if piece is None:
            blocks.append(extra)
        elif isinstance(piece, ToolCall):
            call_id, name = history.legal_id(piece.id, reply, target), history.legal_name(piece.name)
            blocks.append({**extra, "type": "tool_use", "id": call_id, "name": name, "input": piece.arguments})
        elif piece.strip():  # A blank text block is refused.
            blocks.append({**extra, "type": "text", "text": piece})
    return blocks
