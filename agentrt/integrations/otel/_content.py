"""Captured payloads in the conventions' JSON shapes. The bytes of a file never enter a span."""

import json
from typing import Any

from agentrt import Note, Request, Response, ToolResult, UserMessage
from agentrt.core.media import Media
from agentrt.integrations._modality import modality

Json = dict[str, Any]


def encodable(text: str) -> str:
    """OTLP cannot encode a lone surrogate, which models and tools do produce."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def dumps(value: object) -> str:
    """Compact JSON, with the `repr` of whatever JSON cannot hold."""
    return encodable(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=repr))


def finish_reason(finish: str) -> str:
    """The conventions' name for a reply's `finish`."""
    return "tool_call" if finish == "tool_calls" else finish


def of_request(request: Request) -> dict[str, str]:
    """The span attributes for a request's messages, system prompt and tools."""
    content = {"gen_ai.input.messages": dumps([_message(message) for message in request.messages])}
    if request.system:
        content["gen_ai.system_instructions"] = dumps([_part(request.system)])
    definitions: list[Json] = [
        {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema}
        for tool in request.tools
    ]
    # A hosted tool's options are left out, since they may hold a credential.
    definitions += [{"type": tool.kind, "name": tool.kind} for tool in request.hosted_tools]
    if definitions:
        content["gen_ai.tool.definitions"] = dumps(definitions)
    return content


def of_response(response: Response) -> str:
    """The value of `gen_ai.output.messages`."""
    return dumps([_message(response)])


def _message(message: UserMessage | Note | Response | ToolResult) -> Json:
    if isinstance(message, Response):
        texts = ("reasoning", message.reasoning), ("text", message.text)
        parts: list[Json] = [{"type": kind, "content": text} for kind, text in texts if text]
        parts += [
            {"type": "server_tool_call", "name": call.kind, "server_tool_call": {**call.input, "type": call.kind}}
            for call in message.hosted_calls
        ]
        parts += map(_part, message.media)
        parts += [
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.malformed or call.arguments}
            for call in message.tool_calls
        ]
        return {"role": "assistant", "parts": parts}
    if isinstance(message, ToolResult):
        result = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [result, *map(_part, message.media)]}
    return {"role": "user", "parts": [_part(part) for part in message.parts()]}


def _part(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "text", "content": part}
    if part.file_id is not None:
        return {"type": "file", "modality": modality(part), "mime_type": part.media_type, "file_id": part.file_id}
    if part.url is None:
        return {"type": modality(part), "mime_type": part.media_type}
    return {"type": "uri", "modality": modality(part), "mime_type": part.media_type, "uri": part.url}
