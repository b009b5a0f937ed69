"""Making a history legal for its target. Every dialect's encoder goes through here.

A message is rendered once for each target, and the bytes are kept on the message.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from attrs import field, frozen

from agentrt.core.jsonio import dumps
from agentrt.core.messages import Message, Response, ToolCall, new_call_id
from agentrt.core.tool import Tool

R = TypeVar("R")

_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
NO_OUTPUT = "(no output)"
"""Stands for a blank tool result, which some hosts refuse."""


@frozen
class Target:
    """Where a request goes, as far as an encoder or decoder needs to know."""

    name: str
    origin: str
    """The dialect, endpoint and model. Provider data goes back only to the origin that it came from."""
    temperature: float | None = None
    extra_body: Mapping[str, Any] = field(factory=dict, repr=False)


def legal_name(name: str) -> str:
    if _PORTABLE_NAME.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name[:53])
    return f"{stem if re.match('[A-Za-z_]', stem) else '_' + stem}_{_digest(name)}"


def legal_id(call_id: str, target: Target) -> str:
    return call_id if _PORTABLE_ID.fullmatch(call_id) else _digest(call_id)


def _digest(text: str) -> str:
    return new_call_id(hashlib.sha256(text.encode(errors="surrogatepass")).digest())


def blocks(reply: Response, target: Target) -> Iterator[tuple[dict[str, Any], str | ToolCall | None]]:
    """The reply's pieces in their first order, each with the provider's own fields: text, a call, or `None` if opaque.

    The text and the calls are always the reply's own, so a layer's change to them is never undone.
    """
    echoed = reply.echo.blocks if reply.echo is not None and reply.echo.origin == target.origin else ()
    text, calls = reply.text, iter(reply.tool_calls)
    unchanged = sum(block.length for block in echoed) == len(text)
    if text and not any(block.kind == "text" for block in echoed):
        leading = next((position for position, block in enumerate(echoed) if block.kind != "opaque"), len(echoed))
        yield from ((block.data, None) for block in echoed[:leading])
        yield {}, text
        echoed = echoed[leading:]
    for block in echoed:
        if block.kind == "text":
            length = block.length if unchanged else len(text)
            yield block.data, text[:length]
            text = text[length:]
        elif block.kind == "opaque":
            yield block.data, None
        elif (call := next(calls, None)) is not None:
            yield block.data, call
    yield from (({}, call) for call in calls)


def rendered(
    messages: Sequence[Message], target: Target, render: Callable[[Message, Response | None, Target], R]
) -> list[R]:
    """Each message as `render` gives it. `render` also gets the reply that came last before the message."""
    key = target.origin
    forms: list[Any] = [message.memo.get(key) for message in messages]
    position = -1
    for _ in range(forms.count(None)):
        position = forms.index(None, position + 1)
        message = messages[position]
        earlier = (messages[before] for before in range(position - 1, -1, -1)) if message.role == "tool" else ()
        reply = next((candidate for candidate in earlier if isinstance(candidate, Response)), None)
        forms[position] = message.memo[key] = render(message, reply, target)
    return forms


def rendered_tools(tools: Sequence[Tool], render: Callable[[Tool], object]) -> bytes:
    key = render.__module__
    return b",".join([tool.memo.get(key) or tool.memo.setdefault(key, keep(render(tool))) for tool in tools])


def keep(value: object) -> bytes:
    """JSON to hold on to. It is copied, since orjson's own result takes 4 KB however short it is."""
    return bytes(memoryview(dumps(value)))


def body(settings: dict[str, Any], target: Target, arrays: Mapping[str, list[bytes]]) -> bytes:
    """A JSON object of `settings`, the user's `extra_body`, and `arrays` given as pieces of JSON text."""
    pieces = [dumps(_merged(settings, target.extra_body) if target.extra_body else settings)[:-1]]
    for name, items in arrays.items():
        pieces += (b'"%b":[' % name.encode() if pieces == [b"{"] else b',"%b":[' % name.encode(), *items, b"]")
    pieces.append(b"}")
    return b"".join(pieces)


def _merged(settings: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(settings)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        else:
            both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = _merged(merged[key], value) if both else value
    return merged
