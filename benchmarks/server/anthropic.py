"""Anthropic Messages."""

import json
from collections.abc import Iterator
from typing import Any

from server.turn import INPUT_TOKENS, OUTPUT_TOKENS, Call, Turn
from server.wire import named_event

TOOL_MARK = b'"input_schema"'
CALL_MARK = b'"tool_use"'
RESULT_MARK = b'"tool_use_id"'
USAGE = {
    "input_tokens": INPUT_TOKENS,
    "cache_creation_input_tokens": 0,
    "cache_read_input_tokens": 0,
    "output_tokens": OUTPUT_TOKENS,
}


def message(turn: Turn, content: list[dict[str, Any]], reason: str | None, output_tokens: int) -> dict[str, Any]:
    return {
        "id": f"msg_{turn.number}",
        "type": "message",
        "role": "assistant",
        "model": "mock",
        "content": content,
        "stop_reason": reason,
        "stop_sequence": None,
        "usage": {**USAGE, "output_tokens": output_tokens, "service_tier": "standard"},
    }


def tool_use(call: Call, arguments: object) -> dict[str, Any]:
    return {"type": "tool_use", "id": f"toolu_{call.number}", "name": call.name, "input": arguments}


def stop_reason(turn: Turn) -> str:
    return "tool_use" if turn.calls else "end_turn"


def whole(turn: Turn) -> dict[str, Any]:
    calls = [tool_use(call, json.loads(call.arguments)) for call in turn.calls]
    return message(turn, calls or [{"type": "text", "text": "".join(turn.words)}], stop_reason(turn), OUTPUT_TOKENS)


def block_events(index: int, block: dict[str, Any], deltas: list[dict[str, str]]) -> Iterator[str]:
    yield named_event("content_block_start", index=index, content_block=block)
    for delta in deltas:
        yield named_event("content_block_delta", index=index, delta=delta)
    yield named_event("content_block_stop", index=index)


def events(turn: Turn) -> Iterator[str]:
    yield named_event("message_start", message=message(turn, [], None, 1))
    yield named_event("ping")
    for index, call in enumerate(turn.calls):
        deltas = [{"type": "input_json_delta", "partial_json": call.arguments}]
        yield from block_events(index, tool_use(call, {}), deltas)
    if not turn.calls:
        deltas = [{"type": "text_delta", "text": word} for word in turn.words]
        yield from block_events(0, {"type": "text", "text": ""}, deltas)
    yield named_event("message_delta", delta={"stop_reason": stop_reason(turn), "stop_sequence": None}, usage=USAGE)
    yield named_event("message_stop")
