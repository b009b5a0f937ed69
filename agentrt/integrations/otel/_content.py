"""Captured payloads in the conventions' JSON shapes. The bytes of an image or PDF never enter a span."""

import json
from typing import Any

from agentrt import PDF, Image, Note, Request, Response, ToolResult, UserMessage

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
    if request.tools:
        content["gen_ai.tool.definitions"] = dumps(
            [
                {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema}
                for tool in request.tools
            ]
        )
    return content


def of_response(response: Response) -> str:
    """The value of `gen_ai.output.messages`."""
    return dumps([_message(response)])


def _message(message: UserMessage | Note | Response | ToolResult) -> Json:
    if isinstance(message, Response):
        texts = ("reasoning", message.reasoning), ("text", message.text)
        parts: list[Json] = [{"type": kind, "content": text} for kind, text in texts if text]
        parts += [
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.malformed or call.arguments}
            for call in message.tool_calls
        ]
        return {"role": "assistant", "parts": parts}
    if isinstance(message, ToolResult):
        result = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [result, *map(_part, message.media)]}
    return {"role": "user", "parts": [_part(part) for part in message.parts()]}


def _part(part: str | Image | PDF) -> Json:
    if isinstance(part, str):
        return {"type": "text", "content": part}
    modality = "image" if isinstance(part, Image) else "document"
    if part.url is None:
        return {"type": modality, "mime_type": part.media_type}
    return {"type": "uri", "modality": modality, "mime_type": part.media_type, "uri": part.url}
