"""A request as the body of `POST /models/{model}:generateContent`."""

from __future__ import annotations

import mimetypes
from collections.abc import Sequence

from agentrt.core.media import PDF, Media
from agentrt.core.messages import Message, Response, ToolCall, ToolResult
from agentrt.core.request import Effort, Request
from agentrt.core.tool import Tool
from agentrt.providers import history, media
from agentrt.providers.body import Body, json_object
from agentrt.providers.history import Json, Target

_LEVELS = {Effort.LOW: "LOW", Effort.MEDIUM: "MEDIUM", Effort.HIGH: "HIGH", Effort.XHIGH: "XHIGH", Effort.MAX: "XHIGH"}
_BUDGETS = {Effort.LOW: 1024, Effort.MEDIUM: 8192, Effort.HIGH: 16384, Effort.XHIGH: 24576, Effort.MAX: 24576}
_NO_SIGNATURE = "skip_thought_signature_validator"
_TURNS = history.Turns(b"parts", "model", {"text": history.OPENING})


def encode(request: Request, target: Target, streamed: bool) -> Body:
    config: Json = {}
    if request.max_tokens is not None:
        config["maxOutputTokens"] = request.max_tokens
    if target.temperature is not None:
        config["temperature"] = target.temperature
    if thinking := _thinking(request, target):
        config["thinkingConfig"] = thinking
    if (form := request.response_format) is not None:
        config["responseMimeType"] = "application/json"
        if form.schema is not None:
            config["responseJsonSchema"] = form.schema
    settings: Json = {"generationConfig": config} if config else {}
    if request.system:
        settings["systemInstruction"] = {"parts": [{"text": request.system}]}
    arrays = {}
    if request.tools:
        arrays["tools"] = [b'{"functionDeclarations":[', history.rendered_tools(request.tools, _tool), b"]}"]
        if request.tool_choice != "auto":
            settings["toolConfig"] = {
                "functionCallingConfig": {"mode": "NONE" if request.tool_choice == "none" else "ANY"}
            }
    messages: Sequence[Message] = request.messages
    # A paused turn goes on with the first request again, and the newest token.
    while messages and (token := _continuation(messages[-1], target)):
        settings.setdefault("continuationToken", token)
        messages = messages[:-1]
    arrays["contents"] = _TURNS.join(*history.rendered(messages, target, _message, text_results=True))
    return json_object(settings, target.extra_body, arrays)


def _thinking(request: Request, target: Target) -> Json:
    if request.thinking is False:
        return {"thinkingBudget": 0}
    config: Json = {"includeThoughts": True} if request.thinking else {}
    if request.effort is None:
        return {**config, "thinkingBudget": -1} if request.thinking else config
    if "gemini-2" in target.name:
        return {**config, "thinkingBudget": _BUDGETS[request.effort]}
    return {**config, "thinkingLevel": _LEVELS[request.effort]}


def _continuation(message: Message, target: Target) -> str | None:
    if not (isinstance(message, Response) and message.paused):
        return None
    return next(
        (extra["continuationToken"] for extra, _ in history.blocks(message, target) if "continuationToken" in extra),
        None,
    )


def _tool(tool: Tool) -> object:
    return {**history.declared(tool), "parametersJsonSchema": history.object_schema(tool)}


def _message(message: Message, reply: Response | None, target: Target) -> list[Json]:
    if isinstance(message, Response):
        return _reply(message, target)
    if not isinstance(message, ToolResult):
        return [_part(part) for part in message.parts() if part] or [_part(history.NO_OUTPUT)]
    response = {"error" if message.is_error else "output": history.result_text(message)}
    result: Json = {"name": history.legal_name(message.name), "response": response}
    if reply is not None and _has_ids(reply, target):
        result["id"] = message.call_id
    return [{"functionResponse": result}]


def _has_ids(reply: Response, target: Target) -> bool:
    """Ids go back only if Gemini gave them: some of its endpoints refuse the field."""
    first = next((block.data for block in history.echoed(reply, target) if block.kind == "call"), {})
    return "id" in first.get("functionCall", ())


def _part(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"text": part}
    if part.url is None:
        return {"inlineData": {"mimeType": part.media_type, "data": media.encoded(part)}}
    guess = "application/pdf" if isinstance(part, PDF) else mimetypes.guess_type(part.url.partition("?")[0])[0]
    media_type = part.media_type or guess
    return {"fileData": {"fileUri": part.url, **({"mimeType": media_type} if media_type else {})}}


def _reply(reply: Response, target: Target) -> list[Json]:
    parts: list[Json] = []
    kept, has_ids = history.echoed(reply, target), _has_ids(reply, target)
    # A call of the final-answer tool goes back as text, and takes the turn's signature with it.
    unsigned = not history.is_own(reply, target) or any(b.kind == "text" and "functionCall" in b.data for b in kept)
    for extra, piece in history.blocks(reply, target):
        if isinstance(piece, ToolCall):
            call = {"name": history.legal_name(piece.name), "args": piece.arguments}
            parts.append({**extra, "functionCall": {**call, "id": piece.id} if has_ids else call})
            if unsigned:  # Only the first call of a turn carries a signature.
                parts[-1]["thoughtSignature"], unsigned = _NO_SIGNATURE, False
        elif piece is None:
            if "continuationToken" not in extra:
                parts.append(extra)
        elif piece or extra:
            parts.append({**{key: value for key, value in extra.items() if key != "functionCall"}, "text": piece})
    return parts
