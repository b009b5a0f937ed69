"""Which part of a request differs from the conversation's last one. Hosts cache by prefix, so all after it is a miss.

Only checksums are kept, with each turn's `Spend`, so another process can compare too.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_
from zlib import crc32

from attrs import define, field

from agentrt._util.jsonio import dumps
from agentrt.core.entries import ChangedPart, SentPrompt, Spend
from agentrt.core.messages import Message, Response
from agentrt.core.request import Request
from agentrt.core.tool import Tool, ToolList

_WIDTH = 8  # Hexadecimal digits in one checksum.


@define(eq=False, repr=False)
class LastPrompt:
    """The checksums of the newest request that got a reply."""

    model: str | None = None
    """The model that it went to, or `None` if there has been none."""
    tools: str = ""
    """The checksum of its tools."""
    system: str = ""
    """That of its system prompt."""
    messages: str = ""
    """Those of its messages, one after another."""
    _known: tuple[Message, ...] = field(default=(), metadata={"transient": True})
    """The messages of the last request that this process compared. Most requests only add to them."""
    _known_checksums: str = field(default="", metadata={"transient": True})

    def add(self, spend: Spend) -> None:
        """Take an attempt that has its `prompt`."""
        sent = spend.prompt
        assert sent is not None
        self.model = spend.model
        self.tools = sent.tools
        self.system = sent.system
        self.messages = self.messages[: sent.kept * _WIDTH] + sent.added

    def compared_with(self, request: Request) -> SentPrompt:
        """The record of this request, with the first part in which it differs."""
        tools = request.tools.memo.get("crc") or _of_tools(request.tools)
        if request.hosted_tools:
            tools = _checksum(tools + "".join([hosted.kind for hosted in request.hosted_tools]))
        system = _checksum(request.system or "")
        messages = self._of_messages(request.messages)
        shared = len(self.messages)
        if not messages.startswith(self.messages):
            starts = range(0, shared, _WIDTH)
            shared = next(at for at in starts if messages[at : at + _WIDTH] != self.messages[at : at + _WIDTH])
        changed = self._first_change(request.model.name, tools, system, shared)
        return SentPrompt(tools, system, shared // _WIDTH, messages[shared:], changed)

    def _of_messages(self, messages: tuple[Message, ...]) -> str:
        known = len(self._known)
        if len(messages) < known or not all(map(is_, messages, self._known)):
            known = 0
        checksums = self._known_checksums[: known * _WIDTH]
        for message in messages[known:]:
            checksums += message.memo.get("crc") or _of_message(message)
        self._known = messages
        self._known_checksums = checksums
        return checksums

    def _first_change(self, model: str, tools: str, system: str, shared: int) -> ChangedPart | None:
        if self.model is None:
            return None
        if model != self.model:
            return "model"
        if tools != self.tools:
            return "tools"
        if system != self.system:
            return "system"
        return "message" if shared < len(self.messages) else None


def checksums_of(messages: Sequence[Message]) -> list[str]:
    """Each message's checksum, for a checkpoint to keep."""
    return [message.memo.get("crc") or _of_message(message) for message in messages]


def restore_checksums(messages: Sequence[Message], checksums: Sequence[str]) -> None:
    """Give messages what `checksums_of` gave for them, so that the next request need not work it all out again."""
    for message, checksum in zip(messages, checksums, strict=True):
        message.memo["crc"] = checksum


def _checksum(text: str) -> str:
    return crc32(text.encode("utf-8", "replace")).to_bytes(4).hex()


def _of_tools(tools: ToolList) -> str:
    checksum = _checksum("".join([tool.memo.get("crc") or _of_tool(tool) for tool in tools]))
    tools.memo["crc"] = checksum
    return checksum


def _of_tool(tool: Tool) -> str:
    checksum = _checksum(dumps([tool.name, tool.description, tool.schema]).decode())
    tool.memo["crc"] = checksum
    return checksum


def _of_message(message: Message) -> str:
    if isinstance(message, Response):
        text = message.text
        for call in message.tool_calls:
            text += call.name + dumps(call.arguments).decode()
    elif isinstance(message.content, str):
        text = message.content
    else:
        text = message.text + "".join(
            [f"{media.url}{media.file_id}{crc32(media.data or b'')}" for media in message.media]
        )
    checksum = _checksum(text)
    message.memo["crc"] = checksum
    return checksum
