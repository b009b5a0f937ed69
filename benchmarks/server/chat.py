"""OpenAI Chat Completions."""

from collections.abc import Iterator
from typing import Any

from server.turn import INPUT_TOKENS, OUTPUT_TOKENS, Call, Turn
from server.wire import data_event

TOOL_MARK = b'"parameters"'
CALL_MARK = b'"arguments"'
RESULT_MARK = b'"tool_call_id"'
USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


def envelope(turn: Turn, kind: str, **fields: object) -> dict[str, Any]:
    return {"id": f"chatcmpl-{turn.number}", "created": 1_700_000_000, "model": "mock", "object": kind, **fields}


def tool_call(call: Call) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": f"call_{call.number}", "type": "function", "function": function}


def finish_reason(turn: Turn) -> str:
    return "tool_calls" if turn.calls else "length" if turn.truncated else "stop"


def whole(turn: Turn) -> dict[str, Any]:
    calls = [tool_call(call) for call in turn.calls]
    message = {"content": None, "tool_calls": calls} if calls else {"content": "".join(turn.words)}
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason(turn)}
    return envelope(turn, "chat.completion", choices=[choice], usage=USAGE)


def events(turn: Turn) -> Iterator[str]:
    def event(**fields: object) -> str:
        return data_event(envelope(turn, "chat.completion.chunk", **fields))

    def delta(value: dict[str, Any], reason: str | None = None) -> str:
        return event(choices=[{"index": 0, "delta": value, "finish_reason": reason}])

    yield delta({"role": "assistant", "content": ""})
    for index, call in enumerate(turn.calls):
        yield delta({"tool_calls": [{"index": index, **tool_call(call)}]})
    for word in turn.words:
        yield delta({"content": word})
    yield delta({}, finish_reason(turn))
    yield event(choices=[], usage=USAGE)
    yield "data: [DONE]\n\n"
