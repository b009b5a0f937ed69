"""OpenAI Responses. As on the real service, a response repeats the request's settings and tools."""

from collections.abc import Iterator
from typing import Any

from schemas import DECLARATIONS
from server.turn import INPUT_TOKENS, OUTPUT_TOKENS, Turn
from server.wire import named_event

Json = dict[str, Any]

TOOL_MARK = b'"parameters"'
CALL_MARK = b'"arguments"'
RESULT_MARK = b'"function_call_output"'
USAGE = {
    "input_tokens": INPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": OUTPUT_TOKENS,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}
SETTINGS = {
    "model": "mock",
    "max_output_tokens": None,
    "parallel_tool_calls": True,
    "reasoning": {"effort": None, "summary": None},
    "store": False,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [{"type": "function", **tool, "strict": False} for tool in DECLARATIONS],
}


def response(turn: Turn, status: str, output: list[Json], usage: Json | None) -> Json:
    identity = {"id": f"resp_{turn.number}", "object": "response", "created_at": 1_700_000_000}
    outcome = {"status": status, "error": None, "incomplete_details": None, "output": output, "usage": usage}
    return identity | SETTINGS | outcome


def items(turn: Turn) -> list[Json]:
    calls = [
        {"id": f"fc_{number}", "type": "function_call", "call_id": f"call_{number}", "name": name, "arguments": text}
        for number, name, text in turn.calls
    ]
    part = {"type": "output_text", "annotations": [], "logprobs": [], "text": "".join(turn.words)}
    message = {"id": f"msg_{turn.number}", "type": "message", "role": "assistant", "content": [part]}
    return [{**item, "status": "completed"} for item in calls or [message]]


def whole(turn: Turn) -> Json:
    return response(turn, "completed", items(turn), USAGE)


def item_steps(turn: Turn, index: int, item: Json) -> Iterator[tuple[str, Json]]:
    empty = {"arguments": ""} if turn.calls else {"content": []}
    yield "output_item.added", {"output_index": index, "item": {**item, **empty, "status": "in_progress"}}
    place = {"item_id": item["id"], "output_index": index}
    if turn.calls:
        yield "function_call_arguments.delta", {**place, "delta": item["arguments"]}
        yield "function_call_arguments.done", {**place, "name": item["name"], "arguments": item["arguments"]}
    else:
        place["content_index"] = 0
        part = item["content"][0]
        yield "content_part.added", {**place, "part": {**part, "text": ""}}
        for word in turn.words:
            yield "output_text.delta", {**place, "delta": word, "logprobs": []}
        yield "output_text.done", {**place, "text": part["text"], "logprobs": []}
        yield "content_part.done", {**place, "part": part}
    yield "output_item.done", {"output_index": index, "item": item}


def events(turn: Turn) -> Iterator[str]:
    started = {"response": response(turn, "in_progress", [], None)}
    steps = [("created", started), ("in_progress", started)]
    for index, item in enumerate(items(turn)):
        steps += item_steps(turn, index, item)
    steps.append(("completed", {"response": whole(turn)}))
    for number, (kind, fields) in enumerate(steps):
        yield named_event(f"response.{kind}", **fields, sequence_number=number)
