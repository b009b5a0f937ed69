"""A request as the body of `POST /models/{model}:generateContent`."""

from __future__ import annotations

from collections.abc import Sequence

from agentrt.core.messages import Message, Response, ToolCall, ToolResult
from agentrt.core.request import Request
from agentrt.providers import history
from agentrt.providers.body import Body, json_object
from agentrt.providers.declarations import declared_tools, format_schema
from agentrt.providers.gemini.parts import encode_part, encode_parts
from agentrt.providers.names import legal_name
from agentrt.providers.profile import Profile
from agentrt.providers.reasoning import Reasoning, reasoning_for
from agentrt.providers.target import Json, Target
from agentrt.providers.turns import OPENING, Turns
from agentrt.schema.walk import Schema

_BUDGETS = {"minimal": 512, "low": 1024, "medium": 8192, "default": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
_MODES = {"none": "NONE", "required": "ANY", "auto": "VALIDATED"}
# Gemini takes a turn in which anything follows a function's response for the model's own, and refuses it.
_TURNS = Turns(b"parts", "model", {"text": OPENING}, results_apart=True)


def encode(request: Request, target: Target, streamed: bool) -> Body:
    """The body of a Gemini request. `streamed` changes only the URL, so it is not used here."""
    profile = target.profile
    config: Json = {}
    if request.max_tokens is not None:
        config["maxOutputTokens"] = target.cap(request.max_tokens)
    if target.temperature is not None:
        config["temperature"] = target.temperature
    if thinking := _thinking(reasoning_for(request, profile), profile):
        config["thinkingConfig"] = thinking
    if (form := request.response_format) is not None:
        config["responseMimeType"] = "application/json"
        if form.schema is not None:
            config["responseJsonSchema"] = format_schema(form, profile).loose
    settings: Json = {"generationConfig": config} if config else {}
    if request.system:
        settings["systemInstruction"] = {"parts": [{"text": request.system}]}
    arrays: dict[str, Body] = {}
    if request.tools:
        tools = declared_tools(request, profile, _tool)
        arrays["tools"] = [b'{"functionDeclarations":[', tools.json, b"]}"]
        if request.tool_choice != "auto" or tools.all_strict:  # Gemini's strict mode is for all tools or none.
            settings["toolConfig"] = {"functionCallingConfig": {"mode": _MODES[request.tool_choice]}}
    if request.hosted_tools:
        from agentrt.providers.hosted_forms import add_hosted_tools

        add_hosted_tools(request, profile, settings, arrays)
        if profile.reports_hosted_calls and request.tool_choice != "none":
            settings.setdefault("toolConfig", {})["includeServerSideToolInvocations"] = True
    messages: Sequence[Message] = request.messages
    # To continue a paused turn, Gemini wants the request that began it, with the newest continuation token.
    while messages and (token := _continuation(messages[-1], target)):
        settings.setdefault("continuationToken", token)
        messages = messages[:-1]
    messages, forms = history.rendered(messages, target, _message, text_results=True)
    arrays["contents"] = _TURNS.join(messages, forms)
    return json_object(settings, target.extra_body, arrays)


def _thinking(reasoning: Reasoning, profile: Profile) -> Json:
    if reasoning.thinking is False:
        return {"thinkingBudget": 0}
    config: Json = {}
    if reasoning.thinking and profile.summarises_reasoning:
        config["includeThoughts"] = True
    if reasoning.effort is None:
        if not reasoning.thinking or profile.thinks != "on_request":
            return config
        return {**config, "thinkingBudget": -1}
    if profile.thinking_budget:
        return {**config, "thinkingBudget": _BUDGETS[reasoning.effort]}
    return {**config, "thinkingLevel": reasoning.effort.upper()}


def _continuation(message: Message, target: Target) -> str | None:
    if not (isinstance(message, Response) and message.paused):
        return None
    for extra, _ in history.blocks(message, target):
        if "continuationToken" in extra:
            token: str = extra["continuationToken"]
            return token
    return None


def _tool(named: Json, schema: Schema, strict: bool) -> Json:
    return {**named, "parametersJsonSchema": schema}


def _message(message: Message, reply: Response | None, target: Target) -> list[Json]:
    if isinstance(message, Response):
        return _reply(message, target)
    if not isinstance(message, ToolResult):
        return encode_parts(message.parts(), target) or [encode_part(history.NO_OUTPUT, target)]
    field = "error" if message.is_error else "output"
    response = {field: history.result_text(message)}
    result: Json = {"name": legal_name(message.name), "response": response}
    if reply is not None and _has_ids(reply, target):
        result["id"] = message.call_id
    return [{"functionResponse": result}]


def _has_ids(reply: Response, target: Target) -> bool:
    """Ids go back only if Gemini gave them: some of its endpoints refuse the field."""
    first = next((block.data for block in history.echoed(reply, target) if block.kind == "call"), {})
    return "id" in first.get("functionCall", ())


def _reply(reply: Response, target: Target) -> list[Json]:
    parts: list[Json] = []
    kept = history.echoed(reply, target)
    has_ids = _has_ids(reply, target)
    keeps_signatures = target.profile.takes_reasoning_back
    unsigned = not keeps_signatures or not history.is_own(reply, target)
    # A call of the final-answer tool goes back as text, and takes the turn's signature with it.
    if any(block.kind == "text" and "functionCall" in block.data for block in kept):
        unsigned = True
    for extra, piece in history.blocks(reply, target):
        if not keeps_signatures:
            extra = {key: value for key, value in extra.items() if key != "thoughtSignature"}
        if isinstance(piece, ToolCall):
            call = {"name": legal_name(piece.name), "args": piece.arguments}
            if has_ids:
                call["id"] = piece.id
            parts.append({**extra, "functionCall": call})
            if unsigned:  # Only the first call of a turn carries a signature.
                parts[-1]["thoughtSignature"] = history.NO_SIGNATURE
                unsigned = False
        elif piece is None:
            if extra and "continuationToken" not in extra:
                parts.append(extra)
        elif piece or extra:
            part = {key: value for key, value in extra.items() if key != "functionCall"}
            part["text"] = piece
            parts.append(part)
    return parts
