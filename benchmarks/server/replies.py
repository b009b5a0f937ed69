"""From a request to the frames that answer it.

A dialect is a module with `whole(turn)`, `events(turn)`, and the bytes that mark each tool, call and result
in a request. Requests are searched, not parsed, so that the mock keeps up with a thousand clients.
"""

import re
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple
from urllib.parse import unquote

from script import PROMPT, RESULT_MARK, TOOL_COUNT, WORD, Script
from server import anthropic, chat, gemini, responses
from server.turn import next_turn
from server.wire import LAST_CHUNK, SSE_HEAD, chunk, error_response, json_response

MODEL = re.compile(rb'"model": ?"([^"]*)"')
STREAM = re.compile(rb'"stream": ?true')
PATHS = {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/messages": anthropic}
GEMINI_PATH = re.compile(r"/v1/models/(?P<name>.+):(generateContent|(?P<stream>streamGenerateContent\?alt=sse))")


class Ask(NamedTuple):
    dialect: ModuleType
    script: Script
    stream: bool


def route(path: str, body: bytes) -> Ask:
    """Raises `ValueError` for a request that the mock does not serve."""
    if match := GEMINI_PATH.fullmatch(path):
        return Ask(gemini, parse_script(unquote(match["name"])), match["stream"] is not None)
    if path not in PATHS:
        raise ValueError(f"nothing is served at {path}")
    model = MODEL.search(body)
    return Ask(PATHS[path], parse_script(model[1].decode() if model else ""), STREAM.search(body) is not None)


def parse_script(name: str) -> Script:
    try:
        return Script.parse(name)
    except (TypeError, ValueError):
        raise ValueError(f"the model name {name!r} is not a script") from None


def reply(ask: Ask, body: bytes) -> tuple[bytes, ...]:
    """Refuses a request that leaves anything out, so that no client gains by sending less."""
    dialect, script, _ = ask
    if script.fault and dialect is not chat:
        return (error_response(400, "faults are scripted for Chat Completions only"),)
    if script.fault == "429":
        return (error_response(429, "Rate limit reached", "retry-after: 2\r\n"),)
    done = body.count(dialect.RESULT_MARK)
    if body.count(dialect.TOOL_MARK) < TOOL_COUNT:
        return (error_response(400, "tool schemas are missing"),)
    if body.count(dialect.CALL_MARK) != done:
        return (error_response(400, "tool calls and tool results do not pair up"),)
    if not script.fault and (body.count(RESULT_MARK.encode()) != done or len(body) < done * script.size):
        return (error_response(400, "tool output is missing or shortened"),)
    exchange = body.count(PROMPT.encode()) if script.chat else 1
    if script.chat and body.count(WORD.encode()) != (exchange - 1) * (script.deltas - 1):
        return (error_response(400, "earlier answers are missing or shortened"),)
    return frames(ask, done, exchange)


@lru_cache(maxsize=1024)
def frames(ask: Ask, done: int, exchange: int) -> tuple[bytes, ...]:
    turn = next_turn(ask.script, done, exchange)
    if not ask.stream:
        return (json_response(200, ask.dialect.whole(turn)),)
    chunks = [chunk(event) for event in ask.dialect.events(turn)]
    if ask.script.fault in ("cut", "drop"):  # Half way through the answer, the body ends or the connection closes.
        del chunks[1 + len(turn.words) // 2 :]
    chunks[0] = SSE_HEAD + chunks[0]
    if ask.script.fault != "drop":
        chunks[-1] += LAST_CHUNK
    return tuple(chunks)
