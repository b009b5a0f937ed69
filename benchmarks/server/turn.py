"""What the script says next, apart from how it is spelled on the wire."""

import json
from typing import NamedTuple

from script import Script

INPUT_TOKENS = 100
OUTPUT_TOKENS = 20


class Call(NamedTuple):
    number: int
    name: str
    arguments: str


class Turn(NamedTuple):
    """Calls or words, never both."""

    number: int
    calls: list[Call]
    words: list[str]
    truncated: bool


def next_turn(script: Script, done: int, exchange: int) -> Turn:
    """The reply after `done` tool results, in the exchange with that number."""
    if done >= exchange * script.tool_results:
        truncated = script.fault == "length"
        return Turn(done, [], [] if truncated else script.answer(exchange), truncated)
    name = "no_such_tool" if script.fault == "unknown_tool" else "lookup"
    arguments = json.dumps({"key": "alpha", "size": script.size})
    if script.fault == "bad_json":
        arguments = arguments[:12]
    return Turn(done, [Call(done + i, name, arguments) for i in range(script.calls)], [], False)
