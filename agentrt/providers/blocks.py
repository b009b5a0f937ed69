"""The blocks of a reply that is being decoded, and the echo that takes them back to their host."""

from __future__ import annotations

from typing import Literal

from attrs import define, field

from agentrt.core.messages import Block, Echo, echo_of_plain_calls
from agentrt.providers.target import Json

RENAMED = "renamed_properties"
"""In the echo of a call: the real names of the properties that the model knows by stand-ins."""
TAKEN_IMAGES = "taken_images"
"""In an echoed block: for each image, the path of the field that it was taken from, and its index in `media`."""


@define(eq=False)
class Part:
    """A block of the reply, still growing."""

    kind: Literal["text", "call", "opaque"]
    """An `opaque` block is the host's own data, which goes back to it unread."""
    data: Json
    """The host's own fields, which go back with the block."""
    position: int = 0
    """For text, the index of its first piece among the reply's; for a call, its index among the calls."""
    call_id: str = ""
    """A call's id, or empty if the host gave none."""
    name: str = ""
    """The real name of the tool that is called."""
    pieces: list[str] = field(factory=list)
    """A call's arguments so far, as pieces of JSON text."""
    is_call: bool = False
    """True also for a call of the final-answer tool, whose kind is text."""
    first_written: int = 0
    """For text, the index of its first piece among those that the host wrote."""


def echo_of(parts: list[Part], text: list[str], origin: str, *, paused: bool) -> Echo | None:
    """What must go back to the host with a reply: the order of its blocks, and the host's own fields.

    `text` has the pieces of the reply's text, which the parts' positions count in.
    """
    if not [part for part in parts if part.data]:
        calls = [part for part in parts if part.kind == "call"]
        if not (calls or paused):
            return None
        if len(calls) == len(parts):
            return echo_of_plain_calls(origin, len(calls))
    blocks = []
    end = len(text)
    first_text = next((part for part in parts if part.kind == "text"), None)
    for part in reversed(parts):
        length = 0
        if part.kind == "opaque" and not part.data:
            continue
        if part.kind == "text":
            start = 0 if part is first_text else part.position
            length = sum(map(len, text[start:end]))
            end = start
        blocks.append(Block(part.kind, part.data, length))
    return Echo(origin, tuple(reversed(blocks)))
