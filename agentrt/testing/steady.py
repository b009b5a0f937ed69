"""A request as JSON data that is the same on every day, in every process and on every port."""

from __future__ import annotations

import json
import re
from hashlib import sha256
from typing import Any

import attrs

from agentrt._util.jsonio import dumps_exact
from agentrt.core.hosted import Hosted
from agentrt.core.hosted_tools import HostedTool
from agentrt.core.media import Media
from agentrt.core.messages import Message, Note, Response, ToolResult
from agentrt.core.request import Request
from agentrt.extend import DATE

Data = dict[str, Any]

_DATE_LINE = re.compile(r"Today is \w+, \d{4}-\d\d-\d\d \([^()\n]*, UTC[^()\n]*\)\.")


@attrs.frozen(cache_hash=True)
class Item:
    """A part of a request: its settings, its system prompt, a tool or a message."""

    data: Data = attrs.field(eq=False)
    key: str
    """What is compared: the data as JSON, with sorted keys."""

    @classmethod
    def of(cls, data: Data) -> Item:
        """The item as it is read back from a file."""
        as_read_back = json.loads(dumps_exact(data))
        return cls(as_read_back, json.dumps(as_read_back, sort_keys=True))


Items = tuple[Item, ...]
"""A whole request."""


def items_of(request: Request) -> Items:
    """The request's parts, in an order in which a later turn only adds to the end. Call ids are left out."""
    system = _DATE_LINE.sub("Today is (the date).", request.system or "")
    head = [
        _settings(request),
        {"system": _lines(system)},
        *(
            {"tool": tool.name, "description": _lines(tool.description), "schema": tool.schema}
            for tool in request.tools
        ),
        *map(_hosted, request.hosted_tools),
    ]
    messages = [_message_item(message) for message in request.messages if not _is_date(message)]
    return (*map(Item.of, head), *messages)


def _message_item(message: Message) -> Item:
    """Each later turn has the same message, and shares its item."""
    if "recorded" not in message.memo:
        message.memo["recorded"] = Item.of(_message(message))
    item: Item = message.memo["recorded"]
    return item


def _settings(request: Request) -> Data:
    form = request.response_format
    settings = {
        "model": request.model.name,
        "purpose": request.purpose,
        "tool_choice": request.tool_choice,
        "max_tokens": request.max_tokens,
        "effort": None if request.effort is None else request.effort.value,
        "thinking": request.thinking,
        "format": None if form is None else {"kind": form.kind, "schema": form.schema},
    }
    return {name: value for name, value in settings.items() if value is not None}


def _hosted(tool: Hosted) -> Data:
    options = attrs.asdict(tool, filter=attrs.filters.exclude("fallback"))
    if isinstance(tool, HostedTool):  # Any other value of its spec may be a secret, such as an MCP server's token.
        options["spec"] = {key: value if key in ("type", "name") else "(left out)" for key, value in tool.spec.items()}
    return {"hosted_tool": tool.kind, "options": options}


def _is_date(message: Message) -> bool:
    return isinstance(message, Note) and message.source == DATE


def _message(message: Message) -> Data:
    item: Data = {message.role: _lines(message.text)}
    if isinstance(message, Response) and message.tool_calls:
        item["calls"] = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    if isinstance(message, ToolResult):
        item = {"result": _lines(message.text), "of": message.name, "outcome": message.outcome}
    if not isinstance(message, Note) and message.media:
        item["media"] = [_media(each) for each in message.media]
    return item


def _media(media: Media) -> str:
    """Its kind and a digest. A signed URL is a secret, and the bytes would drown a diff."""
    source = media.data or str(media.url or media.file_id).encode()
    return f"{type(media).__name__} {sha256(source).hexdigest()[:16]}"


def _lines(text: str) -> str | list[str]:
    """Text of several lines is a list, so that a diff shows only the line that changed."""
    return text.split("\n") if "\n" in text else text
