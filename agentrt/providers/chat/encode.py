"""A request as the body of `POST /chat/completions`."""

from __future__ import annotations

from typing import Any

from agentrt._util.digits import dumps_written
from agentrt._util.jsonio import dumps, loads
from agentrt.core.messages import Message, Response, ToolCall, ToolResult
from agentrt.core.request import Request
from agentrt.providers import history, prompt_cache
from agentrt.providers.body import Body, json_object
from agentrt.providers.chat.decode import INLINE_REASONING
from agentrt.providers.declarations import declared_tools, openai_format
from agentrt.providers.names import legal_name
from agentrt.providers.profile import Profile
from agentrt.providers.prompt_cache import CACHE_MARKS
from agentrt.providers.reasoning import Reasoning, level_for, reasoning_for, temperature_for
from agentrt.providers.target import Json, Target
from agentrt.schema.walk import Schema

_FILLER = b',{"role":"assistant","content":"OK."}'


def encode(request: Request, target: Target, streamed: bool) -> Body:
    """The body of a Chat Completions request. Raises `ModelError` for media that the model cannot take."""
    profile = target.profile
    reasoning = reasoning_for(request, profile)
    settings: Json = {"model": target.name, "stream": streamed, **_reasoning(reasoning, profile)}
    if streamed and profile.asks_for_usage:
        settings["stream_options"] = {"include_usage": True}
    if request.max_tokens is not None:
        settings[profile.max_tokens_field] = target.cap(request.max_tokens)
    if (temperature := temperature_for(reasoning, profile, target.temperature)) is not None:
        settings["temperature"] = temperature
    if request.response_format is not None:
        schema = openai_format(request.response_format, profile)
        if schema:
            settings["response_format"] = {"type": "json_schema", "json_schema": schema}
        else:
            settings["response_format"] = {"type": "json_object"}
    settings |= prompt_cache.openai_cache_settings(request, profile)
    arrays: dict[str, Body] = {}
    if request.tools:
        arrays["tools"] = [declared_tools(request, profile, _tool).json]
        if request.tool_choice != "auto":
            settings["tool_choice"] = request.tool_choice
    if request.hosted_tools:
        from agentrt.providers.hosted_forms import add_hosted_tools

        add_hosted_tools(request, profile, settings, arrays)
    arrays["messages"] = _messages(request, target)
    return json_object(settings, target.extra_body, arrays)


def _reasoning(reasoning: Reasoning, profile: Profile) -> Json:
    thinking = reasoning.thinking
    effort = None if thinking is False else reasoning.effort
    if thinking is None and effort is None:
        return {}
    if profile.reasoning_field == "openrouter":
        if effort:
            return {"reasoning": {"effort": effort}}
        return {"reasoning": {"enabled": thinking}}
    if profile.reasoning_field == "effort":
        level = level_for(reasoning, profile)
        return {"reasoning_effort": level} if level else {}
    fields: Json = {"reasoning_effort": effort} if effort else {}
    if thinking is not None and profile.reasoning_field == "thinking":
        mode = "enabled" if thinking else "disabled"
        fields["thinking"] = {"type": mode}
    elif thinking is not None:
        fields["chat_template_kwargs"] = {"enable_thinking": thinking}
    return fields


def _messages(request: Request, target: Target) -> Body:
    messages, pieces = history.rendered(request.messages, target, _message, text_results=True)
    system: object = request.system
    if request.cache_prompt and target.profile.cache_marks:
        lifetime = prompt_cache.mark_lifetime(request, target)
        system = prompt_cache.system_blocks(request, lifetime)
        for position in prompt_cache.marked_positions(request, messages, target):
            pieces[position] = _marked(pieces[position], CACHE_MARKS[lifetime])
    if not target.profile.user_after_tool:
        for position in range(len(messages) - 1, 0, -1):
            if messages[position - 1].role == "tool" and messages[position].role in ("user", "note"):
                pieces.insert(position, _FILLER)
    if request.system:
        pieces.insert(0, b"," + dumps({"role": "system", "content": system}))
    return history.without_first_comma(pieces)


def _marked(form: bytes, mark: Json) -> bytes:
    """A rendered message, with a cache mark on its last part."""
    message = loads(form[1:])
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    message["content"][-1] |= mark
    return b"," + dumps(message)


def _tool(named: Json, schema: Schema, strict: bool) -> Json:
    function = {**named, "parameters": schema}
    if strict:
        function["strict"] = True
    return {"type": "function", "function": function}


def _message(message: Message, reply: Response | None, target: Target) -> list[Json]:
    if isinstance(message, Response):
        return [_reply(message, target)]
    if not isinstance(message, ToolResult):
        if not message.media:
            return [{"role": "user", "content": message.text}]
        from agentrt.providers.chat.parts import encode_part

        parts = [encode_part(part, target) for part in message.parts()]
        return [{"role": "user", "content": parts}]
    call_id = history.legal_id(message.call_id, reply, target)
    return [{"role": "tool", "tool_call_id": call_id, "content": history.result_text(message)}]


def _reply(reply: Response, target: Target) -> Json:
    message: dict[str, Any] = {"role": "assistant", "content": reply.text}
    if reply.tool_calls and not reply.text:
        message["content"] = None
    for extra, piece in history.blocks(reply, target):
        if piece is None:
            if target.profile.takes_reasoning_back:
                message |= extra
        elif isinstance(piece, ToolCall):
            function = {
                "name": legal_name(piece.name),
                "arguments": dumps_written(history.arguments_of(piece)).decode(),
            }
            call = {"id": history.legal_id(piece.id, reply, target), "type": "function", "function": function, **extra}
            message.setdefault("tool_calls", []).append(call)
    if reply.tool_calls and target.profile.needs_reasoning:
        message.setdefault("reasoning_content", "")
    if reply.tool_calls and target.profile.needs_signatures and not history.is_own(reply, target):
        stand_in = {"type": "reasoning.encrypted", "data": history.NO_SIGNATURE, "format": "google-gemini-v1"}
        message["reasoning_details"] = [{**stand_in, "id": message["tool_calls"][0]["id"], "index": 0}]
    if inline := message.pop(INLINE_REASONING, None):
        message["content"] = inline + reply.text
    if thinking := message.pop("thinking_parts", None):
        message["content"] = list(thinking)
        if reply.text:
            message["content"].append({"type": "text", "text": reply.text})
    return message
