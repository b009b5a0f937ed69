"""Gemini generateContent."""

import json
from collections.abc import Iterator
from typing import Any

from server.turn import INPUT_TOKENS, OUTPUT_TOKENS, Turn
from server.wire import data_event

TOOL_MARK = b'"parameters'  # With no closing quote, to match `parametersJsonSchema` too.
CALL_MARK = b'"functionCall"'
RESULT_MARK = b'"functionResponse"'
USAGE = {
    "promptTokenCount": INPUT_TOKENS,
    "candidatesTokenCount": OUTPUT_TOKENS,
    "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    "promptTokensDetails": [{"modality": "TEXT", "tokenCount": INPUT_TOKENS}],
}


def response(turn: Turn, parts: list[dict[str, Any]], last: bool) -> dict[str, Any]:
    """A whole reply and a chunk of a stream have the same shape, usage included."""
    candidate = {"content": {"parts": parts, "role": "model"}, "index": 0}
    if last:
        candidate["finishReason"] = "STOP"
    return {"candidates": [candidate], "usageMetadata": USAGE, "modelVersion": "mock", "responseId": f"r{turn.number}"}


def whole(turn: Turn) -> dict[str, Any]:
    calls = [{"functionCall": {"name": call.name, "args": json.loads(call.arguments)}} for call in turn.calls]
    return response(turn, calls or [{"text": "".join(turn.words)}], last=True)


def events(turn: Turn) -> Iterator[str]:
    chunks = [response(turn, [{"text": word}], last=n == len(turn.words)) for n, word in enumerate(turn.words, 1)]
    for chunk in chunks or [whole(turn)]:
        yield data_event(chunk, end="\r\n\r\n")
