"""A request as the body of `POST /responses`."""

from __future__ import annotations

from agentrt._util.digits import dumps_written
from agentrt._util.jsonio import dumps
from agentrt.core.messages import Message, Response, ToolCall, ToolResult
from agentrt.core.request import Request
from agentrt.providers import history, prompt_cache
from agentrt.providers.body import Body, json_object
from agentrt.providers.declarations import declared_tools, openai_format
from agentrt.providers.names import legal_name
from agentrt.providers.reasoning import level_for, reasoning_for, temperature_for
from agentrt.providers.responses.parts import encode_part
from agentrt.providers.target import Json, Target
from agentrt.schema.walk import Schema


def encode(request: Request, target: Target, streamed: bool) -> Body:
    """The body of a Responses request. Raises `ModelError` for media that the model cannot take."""
    profile = target.profile
    reasoning = reasoning_for(request, profile)
    settings: Json = {"model": target.name, "store": False, "stream": streamed}
    if request.max_tokens is not None:
        settings["max_output_tokens"] = target.cap(request.max_tokens)
    if (temperature := temperature_for(reasoning, profile, target.temperature)) is not None:
        settings["temperature"] = temperature
    if level := level_for(reasoning, profile):
        settings["reasoning"] = {"effort": level}
    if reasoning.thinking and profile.summarises_reasoning:
        settings.setdefault("reasoning", {})["summary"] = "auto"
    if reasoning.happens and profile.encrypts_reasoning:
        settings["include"] = ["reasoning.encrypted_content"]
    if request.response_format is not None:
        schema = openai_format(request.response_format, profile)
        if schema:
            settings["text"] = {"format": {"type": "json_schema", **schema}}
        else:
            settings["text"] = {"format": {"type": "json_object"}}
    settings |= prompt_cache.openai_cache_settings(request, profile)
    arrays: dict[str, Body] = {}
    if request.tools:
        arrays["tools"] = [declared_tools(request, profile, _tool).json]
        if request.tool_choice != "auto":
            settings["tool_choice"] = request.tool_choice
    if request.hosted_tools:
        from agentrt.providers.hosted_forms import add_hosted_tools

        add_hosted_tools(request, profile, settings, arrays)
    _, items = history.rendered(request.messages, target, _message)
    if request.system:  # Not `instructions`: the JSON mode looks for the word "json" only in the input.
        items.insert(0, b"," + dumps({"role": "system", "content": request.system}))
    arrays["input"] = history.without_first_comma(items)
    return json_object(settings, target.extra_body, arrays)


def _tool(named: Json, schema: Schema, strict: bool) -> Json:
    return {"type": "function", **named, "parameters": schema, "strict": strict}


def _message(message: Message, reply: Response | None, target: Target) -> list[Json]:
    if isinstance(message, Response):
        return _reply(message, target)
    parts = None
    if message.media:
        parts = [encode_part(part, target) for part in message.parts() if part]
    if isinstance(message, ToolResult):
        call_id = history.legal_id(message.call_id, reply, target)
        output = parts or history.result_text(message)
        return [{"type": "function_call_output", "call_id": call_id, "output": output}]
    return [{"role": "user", "content": parts or message.text}]


def _opaque(item: Json) -> list[Json]:
    kind = item.get("type")
    if kind == "image_generation_call" and not item.get("result"):
        return []  # The host would look for the image by its id, and nothing is stored there.
    if kind == "code_interpreter_call":
        return [{"code": None, "outputs": None, **item}]  # These are required, though they may be null.
    return [item]


def _reply(reply: Response, target: Target) -> list[Json]:
    items: list[Json] = []
    for extra, piece in history.blocks(reply, target):
        if not target.profile.takes_reasoning_back:
            if piece is None and extra.get("type") != "message" and "id" in extra:
                continue  # A hosted call must have its id, so it goes with the reasoning.
            if extra.get("type") == "reasoning":
                continue
            extra = {name: value for name, value in extra.items() if name != "id"}  # An id needs its reasoning item.
        if piece is None and extra.get("type") == "message":
            piece = extra["content"]  # Commentary, which is no part of the reply's text.
        if piece is None:
            items += _opaque(extra)
        elif isinstance(piece, ToolCall):
            call_id = history.legal_id(piece.id, reply, target)
            name = legal_name(piece.name)
            arguments = dumps_written(history.arguments_of(piece)).decode()
            items.append({**extra, "type": "function_call", "call_id": call_id, "name": name, "arguments": arguments})
        elif extra.get("id"):
            content = [{"type": "output_text", "text": piece, "annotations": []}]
            items.append({"status": "completed", **extra, "type": "message", "role": "assistant", "content": content})
        elif piece:
            items.append({**extra, "type": "message", "role": "assistant", "content": piece})
    while items and items[-1].get("type") == "reasoning":  # Refused without the item that followed it.
        items.pop()
    if target.profile.calls_last:
        items.sort(key=lambda item: item.get("type") == "function_call")
    return items
