"""A request as the body of `POST /messages`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from agentrt.core.media import Media
from agentrt.core.messages import Message, Response, ToolCall, ToolResult, UserMessage
from agentrt.core.request import PLAIN_REPLY_TOKENS, THINKING_REPLY_TOKENS, Request
from agentrt.providers import history, prompt_cache
from agentrt.providers.anthropic.parts import encode_part
from agentrt.providers.body import Body, json_object
from agentrt.providers.declarations import declared_tools, format_schema
from agentrt.providers.names import legal_name
from agentrt.providers.profile import Profile
from agentrt.providers.reasoning import Reasoning, nearest, reasoning_for, temperature_for
from agentrt.providers.target import Json, Target
from agentrt.providers.turns import OPENING, Turns
from agentrt.schema.walk import Schema

_LEAST_THINKING_TOKENS = 1024
_MARKS = {lifetime: b"," + history.keep(mark)[1:] for lifetime, mark in prompt_cache.CACHE_MARKS.items()}
"""Each takes the place of a block's closing brace."""
_TURNS = Turns(b"content", "assistant", {"type": "text", "text": OPENING})


def encode(request: Request, target: Target, streamed: bool) -> Body:
    """The body of a Messages request. Raises `ModelError` for media that the model cannot take."""
    profile = target.profile
    reasoning = reasoning_for(request, profile)
    usual_cap = THINKING_REPLY_TOKENS if reasoning.happens else PLAIN_REPLY_TOKENS
    max_tokens = target.cap(request.max_tokens or usual_cap)
    settings: Json = {}
    if profile.vertex_version:
        settings["anthropic_version"] = profile.vertex_version
    else:
        settings["model"] = target.name
    settings["max_tokens"] = max_tokens
    settings["stream"] = streamed
    if (temperature := temperature_for(reasoning, profile, target.temperature)) is not None:
        settings["temperature"] = temperature
    if thinking := _thinking(request, target, reasoning, max_tokens):
        settings["thinking"] = thinking
    if effort := _effort(reasoning, profile):
        settings["output_config"] = {"effort": effort}
    if (form := request.response_format) is not None:
        schema = format_schema(form, profile).strict
        settings.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    marks = request.cache_prompt and profile.cache_marks
    lifetime = prompt_cache.mark_lifetime(request, target)
    if request.system and request.system.strip():
        settings["system"] = prompt_cache.system_blocks(request, lifetime) if marks else request.system
    arrays: dict[str, Body] = {}
    if request.tools:
        tools = declared_tools(request, profile, _tool).json
        arrays["tools"] = [tools[:-1], _MARKS[lifetime]] if marks else [tools]
        if request.tool_choice != "auto":
            choice = "none" if request.tool_choice == "none" else "any"
            settings["tool_choice"] = {"type": choice}
    if request.hosted_tools:
        from agentrt.providers.hosted_forms import add_hosted_tools

        add_hosted_tools(request, profile, settings, arrays)
        if container := _container(request, target):
            settings["container"] = container
    if profile.stale_thinking == "dropped" and "block_binding" not in (thinking or ()):
        target = target.without_reasoning  # Only adaptive thinking can ask the host to drop what is stale.
    messages, forms = history.rendered(request.messages, target, _message, revise=partial(_paired, request))
    if marks:
        for position in prompt_cache.marked_positions(request, messages, target):
            forms[position] = forms[position][:-1] + _MARKS[lifetime]
    arrays["messages"] = _TURNS.join(messages, forms)
    return json_object(settings, target.extra_body, arrays)


def _container(request: Request, target: Target) -> str | None:
    """The sandbox of the paused turn that this request continues. It is refused unless code can run."""
    last = request.messages[-1] if request.messages else None
    runs_code = any(tool.kind == "code_execution" for tool in request.hosted_tools)
    if not (runs_code and isinstance(last, Response) and last.paused):
        return None
    ids = [block.data["id"] for block in history.echoed(last, target) if block.data.get("type") == "container"]
    return ids[-1] if ids else None


def _paired(request: Request, messages: Sequence[Message], target: Target) -> Sequence[Message]:
    for message in messages:
        if isinstance(message, Response) and message.echo is not None:
            if message.paused or message.has_hosted_blocks:
                from agentrt.providers.anthropic.pairing import paired

                return paired(messages, request, target)
    return messages


def _effort(reasoning: Reasoning, profile: Profile) -> str | None:
    if reasoning.effort is None or reasoning.thinking is not False:
        return reasoning.effort
    return nearest(reasoning.effort, profile.efforts, at_most=profile.top_effort_without_thinking)


def _thinking(request: Request, target: Target, reasoning: Reasoning, max_tokens: int) -> Json | None:
    profile = target.profile
    if reasoning.thinking is False:
        return {"type": profile.thinking_off}
    if profile.thinking_budget:
        if not reasoning.thinking or max_tokens <= _LEAST_THINKING_TOKENS:
            return None
        if not _loop_began_with_thinking(request, target):
            return None
        return {"type": "enabled", "budget_tokens": max(_LEAST_THINKING_TOKENS, max_tokens // 2)}
    thinking: Json = {}
    if reasoning.thinking and profile.summarises_reasoning:
        thinking["display"] = "summarized"
    if reasoning.happens and profile.stale_thinking == "dropped":
        # Claude binds each thinking block to the prompt before it. Without this, any change there is a 400 for ever.
        thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    if thinking or reasoning.thinking:
        return {"type": "adaptive", **thinking}
    return None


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
    if first is None:
        return True
    return target.profile.takes_reasoning_back and any(
        _is_thinking(extra) for extra, _ in history.blocks(first, target)
    )


def _is_thinking(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def _tool(named: Json, schema: Schema, strict: bool) -> Json:
    declaration = {**named, "input_schema": schema}
    if strict:
        declaration["strict"] = True
    return declaration


def _message(message: Message, reply: Response | None, target: Target) -> list[Json]:
    if isinstance(message, Response):
        return _reply(message, target)
    if not isinstance(message, ToolResult):
        return _parts(message.parts(), target)
    call_id = history.legal_id(message.call_id, reply, target)
    result: Json = {"type": "tool_result", "tool_use_id": call_id}
    if message.media:
        result["content"] = _parts(message.parts(), target)
    else:
        result["content"] = history.result_text(message)
    if message.is_error:
        result["is_error"] = True
    return [result]


def _parts(parts: tuple[str | Media, ...], target: Target) -> list[Json]:
    blocks = [encode_part(part, target) for part in parts if not isinstance(part, str) or part.strip()]
    return blocks or [encode_part(history.NO_OUTPUT, target)]


def _reply(reply: Response, target: Target) -> list[Json]:
    blocks: list[Json] = []
    for extra, piece in history.blocks(reply, target):
        if piece is None:
            if extra.get("type") == "container":
                continue
            if target.profile.takes_reasoning_back or not _is_thinking(extra):
                blocks.append(extra)
        elif isinstance(piece, ToolCall):
            call_id = history.legal_id(piece.id, reply, target)
            name = legal_name(piece.name)
            blocks.append(
                {**extra, "type": "tool_use", "id": call_id, "name": name, "input": history.arguments_of(piece)}
            )
        elif piece.strip():  # A blank text block is refused.
            blocks.append({**extra, "type": "text", "text": piece})
    return blocks
